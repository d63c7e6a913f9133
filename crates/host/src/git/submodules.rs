//! A borrowed repository's submodules, which in turn borrow from the owner's copies.
//!
//! Borrowing needs no network or sign-in, and finds commits that were never pushed.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};

use super::{BorrowedRepo, Git, Head, SourceRepo, changes::GITLINK_MODE, command::IGNORE_DIRTY_SUBMODULES};

/// This file in a submodule's git folder holds the commit that tieline checked out there.
const CHECKED_OUT: &str = "tieline-checked-out";

pub(super) struct Submodule {
    name: String,
    pub path: PathBuf,
    /// The commit that the index names.
    pub commit: String,
}

impl BorrowedRepo {
    /// Returns the submodules that both `.gitmodules` and the index have.
    pub(super) async fn submodules(&self) -> Result<Vec<Submodule>> {
        self.submodules_in(&self.git).await
    }

    /// Returns the submodules that both `.gitmodules` and the index of `git` have.
    pub(super) async fn submodules_in(&self, git: &Git) -> Result<Vec<Submodule>> {
        if !self.files.is_file(".gitmodules") {
            return Ok(Vec::new());
        }
        let is_plain = |path: &str| Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        let listing = ["config", "--file", ".gitmodules", "--null", "--get-regexp", r"^submodule\..*\.path$"];
        // A `.gitmodules` that cannot be read, as in the middle of a conflict, names no submodules.
        let listed = self.git.ask(&listing).await.ok().flatten().unwrap_or_default();
        let mut found = Vec::new();
        for (key, path) in listed.split('\0').filter_map(|entry| entry.split_once('\n')) {
            let name = &key["submodule.".len()..key.len() - ".path".len()];
            if is_plain(name)
                && is_plain(path)
                && let [GITLINK_MODE, commit, ..] =
                    git.run(&["ls-files", "--stage", "--", path]).await?.split(' ').collect::<Vec<_>>()[..]
            {
                found.push(Submodule { name: name.into(), path: path.into(), commit: commit.into() });
            }
        }
        Ok(found)
    }

    /// Opens the submodule's repository, if it has a git folder in this one's.
    pub(super) fn submodule_repo(&self, submodule: &Submodule) -> Option<Self> {
        let modules = Path::new("modules").join(&submodule.name);
        let git_dir = self.git_dir.join(&modules);
        Some(Self {
            git: self.git.at(self.folder().join(&submodule.path)).with_git_dir(&git_dir),
            git_dir,
            spawner: self.spawner.clone(),
            files: self.files.open_dir(&submodule.path).ok()?,
            git_files: self.git_files.open_dir(modules).ok()?,
        })
    }

    /// Checks out the submodules. Returns what is wrong with each submodule that could not be checked out.
    pub(super) async fn check_out_submodules(&self, source: &SourceRepo) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        // A submodule outside a sparse checkout has no folder.
        for submodule in self.submodules().await?.into_iter().filter(|submodule| self.files.is_dir(&submodule.path)) {
            let Submodule { path, commit, name } = &submodule;
            let has_the_commit =
                async |copy: &SourceRepo| copy.git.commit_of(commit).await.is_ok_and(|found| found.is_some());
            match source.submodule(&self.spawner, path).await {
                Some(copy) if has_the_commit(&copy).await => {
                    self.git_files.create_dir_all(Path::new("modules").join(name))?;
                    let repo = self.submodule_repo(&submodule).context("a submodule's folder is gone")?;
                    let is_new = !repo.git_files.exists("HEAD");
                    if is_new {
                        repo.create(&copy, Head::Detached(commit)).await?;
                    }
                    problems.extend(Box::pin(repo.check_out(&copy, (!is_new).then_some(commit))).await?);
                }
                _ => {
                    let update = ["submodule", "update", "--init", "--recursive", "--force", "--"].map(Path::new);
                    if let Err(error) = self.git.run(&[&update[..], &[path]].concat()).await {
                        problems.push(format!("{}: {error}", path.display()));
                    }
                }
            }
            self.submodule_repo(&submodule).map(|repo| repo.put(CHECKED_OUT, commit)).transpose()?;
        }
        Ok(problems)
    }

    /// Whether a submodule is still on the commit that tieline checked out. If the index then names another commit,
    /// that commit came from a merge, and staging the submodule would undo it.
    pub(super) fn is_as_checked_out(&self, submodule: &Submodule) -> bool {
        self.submodule_repo(submodule).is_some_and(|repo| repo.read("HEAD").trim() == repo.read(CHECKED_OUT))
    }

    /// Returns the changed and new files in all submodules, however deep, which no commit of this repository can hold.
    pub(super) async fn changes_in_submodules(&self) -> Result<Vec<PathBuf>> {
        let mut changed = Vec::new();
        for submodule in self.submodules().await? {
            let inside = match self.submodule_repo(&submodule).filter(|repo| repo.files.exists(".git")) {
                Some(repo) => {
                    let status = [
                        "status",
                        "--porcelain",
                        "-z",
                        "--no-renames",
                        "--untracked-files=normal",
                        IGNORE_DIRTY_SUBMODULES,
                    ];
                    let lines = repo.git.paths(&status).await?;
                    let own =
                        lines.iter().map(|line| crate::os::path_from_bytes(&line.as_os_str().as_encoded_bytes()[3..]));
                    own.chain(Box::pin(repo.changes_in_submodules()).await?).collect()
                }
                None if self.files.exists(submodule.path.join(".git")) => Vec::new(),
                // Git says nothing of files that are put where a submodule is not checked out.
                None => {
                    let entries = self.files.read_dir(&submodule.path).into_iter().flatten().flatten();
                    entries.map(|entry| entry.file_name().into()).collect()
                }
            };
            changed.extend(inside.iter().map(|path| submodule.path.join(path)));
        }
        Ok(changed)
    }

    /// Whether the commit that the index names for a submodule exists anywhere but in this repository.
    pub(super) async fn is_published(&self, source: &SourceRepo, submodule: &Submodule) -> Result<bool> {
        if let Some(copy) = source.submodule(&self.spawner, &submodule.path).await
            && copy.git.commit_of(&submodule.commit).await?.is_some()
        {
            return Ok(true);
        }
        let in_folder = || self.git.at(self.folder().join(&submodule.path));
        let git = self.submodule_repo(submodule).map_or_else(in_folder, |repo| repo.git);
        // A commit that the submodule does not have came with a merge, and was not made here.
        let own = ["rev-list", "--max-count=1", "--ignore-missing", &submodule.commit, "--not", "--remotes"];
        Ok(git.run(&own).await?.is_empty())
    }
}
