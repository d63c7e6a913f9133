//! Codex. Most errors of its model come as a status, then a message, and then an ordinary `end_turn`.

use std::path::Path;

use agent_client_protocol::v1::schema::{SessionUpdate, ToolCallStatus, ToolKind};
use anyhow::{Context, Result};
use jiff::ZonedDateTime;
use serde_json::{Map, Value, json};

use super::{AgentSignal, ModelError};
use crate::{
    agents::{
        home::{AgentHome, OPENAI, keep_keys, owners_folder, remove_keys},
        sign_in::SignInFile,
    },
    policy::Rules,
    sandbox::{self, proxy::Destination},
};

/// The mode in which Codex uses no sandbox of its own. Inside tieline's sandbox, its own would only keep Codex from the
/// proxy and from git.
pub const MODE_IN_A_SANDBOX: &str = "agent-full-access";
const FOLDER_VARIABLE: &str = "CODEX_HOME";
/// These settings name programs, servers, folders and other projects of the owner's, which the sandbox does not have.
const SETTINGS_LEFT_OUT: &str = "mcp_servers apps plugins marketplaces hooks notify projects otel log_dir sqlite_home \
                                 shell_environment_policy cli_auth_credentials_store";

pub fn sign_in_file() -> SignInFile {
    let path = owners_folder(FOLDER_VARIABLE, ".codex").join("auth.json");
    SignInFile { path, remove_other_fields: |file| keep_keys(file, "auth_mode tokens last_refresh") }
}

pub fn populate_home(home: &mut AgentHome<'_>) -> Result<()> {
    let owners_copy = owners_folder(FOLDER_VARIABLE, ".codex");
    let tasks_copy = home.folder(".codex")?;
    tasks_copy.copy_from(&owners_copy, ["AGENTS.md", "AGENTS.override.md", "prompts", "rules", "skills"])?;
    let file = owners_copy.join("config.toml");
    // The parser's own words are left out, since they quote what it read.
    let settings = toml_edit::de::from_str::<Value>(&sandbox::read_settings(&file)).ok();
    let mut settings = settings.with_context(|| format!("{} is not TOML; mend it", file.display()))?;
    remove_keys(&mut settings, SETTINGS_LEFT_OUT);
    // A subscription would bring the owner's ChatGPT apps and plugins.
    let mut features = settings["features"].as_object().cloned().unwrap_or_default();
    features.extend(["apps", "plugins", "remote_plugin", "memories"].map(|feature| (feature.into(), false.into())));
    settings["features"] = features.into();
    // Without its own sandbox, Codex has its provider open any address for it, where it would have searched a cache.
    if home.plan.rules.allows_what_stays_inside() && settings["web_search"] != "live" {
        settings["web_search"] = "disabled".into();
    }

    home.share_sign_in(sign_in_file(), &tasks_copy)?;
    let saved = sign_in_file().whole().unwrap_or_default();
    let has_subscription = !sign_in_file().tokens().is_empty();
    let from_variable = OPENAI.key_variables.iter().find_map(|name| home.variables.get(*name)).cloned();
    let key = saved["OPENAI_API_KEY"].as_str().map(String::from).or(from_variable).filter(|_| !has_subscription);
    let named_url =
        settings["openai_base_url"].as_str().map(String::from).or(home.variables.get("OPENAI_BASE_URL").cloned());
    let mut relay = home.open_model(named_url.as_deref().unwrap_or(OPENAI.base_url))?;
    let placeholder = key.as_ref().map(|key| relay.placeholder_for(key));
    if let Some(placeholder) = &placeholder {
        tasks_copy.put("auth.json", json!({ "OPENAI_API_KEY": placeholder }).to_string())?;
    }
    if let Some(base_url) = home.serve_relay(relay).or(named_url) {
        settings["openai_base_url"] = base_url.into();
    }
    let providers = settings.get_mut("model_providers").and_then(Value::as_object_mut);
    for provider in providers.into_iter().flat_map(Map::values_mut).filter(|provider| provider.is_object()) {
        withhold_keys_of(provider, key.as_deref(), home)?;
    }
    tasks_copy.put("config.toml", toml_edit::ser::to_string(&settings)?)?;

    home.egress.trusted.extend(Destination::all_in(settings["chatgpt_base_url"].as_str().unwrap_or_default()));
    home.pass_variables("MODEL_PROVIDER CODEX_REFRESH_TOKEN_URL_OVERRIDE");
    home.egress.public_hosts.extend(["chatgpt.com", "auth.openai.com"]);
    home.egress.telemetry.push("ab.chatgpt.com");
    Ok(())
}

