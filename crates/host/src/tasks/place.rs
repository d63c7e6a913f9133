//! A task's place on the machine: the owner's repository, the task's two folders, and the sandbox around each.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tieline_core::TaskId;
use tieline_store::ledger::Checkout;

use crate::{
    Host,
    git::{BorrowedRepo, SetupFiles, Source},
    layout::{self, Folder},
    policy::{Mode, Rules},
    sandbox::{Access, Sandbox},
};

pub(super) const SETUP_FILES: &str = "setup.json";

pub(super) struct Place {
    pub host: Host,
    pub task: TaskId,
    pub source: Source,
    pub rules: Rules,
}

impl Place {
    pub async fn open(host: &Host, task: TaskId, repo: &Path, rules: Rules) -> Result<Self> {
        Ok(Self { host: host.clone(), task, source: host.source(repo).await?, rules })
    }

    /// For tidying up, which is also done where work is no longer allowed.
    pub async fn of_any_task(host: &Host, task: TaskId) -> Result<Self> {
        let repo = PathBuf::from(host.record(task).await?.task.repo);
        Self::open(host, task, &repo, host.policy()?.repos.remove(&repo).unwrap_or_default()).await
    }

    pub async fn checkout(&self) -> Result<Checkout> {
        self.host.record(self.task).await?.checkout.context("the task has no branch yet")
    }

    pub fn folder(&self, which: Folder) -> PathBuf {
        self.host.layout.folder(self.task, which)
    }

    /// Where the worker and the owner's commands run: the task's counterpart of the allowed folder.
    pub fn working_folder(&self, which: Folder) -> PathBuf {
        self.folder(which).join(&self.source.subfolder).components().collect()
    }

    pub fn make_folder(&self, which: Folder) -> Result<PathBuf> {
        self.host.layout.make_folder(self.task, which, self.host.policy()?.folder.as_deref())
    }

    /// The sandbox for git, the setup and the check.
    pub fn sandbox(&self, which: Folder) -> Result<Option<Sandbox>> {
        self.sandbox_with(which, true, &[])
    }

    pub fn workers_sandbox(&self, agent_folders: &[PathBuf]) -> Result<Option<Sandbox>> {
        self.sandbox_with(Folder::Work, self.rules.mode() != Mode::Plan, agent_folders)
    }

    fn sandbox_with(
        &self,
        folder: Folder,
        may_change_files: bool,
        agent_folders: &[PathBuf],
    ) -> Result<Option<Sandbox>> {
        let owners_folders = &[self.source.git.folder.as_path(), &self.source.common_dir];
        self.host
            .sandbox(&Access { task: self.task, folder, may_change_files, owners_folders, agent_folders }, &self.rules)
    }

    pub fn repo(&self, which: Folder) -> Result<BorrowedRepo> {
        self.repo_within(which, self.sandbox(which)?)
    }

    /// With no sandbox, this is only for a folder that no worker's code has touched.
    pub fn repo_within(&self, which: Folder, sandbox: Option<Sandbox>) -> Result<BorrowedRepo> {
        BorrowedRepo::open(
            &self.host.spawner,
            &self.folder(which),
            &self.host.layout.git_dir(self.task, which),
            sandbox,
        )
    }

    /// Without this list, a copied `.env` would pass for the worker's file.
    pub fn setup_files(&self) -> Result<SetupFiles> {
        let path = self.host.layout.task_file(self.task, SETUP_FILES);
        layout::load_json(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn save_setup_files(&self, files: &SetupFiles) -> Result<()> {
        layout::save_json(&self.host.layout.task_file(self.task, SETUP_FILES), files)
    }

    /// The start of the command by which the owner changes this repository's rules.
    pub fn allow_command(&self) -> String {
        let folder = self.source.folder.to_string_lossy();
        format!("tieline agent allow {}", shlex::try_quote(&folder).unwrap_or("DIR".into()))
    }
}
