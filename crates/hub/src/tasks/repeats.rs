//! Tells an accidental repeat of a request or a follow-up from a deliberate one.
//!
//! Chat apps repeat a call whose result they did not get, so the same words within minutes are usually one send. But a
//! person also says "try again" twice, or "yes", "no, undo that", "yes". What happened in between tells them apart.

use tieline_core::{EventKind, IdempotencyKey, Name, Order, Refusal, SendState, TaskOrRequest, limits};
use tieline_store::hub::{SendRecord, SendTx};

use super::supervisors;

/// The events after which the same request is a new one.
const BAD_ENDINGS: [EventKind; 3] = [EventKind::Failed, EventKind::Cancelled, EventKind::Discarded];
/// The events after which the same follow-up is a new one.
const MESSAGES_AND_BAD_ENDINGS: [EventKind; 5] =
    [EventKind::Followup, EventKind::Answered, EventKind::Failed, EventKind::Cancelled, EventKind::Discarded];

/// Returns the earlier send that `order` only repeats, if there is one. `new_key` is a key that names no send yet.
pub(super) async fn repeated_send(
    tx: &mut SendTx<'_>,
    order: &Order,
    new_key: Option<&IdempotencyKey>,
    machine: &Name,
) -> Result<Option<SendRecord>, Refusal> {
    if !matches!((order, new_key), (Order::Request { .. }, _) | (Order::Followup { .. }, None)) {
        return Ok(None);
    }
    let since = tx.now() - limits::SAME_WORDS_WINDOW;
    let Some(earlier) = tx.by_words(&order.fingerprint(), machine, since).await? else { return Ok(None) };
    let is_superseded = matches!(earlier.receipt.state, SendState::Refused | SendState::Dropped)
        || is_superseded_in_outbox(tx, order, &earlier).await?
        || is_superseded_on_machine(tx, order, &earlier).await?;
    Ok((!is_superseded).then_some(earlier))
}

/// Whether a later send, which the machine has yet to take, cancels the same task or speaks after the same follow-up.
async fn is_superseded_in_outbox(tx: &mut SendTx<'_>, order: &Order, earlier: &SendRecord) -> Result<bool, Refusal> {
    let (named, is_followup) = match order {
        Order::Followup { task, .. } => (task.clone(), true),
        _ => (TaskOrRequest::Request(earlier.receipt.send.clone()), false),
    };
    let is_same_task = |other: &TaskOrRequest| {
        *other == named || Some(other) == earlier.receipt.task.map(TaskOrRequest::Task).as_ref()
    };
    Ok(tx.unconfirmed_after(earlier).await?.iter().any(|later| match later {
        Order::Cancel { task } => is_same_task(task),
        Order::Discard { task, undo: false } => is_same_task(&TaskOrRequest::Task(*task)),
        Order::Followup { task, .. } | Order::Stop { task } => is_followup && is_same_task(task),
        _ => false,
    }))
}

async fn is_superseded_on_machine(tx: &mut SendTx<'_>, order: &Order, earlier: &SendRecord) -> Result<bool, Refusal> {
    let Some(task) = earlier.receipt.task else { return Ok(false) };
    if matches!(order, Order::Followup { .. }) {
        let progress = tx.latest_event_after(earlier, task, &[EventKind::Progress]).await?;
        if progress.and_then(|event| event.task).is_some_and(|task| task.stopped) {
            return Ok(true);
        }
        let latest = tx.latest_event_after(earlier, task, &MESSAGES_AND_BAD_ENDINGS).await?;
        return Ok(latest.is_some_and(|event| !supervisors::is_record_of(&event, earlier)));
    }
    let Some(ending) = tx.latest_event_after(earlier, task, &BAD_ENDINGS).await? else { return Ok(false) };
    // A race goes on for as long as one of its attempts does.
    for attempt in ending.task.into_iter().flat_map(|task| task.race) {
        if tx.latest_event_after(earlier, attempt, &BAD_ENDINGS).await?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}
