//! An agent that tieline does not know, which is taken to keep to the conventions.

use anyhow::Result;
use tieline_core::Name;

use crate::agents::home::{ANTHROPIC, AgentHome, GOOGLE, OPENAI};

/// Settings lie at the top of an agent's folder, and conversations in logs, databases and the folders below.
const SETTINGS_ENDINGS: [&str; 7] = ["json", "jsonc", "toml", "yaml", "yml", "ini", "md"];

/// Whether the rules give the agent the owner's own folder, as an agent that renews a sign-in there needs.
fn is_opened(home: &AgentHome<'_>, name: &str) -> bool {
    home.plan
        .home
        .join(name)
        .canonicalize()
        .is_ok_and(|real| home.plan.rules.writable.iter().flatten().any(|path| *path == real))
}

pub fn populate_home(home: &mut AgentHome<'_>, worker: &Name) -> Result<()> {
    for name in [format!(".{worker}"), format!(".config/{worker}")] {
        let owners = home.plan.owners_path(&name);
        let entries = std::fs::read_dir(&owners).into_iter().flatten().flatten().filter(|entry| entry.path().is_file());
        let is_settings = |file: &String| {
            file.rsplit_once('.')
                .is_some_and(|(stem, ending)| SETTINGS_ENDINGS.contains(&ending) && !stem.contains("history"))
        };
        let files: Vec<_> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(is_settings).collect();
        if !owners.is_file() && !is_opened(home, &name) {
            home.folder(&name)?.copy_from(&owners, files.iter().map(String::as_str))?;
        }
    }
    for folder in [".local/share", ".local/state"] {
        let name = format!("{folder}/{worker}");
        if !is_opened(home, &name) {
            home.folder(&name)?;
        }
    }
    home.pass_variables(&format!("{}_", worker.as_str().to_uppercase().replace('-', "_")));
    for provider in [ANTHROPIC, OPENAI, GOOGLE] {
        let mut variables = provider.key_variables.iter().chain([&provider.base_url_variable]);
        if variables.any(|name| home.variables.contains_key(*name)) {
            home.use_provider(&provider)?;
        }
    }
    Ok(())
}
