//! What programs are written against, as lists in `tests/promised` that only grow. The commands' list is made in `help`.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tieline_testkit::{App, Site, golden};

use crate::{list, text};

/// The dashboard's own addresses may change.
const STABLE: [&str; 15] = [
    "/mcp",
    "/v1/",
    "/metrics",
    "/sso",
    "/authorize",
    "/token",
    "/register",
    "/revoke",
    "/.well-known/",
    "/device",
    "/hooks/",
    "/open",
    "/attachments/",
    "/tasks/{machine}/{task}",
    "/races/",
];

pub fn routes<'a>(operations: impl Iterator<Item = &'a str>, routes: impl Iterator<Item = (&'a str, &'a str)>) {
    let is_stable = |path: &str| !path.contains("{task}/") && STABLE.iter().any(|start| path.starts_with(start));
    let routes = routes.filter(|(path, _)| is_stable(path)).map(|(path, method)| format!("{method} {path}"));
    golden::promised("routes", routes.chain(operations.map(|name| format!("POST /v1/call/{name}"))).collect());
}

/// A line for each field, type and named value in a schema. What an input needs is one line, so that it cannot grow.
fn facts(root: &Value, schema: &Value, at: &str, is_input: bool, lines: &mut BTreeSet<String>) {
    let several = |value: &Value| value.as_array().cloned().unwrap_or_else(|| vec![value.clone()]);
    let mut within = |schema: &Value, at: &str| facts(root, schema, at, is_input, lines);
    if let Some(pointer) = schema["$ref"].as_str() {
        within(root.pointer(&pointer[1..]).unwrap(), at);
    }
    for key in ["anyOf", "oneOf", "allOf"] {
        for branch in schema[key].as_array().into_iter().flatten() {
            within(branch, at);
        }
    }
    if let Some(items) = schema.get("items") {
        within(items, &format!("{at}[]"));
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        within(field, &format!("{at}.{name}"));
    }
    let kinds = several(&schema["type"]).into_iter().filter(|kind| kind.is_string() && kind != "null");
    lines.extend(kinds.map(|kind| format!("{at}: {}", text(&kind))));
    let values = several(&schema["enum"]).into_iter().chain(several(&schema["const"])).filter(|it| !it.is_null());
    lines.extend(values.map(|value| format!("{at} = {value}")));
    let required: BTreeSet<_> = schema["required"].as_array().into_iter().flatten().map(text).collect();
    if !is_input {
        lines.extend(required.iter().map(|name| format!("{at}.{name} is always there")));
    } else if schema["properties"].is_object() {
        lines.insert(format!("{at} needs {required:?}"));
    }
}

fn section(tool: &Value) -> String {
    let schema = &tool["inputSchema"];
    let name = text(&tool["name"]);
    let mut out = format!("\n### `{name}`\n\n{}\n\n", text(&tool["description"]).trim());
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        let values =
            field["enum"].as_array().map(|all| all.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "));
        let about =
            field["description"].as_str().map(|words| format!(": {}", words.replace('\n', " "))).unwrap_or_default();
        let values = values.map(|values| format!(" [{values}]")).unwrap_or_default();
        out += &format!("- `{name}`{}{about}{values}\n", if is_required { " (required)" } else { "" });
    }
    let fields = tool["outputSchema"]["properties"].as_object().into_iter().flatten();
    let fields: Vec<_> = fields.map(|(name, _)| format!("`{name}`")).collect();
    if !fields.is_empty() {
        out += &format!("\nResult: {}.\n", fields.join(", "));
    }
    out.replace("\n\n\n", "\n\n").trim_end().to_owned() + "\n"
}

/// The budget for `tools/list`, with every optional tool in it. Raising it is a decision, like adding a dependency.
const TOOL_LIST_BYTES: usize = 25_000;

#[tokio::test]
async fn the_tools_keep_their_promises_and_their_reference_is_made_from_them() {
    let site = Site::default();
    site.ok(&["agent", "supervisor", "ledger"]).await;
    let server = site.up().await;
    let listed = async |app: App| app.rpc("tools/list", json!({})).await.unwrap()["result"]["tools"].take();
    let mut hubs = listed(site.app(&server)).await;
    let size = hubs.to_string().len();
    assert!(
        size <= TOOL_LIST_BYTES,
        "tools/list is {size} bytes, and every chat has to read it. Shorten a description, or raise TOOL_LIST_BYTES"
    );
    let results = tieline_hub::result_schemas();
    for tool in hubs.as_array_mut().unwrap() {
        tool["outputSchema"] = results[text(&tool["name"])].clone();
    }
    let lines: Vec<_> = results.iter().map(|(name, schema)| format!("  {}: {schema}", json!(name))).collect();
    golden::generated("docs/reference/results.json", &format!("{{\n{}\n}}\n", lines.join(",\n")));
    let computers = std::fs::read(golden::root().join("crates/computer-interface/tools.json")).unwrap();
    let computers: Value = serde_json::from_slice(&computers).unwrap();

    let mut lines = BTreeSet::new();
    for tool in list(&hubs).iter().chain(list(&computers)) {
        for (key, side) in [("inputSchema", "in"), ("outputSchema", "out")] {
            facts(&tool[key], &tool[key], &format!("{} {side}", text(&tool["name"])), side == "in", &mut lines);
        }
    }
    golden::promised("tools", lines);

    let sections = |tools: &Value| list(tools).iter().map(section).collect::<String>();
    let page = format!(
        "# MCP tools\n\nThis page is generated from the code, and shows the descriptions that a model reads. \
         `tools/list` returns the schemas of the arguments. [`results.json`](results.json) has the schemas of the \
         results, which [Tool results](results.md) explains.\n\n## The hub's tools\n{}\n## The computer's tools\n\n\
         When an app calls these tools through the hub, their names \
         [start with `computer__`](../guides/give-tasks-a-computer.md#let-a-chat-app-use-a-computer).\n{}",
        sections(&hubs),
        sections(&computers)
    );
    golden::generated("docs/reference/tools.md", &page);
}
