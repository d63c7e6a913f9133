//! Records how an order has ended. The order's removal and all that follows from it are one transaction.

use anyhow::Result;
use tieline_core::{EventBody, LandedIn, LandingOutcome, PullRequest, PullRequestState, TaskTransition};
use tieline_store::host::{CommitRange, LandedCommits, Rebase, WorkerInputBody};

use super::order::{LandingKind, LandingOrder, LandingStage, close_order, set_landing_problem};
use crate::{
    host::Host,
    journal::TaskTransaction,
    tasks::{
        endings,
        reminders::{self, StateChange},
    },
};

pub(crate) enum OrderOutcome {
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
    /// The task moves to the commit `onto`, and its worker gets `prompt`. It keeps the commit message that the owner
    /// agreed to.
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
pub(crate) struct PartlyDone(pub String);

/// Begins a transaction on the order's task. Returns `None` if the order has been withdrawn.
async fn transaction_for_order(host: &Host, order: &LandingOrder) -> Result<Option<TaskTransaction>> {
    let mut transaction = host.journal.edit(order.task).await?;
    let stored = transaction.store.document::<LandingOrder>(&order.task.to_string()).await?;
    Ok(stored.is_some_and(|stored| stored.id == order.id).then_some(transaction))
}

/// Stores the order's next stage. Returns false if the order has been withdrawn.
pub(crate) async fn enter_stage(host: &Host, order: &LandingOrder, stage: LandingStage) -> Result<bool> {
    let Some(mut transaction) = transaction_for_order(host, order).await? else { return Ok(false) };
    // A follow-up cannot withdraw an order while its branch is being moved, so it does once that has come to nothing.
    if stage == LandingStage::Waiting && transaction.record.task.state.is_open() {
        record_failure(&mut transaction, order, "it was reopened", "").await?;
    } else {
        transaction.store.put_document(&LandingOrder { stage, ..order.clone() }).await?;
    }
    transaction.commit().await?;
    host.store.announce();
    Ok(true)
}

/// Records an order's outcome. An error of the host store's is passed on, and the order then stays.
pub(crate) async fn end_order(host: &Host, order: &LandingOrder, outcome: Result<OrderOutcome>) -> Result<()> {
    let outcome = match outcome {
        Err(error) if error.is::<tieline_store::Error>() => return Err(error),
        outcome => outcome,
    };
    let Some(mut transaction) = transaction_for_order(host, order).await? else { return Ok(()) };
    let mut is_chosen = false;
    match outcome {
        Ok(outcome) => {
            is_chosen = matches!(
                outcome,
                OrderOutcome::Landed(_) | OrderOutcome::PullRequest { .. } | OrderOutcome::Pushed { .. }
            );
            record_outcome(&mut transaction, order, outcome).await?;
        }
        Err(error) => {
            let effect = if error.is::<PartlyDone>() { "" } else { ", and nothing was changed" };
            record_failure(&mut transaction, order, &host.masker.mask(&format!("{error:#}")), effect).await?;
        }
    }
    let tx = if is_chosen {
        endings::discard_other_attempts(host, transaction).await?
    } else {
        transaction.finish().await?
    };
    tx.commit().await?;
    host.store.announce();
    Ok(())
}

async fn record_failure(
    transaction: &mut TaskTransaction,
    order: &LandingOrder,
    reason: &str,
    effect: &str,
) -> Result<()> {
    let what = match order.kind {
        LandingKind::Branch => "did not land",
        LandingKind::PullRequest => "got no pull request",
        LandingKind::Undo => "was not reverted",
    };
    let words = format!("{what}{effect}: {reason}");
    close_order(transaction, Err(format!("{} {words}", order.task))).await?;
    set_landing_problem(transaction, Some(&words));
    transaction.emit(EventBody::notice(words)).await
}

async fn record_outcome(transaction: &mut TaskTransaction, order: &LandingOrder, outcome: OrderOutcome) -> Result<()> {
    let branch = order.branch.clone();
    let public_outcome = match &outcome {
        OrderOutcome::Landed(range) => {
            LandingOutcome::Merged { branch: branch.clone(), tip: range.clone().map(|range| range.to) }
        }
        OrderOutcome::Reverted { tip, .. } => LandingOutcome::Reverted { branch: branch.clone(), tip: tip.clone() },
        OrderOutcome::PullRequest { url } => LandingOutcome::PullRequest { url: url.clone() },
        OrderOutcome::Pushed { remote, branch } => {
            LandingOutcome::Pushed { remote: remote.clone(), branch: branch.clone() }
        }
        OrderOutcome::SentBack { why, .. } => why.clone(),
    };
    close_order(transaction, Ok(public_outcome.clone())).await?;
    set_landing_problem(transaction, public_outcome.reason_for_going_back().as_deref());
    match outcome {
        OrderOutcome::Landed(range) => {
            if let Some(range) = range {
                transaction.record.landed =
                    Some(LandedCommits { branch: branch.clone(), range, work: order.commit.clone() });
                // The owner may have taken an earlier landing of the same work off the branch.
                if let Some(work) = &mut transaction.record.task.work {
                    work.landed = None;
                }
            } else if transaction.record.task.work.as_ref().is_some_and(|work| work.landed_on() == Some(&branch)) {
                // A second landing is no news, but the history has to show that its order ended.
                transaction.emit(EventBody::step(public_outcome.to_string())).await?;
            }
            return endings::mark_landed(transaction, &order.commit, &branch, public_outcome).await;
        }
        OrderOutcome::Reverted { restored, .. } => {
            return_to_review(transaction, restored);
            transaction.emit(EventBody::Landing { outcome: public_outcome }).await?;
            reminders::ask_for_upkeep(transaction).await?;
        }
        OrderOutcome::PullRequest { url } => {
            if let Some(work) = &mut transaction.record.task.work {
                work.landed = (work.commit == order.commit).then(|| LandedIn::PullRequest { url: url.clone() });
                work.pull_request = Some(PullRequest { url, state: PullRequestState::Open, problem: None });
            }
            transaction.record.pull_request_fixes.begun_at = None;
            transaction.record.reviewed = None;
            transaction.emit(EventBody::Landing { outcome: public_outcome }).await?;
            reminders::ask_for_upkeep(transaction).await?;
        }
        OrderOutcome::Pushed { .. } => transaction.emit(EventBody::Landing { outcome: public_outcome }).await?,
        OrderOutcome::SentBack { onto, prompt, message, .. } => {
            transaction.record.commit_message = Some(message);
            send_back(transaction, order, onto, prompt).await?;
            transaction.emit(EventBody::Landing { outcome: public_outcome }).await?;
        }
    }
    transaction.withdraw_questions(|open| open.question.landing.is_some(), "The owner has decided.").await.map(drop)
}

async fn send_back(
    transaction: &mut TaskTransaction,
    order: &LandingOrder,
    onto: String,
    prompt: String,
) -> Result<()> {
    let record = &mut transaction.record;
    record.failed_checks = 0;
    if let Some(checkout) = &mut record.checkout {
        record.reviewed = Some(CommitRange { from: checkout.base.clone(), to: order.commit.clone() });
        checkout.rebase = Some(Rebase { onto: Some(onto), ..Rebase::default() });
        checkout.base_branch = Some(order.branch.clone());
    }
    transaction.queue_input(WorkerInputBody::Note { text: prompt }, None).await?;
    transaction.transition(TaskTransition::Wake)?;
    Ok(transaction.store.put_document(&StateChange { task: order.task }).await?)
}

/// Puts a reverted task back in review. A task that has done other work since it landed stays as it is.
fn return_to_review(transaction: &mut TaskTransaction, restored: Option<String>) {
    let record = &mut transaction.record;
    let Some(landed) = record.landed.take() else { return };
    record.merged_change = None;
    // A follow-up that changed nothing left the task marked as landed, and that no longer holds.
    if let Some(work) = record.task.work.as_mut().filter(|work| work.files == 0) {
        work.landed = None;
    }
    let is_the_same_work = record.completed_commit() == Some(&landed.work);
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
