//! Finds what the worker made that is not in its commit, although nothing stands against the commit.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{git::name_list, layout::TaskFolder, policy::PermissionMode, tasks::workspace::TaskWorkspace};

/// What building and testing leave behind, by name or by ending. Nobody means these to be in a commit.
const BUILD_OUTPUTS: &str = "build dist out target bin obj coverage htmlcov tmp .coverage .nyc_output .next .nuxt \
    .turbo .svelte-kit .hypothesis .eslintcache .DS_Store test-results playwright-report Cargo.lock package-lock.json \
    uv.lock";
const BUILD_OUTPUT_ENDINGS: &str = "log pyc o a d so class tsbuildinfo egg-info";
const MOST_EDITED_FILES: usize = 20;

#[derive(Default)]
pub(crate) struct LeftOutFiles {
    ignored: Vec<PathBuf>,
    empty_folders: Vec<PathBuf>,
    edited_setup_files: Vec<PathBuf>,
    /// The stash and other branches, in words.
    aside: Vec<String>,
    /// Changes that were made in plan mode.
    uncommitted: Vec<PathBuf>,
}

impl LeftOutFiles {
    /// Keeps what is worth telling. After a failed check anything may be the cause. After a pass, only what looks like work
    /// is reported.
    pub async fn judge(mut self, workspace: &TaskWorkspace, has_check_failed: bool) -> Result<Self> {
        if workspace.rules.mode() == PermissionMode::Plan {
            return Ok(self);
        }
        let check_folder = workspace.folder(TaskFolder::Check);
        let check_lacks = |path: &PathBuf| check_folder.join(path).symlink_metadata().is_err();
        self.ignored.retain(check_lacks);
        if has_check_failed {
            let repo = workspace.repo(TaskFolder::Work)?;
            let holds_nothing_ignored = |folder: &PathBuf| !self.ignored.iter().any(|path| path.starts_with(folder));
            self.empty_folders = repo.empty_folders().await?;
            self.empty_folders.retain(|folder| check_lacks(folder) && holds_nothing_ignored(folder));
            self.edited_setup_files =
                repo.edited_setup_files(&workspace.setup_files()?, check_folder, MOST_EDITED_FILES).await?;
        } else {
            self.ignored.retain(|path| !is_build_output(path));
        }
        Ok(self)
    }

    /// Lists all that may have been left out. This needs nothing of the check, so it can go on beside it.
    pub async fn list(workspace: &TaskWorkspace) -> Result<Self> {
        let repo = workspace.repo(TaskFolder::Work)?;
        let setup = workspace.setup_files()?;
        if workspace.rules.mode() == PermissionMode::Plan {
            let staged = repo.stage(&setup).await?;
            let tip = workspace.checkout().await?.tip.unwrap_or("HEAD".into());
            let changes = staged.git.changes(&["diff-index", "--cached", &tip]).await?;
            return Ok(Self {
                uncommitted: changes.into_iter().map(|change| change.path).collect(),
                ..Self::default()
            });
        }
        let (ignored, aside) = tokio::try_join!(repo.ignored_work(&setup), repo.work_left_aside())?;
        Ok(Self { ignored, aside, ..Self::default() })
    }

    pub fn is_empty(&self) -> bool {
        self.aside.is_empty()
            && [&self.ignored, &self.empty_folders, &self.edited_setup_files, &self.uncommitted]
                .iter()
                .all(|paths| paths.is_empty())
    }
}

pub(crate) fn is_build_output(path: &Path) -> bool {
    BUILD_OUTPUTS.split_whitespace().any(|name| path.ends_with(name))
        || BUILD_OUTPUT_ENDINGS.split(' ').any(|ending| path.extension().is_some_and(|extension| extension == ending))
}

impl fmt::Display for LeftOutFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = [
            (&self.ignored, "the ignored files"),
            (&self.empty_folders, "the empty folders"),
            (&self.edited_setup_files, "the edits to the installed or copied files"),
            (&self.uncommitted, "the changes made in plan mode to"),
        ];
        let named = lists
            .iter()
            .filter(|(paths, _)| !paths.is_empty())
            .map(|(paths, what)| format!("{what} {}", name_list(paths)));
        let aside = (!self.aside.is_empty()).then(|| format!("the work in {}", name_list(&self.aside)));
        f.write_str(&named.chain(aside).collect::<Vec<_>>().join("; "))
    }
}
