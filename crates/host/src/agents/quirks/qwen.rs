//! Qwen Code. It names a tool only in a call's metadata, and tells of a long wait for its model only in its log.

use std::{collections::BTreeMap, time::Duration};

use agent_client_protocol::v1::schema::{SessionUpdate, ToolCallContent};
use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{AgentSignal, ModelError, text_of};
use crate::{
    agents::{
        ModelErrorCause,
        home::{ANTHROPIC, AgentHome, GOOGLE, ModelProvider, OPENAI, owners_folder, read_json, remove_keys},
    },
    sandbox,
};

/// Without the first, Qwen Code sleeps in silence for as long as a `retry-after` says. Without the second, it asks the
/// owner's fast model, if there is one, for a title that nobody would see.
pub const VARIABLES: &[(&str, &str)] = &[("QWEN_CODE_UNATTENDED_RETRY", "1"), ("QWEN_DISABLE_AUTO_TITLE", "1")];
/// These settings name programs, servers and keys of the owner's, which the sandbox does not have.
const SETTINGS_LEFT_OUT: &str = "env mcpServers mcp hooks extensions telemetry channels proxy";

pub fn populate_home(home: &mut AgentHome<'_>) -> Result<()> {
    let owners_copy = owners_folder("QWEN_HOME", ".qwen");
    let tasks_copy = home.folder(".qwen")?;
    tasks_copy.copy_from(&owners_copy, ["QWEN.md", "AGENTS.md", "agents", "commands", "rules", "skills"])?;
    let mut settings = read_json(&owners_copy.join("settings.json"))?;

    let file = sandbox::read_settings(&owners_copy.join(".env"));
    let in_settings = settings["env"].as_object().into_iter().flatten();
    let in_settings = in_settings.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())));
    for (name, value) in dotenvy::from_read_iter(file.as_bytes()).flatten().chain(in_settings) {
        home.variables.entry(name).or_insert(value);
    }
    // Earlier versions saved the key and the address here.
    if let Some(saved) = settings.pointer_mut("/security/auth") {
        for (field, name) in [("apiKey", "OPENAI_API_KEY"), ("baseUrl", OPENAI.base_url_variable)] {
            if let Some(value) = expand(&saved[field], home) {
                home.variables.entry(name.into()).or_insert(value);
            }
        }
        remove_keys(saved, "apiKey baseUrl");
    }
    remove_keys(&mut settings, SETTINGS_LEFT_OUT);
    // Qwen Code's own sandbox cannot start inside tieline's, and its web search has a key of its own.
    if let Some(tools) = settings.get_mut("tools") {
        remove_keys(tools, "sandbox executionSandbox webSearch");
    }
    // Memories would cost a call to the model after each turn, and be thrown away with the task.
    settings["memory"] = json!({ "enableManagedAutoMemory": false, "enableManagedAutoDream": false });
    // A suggestion for the next prompt resends the whole conversation after each turn, and only a terminal shows it.
    if home.terminal_folder.is_none() {
        let mut interface = settings["ui"].as_object().cloned().unwrap_or_default();
        interface.insert("enableFollowupSuggestions".into(), false.into());
        settings["ui"] = interface.into();
    }
    withhold_keys_of_models(&mut settings, home)?;
    tasks_copy.put("settings.json", settings.to_string())?;

    home.pass_variables("OPENAI_MODEL QWEN_MODEL ANTHROPIC_MODEL GEMINI_MODEL QWEN_CODE_MAX_OUTPUT_TOKENS");
    home.plan.set("QWEN_USAGE_STATISTICS_ENABLED", "false");
    for provider in [OPENAI, ANTHROPIC, GOOGLE] {
        if provider.key_variables.iter().any(|name| home.variables.contains_key(*name)) {
            home.use_provider(&provider)?;
        }
    }
    Ok(())
}

