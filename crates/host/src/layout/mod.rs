//! Where the host keeps things in tieline's home.

mod file_stamp;
mod ready;

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    time::Duration,
};
use tieline_core::{Name, TaskId};

use anyhow::{Context, Result};
use cap_std::fs::Dir;
use walkdir::WalkDir;

pub(crate) use self::{file_stamp::FileStamp, ready::ReadyName};
use crate::os;

/// Tasks' folders go in this folder of the user's home when the path of tieline's own home is not plain.
const PLAIN_TASKS_FOLDER: &str = "tieline-tasks";

/// The extension of a task's file that holds its agent's folders.
const AGENT_FOLDERS: &str = "agent";
/// The extension of a task's file that holds its reviewer's folders, for as long as a review takes.
pub(crate) const REVIEWER_FOLDERS: &str = "reviewer";
/// The extension of a task's file that holds what came with the user's messages.
const SENT_FILES: &str = "files";

/// Each task has two folders, and a repository for each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TaskFolder {
    /// Where the worker works.
    Work,
    /// Where its commits are checked.
    Check,
}

impl TaskFolder {
    fn git_extension(self) -> &'static str {
        if self == Self::Work { "git" } else { "check.git" }
    }
}

/// A folder to work in, and all that belongs to it but must stay outside it.
#[derive(Clone)]
pub(crate) struct FolderPaths {
    /// The folder itself, or a link to it that has to work in a sandbox too.
    pub name: PathBuf,
    pub folder: PathBuf,
    pub git_dir: PathBuf,
    pub agent_folders: PathBuf,
    pub sent_files: PathBuf,
}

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
        let names = "data/tasks data/ready data/attachments data/verdicts run/containers run/models run/settings \
                     worktrees checks adapters caches";
        for folder in names.split(' ').map(|name| self.home.join(name)) {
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

    /// Returns the path that a task's folder has in the home. That path is the folder itself, or a link to it.
    pub(crate) fn folder_in_home(&self, task: TaskId, which: TaskFolder) -> PathBuf {
        self.home.join(if which == TaskFolder::Work { "worktrees" } else { "checks" }).join(task.to_string())
    }

    pub(crate) fn folder(&self, task: TaskId, which: TaskFolder) -> PathBuf {
        let in_home = self.folder_in_home(task, which);
        self.folder_behind(&in_home).unwrap_or(in_home)
    }

    /// Reads a link to a folder. A link to a folder in the home is relative, so that the home can be moved.
    fn folder_behind(&self, link: &Path) -> Option<PathBuf> {
        let target = link.read_link().ok()?;
        Some(self.home.join(target.strip_prefix("..").unwrap_or(&target)))
    }

    pub(crate) fn paths(&self, task: TaskId, which: TaskFolder) -> FolderPaths {
        FolderPaths {
            name: self.folder_in_home(task, which),
            folder: self.folder(task, which),
            git_dir: self.git_dir(task, which),
            agent_folders: self.task_file(task, AGENT_FOLDERS),
            sent_files: self.sent_files(task),
        }
    }

    pub(crate) fn sent_files(&self, task: TaskId) -> PathBuf {
        self.task_file(task, SENT_FILES)
    }

    pub(crate) fn git_dir(&self, task: TaskId, which: TaskFolder) -> PathBuf {
        self.task_file(task, which.git_extension())
    }

    /// Returns where new tasks' folders go, if not in the home: the place that the owner has `chosen`, or else a plain
    /// one.
    ///
    /// Many tools pass over a path with a dot folder in it, and many scripts break on a space.
    pub fn place_of_folders(&self, chosen: Option<&Path>) -> Option<PathBuf> {
        if let Some(chosen) = chosen {
            return Some(chosen.into());
        }
        let users_home = std::env::home_dir()?;
        let mut our_part = self.home.strip_prefix(&users_home).unwrap_or(&self.home).iter();
        let is_odd = our_part.any(|name| name.to_str().is_none_or(|name| name.starts_with('.') || name.contains(' ')));
        is_odd.then(|| users_home.join(PLAIN_TASKS_FOLDER))
    }

    /// Makes a task's folder and the one for its repository, unless they are there.
    pub(crate) fn make_folder(&self, task: TaskId, which: TaskFolder, chosen_place: Option<&Path>) -> Result<PathBuf> {
        let in_home = self.folder_in_home(task, which);
        if which == TaskFolder::Work {
            self.return_to_earlier_folder(task)?;
        }
        if in_home.symlink_metadata().is_err()
            && let Some(place) = self.place_of_folders(chosen_place)
        {
            let place = if which == TaskFolder::Work { place } else { place.join("checks") };
            let folder = make_free_folder(&place, task).with_context(|| {
                format!(
                    "cannot make a folder in {}; choose another place with `tieline agent folder DIR`",
                    place.display()
                )
            })?;
            os::symlink(folder, &in_home)?;
        }
        let folder = self.folder(task, which);
        // Both folders get a checkout's ordinary permissions, for a container with another user. The folder above is
        // private.
        for folder in [&folder, &self.git_dir(task, which)] {
            let made =
                folder.parent().map_or(Ok(()), os::private_folder).and_then(|()| std::fs::create_dir_all(folder));
            made.with_context(|| format!("cannot make {}", folder.display()))?;
        }
        Ok(folder)
    }

    /// Removes a task's folder and its repository, if they are there.
    pub(crate) async fn remove_task_folder(&self, task: TaskId, which: TaskFolder) -> Result<()> {
        // A large folder takes seconds to remove. It loses its name first, so that nobody writes to it meanwhile.
        let folder = self.folder(task, which);
        let aside = folder.with_added_extension("removing");
        let _ = std::fs::rename(&folder, &aside);
        for folder in [aside, folder].iter().filter(|folder| folder.exists()) {
            remove_folder(folder).await?;
        }
        self.remove_task_file(task, which.git_extension()).await?;
        self.remove_link_beside_tasks(task, which);
        let _ = std::fs::remove_file(self.folder_in_home(task, which));
        Ok(())
    }

    /// Removes a task's conversation, and the files that came with it.
    pub(crate) async fn remove_conversation(&self, task: TaskId) -> Result<()> {
        for extension in [AGENT_FOLDERS, REVIEWER_FOLDERS, SENT_FILES] {
            self.remove_task_file(task, extension).await?;
        }
        self.forget_earlier_folder(task);
        Ok(())
    }

    async fn remove_task_file(&self, task: TaskId, extension: &str) -> Result<()> {
        let folder = self.task_file(task, extension);
        if folder.exists() {
            remove_folder(&folder).await?;
        }
        let _ = std::fs::remove_file(self.data_file(task, extension));
        Ok(())
    }

    pub(crate) fn verdicts(&self) -> PathBuf {
        self.home.join("data/verdicts")
    }

    /// Returns the folder for what sandboxes write to their package caches.
    pub(crate) fn caches(&self) -> PathBuf {
        self.home.join("caches")
    }

    pub fn secrets(&self) -> PathBuf {
        self.home.join("secrets.json")
    }

    pub(crate) fn attachment(&self, id: &str) -> PathBuf {
        self.attachments().join(id)
    }

    pub(crate) fn attachments(&self) -> PathBuf {
        self.home.join("data/attachments")
    }

    pub(crate) fn host_database(&self) -> PathBuf {
        self.home.join("data/ledger.db")
    }

    /// Returns the file that remembers which models a worker offers.
    pub(crate) fn known_models(&self, worker: &Name) -> PathBuf {
        self.home.join("run/models").join(format!("{worker}.json"))
    }

    pub(crate) fn adapters(&self) -> PathBuf {
        self.home.join("adapters")
    }

    /// Returns the path of a file that belongs to one task but must stay out of its folder. A file that
    /// came with a ready folder keeps the name that it was made under.
    pub(crate) fn task_file(&self, task: TaskId, extension: &str) -> PathBuf {
        let path = self.data_file(task, extension);
        path.read_link().map_or(path.clone(), |name| path.with_file_name(name))
    }

    fn data_file(&self, owner: impl std::fmt::Display, extension: &str) -> PathBuf {
        self.home.join("data/tasks").join(format!("{owner}.{extension}"))
    }

    /// Returns the path of a lock or a socket, which means nothing once tieline has stopped.
    pub(crate) fn run_file(&self, name: &str) -> PathBuf {
        self.home.join("run").join(name)
    }
}

