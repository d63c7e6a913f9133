//! A call in words for the person who watches.

use rmcp::model::JsonObject;
use serde_json::Value;

use crate::Computer;

/// Captions for the calls whose own names would say little. Other calls are shown by their names.
const VERBS: [(&str, &str); 18] = [
    ("capture", "Look at the screen"),
    ("wait", "Wait for"),
    ("shell", "Run"),
    ("shell exec", "Run"),
    ("shell read", "Read the output of"),
    ("shell wait", "Wait for"),
    ("shell status", "Check on"),
    ("shell write", "Write to"),
    ("shell list", "List the jobs"),
    ("files get", "Read"),
    ("files put", "Write"),
    ("browser navigate", "Open"),
    ("browser text", "Read the page"),
    ("browser click_ref", "Click"),
    ("browser screenshot", "Look at the page"),
    ("browser eval", "Run a script in the page"),
    ("input key", "Press"),
    ("state ask_person", "Ask you:"),
];

/// Describes a call. Text that was typed or written is left out, since it may be private.
pub fn of(computer: &Computer, tool: &str, arguments: &JsonObject) -> String {
    let shown = |name: &str| match (name, arguments.get(name)?) {
        ("ref", Value::String(reference)) if tool == "browser" => {
            let name = computer.browser.running().and_then(|chromium| chromium.element_name(reference));
            Some(name.map_or(reference.clone(), |name| format!("“{name}”")))
        }
        ("job_id", Value::String(id)) => {
            Some(computer.jobs.get(id).map_or(id.clone(), |job| format!("“{}”", job.record().label)))
        }
        (_, Value::String(text)) if !text.is_empty() => Some(text.clone()),
        (_, Value::Number(number)) => Some(number.to_string()),
        (_, Value::Array(steps)) => Some(format!("of {} steps", steps.len())),
        _ => None,
    };
    let action = shown("action").unwrap_or_default();
    let verb =
        VERBS.iter().find(|(call, _)| *call == format!("{tool} {action}").trim()).map(|(_, verb)| (*verb).into());
    let verb = verb.unwrap_or_else(|| {
        let mut text = if action.is_empty() { tool.into() } else { action.replace('_', " ") };
        if let Some(first) = text.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        text
    });
    let text_argument = if matches!(tool, "wait" | "state") { "text" } else { "secret" };
    let target_arguments = [
        "url",
        "command",
        "name",
        "path",
        "ref",
        text_argument,
        "x",
        "y",
        "combo",
        "find",
        "window",
        "window_id",
        "job_id",
        "steps",
    ];
    let target = shown("label")
        .map_or_else(|| target_arguments.into_iter().filter_map(shown).collect(), |label| vec![format!("“{label}”")]);
    [vec![verb], target].concat().join(" ")
}
