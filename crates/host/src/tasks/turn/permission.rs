//! Reads a worker's permission request, and answers it.

use agent_client_protocol::v1::{
    Responder,
    schema::{
        ContentBlock, PermissionOption, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionResponse,
        SelectedPermissionOutcome, ToolCall, ToolCallContent, ToolCallId, ToolCallUpdate,
    },
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tieline_core::{limits, text};
use tieline_store::host::PromptSubject;

use crate::{
    agents,
    worker_tools::{COMPUTER_SERVER, COMPUTER_TOOLS, SERVER, TOOLS},
};

pub(crate) struct PermissionRequest {
    pub call: ToolCallId,
    pub options: Vec<PermissionOption>,
    pub responder: Responder<RequestPermissionResponse>,
}

impl PermissionRequest {
    /// Answers the request for this once, since "always" would outlast what the owner saw. With no such option, the
    /// call is cancelled.
    pub fn respond(self, allow: bool) {
        let wanted = if allow { PermissionOptionKind::AllowOnce } else { PermissionOptionKind::RejectOnce };
        let outcome = match self.options.into_iter().find(|option| option.kind == wanted) {
            Some(option) => RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id)),
            None => RequestPermissionOutcome::Cancelled,
        };
        let _ = self.responder.respond(RequestPermissionResponse::new(outcome));
    }
}

/// Returns whether this is a call to one of the tools that we gave the worker. It goes by what the agent's own code
/// reports, never by the title, which a model can write.
pub(crate) fn is_our_tool(call: &ToolCallUpdate) -> bool {
    let mut offered = TOOLS
        .map(|tool| (SERVER, tool))
        .into_iter()
        .chain(COMPUTER_TOOLS.iter().map(|tool| (COMPUTER_SERVER, &*tool.name)));
    offered.any(|(server, tool)| agents::is_call_to(call, server, tool))
}

/// Returns what "for the rest of the task" covers: an MCP tool with any arguments, and otherwise exactly this call.
pub(crate) fn subject_of(call: &ToolCall) -> PromptSubject {
    let whole = || json!([call.title, details_of(call)]).to_string();
    PromptSubject::Call(hex::encode(Sha256::digest(agents::mcp_tool_of(call).unwrap_or_else(whole))))
}

/// Returns exactly what is asked for: the command, the edit, or failing those the arguments.
fn details_of(call: &ToolCall) -> String {
    let input = call.raw_input.as_ref().unwrap_or(&Value::Null);
    let command = match &input["command"] {
        Value::String(command) => Some(command.clone()),
        Value::Array(words) => shlex::try_join(words.iter().filter_map(Value::as_str)).ok(),
        _ => None,
    };
    let edits: Vec<_> = call.content.iter().filter_map(edit).collect();
    match command {
        Some(command) if command == call.title => String::new(),
        Some(command) => command,
        None if !edits.is_empty() => edits.join("\n"),
        None if input.as_object().is_some_and(|input| !input.is_empty()) => format!("{input:#}"),
        None => words(call),
    }
}

/// Returns the text of a call's prompt.
pub(crate) fn describe(call: &ToolCall) -> String {
    let whole = text::visible(format!("{}\n{}", call.title, details_of(call)).trim());
    match text::head(&whole, limits::TEXT_CHARS) {
        start if start.len() < whole.len() => {
            format!("{start}\n[{} more bytes are not shown]", whole.len() - start.len())
        }
        _ => whole,
    }
}

/// Returns the text that a call carries, such as a plan.
pub(crate) fn words(call: &ToolCall) -> String {
    let text = |content: &ToolCallContent| match content {
        ToolCallContent::Content(content) => match &content.content {
            ContentBlock::Text(piece) => Some(piece.text.clone()),
            _ => None,
        },
        _ => None,
    };
    call.content.iter().filter_map(text).collect::<Vec<_>>().join("\n")
}

fn edit(content: &ToolCallContent) -> Option<String> {
    let ToolCallContent::Diff(diff) = content else { return None };
    let marked = |sign: char, text: &str| text.lines().map(|line| format!("\n{sign} {line}")).collect::<String>();
    Some(format!(
        "{}{}{}",
        diff.path.display(),
        marked('-', diff.old_text.as_deref().unwrap_or_default()),
        marked('+', &diff.new_text)
    ))
}
