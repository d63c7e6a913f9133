//! The clients that show their model `structuredContent` alone whenever there is one, and so hide advice and pictures.

use axum::http::{HeaderMap, header::USER_AGENT};

/// How the `User-Agent` of such a client starts. No program reads their results, so they get the words alone.
const DATA_ONLY_USER_AGENTS: [&str; 4] = ["claude-code/", "codex-mcp-client/", "opencode/", "Visual Studio Code"];

pub fn hides_words_behind_data(headers: &HeaderMap) -> bool {
    let agent = headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
    DATA_ONLY_USER_AGENTS.iter().any(|start| agent.starts_with(start))
}
