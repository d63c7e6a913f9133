//! Hears from the file system when the owner's branches move.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use notify::{RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::SourceRepo;

/// A repository whose branches are watched for as long as this value lives.
pub(crate) struct BranchWatch {
    pub source: SourceRepo,
    _watcher: notify::RecommendedWatcher,
}

impl BranchWatch {
    /// Notifies `moved` whenever `branch` may have moved. With no branch named, any branch counts.
    pub fn start(source: SourceRepo, branch: Option<&str>, moved: Arc<Notify>) -> Result<Self> {
        let file = branch.map(|branch| Path::new("heads").join(branch));
        // A reftable has all branches in files of its own, and rewrites the list of those at each change.
        let matters = move |path: &PathBuf| {
            file.as_ref().is_none_or(|file| path.ends_with(file) || path.ends_with("tables.list"))
        };
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            // After an error, or a queue that has run over, nobody knows what has moved.
            let is_unrelated = |event: notify::Event| {
                event.kind.is_access() || !(event.need_rescan() || event.paths.iter().any(&matters))
            };
            if !event.is_ok_and(is_unrelated) {
                moved.notify_one();
            }
        })?;
        for folder in ["refs/heads", "reftable"].map(|name| source.common_dir.join(name)) {
            if folder.is_dir() {
                watcher.watch(&folder, RecursiveMode::Recursive)?;
            }
        }
        Ok(Self { source, _watcher: watcher })
    }
}
