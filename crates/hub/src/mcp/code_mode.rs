//! Code mode: four tools that never change, for apps that cache their tool list. Through those four an app finds and
//! calls the rest.

use std::sync::LazyLock;

use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tieline_core::{Refusal, text};

use super::tools::{self, BridgeTool};
use crate::{
    audit::AuditRecord,
    operation::{Call, parse_arguments},
    schema::argument_schema,
    tasks::{SentFiles, supervisors},
};

const SEARCH: &str = "bridge__search";
const DESCRIBE: &str = "bridge__describe";
const READ: &str = "bridge__execute";
const WRITE: &str = "bridge__execute_write";

pub const INSTRUCTIONS: &str = " Here those tools are reached through four others: find one with \
bridge__search, read its arguments with bridge__describe, and call it with bridge__execute or, \
if it changes anything, bridge__execute_write.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SearchArguments {
    /// A few words. With none, every tool is listed.
    query: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DescribeArguments {
    /// A name from bridge__search.
    tool: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ExecuteArguments {
    /// A name from bridge__search.
    tool: String,
    /// As bridge__describe gives them.
    arguments: Option<JsonObject>,
}

/// ChatGPT passes files only for an argument at the top, so they stand beside the tool's own arguments.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteArguments {
    /// A name from bridge__search.
    tool: String,
    /// As bridge__describe gives them.
    arguments: Option<JsonObject>,
    /// The user's pictures and files, for a tool that takes `files`. Pass them here, and not in `arguments`.
    #[serde(default, skip_serializing_if = "SentFiles::is_empty")]
    files: SentFiles,
}

pub static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    let tool = |name, title, description, schema| {
        let annotations = ToolAnnotations::with_title(title)
            .read_only(name != WRITE)
            .destructive(name == WRITE)
            .open_world(name == WRITE);
        tools::with_file_parameter(Tool::new(name, description, schema).with_title(title).with_annotations(annotations))
    };
    vec![
        tool(
            SEARCH,
            "Find a tool",
            "Lists the tools that hand work to coding agents on the user's own machines, hear back from them and \
             answer them.",
            argument_schema::<SearchArguments>(),
        ),
        tool(
            DESCRIBE,
            "Describe a tool",
            "Gives one tool's description and its arguments.",
            argument_schema::<DescribeArguments>(),
        ),
        tool(
            READ,
            "Call a tool that reads",
            "Calls a tool that only reads, such as bridge__host_updates. It refuses any other.",
            argument_schema::<ExecuteArguments>(),
        ),
        tool(
            WRITE,
            "Call a tool that changes something",
            "Calls a tool that sends, answers or cancels, such as bridge__host_request.",
            argument_schema::<WriteArguments>(),
        ),
    ]
});

/// Calls one of [`TOOLS`].
pub async fn call(call: &Call, name: &str, arguments: JsonObject) -> Result<CallToolResult, Refusal> {
    match name {
        SEARCH => Ok(search(call, parse_arguments(arguments)?).await),
        DESCRIBE => describe(call, parse_arguments(arguments)?).await,
        WRITE => {
            let WriteArguments { tool, mut arguments, files } = parse_arguments(arguments)?;
            if !files.is_empty() {
                arguments.get_or_insert_default().insert("files".into(), json!(files));
            }
            execute(call, true, ExecuteArguments { tool, arguments }).await
        }
        _ => execute(call, false, parse_arguments(arguments)?).await,
    }
}

async fn search(call: &Call, SearchArguments { query }: SearchArguments) -> CallToolResult {
    let query = query.unwrap_or_default().to_lowercase();
    let words: Vec<_> = query.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 2).take(20).collect();
    let score = |tool: &Tool| {
        let name = tool.name.to_lowercase();
        let description = tool.description.as_deref().unwrap_or_default().to_lowercase();
        let score_of = |word: &&str| 3 * usize::from(name.contains(word)) + usize::from(description.contains(word));
        words.iter().map(score_of).sum::<usize>()
    };
    // There are few tools, so all are given, the likeliest first. No wording of a query can then hide one.
    let mut found: Vec<_> = tools::standard().collect();
    found.sort_by_key(|tool| std::cmp::Reverse(score(&tool.listing)));
    let has_optional_tools = supervisors::has_use_for_optional_tools(&call.hub.store, &call.caller).await;
    let summarize = |tool: &BridgeTool| {
        with_how_to_call(tool, has_optional_tools, json!({ "tool": tool.listing.name, "title": tool.listing.title }))
    };
    json_result(json!({ "tools": found.into_iter().map(summarize).collect::<Vec<_>>() }))
}

async fn describe(call: &Call, DescribeArguments { tool }: DescribeArguments) -> Result<CallToolResult, Refusal> {
    let tool = find_tool(&tool)?;
    let Tool { name, description, input_schema, .. } = &tool.listing;
    let details = json!({ "tool": name, "description": description, "arguments": input_schema });
    let has_optional_tools = supervisors::has_use_for_optional_tools(&call.hub.store, &call.caller).await;
    Ok(json_result(with_how_to_call(tool, has_optional_tools, details)))
}

async fn execute(
    call: &Call,
    may_write: bool,
    ExecuteArguments { tool, arguments }: ExecuteArguments,
) -> Result<CallToolResult, Refusal> {
    let tool = find_tool(&tool)?;
    let arguments = arguments.unwrap_or_default();
    if !may_write && let Some(record) = tool.entry.audit_record(call, &arguments) {
        let refusal = Refusal::forbidden(format!("{} changes something, so nothing was done", tool.listing.name));
        call.hub.audit(&call.caller, AuditRecord { refused: Some(refusal.code), ..record }).await;
        return Err(refusal.with_advice(format!("call it with {WRITE}")));
    }
    tool.call(call, arguments).await
}

/// Finds a tool by its name, with or without the prefix.
fn find_tool(name: &str) -> Result<&'static BridgeTool, Refusal> {
    tools::standard().find(|tool| tool.entry.name == name.trim().trim_start_matches(tools::PREFIX)).ok_or_else(|| {
        Refusal::not_found(format!("no tool is named {}", text::quote(name)))
            .with_advice(format!("{SEARCH} lists them"))
    })
}

/// Adds to `details` which of the fixed tools calls `tool`, and which optional tool can stand in for it.
fn with_how_to_call(tool: &BridgeTool, has_optional_tools: bool, mut details: Value) -> Value {
    details["call_with"] = if tool.entry.effect.writes() { WRITE } else { READ }.into();
    if has_optional_tools
        && let Some((field, alternative)) = supervisors::alternative_tool(tools::PREFIX, tool.entry.name)
    {
        details[field] = alternative;
    }
    details
}

fn json_result(data: Value) -> CallToolResult {
    let mut result = CallToolResult::success(vec![ContentBlock::text(data.to_string())]);
    result.structured_content = Some(data);
    result
}
