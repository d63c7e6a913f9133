//! opencode. It retries a limited or overloaded model without end, and says so only in its log.

use anyhow::{Context, Result};
use jiff::ZonedDateTime;
use serde_json::{Value, json};

use super::{AgentSignal, ModelError};
use crate::{
    agents::{
        home::{AgentHome, owners_folder, parse_json, read_json, remove_keys},
        sign_in::SignInFile,
    },
    expand_tilde, sandbox,
};

pub const VARIABLES: &[(&str, &str)] = &[("OPENCODE_PRINT_LOGS", "1"), ("OPENCODE_LOG_LEVEL", "ERROR")];

/// Each provider's id, the variable with its key, and its address. For any other provider, the settings name the
/// variable and the address.
const PROVIDERS: [(&str, &str, &str); 9] = [
    ("anthropic", "ANTHROPIC_API_KEY", "https://api.anthropic.com/v1"),
    ("openai", "OPENAI_API_KEY", "https://api.openai.com/v1"),
    ("google", "GEMINI_API_KEY", "https://generativelanguage.googleapis.com/v1beta"),
    ("opencode", "OPENCODE_API_KEY", "https://opencode.ai/zen/v1"),
    ("openrouter", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1"),
    ("deepseek", "DEEPSEEK_API_KEY", "https://api.deepseek.com"),
    ("groq", "GROQ_API_KEY", "https://api.groq.com/openai/v1"),
    ("mistral", "MISTRAL_API_KEY", "https://api.mistral.ai/v1"),
    ("xai", "XAI_API_KEY", "https://api.x.ai/v1"),
];
const SETTINGS_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";

pub fn sign_in_file() -> SignInFile {
    let remove_other_fields = |file: &mut Value| {
        if let Some(providers) = file.as_object_mut() {
            providers.retain(|_, entry| entry["type"] == "oauth");
        }
    };
    SignInFile { path: owners_folder("XDG_DATA_HOME", ".local/share").join("opencode/auth.json"), remove_other_fields }
}

pub fn populate_home(home: &mut AgentHome<'_>) -> Result<()> {
    let owners_copy = home.plan.owners_path(".config/opencode");
    let tasks_copy = home.folder(".config/opencode")?;
    tasks_copy.copy_from(&owners_copy, ["AGENTS.md", "agent", "agents", "command", "commands", "skill", "skills"])?;
    // The state folder has the model that the owner last chose.
    let state = owners_folder("XDG_STATE_HOME", ".local/state").join("opencode");
    home.folder(".local/state/opencode")?.copy_from(&state, ["model.json"])?;
    let data = home.folder(".local/share/opencode")?;
    home.share_sign_in(sign_in_file(), &data)?;

    let mut settings = json!({});
    let files = ["config.json", "opencode.json", "opencode.jsonc"].map(|name| owners_copy.join(name));
    for file in files.into_iter().chain(home.variables.get("OPENCODE_CONFIG").map(Into::into)) {
        merge(&mut settings, read_json(&file)?);
    }
    if let Some(text) = home.variables.get(SETTINGS_VARIABLE) {
        merge(&mut settings, parse_json(text).context("OPENCODE_CONFIG_CONTENT is not a JSON object; mend it")?);
    }
    remove_keys(&mut settings, "mcp plugin");
    // A title for the conversation costs a call to the model, and nobody would see it.
    merge(&mut settings, json!({ "agent": { "title": { "disable": true } } }));
    // opencode asks before it touches any path outside its folder, with nothing that tells that prompt from others.
    if home.plan.rules.allows_what_stays_inside() && !settings["permission"].is_string() {
        merge(&mut settings, json!({ "permission": { "external_directory": "allow" } }));
    }

    let saved = sign_in_file().whole().unwrap_or_default();
    let named = settings["provider"].as_object().into_iter().flatten().map(|(id, _)| id.clone());
    let ids: std::collections::BTreeSet<_> = named.chain(PROVIDERS.map(|(id, ..)| id.into())).collect();
    for id in ids {
        let changes = withhold_key_of(&id, &settings["provider"][&id], &saved[&id], home)?;
        if let Some(options) = changes {
            merge(&mut settings, json!({ "provider": { &id: { "options": options } } }));
        }
    }
    // The providers are set in the variable, so that a project's own file cannot send a placeholder past its relay.
    home.plan.set(SETTINGS_VARIABLE, json!({ "provider": settings.get("provider").unwrap_or(&json!({})) }).to_string());
    tasks_copy.put("opencode.json", settings.to_string())?;

    home.pass_variables("OPENCODE_DISABLE_ OPENCODE_EXPERIMENTAL_ OPENCODE_MODELS_URL");
    home.plan.set("OPENCODE_DISABLE_AUTOUPDATE", "1");
    home.egress.public_hosts.extend(["models.dev", "models.opencode.ai", "opencode.ai"]);
    if saved["openai"]["type"] == "oauth" {
        home.egress.public_hosts.extend(["api.openai.com", "auth.openai.com", "chatgpt.com"]);
    }
    if saved["github-copilot"]["type"] == "oauth" {
        home.egress.public_hosts.push("api.githubcopilot.com");
    }
    Ok(())
}

/// Returns the options that put a provider behind a relay, if it has a key. `saved` is its entry in the file of
/// sign-ins.
fn withhold_key_of(id: &str, provider: &Value, saved: &Value, home: &mut AgentHome<'_>) -> Result<Option<Value>> {
    let known = PROVIDERS.iter().find(|known| known.0 == id);
    let options = &provider["options"];
    let variables = provider["env"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let from_variable = variables.chain(known.map(|known| known.1)).find_map(|name| home.variables.get(name));
    let key = (expand(&options["apiKey"], home).or(saved["key"].as_str().map(Into::into)))
        .or(from_variable.cloned().filter(|_| saved["type"] != "oauth"));
    let named_url = expand(&options["baseURL"], home).or(provider["api"].as_str().map(Into::into));
    let Some(base_url) = named_url.or(known.filter(|_| key.is_some()).map(|known| known.2.into())) else {
        // With no address there can be no relay, and the key stays out all the same.
        return Ok(options.get("apiKey").map(|_| json!({ "apiKey": "" })));
    };

    let mut relay = home.open_model(&base_url)?;
    let mut changes = json!({});
    if let Some(key) = key {
        changes["apiKey"] = relay.placeholder_for(&key).into();
    }
    for (header, value) in options["headers"].as_object().into_iter().flatten() {
        changes["headers"][header] =
            relay.placeholder_for_header(header, &expand(value, home).unwrap_or_default()).into();
    }
    changes["baseURL"] = home.serve_relay(relay).unwrap_or(base_url).into();
    Ok(Some(changes))
}

/// Expands a setting's text, which may be `{env:NAME}` or `{file:PATH}`.
fn expand(setting: &Value, home: &AgentHome<'_>) -> Option<String> {
    let text = setting.as_str()?;
    let Some((before, rest)) = text.split_once('{') else { return Some(text.into()) };
    let (reference, after) = rest.split_once('}')?;
    let value = match reference.split_once(':')? {
        ("env", name) => home.variables.get(name)?.clone(),
        (_, path) => {
            let beside_settings = || home.plan.owners_path(".config/opencode").join(path);
            sandbox::read_settings(&expand_tilde(path).unwrap_or_else(beside_settings))
        }
    };
    Some(format!("{before}{}{after}", value.trim()))
}

fn merge(settings: &mut Value, later: Value) {
    match (settings, later) {
        (Value::Object(fields), Value::Object(later)) => {
            for (key, value) in later {
                merge(fields.entry(key).or_insert(Value::Null), value);
            }
        }
        (setting, later) => *setting = later,
    }
}

pub fn read_log_line(line: &str) -> Option<AgentSignal> {
    // The small model only writes titles.
    if !line.contains(r#"message="stream error""#) || line.contains("small=true") {
        return None;
    }
    let words = line.split_once("error.error=")?.1.trim().trim_matches('"').trim_start_matches("AI_APICallError: ");
    Some(AgentSignal::Retrying { model_error: ModelError::read(words, "", &ZonedDateTime::now()), delay: None })
}
