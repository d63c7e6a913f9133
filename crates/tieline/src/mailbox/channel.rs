//! A Claude Code channel: an MCP server on standard input and output that pushes each message it claims into the
//! session.

use std::{borrow::Cow, sync::Arc, time::Duration};

use anyhow::Result;
use futures::future::BoxFuture;
use rmcp::{
    ErrorData, Peer, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, CustomNotification, Implementation,
        ListToolsResult, PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig, ServerNotification,
    },
    service::{NotificationContext, RequestContext, ServerInitializeError},
};
use serde::Deserialize;
use serde_json::json;
use tieline_core::{
    Refusal,
    mail::{self, MailMessage, MailReply},
    text,
};
use tieline_hub::mailbox::SessionChannel;
use tokio::sync::Notify;

use super::guidance;
use crate::{
    config::ConfigFile,
    home::TielineHome,
    start::{ListenArgs, RunningHub},
};

/// Tags that Claude Code puts around a channel's words or its own, which a message must not be able to write.
const RESERVED_TAGS: [&str; 2] = ["channel", "system-reminder"];

pub async fn run(home: &TielineHome, serve: Option<ListenArgs>) -> Result<()> {
    let stop = tieline_host::os::shutdown_signal()?;
    let channel = super::open(home).await?.open_channel().await?;
    // Every session in a project starts from the same `.mcp.json`, and only one of them can have the port.
    let hub = match serve.map(|listen| (home.claim("hub"), listen)) {
        Some((Ok(claim), listen)) => Some(RunningHub::start(home, claim, home.database()?, &listen).await?),
        Some((Err(error), _)) => {
            tracing::info!("this channel runs without a hub of its own: {error:#}");
            None
        }
        None => None,
    };
    let instructions = format!(
        "Messages from the user's chat agent arrive as <channel> events, each already claimed for this session. Answer \
         each with the `reply` tool and its message_id, then tell the user in one line what was asked and answered. \
         `{} pending` lists those from before this session.\n\n{}",
        crate::program(),
        guidance::policy(ConfigFile::load(home)?.trust())
    );
    let server = ChannelServer { instructions, reply: Box::new(channel.replier()), initialized: Arc::default() };
    let ended = tokio::select! {
        () = stop => Ok(()),
        ended = serve_session(server, channel) => ended,
    };
    if let Some(hub) = hub {
        hub.stop().await;
    }
    ended
}

async fn serve_session(server: ChannelServer, channel: SessionChannel) -> Result<()> {
    let initialized = server.initialized.clone();
    let running = match server.serve(rmcp::transport::stdio()).await {
        Err(ServerInitializeError::ConnectionClosed(_)) => return Ok(()),
        running => running?,
    };
    let peer = running.peer().clone();
    tokio::select! {
        ended = running.waiting() => Ok(ended.map(drop)?),
        pushed = push_messages(channel, peer, &initialized) => pushed,
    }
}

async fn push_messages(mut channel: SessionChannel, peer: Peer<RoleServer>, initialized: &Notify) -> Result<()> {
    initialized.notified().await;
    loop {
        let MailMessage { id, text, topic, .. } = match channel.next().await {
            Ok(message) => message,
            Err(refusal) => {
                tracing::warn!("cannot take messages, and trying again: {refusal}");
                tokio::time::sleep(Duration::from_secs(5)).await;
                continue;
            }
        };
        // The topic becomes an attribute of the tag.
        let topic =
            text::plain(&topic).replace(['\n', '\t'], " ").replace('"', "'").replace('<', "‹").replace('>', "›");
        let params = json!({ "content": escape_reserved_tags(&text::plain(&text)), "meta": { "message_id": id.to_string(), "topic": topic } });
        let notification = CustomNotification::new("notifications/claude/channel", Some(params));
        peer.send_notification(ServerNotification::CustomNotification(notification)).await?;
    }
}

/// Escapes the `<` of anything that reads as one of [`RESERVED_TAGS`], and leaves all other code as it is.
fn escape_reserved_tags(text: &str) -> String {
    let mut pieces = text.split('<');
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |safe, piece| {
        let name = piece.trim_start_matches(|c: char| !c.is_alphanumeric());
        let is_tag =
            RESERVED_TAGS.iter().any(|tag| name.get(..tag.len()).is_some_and(|name| name.eq_ignore_ascii_case(tag)));
        safe + if is_tag { "&lt;" } else { "<" } + piece
    })
}

type ReplyFn = dyn Fn(i64, String) -> BoxFuture<'static, Result<MailReply, Refusal>> + Send + Sync;

struct ChannelServer {
    instructions: String,
    reply: Box<ReplyFn>,
    initialized: Arc<Notify>,
}

#[derive(Deserialize)]
struct ReplyArguments {
    message_id: i64,
    text: String,
}

impl ServerHandler for ChannelServer {
    fn get_info(&self) -> ServerConfig {
        let mut capabilities = ServerCapabilities::builder().enable_tools().build();
        capabilities.experimental = Some([("claude/channel".into(), Default::default())].into());
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new(crate::program(), env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.instructions)
    }

    /// From 2026-07-28 on a server cannot speak unasked, and Claude Code drops a channel that agrees to it.
    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        ProtocolVersion::known_up_to(&ProtocolVersion::V_2025_11_25).into()
    }

    async fn on_initialized(&self, _: NotificationContext<RoleServer>) {
        self.initialized.notify_one();
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let reply = json!({
            "name": "reply",
            "description": "Answers a mailbox message. A message is answered once, and only by the session that holds it.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "message_id": { "type": "integer", "minimum": 1 },
                    "text": { "type": "string", "minLength": 1, "maxLength": mail::TEXT_CHARS },
                },
                "required": ["message_id", "text"],
            },
        });
        Ok(ListToolsResult::with_all_items(vec![serde_json::from_value(reply).expect("this is a tool")]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if request.name != "reply" {
            return Err(ErrorData::invalid_params("the only tool is reply", None));
        }
        let replied = match serde_json::from_value(request.arguments.unwrap_or_default().into()) {
            Ok(ReplyArguments { message_id, text }) => (self.reply)(message_id, text).await,
            Err(_) => Err(Refusal::invalid("reply takes the integer message_id and the string text")),
        };
        Ok(match replied {
            Ok(reply) => CallToolResult::success(vec![ContentBlock::text(format!(
                "Sent reply {} to message {}.",
                reply.id, reply.to
            ))]),
            Err(refusal) => CallToolResult::error(vec![ContentBlock::text(refusal.words(tieline_core::Reader::Model))]),
        }
        .into())
    }
}
