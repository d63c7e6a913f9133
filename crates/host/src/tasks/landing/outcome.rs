//! Records how an order has ended. The order's removal and all that follows from it are one transaction.

use anyhow::Result;
use tieline_core::{EventBody, LandedIn, LandingOutcome, PullRequest, PullRequestState, TaskState, TaskTransition};
use tieline_store::host::{CommitRange, LandedCommits, LetterBody, Rebase};

use super::order::{LandingKind, LandingOrder, Stage, close_order};
use crate::{
    Host,
    journal::Entry,
    tasks::{
        endings,
        shelves::{self, StateChange},
    },
};

pub(super) enum Outcome {
    /// These commits are now on the order's branch. With `None` it had the work already.
    Landed(Option<CommitRange>),
    /// `restored` is a new commit with the task's work, for a task whose branch went when it landed.
    Reverted {
        tip: String,
        restored: Option<String>,
    },
    PullRequest {
        url: String,
    },
    Pushed {
        remote: String,
        branch: String,
    },
    /// The task moves to the commit `onto`, and its worker gets `prompt`. It keeps the commit message that the owner agreed to.
    SentBack {
        why: LandingOutcome,
        onto: String,
        prompt: String,
        message: String,
    },
}

/// The context of an error after which something has changed, and which itself says what.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct PartlyDone(pub String);

impl Host {
    /// `None` if the order has been withdrawn.
    async fn entry_for_order(&self, order: &LandingOrder) -> Result<Option<Entry>> {
        let mut entry = self.entry(order.task).await?;
        let stored = entry.tx.kept::<LandingOrder>(&order.task.to_string()).await?;
        Ok(stored.is_some_and(|stored| stored.id == order.id).then_some(entry))
    }

    /// Returns false if the order has been withdrawn.
    pub(super) async fn enter_stage(&self, order: &LandingOrder, stage: Stage) -> Result<bool> {
        let Some(mut entry) = self.entry_for_order(order).await? else { return Ok(false) };
        // A follow-up cannot withdraw an order while its branch is being moved, so it does once that has come to nothing.
        if stage == Stage::Waiting && entry.record.task.state.is_open() {
            refuse(&mut entry, order, "it was reopened", "").await?;
        } else {
            entry.tx.keep(&LandingOrder { stage, ..order.clone() }).await?;
        }
        entry.commit().await?;
        self.store.announce();
        Ok(true)
    }

    /// An error of the ledger's own is passed on, and the order stays.
    pub(super) async fn end_order(&self, order: &LandingOrder, outcome: Result<Outcome>) -> Result<()> {
        let outcome = match outcome {
            Err(error) if error.is::<tieline_store::Error>() => return Err(error),
            outcome => outcome,
        };
        let Some(mut entry) = self.entry_for_order(order).await? else { return Ok(()) };
        let mut is_chosen = false;
        match outcome {
            Ok(outcome) => {
                is_chosen =
                    matches!(outcome, Outcome::Landed(_) | Outcome::PullRequest { .. } | Outcome::Pushed { .. });
                record(&mut entry, order, outcome).await?;
            }
            Err(error) => {
                let effect = if error.is::<PartlyDone>() { "" } else { ", and nothing was changed" };
                refuse(&mut entry, order, &self.masker.mask(&format!("{error:#}")), effect).await?;
            }
        }
        let tx = if is_chosen { endings::discard_other_attempts(self, entry).await? } else { entry.close().await? };
        tx.commit().await?;
        self.store.announce();
        Ok(())
    }
}

async fn refuse(entry: &mut Entry, order: &LandingOrder, reason: &str, effect: &str) -> Result<()> {
    let what = match order.kind {
        LandingKind::Branch => "did not land",
        LandingKind::PullRequest => "got no pull request",
        LandingKind::Undo => "was not reverted",
    };
    let words = format!("{what}{effect}: {reason}");
    close_order(entry, Err(format!("{} {words}", order.task))).await?;
    entry.emit(EventBody::notice(words)).await
}

