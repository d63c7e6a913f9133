//! `tieline agent folder`: where new tasks' folders go.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, ensure};
use tieline_host::policy::{Policy, PolicyEditor};

use crate::{home::Home, terminal};

pub async fn run(home: &Home, new_place: Option<&Path>) -> Result<()> {
    let layout = home.layout();
    if let Some(place) = new_place {
        let mut editor = PolicyEditor::open(&layout).await?;
        std::fs::create_dir_all(place).with_context(|| format!("cannot make {}", place.display()))?;
        let place = place.canonicalize()?;
        let shown = place.display();
        let users_home = std::env::home_dir().and_then(|folder| folder.canonicalize().ok()).unwrap_or_default();
        ensure!(
            !users_home.starts_with(&place),
            "the sandbox hides all of {shown} but a task's own folder; name a folder that is only for tasks, such as ~/tasks"
        );
        ensure!(
            !editor.policy()?.repos.keys().any(|repo| place.starts_with(repo)),
            "{shown} is in an allowed repository, whose packages and settings a check would find; name a folder outside it"
        );
        editor.merge(&[], &BTreeMap::from([("folder", place)]))?;
        editor.save()?;
    }
    let place = layout.place_of_folders(Policy::load(&layout)?.folder.as_deref());
    terminal::print(&place.unwrap_or(home.path.join("worktrees")).to_string_lossy());
    Ok(())
}
