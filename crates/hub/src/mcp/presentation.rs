//! Makes sure that a model gets a result's warning, advice and pictures, whichever part of it the client passes on.
//!
//! Many clients show their model `structuredContent` alone whenever there is one.

use axum::http::{HeaderMap, header::USER_AGENT};

/// How the `User-Agent` of such a client starts. No program reads their results, so they get the words alone.
const SHOW_DATA_ALONE: [&str; 4] = ["claude-code/", "codex-mcp-client/", "opencode/", "Visual Studio Code"];

pub fn hides_words_behind_data(headers: &HeaderMap) -> bool {
    let agent = headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
    SHOW_DATA_ALONE.iter().any(|start| agent.starts_with(start))
}
