//! The computer's tools, as the hub lists them: each with the arguments that say which computer.

use std::sync::LazyLock;

use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool};
use serde_json::{Value, json};
use tieline_core::Refusal;

use crate::{
    catalog::{self, JsonResult},
    operation::Call,
    tasks::UseComputer,
};

const PREFIX: &str = "computer__";
const TARGET_ARGUMENTS: [(&str, &str); 3] = [
    ("task", "Use this task's computer (T-012), while the task is being worked on."),
    ("computer", "Or one that the owner shares, by name. Leave both out when only one is shared."),
    ("machine", "Only if there are several machines."),
];

pub static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    let describe = |mut tool: Value| {
        tool["name"] = format!("{PREFIX}{}", tool["name"].as_str().unwrap_or_default()).into();
        for (name, description) in TARGET_ARGUMENTS {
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

/// Calls one of [`TOOLS`], through the operation that carries it to the machine.
pub async fn call(call: &Call, name: &str, mut arguments: JsonObject) -> Result<CallToolResult, Refusal> {
    let mut outer: JsonObject = TARGET_ARGUMENTS.iter().filter_map(|(name, _)| arguments.remove_entry(*name)).collect();
    outer.extend([("tool".into(), name[PREFIX.len()..].into()), ("arguments".into(), arguments.into())]);
    let JsonResult { data, text, .. } = catalog::entry::<UseComputer>().run_json(call, outer).await?;
    let mut result: CallToolResult =
        serde_json::from_value(data).map_err(|_| Refusal::unavailable("the computer's answer could not be read"))?;
    result.content.push(ContentBlock::text(text));
    Ok(result)
}
