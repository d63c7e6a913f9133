//! Tells the worker's files from the others in its folder.
//!
//! The folder also holds what was copied in and what the setup made. Those files are not the work, and a copied `.env`
//! must never reach a branch.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::{BorrowedRepo, Git, SourceRepo, borrowed::patterns, command::IGNORE_DIRTY_SUBMODULES};

/// The folder's tracked and new files as they were before a setup that has not been accounted for yet.
const INDEX_BEFORE_SETUP: &str = "index-before-setup";
const UNDO_EXCLUDES: &str = "tieline/setup-files";
/// Folders that tools fill and keep right by themselves. Other caches mark themselves with a `CACHEDIR.TAG`.
const CACHES: [&str; 7] = ["node_modules", "__pycache__", ".gradle", ".venv", ".cache", ".tox", ".tieline"];

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SetupFiles {
    /// The setup that last ran in the folder.
    pub command: Option<String>,
    finished: Option<SystemTime>,
    /// Each copied or setup-made file that the repository does not ignore.
    files: BTreeMap<String, FileOrigin>,
    /// The files and whole folders that hold `files`. Git is told to ignore them, so the worker's own commands pass
    /// them by.
    roots: BTreeSet<String>,
    /// The files and whole folders that the repository ignores, and that were there after the setup.
    ignored: BTreeSet<String>,
    /// What the setup changed inside submodules.
    in_submodules: BTreeSet<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum FileOrigin {
    /// The file was copied in, and is never committed.
    Copied,
    /// The setup left the file, which is committed only if the worker changes it. The fields are the size, and the time
    /// in seconds and nanoseconds.
    Left(u64, i64, i64),
}

impl FileOrigin {
    fn left(path: &Path) -> Option<Self> {
        let file = path.symlink_metadata().ok()?;
        let changed = jiff::Timestamp::try_from(file.modified().ok()?).unwrap_or_default();
        Some(Self::Left(file.len(), changed.as_second(), changed.subsec_nanosecond().into()))
    }
}

fn name(path: &Path) -> String {
    path.to_string_lossy().into()
}

/// Whether a folder holds Python's compiled files, which any run of the tests leaves, also where no `.gitignore` names
/// them.
pub(crate) fn is_bytecode(folder: &Path) -> bool {
    folder.ends_with("__pycache__")
}

pub(crate) fn is_cache(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| CACHES.iter().any(|cache| name == *cache))
        || folder.join("CACHEDIR.TAG").exists()
}

impl SetupFiles {
    /// Reads the list that version 0.1.0 kept, which had only the files.
    pub fn from_file_list(json: &[u8]) -> Result<Self> {
        Ok(Self { files: serde_json::from_slice(json)?, ..Self::default() })
    }

    /// Records files that were copied in. They are listed even while git ignores them, since a worker can edit
    /// `.gitignore`.
    pub fn add_copied(&mut self, paths: &[PathBuf]) {
        self.files.extend(paths.iter().map(|path| (name(path), FileOrigin::Copied)));
        self.roots.extend(paths.iter().map(|path| name(path)));
    }

    /// Whether a path was copied in, or is ignored and was there after the setup, or lies in such a folder.
    fn covers(&self, path: &Path) -> bool {
        let is_listed = |name: &String| self.ignored.contains(name) || self.roots.contains(name);
        is_listed(&name(path)) || path.ancestors().any(|folder| is_listed(&format!("{}/", folder.display())))
    }

    pub(super) fn is_copied(&self, path: &Path) -> bool {
        self.files.get(&name(path)) == Some(&FileOrigin::Copied)
    }

    pub(super) fn is_from_setup_in_submodule(&self, path: &Path) -> bool {
        self.in_submodules.contains(&name(path))
    }
}

impl BorrowedRepo {
    /// Notes what the folder holds, so that [`Self::account_for_setup`] can tell what a setup then does to it. Returns
    /// false if the folder holds too much, and no setup may run.
    pub async fn prepare_for_setup(&self, setup: &SetupFiles) -> Result<bool> {
        let staged = self.stage(setup).await?;
        if staged.is_whole {
            self.git_files.rename(&staged.index_name, &self.git_files, INDEX_BEFORE_SETUP)?;
        }
        Ok(staged.is_whole)
    }

