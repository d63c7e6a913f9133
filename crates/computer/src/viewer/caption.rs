//! A call in words for the person who watches.

use rmcp::model::JsonObject;
use serde_json::Value;

use crate::Computer;

/// Captions for the calls whose own names would say little. Other calls are shown by their names.
const VERBS: [(&str, &str); 17] = [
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
    ("browser eval", "Run a script in the page"),
    ("input key", "Press"),
    ("state ask_person", "Ask you:"),
];

/// Describes a call. Text that was typed or written is left out, since it may be private.
pub fn of(computer: &Computer, tool: &str, arguments: &JsonObject) -> String {
    let shown = |name: &str| match (name, arguments.get(name)?) {
        ("ref", Value::String(reference)) if tool == "browser" => {
            let name = computer.browser.running().and_then(|live| live.name_of(reference));
            Some(name.map_or(reference.clone(), |name| format!("“{name}”")))
        }
        ("job_id", Value::String(id)) => {
            Some(computer.jobs.get(id).map_or(id.clone(), |job| format!("“{}”", job.record().label)))
        }
        (_, Value::String(words)) if !words.is_empty() => Some(words.clone()),
        (_, Value::Number(number)) => Some(number.to_string()),
        (_, Value::Array(steps)) => Some(format!("of {} steps", steps.len())),
        _ => None,
    };
    let action = shown("action").unwrap_or_default();
    let verb =
        VERBS.iter().find(|(call, _)| *call == format!("{tool} {action}").trim()).map(|(_, verb)| (*verb).into());
    let verb = verb.unwrap_or_else(|| {
        let mut words = if action.is_empty() { tool.into() } else { action.replace('_', " ") };
        words.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
        words
    });
    let said = if matches!(tool, "wait" | "state") { "text" } else { "secret" };
    let aims = [
        "url",
        "command",
        "name",
        "path",
        "ref",
        said,
        "x",
        "y",
        "combo",
        "find",
        "window",
        "window_id",
        "job_id",
        "steps",
    ];
    let aim =
        shown("label").map_or_else(|| aims.into_iter().filter_map(shown).collect(), |label| vec![format!("“{label}”")]);
    [vec![verb], aim].concat().join(" ")
}