/// Makes a folder that no other task has. Another home, or an earlier host store, may have a task of the same number in
/// the same place.
fn make_free_folder(place: &Path, task: TaskId) -> io::Result<PathBuf> {
    let mut parent = place.to_owned();
    let mut attempt = 1;
    loop {
        os::private_folder(&parent)?;
        let folder = parent.canonicalize()?.join(task.to_string());
        match std::fs::create_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => attempt += 1,
            made => return made.map(|()| folder),
        }
        parent = place.join(attempt.to_string());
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

/// Takes a lock as [`lock`] does, unless another has it.
pub(crate) fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    match file.try_lock() {
        Ok(()) => {
            let is_still_named =
                path.metadata().ok().map(|named| os::inode(&named)) == Some(os::inode(&file.metadata()?));
            Ok(is_still_named.then_some(file))
        }
        Err(std::fs::TryLockError::WouldBlock) => Ok(None),
        Err(std::fs::TryLockError::Error(error)) => Err(error),
    }
}

/// Removes a folder that other programs worked in. Some leave read-only folders, as Go does in its module cache.
pub(crate) async fn remove_folder(folder: &Path) -> Result<()> {
    let path = folder.to_owned();
    let removing = move || {
        let entries = WalkDir::new(&path).follow_root_links(false).into_iter().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_dir()) {
            let _ = os::make_accessible(entry.path());
        }
        std::fs::remove_dir_all(path)
    };
    tokio::task::spawn_blocking(removing).await?.with_context(|| format!("cannot remove {}", folder.display()))
}