    /// Does what [`Self::prepare_for_setup`] does, for a folder that holds just what was checked out and copied in.
    /// Returns false if it could not.
    pub fn note_fresh_checkout(&self) -> bool {
        self.git_files.hard_link("index", &self.git_files, INDEX_BEFORE_SETUP).is_ok()
    }

    /// Whether a setup has begun, perhaps before a crash, and what it did is not yet in the [`SetupFiles`].
    pub fn awaits_setup_account(&self) -> bool {
        self.git_files.exists(INDEX_BEFORE_SETUP)
    }

    /// Undoes what the setup did to files that were there before it, such as a lockfile, and lists the files that the
    /// setup made. The caller stores the list, and then calls [`Self::close_setup_account`].
    pub async fn account_for_setup(&self, source: &SourceRepo, setup: &mut SetupFiles) -> Result<()> {
        let git = self.git.clone().with_env("GIT_INDEX_FILE", &self.git_dir.join(INDEX_BEFORE_SETUP));
        git.refresh_index().await?;
        let changed = git.paths(&["diff-files", "-z", "--name-only", "--ignore-submodules=all"]).await?;
        git.feed_paths(&["checkout-index", "--force", "-z", "--stdin"], &changed).await?;

        // A folder that the setup filled is no nested repository of the worker's, whatever it holds.
        for path in self.untracked_files(&git, setup).await? {
            if let Some(origin) = FileOrigin::left(&self.folder().join(&path)).filter(|_| !setup.is_copied(&path)) {
                setup.files.insert(name(&path), origin);
            }
        }
        let roots =
            git.paths(&["ls-files", "-z", "--others", "--exclude-standard", "--directory", "--no-empty-directory"]);
        setup.roots.extend(roots.await?.iter().map(|path| name(path)));
        self.set_excludes(source, &setup.roots.iter().map(PathBuf::from).collect::<Vec<_>>())?;
        // This index has just been refreshed, so that git need not read every file again.
        setup.ignored = ignored_roots(&git).await?.iter().map(|path| name(path)).collect();
        setup.in_submodules = self.changes_in_submodules().await?.iter().map(|path| name(path)).collect();
        setup.finished = Some(SystemTime::now());
        Ok(())
    }

    pub fn close_setup_account(&self) -> Result<()> {
        Ok(self.git_files.remove_file(INDEX_BEFORE_SETUP)?)
    }

    /// Returns the files that the repository neither tracks nor ignores. A nested repository stands for its files.
    async fn untracked_files(&self, git: &Git, setup: &SetupFiles) -> Result<Vec<PathBuf>> {
        self.put(UNDO_EXCLUDES, patterns("!", &setup.roots.iter().map(PathBuf::from).collect::<Vec<_>>()))?;
        let undo = format!("--exclude-from={}", self.git_dir.join(UNDO_EXCLUDES).display());
        git.paths(&["ls-files", "-z", "--others", "--exclude-standard", &undo]).await
    }

    /// Returns the untracked files that the worker made or changed.
    pub(super) async fn new_files(&self, git: &Git, setup: &SetupFiles) -> Result<Vec<PathBuf>> {
        let mut paths = self.untracked_files(git, setup).await?;
        paths.retain(|path| match setup.files.get(&name(path)) {
            None => !is_bytecode(path.parent().unwrap_or(path)),
            Some(FileOrigin::Copied) => false,
            Some(_) if self.files.is_dir(path) => false,
            Some(left) => FileOrigin::left(&self.folder().join(path)).as_ref() != Some(left),
        });
        Ok(paths)
    }

    /// Returns the files and whole folders that git ignores.
    pub async fn ignored_roots(&self) -> Result<Vec<PathBuf>> {
        ignored_roots(&self.git).await
    }

    /// Returns the ignored files and folders that the worker made, except caches.
    pub async fn ignored_work(&self, setup: &SetupFiles) -> Result<Vec<PathBuf>> {
        let is_work = |path: &PathBuf| !setup.covers(path) && !is_cache(&self.folder().join(path));
        // This listing is the quicker one, since it looks at no tracked file.
        if !self.untracked_roots().await?.iter().any(is_work) {
            return Ok(Vec::new());
        }
        let mut roots = self.ignored_roots().await?;
        roots.retain(is_work);
        Ok(roots)
    }

