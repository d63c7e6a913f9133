//! The routes, and the checks that come before them.

mod guard;
mod server;

use std::time::Duration;

use axum::{
    Extension, Json, Router,
    body::{Body, Bytes},
    extract::{Path, Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
    routing::{any, get, post},
};
use futures::StreamExt;
use serde_json::{Map, Value, json};
use tieline_core::{Code, Refusal, limits};
use tieline_store::hub::Credential;

pub(crate) use self::guard::{origin, too_many};
use crate::{
    CALL_PATH, CODE_MODE_PATH, Hub, MCP_PATH, Reader, events::hooks, link, mailbox::routes, mcp, oauth,
    operation::Entry, pages,
};

const FORM_BYTES: usize = 32 << 10;
/// How long a body may send nothing.
const BODY_STALL: Duration = Duration::from_secs(10);

fn router(hub: &Hub) -> Router {
    let sign_in = middleware::from_fn_with_state(hub.clone(), guard::sign_in);
    let same_origin = Router::new()
        .route(MCP_PATH, any(mcp::handle).layer(Extension(mcp::service(hub, false))))
        .route(CODE_MODE_PATH, any(mcp::handle).layer(Extension(mcp::service(hub, true))))
        .route(&format!("{CALL_PATH}/{{name}}"), post(call))
        .route(tieline_core::link::PATH, get(link::upgrade))
        .route(tieline_core::link::RELAY_PATH, get(link::accept))
        .route_layer(sign_in.clone())
        .merge(pages::routes().merge(oauth::routes()).layer(middleware::from_fn(whole_body)))
        .merge(pages::action_routes())
        .route_layer(middleware::from_fn_with_state(hub.clone(), guard::check_origin));
    Router::new()
        .route("/v1/messages", any(routes::messages))
        .route("/v1/replies", any(routes::replies))
        .fallback(async || failure(StatusCode::NOT_FOUND, "unknown path"))
        .layer(sign_in)
        .route("/v1/health", any(routes::health))
        .route(&format!("{}/{{id}}", hooks::PATH), post(hooks::receive))
        // A client probes these without a token, and takes only a 404 to mean that it should try the next.
        .route("/.well-known/{*rest}", any(async || failure(StatusCode::NOT_FOUND, "unknown path")))
        .merge(same_origin)
        .layer(middleware::map_response(never_cached))
        .with_state(hub.clone())
}

/// Reads a stranger's form within the limits of size and time, which the extractors lack.
async fn whole_body(request: Request, next: middleware::Next) -> Result<Response, Failure> {
    let (parts, body) = request.into_parts();
    Ok(next.run(Request::from_parts(parts, read_body(body, FORM_BYTES).await?.into())).await)
}

async fn never_cached(mut response: Response) -> Response {
    response.headers_mut().entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

async fn call(
    State(hub): State<Hub>,
    Extension(caller): Extension<Credential>,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<Value>, Failure> {
    let entry = Entry::named(&name).ok_or_else(|| Refusal::not_found("no operation has that name"))?;
    let body = read_body(body, limits::BODY_BYTES).await?;
    let arguments: Map<_, _> =
        serde_json::from_slice(&body).map_err(|_| Refusal::invalid("the body must be one JSON object, in UTF-8"))?;
    Ok(Json(entry.call(&hub, caller, Reader::Person, arguments).await?.data))
}

/// Reads a whole body, giving up as soon as it passes `limit` or stalls.
pub(crate) async fn read_body(body: Body, limit: usize) -> Result<Bytes, Failure> {
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    loop {
        match tokio::time::timeout(BODY_STALL, chunks.next()).await {
            Ok(None) => return Ok(bytes.into()),
            Ok(Some(Ok(chunk))) if bytes.len() + chunk.len() <= limit => bytes.extend_from_slice(&chunk),
            Ok(Some(Ok(_))) => {
                return Err(failure(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {limit} bytes")));
            }
            Ok(Some(Err(_))) => return Err(failure(StatusCode::BAD_REQUEST, "the body was cut short")),
            Err(_) => return Err(failure(StatusCode::REQUEST_TIMEOUT, "the body stopped arriving")),
        }
    }
}

/// An error response: `{"error": "…"}`, with a `code` when it is a [`Refusal`].
pub(crate) struct Failure(StatusCode, Box<Value>);

pub(crate) fn failure(status: StatusCode, message: impl Into<String>) -> Failure {
    Failure(status, json!({ "error": message.into() }).into())
}

impl Failure {
    pub fn status(&self) -> StatusCode {
        self.0
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.code {
            Code::Invalid => StatusCode::BAD_REQUEST,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::Conflict => StatusCode::CONFLICT,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, json!(refusal).into())
    }
}

impl From<tieline_store::Error> for Failure {
    fn from(error: tieline_store::Error) -> Self {
        tracing::warn!("{error}");
        Refusal::from(error).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}
