//! The demo's scripted worker: a real Agent Client Protocol agent with no model behind it.
//!
//! It asks which case to test and adds that test. The test finds a bug in the parser, so the check fails, and then it
//! fixes the parser. Given a computer, it plays [`shop`] instead.

use std::{fs, sync::OnceLock};

use agent_client_protocol::{
    Agent, ByteStreams, Client, Error, on_receive_request,
    v1::{
        ConnectionTo, Responder,
        schema::{
            ContentChunk, CreateElicitationRequest, InitializeRequest, InitializeResponse, McpServer,
            NewSessionRequest, NewSessionResponse, PromptRequest, PromptResponse, SessionMode, SessionModeState,
            SessionNotification, SessionUpdate, SetSessionModeRequest, SetSessionModeResponse, StopReason,
        },
    },
};
use serde_json::json;
use tokio_util::compat::{TokioAsyncReadCompatExt, TokioAsyncWriteCompatExt};

use super::shop;

static SERVERS: OnceLock<Vec<McpServer>> = OnceLock::new();

pub const PARSER: &str = "parse_date.sh";
pub const TESTS: &str = "test.sh";

pub async fn serve() -> Result<(), Error> {
    Agent
        .v1()
        .on_receive_request(
            async |request: InitializeRequest, responder: Responder<_>, _| {
                responder.respond(InitializeResponse::new(request.protocol_version))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: NewSessionRequest, responder: Responder<_>, _| {
                let _ = SERVERS.set(request.mcp_servers);
                let modes = SessionModeState::new("edit", vec![SessionMode::new("edit", "Edit")]);
                responder.respond(NewSessionResponse::new("demo").modes(modes))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |_: SetSessionModeRequest, responder: Responder<_>, _| {
                responder.respond(SetSessionModeResponse::new())
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: PromptRequest, responder: Responder<_>, client: ConnectionTo<Client>| {
                // The turn runs apart from the connection's loop, which has to go on for the answer to arrive.
                client.clone().spawn(async move { responder.respond_with_result(turn(request, &client).await) })
            },
            on_receive_request!(),
        )
        .connect_to(ByteStreams::new(tokio::io::stdout().compat_write(), tokio::io::stdin().compat()))
        .await
}

async fn turn(request: PromptRequest, client: &ConnectionTo<Client>) -> Result<PromptResponse, Error> {
    let edit = |file: &str, change: &dyn Fn(String) -> String| {
        fs::read_to_string(file).and_then(|text| fs::write(file, change(text))).map_err(Error::into_internal_error)
    };
    let prompt = json!(request.prompt).to_string();
    let words = if let Some(servers) = SERVERS.get().filter(|servers| servers.len() > 1) {
        shop::turn(&prompt, servers).await.map_err(|error| Error::internal_error().data(format!("{error:#}")))?
    } else if prompt.contains("FAIL") {
        edit(PARSER, &|parser| parser.replace("%s-%s-%s", "%s-%02d-%02d"))?;
        "The new test found a bug: the parser did not pad with zeros. I fixed it."
    } else {
        let cases = json!([
            { "const": "2026/3/25 2026-03-25", "title": "A one-digit month, like 2026/3/25" },
            { "const": "2026/12/5 2026-12-05", "title": "A one-digit day, like 2026/12/5" },
        ]);
        let question: CreateElicitationRequest = serde_json::from_value(json!({
            "mode": "form",
            "sessionId": request.session_id,
            "message": "Which case should the new test cover?",
            "requestedSchema": { "type": "object", "properties": { "case": { "type": "string", "oneOf": cases } } },
        }))?;
        let answer = json!(client.send_request(question).block_task().await?);
        let case = answer["content"]["case"].as_str().ok_or_else(Error::invalid_params)?;
        edit(TESTS, &|tests| format!("{tests}expect {case}\n"))?;
        "I added the test."
    };
    let message = SessionUpdate::AgentMessageChunk(ContentChunk::new(format!("[scripted] {words}").into()));
    client.send_notification(SessionNotification::new(request.session_id, message))?;
    Ok(PromptResponse::new(StopReason::EndTurn))
}
