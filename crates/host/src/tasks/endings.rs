//! The ways in which a task leaves the owner's attention: it is cancelled, discarded, or its work gets onto a branch.

use anyhow::{Result, bail};
use jiff::Timestamp;
use tieline_core::{EventBody, LandedIn, LandingOutcome, Refusal, SendState, TaskId, TaskTransition, limits};
use tieline_store::host::{HostTx, Rebase, WorkerInputBody};

use super::reminders::{self, StateChange};
use crate::{host::Host, journal::TaskTransaction};

/// Cancels a task. A task that has already ended stays as it is.
pub(crate) async fn cancel(transaction: &mut TaskTransaction) -> Result<()> {
    if !transaction.record.task.state.is_open() {
        return Ok(());
    }
    transaction.mark_sent_inputs_read().await?;
    // A request that no worker has seen stays, because a follow-up that reopens the task would mean nothing alone.
    for input in transaction
        .unread_inputs()
        .await?
        .into_iter()
        .filter(|input| !matches!(input.body, WorkerInputBody::Request { .. }))
    {
        transaction.store.remove_input(&input).await?;
        if let Some(send) = input.send {
            transaction.confirm_send(send, SendState::Dropped).await?;
        }
    }
    transaction.end_task(TaskTransition::Cancel, EventBody::Cancelled).await
}

/// Takes a task out of review. `why` is empty, or starts with a comma.
pub(crate) async fn discard(transaction: &mut TaskTransaction, why: &str) -> Result<()> {
    if transaction.record.task.discarded.is_some() {
        return Ok(());
    }
    cancel(transaction).await?;
    transaction.record.task.discarded = Some(Timestamp::now());
    transaction.withdraw_questions(|_| true, "The task was discarded.").await?;
    let words =
        format!("was discarded{why}. For 30 days, `tieline host discard {} --undo` brings it back", transaction.id());
    transaction.emit(EventBody::Discarded { text: words }).await?;
    reminders::ask_for_upkeep(transaction).await
}

/// Refuses something that a discarded task cannot do, and says how to bring the task back.
pub(crate) fn refusal_of_discarded(task: TaskId, message: String) -> Refusal {
    Refusal::conflict(message).with_command_or_tool(
        "bring it back",
        format!("tieline host discard {task} --undo"),
        "bridge__host_discard with `undo`",
    )
}

pub(crate) async fn undo_discard(transaction: &mut TaskTransaction) -> Result<()> {
    let Some(discarded) = transaction.record.task.discarded.take() else {
        bail!(Refusal::conflict(format!("{} is not discarded, so there is nothing to bring back", transaction.id())));
    };
    if discarded + limits::KEPT_AFTER_REVIEW < Timestamp::now() {
        let task = transaction.id();
        let message = format!("{task} was discarded over 30 days ago, so its work is no longer kept");
        bail!(Refusal::conflict(message).with_advice("a follow-up on it starts afresh"));
    }
    transaction.emit(EventBody::notice("is no longer discarded")).await?;
    reminders::ask_for_upkeep(transaction).await
}

/// Records that `branch` has the task's commit `work`, and announces the `outcome` that put it there.
pub(crate) async fn mark_landed(
    transaction: &mut TaskTransaction,
    work: &str,
    branch: &str,
    outcome: LandingOutcome,
) -> Result<()> {
    let record = &mut transaction.record;
    let landed = LandedIn::Branch(branch.into());
    let is_news = match record.task.work.as_mut().filter(|current| current.commit == work) {
        Some(current) => current.landed.replace(landed.clone()) != Some(landed),
        None => true,
    };
    if !is_news {
        return Ok(());
    }
    record.commit_message = None;
    record.reviewed = None;
    if let Some(checkout) = &mut record.checkout {
        checkout.base_branch = Some(branch.into());
        checkout.rebase = Some(Rebase { landed: Some(work.into()), ..Rebase::default() });
    }
    transaction.emit(EventBody::Landing { outcome }).await?;
    transaction.withdraw_questions(|open| open.question.landing.is_some(), "It has landed.").await?;
    reminders::ask_for_upkeep(transaction).await
}

/// Writes the winner of a race, and discards the other attempts but for any that the owner has chosen too.
pub(crate) async fn discard_other_attempts(host: &Host, winner: TaskTransaction) -> Result<HostTx> {
    let chosen = winner.id();
    let race = winner.record.task.race.clone();
    let mut tx = winner.finish().await?;
    for task in race.into_iter().filter(|task| *task != chosen) {
        let Some(record) = tx.task(task).await? else { continue };
        if record.task.work.as_ref().is_some_and(|work| work.landed.is_some() || work.is_landing) {
            continue;
        }
        let mut transaction = TaskTransaction::of(&host.journal, tx, record);
        transaction.store.put_document(&StateChange { task }).await?;
        discard(&mut transaction, &format!(", since {chosen} was chosen")).await?;
        tx = transaction.finish().await?;
    }
    Ok(tx)
}
