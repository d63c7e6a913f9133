//! Removes from the owner's checkout the files that an interrupted branch move wrote.

use std::{
    collections::HashSet,
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{BranchMove, Git, in_progress::OwnersCheckout};

impl OwnersCheckout {
    /// Makes each file that the move has written, removed or cut short what the real index says. A file with any other
    /// content is the owner's doing since, and stays. The copies of the index are made at `scratch`.
    pub(super) async fn roll_back(&self, wanted: &BranchMove, scratch: &Path) -> Result<()> {
        let changes = self.git.changes_between(&wanted.from, &wanted.to).await?;
        let on_disk = |path: &Path| self.git.folder.join(path);
        // The move has not reached a path whose place a folder still has, or that still lies behind a link.
        let may_be_touched = |path: &Path, is_addition: bool| {
            !(path.ancestors().skip(1).any(|above| on_disk(above).is_symlink())
                || (is_addition && on_disk(path).symlink_metadata().is_ok_and(|metadata| metadata.is_dir())))
        };
        let changes = changes
            .into_iter()
            .filter(|change| !change.is_gitlink() && may_be_touched(&change.path, change.is_addition()));
        let mut touched: Vec<_> = changes.map(|change| change.path).collect();

        let git = self.with_copy_of_index(scratch)?;
        let wanted_tree = git.run(&["write-tree"]).await?;
        stage(&git, &touched).await?;
        let differing_from = async |tree: &str| {
            let changes = git.changes(&["diff-index", "--cached", tree]).await?;
            anyhow::Ok(changes.into_iter().map(|change| change.path).collect::<HashSet<_>>())
        };
        let unlike_index = differing_from(&wanted_tree).await?;
        let unlike_new = differing_from(&wanted.to).await?;
        let mut owners = HashSet::new();
        for path in touched.iter().filter(|path| unlike_index.contains(*path) && unlike_new.contains(*path)) {
            let is_ours = !on_disk(path).is_file()
                || self.is_start_of(&wanted.to, path).await
                || self.is_start_of(&wanted.from, path).await;
            owners.extend((!is_ours).then(|| path.clone()));
        }
        touched.retain(|path| !owners.contains(path));

        let git = self.with_copy_of_index(scratch)?;
        stage(&git, &touched).await?;
        let present_tree = git.run(&["write-tree"]).await?;
        git.run(&["read-tree", "-m", "-u", &present_tree, &wanted_tree]).await.map(drop)
    }

    /// Whether a file holds the first part of what `commit` has there, as happens when git is killed while writing the
    /// file.
    async fn is_start_of(&self, commit: &str, path: &Path) -> bool {
        let mut name = OsString::from(format!("{commit}:"));
        name.push(path);
        let whole = self.git.bytes(&["cat-file".as_ref(), "--filters".as_ref(), name.as_os_str()]).await;
        whole.is_ok_and(|whole| std::fs::read(self.git.folder.join(path)).is_ok_and(|part| whole.starts_with(&part)))
    }
}

/// Makes an index hold these paths as the folder does, except those that a sparse checkout leaves out.
async fn stage(git: &Git, paths: &[PathBuf]) -> Result<()> {
    let arguments =
        ["update-index", "--add", "--remove", "--replace", "--ignore-skip-worktree-entries", "-z", "--stdin"];
    git.feed_paths(&arguments, paths).await.map(drop)
}
