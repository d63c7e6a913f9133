//! One folder that is made before a task has it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, bail};
use serde_json::json;
use tieline_core::{Name, TaskId, text};
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    named_files::NamedFiles,
    worker::{self, ReadyWorker},
};
use crate::{
    git::{BorrowedRepo, ChangedPath, Head, Includes, SetupFiles, SetupRun, SourceRepo},
    host::Host,
    layout::{FolderPaths, ReadyName, TaskFolder},
    policy::Rules,
    process::ShellResult,
    tasks::{
        trial::TrialEgressApprover,
        worker_start::StartedWorker,
        workspace::{TaskWorkspace, allow_command, folder::fill_with_files, sandboxes::RepoSandbox},
    },
};

/// A change to one of these alters files, or what git makes of them, that the change itself does not name.
const GIT_RULE_FILES: [&str; 4] = [".gitattributes", ".gitignore", ".gitmodules", ".lfsconfig"];
/// Git compares files' times in whole seconds, and reads each file that is no older than the index.
const GIT_CLOCK_TICK: Duration = Duration::from_millis(1050);

/// Dropping this removes all of the folder that no task has been given.
pub(crate) struct ReadyFolder {
    /// Its spawner starts only this folder's programs.
    pub(super) host: Host,
    pub(super) source: SourceRepo,
    pub(super) rules: Rules,
    pub(super) paths: FolderPaths,
    pub(super) worker: Option<ReadyWorker>,
    pub commit: String,
    /// What the task's user should know, each worded to follow the task's id.
    pub notices: Vec<String>,
    /// Kept for a worker's folder.
    pub setup_files: SetupFiles,
    /// `None` until the folder is set up.
    pub setup_run: Option<SetupRun>,
    /// Whether anything but git and the setup has written in the folder.
    pub has_been_built: bool,
    /// The commit that was checked out first, which the setup ran on.
    first_commit: String,
    checked_out_at: Instant,
    conditions: String,
    named_files: NamedFiles,
    name: ReadyName,
    owner: Option<TaskId>,
    removals: TaskTracker,
}

/// Returns a key that changes with all that goes into a new folder, but for the commit.
pub(crate) async fn conditions_of(host: &Host, source: &SourceRepo, rules: &Rules) -> Result<String> {
    conditions_with(host, source, rules, &Includes::of(source).await?).await
}

async fn conditions_with(host: &Host, source: &SourceRepo, rules: &Rules, includes: &Includes) -> Result<String> {
    let settings = source.fingerprint_of_settings().await?;
    let place = host.policy()?.folder;
    Ok(json!([source.folder, source.common_dir, settings, rules.setup(), includes.fingerprint(), place]).to_string())
}

impl ReadyFolder {
    /// Makes a folder on one of the owner's own commits.
    pub(super) async fn check_out(
        host: &Host,
        removals: &TaskTracker,
        source: SourceRepo,
        rules: &Rules,
        commit: &str,
    ) -> Result<Self> {
        let includes = Includes::of(&source).await?;
        let conditions = conditions_with(host, &source, rules, &includes).await?;
        let (name, paths) = host.layout.make_ready_folder(host.policy()?.folder.as_deref())?;
        let mut folder = Self {
            host: host.with_own_tracker(),
            source,
            rules: rules.clone(),
            paths,
            worker: None,
            commit: commit.into(),
            notices: Vec::new(),
            setup_files: SetupFiles::default(),
            setup_run: None,
            has_been_built: false,
            first_commit: commit.into(),
            checked_out_at: Instant::now(),
            conditions,
            named_files: NamedFiles::default(),
            name,
            owner: None,
            removals: removals.clone(),
        };
        let repo = folder.repo_outside_sandbox()?;
        repo.create(&folder.source, Head::Detached(commit)).await?;
        (folder.setup_files, folder.notices) = fill_with_files(&repo, &folder.source, &includes).await?;
        folder.checked_out_at = Instant::now();
        Ok(folder)
    }

    /// Runs the setup, outside the sandbox as for any folder that holds only the owner's own commit.
    pub(super) async fn set_up(&mut self, which: TaskFolder) -> Result<()> {
        let repo = self.repo_outside_sandbox()?;
        let command = self.rules.setup();
        let keeps_account = which == TaskFolder::Work && command.is_some();
        if which == TaskFolder::Check {
            repo.set_excludes(&self.source, &[])?;
        } else if keeps_account && !repo.note_fresh_checkout() && !repo.prepare_for_setup(&self.setup_files).await? {
            bail!("it holds too many new files");
        }
        self.named_files = NamedFiles::of(command.unwrap_or_default());
        let working_folder = self.working_folder();
        let setup = command.map(|command| self.host.spawner.shell(command, &working_folder, self.rules.timeout()));
        let (run, result) = repo.observe_setup(&self.commit, true, setup).await?;
        if let Some(ShellResult { failure: Some(failure), output, .. }) = result {
            bail!("its setup {failure}. Its last output:\n{}", text::tail(output.trim_end(), 1000));
        }
        self.named_files.forget_changed();
        if keeps_account {
            repo.account_for_setup(&self.source, &mut self.setup_files).await?;
            repo.close_setup_account()?;
            self.setup_files.command = command.map(Into::into);
        }
        self.setup_run = Some(run);
        Ok(())
    }

