//! Notices that a task's work was merged without tieline: by hand, or by its pull request.

use anyhow::{Context, Result};
use tieline_core::{EventBody, LandedIn, LandingOutcome, PullRequest, PullRequestState, TaskState};
use tieline_store::host::{CommitRange, Pushed, TaskRecord};

use crate::{
    forge::{self, Forge},
    git::Remotes,
    journal::TaskTransaction,
    tasks::{
        endings,
        workspace::{TaskWorkspace, history},
    },
};

pub(crate) fn open_pull_request(record: &TaskRecord) -> Option<&PullRequest> {
    record.task.work.as_ref()?.pull_request.as_ref().filter(|pull_request| pull_request.state == PullRequestState::Open)
}

impl TaskWorkspace {
    /// Records any merge of the task's work. The caller holds the task's folder lock.
    pub async fn notice_merge(&self) -> Result<()> {
        self.notice_merge_by_hand().await?;
        self.notice_end_of_pull_request().await.map(drop)
    }

    pub(super) async fn notice_merge_by_hand(&self) -> Result<()> {
        let record = self.host.journal.task(self.task).await?;
        let git = &self.source.git;
        let work = record.task.work.as_ref().filter(|work| record.task.state == TaskState::Completed && work.files > 0);
        let (Some(work), Some(checkout)) = (work.filter(|work| work.landed_on().is_none()), &record.checkout) else {
            return Ok(());
        };
        let Some(branch) = &checkout.base_branch else { return Ok(()) };
        let Some(tip) = git.tip(branch).await? else { return Ok(()) };
        let change = CommitRange { from: checkout.base.clone(), to: work.commit.clone() };
        if history::is_contained(git, &change, &tip).await? {
            let mut transaction = self.host.journal.edit(self.task).await?;
            // A follow-up or a landing may have come meanwhile.
            if transaction.record.task.state == TaskState::Completed
                && transaction.record.task.work.as_ref() == Some(work)
            {
                endings::mark_landed(
                    &mut transaction,
                    &work.commit,
                    branch,
                    LandingOutcome::Merged { branch: branch.clone(), tip: None },
                )
                .await?;
                self.commit_as_chosen(transaction).await?;
            }
        }
        Ok(())
    }

    /// Records that the task's pull request was merged or closed. Returns its forge and remotes if it is still open.
    pub(super) async fn notice_end_of_pull_request(&self) -> Result<Option<(Box<dyn Forge>, Remotes)>> {
        let record = self.host.journal.task(self.task).await?;
        let (Some(PullRequest { url, .. }), Some(pushed)) = (open_pull_request(&record), &record.pushed) else {
            return Ok(None);
        };
        let remotes = self.source.remotes_for(self.source.git.clone(), &pushed.base_branch).await?;
        let forge = forge::find(&self.host.spawner, &remotes, &self.rules.forge.clone().unwrap_or_default()).await?;
        let forge = forge.with_context(|| format!("the forge of {url} does not answer"))?;
        let state = forge.state(url).await?;
        if state == PullRequestState::Open {
            return Ok(Some((forge, remotes)));
        }
        let merged_tip = if state == PullRequestState::Merged { Some(remotes.fetch_base().await?) } else { None };

        let mut transaction = self.host.journal.edit(self.task).await?;
        let Some(work) = transaction.record.task.work.as_mut() else { return Ok(None) };
        work.pull_request = Some(PullRequest { url: url.clone(), state, problem: None });
        work.landed.take_if(|landed| *landed == LandedIn::PullRequest { url: url.clone() });
        let is_current = work.commit == pushed.work;
        let is_in_review = work.landed.is_none();
        let task = self.task;
        transaction.record.pushed = Some(Pushed { is_merged: merged_tip.is_some(), ..pushed.clone() });
        if merged_tip.is_some() && is_current {
            let outcome = LandingOutcome::PullRequestMerged { branch: remotes.base_name(), url: url.clone() };
            endings::mark_landed(&mut transaction, &pushed.work, &pushed.base_branch, outcome).await?;
            if let Some(rebase) = transaction.record.checkout.as_mut().and_then(|checkout| checkout.rebase.as_mut()) {
                rebase.onto = merged_tip;
            }
        } else if merged_tip.is_some() {
            let words = format!(
                "has had its pull request {url} merged without its latest changes. `tieline land {task} --pr` opens \
                 another for those; to land them on your own branch, pull first"
            );
            transaction.emit(EventBody::notice(words)).await?;
        } else if is_in_review {
            transaction
                .emit(EventBody::notice(format!("is back in review, since its pull request {url} was closed unmerged")))
                .await?;
        }
        transaction.commit().await?;
        self.host.store.announce();
        Ok(None)
    }

    async fn commit_as_chosen(&self, transaction: TaskTransaction) -> Result<()> {
        endings::discard_other_attempts(&self.host, transaction).await?.commit().await?;
        self.host.store.announce();
        Ok(())
    }
}
