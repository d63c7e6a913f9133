//! The routes of the command line, of machines, and of whoever watches over the hub.

use std::time::Duration;

use axum::{
    Extension, Json,
    body::Body,
    extract::{Path, Request, State, WebSocketUpgrade, ws::rejection::WebSocketUpgradeRejection},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::{Map, Value, json};
use tieline_core::{Reader, Refusal, Scope};
use tieline_store::hub::Credential;

use crate::{
    auth, catalog,
    metrics::Gauges,
    operation::{Call, RequestId},
    state::Hub,
    web::{HttpError, http_error, read_body},
};

/// Upgrades a machine's request to its link.
pub(super) async fn link(
    State(hub): State<Hub>,
    Extension(machine): Extension<Credential>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, HttpError> {
    auth::require_scope(&machine, Scope::Machine)?;
    let upgrade = upgrade.map_err(|rejection| http_error(rejection.status(), rejection.body_text()))?;
    Ok(crate::link::serve(hub.links.clone(), machine, upgrade))
}

/// Takes the connection that a machine has dialled for the viewer of a task's desktop.
pub(super) async fn relay(
    State(hub): State<Hub>,
    Extension(machine): Extension<Credential>,
    request: Request,
) -> Result<Response, HttpError> {
    auth::require_scope(&machine, Scope::Machine)?;
    Ok(hub.links.accept_relay(&machine, request).await?)
}

pub(super) async fn metrics(
    State(hub): State<Hub>,
    Extension(caller): Extension<Credential>,
) -> Result<impl IntoResponse, HttpError> {
    auth::require_scope(&caller, Scope::Metrics)?;
    auth::require_operator(&caller)?;
    let gauges = Gauges {
        links: hub.links.count(),
        replicas: hub.replicas.count(),
        connections_in_use: hub.store.connections_in_use(),
    };
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        hub.metrics.encode(gauges),
    ))
}

/// Runs the operation that the path names, with the body as its arguments.
pub(super) async fn call(
    State(hub): State<Hub>,
    Extension(caller): Extension<Credential>,
    Extension(request_id): Extension<RequestId>,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<Value>, HttpError> {
    let entry = catalog::find(&name).ok_or_else(|| Refusal::not_found("no operation has that name"))?;
    let body = read_body(body, entry.body_bytes).await?;
    let arguments: Map<_, _> =
        serde_json::from_slice(&body).map_err(|_| Refusal::invalid("the body must be one JSON object, in UTF-8"))?;
    let call = Call { request_id: Some(request_id), ..Call::new(&hub, caller, Reader::Person) };
    Ok(Json(entry.run_json(&call, arguments).await?.data))
}

/// Says whether calls should be sent to this replica. `/v1/health` says only that the process is alive.
pub(super) async fn ready(State(hub): State<Hub>) -> Result<Json<Value>, HttpError> {
    let problem = if hub.draining.is_cancelled() {
        "this hub is stopping"
    } else if !tokio::time::timeout(Duration::from_secs(2), hub.store.ping()).await.is_ok_and(|pinged| pinged.is_ok()) {
        "the database does not answer"
    } else if hub.store.is_shared() && !hub.replicas.has_joined() {
        "this replica has yet to join the others"
    } else {
        return Ok(Json(json!({ "ready": true })));
    };
    Err(http_error(StatusCode::SERVICE_UNAVAILABLE, problem))
}
