//! Makes a task's branch and worktree, and gets them ready to run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tieline_core::{Kind, TaskId, text};
use tieline_store::ledger::Checkout;

use super::{command::Git, furniture::Furniture, include};
use crate::{Host, layout};

/// What a folder that the owner wants to allow turned out to be.
pub struct Inspection {
    /// Its real path.
    pub root: PathBuf,
    pub has_commits: bool,
}

/// A worktree that has its files, and has yet to be set up.
pub(crate) struct Fresh {
    pub checkout: Checkout,
    /// Whether it holds only the owner's own commit, and nothing that a worker wrote.
    pub is_untouched: bool,
    copied: Vec<PathBuf>,
}

impl Host {
    /// Checks that `folder` is the top of a git repository.
    pub async fn inspect(&self, folder: &Path) -> Result<Inspection> {
        let shown = folder.display();
        let root = folder.canonicalize().ok().filter(|root| root.is_dir());
        let root = root.with_context(|| format!("{shown} is not a folder; give the path of a git repository"))?;
        ensure!(root.to_str().is_some(), "the path {shown} is not UTF-8; rename the folder");
        ensure!(which::which("git").is_ok(), "git is not installed, or not on PATH; install it");
        let git = self.git(&root);
        let top = git.run(&["rev-parse", "--show-toplevel"]).await;
        let top = top.with_context(|| format!("{shown} is not a git repository; run `git init` in it, and commit"))?;
        ensure!(Path::new(&top) == root, "{shown} is inside the repository {top}; allow that folder instead");
        Ok(Inspection { has_commits: git.commit_of("HEAD").await?.is_some(), root })
    }

    /// Whether git knows whose commits these are.
    pub async fn has_git_identity(&self, repo: &Path) -> Result<bool> {
        self.git(repo).has_identity().await
    }

    /// Makes a worktree for the task, unless it has one. Until [`Self::move_in`], it is made again from nothing.
    pub(crate) async fn check_out(&self, task: TaskId) -> Result<Option<Fresh>> {
        let record = self.record(task).await?;
        let folder = self.layout.worktree(task);
        if let Some(git_dir) = record.checkout.as_ref().and_then(|checkout| checkout.git_dir.as_ref())
            && folder.exists()
        {
            // Nothing of this task is running, so a lock can only be left from a crash.
            let _ = tokio::fs::remove_file(git_dir.join("index.lock")).await;
            return Ok(None);
        }

        let Inspection { root, has_commits } = self.inspect(Path::new(&record.task.repo)).await?;
        ensure!(
            has_commits,
            "{} has no commits, so there is nothing to branch from; make a first commit",
            root.display()
        );
        let repo = self.git(&root);
        let mut checkout = match record.checkout {
            Some(checkout) => Checkout { git_dir: None, ..checkout },
            None => {
                ensure!(!folder.exists(), "{} is left from another ledger; move it away", folder.display());
                plan(&repo, task).await?
            }
        };
        let tip = repo.tip(&checkout.branch).await?;
        let (is_new, is_untouched) = (tip.is_none(), tip.is_none_or(|tip| tip == checkout.base));
        if is_new {
            (checkout.base, checkout.base_branch) = (repo.run(&["rev-parse", "HEAD"]).await?, repo.branch().await?);
        }
        let dirty = is_new && repo.is_dirty().await?;

        let mut entry = self.entry(task).await?;
        if dirty && entry.record.checkout.is_none() {
            let warning = "starts from the last commit: the checkout's uncommitted changes are not part of it. \
                           Commit them first if a task needs them.";
            entry.emit(Kind::Notice, warning).await?;
        }
        entry.record.task.branch = Some(checkout.branch.clone());
        entry.record.checkout = Some(checkout.clone());
        entry.emit(Kind::Step, format!("is getting a worktree on the branch {}", checkout.branch)).await?;
        entry.commit().await?;

        let git_dir = self.add_worktree(&repo, &checkout, &folder, is_new).await?;
        let git = self.worktree_git(task, &git_dir);
        git.run(&["reset", "--hard", "--quiet"]).await?;
        self.add_submodules(&root, &folder).await.context("cannot check out the submodules")?;
        let included = include::copy(&repo, &folder).await?;
        if !included.skipped.is_empty() {
            let names = text::shorten(&included.skipped.join(", "), 1000).into_owned();
            self.note(
                task,
                Kind::Notice,
                format!("goes without these links, which lead out of the repository: {names}"),
            )
            .await?;
        }
        Ok(Some(Fresh {
            checkout: Checkout { git_dir: Some(git_dir), ..checkout },
            is_untouched,
            copied: included.copied,
        }))
    }

