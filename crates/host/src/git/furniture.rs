//! Tells the worker's new files from the others that git does not ignore.
//!
//! A worktree also holds what was copied in, and what the setup and the check left behind. That furniture is not the
//! work, and a copied `.env` must never reach a branch.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tieline_core::TaskId;

use super::command::Git;
use crate::{Layout, layout};

pub(super) const EXTENSION: &str = "furniture.json";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Furniture(BTreeMap<String, Piece>);

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Piece {
    /// Never committed.
    Copied,
    /// Left by one of the owner's commands, and committed only if the worker changes it. The size and the time.
    Left(u64, i64, i64),
}

impl Piece {
    fn left(path: &Path) -> Option<Self> {
        let file = path.symlink_metadata().ok()?;
        let changed = jiff::Timestamp::try_from(file.modified().ok()?).unwrap_or_default();
        Some(Self::Left(file.len(), changed.as_second(), changed.subsec_nanosecond().into()))
    }
}

impl Furniture {
    pub async fn of_new_worktree(git: &Git, copied: Vec<PathBuf>) -> Result<Self> {
        let mut furniture = Self::default();
        furniture.take_stock(git).await?;
        for path in copied {
            // A worker can edit `.gitignore`, so a copied secret is listed even while git ignores it.
            furniture.0.insert(path.to_string_lossy().into(), Piece::Copied);
        }
        Ok(furniture)
    }

    pub fn load(layout: &Layout, task: TaskId) -> Result<Self> {
        let path = layout.task_file(task, EXTENSION);
        Ok(serde_json::from_slice(&std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?)?)
    }

    pub fn save(&self, layout: &Layout, task: TaskId) -> Result<()> {
        layout::replace_file(&layout.task_file(task, EXTENSION), &serde_json::to_vec(self)?)?;
        Ok(())
    }

    /// Counts every untracked file as furniture. For when all of the worker's own are committed.
    pub async fn take_stock(&mut self, git: &Git) -> Result<()> {
        for path in untracked(git).await? {
            let name = path.to_string_lossy().into_owned();
            if self.0.get(&name) != Some(&Piece::Copied)
                && let Some(piece) = Piece::left(&git.folder.join(path))
            {
                self.0.insert(name, piece);
            }
        }
        Ok(())
    }

    /// The untracked files that the worker made or changed.
    pub async fn new_work(&self, git: &Git) -> Result<Vec<PathBuf>> {
        let mut paths = untracked(git).await?;
        paths.retain(|path| match self.0.get(&*path.to_string_lossy()) {
            None => true,
            Some(Piece::Copied) => false,
            Some(piece) => Piece::left(&git.folder.join(path)).as_ref() != Some(piece),
        });
        Ok(paths)
    }
}

async fn untracked(git: &Git) -> Result<Vec<PathBuf>> {
    git.paths(&["ls-files", "-z", "--others", "--exclude-standard"]).await
}
