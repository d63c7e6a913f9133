//! Code mode: four tools that never change, for apps that cache their tool list. Through them it finds and calls the rest.

use std::sync::LazyLock;

use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tieline_core::{Refusal, text};

use super::{APPEND, PREFIX, TOOLS, argument_schema};
use crate::operation::parse;

const SEARCH: &str = "bridge__search";
const DESCRIBE: &str = "bridge__describe";
const READ: &str = "bridge__execute";
const WRITE: &str = "bridge__execute_write";

pub const INSTRUCTIONS: &str = " Here those tools are reached through four others: find one with bridge__search, read its arguments \
with bridge__describe, and call it with bridge__execute or, if it changes anything, bridge__execute_write.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Search {
    /// A few words. With none, every tool is listed.
    query: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Describe {
    /// A name from bridge__search.
    tool: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Execute {
    /// A name from bridge__search.
    tool: String,
    /// As bridge__describe gives them.
    arguments: Option<JsonObject>,
}

pub static FIXED: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    let tool = |name, title, description, schema| {
        let annotations = ToolAnnotations::with_title(title)
            .read_only(name != WRITE)
            .destructive(name == WRITE)
            .open_world(name == WRITE);
        Tool::new(name, description, schema).with_title(title).with_annotations(annotations)
    };
    vec![
        tool(
            SEARCH,
            "Find a tool",
            "Lists the tools that hand work to coding agents on the user's own machines, hear back from them and answer them.",
            argument_schema::<Search>(),
        ),
        tool(
            DESCRIBE,
            "Describe a tool",
            "Gives one tool's description and its arguments.",
            argument_schema::<Describe>(),
        ),
        tool(
            READ,
            "Call a tool that reads",
            "Calls a tool that only reads, such as bridge__host_updates. It refuses any other.",
            argument_schema::<Execute>(),
        ),
        tool(
            WRITE,
            "Call a tool that changes something",
            "Calls a tool that sends, answers or cancels, such as bridge__host_request.",
            argument_schema::<Execute>(),
        ),
    ]
});

pub enum Step {
    Answer(CallToolResult),
    /// One of the real tools, with its arguments.
    Call(&'static Tool, JsonObject),
    /// One that writes, which the read call was given.
    Refuse(&'static Tool, JsonObject),
}

fn caller_of(tool: &Tool) -> &'static str {
    if tool.annotations.as_ref().and_then(|it| it.read_only_hint) == Some(true) { READ } else { WRITE }
}

fn named(name: &str) -> Result<&'static Tool, Refusal> {
    let found = TOOLS.iter().find(|tool| tool.name[PREFIX.len()..] == *name.trim().trim_start_matches(PREFIX));
    found.ok_or_else(|| Refusal::not_found(format!("no tool is named {}; {SEARCH} lists them", text::quote(name))))
}

pub fn needs_write(tool: &Tool) -> Refusal {
    Refusal::forbidden(format!("{} changes something, so nothing was done; call it with {WRITE}", tool.name))
}

fn answer(data: Value) -> Step {
    let mut result = CallToolResult::success(vec![ContentBlock::text(data.to_string())]);
    result.structured_content = Some(data);
    Step::Answer(result)
}

/// Whether this one of [`FIXED`] tells of other tools.
pub fn describes(name: &str) -> bool {
    name == SEARCH || name == DESCRIBE
}

/// `name` is one of [`FIXED`].
pub fn step(name: &str, arguments: JsonObject, has_a_ledger: bool) -> Result<Step, Refusal> {
    let with_caller = |tool: &Tool, mut about: Value| {
        about["call_with"] = caller_of(tool).into();
        let action = tool.name.strip_prefix("bridge__host_").filter(|_| has_a_ledger);
        if let Some(action @ ("request" | "followup" | "answer" | "delivered")) = action {
            about["for_a_work_ledger"] = json!({ "call": APPEND.name, "action": action });
        }
        about
    };
    match name {
        SEARCH => {
            let query = parse::<Search>(arguments)?.query.unwrap_or_default().to_lowercase();
            let words: Vec<_> =
                query.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 2).take(20).collect();
            let score = |tool: &Tool| {
                let [name, about] =
                    [&*tool.name, tool.description.as_deref().unwrap_or_default()].map(str::to_lowercase);
                words
                    .iter()
                    .map(|word| 3 * usize::from(name.contains(word)) + usize::from(about.contains(word)))
                    .sum::<usize>()
            };
            // There are few, so all are given, the likeliest first. No wording of a query can then hide one.
            let mut tools: Vec<_> = TOOLS.iter().collect();
            tools.sort_by_key(|tool| std::cmp::Reverse(score(tool)));
            let line = |tool: &Tool| with_caller(tool, json!({ "tool": tool.name, "title": tool.title }));
            Ok(answer(json!({ "tools": tools.into_iter().map(line).collect::<Vec<_>>() })))
        }
        DESCRIBE => {
            let tool = named(&parse::<Describe>(arguments)?.tool)?;
            Ok(answer(with_caller(
                tool,
                json!({ "tool": tool.name, "description": tool.description, "arguments": tool.input_schema }),
            )))
        }
        _ => {
            let Execute { tool, arguments } = parse(arguments)?;
            match named(&tool)? {
                tool if name == READ && caller_of(tool) == WRITE => {
                    Ok(Step::Refuse(tool, arguments.unwrap_or_default()))
                }
                tool => Ok(Step::Call(tool, arguments.unwrap_or_default())),
            }
        }
    }
}
