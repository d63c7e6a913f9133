//! Moves a task's folder to a newer base: after its work has landed, when a landing sends it back, or to follow the
//! earlier tasks of its chain.
//!
//! A worker that merged the branch itself would keep commits that the owner has since removed, and would meet its own
//! landed work as a conflict. So tieline applies only the task's own change, and leaves any conflict in the folder.

use anyhow::Result;
use tieline_core::{EventBody, text};
use tieline_store::host::{Checkout, CommitRange, Rebase};

use super::{
    TaskWorkspace,
    history::{self, AppliedChange},
};
use crate::{git::name_list, layout::TaskFolder, policy::History, tasks::prompts};

impl TaskWorkspace {
    /// Moves the folder to a newer base, if the task is marked for that. It can be cut off anywhere and run again.
    pub async fn rebase_if_due(&self) -> Result<()> {
        let Some(rebase) = self.checkout().await?.rebase else { return Ok(()) };
        if !rebase.is_folder_saved {
            // Files that cannot be committed must not be replaced. The check then tells the worker what is wrong with
            // them.
            let is_saved = !self.has_uncommitted_work().await? || self.commit_work().await?.is_empty();
            let next = is_saved.then(|| Rebase { is_folder_saved: true, ..rebase.clone() });
            self.change_checkout(|checkout| checkout.rebase = next).await?;
            if !is_saved {
                return Ok(());
            }
        }

        let Checkout { branch, base, base_branch, tip, .. } = self.checkout().await?;
        let onto = match rebase.onto {
            Some(onto) if rebase.landed.is_none() => onto,
            merged_tip => self.start_again(base_branch.as_deref(), merged_tip).await?.commit,
        };
        let change = CommitRange { to: tip.unwrap_or(base.clone()), from: rebase.landed.unwrap_or(base) };
        let git = self.source.git.clone().with_identity().await?;
        let repo = self.repo(TaskFolder::Work)?;
        let was_cut_off = rebase.is_folder_saved;
        if was_cut_off {
            repo.reset_to(&self.source, &branch, &change.to).await?;
            repo.remove_leftovers(&self.source, &self.settled_setup_files(&repo).await?).await?;
        }
        let message = self.commit_message(&change.from, &change.to).await?;
        let mut conflicts = None;
        match history::apply(&git, History::Rebase, &change, &onto, &message).await? {
            AppliedChange::AlreadyThere => repo.reset_to(&self.source, &branch, &onto).await?,
            AppliedChange::Commits(commits) => {
                repo.reset_to(&self.source, &branch, &commits.write(&git, false).await?).await?
            }
            AppliedChange::Conflict(files) => {
                conflicts = Some(files);
                repo.reset_to(&self.source, &branch, &onto).await?;
                let as_one_commit = git.stand_in(&change.from, &change.to).await?;
                repo.git.ask(&["cherry-pick", "--no-commit", &as_one_commit]).await?;
            }
        }

        let is_base_from_upstream = self.is_from_upstream(base_branch.as_deref(), &onto).await?;
        let mut transaction = self.host.journal.edit(self.task).await?;
        transaction.emit(EventBody::step(format!("has been moved onto {}", text::head(&onto, 10)))).await?;
        if let Some(files) = conflicts.filter(|_| rebase.is_for_chain) {
            transaction.return_to_worker(prompts::conflict_in_chain(&files)).await?;
            transaction
                .emit(EventBody::step(format!("conflicts with the work that it builds on, in {}", name_list(&files))))
                .await?;
        }
        let moved = |checkout| Checkout { base: onto, is_base_from_upstream, rebase: None, ..checkout };
        transaction.record.checkout = transaction.record.checkout.take().map(moved);
        transaction.commit().await
    }

    /// Returns whether a task's new base is a commit that the owner's own branch has yet to get.
    pub async fn is_from_upstream(&self, base_branch: Option<&str>, base: &str) -> Result<bool> {
        // The work of the earlier tasks of a chain lands by itself, and never comes along.
        let is_stacked =
            self.host.journal.task(self.task).await?.chain.is_some_and(|chain| chain.base.as_deref() == Some(base));
        let Some(branch) = base_branch.filter(|_| !is_stacked) else { return Ok(false) };
        match self.source.git.tip(branch).await? {
            Some(tip) => Ok(!self.source.git.is_ancestor(base, &tip).await?),
            None => Ok(false),
        }
    }
}
