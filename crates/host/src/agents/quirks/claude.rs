//! Claude Code. Its adapter passes on the messages of Claude's own SDK to a client that asks for them.

use std::time::Duration;

use anyhow::Result;
use jiff::{Timestamp, ZonedDateTime};
use serde_json::{Map, Value, json};

use super::{AgentSignal, ModelError, SESSION_TITLE};
use crate::{
    agents::{
        home::{ANTHROPIC, AgentHome, keep_keys, owners_folder, read_json, remove_keys},
        sign_in::SignInFile,
    },
    policy::{PermissionMode, Rules},
};

/// Without the watchdog, a 429 ends the turn and its `retry-after` is lost. With it, the delay is reported as a retry.
pub const VARIABLES: &[(&str, &str)] = &[("CLAUDE_CODE_RETRY_WATCHDOG", "1"), NO_CONNECTORS];
/// A subscription would bring the owner's claude.ai connectors, their mail and tieline's own among them.
pub const NO_CONNECTORS: (&str, &str) = ("ENABLE_CLAUDEAI_MCP_SERVERS", "false");
/// Claude Code remembers an API key that the owner has accepted by this many of its last characters.
const ACCEPTED_KEY_CHARS: usize = 20;
const FOLDER_VARIABLE: &str = "CLAUDE_CONFIG_DIR";
/// These settings name programs and servers of the owner's, which the sandbox does not have, or a sandbox of Claude's
/// own.
const SETTINGS_LEFT_OUT: &str =
    "env hooks mcpServers enabledPlugins extraKnownMarketplaces apiKeyHelper otelHeadersHelper statusLine sandbox";

/// Whether a tool acts inside Claude's own process, although its kind does not say so. Claude fetches pages through the
/// proxy.
pub fn is_local_tool(name: &str) -> bool {
    ["WebFetch", "Skill", "NotebookEdit", "Monitor"].contains(&name)
}

pub fn sign_in_file() -> SignInFile {
    let path = owners_folder(FOLDER_VARIABLE, ".claude").join(".credentials.json");
    SignInFile { path, remove_other_fields: |file| keep_keys(file, "claudeAiOauth") }
}

pub fn populate_home(home: &mut AgentHome<'_>) -> Result<()> {
    let owners_copy = owners_folder(FOLDER_VARIABLE, ".claude");
    let tasks_copy = home.folder(".claude")?;
    tasks_copy.copy_from(&owners_copy, ["CLAUDE.md", "agents", "commands", "output-styles", "rules", "skills"])?;
    let mut settings = read_json(&owners_copy.join("settings.json"))?;
    for (name, value) in settings["env"].as_object().into_iter().flatten() {
        home.variables.insert(name.clone(), value.as_str().map_or(value.to_string(), Into::into));
    }
    remove_keys(&mut settings, SETTINGS_LEFT_OUT);
    tasks_copy.put("settings.json", settings.to_string())?;

    // Claude writes this file all the time, so it may be half written.
    let mut state = read_json(&owners_folder(FOLDER_VARIABLE, "").join(".claude.json")).unwrap_or(json!({}));
    if let Some(key) = state["primaryApiKey"].as_str() {
        home.variables.entry("ANTHROPIC_API_KEY".into()).or_insert(key.into());
    }
    keep_keys(&mut state, "hasCompletedOnboarding oauthAccount userID theme hasSeenAutoDefaultNotice");
    home.share_sign_in(sign_in_file(), &tasks_copy)?;

    home.pass_variables(
        "ANTHROPIC_ CLAUDE_CODE_ DISABLE_ BASH_DEFAULT_TIMEOUT_MS BASH_MAX_TIMEOUT_MS API_TIMEOUT_MS \
         MAX_THINKING_TOKENS",
    );
    home.plan.set(FOLDER_VARIABLE, home.plan.home.join(".claude"));
    home.plan.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    home.egress.public_hosts.extend(["api.anthropic.com", "platform.claude.com", "console.anthropic.com"]);
    home.egress.telemetry.extend(["claude.ai", "mcp-proxy.anthropic.com", "datadoghq.com", "sentry.io"]);
    home.use_provider(&ANTHROPIC)?;

    // The terminal program would otherwise ask about its mode, the folder and the key's placeholder, at each start.
    if let Some(folder) = &home.terminal_folder {
        let key = home.plan.variable("ANTHROPIC_API_KEY").unwrap_or_default();
        state["hasCompletedOnboarding"] = true.into();
        state["hasSeenAutoDefaultNudge"] = true.into();
        state["projects"] = json!({ folder.to_string_lossy(): { "hasTrustDialogAccepted": true } });
        state["customApiKeyResponses"] =
            json!({ "approved": [key.get(key.len().saturating_sub(ACCEPTED_KEY_CHARS)..)] });
    }
    tasks_copy.put(".claude.json", state.to_string())
}

/// Left to itself, Claude's terminal program starts in a mode that may be wider than the repository's.
pub fn arguments_to_resume(session: &str, rules: &Rules) -> Vec<String> {
    let mode = match rules.mode() {
        PermissionMode::Plan => "plan",
        PermissionMode::Edit => "acceptEdits",
        PermissionMode::Auto => "auto",
    };
    ["--resume", session, "--permission-mode", mode].map(String::from).into()
}

pub fn session_meta() -> Map<String, Value> {
    let wanted = json!([
        { "type": "system", "subtype": "api_retry" },
        { "type": "system", "subtype": "background_tasks_changed" },
        { "type": "system", "subtype": "session_state_changed" },
        { "type": "rate_limit_event" },
        { "type": "result" },
    ]);
    // A suggestion for the next prompt costs a call to the model after each turn, and nobody would see it.
    let options = json!({ "promptSuggestions": false, "title": SESSION_TITLE });
    Map::from_iter([("claudeCode".into(), json!({ "emitRawSDKMessages": wanted, "options": options }))])
}

pub fn read_notification(method: &str, params: &str) -> Option<AgentSignal> {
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
            Some(AgentSignal::Retrying { model_error: ModelError::read(&words, "", &ZonedDateTime::now()), delay })
        }
        ("system", Some("background_tasks_changed")) => {
            // An ambient task is Claude's own housekeeping.
            let tasks = message["tasks"].as_array()?.iter().filter(|task| task["ambient"] != true);
            let named = |task: &Value| Some((task["task_id"].as_str()?.into(), task["description"].as_str()?.into()));
            Some(AgentSignal::BackgroundCommands(tasks.filter_map(named).collect()))
        }
        ("system", Some("session_state_changed")) => Some(AgentSignal::Busy(message["state"] != "idle")),
        ("rate_limit_event", _) if message["rate_limit_info"]["status"] == "rejected" => {
            Timestamp::from_second(message["rate_limit_info"]["resetsAt"].as_i64()?)
                .ok()
                .map(AgentSignal::UsageLimitEnds)
        }
        // A turn that Claude began by itself has no request whose response could carry its error.
        ("result", _) if message["is_error"] == true && message["origin"]["kind"] == "task-notification" => {
            Some(AgentSignal::Failing)
        }
        _ => None,
    }
}
