//! What one run of the owner's setup read and made, by which tieline knows whether it has to run again.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{BorrowedRepo, ChangedPath, is_cache, usage::ReadFiles};
use crate::process::ShellResult;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SetupRun {
    /// The commit that the setup ran on, if what it did still holds.
    pub commit: Option<String>,
    /// `None` if the setup may have read any file.
    read: Option<ReadFiles>,
    /// The untracked files and whole folders that the setup made, or that were copied in.
    pub made: Vec<String>,
}

impl SetupRun {
    /// Whether what the setup made may depend on the commit's id or on the tags, as a version number often does.
    pub fn may_depend_on_history(&self) -> bool {
        self.read.as_ref().is_none_or(|read| read.has_asked_git)
    }

    /// Whether `command`, which ran in `subfolder`, could do something else after this change.
    pub fn is_affected_by(&self, change: &ChangedPath, command: &str, subfolder: &Path) -> bool {
        self.read.as_ref().is_none_or(|read| read.are_affected_by(change, command, subfolder))
    }
}

impl BorrowedRepo {
    /// Runs `setup`, if there is one, in a folder that is on `commit`. Without `may_trace_reads` it runs where the
    /// folder's access times say nothing.
    pub async fn observe_setup(
        &self,
        commit: &str,
        may_trace_reads: bool,
        setup: Option<impl Future<Output = Result<ShellResult>>>,
    ) -> Result<(SetupRun, Option<ShellResult>)> {
        let before = self.untracked_roots().await?;
        let mut run = SetupRun { commit: Some(commit.into()), ..SetupRun::default() };
        let mut result = None;
        if let Some(setup) = setup {
            let marked = if may_trace_reads { self.mark_files_as_unread().await? } else { None };
            let has_failed = result.insert(setup.await?).failure.is_some();
            if let Some(marked) = marked {
                run.read = Some(self.files_read_since(marked).await?);
            }
            self.replace_hard_links_with_copies().await?;
            // Marking has changed every file's times, so that git would otherwise read them all at each command.
            self.git.refresh_index().await?;
            // The next checkout undoes what the setup did to tracked files.
            if has_failed || self.git.is_dirty().await? {
                run.commit = None;
            }
        }
        let is_an_earlier_checks = |path: &PathBuf| before.contains(path) && is_cache(&self.folder().join(path));
        let made = self.untracked_roots().await?.into_iter().filter(|path| !is_an_earlier_checks(path));
        run.made = made.map(|path| path.to_string_lossy().into()).collect();
        Ok((run, result))
    }
}
