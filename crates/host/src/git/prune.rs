//! Clears the worktrees of finished tasks.

use std::time::Duration;

use anyhow::{Context, Result};
use tieline_core::TaskId;
use tieline_store::ledger::Checkout;

use super::{
    command::Git,
    furniture::{self, Furniture},
};
use crate::{Host, layout};

/// A task that just ended holds its lock while its worker stops.
const PATIENCE: Duration = Duration::from_secs(10);

pub enum Pruned {
    /// The work was merged, or there was none, so the branch went too.
    Removed,
    /// The worktree went and the unmerged work stays on this branch.
    RemovedKeepingBranch(String),
    Kept(&'static str),
}

impl Host {
    /// The finished tasks that still have a worktree.
    pub async fn prunable(&self) -> Result<Vec<TaskId>> {
        let finished = self.ledger.finished_tasks().await?.into_iter().filter(|record| record.checkout.is_some());
        Ok(finished.map(|record| record.task.id).filter(|task| self.layout.worktree(*task).exists()).collect())
    }

    /// With `force`, unmerged work is no reason to keep a worktree. It is committed first and its branch stays.
    pub async fn prune(&self, task: TaskId, force: bool) -> Result<Pruned> {
        let locking = tokio::time::timeout(PATIENCE, layout::lock(self.layout.task_file(task, "lock")));
        let (lock, record) = (locking.await.ok().transpose()?, self.record(task).await?);
        if lock.is_none() || record.task.state.is_open() {
            return Ok(Pruned::Kept("it is being worked on again"));
        }
        let checkout = record.checkout.clone().context("it has no worktree")?;
        if let Some((_, git)) = self.worktree_of(&record) {
            let moved = git.branch().await?.as_ref() != Some(&checkout.branch);
            if moved || git.is_dirty().await? || !Furniture::load(&self.layout, task)?.new_work(&git).await?.is_empty()
            {
                if !force {
                    return Ok(Pruned::Kept("it has uncommitted changes"));
                }
                self.commit_work(task).await?;
            }
        }
        let repo = self.git(&record.task.repo);
        let tip = repo.tip(&checkout.branch).await?;
        let merged = match &tip {
            Some(tip) => is_merged(&repo, &checkout, tip).await?,
            None => true,
        };
        if !merged && !force {
            return Ok(Pruned::Kept("its work is not merged"));
        }

        self.discard_computer(task).await?;
        // Recorded first: a worktree that is half removed must not pass for a worker's deletions.
        self.amend(task, |record| record.checkout.iter_mut().for_each(|checkout| checkout.git_dir = None)).await?;
        let folder = self.layout.worktree(task);
        let _turn = layout::lock(self.layout.run_file("worktrees.lock")).await?;
        layout::remove_folder(&folder).await?;
        repo.run(&["worktree".as_ref(), "remove".as_ref(), "--force".as_ref(), folder.as_os_str()]).await?;
        if merged && tip.is_some() {
            repo.run(&["branch", "--delete", "--force", &checkout.branch]).await?;
        }
        // The lock last, since with its file it is given up.
        for extension in [furniture::EXTENSION, "lock"] {
            let _ = tokio::fs::remove_file(self.layout.task_file(task, extension)).await;
        }
        Ok(if merged { Pruned::Removed } else { Pruned::RemovedKeepingBranch(checkout.branch) })
    }
}

/// Whether the base branch has all of the work, be it by a merge, a rebase or a squash.
async fn is_merged(repo: &Git, checkout: &Checkout, tip: &str) -> Result<bool> {
    let base = match &checkout.base_branch {
        Some(branch) => repo.tip(branch).await?,
        None => None,
    };
    let base = base.as_deref().unwrap_or("HEAD");
    if repo.is_ancestor(tip, base).await? {
        return Ok(true);
    }
    Ok(repo.merge(base, tip).await? == Ok(repo.run(&["rev-parse", &format!("{base}^{{tree}}")]).await?))
}
