//! What a sandboxed agent finds in place of the owner's home.
//!
//! Its folders belong to one task. They get copies of the owner's settings and instructions at each start, and none of
//! the owner's conversations, connectors or API keys. Nothing in them goes back but a renewed
//! [sign-in](super::sign_in).

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use cap_std::fs::Dir;
use serde_json::Value;
use walkdir::WalkDir;

use super::{
    SettingsStamp,
    sign_in::{SharedSignIn, SignInFile},
};
use crate::{
    layout,
    sandbox::{
        self, SandboxPlan,
        proxy::{ApiKeyRelay, Destination, EgressFilter},
    },
};

/// A larger file among an agent's settings is a log or a database.
const SETTINGS_FILE_BYTES: u64 = 4 << 20;

/// A company that serves models, and the variables by which agents are told of it.
pub(super) struct ModelProvider {
    pub base_url: &'static str,
    pub base_url_variable: &'static str,
    pub key_variables: &'static [&'static str],
}

pub(super) const ANTHROPIC: ModelProvider = ModelProvider {
    base_url: "https://api.anthropic.com",
    base_url_variable: "ANTHROPIC_BASE_URL",
    key_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
};
pub(super) const OPENAI: ModelProvider = ModelProvider {
    base_url: "https://api.openai.com/v1",
    base_url_variable: "OPENAI_BASE_URL",
    key_variables: &["OPENAI_API_KEY", "CODEX_API_KEY"],
};
pub(super) const GOOGLE: ModelProvider = ModelProvider {
    base_url: "https://generativelanguage.googleapis.com",
    base_url_variable: "GOOGLE_GEMINI_BASE_URL",
    key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
};

/// Returns the variables by which the known agents are given a key or an address.
pub fn provider_variables() -> impl Iterator<Item = &'static str> {
    [ANTHROPIC, OPENAI, GOOGLE]
        .into_iter()
        .flat_map(|provider| provider.key_variables.iter().copied().chain([provider.base_url_variable]))
}

pub(crate) struct AgentHome<'a> {
    pub(super) plan: &'a mut SandboxPlan,
    pub(super) egress: EgressFilter,
    /// tieline's own variables, and those that the agent's settings add.
    pub(super) variables: BTreeMap<String, String>,
    /// The folder in which the owner is about to run the agent's terminal program. `None` for a worker.
    pub(super) terminal_folder: Option<PathBuf>,
    stored: PathBuf,
    relays: Vec<ApiKeyRelay>,
    pub(super) stamp: SettingsStamp,
}

/// One of the agent's folders. An earlier worker could write anywhere in it, so no link leads out of its handle.
pub(super) struct AgentFolder {
    files: Dir,
    path: PathBuf,
    stamp: SettingsStamp,
}

impl<'a> AgentHome<'a> {
    /// `stored` is where the task keeps its agent's folders.
    pub fn new(plan: &'a mut SandboxPlan, egress: EgressFilter, stored: PathBuf) -> Self {
        let variables = sandbox::own_variables().filter(|(_, value)| !value.trim().is_empty()).collect();
        Self {
            plan,
            egress,
            variables,
            terminal_folder: None,
            stored,
            relays: Vec::new(),
            stamp: SettingsStamp::default(),
        }
    }

    /// Gives the sandbox its egress proxy, which allows all that the agent needs.
    pub fn finish(self) -> Result<()> {
        self.plan.add_proxy(self.egress, self.relays)
    }

    /// Opens the task's own folder that appears at this path in the home.
    pub(super) fn folder(&mut self, name: &str) -> Result<AgentFolder> {
        let path = self.stored.join(name.replace('/', "-"));
        self.plan.place_folder(&path, &self.plan.home.join(name))?;
        Ok(AgentFolder {
            files: Dir::open_ambient_dir(&path, cap_std::ambient_authority())?,
            path,
            stamp: self.stamp.clone(),
        })
    }

    /// Passes on the variables of a list, except those that are named as secrets.
    pub(super) fn pass_variables(&mut self, list: &str) {
        let is_carried = |name: &str| sandbox::is_listed(list, name) && !sandbox::is_named_as_secret(name);
        for (name, value) in self.variables.iter().filter(|(name, _)| is_carried(name)) {
            if name.contains("_URL") || name.ends_with("_HOST") {
                self.egress.trusted.extend(Destination::all_in(value));
            }
            self.plan.set(name, &*sandbox::without_credentials(value));
        }
    }

