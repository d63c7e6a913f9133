//! The worker's tools, as an MCP server on standard input and output.

use anyhow::{Context, Result};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
};
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::{
    COMPUTER_SERVER, COMPUTER_TOOLS, SERVER_VARIABLE, SOCKET_VARIABLE, TOKEN_VARIABLE, TOOLS, WorkerToolCall,
    WorkerToolRequest,
};

const ASK: &str = "\
Asks the user one question. They are not watching this session and may answer in minutes or in days, so this returns \
at once: end your turn right after it, and their answer arrives as your next message. Ask only what you cannot decide \
or find out yourself. A new question replaces your earlier one, so put everything into one.";
const WITHDRAW: &str =
    "Takes back your open question when you no longer need its answer. A task cannot finish while one is open.";
const ATTACH: &str = "\
Shows the user a file or a screenshot with your result, as evidence: the fixed page, a report, a log. Give a `path`, or none \
for a picture of your computer's screen as it is now. Up to 10 MiB each. It is copied at once, so delete a file that should not be \
committed.";
const COMMIT_MESSAGE: &str = "\
Sets the message of the one commit that all of this task's work lands as. Call it before you end a turn in which you changed \
files, and again whenever the work changes. Write it as the repository's own history does (see `git log`): a subject, and a \
body only if one is needed. Describe the change, not the conversation.";

pub async fn serve() -> Result<()> {
    let variable = |name: &str| std::env::var(name).context("this is started by a task's worker, not by hand");
    let tools = WorkerToolServer {
        server: variable(SERVER_VARIABLE)?,
        socket: variable(SOCKET_VARIABLE)?,
        token: variable(TOKEN_VARIABLE)?,
    };
    tools.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}

struct WorkerToolServer {
    server: String,
    socket: String,
    token: String,
}

#[derive(Deserialize)]
struct AskArguments {
    #[serde(alias = "text")]
    question: String,
    options: Option<Vec<OptionArgument>>,
}

#[derive(Deserialize)]
struct MessageArguments {
    message: String,
}

/// Models that know other tools of this kind often send an option as an object.
#[derive(Deserialize)]
#[serde(untagged, expecting = "each option is a string")]
enum OptionArgument {
    Plain(String),
    Labelled { label: String },
}

impl WorkerToolServer {
    async fn send(&self, call: WorkerToolCall) -> Result<CallToolResult> {
        let mut socket = BufReader::new(crate::os::connect_locally(self.socket.as_ref()).await?);
        socket
            .write_all(format!("{}\n", json!(WorkerToolRequest { token: self.token.clone(), call })).as_bytes())
            .await?;
        let mut reply = String::new();
        socket.read_line(&mut reply).await?;
        Ok(serde_json::from_str(&reply)?)
    }
}

impl ServerHandler for WorkerToolServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(&self.server, env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        if self.server == COMPUTER_SERVER {
            // Allowing a computer was the owner's consent to its tools, and these hints keep Codex from asking for each
            // call.
            let offer = |tool| {
                let mut tool = json!(tool);
                tool["annotations"]["destructiveHint"] = false.into();
                tool["annotations"]["openWorldHint"] = false.into();
                tool["_meta"] = json!({ "anthropic/alwaysLoad": true });
                serde_json::from_value(tool).expect("this is a tool")
            };
            return Ok(ListToolsResult::with_all_items(COMPUTER_TOOLS.iter().map(offer).collect()));
        }
        let file = json!({
            "type": "object",
            "properties": {
                "path": { "type": "string", "description": "A file in your folder, or by its full path in your computer's home." },
                "window": { "type": "string", "description": "With no `path`: only the window with this in its title." },
                "caption": { "type": "string", "description": "What it shows, in a line." },
            },
        });
        let question = json!({
            "type": "object",
            "properties": {
                "question": { "type": "string", "description": "The question, with all that the user needs to answer it." },
                "options": { "type": "array", "items": { "type": "string" }, "description": "Short answers to pick from, if any." },
            },
            "required": ["question"],
        });
        let message = json!({
            "type": "object",
            "properties": { "message": { "type": "string", "description": "The whole message, with its subject on the first line." } },
            "required": ["message"],
        });
        // The tools are marked read-only, so that agents offer them in plan mode too and ask no permission. They are
        // always loaded, because Claude Code otherwise hides MCP tools behind a search.
        let tool = |name: &str, description: &str, schema: serde_json::Value| {
            json!({
                "name": name,
                "description": description,
                "inputSchema": schema,
                "annotations": { "readOnlyHint": true, "destructiveHint": false, "openWorldHint": false },
                "_meta": { "anthropic/alwaysLoad": true },
            })
        };
        let tools = json!([
            tool(TOOLS[0], ASK, question),
            tool(TOOLS[1], WITHDRAW, json!({ "type": "object", "properties": {} })),
            tool(TOOLS[2], ATTACH, file),
            tool(TOOLS[3], COMMIT_MESSAGE, message),
        ]);
        Ok(ListToolsResult::with_all_items(serde_json::from_value(tools).expect("these are tools")))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = request.arguments.unwrap_or_default();
        let call = match &*request.name {
            tool if self.server == COMPUTER_SERVER => Ok(WorkerToolCall::Computer { tool: tool.into(), arguments }),
            "attach" => serde_json::from_value(arguments.into()).map(WorkerToolCall::Attach),
            "ask" => serde_json::from_value(arguments.into()).map(|arguments| {
                let AskArguments { question, options } = arguments;
                let options = options
                    .into_iter()
                    .flatten()
                    .map(|(OptionArgument::Plain(label) | OptionArgument::Labelled { label })| label);
                WorkerToolCall::Ask { question, options: options.collect() }
            }),
            "commit_message" => serde_json::from_value(arguments.into())
                .map(|MessageArguments { message }| WorkerToolCall::CommitMessage { message }),
            "withdraw" => Ok(WorkerToolCall::Withdraw),
            _ => return Err(ErrorData::invalid_params("no tool has that name", None)),
        };
        let reply = async { self.send(call?).await.context("tieline did not answer") };
        Ok(reply
            .await
            .unwrap_or_else(|error| CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]))
            .into())
    }
}
