//! The files that pages load, which are inside the program.

use std::sync::LazyLock;

use axum::{
    extract::{Path, RawQuery},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use sha2::{Digest, Sha256};

macro_rules! files {
    ($($name:literal is $media_type:literal),+ $(,)?) => {
        const FILES: &[(&str, &str, &[u8])] = &[$(($name, $media_type, include_bytes!(concat!("assets/", $name)))),+];
    };
}

files! {
    "style.css" is "text/css",
    "dashboard.js" is "text/javascript",
    "dom.js" is "text/javascript",
    "drafts.js" is "text/javascript",
    "forms.js" is "text/javascript",
    "inbox.js" is "text/javascript",
    "live.js" is "text/javascript",
    "patch.js" is "text/javascript",
    "push.js" is "text/javascript",
    "sends.js" is "text/javascript",
    "review.css" is "text/css",
    "review.js" is "text/javascript",
    "comments.js" is "text/javascript",
    "transcript.js" is "text/javascript",
    "handover.js" is "text/javascript",
    "open.js" is "text/javascript",
    "passkeys.js" is "text/javascript",
    "icon.svg" is "image/svg+xml",
    "icon-192.png" is "image/png",
    "icon-512.png" is "image/png",
    "manifest.json" is "application/manifest+json",
}

/// A service worker may only act for the pages under its own address, so this one is served from the root.
const SERVICE_WORKER: &str = include_str!("assets/worker/service-worker.js");

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let digest = FILES.iter().fold(Sha256::new(), |digest, (.., bytes)| digest.chain_update(bytes));
    format!("{:.12}", hex::encode(digest.finalize()))
});

/// Returns an address that changes whenever the file does, so a browser may keep it.
pub(super) fn path(name: &str) -> String {
    format!("/assets/{name}?{}", *VERSION)
}

pub(super) async fn serve(Path(name): Path<String>, RawQuery(version): RawQuery) -> Response {
    let Some((_, media_type, bytes)) = FILES.iter().find(|(file, ..)| *file == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let cache_control = if version.as_ref() == Some(&VERSION) { "max-age=31536000, immutable" } else { "no-store" };
    let headers = [(header::CONTENT_TYPE, *media_type), (header::CACHE_CONTROL, cache_control)];
    if !name.ends_with(".js") || version.is_none() {
        return (headers, *bytes).into_response();
    }
    // The modules that a script imports get the version too. A browser then keeps them, and runs each only once.
    (headers, String::from_utf8_lossy(bytes).replace(".js\";", &format!(".js?{}\";", *VERSION))).into_response()
}

pub(super) async fn serve_service_worker() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/javascript")], SERVICE_WORKER)
}
