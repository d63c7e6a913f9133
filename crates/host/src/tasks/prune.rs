//! Clears the folders of finished tasks.

use std::time::Duration;

use anyhow::Result;
use tieline_core::TaskId;
use tieline_store::ledger::Checkout;

use super::{
    check,
    confinement::AGENT_FOLDERS,
    place::{self, Place},
};
use crate::{
    Host,
    git::Git,
    layout::{self, Folder},
};

/// A task that just ended holds its lock while its worker stops.
const PATIENCE: Duration = Duration::from_secs(10);

pub enum Pruned {
    /// The work was merged, or there was none, so the branch went too.
    Removed,
    /// The folder went and the unmerged work stays on this branch.
    RemovedKeepingBranch(String),
    Kept(String),
}

impl Host {
    /// The finished tasks that still have a folder.
    pub async fn prunable(&self) -> Result<Vec<TaskId>> {
        self.forget_old_verdicts();
        let finished = self.ledger.finished_tasks().await?.into_iter().filter(|record| record.checkout.is_some());
        let has_folder = |task: &TaskId| self.layout.folder_in_home(*task, Folder::Work).symlink_metadata().is_ok();
        Ok(finished.map(|record| record.task.id).filter(has_folder).collect())
    }

    /// With `force`, unmerged work is no reason to keep a folder. It is committed first and its branch stays.
    pub async fn prune(&self, task: TaskId, force: bool) -> Result<Pruned> {
        let locking = tokio::time::timeout(PATIENCE, layout::lock(self.layout.task_file(task, "lock")));
        let (lock, record) = (locking.await.ok().transpose()?, self.record(task).await?);
        if lock.is_none() || record.task.state.is_open() {
            return Ok(Pruned::Kept("it is being worked on again".into()));
        }
        let place = Place::of_any_task(self, task).await?;
        place.move_old_task_over().await?;
        if place.checkout().await?.is_ready
            && place.folder(Folder::Work).exists()
            && let Some(reason) = place.secure_work(force).await?
        {
            return Ok(Pruned::Kept(reason));
        }
        let (git, checkout) = (&place.source.git, place.checkout().await?);
        let tip = git.tip(&checkout.branch).await?;
        let has_landed = record.task.work.is_some_and(|work| work.landed.is_some());
        let merged = match &tip {
            Some(tip) => (*tip == checkout.base && !has_landed) || is_merged(git, &checkout, tip).await?,
            None => true,
        };
        if !merged && !force {
            return Ok(Pruned::Kept("its work is not merged".into()));
        }

        self.discard_computer(task).await?;
        // Recorded first: a folder that is half removed must not pass for a worker's deletions.
        self.amend(task, |record| record.checkout.iter_mut().for_each(|checkout| checkout.is_ready = false)).await?;
        let _ = std::fs::remove_file(self.layout.task_file(task, check::STATE_FILE));
        for which in [Folder::Check, Folder::Work] {
            self.layout.remove_task_folder(task, which).await?;
        }
        let agent_folders = self.layout.task_file(task, AGENT_FOLDERS);
        if agent_folders.exists() {
            layout::remove_folder(&agent_folders).await?;
        }
        if merged && tip.is_some() {
            git.run(&["branch", "--delete", "--force", &checkout.branch]).await?;
        }
        // The lock last, since with its file it is given up.
        for extension in [place::SETUP_FILES, "lock"] {
            let _ = std::fs::remove_file(self.layout.task_file(task, extension));
        }
        Ok(if merged { Pruned::Removed } else { Pruned::RemovedKeepingBranch(checkout.branch) })
    }
}

impl Place {
    /// Returns why the folder has to stay, if it holds work that the owner's repository does not. With `force` that work
    /// is committed where it can be.
    async fn secure_work(&self, force: bool) -> Result<Option<String>> {
        self.mend_repository().await?;
        let (repo, checkout) = (self.repo(Folder::Work)?, self.checkout().await?);
        let aside = repo.work_left_aside().await?;
        let folder = repo.folder().display();
        if !aside.is_empty() {
            return Ok(Some(format!("it has work in {}. To discard that, remove {folder}", aside.join(" and "))));
        }
        let staged = repo.stage(&self.settled_setup_files(&repo).await?).await?;
        let tip = checkout.tip.unwrap_or(checkout.base);
        if staged.objections.is_empty() && staged.git.changes(&["diff-index", "--cached", &tip]).await?.is_empty() {
            return Ok(None);
        }
        if !force {
            return Ok(Some("it has uncommitted changes".into()));
        }
        let objection = self.commit_work().await?.into_iter().next();
        Ok(objection
            .map(|objection| format!("its work cannot be committed. {objection} To discard it, remove {folder}")))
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
