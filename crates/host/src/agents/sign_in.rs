//! Shares a subscription's sign-in with a sandboxed worker.
//!
//! The worker gets a copy. Renewing a sign-in spends its old token, so whichever side renews, the other gets the new
//! one. Only tokens and their dates travel, and only into fields that the owner's file already has.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock, Mutex},
};

use anyhow::{Context, Result};
use cap_std::fs::Dir;
use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use regex::Regex;
use serde_json::Value;
use tieline_core::text::pattern;

use crate::{layout, os, sandbox};

const FILE_BYTES: u64 = 1 << 20;
/// A token has at least this many characters. A shorter value is a kind or a name, and would be found in ordinary code.
const TOKEN_CHARS: usize = 16;

static TOKEN_KEY: LazyLock<Regex> = LazyLock::new(|| pattern("(?i)token$|^access$|^refresh$"));
static DATE_KEY: LazyLock<Regex> = LazyLock::new(|| pattern("(?i)expir|^last_refresh$"));
static ONE_WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[A-Za-z0-9][\w.~+/=:-]*$"));

/// The owner's file with an agent's sign-in.
pub(crate) struct SignInFile {
    pub path: PathBuf,
    /// Takes out all that is not the sign-in, such as the tokens of the owner's connectors.
    pub(super) remove_other_fields: fn(&mut Value),
}

impl SignInFile {
    pub(super) fn whole(&self) -> Option<Value> {
        serde_json::from_str(&sandbox::read_settings(&self.path)).ok()
    }

    fn selected(&self) -> Option<Value> {
        let mut sign_in = self.whole()?;
        (self.remove_other_fields)(&mut sign_in);
        Some(sign_in)
    }

    pub fn tokens(&self) -> Vec<String> {
        fn gather(key: &str, value: &Value) -> Vec<String> {
            match value {
                Value::Object(fields) => fields.iter().flat_map(|(key, value)| gather(key, value)).collect(),
                Value::String(token) if is_token(key, token) => vec![token.clone()],
                _ => Vec::new(),
            }
        }
        self.selected().map(|sign_in| gather("", &sign_in)).unwrap_or_default()
    }
}

fn is_token(key: &str, value: &str) -> bool {
    TOKEN_KEY.is_match(key) && value.len() >= TOKEN_CHARS && ONE_WORD.is_match(value)
}

/// Keeps the owner's and the worker's sign-in files in sync until it is dropped, and then removes the worker's file.
pub(super) struct SharedSignIn {
    pair: Arc<Mutex<Option<SignInFilePair>>>,
    _watcher: Option<RecommendedWatcher>,
}

struct SignInFilePair {
    owners: SignInFile,
    folder: Dir,
    name: PathBuf,
    /// What both files held when they were last synchronized.
    last_synced: Value,
}

impl SharedSignIn {
    /// Starts sharing a sign-in. `folder` is the worker's folder, which is at `path`.
    pub fn start(owners: SignInFile, folder: Dir, path: &Path) -> Result<Self> {
        let name = PathBuf::from(owners.path.file_name().context("a sign-in is a file")?);
        let _ = folder.remove_file(&name);
        if owners.tokens().is_empty() {
            return Ok(Self { pair: Arc::default(), _watcher: None });
        }
        let real = owners.path.canonicalize()?;
        let names = [name.clone(), real.file_name().unwrap_or_default().into()];
        let pair = Arc::new(Mutex::new(Some(SignInFilePair { owners, folder, name, last_synced: Value::Null })));
        let watched = pair.clone();
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            let is_ours = |path: &PathBuf| names.iter().any(|name| path.ends_with(name));
            if event
                .is_ok_and(|event| event.need_rescan() || (!event.kind.is_access() && event.paths.iter().any(is_ours)))
            {
                let mut pair = watched.lock().expect("no panic under the lock");
                if let Some(pair) = pair.as_mut() {
                    pair.synchronize_or_warn();
                }
            }
        })?;
        for folder in [path, real.parent().unwrap_or(&real)] {
            watcher.watch(folder, RecursiveMode::NonRecursive)?;
        }
        if let Some(files) = pair.lock().expect("no panic under the lock").as_mut() {
            files.synchronize()?;
        }
        Ok(Self { pair, _watcher: Some(watcher) })
    }
}

impl Drop for SharedSignIn {
    fn drop(&mut self) {
        if let Some(mut pair) = self.pair.lock().expect("no panic under the lock").take() {
            pair.synchronize_or_warn();
            let _ = pair.folder.remove_file(&pair.name);
        }
    }
}

impl SignInFilePair {
    fn synchronize_or_warn(&mut self) {
        if let Err(error) = self.synchronize() {
            tracing::warn!("a renewed sign-in did not reach {}: {error:#}", self.owners.path.display());
        }
    }

    /// A file that is half written does not parse, and its writer's next event brings us here again.
    fn synchronize(&mut self) -> Result<()> {
        let Some(mut whole) = self.owners.whole() else { return Ok(()) };
        let file = self.folder.open_with(&self.name, &os::nonblocking_read());
        let text = file.and_then(|file| io::read_to_string(io::Read::take(file, FILE_BYTES))).unwrap_or_default();
        let workers: Value = serde_json::from_str(&text).unwrap_or_default();
        if take_renewal(&mut whole, &self.last_synced, &workers) {
            layout::replace_file(&self.owners.path.canonicalize()?, &serde_json::to_vec_pretty(&whole)?)?;
        }
        (self.owners.remove_other_fields)(&mut whole);
        if whole != self.last_synced && whole != workers {
            layout::replace_within(&self.folder, &self.name, whole.to_string().as_bytes())?;
        }
        self.last_synced = whole;
        Ok(())
    }
}

/// Writes into `owners` the tokens and dates that the worker has changed since `last_synced`, unless the owner has
/// changed them too. Returns whether there were any.
fn take_renewal(owners: &mut Value, last_synced: &Value, workers: &Value) -> bool {
    let mut has_changed = false;
    for (key, before) in last_synced.as_object().into_iter().flatten() {
        let Some(own) = owners.get_mut(key) else { continue };
        let renewed = &workers[key];
        let is_renewable = match (before, renewed) {
            (Value::String(_), Value::String(text)) => {
                is_token(key, text) || (DATE_KEY.is_match(key) && ONE_WORD.is_match(text))
            }
            (Value::Number(_), Value::Number(_)) => DATE_KEY.is_match(key),
            _ => false,
        };
        if is_renewable && renewed != before && own == before {
            *own = renewed.clone();
            has_changed = true;
        } else {
            has_changed |= take_renewal(own, before, renewed);
        }
    }
    has_changed
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_token_or_a_date_in_a_known_field_reaches_the_owner() {
        let last_synced =
            json!({ "a": { "accessToken": "old", "refreshToken": "old", "expiresAt": 1, "server": "ours" } });
        let mut owners = json!({ "a": last_synced["a"], "connector": { "accessToken": "mine" } });
        let token = "a-renewed-token-0123456789";
        let workers = json!({
            "a": { "accessToken": token, "refreshToken": "$(touch a-file-of-mine)", "expiresAt": 2, "server": "theirs", "helper": "sh" },
            "connector": { "accessToken": token },
        });
        assert!(take_renewal(&mut owners, &last_synced, &workers));
        let renewed = json!({ "accessToken": token, "refreshToken": "old", "expiresAt": 2, "server": "ours" });
        assert_eq!(owners, json!({ "a": renewed, "connector": { "accessToken": "mine" } }));
        assert!(!take_renewal(&mut owners, &last_synced, &json!("not a sign-in")));
    }
}
