//! Where the host keeps things in tieline's home.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tieline_core::TaskId;
use walkdir::WalkDir;

use crate::os;

#[derive(Clone)]
pub struct Layout {
    home: PathBuf,
}

impl Layout {
    /// `home` must be absolute.
    pub fn new(home: &Path) -> Self {
        Self { home: home.into() }
    }

    pub(crate) fn create(&self) -> Result<()> {
        for folder in ["data/tasks", "data/attachments", "run/containers", "worktrees", "adapters"]
            .map(|name| self.home.join(name))
        {
            os::private_folder(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        }
        Ok(())
    }

    pub(crate) fn home(&self) -> &Path {
        &self.home
    }

    pub fn policy(&self) -> PathBuf {
        self.home.join("agent.toml")
    }

    pub fn worktree(&self, task: TaskId) -> PathBuf {
        self.home.join("worktrees").join(task.to_string())
    }

    pub fn secrets(&self) -> PathBuf {
        self.home.join("secrets.json")
    }

    pub(crate) fn attachment(&self, id: &str) -> PathBuf {
        self.home.join("data/attachments").join(id)
    }

    pub(crate) fn ledger(&self) -> PathBuf {
        self.home.join("data/ledger.db")
    }

    pub(crate) fn adapters(&self) -> PathBuf {
        self.home.join("adapters")
    }

    /// A file that belongs to one task but must stay out of its worktree.
    pub(crate) fn task_file(&self, task: TaskId, extension: &str) -> PathBuf {
        self.home.join("data/tasks").join(format!("{task}.{extension}"))
    }

    /// A lock or a socket, which means nothing once tieline has stopped.
    pub(crate) fn run_file(&self, name: &str) -> PathBuf {
        self.home.join("run").join(name)
    }
}

/// Waits for sole use of a lock file, which lasts until the returned file is dropped. Its holder may remove it.
pub async fn lock(path: PathBuf) -> io::Result<File> {
    let locking = move || loop {
        let file = File::options().write(true).create(true).truncate(false).open(&path)?;
        file.lock()?;
        if path.metadata().ok().map(|named| os::inode(&named)) == Some(os::inode(&file.metadata()?)) {
            return Ok(file);
        }
    };
    tokio::task::spawn_blocking(locking).await?
}

/// Removes a folder that other programs worked in. Some leave read-only folders, as Go does in its module cache.
pub(crate) async fn remove_folder(folder: &Path) -> Result<()> {
    let path = folder.to_owned();
    let removing = move || {
        let entries = WalkDir::new(&path).follow_root_links(false).into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_dir()).for_each(|entry| drop(os::open_up(entry.path())));
        std::fs::remove_dir_all(path)
    };
    tokio::task::spawn_blocking(removing).await?.with_context(|| format!("cannot remove {}", folder.display()))
}

/// Replaces a file in one step, so that a crash or a full disk leaves the old one. Only the user can read the new one.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    io::Write::write_all(&mut file, bytes)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path)?)
}