    /// Allows a provider, at the address that its variable names. Its keys are replaced with placeholders.
    pub(super) fn use_provider(&mut self, provider: &ModelProvider) -> Result<()> {
        let named = self.variables.get(provider.base_url_variable).cloned();
        let base_url = named.as_deref().unwrap_or(provider.base_url);
        let mut relay = self.open_model(base_url)?;
        let keys = provider.key_variables.iter().filter_map(|name| self.variables.get_key_value(*name));
        for (name, key) in keys {
            self.plan.set(name, relay.placeholder_for(key));
        }
        if let Some(inside) = self.serve_relay(relay).or(named) {
            self.plan.set(provider.base_url_variable, &*sandbox::without_credentials(&inside));
        }
        Ok(())
    }

    /// Allows a model's host, and returns a relay to it for the keys that the worker is not to have.
    pub(super) fn open_model(&mut self, base_url: &str) -> Result<ApiKeyRelay> {
        self.egress.trusted.extend(Destination::all_in(base_url));
        ApiKeyRelay::to(base_url)
    }

    /// Serves a relay, if it holds any key, and returns its address.
    pub(super) fn serve_relay(&mut self, relay: ApiKeyRelay) -> Option<String> {
        let base_url = relay.has_keys().then(|| relay.base_url())?;
        self.relays.push(relay);
        Some(base_url)
    }

    pub(super) fn share_sign_in(&mut self, file: SignInFile, folder: &AgentFolder) -> Result<()> {
        self.stamp.add(file.path.clone());
        let shared = SharedSignIn::start(file, folder.files.try_clone()?, &folder.path);
        self.plan.hold(shared.context("cannot give the worker its sign-in")?);
        Ok(())
    }
}

impl AgentFolder {
    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        layout::replace_within(&self.files, name.as_ref(), content.as_ref())
    }

    /// Copies the named files and folders of the owner's, in place of whatever has their names.
    pub fn copy_from<'a>(&self, owners: &Path, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
        self.stamp.add_rewritten_files(owners);
        for name in names {
            self.stamp.add(owners.join(name));
            let _ = self.files.remove_file(name).or_else(|_| self.files.remove_dir_all(name));
            let entries = WalkDir::new(owners.join(name)).follow_links(true).into_iter();
            for entry in entries.filter_entry(|entry| entry.file_name() != ".git").flatten() {
                let metadata = entry.metadata()?;
                if metadata.is_file() && metadata.len() <= SETTINGS_FILE_BYTES {
                    let inside = entry.path().strip_prefix(owners)?;
                    layout::replace_within(&self.files, inside, &std::fs::read(entry.path())?)?;
                    self.files.set_permissions(inside, cap_std::fs::Permissions::from_std(metadata.permissions()))?;
                }
            }
        }
        Ok(())
    }
}

/// Returns the agent's folder that a variable names, or else its usual one in the home.
pub(super) fn owners_folder(variable: &str, usual: &str) -> PathBuf {
    let moved = std::env::var_os(variable).filter(|folder| !folder.is_empty());
    moved.map_or_else(|| std::env::home_dir().unwrap_or_default().join(usual), PathBuf::from)
}

/// Reads a file of settings in JSON, which may have comments. A missing file is read as empty.
pub(super) fn read_json(path: &Path) -> Result<Value> {
    parse_json(&sandbox::read_settings(path))
        .with_context(|| format!("{} is not a JSON object; mend it", path.display()))
}

/// Parses a JSON object. The parser's own words are left out, since they quote what it read.
pub(super) fn parse_json(text: &str) -> Option<Value> {
    let parsed = jsonc_parser::cst::CstRootNode::parse(text, &Default::default()).ok()?.to_serde_value();
    Some(parsed.unwrap_or_else(|| serde_json::json!({}))).filter(Value::is_object)
}

/// Takes these keys out of a JSON object.
pub(super) fn remove_keys(settings: &mut Value, keys: &str) {
    if let Some(fields) = settings.as_object_mut() {
        fields.retain(|key, _| !keys.split_whitespace().any(|removed| removed == key));
    }
}

/// Leaves only these keys in a JSON object.
pub(super) fn keep_keys(settings: &mut Value, keys: &str) {
    if let Some(fields) = settings.as_object_mut() {
        fields.retain(|key, _| keys.split_whitespace().any(|kept| kept == key));
    }
}
