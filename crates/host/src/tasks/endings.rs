//! The ways in which a task leaves the owner's attention: it is stopped, cancelled, discarded, or its work gets onto a branch.

use anyhow::{Result, bail};
use jiff::Timestamp;
use tieline_core::{
    EventBody, LandedIn, LandingOutcome, LiveKind, LivePiece, Refusal, SendState, Task, TaskId, TaskTransition,
    ToolCall, ToolCallKind, ToolCallStatus, limits, text,
};
use tieline_store::host::{CommitRange, HostTx, Rebase, WorkerInput, WorkerInputBody};

use super::reminders::{self, StateChange};
use crate::{host::Host, journal::TaskTransaction};

/// Cancels a task. A task that has already ended stays as it is.
pub(crate) async fn cancel(transaction: &mut TaskTransaction) -> Result<()> {
    if !transaction.record.task.state.is_open() {
        return Ok(());
    }
    transaction.mark_sent_inputs_read().await?;
    // A request that no worker has seen stays, because a follow-up that reopens the task would mean nothing alone.
    let mut dropped = transaction.unread_inputs().await?;
    dropped.retain(|input| !matches!(input.body, WorkerInputBody::Request { .. }));
    let mut titles = Vec::new();
    for input in dropped {
        transaction.store.remove_input(&input).await?;
        titles.extend(users_words_in(&input).map(|words| text::quote(&text::title(&transaction.masker.mask(&words)))));
        if let Some(send) = input.send {
            transaction.confirm_send(send, SendState::Dropped).await?;
        }
    }
    if !titles.is_empty() {
        let words =
            format!("drops what its worker had yet to act on: {}. Send again what still holds.", titles.join(", "));
        transaction.emit(EventBody::notice(words)).await?;
    }
    transaction.end_task(TaskTransition::Cancel, EventBody::Cancelled).await
}

fn users_words_in(input: &WorkerInput) -> Option<String> {
    match &input.body {
        WorkerInputBody::Request { text } | WorkerInputBody::Followup { text } => Some(text.clone()),
        WorkerInputBody::Answer { answer, .. } => Some(answer.words()),
        WorkerInputBody::AddedWords { .. } | WorkerInputBody::Note { .. } => None,
    }
}

/// Puts in the history what the worker, the setup or the check was writing when the task's runner was stopped, and counts
/// the worker's time up to then.
pub(crate) async fn keep_cut_off_output(host: &Host, transaction: &mut TaskTransaction) -> Result<()> {
    transaction.record.count_working_time(Timestamp::now());
    for LivePiece { stream, kind, title, text, .. } in host.live_output.take_cut_off(transaction.id()) {
        let text = text.trim_end().to_owned();
        let body = match kind {
            LiveKind::Message => EventBody::Message { text, stream: Some(stream) },
            LiveKind::Thought => EventBody::Thought { text, stream: Some(stream) },
            LiveKind::Command => EventBody::Tool {
                call: ToolCall {
                    id: stream,
                    title,
                    kind: ToolCallKind::Execute,
                    status: ToolCallStatus::Failed,
                    output: Some(text),
                    ..ToolCall::default()
                },
            },
        };
        transaction.emit(body).await?;
    }
    Ok(())
}

/// Records that the task's turn has been cut off, which closes the prompt that its worker was blocked on.
pub(crate) async fn cut_off_turn(transaction: &mut TaskTransaction, why: &str) -> Result<()> {
    transaction.settle_cut_off_inputs().await?;
    transaction.withdraw_questions(|open| open.blocking || open.is_for_a_host(), why).await.map(drop)
}

/// Holds an open task until the user's next message. Its runner has been stopped. Returns what to tell the sender.
pub(crate) async fn stop(transaction: &mut TaskTransaction) -> Result<String> {
    let Task { id, state, stopped, .. } = transaction.record.task;
    if !state.is_open() {
        return Ok(format!("{id} is {state}, so there was nothing to stop."));
    }
    cut_off_turn(transaction, "The turn was stopped.").await?;
    let kept = match transaction.unread_inputs().await?.iter().filter_map(users_words_in).count() {
        0 => String::new(),
        1 => " One message has yet to be acted on, and goes with it.".into(),
        count => format!(" {count} messages have yet to be acted on, and go with it."),
    };
    let words = format!("is stopped, and keeps its work and its conversation. A follow-up carries on.{kept}");
    if !stopped {
        transaction.transition(TaskTransition::Stop)?;
        transaction.record.task.stopped = true;
        transaction.record.task.pause = None;
        transaction.emit(EventBody::progress(&words)).await?;
    }
    Ok(format!("{id} {words}"))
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
        Some(current) => {
            current.landing_problem = None;
            current.landed.replace(landed.clone()) != Some(landed)
        }
        None => true,
    };
    if !is_news {
        return Ok(());
    }
    record.commit_message = None;
    record.reviewed = None;
    let own_change = std::mem::take(&mut record.rounds).into_iter().rfind(|round| round.to == work);
    if let Some(checkout) = &mut record.checkout {
        record.merged_change = Some(own_change.unwrap_or(CommitRange { from: checkout.base.clone(), to: work.into() }));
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
