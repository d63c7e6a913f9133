//! Carries MCP's messages over HTTP, singly or in a batch.

use std::sync::Arc;

use axum::{
    Extension, Json,
    body::{Body, Bytes},
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use serde_json::value::RawValue;
use tieline_core::{Scope, limits};
use tieline_store::hub::Credential;

use super::{parked::ParkedCall, server::McpServer};
use crate::{
    auth,
    state::Hub,
    tasks::supervisors,
    web::{HttpError, http_error, read_body, too_many_requests},
};

const BATCH_LIMIT: usize = 20;

type McpService = StreamableHttpService<McpServer, NeverSessionManager>;

pub(crate) fn service(hub: &Hub, is_code_mode: bool) -> McpService {
    // Host and Origin are checked for every route, before this is reached.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts();
    let server = McpServer::new(hub, is_code_mode);
    StreamableHttpService::new(move || Ok(server.clone()), Arc::default(), config)
}

pub(crate) async fn handle(
    State(hub): State<Hub>,
    Extension(service): Extension<McpService>,
    Extension(caller): Extension<Credential>,
    request: Request,
) -> Result<Response, HttpError> {
    if !supervisors::is_confined(&caller) {
        auth::require_scope(&caller, Scope::App)?;
    }
    let (mut parts, body) = request.into_parts();
    let body = read_body(body, limits::BODY_BYTES).await?;
    // The answer is always JSON, so a script that does not also accept event streams is served too.
    parts.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    let pass_to_service = |body: &Bytes, parked: &ParkedCall| {
        let mut request = Request::from_parts(parts.clone(), Body::from(body.clone()));
        request.extensions_mut().insert(parked.clone());
        Box::pin(service.handle(request))
    };
    let answer_one = async |body: Bytes| {
        let parked = ParkedCall::default();
        let response = pass_to_service(&body, &parked).await;
        if !parked.is_waiting() {
            return response.map(Body::new);
        }
        drop(response);
        parked.finish().await;
        pass_to_service(&body, &parked).await.map(Body::new)
    };

    // Batches exist only in protocol 2025-03-26, whose clients need not name their version.
    let may_batch = parts.headers.get("mcp-protocol-version").is_none_or(|version| version == "2025-03-26");
    let batch = match serde_json::from_slice::<Vec<&RawValue>>(&body) {
        Ok(batch) if may_batch && !batch.is_empty() => batch,
        _ => return Ok(answer_one(body.clone()).await),
    };
    if batch.len() > BATCH_LIMIT {
        return Err(http_error(StatusCode::BAD_REQUEST, format!("a batch holds at most {BATCH_LIMIT} messages")));
    }
    for _ in 1..batch.len() {
        if let Err(wait) = hub.rate_limits.spend(caller.account, &caller.id).await? {
            return Ok(too_many_requests(wait));
        }
    }
    let mut answers = Vec::new();
    for message in batch {
        let response = answer_one(body.slice_ref(message.get().as_bytes())).await;
        if response.status() != StatusCode::ACCEPTED {
            let bytes = read_body(response.into_body(), usize::MAX).await?;
            answers.push(serde_json::from_slice(&bytes).unwrap_or_else(|_| {
                serde_json::json!({
                    "jsonrpc": "2.0", "id": null, "error": { "code": -32600, "message": "Invalid Request" }
                })
            }));
        }
    }
    Ok(if answers.is_empty() { StatusCode::ACCEPTED.into_response() } else { Json(answers).into_response() })
}
