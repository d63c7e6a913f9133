//! The owner's secrets, as the home keeps them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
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

use crate::{Layout, policy::Rules};

#[derive(Serialize, Deserialize)]
pub struct Stored {
    #[serde(flatten)]
    pub secret: Secret,
    /// The named computers that get it, or none for all of them. A task's computer goes by its repository's rules.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub computers: Vec<Name>,
}

pub fn load(layout: &Layout) -> Result<BTreeMap<String, Stored>> {
    let path = layout.secrets();
    if !path.exists() {
        return Ok(BTreeMap::new());
    }
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    // The parser's own words are left out, since they quote what it read.
    serde_json::from_str(without_bom(&text))
        .map_err(|error| anyhow!("{} is damaged at line {}; fix or delete it", path.display(), error.line()))
}

/// Those that a repository's rules name.
pub fn granted(layout: &Layout, rules: &Rules) -> Result<secret::Set> {
    let all = load(layout)?;
    let find = |name: &String| {
        let stored = all.get(name).with_context(|| {
            format!("the secret {name} is granted and not stored; run `tieline secret set {name}`, or change --secrets")
        })?;
        Ok((name.clone(), stored.secret.clone()))
    };
    rules.secrets.iter().flatten().map(find).collect()
}

/// Masks the stored secrets, reading them again whenever their file has been replaced.
pub fn masker(layout: &Layout) -> Masker {
    let (layout, cache) = (layout.clone(), Mutex::new((None, Arc::<Redactor>::default())));
    Masker::new(move || {
        let stamp =
            std::fs::metadata(layout.secrets()).ok().map(|about| (crate::os::inode(&about), about.modified().ok()));
        let (known, redactor) = &mut *cache.lock().expect("no panic under the lock");
        if std::mem::replace(known, stamp) != stamp {
            match load(&layout) {
                Ok(all) => {
                    let values = all.into_iter().flat_map(|(name, stored)| {
                        stored.secret.values().into_iter().map(move |value| (name.clone(), value))
                    });
                    // A short password would be found in ordinary code.
                    *redactor =
                        Arc::new(Redactor::new(&values.filter(|(_, value)| value.len() >= 8).collect::<Vec<_>>()));
                }
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
        redactor.clone()
    })
}
