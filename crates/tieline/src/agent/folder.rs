//! `tieline agent folder`: where new tasks' folders go.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, ensure};
use tieline_host::policy::{Policy, PolicyEditor};

use crate::{home::TielineHome, terminal};

pub async fn run(home: &TielineHome, new_folder: Option<&Path>) -> Result<()> {
    let layout = home.layout();
    if let Some(tasks_folder) = new_folder {
        let mut editor = PolicyEditor::open(&layout).await?;
        std::fs::create_dir_all(tasks_folder).with_context(|| format!("cannot make {}", tasks_folder.display()))?;
        let tasks_folder = tasks_folder.canonicalize()?;
        let shown = tasks_folder.display();
        let users_home = std::env::home_dir().and_then(|folder| folder.canonicalize().ok()).unwrap_or_default();
        ensure!(
            !users_home.starts_with(&tasks_folder),
            "the sandbox hides all of {shown} but a task's own folder; name a folder that is only for tasks, such as ~/tasks"
        );
        ensure!(
            !editor.policy()?.repos.keys().any(|repo| tasks_folder.starts_with(repo)),
            "{shown} is in an allowed repository, whose packages and settings a check would find; name a folder outside it"
        );
        editor.merge(&[], &BTreeMap::from([("folder", tasks_folder)]))?;
        editor.save()?;
    }
    let tasks_folder = layout.place_of_folders(Policy::load(&layout)?.folder.as_deref());
    terminal::print(&tasks_folder.unwrap_or(home.path.join("worktrees")).to_string_lossy());
    Ok(())
}
