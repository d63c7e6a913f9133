//! Clears the folders of finished tasks.

use std::{fs::File, time::Duration};

use anyhow::Result;
use tieline_core::{Task, TaskId};
use tieline_store::host::{Checkout, CommitRange, TaskRecord};

use crate::{
    computer,
    git::name_list,
    host::Host,
    layout::{self, TaskFolder},
    tasks::{
        check,
        reminders::OpenShell,
        workspace::{self, TaskWorkspace, history},
    },
};

/// A task that just ended holds its lock while its worker stops.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

pub enum PruneOutcome {
    /// The work was merged, or there was none, so the branch went too.
    Removed,
    /// The folder went and the unmerged work stays on this branch.
    RemovedKeepingBranch(String),
    Kept(String),
}

/// Lists the finished tasks that still have a folder.
pub async fn prunable(host: &Host) -> Result<Vec<TaskId>> {
    check::forget_old_verdicts(host);
    let finished = host.store.finished_tasks().await?.into_iter().filter(|record| record.checkout.is_some());
    Ok(finished.map(|record| record.task.id).filter(|task| has_any_folder(host, *task)).collect())
}

pub(crate) fn has_any_folder(host: &Host, task: TaskId) -> bool {
    let is_there = |task_folder: &TaskFolder| host.layout.folder_in_home(task, *task_folder).symlink_metadata().is_ok();
    [TaskFolder::Work, TaskFolder::Check].iter().any(is_there)
}

/// Removes a finished task's folders. With `force`, unmerged work is no reason to keep a folder: the work is committed
/// first, and its branch stays.
pub async fn prune(host: &Host, task: TaskId, force: bool) -> Result<PruneOutcome> {
    let Some(_folder_lock) = lock_finished_task(host, task).await? else {
        return Ok(PruneOutcome::Kept("it is being worked on again".into()));
    };
    let as_judged = host.journal.task(task).await?.task;
    let workspace = TaskWorkspace::of_any_task(host, task).await?;
    if let Err(error) = workspace.notice_merge().await {
        tracing::warn!("cannot tell whether {task} has been merged: {error:#}");
    }
    let pruned = workspace.clear_folders(&as_judged, force).await?;
    if !matches!(pruned, PruneOutcome::Kept(_)) {
        forget_conversation(host, task).await?;
    }
    Ok(pruned)
}

/// Takes the lock on a task's folders, unless the task is being worked on or landed, or is open in the owner's shell.
pub(crate) async fn lock_finished_task(host: &Host, task: TaskId) -> Result<Option<File>> {
    let is_busy = async || {
        let task = host.journal.task(task).await?.task;
        let has_shell = host.store.document::<OpenShell>(&task.id.to_string()).await?.is_some();
        anyhow::Ok(has_shell || task.state.is_open() || task.work.is_some_and(|work| work.is_landing))
    };
    if is_busy().await? {
        return Ok(None);
    }
    let locking = tokio::time::timeout(LOCK_TIMEOUT, layout::lock(host.layout.task_file(task, "lock")));
    let folder_lock = locking.await.ok().transpose()?;
    Ok(if is_busy().await? { None } else { folder_lock })
}

/// Removes the last of a task's files. That includes the lock file, so the caller's lock ends here.
pub(crate) async fn forget_conversation(host: &Host, task: TaskId) -> Result<()> {
    host.layout.remove_conversation(task).await?;
    let _ = std::fs::remove_file(host.layout.task_file(task, "lock"));
    Ok(())
}

/// Whether a finished task has been reopened, or brought back from a discard, since it was `earlier`.
pub(super) fn is_back_in_use(earlier: &Task, now: &Task) -> bool {
    now.state.is_open() || (earlier.discarded.is_some() && now.discarded.is_none())
}

