//! The routes at which replicas call each other: a query for a machine that is linked here, and a viewer's connection.
//!
//! They are served over TLS, apart from the hub's own port, so that no load balancer leads here. A caller proves itself
//! with a key that comes from the replicas' database.

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, Request, State, WebSocketUpgrade},
    http::{HeaderMap, StatusCode},
    middleware::{self, Next},
    response::Response,
    routing::{get, post},
};
use serde_json::Value;
use tieline_core::{
    AccountId, Name, Refusal,
    link::{self, AnyQuery},
};

use crate::{
    secrets::{bearer_token, hash},
    state::Hub,
    web::{HttpError, http_error},
};

pub(crate) fn peer_router(hub: &Hub) -> Router {
    Router::new()
        .route("/query/{account}/{machine}", post(answer_query))
        .route("/relay/{account}/{machine}", get(take_relay))
        .layer(DefaultBodyLimit::max(link::MESSAGE_BYTES))
        .layer(middleware::from_fn_with_state(hub.clone(), authenticate))
        .with_state(hub.clone())
}

async fn authenticate(State(hub): State<Hub>, request: Request, next: Next) -> Result<Response, HttpError> {
    if bearer_token(request.headers()).map(hash) != Some(hash(&hub.replicas.peer_token())) {
        return Err(http_error(StatusCode::UNAUTHORIZED, "this port is for the hub's own replicas"));
    }
    Ok(next.run(request).await)
}

async fn answer_query(
    State(hub): State<Hub>,
    Path((account, machine)): Path<(AccountId, Name)>,
    Json(query): Json<AnyQuery>,
) -> Json<Result<Value, Refusal>> {
    Json(match hub.links.get(account, &machine) {
        Some(link) => link.ask(query).await,
        None => Err(Refusal::unavailable(format!("{machine} has just gone offline")).with_advice("try again")),
    })
}

async fn take_relay(
    State(hub): State<Hub>,
    Path((account, machine)): Path<(AccountId, Name)>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Result<Response, HttpError> {
    Ok(hub.links.hand_to_viewer(account, &machine, &headers, upgrade)?)
}
