//! The ways in which a task leaves the owner's attention: it is cancelled, discarded, or its work gets onto a branch.

use anyhow::{Result, bail};
use jiff::Timestamp;
use tieline_core::{EventBody, LandedIn, LandingOutcome, Refusal, SendState, TaskTransition, limits};
use tieline_store::host::{HostTx, LetterBody, Rebase};

use super::shelves::{self, StateChange};
use crate::{Host, journal::Entry};

/// A task that has already ended stays as it is.
pub(super) async fn cancel(entry: &mut Entry) -> Result<()> {
    if !entry.record.task.state.is_open() {
        return Ok(());
    }
    entry.mark_read().await?;
    // A request that no worker has seen stays, because a follow-up that reopens the task would mean nothing alone.
    for letter in entry.unread().await?.into_iter().filter(|letter| !matches!(letter.body, LetterBody::Request { .. }))
    {
        entry.tx.remove_letter(&letter).await?;
        if let Some(send) = letter.send {
            entry.confirm(send, SendState::Dropped).await?;
        }
    }
    entry.end(TaskTransition::Cancel, EventBody::Cancelled).await
}

/// `why` is empty, or starts with a comma.
pub(super) async fn discard(entry: &mut Entry, why: &str) -> Result<()> {
    if entry.record.task.discarded.is_some() {
        return Ok(());
    }
    cancel(entry).await?;
    entry.record.task.discarded = Some(Timestamp::now());
    entry.withdraw(|_| true, "The task was discarded.").await?;
    let words = format!("was discarded{why}. For 30 days, `tieline host discard {} --undo` brings it back", entry.id());
    entry.emit(EventBody::Discarded { text: words }).await?;
    shelves::ask_for_upkeep(entry).await
}

pub(super) async fn take_back_discard(entry: &mut Entry) -> Result<()> {
    let Some(discarded) = entry.record.task.discarded.take() else {
        bail!(Refusal::conflict(format!("{} is not discarded, so there is nothing to bring back", entry.id())));
    };
    if discarded + limits::KEPT_AFTER_REVIEW < Timestamp::now() {
        let task = entry.id();
        bail!(Refusal::conflict(format!(
            "{task} was discarded over 30 days ago, so its work is no longer kept; a follow-up on it starts afresh"
        )));
    }
    entry.emit(EventBody::notice("is no longer discarded")).await?;
    shelves::ask_for_upkeep(entry).await
}

/// Records that `branch` has the task's commit `work`, and announces the `outcome` that put it there.
pub(super) async fn mark_landed(entry: &mut Entry, work: &str, branch: &str, outcome: LandingOutcome) -> Result<()> {
    let record = &mut entry.record;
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
    entry.emit(EventBody::Landing { outcome }).await?;
    entry.withdraw(|open| open.question.landing.is_some(), "It has landed.").await?;
    shelves::ask_for_upkeep(entry).await
}

/// Writes the winner of a race, and discards the other attempts but for any that the owner has chosen too.
pub(super) async fn discard_other_attempts(host: &Host, winner: Entry) -> Result<HostTx> {
    let (chosen, race) = (winner.id(), winner.record.task.race.clone());
    let mut tx = winner.close().await?;
    for task in race.into_iter().filter(|task| *task != chosen) {
        let Some(record) = tx.task(task).await? else { continue };
        if record.task.work.as_ref().is_some_and(|work| work.landed.is_some() || work.is_landing) {
            continue;
        }
        let mut entry = Entry::of(host, tx, record);
        entry.tx.keep(&StateChange { task }).await?;
        discard(&mut entry, &format!(", since {chosen} was chosen")).await?;
        tx = entry.close().await?;
    }
    Ok(tx)
}
