//! The owner's secrets, as the home keeps them.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::SystemTime,
};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use tieline_core::{
    Name,
    mask::Masker,
    redact::Redactor,
    secret::{self, Secret},
    text::without_bom,
};

use crate::{
    agents::{self, SignInFile},
    layout::Layout,
    policy::{Policy, Rules},
    sandbox,
};

const TOKENS_REMEMBERED: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct StoredSecret {
    #[serde(flatten)]
    pub secret: Secret,
    /// The named computers that get the secret, or none for all of them. A task's computer goes by its repository's
    /// rules.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub computers: Vec<Name>,
}

pub fn load(layout: &Layout) -> Result<BTreeMap<String, StoredSecret>> {
    let path = layout.secrets();
    if !path.exists() {
        return Ok(BTreeMap::new());
    }
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    // The parser's own words are left out, since they quote what it read.
    serde_json::from_str(without_bom(&text))
        .map_err(|error| anyhow!("{} is damaged at line {}; fix or delete it", path.display(), error.line()))
}

/// Returns the secrets that a repository's rules name.
pub fn granted(layout: &Layout, rules: &Rules) -> Result<secret::SecretSet> {
    let all = load(layout)?;
    let find = |name: &String| {
        let stored = all.get(name).with_context(|| {
            format!("the secret {name} is granted and not stored; run `tieline secret set {name}`, or change --secrets")
        })?;
        Ok((name.clone(), stored.secret.clone()))
    };
    rules.secrets.iter().flatten().map(find).collect()
}

/// Masks the stored secrets, the agents' sign-ins and the secret variables that the rules give to tasks.
pub fn masker(layout: &Layout) -> Masker {
    KnownSecrets::new(layout).masker()
}

/// The values to mask. They are read again whenever one of their files has changed.
#[derive(Clone)]
pub(crate) struct KnownSecrets {
    layout: Layout,
    sign_in_files: Arc<[SignInFile]>,
    latest: Arc<Mutex<SecretsSnapshot>>,
}

#[derive(Default)]
struct SecretsSnapshot {
    /// Each file's inode and modification time.
    stamps: Vec<Option<(u64, Option<SystemTime>)>>,
    /// The sign-ins' tokens, oldest first. A token that has been renewed may still work.
    tokens: Vec<String>,
    sign_ins: Arc<Redactor>,
    all: Arc<Redactor>,
}

impl KnownSecrets {
    pub fn new(layout: &Layout) -> Self {
        Self { layout: layout.clone(), sign_in_files: agents::sign_in_files().into(), latest: Arc::default() }
    }

    pub fn masker(&self) -> Masker {
        let known = self.clone();
        Masker::new(move || known.read().all.clone())
    }

    pub fn sign_ins(&self) -> Arc<Redactor> {
        self.read().sign_ins.clone()
    }

    fn read(&self) -> MutexGuard<'_, SecretsSnapshot> {
        let own = [self.layout.secrets(), self.layout.policy()];
        let stamp = |path: &PathBuf| {
            path.metadata().ok().map(|metadata| (crate::os::inode(&metadata), metadata.modified().ok()))
        };
        let stamps: Vec<_> = own.iter().chain(self.sign_in_files.iter().map(|file| &file.path)).map(stamp).collect();
        let mut latest = self.latest.lock().expect("no panic under the lock");
        if latest.stamps == stamps {
            return latest;
        }
        latest.stamps = stamps;
        for token in self.sign_in_files.iter().flat_map(SignInFile::tokens) {
            latest.tokens.retain(|known| *known != token);
            latest.tokens.push(token);
        }
        latest.tokens = latest.tokens[latest.tokens.len().saturating_sub(TOKENS_REMEMBERED)..].into();
        let mut values: Vec<_> = latest.tokens.iter().map(|token| ("sign-in".to_owned(), token.clone())).collect();
        latest.sign_ins = Arc::new(Redactor::new(&values));

        let repos = Policy::load(&self.layout).unwrap_or_default().repos.into_values();
        let names = repos.flat_map(|rules| rules.env).flatten().filter(|name| sandbox::is_named_as_secret(name));
        values.extend(names.filter_map(|name| Some((name.clone(), std::env::var(name).ok()?))));
        match load(&self.layout) {
            Ok(stored) => {
                for (name, StoredSecret { secret, .. }) in stored {
                    values.extend(secret.values().into_iter().map(|value| (name.clone(), value)));
                }
                // A short password would be found in ordinary code.
                values.retain(|(_, value)| value.len() >= 8);
                latest.all = Arc::new(Redactor::new(&values));
            }
            Err(error) => tracing::warn!("{error:#}"),
        }
        latest
    }
}
