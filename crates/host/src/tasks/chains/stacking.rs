//! Gives a task the commit that has the earlier tasks' work, to start from or to move onto.

use anyhow::Result;
use tieline_core::{EventBody, TaskId, TaskTransition};
use tieline_store::host::{ChainPlace, CommitRange, Rebase};

use super::{
    following::{earlier_changes, say_why_it_waits},
    standing::is_stacked_on,
};
use crate::{
    git::{NewCommit, name_list},
    tasks::workspace::TaskWorkspace,
};

impl TaskWorkspace {
    /// Stores what the task's base is to be, if the earlier tasks have changed. Returns false if the task cannot start
    /// yet. A task that has started goes on from where it is until they have all completed.
    pub async fn stack_on_earlier_tasks(&self) -> Result<bool> {
        let mut transaction = self.host.journal.edit(self.task).await?;
        let changes = earlier_changes(&mut transaction).await?;
        let record = transaction.record.clone();
        let has_started = record.checkout.is_some();
        let (Some(changes), Some(chain)) = (changes, &record.chain) else {
            if !has_started {
                transaction.transition(TaskTransition::Interrupt)?;
            }
            return transaction.commit().await.map(|()| has_started);
        };
        let mut branch = chain.branch.clone();
        for task in &record.task.builds_on {
            let checkout = transaction.store.task(*task).await?.and_then(|earlier| earlier.checkout);
            branch = checkout.and_then(|checkout| checkout.base_branch).or(branch);
        }
        transaction.commit().await?;
        let is_moving = record.checkout.as_ref().is_some_and(|checkout| checkout.rebase.is_some());
        let is_on_landed_work = changes.is_empty()
            && record.checkout.as_ref().is_some_and(|checkout| chain.base.as_ref() == Some(&checkout.base));
        let is_current = is_stacked_on(&record, &changes) && !is_on_landed_work;
        if has_started && (is_current || is_moving) {
            return Ok(true);
        }

        let stacked = self.commit_with(&changes, chain, branch.as_deref()).await?;
        let mut transaction = self.host.journal.edit(self.task).await?;
        let base = match stacked {
            Ok(base) => base,
            Err(why) if has_started => anyhow::bail!("it {why}"),
            Err(why) => {
                say_why_it_waits(&mut transaction, why, true).await?;
                return transaction.commit().await.map(|()| false);
            }
        };
        let record = &mut *transaction.record;
        if let Some(checkout) = &mut record.checkout {
            let onto = base.clone();
            checkout.rebase = Some(Rebase { onto, is_for_chain: true, ..Rebase::default() });
        }
        // The owner has not run the earlier tasks' code, so its setup runs inside the sandbox.
        record.is_base_untrusted |= base.is_some();
        record.task.stop_waiting();
        let tasks: Vec<_> = changes.iter().map(|(task, _)| *task).collect();
        if let Some(chain) = &mut record.chain {
            chain.stacked_on = changes.into_iter().map(|(task, change)| (task, change.to)).collect();
            chain.base = base;
            chain.branch = branch;
        }
        if !tasks.is_empty() {
            transaction.emit(EventBody::step(format!("builds on the work of {}", TaskId::list(&tasks)))).await?;
        }
        transaction.commit().await.map(|()| true)
    }

    /// Returns a commit that has all the changes, if there are any, or else why there can be none.
    async fn commit_with(
        &self,
        changes: &[(TaskId, CommitRange)],
        chain: &ChainPlace,
        branch: Option<&str>,
    ) -> Result<Result<Option<String>, String>> {
        let Some((_, first)) = changes.first() else { return Ok(Ok(None)) };
        let git = self.source.git.clone().with_identity().await?;
        let mut top = match chain.has_landed_part {
            true => self.start_on_branch(branch, chain.merged_tip.clone()).await?.commit,
            false => first.from.clone(),
        };
        for (task, CommitRange { from, to }) in changes {
            // A task that started from a later commit of the branch may need that.
            if git.is_ancestor(&top, from).await? {
                top.clone_from(to);
                continue;
            }
            let mut merged = git.apply_change(from, to, &top).await?;
            let mut parent = top.clone();
            if let Some(fork) = git.ask(&["merge-base", &top, from]).await?.filter(|fork| fork != from)
                && let Some(tip) = git.tip(branch.unwrap_or_default()).await?
                && git.is_ancestor(from, &tip).await?
            {
                merged = git.apply_change(&fork, &top, to).await?;
                parent.clone_from(to);
            }
            if let Some(files) = merged.conflicts {
                return Ok(Err(format!(
                    "waits, because {task} conflicts with the other tasks that it builds on, in {}. Land those tasks, \
                     which has their workers resolve that",
                    name_list(&files)
                )));
            }
            top = git
                .write_commit(
                    &NewCommit::new(merged.tree, format!("Combine the work of {task} with that of earlier tasks")),
                    &[&parent],
                    false,
                )
                .await?;
        }
        Ok(Ok(Some(top)))
    }
}
