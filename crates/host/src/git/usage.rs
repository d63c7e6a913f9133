//! Learns which tracked files a command depends on, from the times at which files were last read.
//!
//! A list of well-known lockfiles would miss a setup that builds from the sources, and the check would then judge a
//! stale build.

use std::{
    collections::BTreeSet,
    fs::FileTimes,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use anyhow::Result;
use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use super::{BorrowedRepo, ChangedPath};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadFiles {
    /// The files that were read, and the folders that were listed.
    read: BTreeSet<String>,
    /// The folders that were there and were not listed.
    unlisted_folders: BTreeSet<String>,
    /// Whether the command looked at the repository itself, as every git command does.
    #[serde(default)]
    pub has_asked_git: bool,
}

/// The tracked files and their folders, each marked as never read.
pub(crate) struct FilesMarkedUnread(BTreeSet<PathBuf>);

impl ReadFiles {
    /// Whether `command`, which ran in `subfolder`, could do something else after this change.
    pub fn are_affected_by(&self, change: &ChangedPath, command: &str, subfolder: &Path) -> bool {
        let name = |path: &Path| path.to_string_lossy().into_owned();
        if self.read.contains(&name(&change.path)) || change.is_gitlink() || change.is_of_another_mode() {
            return true;
        }
        if !change.is_addition() && !change.is_removal() {
            return false;
        }
        // Looking for a file leaves no trace. Tools look for their settings in the folder that they run in, and above
        // it.
        let is_named = change.path.file_name().is_some_and(|file| command.contains(&*file.to_string_lossy()));
        let mut folders = change.path.ancestors().skip(1);
        let nearest =
            folders.find(|folder| self.read.contains(&name(folder)) || self.unlisted_folders.contains(&name(folder)));
        is_named || nearest.is_none_or(|folder| subfolder.starts_with(folder) || self.read.contains(&name(folder)))
    }
}

fn mark(files: &Dir, path: &Path) -> std::io::Result<()> {
    let file = files.open_with(path, &crate::os::nonblocking_read())?;
    file.into_std().set_times(FileTimes::new().set_accessed(UNIX_EPOCH))
}

/// A path that could not be marked, such as a link, counts as read.
fn was_read(files: &Dir, path: &Path) -> bool {
    !files
        .symlink_metadata(path)
        .and_then(|metadata| metadata.accessed())
        .is_ok_and(|time| time.into_std() == UNIX_EPOCH)
}

impl BorrowedRepo {
    /// Returns `None` if the file system does not note when a file is read.
    pub async fn mark_files_as_unread(&self) -> Result<Option<FilesMarkedUnread>> {
        let tracked = self.git.paths(&["ls-files", "-z"]).await?;
        let files = self.files.try_clone()?;
        let _ = mark(&self.git_files, Path::new("HEAD"));
        let marking = move || {
            let probe = Path::new(".git");
            mark(&files, probe).and_then(|()| files.read(probe)).ok().filter(|_| was_read(&files, probe))?;
            let paths = tracked.iter().flat_map(|path| path.ancestors()).filter(|path| !path.as_os_str().is_empty());
            let paths: BTreeSet<_> = paths.map(Path::to_owned).collect();
            for path in &paths {
                let _ = mark(&files, path);
            }
            Some(FilesMarkedUnread(paths))
        };
        Ok(tokio::task::spawn_blocking(marking).await?)
    }

    /// Returns the files that were read since they were marked. Call this before any git command, since git reads files
    /// too.
    pub async fn files_read_since(&self, FilesMarkedUnread(paths): FilesMarkedUnread) -> Result<ReadFiles> {
        let files = self.files.try_clone()?;
        let has_asked_git = was_read(&self.git_files, Path::new("HEAD"));
        let sorting = move || {
            let (read, unread): (Vec<_>, Vec<_>) = paths.iter().partition(|path| was_read(&files, path));
            let name = |path: &PathBuf| path.to_string_lossy().into_owned();
            let unlisted_folders = unread.into_iter().filter(|path| files.is_dir(path)).map(name).collect();
            ReadFiles { read: read.into_iter().map(name).collect(), unlisted_folders, has_asked_git }
        };
        Ok(tokio::task::spawn_blocking(sorting).await?)
    }
}
