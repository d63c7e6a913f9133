//! Turns an agent's report of a tool call into the record that a task's history keeps.

use std::{path::Path, time::Duration};

use agent_client_protocol::v1::schema as acp;
use serde_json::Value;
use similar::TextDiff;
use tieline_core::{ToolCall, ToolCallKind, ToolCallStatus, limits, mask::Masker, text};

use super::permission;
use crate::agents;

/// An edit of a larger file is recorded without its diff.
const DIFFED_FILE_BYTES: usize = 512 << 10;
/// After this long, the diff is finished in a quicker way that may show more lines as changed.
const DIFF_TIMEOUT: Duration = Duration::from_millis(50);

/// Makes the record of a call. The texts are masked before they are cut, because half a secret is no longer recognised.
pub(crate) fn record(call: &acp::ToolCall, output: Option<&str>, folder: &Path, masker: &Masker) -> ToolCall {
    let status = match call.status {
        acp::ToolCallStatus::Completed => ToolCallStatus::Completed,
        acp::ToolCallStatus::Failed => ToolCallStatus::Failed,
        _ => ToolCallStatus::InProgress,
    };
    let paths = call.locations.iter().map(|location| &location.path).chain(edits(call).map(|edit| &edit.path));
    let files: std::collections::BTreeSet<_> = paths.map(|path| relative_path(path, folder)).collect();
    let mut record = ToolCall {
        id: call.tool_call_id.to_string(),
        title: text::shorten(
            &masker.mask(&call.title.replace(&format!("{}/", folder.display()), "")),
            limits::TEXT_CHARS,
        )
        .into(),
        kind: kind_of(call.kind),
        status,
        files: files.into_iter().collect(),
        output: output.filter(|output| !output.is_empty()).map(|output| masker.mask_output(&command_of(call), output)),
        exit_code: agents::exit_code_of(call),
        diff: if status == ToolCallStatus::Completed { diff_of(call, folder, masker) } else { None },
    };
    record.shorten(limits::TOOL_CALL_DETAIL_BYTES);
    record
}

/// Agents give a command in the call's title, in its arguments, or in both.
pub(super) fn command_of(call: &acp::ToolCall) -> String {
    format!("{} {}", call.title, call.raw_input.as_ref().unwrap_or(&Value::Null))
}

fn relative_path(path: &Path, folder: &Path) -> String {
    path.strip_prefix(folder).unwrap_or(path).display().to_string()
}

fn kind_of(kind: acp::ToolKind) -> ToolCallKind {
    match kind {
        acp::ToolKind::Read => ToolCallKind::Read,
        acp::ToolKind::Edit => ToolCallKind::Edit,
        acp::ToolKind::Delete => ToolCallKind::Delete,
        acp::ToolKind::Move => ToolCallKind::Move,
        acp::ToolKind::Search => ToolCallKind::Search,
        acp::ToolKind::Execute => ToolCallKind::Execute,
        acp::ToolKind::Think => ToolCallKind::Think,
        acp::ToolKind::Fetch => ToolCallKind::Fetch,
        _ => ToolCallKind::Other,
    }
}

fn edits(call: &acp::ToolCall) -> impl Iterator<Item = &acp::Diff> {
    call.content.iter().filter_map(|content| match content {
        acp::ToolCallContent::Diff(edit) => Some(edit),
        _ => None,
    })
}

/// Returns the diff of a call's edits. Each side is masked whole, because a hunk may lack the line that marks its
/// neighbours as a secret.
fn diff_of(call: &acp::ToolCall, folder: &Path, masker: &Masker) -> Option<String> {
    let mut diff = String::new();
    for edit in edits(call) {
        let old_text = edit.old_text.as_deref().unwrap_or_default();
        if diff.len() > limits::TOOL_CALL_DETAIL_BYTES || old_text.len().max(edit.new_text.len()) > DIFFED_FILE_BYTES {
            continue;
        }
        let before = masker.mask(old_text);
        let after = masker.mask(&edit.new_text);
        let path = relative_path(&edit.path, folder);
        let changes = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&before, &after);
        let hunks = changes.unified_diff().missing_newline_hint(false).header(&path, &path).to_string();
        if !hunks.is_empty() {
            diff += &masker.mask_diff(&format!("diff --git a/{path} b/{path}\n{hunks}"));
        }
    }
    (!diff.is_empty()).then_some(diff)
}

/// Returns what a call printed. Agents stream it, or give it as content, or in fields of their own choosing, and often
/// in several of those ways at once. A text that another one contains is left out.
pub(crate) fn output_of(call: &acp::ToolCall, streamed: &str) -> String {
    let content = permission::words(call);
    let raw_values = call.raw_output.iter().flat_map(|raw| match raw.as_object() {
        Some(fields) => fields.values().collect(),
        None => vec![raw],
    });
    let mut output = String::new();
    for part in raw_values.filter_map(Value::as_str).chain([streamed, without_fence(&content)]).map(str::trim_end) {
        if part.contains(&output) {
            output = part.into();
        } else if !output.contains(part) {
            output += &format!("\n{part}");
        }
    }
    output
}

/// Returns what a running command has printed since `earlier`, for an agent that sends all of the output each time.
pub(super) fn output_after(call: &acp::ToolCall, earlier: &str) -> String {
    let whole = if call.kind == acp::ToolKind::Execute { permission::words(call) } else { String::new() };
    whole.strip_prefix(earlier).unwrap_or_default().into()
}

/// Removes the Markdown code block in which Claude Code wraps a command's output.
fn without_fence(content: &str) -> &str {
    let inside = content.strip_prefix("```").and_then(|rest| rest.split_once('\n')?.1.trim_end().strip_suffix("```"));
    inside.unwrap_or(content)
}

/// Adds a line for each of the call's files, since Claude Code says that a file does not exist, and not which.
pub(crate) fn with_paths(call: &acp::ToolCall, output: &str) -> String {
    let in_short = text::head(output, 200).replace('\n', " ");
    let lines = call.locations.iter().map(|location| format!("\n{in_short} '{}'", location.path.display()));
    format!("{output}{}", lines.collect::<String>())
}