    /// Records that a worktree is set up, and ready for a worker.
    pub(crate) async fn move_in(&self, task: TaskId, Fresh { checkout, copied, .. }: Fresh) -> Result<()> {
        let git = self.worktree_git(task, checkout.git_dir.as_ref().expect("a fresh worktree has one"));
        Furniture::of_new_worktree(&git, copied).await?.save(&self.layout, task)?;
        self.amend(task, |record| record.checkout = Some(checkout)).await
    }

    /// Returns git's folder for the new worktree.
    async fn add_worktree(&self, repo: &Git, checkout: &Checkout, folder: &Path, is_new: bool) -> Result<PathBuf> {
        let Checkout { branch, base, .. } = checkout;
        // Whatever is there is from an attempt that never reached a worker.
        if folder.exists() {
            layout::remove_folder(folder).await?;
        }
        // Git reads every worktree's files as it adds one, and fails on one that is half made.
        let _turn = layout::lock(self.layout.run_file("worktrees.lock")).await?;
        if is_new {
            repo.run(&["branch", "--no-track", branch, base]).await?;
        } else if let Some(other) = repo.checked_out_at(branch).await?.filter(|other| other.exists()) {
            bail!("the branch {branch} is checked out in {}; switch that to another branch", other.display());
        }
        // Forcing twice takes over an entry that git still has for this path.
        let add = ["worktree", "add", "--quiet", "--force", "--force", "--no-checkout"].map(std::ffi::OsStr::new);
        repo.run(&[&add[..], &[folder.as_ref(), branch.as_ref()]].concat()).await?;
        Ok(self.git(folder).run(&["rev-parse", "--absolute-git-dir"]).await?.into())
    }

    /// Checks out submodules from the owner's own copies where there are any, which needs no network or sign-in and
    /// finds commits that were never pushed.
    async fn add_submodules(&self, source: &Path, folder: &Path) -> Result<()> {
        if !folder.join(".gitmodules").is_file() {
            return Ok(());
        }
        let git = self.git(folder);
        let listed =
            git.ask(&["config", "--file", ".gitmodules", "--null", "--get-regexp", r"^submodule\..*\.path$"]).await?;
        for (key, path) in listed.iter().flat_map(|list| list.split('\0')).filter_map(|entry| entry.split_once('\n')) {
            if !git.run(&["ls-files", "--stage", "--", path]).await?.starts_with("160000") {
                continue;
            }
            let (section, copy) = (key.trim_end_matches(".path"), source.join(path));
            if copy.join(".git").exists() {
                let local = (git.clone().with_setting("protocol.file.allow=always".into()))
                    .with_setting(format!("{section}.url={}", copy.display()))
                    .with_setting(format!("{section}.active=true"));
                local.run(&["submodule", "update", "--", path]).await?;
                Box::pin(self.add_submodules(&copy, &folder.join(path))).await?;
            } else {
                git.run(&["submodule", "update", "--init", "--recursive", "--", path]).await?;
            }
        }
        Ok(())
    }
}

/// Picks a branch name that is free: another home, or an earlier ledger, may have numbered tasks in this repository.
async fn plan(repo: &Git, task: TaskId) -> Result<Checkout> {
    let prefix = if repo.tip("tieline").await?.is_some() { "tieline-" } else { "tieline/" };
    let mut branch = format!("{prefix}{task}");
    for attempt in 2.. {
        if repo.tip(&branch).await?.is_none() {
            break;
        }
        branch = format!("{prefix}{task}-{attempt}");
    }
    Ok(Checkout { branch, base: String::new(), base_branch: None, git_dir: None })
}
