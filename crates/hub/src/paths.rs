//! The paths that more than one part of the hub has to know, and that links to the dashboard are made of.

use tieline_core::{Name, QuestionId, TaskId};

pub const MCP_PATH: &str = "/mcp";
/// MCP in code mode, with four tools that never change.
pub const CODE_MODE_PATH: &str = "/mcp/code";
/// A caller posts an operation's arguments to this path, a slash and the operation's name.
pub const CALL_PATH: &str = "/v1/call";
/// The page that a sign-in link opens.
pub(crate) const SIGN_IN_PATH: &str = "/open";
/// The page where the owner lets a computer join.
pub(crate) const DEVICE_PAGE_PATH: &str = "/device";

/// Returns `wanted` if it is a page of this hub, and otherwise the front page, so that signing in cannot send the owner
/// elsewhere.
pub(crate) fn safe_return_path(wanted: &str) -> String {
    const PAGES: [&str; 10] = [
        "/authorize?",
        "/device",
        "/tasks",
        "/new",
        "/mailbox",
        "/machines",
        "/settings",
        "/audit",
        "/start",
        "/attachments/",
    ];
    let is_plain = wanted.bytes().all(|byte| byte.is_ascii_graphic());
    if is_plain && PAGES.iter().any(|start| wanted.starts_with(start)) { wanted.into() } else { "/".into() }
}

pub(crate) fn task_path(machine: &Name, task: TaskId) -> String {
    format!("/tasks/{}/{task}", url_encode(machine.as_str()))
}

/// The id of a question's card in a page.
pub(crate) fn question_anchor(machine: &Name, question: QuestionId) -> String {
    format!("question-{}-{question}", url_encode(machine.as_str()))
}

/// The path ends in a slash, since the viewer's page names its files and its socket relative to itself.
pub(crate) fn desktop_path(machine: &Name, task: TaskId) -> String {
    format!("{}/desktop/", task_path(machine, task))
}

pub(crate) fn url_encode(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
