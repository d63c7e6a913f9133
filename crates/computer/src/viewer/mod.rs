//! The viewer: a page where people watch the desktop and take the mouse.
//!
//! The page gets the token from its address's fragment, and sends it in a header or as the socket's first message, so
//! it is never in a request's address.

pub mod activity;
mod caption;
mod codec;
mod control;
mod files;
mod frames;
pub mod handover;
mod outcome;
mod socket;

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::files::DownloadTickets;
use crate::Computer;

/// Returns the routes that need no `Authorization` header: the page, and the routes that check a token or a ticket
/// themselves.
pub fn open_routes() -> Router<Arc<Computer>> {
    Router::new()
        .route("/", get(async || serve(("text/html; charset=utf-8", tieline_computer_interface::PAGE))))
        .route("/viewer/{name}", get(asset))
        .route("/ws", get(socket::upgrade))
        .route("/files/download/{ticket}", get(files::download))
}

pub fn owner_routes() -> Router<Arc<Computer>> {
    let view_token = async |State(computer): State<Arc<Computer>>| Json(json!({ "token": computer.tokens.watch_only }));
    files::routes().route("/view-token", get(view_token)).route("/closing", post(close_to_people))
}

#[derive(Deserialize)]
struct ClosingQuery {
    #[serde(default)]
    wait: u8,
}

/// Lets whoever is about to stop the computer wait for its driver, and keeps anyone else from taking control after that.
async fn close_to_people(State(computer): State<Arc<Computer>>, Query(query): Query<ClosingQuery>) -> Json<Value> {
    let max_wait = Duration::from_secs(query.wait.min(50).into());
    Json(json!({ "driving": !computer.lease.close_to_people(max_wait).await }))
}

async fn asset(Path(name): Path<String>) -> Response {
    tieline_computer_interface::asset(&name).map_or(StatusCode::NOT_FOUND.into_response(), serve)
}

fn serve((kind, text): (&'static str, &'static str)) -> Response {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, &format!("{}; frame-ancestors 'none'", tieline_computer_interface::POLICY)),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}