impl TaskWorkspace {
    /// Removes the task's folders, and its branch if that is merged. The caller holds the task's folder lock.
    /// `as_judged` is the task as the caller saw it. If it has come back into use since then, the folders stay.
    pub async fn clear_folders(&self, as_judged: &Task, force: bool) -> Result<PruneOutcome> {
        let host = &self.host;
        let task = self.task;
        self.move_old_task_over().await?;
        if self.has_folder(&self.checkout().await?)
            && let Some(reason) = self.reason_to_keep_folder(force).await?
        {
            return Ok(PruneOutcome::Kept(reason));
        }
        let record = host.journal.task(task).await?;
        let checkout = self.checkout().await?;
        let tip = self.source.git.tip(&checkout.branch).await?;
        let merged = match &tip {
            Some(tip) => self.is_merged(&record, &checkout, tip).await?,
            None => true,
        };
        if !merged && !force {
            return Ok(PruneOutcome::Kept("its work is not merged".into()));
        }

        computer::discard_computer(&host.system(), task).await?;
        // Sends do not wait for the folder lock, so the last look at the task and the decision are one transaction.
        let mut transaction = host.journal.edit(task).await?;
        if is_back_in_use(as_judged, &transaction.record.task) {
            return Ok(PruneOutcome::Kept("it is in use again".into()));
        }
        // This is recorded first, because a folder that is half removed must not pass for a worker's deletions.
        if let Some(checkout) = &mut transaction.record.checkout {
            checkout.is_ready = false;
        }
        transaction.record.task.folder = None;
        transaction.commit().await?;
        let _ = std::fs::remove_file(host.layout.task_file(task, check::STATE_FILE));
        for task_folder in [TaskFolder::Work, TaskFolder::Check] {
            host.layout.remove_task_folder(task, task_folder).await?;
        }
        let _ = std::fs::remove_file(host.layout.task_file(task, workspace::SETUP_FILES));
        let is_branch_gone = match &tip {
            Some(tip) => merged && self.delete_branch(&checkout.branch, tip).await?,
            None => true,
        };
        Ok(if is_branch_gone { PruneOutcome::Removed } else { PruneOutcome::RemovedKeepingBranch(checkout.branch) })
    }

    /// Deletes a branch. Returns false if the owner has it checked out, and fails if they have just moved it from
    /// `tip`.
    pub async fn delete_branch(&self, branch: &str, tip: &str) -> Result<bool> {
        let git = &self.source.git;
        if git.checked_out_at(branch).await?.is_some() {
            return Ok(false);
        }
        git.update_ref(&["-d", &format!("refs/heads/{branch}"), tip]).await.map(|()| true)
    }

    /// Returns why the folder has to stay, if it holds work that the owner's repository does not. With `force` that
    /// work is committed where it can be.
    async fn reason_to_keep_folder(&self, force: bool) -> Result<Option<String>> {
        self.mend_repository().await?;
        let repo = self.repo(TaskFolder::Work)?;
        let record = self.host.journal.task(self.task).await?;
        let aside = repo.work_left_aside().await?;
        let folder = repo.folder().display();
        if !aside.is_empty() {
            return Ok(Some(format!("it has work in {}. To discard that, remove {folder}", aside.join(" and "))));
        }
        let ended_at = record.first_ended_at.unwrap_or(record.task.updated);
        let mut edited = repo.private_files_written_since(&self.setup_files()?, ended_at).await?;
        edited.retain(|path| !check::is_build_output(path));
        if !edited.is_empty() {
            let names = name_list(&edited);
            return Ok(Some(format!(
                "files that are in no commit were written there after it had ended: {names}. To discard them, remove \
                 {folder}"
            )));
        }
        if !self.has_uncommitted_work().await? {
            return Ok(None);
        }
        if !force {
            return Ok(Some("it has uncommitted changes".into()));
        }
        let objection = self.commit_work().await?.into_iter().next();
        Ok(objection
            .map(|objection| format!("its work cannot be committed. {objection} To discard it, remove {folder}")))
    }

    /// Returns whether nothing is lost with the task's branch, which is at `tip`.
    async fn is_merged(&self, record: &TaskRecord, checkout: &Checkout, tip: &str) -> Result<bool> {
        let git = &self.source.git;
        let work = record.task.work.as_ref();
        if record.merged_by_pull_request() == Some(tip)
            || (tip == checkout.base && work.is_none_or(|work| work.landed.is_none()))
        {
            return Ok(true);
        }
        let base_tip = match &checkout.base_branch {
            Some(branch) => git.tip(branch).await?,
            None => None,
        };
        let base_tip = base_tip.as_deref().unwrap_or("HEAD");
        if let Some(landed) = record.landed.as_ref().filter(|landed| landed.work == tip)
            && git.is_ancestor(&landed.range.to, base_tip).await?
        {
            return Ok(true);
        }
        // A branch that the owner has rebased or reset is measured from where it now forks.
        let from = if git.is_ancestor(&checkout.base, tip).await? && tip != checkout.base {
            Some(checkout.base.clone())
        } else {
            git.ask(&["merge-base", base_tip, tip]).await?
        };
        match from {
            Some(from) => history::is_contained(git, &CommitRange { from, to: tip.into() }, base_tip).await,
            None => Ok(false),
        }
    }
}