    /// Does what saves disk space and later time, unless a task is already waiting.
    pub(super) async fn settle(&self, earlier_folder: Option<PathBuf>, is_taken: &CancellationToken) -> Result<()> {
        let repo = self.repo_outside_sandbox()?;
        let others = earlier_folder.into_iter().chain(self.source.checkout.clone()).collect();
        repo.share_blocks_with(others, is_taken.clone()).await?;
        let tick = tokio::time::sleep_until(self.checked_out_at + GIT_CLOCK_TICK);
        if is_taken.run_until_cancelled(tick).await.is_some() {
            repo.git.refresh_index().await?;
        }
        Ok(())
    }

    pub(super) fn working_folder(&self) -> PathBuf {
        self.source.allowed_folder_in(&self.paths.folder)
    }

    /// Its git may be used only before anything has run in the folder's sandbox.
    fn repo_outside_sandbox(&self) -> Result<BorrowedRepo> {
        BorrowedRepo::open(&self.host.spawner, &self.paths.folder, &self.paths.git_dir, None)
    }

    pub(super) fn egress_approver(&self) -> Arc<TrialEgressApprover> {
        TrialEgressApprover::new(&self.rules, allow_command(&self.source.folder))
    }

    pub(super) async fn sandbox(&self) -> Result<Option<RepoSandbox>> {
        RepoSandbox::of(&self.host, &self.source, &self.rules).await
    }

    /// Whether the folder was made under these conditions, and is still there.
    pub async fn meets(&self, conditions: &str) -> bool {
        let Ok(repo) = self.repo_outside_sandbox() else { return false };
        self.conditions == conditions
            && self.named_files.are_unchanged()
            && self.paths.folder.join(".git").is_file()
            && repo.exists()
            && (!self.depends_on_history() || repo.has_current_tags(&self.source).await.unwrap_or(false))
    }

    fn depends_on_history(&self) -> bool {
        self.rules.setup().is_some() && self.setup_run.as_ref().is_some_and(SetupRun::may_depend_on_history)
    }

    /// Whether a new folder on `commit` would differ from this one in nothing but the commits' own files.
    pub async fn can_serve(&self, commit: &str) -> bool {
        if self.depends_on_history() {
            return commit == self.first_commit;
        }
        let made = self.setup_run.iter().flat_map(|run| &run.made).map(Path::new);
        let changes_the_setup = |change: &ChangedPath| {
            let run = self.setup_run.as_ref().zip(self.rules.setup());
            run.is_some_and(|(run, command)| run.is_affected_by(change, command, &self.source.subfolder))
        };
        let matters = |change: &ChangedPath| {
            change.is_or_was_gitlink()
                || GIT_RULE_FILES.iter().any(|name| change.path.ends_with(name))
                || made.clone().any(|made| change.path.starts_with(made) || made.starts_with(&change.path))
                || changes_the_setup(change)
        };
        // The owner's git may have collected the first commit.
        self.source
            .git
            .changes_between(&self.first_commit, commit)
            .await
            .is_ok_and(|changes| !changes.iter().any(matters))
    }

    /// Brings the folder to another of the owner's commits. Returns false if that needs a new folder.
    pub async fn move_to(&mut self, commit: &str) -> bool {
        // Git refuses if a file is in the way, or if it would have to fetch one and may not.
        commit == self.commit
            || (self.can_serve(commit).await && self.switch_to(commit).await.is_ok() && self.working_folder().is_dir())
    }

    async fn switch_to(&mut self, commit: &str) -> Result<()> {
        let (changes, sandbox) =
            tokio::try_join!(self.source.git.changes_between(&self.commit, commit), self.sandbox())?;
        if changes.iter().any(|change| worker::may_be_read_at_start(&change.path)) {
            self.stop_worker().await;
        }
        let sandbox = sandbox.map(|sandbox| sandbox.for_git(&self.paths, self.egress_approver())).transpose()?;
        let repo = BorrowedRepo::open(&self.host.spawner, &self.paths.folder, &self.paths.git_dir, sandbox)?;
        repo.switch_untouched(&self.commit, commit).await?;
        self.commit = commit.into();
        Ok(())
    }

    pub(super) async fn stop_worker(&mut self) {
        self.worker = None;
        self.host.spawner.wait_for_children().await;
    }

    /// Makes this one of a task's folders.
    pub async fn give_to(&mut self, workspace: &TaskWorkspace, which: TaskFolder) -> Result<()> {
        let layout = &workspace.host.layout;
        layout.remove_task_folder(workspace.task, which).await?;
        layout.give_ready_folder(&self.name, workspace.task, which)?;
        self.owner = Some(workspace.task);
        workspace.host.spawner.adopt_children_of(&self.host.spawner);
        Ok(())
    }

    /// Gives the folder's task the worker that waits there, if that is the one that the task would start.
    pub async fn give_worker_to(&mut self, workspace: &TaskWorkspace, name: &Name) -> Option<StartedWorker> {
        if self.worker.as_ref().is_some_and(|worker| self.rules == workspace.rules && worker.suits(workspace, name))
            && workspace.host.layout.give_ready_conversation(&self.name, workspace.task)
        {
            tracing::debug!("{} has a worker that was started in advance", workspace.task);
            return self.worker.take().map(|worker| worker.assign_to(workspace));
        }
        self.stop_worker().await;
        None
    }
}

impl Drop for ReadyFolder {
    fn drop(&mut self) {
        let (host, name, owner) = (self.host.clone(), self.name.clone(), self.owner);
        self.removals.spawn(async move {
            if owner.is_none() {
                host.spawner.wait_for_children().await;
            }
            if let Err(error) = host.layout.remove_ready_folder(&name, owner).await {
                tracing::warn!("{error:#}");
            }
        });
    }
}