    /// Returns the files that are in no commit, were copied in or are ignored, and have been written since `time`.
    pub async fn private_files_written_since(&self, setup: &SetupFiles, time: jiff::Timestamp) -> Result<Vec<PathBuf>> {
        let copied =
            setup.files.iter().filter(|(_, origin)| **origin == FileOrigin::Copied).map(|(name, _)| name.into());
        let paths: BTreeSet<PathBuf> = copied.chain(self.ignored_work(setup).await?).collect();
        let is_newer = |path: &PathBuf| {
            let metadata = self.folder().join(path).symlink_metadata();
            let written =
                metadata.ok().filter(|metadata| metadata.is_file()).and_then(|metadata| metadata.modified().ok());
            written.is_some_and(|written| jiff::Timestamp::try_from(written).is_ok_and(|written| written > time))
        };
        Ok(paths.into_iter().filter(is_newer).collect())
    }

    /// Returns the new folders that hold nothing which git could take. The work must be committed first.
    pub async fn empty_folders(&self) -> Result<Vec<PathBuf>> {
        let mut roots = self.git.paths(&["ls-files", "-z", "--others", "--exclude-standard", "--directory"]).await?;
        roots.retain(|path| self.files.is_dir(path) && !is_bytecode(path));
        Ok(roots)
    }

    /// Returns up to `limit` ignored files that the setup made or that were copied in, and that have been changed
    /// since. Files that have the same size in the folder `elsewhere` are skipped, since that folder's setup has
    /// installed them too.
    pub async fn edited_setup_files(
        &self,
        setup: &SetupFiles,
        elsewhere: PathBuf,
        limit: usize,
    ) -> Result<Vec<PathBuf>> {
        let Some(finished) = setup.finished else { return Ok(Vec::new()) };
        let folder = self.folder().to_owned();
        let roots: Vec<PathBuf> = setup.ignored.iter().map(|root| folder.join(root).components().collect()).collect();
        let searching = move || {
            let entries = roots.into_iter().flat_map(|root| {
                let walk = WalkDir::new(root).follow_root_links(false).into_iter();
                // A package in `node_modules` that the worker patched is just what this search looks for.
                walk.filter_entry(|entry| entry.file_name() == "node_modules" || !is_cache(entry.path())).flatten()
            });
            let if_edited = |entry: walkdir::DirEntry| {
                let metadata = entry.metadata().ok()?;
                let path = entry.path().strip_prefix(&folder).ok()?;
                let is_newer = metadata.is_file() && metadata.modified().ok()? > finished;
                let is_elsewhere =
                    || elsewhere.join(path).symlink_metadata().is_ok_and(|other| other.len() == metadata.len());
                // A whole package that is missing in `elsewhere` stands for its files.
                let missing =
                    path.ancestors().take_while(|ancestor| elsewhere.join(ancestor).symlink_metadata().is_err());
                (is_newer && !is_elsewhere()).then(|| missing.last().unwrap_or(path).to_owned())
            };
            let mut named = BTreeSet::new();
            entries.filter_map(if_edited).filter(|path| named.insert(path.clone())).take(limit).collect()
        };
        Ok(tokio::task::spawn_blocking(searching).await?)
    }
}

async fn ignored_roots(git: &Git) -> Result<Vec<PathBuf>> {
    // Unlike `ls-files`, `status` names a folder only if the folder itself is ignored, and not when merely all of
    // its files are.
    let status = [
        "status",
        "--porcelain",
        "-z",
        "--no-renames",
        "--ignored=matching",
        "--untracked-files=normal",
        IGNORE_DIRTY_SUBMODULES,
    ];
    let lines = git.paths(&status).await?;
    let ignored = lines.iter().filter_map(|line| line.as_os_str().as_encoded_bytes().strip_prefix(b"!! "));
    Ok(ignored.map(crate::os::path_from_bytes).collect())
}
