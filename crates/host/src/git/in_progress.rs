//! Finds what the owner is in the middle of, and what of theirs a branch's move would overwrite.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};

use super::{ChangedPath, Git, SourceRepo, command::IGNORE_DIRTY_SUBMODULES, name_list};

/// The files in git's folder that name the branch which an operation returns to, while no checkout is on that branch.
const FILES_NAMING_A_BRANCH: [(&str, &str); 4] = [
    ("rebase-merge/head-name", "rebase"),
    ("rebase-merge/update-refs", "rebase"),
    ("rebase-apply/head-name", "rebase"),
    ("BISECT_START", "bisect"),
];
/// What is in git's folder while an operation is under way on the branch that is checked out.
const OPERATION_FILES: [(&str, &str); 3] =
    [("MERGE_HEAD", "merge"), ("rebase-apply", "am"), ("sequencer", "cherry-pick")];
/// These operations are marked by refs, which need not be files.
const OPERATION_REFS: [(&str, &str); 2] = [("CHERRY_PICK_HEAD", "cherry-pick"), ("REVERT_HEAD", "revert")];

/// One of the owner's working trees.
pub(super) struct OwnersCheckout {
    pub git: Git,
    pub git_dir: PathBuf,
}

impl SourceRepo {
    pub(super) async fn checkout_of(&self, branch: &str) -> Result<Option<OwnersCheckout>> {
        let Some(folder) = self.git.checked_out_at(branch).await?.filter(|folder| folder.exists()) else {
            return Ok(None);
        };
        // For a submodule, or a repository made with --separate-git-dir, git lists its own folder as the working tree.
        let git = if folder == self.git_dir { self.git.clone() } else { self.git.at(folder) };
        let git_dir = git.run(&["rev-parse", "--absolute-git-dir"]).await?.into();
        Ok(Some(OwnersCheckout { git, git_dir }))
    }

    /// Fails if `branch` cannot go from one commit's or tree's files to another's without harm to what the owner is
    /// doing.
    pub(crate) async fn require_free_to_move(&self, branch: &str, from: &str, to: &str) -> Result<()> {
        self.require_no_operation_returns_to(branch)?;
        match self.checkout_of(branch).await? {
            Some(checkout) => checkout.require_free_to_move(from, to).await,
            None => Ok(()),
        }
    }

    pub(super) fn require_no_operation_returns_to(&self, branch: &str) -> Result<()> {
        let worktrees = std::fs::read_dir(self.common_dir.join("worktrees")).into_iter().flatten().flatten();
        for git_dir in worktrees.map(|entry| entry.path()).chain([self.common_dir.clone()]) {
            for (file, operation) in FILES_NAMING_A_BRANCH {
                let named = std::fs::read_to_string(git_dir.join(file)).unwrap_or_default();
                ensure!(
                    !named.lines().any(|name| name.strip_prefix("refs/heads/").unwrap_or(name) == branch),
                    "a `git {operation}` is in progress on {branch}; finish it or abort it first"
                );
            }
        }
        Ok(())
    }
}

impl OwnersCheckout {
    pub async fn require_free_to_move(&self, from: &str, to: &str) -> Result<()> {
        let folder = self.git.folder.display();
        if let Some(operation) = self.operation().await? {
            bail!("a `git {operation}` is in progress in {folder}; finish it or abort it first");
        }
        let status = ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=no", IGNORE_DIRTY_SUBMODULES];
        let (changes, status) = tokio::try_join!(self.git.changes_between(from, to), self.git.paths(&status))?;
        let mut uncommitted = HashSet::new();
        for line in &status {
            let (code, path) = line.as_os_str().as_encoded_bytes().split_at(3);
            ensure!(
                !code.contains(&b'U') && !matches!(code, b"AA " | b"DD "),
                "{folder} has unresolved conflicts; resolve them first"
            );
            uncommitted.insert(crate::os::path_from_bytes(path));
        }

        let removed: HashSet<_> =
            changes.iter().filter(|change| change.is_removal()).map(|change| change.path.as_path()).collect();
        let is_in_the_way = |change: &&ChangedPath| {
            uncommitted.contains(&change.path) || (change.is_addition() && self.has_other_file_at(change, &removed))
        };
        let paths: Vec<_> = changes.iter().filter(is_in_the_way).map(|change| &change.path).collect();
        ensure!(
            paths.is_empty(),
            "{folder} has uncommitted changes or untracked files that the landing would overwrite: {}; commit or stash \
             them, or move them away",
            name_list(&paths)
        );
        Ok(())
    }

    async fn operation(&self) -> Result<Option<&'static str>> {
        for (name, operation) in OPERATION_REFS {
            if self.git.commit_of(name).await?.is_some() {
                return Ok(Some(operation));
            }
        }
        Ok(OPERATION_FILES.iter().find(|(file, _)| self.git_dir.join(file).exists()).map(|(_, operation)| *operation))
    }

    /// Whether a file that is not about to be `removed` stands where a new one goes, or where one of its folders does.
    /// Git itself would overwrite such a file if it is ignored.
    fn has_other_file_at(&self, added: &ChangedPath, removed: &HashSet<&Path>) -> bool {
        let folder = &self.git.folder;
        for above in added.path.ancestors().skip(1) {
            if folder.join(above).symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()) {
                return !removed.contains(above);
            }
        }
        let walk = walkdir::WalkDir::new(folder.join(&added.path)).follow_root_links(false);
        let mut files = walk.into_iter().flatten().filter(|entry| !entry.file_type().is_dir());
        // Where letter case is ignored, a file that is renamed to another case is found under its new name.
        let is_removed = |path: &Path| {
            removed.contains(path) || removed.iter().any(|other| other.as_os_str().eq_ignore_ascii_case(path))
        };
        !added.is_gitlink() && files.any(|file| file.path().strip_prefix(folder).is_ok_and(|path| !is_removed(path)))
    }
}
