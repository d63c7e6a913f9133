//! Where a task lives on the machine: the owner's repository, and the task's two folders.

pub(super) mod collect;
mod diff_sides;
pub(super) mod egress_approval;
pub(super) mod folder;
pub(super) mod history;
pub(super) mod message;
mod owners_changes;
mod rebase;
pub(super) mod sandboxes;
pub(super) mod upgrade;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tieline_core::TaskId;
use tieline_store::host::Checkout;

use self::sandboxes::RepoSandbox;
use crate::{
    git::{BorrowedRepo, SetupFiles, SourceRepo},
    host::Host,
    layout::{self, TaskFolder},
    policy::Rules,
    sandbox::Sandbox,
};

pub(crate) const SETUP_FILES: &str = "setup.json";

pub(crate) struct TaskWorkspace {
    pub host: Host,
    pub task: TaskId,
    pub source: SourceRepo,
    pub rules: Rules,
    /// A machine that cannot make a sandbox can still show and tidy what needs none.
    pub(crate) repo_sandbox: Result<Option<RepoSandbox>>,
}

impl TaskWorkspace {
    pub async fn open(host: &Host, task: TaskId, repo: &Path, rules: Rules) -> Result<Self> {
        let source = host.source(repo).await?;
        Ok(Self { host: host.clone(), task, repo_sandbox: RepoSandbox::of(host, &source, &rules).await, source, rules })
    }

    /// Opens a workspace for tidying up, which is also done where work is no longer allowed.
    pub async fn of_any_task(host: &Host, task: TaskId) -> Result<Self> {
        let repo = PathBuf::from(host.journal.task(task).await?.task.repo);
        Self::open(host, task, &repo, host.policy()?.repos.remove(&repo).unwrap_or_default()).await
    }

    pub async fn checkout(&self) -> Result<Checkout> {
        self.host.journal.task(self.task).await?.checkout.context("the task has no branch yet")
    }

    pub async fn change_checkout(&self, change: impl FnOnce(&mut Checkout)) -> Result<()> {
        self.host.journal.update_task(self.task, |record| record.checkout.as_mut().map_or((), change)).await
    }

    pub fn folder(&self, task_folder: TaskFolder) -> PathBuf {
        self.host.layout.folder(self.task, task_folder)
    }

    /// Returns where the worker and the owner's commands run: the task's counterpart of the allowed folder.
    pub fn working_folder(&self, task_folder: TaskFolder) -> PathBuf {
        self.source.allowed_folder_in(&self.folder(task_folder))
    }

    pub fn make_folder(&self, task_folder: TaskFolder) -> Result<PathBuf> {
        self.host.layout.make_folder(self.task, task_folder, self.host.policy()?.folder.as_deref())
    }

    pub fn repo(&self, task_folder: TaskFolder) -> Result<BorrowedRepo> {
        self.repo_within(task_folder, self.sandbox_for_git(task_folder)?)
    }

    /// Opens the repository of one of the task's folders. Pass no sandbox only for a folder that no worker's code has
    /// touched.
    pub fn repo_within(&self, task_folder: TaskFolder, sandbox: Option<Sandbox>) -> Result<BorrowedRepo> {
        BorrowedRepo::open(
            &self.host.spawner,
            &self.folder(task_folder),
            &self.host.layout.git_dir(self.task, task_folder),
            sandbox,
        )
    }

    /// Reads the list of the setup's files. Without that list, a copied `.env` would pass for the worker's file.
    pub fn setup_files(&self) -> Result<SetupFiles> {
        let path = self.host.layout.task_file(self.task, SETUP_FILES);
        layout::load_json(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn save_setup_files(&self, files: &SetupFiles) -> Result<()> {
        layout::save_json(&self.host.layout.task_file(self.task, SETUP_FILES), files)
    }

    pub fn allow_command(&self) -> String {
        allow_command(&self.source.folder)
    }
}

/// Returns the start of the command by which the owner changes a repository's rules.
pub(crate) fn allow_command(repo: &Path) -> String {
    format!("tieline agent allow {}", shlex::try_quote(&repo.to_string_lossy()).unwrap_or("DIR".into()))
}
