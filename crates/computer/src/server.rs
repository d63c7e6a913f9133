//! `/health` and the viewer's page, which are open, and `/mcp` and the owner's routes, which need the token.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use aws_lc_rs::hmac;
use axum::{
    Json, Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header, request::Parts},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
    serve::ListenerExt,
};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, JsonObject,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use rustix::net::sockopt;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use crate::{
    Computer, secrets, tools,
    viewer::{self, activity::ListedCall},
};

/// The largest request body, which has room for the largest file in base64.
const MAX_BODY_BYTES: usize = 72 << 20;
/// Every tool limits itself to 50 s. This timeout catches a call that hangs because the display has stopped answering.
const CALL_TIMEOUT: Duration = Duration::from_secs(56);

const KEEPALIVE_IDLE_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum TokenRole {
    Owner,
    /// A watcher may open the viewer's socket, but may only look.
    Watcher,
}

pub struct ComputerTokens {
    owner: String,
    /// The watch-only token. It is derived from the owner's token, which cannot be worked out from it.
    pub watch_only: String,
}

impl ComputerTokens {
    pub fn new(owner: &str) -> Self {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, owner.as_bytes()), b"watch");
        Self { owner: owner.into(), watch_only: format!("watch-{}", hex::encode(&tag.as_ref()[..20])) }
    }

    pub fn role(&self, given: &str) -> Option<TokenRole> {
        // The tokens are compared as hashes, so that a nearly right token takes no longer to refuse.
        let matches_given = |token: &str| Sha256::digest(given.trim()) == Sha256::digest(token);
        matches_given(&self.owner)
            .then_some(TokenRole::Owner)
            .or(matches_given(&self.watch_only).then_some(TokenRole::Watcher))
    }
}

pub async fn serve(computer: Arc<Computer>, listener: TcpListener) -> Result<()> {
    // The Host header is not checked: a container does not know the names by which it is reached, and a web page cannot
    // get the token.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BODY_BYTES)
        .disable_allowed_hosts();
    let server = ComputerMcpServer(computer.clone());
    let mcp = StreamableHttpService::new(move || Ok(server.clone()), Arc::new(NeverSessionManager::default()), config);
    let router = Router::new()
        .route_service("/mcp", mcp)
        .merge(secrets::routes::router())
        .merge(viewer::owner_routes())
        .layer(middleware::from_fn_with_state(computer.clone(), require_owner_token))
        .merge(viewer::open_routes())
        .route("/health", get(health))
        .with_state(computer);
    // A viewer that is idle is sent nothing, so only the kernel's probes can find that it has gone.
    let listener = listener.tap_io(|stream| {
        let _ = (
            stream.set_nodelay(true),
            sockopt::set_socket_keepalive(&stream, true),
            sockopt::set_tcp_keepidle(&stream, KEEPALIVE_IDLE_TIME),
        );
    });
    Ok(axum::serve(listener, router).await?)
}

/// The status and message with which a route refuses a request. An `anyhow` error becomes a 400.
pub struct RouteError(pub StatusCode, pub String);

pub type RouteResult<T> = Result<T, RouteError>;

impl From<anyhow::Error> for RouteError {
    fn from(error: anyhow::Error) -> Self {
        Self(StatusCode::BAD_REQUEST, format!("{error:#}"))
    }
}

impl IntoResponse for RouteError {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

async fn health(State(computer): State<Arc<Computer>>) -> Response {
    let down = computer.session.down();
    let status = if down.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Json(json!({ "ok": down.is_empty(), "down": down }))).into_response()
}

async fn require_owner_token(State(computer): State<Arc<Computer>>, mut request: Request, next: Next) -> Response {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    if !given.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer") && computer.tokens.role(given) == Some(TokenRole::Owner)
    }) {
        let error = Json(json!({ "error": "send the computer's token, as `Authorization: Bearer TOKEN`" }));
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], error).into_response();
    }
    request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    next.run(request).await
}

#[derive(Clone)]
struct ComputerMcpServer(Arc<Computer>);

impl ServerHandler for ComputerMcpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("tieline-computer", env!("CARGO_PKG_VERSION")))
            .with_instructions("A Linux desktop of your own. Call `state` with the action `guide` first.")
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let header = |name: &str| context.extensions.get::<Parts>()?.headers.get(name)?.to_str().ok();
        let holder = header("x-computer-holder");
        // An agent that has the token must not be able to keep its calls out of Activity.
        let is_listed = !(self.0.config.is_supervised && header("x-computer-supervisor").is_some());
        let call = tools::ComputerCall {
            computer: self.0.clone(),
            holder: holder.unwrap_or("anonymous").chars().take(128).collect(),
            gate: self.0.lease.gate(),
        };
        // The call gets a task of its own, so that it runs to its end even if the caller disconnects.
        let running = tokio::spawn(run(call, request.name.into(), request.arguments.unwrap_or_default(), is_listed));
        Ok(running.await.map_err(|error| ErrorData::internal_error(error.to_string(), None))?.into())
    }
}

async fn run(call: tools::ComputerCall, tool: String, arguments: JsonObject, is_listed: bool) -> CallToolResult {
    let computer = call.computer.clone();
    let runtime = tokio::runtime::Handle::current();
    let listed = is_listed.then(|| ListedCall::begin(&computer, &call.holder, &tool, &arguments));
    // The tool runs on a thread of its own, so that it may block on X or a file.
    let running = tokio::task::spawn_blocking(move || runtime.block_on(call.run(&tool, arguments)));
    let result = match tokio::time::timeout(CALL_TIMEOUT, running).await {
        Ok(result) => result.unwrap_or_else(|_| Err(anyhow!("the computer hit a bug; see its log"))),
        Err(_) => Err(anyhow!("the desktop is not answering; cancel the job that may be holding it")),
    };
    let mut result =
        result.unwrap_or_else(|error| CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]));
    tools::redact(&computer.secrets.redactor(), &mut result);
    if let Some(listed) = listed {
        listed.end(&result);
    }
    result
}