/// Puts each model of `modelProviders` behind a relay. Models with the same address, key and headers share one.
fn withhold_keys_of_models(settings: &mut Value, home: &mut AgentHome<'_>) -> Result<()> {
    let protocols = settings["providerProtocol"].clone();
    let mut chosen = settings["model"].clone();
    let mut relayed = BTreeMap::new();
    for (id, models) in settings.get_mut("modelProviders").and_then(Value::as_object_mut).into_iter().flatten() {
        let provider = provider_for(protocols[id].as_str().unwrap_or(id));
        for model in models.as_array_mut().into_iter().flatten().filter(|model| model.is_object()) {
            let key_variable = model["envKey"].as_str().unwrap_or(provider.key_variables[0]);
            let key = home.variables.get(key_variable).cloned();
            let base_url = expand(&model["baseUrl"], home).unwrap_or(provider.base_url.into());
            let headers = model["generationConfig"]["customHeaders"].clone();
            let identity = (base_url.clone(), key.clone(), headers.to_string());
            if !relayed.contains_key(&identity) {
                let variable = format!("QWEN_RELAYED_KEY_{}", relayed.len() + 1);
                let mut relay = home.open_model(&base_url)?;
                if let Some(key) = key {
                    home.plan.set(&variable, relay.placeholder_for(&key));
                }
                let mut inside_headers = Map::new();
                for (name, value) in headers.as_object().into_iter().flatten() {
                    let value = relay.placeholder_for_header(name, &expand(value, home).unwrap_or_default());
                    inside_headers.insert(name.clone(), value.into());
                }
                let inside_url = home.serve_relay(relay).unwrap_or(base_url);
                relayed.insert(identity.clone(), (inside_url, variable, inside_headers));
            }
            let (inside_url, variable, inside_headers) = &relayed[&identity];
            // The address tells the chosen model from others of the same name.
            if chosen["baseUrl"].is_string()
                && (&chosen["name"], &chosen["baseUrl"]) == (&model["id"], &model["baseUrl"])
            {
                chosen["baseUrl"] = inside_url.as_str().into();
            }
            model["baseUrl"] = inside_url.as_str().into();
            model["envKey"] = variable.as_str().into();
            if headers.is_object() {
                model["generationConfig"]["customHeaders"] = inside_headers.clone().into();
            }
        }
    }
    if chosen.is_object() {
        // These headers belong to no one address, so there is no relay that could add a secret among them.
        if let Some(headers) = chosen.pointer_mut("/generationConfig/customHeaders").and_then(Value::as_object_mut) {
            headers.retain(|name, _| !sandbox::is_named_as_secret(name));
        }
        settings["model"] = chosen;
    }
    Ok(())
}

fn provider_for(protocol: &str) -> ModelProvider {
    match protocol {
        "anthropic" => ANTHROPIC,
        "gemini" | "vertex-ai" => GOOGLE,
        _ => OPENAI,
    }
}

/// Returns a setting's text, which may be `$NAME` or `${NAME}`.
fn expand(setting: &Value, home: &AgentHome<'_>) -> Option<String> {
    let text = setting.as_str().filter(|text| !text.is_empty())?;
    match text.strip_prefix('$') {
        Some(name) => home.variables.get(name.trim_matches(['{', '}'])).cloned(),
        None => Some(text.into()),
    }
}

/// Returns the name of the tool that a call with this metadata is to.
pub fn tool_name(meta: Option<&Map<String, Value>>) -> Option<&str> {
    meta?.get("toolName")?.as_str()
}

/// Follows background commands. When one ends after the turn, Qwen Code begins a turn by itself.
pub fn read_update(update: &SessionUpdate) -> Option<AgentSignal> {
    match update {
        SessionUpdate::ToolCallUpdate(call) => call.fields.content.iter().flatten().find_map(|content| {
            let ToolCallContent::Content(block) = content else { return None };
            let id = text_of(&block.content).strip_prefix("Background shell started.\nid: ")?.lines().next()?;
            Some(AgentSignal::CommandStarted { id: id.into(), title: format!("the background shell {id}") })
        }),
        SessionUpdate::AgentMessageChunk(chunk) => {
            let meta = json!(chunk.meta);
            match meta["source"].as_str()? {
                "background_task_completed" => {
                    Some(AgentSignal::CommandEnded { id: meta["backgroundTask"]["taskId"].as_str()?.into() })
                }
                "background_notification" if meta["backgroundTurn"].is_object() => Some(AgentSignal::Busy(true)),
                _ => None,
            }
        }
        _ => None,
    }
}

pub fn read_notification(method: &str) -> Option<AgentSignal> {
    (method == "_qwencode/end_turn").then_some(AgentSignal::Busy(false))
}

/// Reads "[qwen-code] Waiting for API capacity... attempt 1, retry in 3570s", which follows a 429 or a 529.
pub fn read_log_line(line: &str) -> Option<AgentSignal> {
    let (_, seconds) = line.split_once("Waiting for API capacity")?.1.split_once("retry in ")?;
    let delay = Duration::from_secs(seconds.trim().strip_suffix('s')?.parse().ok()?);
    let model_error =
        ModelError { cause: ModelErrorCause::UsageLimit, words: "Waiting for API capacity".into(), until: None };
    Some(AgentSignal::Retrying { model_error, delay: Some(delay) })
}
