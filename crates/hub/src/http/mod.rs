//! The routes, and the checks that come before them.

mod guard;
mod server;
mod trail;

use std::time::Duration;

use axum::{
    Extension, Json, Router,
    body::{Body, Bytes},
    extract::{Path, Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
    routing::{MethodRouter, any, get, post},
};
use futures::StreamExt;
use serde_json::{Map, Value, json};
use tieline_core::{Refusal, RefusalCode, limits};
use tieline_store::hub::Credential;

pub(crate) use self::{
    guard::{origin, too_many},
    trail::RequestId,
};
use crate::{
    CODE_MODE_PATH, Call, Hub, MCP_PATH, Reader, events::hooks, link, mailbox::routes, mcp, metrics, oauth,
    operation::Entry, pages,
};

const FORM_BYTES: usize = 32 << 10;
/// How long a body may send nothing.
const BODY_STALL: Duration = Duration::from_secs(10);

/// A path, and what answers there.
pub(crate) type Route = (&'static str, MethodRouter<Hub>);

/// Every route, by the checks that come before it. `tests/it/isolation.rs` has to have a line for each.
struct Routes {
    /// A token, from no web page but our own.
    api: Vec<Route>,
    /// From no web page but our own, and with a small body. Each looks for its own cookie or pass.
    pages: Vec<Route>,
    /// The same, and they read their own bodies.
    actions: Vec<Route>,
    /// A token, at any host name.
    token: Vec<Route>,
    open: Vec<Route>,
}

impl Routes {
    fn of(hub: &Hub) -> Self {
        Self {
            api: vec![
                (MCP_PATH, any(mcp::handle).layer(Extension(mcp::service(hub, false)))),
                (CODE_MODE_PATH, any(mcp::handle).layer(Extension(mcp::service(hub, true)))),
                ("/v1/call/{name}", post(call)),
                (tieline_core::link::PATH, get(link::upgrade)),
                (tieline_core::link::RELAY_PATH, get(link::accept)),
            ],
            pages: pages::routes().into_iter().chain(oauth::routes()).collect(),
            actions: pages::action_routes(),
            token: vec![
                ("/v1/messages", any(routes::messages)),
                ("/v1/replies", any(routes::replies)),
                ("/metrics", get(metrics::scrape)),
            ],
            open: vec![
                ("/v1/health", any(routes::health)),
                ("/v1/ready", get(ready)),
                (hooks::ROUTE, post(hooks::receive)),
                // A client probes these without a token, and takes only a 404 to mean that it should try the next.
                ("/.well-known/{*rest}", any(async || failure(StatusCode::NOT_FOUND, "unknown path"))),
            ],
        }
    }
}

fn router(hub: &Hub) -> Router {
    let group =
        |routes: Vec<Route>| routes.into_iter().fold(Router::new(), |all, (path, answer)| all.route(path, answer));
    let (Routes { api, pages, actions, token, open }, sign_in) =
        (Routes::of(hub), middleware::from_fn_with_state(hub.clone(), guard::sign_in));
    let same_origin = group(api)
        .route_layer(sign_in.clone())
        .merge(group(pages).layer(middleware::from_fn(whole_body)))
        .merge(group(actions))
        .route_layer(middleware::from_fn_with_state(hub.clone(), guard::check_origin));
    group(token)
        .fallback(async || failure(StatusCode::NOT_FOUND, "unknown path"))
        .layer(sign_in)
        .merge(group(open))
        .merge(same_origin)
        .layer(middleware::map_response(never_cached))
        .layer(middleware::from_fn_with_state(hub.clone(), trail::follow))
        .with_state(hub.clone())
}

impl Hub {
    /// The path of every route, and the name of every operation.
    pub fn surface(&self) -> Vec<&'static str> {
        let Routes { api, pages, actions, token, open } = Routes::of(self);
        [api, pages, actions, token, open].into_iter().flatten().map(|(path, _)| path).chain(Entry::names()).collect()
    }
}

/// Whether calls should be sent here. `/v1/health` says only that the process is alive.
async fn ready(State(hub): State<Hub>) -> Result<Json<Value>, Failure> {
    let problem = if hub.draining.is_cancelled() {
        "this hub is stopping"
    } else if !tokio::time::timeout(Duration::from_secs(2), hub.store.ping()).await.is_ok_and(|pinged| pinged.is_ok()) {
        "the database does not answer"
    } else if hub.store.is_shared() && !hub.replicas.has_joined() {
        "this replica has yet to join the others"
    } else {
        return Ok(Json(json!({ "ready": true })));
    };
    Err(failure(StatusCode::SERVICE_UNAVAILABLE, problem))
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
    Extension(request_id): Extension<RequestId>,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<Value>, Failure> {
    let entry = Entry::named(&name).ok_or_else(|| Refusal::not_found("no operation has that name"))?;
    let body = read_body(body, limits::BODY_BYTES).await?;
    let arguments: Map<_, _> =
        serde_json::from_slice(&body).map_err(|_| Refusal::invalid("the body must be one JSON object, in UTF-8"))?;
    let call = Call { request_id: Some(request_id), ..Call::new(&hub, caller, Reader::Person) };
    Ok(Json(entry.call(&call, arguments).await?.data))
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
            RefusalCode::Invalid => StatusCode::BAD_REQUEST,
            RefusalCode::NotFound => StatusCode::NOT_FOUND,
            RefusalCode::Forbidden => StatusCode::FORBIDDEN,
            RefusalCode::Conflict => StatusCode::CONFLICT,
            RefusalCode::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, json!(refusal.worded_for(crate::Reader::Person)).into())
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
        let retry = (self.0 == StatusCode::SERVICE_UNAVAILABLE).then_some([(header::RETRY_AFTER, 1)]);
        (self.0, retry, Json(self.1)).into_response()
    }
}
