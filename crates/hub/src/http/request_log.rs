//! Gives each request an id, and counts and logs its end. Only the route's pattern is logged, since a path can hold a
//! secret.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request, State},
    http::HeaderValue,
    middleware::Next,
    response::Response,
};
use tieline_core::{AccountId, REQUEST_LOG_TARGET};

use crate::{operation::RequestId, state::Hub};

const REQUEST_ID_HEADER: &str = "x-request-id";

/// Returns the caller's own id or a proxy's if it is safe to put in a log, and otherwise a random one.
fn request_id(request: &Request) -> RequestId {
    let is_plain = |id: &&str| {
        (1..=100).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:=".contains(&byte))
    };
    let given = request.headers().get(REQUEST_ID_HEADER).and_then(|id| id.to_str().ok()).filter(is_plain);
    RequestId(given.map_or_else(|| hex::encode(rand::random::<[u8; 8]>()).into(), Into::into))
}

pub(super) async fn log_request(State(hub): State<Hub>, mut request: Request, next: Next) -> Response {
    let id = request_id(&request);
    let started = Instant::now();
    let method = request.method().clone();
    let route = request.extensions().get::<MatchedPath>().cloned();
    let route = route.as_ref().map_or("unknown", MatchedPath::as_str);
    request.extensions_mut().insert(id.clone());
    let mut response = next.run(request).await;

    let status = response.status().as_u16();
    let took = started.elapsed();
    hub.metrics.count_request(route, status, took);
    if !matches!((route, status), ("/v1/health" | "/v1/ready", 200)) {
        let account = response.extensions().get::<AccountId>().map(|account| account.0);
        let ms = took.as_millis() as u64;
        tracing::info!(target: REQUEST_LOG_TARGET, request_id = id.as_str(), %method, route, status, ms, account, "request");
    }
    response.headers_mut().insert(REQUEST_ID_HEADER, HeaderValue::from_str(id.as_str()).expect("it is plain"));
    response
}
