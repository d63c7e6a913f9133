//! Brings a task's record up to date with the earlier tasks of its chain.

use anyhow::Result;
use jiff::Timestamp;
use tieline_core::{EventBody, TaskId, TaskState, TaskTransition};
use tieline_store::host::CommitRange;

use super::standing::{ChainStanding, is_stacked_on, standing_of};
use crate::{
    journal::TaskTransaction,
    tasks::reminders::{OpenShell, StateChange},
};

/// Says why the task waits, starts it if it need wait no longer, and has it checked again if it has completed on work
/// that has changed since.
pub(crate) async fn follow_earlier_tasks(transaction: &mut TaskTransaction) -> Result<()> {
    if transaction.record.task.landed_on().is_some() {
        transaction.record.chain = None;
        transaction.record.task.builds_on.clear();
        transaction.record.task.stop_waiting();
    }
    if transaction.record.chain.is_none() {
        return Ok(());
    }
    let changes = earlier_changes(transaction).await?;
    let record = &transaction.record;
    let task = record.task.id;
    let Some(changes) = changes else { return Ok(()) };
    if record.checkout.is_none() && record.task.state.is_open() {
        return Ok(transaction.store.put_document(&StateChange { task }).await?);
    }
    let is_in_review = record.task.discarded.is_none()
        && record.task.state == TaskState::Completed
        && record.task.work.as_ref().is_some_and(|work| work.files > 0 && !work.is_landing);
    if is_in_review && !is_stacked_on(record, &changes) && !OpenShell::is_stored(transaction).await? {
        transaction.withdraw_questions(|open| open.question.landing.is_some(), "An earlier task has changed.").await?;
        transaction.record.failed_checks = 0;
        transaction.record.user_spoke_at = Some(Timestamp::now());
        transaction.transition(TaskTransition::Recheck)?;
        transaction
            .emit(EventBody::step("is being checked again, since the work that it builds on has changed"))
            .await?;
        transaction.store.put_document(&StateChange { task }).await?;
    }
    Ok(())
}

/// Returns the changes that the task is to build on. With `None` it has to wait, and has said why.
pub(super) async fn earlier_changes(transaction: &mut TaskTransaction) -> Result<Option<Vec<(TaskId, CommitRange)>>> {
    drop_landed_tasks(transaction).await?;
    let standing = standing_of(&mut transaction.store, &transaction.record).await?;
    let record = &transaction.record;
    let has_yet_to_start = record.checkout.is_none() && record.task.state.is_open();
    let is_stuck = matches!(standing, ChainStanding::Stuck(_));
    match standing {
        ChainStanding::Ready(changes) => {
            // A task that has yet to start may still find that the changes conflict.
            if !has_yet_to_start {
                transaction.record.task.stop_waiting();
            }
            return Ok(Some(changes));
        }
        ChainStanding::Waiting(why) | ChainStanding::Stuck(why) if has_yet_to_start || record.task.awaits_review() => {
            say_why_it_waits(transaction, why, is_stuck).await?
        }
        _ => transaction.record.task.stop_waiting(),
    }
    Ok(None)
}

pub(super) async fn say_why_it_waits(transaction: &mut TaskTransaction, why: String, needs_owner: bool) -> Result<()> {
    transaction.record.task.is_stuck = needs_owner;
    if transaction.record.task.waiting.replace(why.clone()).as_ref() != Some(&why) {
        transaction.emit(if needs_owner { EventBody::notice_for_owner(why) } else { EventBody::step(why) }).await?;
    }
    Ok(())
}

/// A task no longer depends on one that has landed. It lands as it is, and moves onto the branch before any more work.
async fn drop_landed_tasks(transaction: &mut TaskTransaction) -> Result<()> {
    for task in transaction.record.task.builds_on.clone() {
        let Some(earlier) = transaction.store.task(task).await? else { continue };
        let (Some(branch), Some(chain)) = (earlier.task.landed_on(), &mut transaction.record.chain) else { continue };
        chain.stacked_on.retain(|(stacked, _)| *stacked != task);
        chain.branch = Some(branch.into());
        chain.has_landed_part = true;
        let merged_tip = earlier.checkout.as_ref().and_then(|checkout| checkout.rebase.as_ref()?.onto.clone());
        chain.merged_tip = merged_tip.or(chain.merged_tip.take());
        transaction.record.task.builds_on.retain(|other| *other != task);
    }
    Ok(())
}
