//! Gemini CLI. It tells of retries, mode changes and background commands only in words.

use agent_client_protocol::v1::schema::{SessionUpdate, ToolCall, ToolCallContent};
use anyhow::Result;
use jiff::{SignedDuration, ZonedDateTime};

use super::{AgentSignal, ModelError, text_of};
use crate::{
    agents::{
        home::{AgentHome, GOOGLE, owners_folder, read_json, remove_keys},
        sign_in::SignInFile,
    },
    sandbox,
};

fn owners_gemini_folder() -> std::path::PathBuf {
    owners_folder("GEMINI_CLI_HOME", "").join(".gemini")
}

pub fn sign_in_file() -> SignInFile {
    SignInFile { path: owners_gemini_folder().join("oauth_creds.json"), remove_other_fields: |_| {} }
}

pub fn populate_home(home: &mut AgentHome<'_>) -> Result<()> {
    let owners_copy = owners_gemini_folder();
    let tasks_copy = home.folder(".gemini")?;
    tasks_copy
        .copy_from(&owners_copy, ["GEMINI.md", "google_accounts.json", "agents", "commands", "policies", "skills"])?;
    let mut settings = read_json(&owners_copy.join("settings.json"))?;
    remove_keys(&mut settings, "mcpServers mcp hooks extensions telemetry");
    // Gemini CLI's own sandbox is a container, which cannot start inside tieline's.
    if let Some(tools) = settings.get_mut("tools") {
        remove_keys(tools, "sandbox");
    }
    tasks_copy.put("settings.json", settings.to_string())?;
    home.share_sign_in(sign_in_file(), &tasks_copy)?;

    for (name, value) in dotenvy::from_read_iter(sandbox::read_settings(&owners_copy.join(".env")).as_bytes()).flatten()
    {
        home.variables.entry(name).or_insert(value);
    }
    home.pass_variables("GEMINI_MODEL GOOGLE_GENAI_ GOOGLE_CLOUD_PROJECT GOOGLE_CLOUD_LOCATION");
    home.egress.public_hosts.extend(["cloudcode-pa.googleapis.com", "oauth2.googleapis.com"]);
    home.egress.telemetry.extend(["play.googleapis.com", "www.googleapis.com"]);
    home.use_provider(&GOOGLE)
}

pub fn read_update(update: &SessionUpdate) -> Option<AgentSignal> {
    match update {
        // A retry is reported as in "[Retry 2/10] ERROR. Retrying in 8s...".
        SessionUpdate::AgentThoughtChunk(chunk) => {
            let (_, rest) = text_of(&chunk.content).strip_prefix("[Retry ")?.split_once("] ")?;
            let (words, delay) = rest.rsplit_once(". Retrying in ")?;
            let delay = delay.trim_end_matches('.').parse().ok().map(SignedDuration::unsigned_abs);
            Some(AgentSignal::Retrying { model_error: ModelError::read(words, "", &ZonedDateTime::now()), delay })
        }
        // Nothing says when a background command ends.
        SessionUpdate::ToolCallUpdate(call) => {
            let is_moved = |content: &ToolCallContent| {
                let ToolCallContent::Content(block) = content else { return false };
                text_of(&block.content).starts_with("Command moved to background")
            };
            let id = call.tool_call_id.to_string();
            let title = call.fields.title.clone()?;
            call.fields.content.iter().flatten().any(is_moved).then_some(AgentSignal::CommandStarted { id, title })
        }
        _ => None,
    }
}

pub fn is_about_a_retry(thought: &str) -> bool {
    thought.starts_with("[Retry ") || thought.starts_with("_[Stream interrupted")
}

pub fn is_mode_update(update: &SessionUpdate) -> bool {
    matches!(update, SessionUpdate::AgentMessageChunk(chunk) if text_of(&chunk.content).starts_with("[MODE_UPDATE]"))
}

/// Whether a call is a web search. The provider makes that search, which has the same kind as a search among files.
pub fn is_web_search(call: &ToolCall) -> bool {
    call.tool_call_id.to_string().starts_with("google_web_search")
}

/// Whether a call leaves plan mode. The call's kind is `other`, so only its id tells.
pub fn is_exit_plan_mode(call: &ToolCall) -> bool {
    call.tool_call_id.to_string().starts_with("exit_plan_mode")
}
