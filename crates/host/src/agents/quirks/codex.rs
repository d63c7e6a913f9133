//! Codex. Most errors of its model come as a status, then a message, and then an ordinary `end_turn`.

use agent_client_protocol::v1::schema::{SessionUpdate, ToolCallStatus, ToolKind};
use jiff::ZonedDateTime;
use serde_json::{Map, Value};

use super::{Signal, Trouble};

pub fn read_session_info(meta: &Map<String, Value>) -> Option<Signal> {
    let codex = meta.get("codex")?;
    if codex["threadStatus"]["type"] == "systemError" {
        return Some(Signal::Failing);
    }
    let error = Some(&codex["error"]).filter(|error| error["willRetry"] == true)?;
    let words = error["additionalDetails"].as_str().or(error["message"].as_str())?;
    Some(Signal::Retrying { trouble: Trouble::read(words, "", &ZonedDateTime::now()), delay: None })
}

/// A command that outlasts the model's wait for it stays in progress, also after the turn.
pub fn read_command(update: &SessionUpdate) -> Option<Signal> {
    match update {
        SessionUpdate::ToolCall(call)
            if call.kind == ToolKind::Execute && call.status == ToolCallStatus::InProgress =>
        {
            Some(Signal::CommandStarted { id: call.tool_call_id.to_string(), title: call.title.clone() })
        }
        SessionUpdate::ToolCallUpdate(call)
            if matches!(call.fields.status, Some(ToolCallStatus::Completed | ToolCallStatus::Failed)) =>
        {
            Some(Signal::CommandEnded { id: call.tool_call_id.to_string() })
        }
        _ => None,
    }
}
