//! The computer's tools, as the hub lists them: each with the arguments that say which computer.

use std::sync::LazyLock;

use rmcp::model::{JsonObject, Tool};
use serde_json::{Value, json};

pub const PREFIX: &str = "computer__";
const WHERE: [(&str, &str); 3] = [
    ("task", "Use this task's computer (T-012), while the task is being worked on."),
    ("computer", "Or one that the owner shares, by name. Leave both out when only one is shared."),
    ("machine", "Only if there are several machines."),
];

pub static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    let describe = |mut tool: Value| {
        tool["name"] = format!("{PREFIX}{}", tool["name"].as_str().unwrap_or_default()).into();
        for (name, description) in WHERE {
            tool["inputSchema"]["properties"][name] = json!({ "type": "string", "description": description });
        }
        serde_json::from_value(tool).expect("this is a tool")
    };
    serde_json::from_str::<Vec<Value>>(tieline_computer_interface::TOOLS)
        .expect("these are tools")
        .into_iter()
        .map(describe)
        .collect()
});

/// A tool's arguments as those of the operation that carries it.
pub fn wrap(tool: &str, mut arguments: JsonObject) -> JsonObject {
    let mut outer: JsonObject = WHERE.iter().filter_map(|(name, _)| arguments.remove_entry(*name)).collect();
    outer.extend([("tool".into(), tool.into()), ("arguments".into(), arguments.into())]);
    outer
}