/// Rewrites one entry of `model_providers`. `openai_key` is what the provider uses if it asks for OpenAI's own sign-in.
fn withhold_keys_of(provider: &mut Value, openai_key: Option<&str>, home: &mut AgentHome<'_>) -> Result<()> {
    let mut relay = home.open_model(provider["base_url"].as_str().unwrap_or(OPENAI.base_url))?;
    let variable = |name: &Value| home.variables.get(name.as_str()?).map(String::as_str);
    let key = (variable(&provider["env_key"]).or(provider["experimental_bearer_token"].as_str()))
        .or(openai_key.filter(|_| provider["requires_openai_auth"] == true));
    let placeholder = key.map(|key| relay.placeholder_for(key));

    let fields = |name: &str| provider[name].as_object().into_iter().flatten();
    let given = fields("http_headers").filter_map(|(header, value)| Some((header, value.as_str()?)));
    let from_variables = fields("env_http_headers").filter_map(|(header, name)| Some((header, variable(name)?)));
    let headers: Map<_, _> = given
        .chain(from_variables)
        .map(|(header, value)| (header.clone(), relay.placeholder_for_header(header, value).into()))
        .collect();

    remove_keys(provider, "env_http_headers");
    provider["http_headers"] = headers.into();
    if let Some(placeholder) = placeholder {
        remove_keys(provider, "env_key");
        provider["experimental_bearer_token"] = placeholder.into();
    }
    if let Some(base_url) = home.serve_relay(relay) {
        provider["base_url"] = base_url.into();
    }
    Ok(())
}

pub fn arguments_to_resume(session: &str, folder: &Path, rules: &Rules) -> Vec<String> {
    // A shared server would go on working in the folder after the owner has left.
    let mut arguments = vec!["resume", session, "--no-daemon", "--config", "check_for_update_on_startup=false"];
    let trust = format!("projects={{{}={{trust_level=\"trusted\"}}}}", json!(folder.to_string_lossy()));
    if rules.is_sandboxed() {
        // Codex's own sandbox would only keep it from the proxy and from git.
        arguments.extend(["--sandbox", "danger-full-access", "--config", &trust]);
    }
    arguments.into_iter().map(Into::into).collect()
}

pub fn read_session_info(meta: &Map<String, Value>) -> Option<AgentSignal> {
    let codex = meta.get("codex")?;
    if codex["threadStatus"]["type"] == "systemError" {
        return Some(AgentSignal::Failing);
    }
    let error = Some(&codex["error"]).filter(|error| error["willRetry"] == true)?;
    let words = error["additionalDetails"].as_str().or(error["message"].as_str())?;
    Some(AgentSignal::Retrying { model_error: ModelError::read(words, "", &ZonedDateTime::now()), delay: None })
}

/// A command that outlasts the model's wait for it stays in progress, also after the turn.
pub fn read_command(update: &SessionUpdate) -> Option<AgentSignal> {
    match update {
        SessionUpdate::ToolCall(call)
            if call.kind == ToolKind::Execute && call.status == ToolCallStatus::InProgress =>
        {
            Some(AgentSignal::CommandStarted { id: call.tool_call_id.to_string(), title: call.title.clone() })
        }
        SessionUpdate::ToolCallUpdate(call)
            if matches!(call.fields.status, Some(ToolCallStatus::Completed | ToolCallStatus::Failed)) =>
        {
            Some(AgentSignal::CommandEnded { id: call.tool_call_id.to_string() })
        }
        _ => None,
    }
}
