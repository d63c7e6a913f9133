//! The variables that the owner hands to the service, such as an API key. It gets no others from their shell.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use crate::{
    home::{self, TielineHome},
    terminal,
};

const FILE: &str = "service-variables.json";

/// Takes each of `names` from this shell, or forgets it if the shell lacks it, and returns all the variables that are
/// kept.
pub fn update(home: &TielineHome, names: &[String]) -> Result<BTreeMap<String, String>> {
    let path = home.path.join(FILE);
    let mut kept = BTreeMap::new();
    if path.exists() {
        kept = serde_json::from_str(&terminal::read_file(&path)?)
            .with_context(|| format!("{} is damaged; delete it, and pass each --env again", path.display()))?;
    }
    for name in names {
        ensure!(
            !name.contains('='),
            "--env takes only a name, so that no key is in a command line; export the variable first"
        );
        match std::env::var(name).ok().filter(|value| !value.is_empty()) {
            Some(value) => drop(kept.insert(name.clone(), value)),
            None => {
                kept.remove(name).with_context(|| format!("{name} is not set in this shell; export it first"))?;
                terminal::note(&format!("{name} is not set in this shell, so the service no longer gets it."));
            }
        }
    }
    if !names.is_empty() {
        home.create()?;
        home::write_private(&path, &serde_json::to_string_pretty(&kept)?)?;
    }
    Ok(kept)
}

/// Says which of this shell's settings for a model the service goes without.
pub fn advice(kept: &BTreeMap<String, String>) -> Option<String> {
    let is_left_out =
        |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty()) && !kept.contains_key(*name);
    let names: Vec<_> = tieline_host::agents::provider_variables().filter(is_left_out).collect();
    (!names.is_empty()).then(|| {
        let listed = names.join(" or ");
        let options = names.join(" --env ");
        format!("The service does not have this shell's {listed}. If your coding agent needs that, run `tieline agent on --env {options}`.")
    })
}