async fn record(entry: &mut Entry, order: &LandingOrder, outcome: Outcome) -> Result<()> {
    let branch = order.branch.clone();
    let told = match &outcome {
        Outcome::Landed(range) => {
            LandingOutcome::Merged { branch: branch.clone(), tip: range.clone().map(|range| range.to) }
        }
        Outcome::Reverted { tip, .. } => LandingOutcome::Reverted { branch: branch.clone(), tip: tip.clone() },
        Outcome::PullRequest { url } => LandingOutcome::PullRequest { url: url.clone() },
        Outcome::Pushed { remote, branch } => LandingOutcome::Pushed { remote: remote.clone(), branch: branch.clone() },
        Outcome::SentBack { why, .. } => why.clone(),
    };
    close_order(entry, Ok(told.clone())).await?;
    match outcome {
        Outcome::Landed(range) => {
            if let Some(range) = range {
                entry.record.landed = Some(LandedCommits { branch: branch.clone(), range, work: order.commit.clone() });
                // The owner may have taken an earlier landing of the same work off the branch.
                entry.record.task.work.iter_mut().for_each(|work| work.landed = None);
            }
            return endings::mark_landed(entry, &order.commit, &branch, told).await;
        }
        Outcome::Reverted { restored, .. } => {
            return_to_review(entry, restored);
            entry.emit(EventBody::Landing { outcome: told }).await?;
            shelves::ask_for_upkeep(entry).await?;
        }
        Outcome::PullRequest { url } => {
            if let Some(work) = &mut entry.record.task.work {
                work.landed = (work.commit == order.commit).then(|| LandedIn::PullRequest { url: url.clone() });
                work.pull_request = Some(PullRequest { url, state: PullRequestState::Open });
            }
            entry.record.reviewed = None;
            entry.emit(EventBody::Landing { outcome: told }).await?;
            shelves::ask_for_upkeep(entry).await?;
        }
        Outcome::Pushed { .. } => entry.emit(EventBody::Landing { outcome: told }).await?,
        Outcome::SentBack { onto, prompt, message, .. } => {
            entry.record.commit_message = Some(message);
            send_back(entry, order, onto, prompt).await?;
            entry.emit(EventBody::Landing { outcome: told }).await?;
        }
    }
    entry.withdraw(|open| open.question.landing.is_some(), "The owner has decided.").await.map(drop)
}

async fn send_back(entry: &mut Entry, order: &LandingOrder, onto: String, prompt: String) -> Result<()> {
    let record = &mut entry.record;
    record.failed_checks = 0;
    if let Some(checkout) = &mut record.checkout {
        record.reviewed = Some(CommitRange { from: checkout.base.clone(), to: order.commit.clone() });
        checkout.rebase = Some(Rebase { onto: Some(onto), ..Rebase::default() });
        checkout.base_branch = Some(order.branch.clone());
    }
    entry.post(LetterBody::Note { text: prompt }, None).await?;
    entry.step(TaskTransition::Wake)?;
    Ok(entry.tx.keep(&StateChange { task: order.task }).await?)
}

/// A task that has done other work since it landed stays as it is.
fn return_to_review(entry: &mut Entry, restored: Option<String>) {
    let record = &mut entry.record;
    let Some(landed) = record.landed.take() else { return };
    let is_the_same_work = record.task.state == TaskState::Completed && record.result.as_ref() == Some(&landed.work);
    let (Some(work), Some(checkout), true) = (&mut record.task.work, &mut record.checkout, is_the_same_work) else {
        return;
    };
    work.landed = None;
    checkout.rebase = None;
    if let Some(commit) = restored {
        checkout.base = landed.range.from;
        checkout.tip = Some(commit.clone());
        record.result = Some(commit.clone());
        work.commit = commit;
    }
}
