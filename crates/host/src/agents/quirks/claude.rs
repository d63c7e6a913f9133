//! Claude Code. Its adapter passes on the messages of Claude's own SDK to a client that asks for them.

use std::time::Duration;

use jiff::{Timestamp, ZonedDateTime};
use serde_json::{Map, Value, json};

use super::{Signal, Trouble};

/// Without the watchdog, a 429 ends the turn and its `retry-after` is lost. With it, the delay is reported as a retry.
pub const VARIABLES: &[(&str, &str)] = &[("CLAUDE_CODE_RETRY_WATCHDOG", "1")];

pub fn session_meta() -> Map<String, Value> {
    let wanted = json!([
        { "type": "system", "subtype": "api_retry" },
        { "type": "system", "subtype": "background_tasks_changed" },
        { "type": "system", "subtype": "session_state_changed" },
        { "type": "rate_limit_event" },
        { "type": "result" },
    ]);
    Map::from_iter([("claudeCode".into(), json!({ "emitRawSDKMessages": wanted }))])
}

pub fn read_notification(method: &str, params: &str) -> Option<Signal> {
    if method != "_claude/sdkMessage" {
        return None;
    }
    let message = serde_json::from_str::<Value>(params).ok()?.get_mut("message")?.take();
    match (message["type"].as_str()?, message["subtype"].as_str()) {
        ("system", Some("api_retry")) => {
            let words = match message["error_status"].as_u64() {
                Some(status) => format!("status {status}, {}", message["error"].as_str().unwrap_or("unknown")),
                None => "connection failed".into(),
            };
            let delay = message["retry_delay_ms"].as_f64().and_then(|ms| Duration::try_from_secs_f64(ms / 1000.0).ok());
            Some(Signal::Retrying { trouble: Trouble::read(&words, "", &ZonedDateTime::now()), delay })
        }
        ("system", Some("background_tasks_changed")) => {
            // An ambient task is Claude's own housekeeping.
            let tasks = message["tasks"].as_array()?.iter().filter(|task| task["ambient"] != true);
            let named = |task: &Value| Some((task["task_id"].as_str()?.into(), task["description"].as_str()?.into()));
            Some(Signal::BackgroundCommands(tasks.filter_map(named).collect()))
        }
        ("system", Some("session_state_changed")) => Some(Signal::Busy(message["state"] != "idle")),
        ("rate_limit_event", _) if message["rate_limit_info"]["status"] == "rejected" => {
            Timestamp::from_second(message["rate_limit_info"]["resetsAt"].as_i64()?).ok().map(Signal::UsageLimitEnds)
        }
        // A turn that Claude began by itself has no request whose response could carry its error.
        ("result", _) if message["is_error"] == true && message["origin"]["kind"] == "task-notification" => {
            Some(Signal::Failing)
        }
        _ => None,
    }
}
