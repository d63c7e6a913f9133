//! The viewer: a page where people watch the desktop and take the mouse.
//!
//! The page gets the token from its address's fragment, and sends it in a header or as the socket's first message, so it
//! is never in a request's address.

pub mod activity;
mod caption;
mod codec;
mod control;
mod files;
mod frames;
mod socket;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::json;

pub use self::files::Tickets;
use crate::Computer;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! embedded {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("page/", $name)))),*] };
}

const PAGE: &[(&str, &str)] = embedded!(
    "index.html",
    "style.css",
    "icon.svg",
    "main.js",
    "dom.js",
    "line.js",
    "screen.js",
    "stage.js",
    "pointer.js",
    "keyboard.js",
    "jobs.js",
    "activity.js",
    "files.js"
);

/// The routes that need no header: the page, and those that check for themselves.
pub fn open_routes() -> Router<Arc<Computer>> {
    Router::new()
        .route("/", get(async || asset(Path("index.html".into())).await))
        .route("/viewer/{name}", get(asset))
        .route("/ws", get(socket::upgrade))
        .route("/files/download/{ticket}", get(files::download))
}

pub fn owners_routes() -> Router<Arc<Computer>> {
    let view_token =
        async |State(computer): State<Arc<Computer>>| Json(json!({ "token": computer.tokens.for_watching }));
    files::routes().route("/view-token", get(view_token))
}

async fn asset(Path(name): Path<String>) -> Response {
    let Some((_, text)) = PAGE.iter().find(|(known, _)| *known == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = format!("{}; charset=utf-8", mime_guess::from_path(&name).first_or_text_plain());
    let headers = [
        (header::CONTENT_TYPE, kind.as_str()),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, *text).into_response()
}
