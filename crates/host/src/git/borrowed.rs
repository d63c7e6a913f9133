//! A repository of tieline's that reads the owner's objects and writes only its own.
//!
//! It is not a worktree, which would share the owner's refs, settings and objects with whoever works in it. Nor is it a
//! clone, which would lose what makes the owner's checkout work: filters and their keys, sparse patterns, the boundary
//! of a shallow history, and the remote that a partial clone fetches from.
//!
//! A worker's code can write anywhere in it. So its files are opened through handles that no link can lead out of.

use std::{
    borrow::Cow,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use cap_std::fs::Dir;
use sha2::{Digest, Sha256};

use super::{Git, SourceRepo, settings};
use crate::{
    layout,
    process::Spawner,
    sandbox::{self, Sandbox},
};

/// The files in git's folder that decide what is checked out, ignored and encrypted.
const CARRIED_FILES: [&str; 2] = ["info/attributes", "info/sparse-checkout"];
const ALTERNATES: &str = "objects/info/alternates";
const KEY_FOLDER: &str = "git-crypt/keys";

pub(crate) struct BorrowedRepo {
    pub git: Git,
    pub git_dir: PathBuf,
    /// Starts the commands that run in the owner's repositories, outside any sandbox.
    pub(super) spawner: Spawner,
    pub(super) files: Dir,
    pub(super) git_files: Dir,
}

/// What `HEAD` points to in a new repository.
pub(crate) enum Head<'a> {
    Branch { name: &'a str, commit: &'a str },
    Detached(&'a str),
}

impl BorrowedRepo {
    /// Both folders must exist. Git runs in `sandbox`, since it obeys settings that a worker can change.
    pub fn open(spawner: &Spawner, folder: &Path, git_dir: &Path, sandbox: Option<Sandbox>) -> Result<Self> {
        let open = |path: &Path| {
            Dir::open_ambient_dir(path, cap_std::ambient_authority())
                .with_context(|| format!("cannot open {}", path.display()))
        };
        let git = Git::new(spawner, folder).with_git_dir(git_dir).within(sandbox);
        Ok(Self {
            git,
            git_dir: git_dir.into(),
            spawner: spawner.clone(),
            files: open(folder)?,
            git_files: open(git_dir)?,
        })
    }

    pub fn folder(&self) -> &Path {
        &self.git.folder
    }

    /// Whether git's folder holds a repository at all.
    pub fn exists(&self) -> bool {
        ["HEAD", "config", ALTERNATES, "refs"].iter().all(|name| self.git_files.exists(name))
    }

    /// Makes git's folder a repository with the owner's history, refs and settings. No file is checked out.
    pub async fn create(&self, source: &SourceRepo, head: Head<'_>) -> Result<()> {
        for folder in ["objects/pack", "refs/heads", "refs/tags"] {
            self.git_files.create_dir_all(folder)?;
        }
        self.put("config", settings::for_borrowed_repo(source).await?)?;
        for name in CARRIED_FILES {
            self.copy_from_source(source, Path::new(name))?;
        }
        let keys = [&source.git_dir, &source.common_dir].map(|folder| std::fs::read_dir(folder.join(KEY_FOLDER)));
        for key in keys.into_iter().flatten().flatten() {
            self.copy_from_source(source, &Path::new(KEY_FOLDER).join(key?.file_name()))?;
        }
        self.set_excludes(source, &[])?;
        self.copy_refs(source).await?;
        self.set_head(head)?;
        // This file is written last, so that a repository that was cut off while it was made does not count as one.
        self.put(ALTERNATES, alternates(source))
    }

    /// Puts a repository that was made earlier on a new branch at the commit that it has checked out, with the owner's
    /// refs as they are now. Nobody may have worked in it.
    pub async fn start_branch(&self, source: &SourceRepo, name: &str, commit: &str, base: Option<&str>) -> Result<()> {
        self.copy_refs(source).await?;
        let config = self.read("config");
        let all = settings::list(source).await?;
        if let Some(entry) =
            base.map(|base| settings::entry_for_fetching(all, base)).filter(|entry| !config.contains(entry))
        {
            self.put("config", config + &entry)?;
        }
        self.set_head(Head::Branch { name, commit })
    }

    fn set_head(&self, head: Head<'_>) -> Result<()> {
        match head {
            Head::Branch { name, commit } => {
                self.put(format!("refs/heads/{name}"), format!("{commit}\n"))?;
                self.put("HEAD", format!("ref: refs/heads/{name}\n"))
            }
            Head::Detached(commit) => self.put("HEAD", format!("{commit}\n")),
        }
    }

    /// Moves a folder in which nothing has been touched from one commit to another. Unlike a checkout, this looks only
    /// at the files that differ, and leaves submodules as they are.
    pub async fn switch_untouched(&self, from: &str, to: &str) -> Result<()> {
        self.writing_git().run(&["read-tree", "-m", "-u", from, to]).await?;
        self.forget_large_files();
        self.set_head(Head::Detached(to))
    }

    /// Returns a `Git` that writes a hundred files or more with one process for each core.
    fn writing_git(&self) -> Git {
        self.git.clone().with_setting("checkout.workers=0".into())
    }

    /// Git LFS links to the owner's copies, which a worker could then write through. Git LFS finds them again by itself.
    fn forget_large_files(&self) {
        let _ = self.git_files.remove_dir_all("lfs/objects");
    }

    /// Borrows from where the owner's repository is now, if the repository has moved.
    pub async fn follow_source(&self, source: &SourceRepo) -> Result<()> {
        if !self.exists() || self.read(ALTERNATES) == alternates(source) {
            return Ok(());
        }
        self.put("config", settings::for_borrowed_repo(source).await?)?;
        self.forget_credentials()?;
        self.put(ALTERNATES, alternates(source))?;
        for submodule in self.submodules().await? {
            if let Some(repo) = self.submodule_repo(&submodule)
                && let Some(copy) = source.submodule(&self.spawner, &submodule.path).await
            {
                Box::pin(repo.follow_source(&copy)).await?;
            }
        }
        Ok(())
    }

    /// Writes the `.git` file by which git, run by anyone else in the folder, finds this repository.
    pub fn link_folder(&self) -> Result<()> {
        let link = format!("gitdir: {}\n", self.git_dir.display());
        // A sandbox has the file mounted, and would lose the mount if the file were replaced.
        if self.files.is_file(".git") && self.files.read(".git")? == link.as_bytes() {
            return Ok(());
        }
        let _ = self.files.remove_dir_all(".git");
        layout::replace_within(&self.files, Path::new(".git"), link.as_bytes())
    }

    /// Makes the folder's tracked files, and its submodules, exactly those of `commit`.
    /// Returns what is wrong with each submodule that could not be checked out.
    pub async fn check_out(&self, source: &SourceRepo, commit: Option<&str>) -> Result<Vec<String>> {
        self.link_folder()?;
        match commit {
            None => self.writing_git().run(&["reset", "--hard", "--quiet"]).await?,
            Some(commit) => {
                // Git would otherwise write every file whose times have changed again, and a build would start over.
                self.git.refresh_index().await?;
                self.writing_git().run(&["checkout", "--quiet", "--force", "--detach", commit]).await?
            }
        };
        self.forget_large_files();
        let problems = self.check_out_submodules(source).await?;
        self.forget_credentials().map(|()| problems)
    }

    /// Takes the owner's tokens out of the remotes' addresses. Only the first checkout, which may have to fetch, has
    /// them.
    pub fn forget_credentials(&self) -> Result<()> {
        match sandbox::without_credentials(&self.read("config")) {
            Cow::Owned(settings) => self.put("config", settings),
            Cow::Borrowed(_) => Ok(()),
        }
    }

    /// Checks out every file if a sparse checkout would leave out one of `paths`.
    pub async fn widen_for(&self, paths: &[PathBuf]) -> Result<()> {
        let is_sparse = self.git_files.exists("info/sparse-checkout")
            && self.git.ask(&["config", "--bool", "core.sparseCheckout"]).await?.is_some_and(|value| value == "true");
        if is_sparse && paths.iter().any(|path| self.files.symlink_metadata(path).is_err()) {
            self.git.run(&["sparse-checkout", "disable"]).await?;
        }
        Ok(())
    }

    /// Removes the locks that a killed git leaves. Nothing may be running in the repository.
    pub fn clear_locks(&self) {
        for folder in [".", "refs/heads", "refs/heads/tieline", "reftable"] {
            let entries = self.git_files.read_dir(folder).into_iter().flatten().flatten();
            for lock in entries.filter(|entry| entry.file_name().as_encoded_bytes().ends_with(b".lock")) {
                let _ = lock.remove_file();
            }
        }
    }

    /// Has git ignore what the owner's own `info/exclude` names, and these paths.
    pub fn set_excludes(&self, source: &SourceRepo, paths: &[PathBuf]) -> Result<()> {
        let owners = std::fs::read(source.common_dir.join("info/exclude")).unwrap_or_default();
        self.put("info/exclude", [owners, patterns("", paths)].join(&b'\n'))
    }

    /// Removes a file or a folder of the working tree.
    pub fn remove(&self, path: &Path) -> Result<()> {
        // This drops the slash that git puts after a folder, which would follow a link.
        let path: PathBuf = path.components().collect();
        let removed = match self.files.symlink_metadata(&path) {
            Ok(metadata) if metadata.is_dir() => self.files.remove_dir_all(&path),
            Ok(_) => self.files.remove_file(&path),
            Err(_) => Ok(()),
        };
        removed.with_context(|| format!("cannot remove {}", self.folder().join(path).display()))
    }

    /// Returns all that git does not track, ignored or not. A folder with nothing tracked in it stands for its files.
    pub async fn untracked_roots(&self) -> Result<Vec<PathBuf>> {
        self.git.paths(&["ls-files", "-z", "--others", "--directory"]).await
    }

    /// Copies one of the files in the owner's git folder, if there is one.
    pub(super) fn copy_from_source(&self, source: &SourceRepo, name: &Path) -> Result<()> {
        let found =
            [&source.git_dir, &source.common_dir].iter().find_map(|folder| std::fs::read(folder.join(name)).ok());
        found.map_or(Ok(()), |bytes| self.put(name, bytes))
    }

    /// Writes a file in git's folder.
    pub(super) fn put(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        layout::replace_within(&self.git_files, name.as_ref(), content.as_ref())
    }

    /// Reads a small file in git's folder. A missing file is read as empty.
    pub(super) fn read(&self, name: &str) -> String {
        let file = self.git_files.open_with(name, &crate::os::nonblocking_read());
        file.and_then(|file| io::read_to_string(io::Read::take(file, 256 << 20))).unwrap_or_default()
    }
}

impl SourceRepo {
    /// Returns a hash that changes with all that a new borrowed repository would get, but for the refs.
    pub(crate) async fn fingerprint_of_settings(&self) -> Result<String> {
        let mut hash = Sha256::new_with_prefix(settings::carried(settings::list(self).await?));
        for folder in [&self.git_dir, &self.common_dir] {
            for name in CARRIED_FILES.iter().chain(&["info/exclude"]) {
                hash.update(std::fs::read(folder.join(name)).unwrap_or_default());
                hash.update([0]);
            }
        }
        Ok(hex::encode(hash.finalize()))
    }
}

fn alternates(source: &SourceRepo) -> String {
    format!("{}\n", source.common_dir.join("objects").display())
}

/// Returns lines in the syntax of `.gitignore` that each match exactly one path. `prefix` is `!` to take an exclusion
/// back.
pub(super) fn patterns(prefix: &str, paths: &[PathBuf]) -> Vec<u8> {
    let mut lines = Vec::new();
    for path in paths.iter().map(|path| path.as_os_str().as_encoded_bytes()).filter(|path| !path.contains(&b'\n')) {
        lines.extend(prefix.bytes().chain([b'/']));
        for byte in path {
            lines.extend(b"\\*?[ ".contains(byte).then_some(b'\\').into_iter().chain([*byte]));
        }
        lines.push(b'\n');
    }
    lines
}