/// Replaces a file in one step, so that a crash or a full disk leaves the old one. Only the user can read the new one.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<File> {
    replace_file_with(path, bytes, |_| Ok(()))
}

/// Does what [`replace_file`] does, and lets `finish` change the new file before anyone can find it.
pub(crate) fn replace_file_with(path: &Path, bytes: &[u8], finish: fn(&File) -> io::Result<()>) -> io::Result<File> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    io::Write::write_all(&mut file, bytes)?;
    finish(file.as_file())?;
    file.as_file().sync_all()?;
    Ok(file.persist(path)?)
}

/// Writes a file in a folder that a task can change. What was there is removed first, since it could be a pipe, which
/// would never take the bytes.
pub(crate) fn replace_within(folder: &Dir, name: &Path, content: &[u8]) -> Result<()> {
    let writing = || {
        name.parent().map_or(Ok(()), |parent| folder.create_dir_all(parent))?;
        let _ = folder.remove_file(name);
        folder.write(name, content)
    };
    writing().with_context(|| format!("cannot write {}", name.display()))
}

/// Expands a path that starts with `~/`, and returns `None` for any other.
pub fn expand_tilde(path: &str) -> Option<PathBuf> {
    let rest = path.strip_prefix("~/")?;
    Some(std::env::home_dir()?.join(rest))
}

pub(crate) fn is_older_than(file: &Path, age: Duration) -> bool {
    file.metadata()
        .and_then(|metadata| metadata.modified())
        .is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > age))
}

/// Reads a file of tieline's own, unless it is missing or damaged.
pub(crate) fn load_json<T: serde::de::DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

pub(crate) fn save_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    replace_file(path, &serde_json::to_vec(value)?)
        .map(drop)
        .with_context(|| format!("cannot write {}", path.display()))
}
