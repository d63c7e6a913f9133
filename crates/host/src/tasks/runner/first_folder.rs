//! Gives a new task its folder and its worker, as quickly as they can be had.

use anyhow::Result;
use tieline_core::EventBody;
use tieline_store::host::TaskRecord;
use tokio_util::sync::CancellationToken;

use super::Runner;
use crate::{
    layout::TaskFolder,
    policy::{PermissionMode, Policy, Rules},
    tasks::{
        ready::{self, ReadyFolder},
        workspace::{
            TaskWorkspace,
            folder::{BranchToCheckOut, NewFolder},
        },
    },
};

/// Whether a task has never had a folder, and is to get the usual kind: on the owner's own commit, and set up outside
/// any computer.
pub(super) fn is_due(record: &TaskRecord, rules: &Rules) -> bool {
    record.checkout.is_none()
        && record.session.is_none()
        && !record.is_base_untrusted
        && rules.computer().is_none()
        && rules.mode() != PermissionMode::Plan
}

impl Runner {
    /// Takes a ready folder if one fits, and otherwise makes one while the worker starts. If this is cut off, the task
    /// gets its next folder as any other does.
    pub(super) async fn make_first_folder(&mut self, workspace: &TaskWorkspace, policy: &Policy) -> Result<NewFolder> {
        let repo_use = self.resources.ready_folders.begin_use(&workspace.source.folder, self.task, &policy.limits);
        let (branch, mut ready) =
            tokio::try_join!(workspace.make_branch(), Box::pin(self.find_folder(workspace, policy)))?;
        branch.start.iter().for_each(|start| repo_use.record_start(start));
        self.repo_use = Some(repo_use);

        if let Some(folder) = &mut ready
            && !Box::pin(folder.move_to(&branch.commit)).await
            && ready.take().is_some_and(|outdated| outdated.setup_run.is_some())
        {
            self.pass_over_ready_folder("the setup may do something else on the task's commit").await?;
        }
        let has_files = ready.is_some();
        if let Some(mut ready) = ready {
            self.adopt(workspace, &branch, &mut ready).await?;
            if ready.setup_run.is_some() {
                let name = self.choose_worker(policy, workspace).await?;
                self.started_worker = ready.give_worker_to(workspace, &name).await;
                return Ok(branch.new_folder);
            }
        } else {
            workspace.make_repository(&branch).await?;
            std::fs::create_dir_all(workspace.working_folder(TaskFolder::Work))?;
        }
        let setup_has_ended = CancellationToken::new();
        let filling = async {
            if !has_files {
                workspace.fill_folder(branch.new_folder).await?;
            }
            self.set_up(workspace, Some(branch.new_folder), setup_has_ended.clone()).await
        };
        // The folder is finished even if the worker cannot start.
        let starting = async { Ok(self.start_worker_beside_setup(policy, workspace, &setup_has_ended).await) };
        let ((), started) = tokio::try_join!(Box::pin(filling), Box::pin(starting))?;
        self.started_worker = started?;
        if self.started_worker.is_none() {
            self.stop_worker().await;
        }
        Ok(branch.new_folder)
    }

    pub(crate) fn record_first_response(&self) {
        self.has_responded.cancel();
        if let Some(repo_use) = &self.repo_use {
            repo_use.record_first_response();
        }
    }

    /// Returns a ready folder. With none, the owner's commit is checked out while its upstream is being fetched.
    async fn find_folder(&self, workspace: &TaskWorkspace, policy: &Policy) -> Result<Option<ReadyFolder>> {
        let TaskWorkspace { host, source, rules, .. } = workspace;
        let pool = &self.resources.ready_folders;
        if let Some(ready) = pool.take(workspace, TaskFolder::Work).await? {
            if ready.meets(&ready::conditions_of(host, source, rules).await?).await {
                return Ok(Some(ready));
            }
            self.pass_over_ready_folder("the files, tags or settings that went into it have changed").await?;
        }
        if policy.limits.ready_folders() > 0
            && let Some(branch) = source.git.branch().await?
            && source.upstream_of(&branch).await?.is_some()
            && let Some(commit) = source.git.tip(&branch).await?
        {
            // Whatever goes wrong here is met again, and reported, by the checkout that follows.
            return Ok(pool.check_out_ahead(workspace, &commit).await.ok());
        }
        Ok(None)
    }

    async fn pass_over_ready_folder(&self, why: &str) -> Result<()> {
        let words = format!("does not take the folder that was set up in advance, because {why}");
        self.host.journal.add_event(self.task, EventBody::step(words)).await
    }

    async fn adopt(&self, workspace: &TaskWorkspace, branch: &BranchToCheckOut, ready: &mut ReadyFolder) -> Result<()> {
        workspace.save_setup_files(&ready.setup_files)?;
        ready.give_to(workspace, TaskFolder::Work).await?;
        let repo = workspace.repo_within(TaskFolder::Work, None)?;
        let base = branch.start.as_ref().and_then(|start| start.branch.as_deref());
        repo.start_branch(&workspace.source, &branch.name, &branch.commit, base).await?;
        branch.add_fetched_refs(&repo)?;
        let mut transaction = self.host.journal.edit(self.task).await?;
        if let Some(checkout) = transaction.record.checkout.as_mut().filter(|_| ready.setup_run.is_some()) {
            checkout.is_ready = true;
            transaction.emit(EventBody::step("takes a folder that was set up in advance")).await?;
        }
        for notice in &ready.notices {
            transaction.emit(EventBody::notice(notice)).await?;
        }
        transaction.commit().await
    }
}
