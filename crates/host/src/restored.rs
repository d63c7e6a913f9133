//! Reconciles a host store that was restored from a backup, or lost, with what the hub has seen since.
//!
//! What ended after the backup is not done again. What began after it cannot be carried on, and is reported as failed.

use anyhow::Result;
use jiff::Timestamp;
use tieline_core::{
    Event, EventBody, Question, QuestionStatus, Receipt, SendState, Task, TaskState, link::HubSnapshot,
};
use tieline_store::host::{WorkerInput, WorkerInputStage};

use crate::{
    host::Host,
    journal::{TaskTransaction, receipt_event, unnumbered_event},
    retention, supervisors, tasks,
};

const LOST_TASK_REASON: &str = "The machine's database was restored from a backup, or lost, and no longer has this \
    task. Its branch may still hold its work. Send it again.";
const LOST_REQUEST_NOTE: &str =
    "The machine's work log was restored from a backup, and no longer has it. Send it again.";
const RESTORED_NOTICE: &str = "has a database that is older than what the hub saw, as after a restored backup. \
                               Follow-ups and answers sent since the backup may not have reached their workers: \
                               check the open tasks.";

/// Returns whether the host store has the hub's last event from this machine.
pub(crate) async fn has_event(host: &Host, id: i64, at: Option<Timestamp>) -> Result<bool> {
    let ours = host.store.events_after(id - 1, 1).await?.pop().filter(|event| event.id == id);
    Ok(match ours {
        Some(event) => at.is_none_or(|at| at == event.at),
        None => at.is_none() || id <= retention::last_removed_event(host).await?,
    })
}

/// Brings the host store and the hub's view of it into agreement. No worker may be running.
pub(crate) async fn reconcile(host: &Host, known: &HubSnapshot) -> Result<()> {
    let is_builtin = |task: &&Task| task.status.is_none();
    let mut events = Vec::new();
    tasks::withdraw_landings(host, "the machine's database was restored from a backup").await?;
    for record in host.store.open_tasks().await? {
        let seen = known
            .tasks
            .iter()
            .filter(is_builtin)
            .find(|seen| (seen.id, &seen.request) == (record.task.id, &record.task.request));
        let mut transaction = host.journal.edit(record.task.id).await?;
        if let Some(ended) = seen.filter(|seen| !seen.state.is_open()) {
            end_as(&mut transaction, ended).await?;
        }
        let open = transaction.open_questions().await?;
        events.extend(
            open.into_iter()
                .map(|record| Event { question: Some(record.question), ..unnumbered_event(EventBody::Sync) }),
        );
        transaction.emit(EventBody::Sync).await?;
        transaction.commit().await?;
    }

    for seen in known.tasks.iter().filter(|seen| seen.state.is_open()) {
        let lost = Event {
            task: Some(Task { state: TaskState::Failed, ..seen.clone() }),
            ..unnumbered_event(EventBody::failed(LOST_TASK_REASON, None))
        };
        match host.store.task(seen.id).await?.filter(|_| is_builtin(&seen)) {
            Some(record) => events.push(Event { task: Some(record.task), ..unnumbered_event(EventBody::Sync) }),
            None if is_builtin(&seen) || !supervisors::may_have_task(host, seen.id).await? => events.push(lost),
            None => {}
        }
    }

    let requests = known
        .tasks
        .iter()
        .filter(|seen| seen.state.is_open() && !is_builtin(seen))
        .filter_map(|seen| seen.request.as_ref());
    let mut notice = RESTORED_NOTICE.to_owned();
    for request in requests.chain(&known.waiting) {
        if supervisors::has_lost_request(host, request).await? {
            events.push(receipt_event(Receipt::bare(request.clone(), SendState::Dropped).noting(LOST_REQUEST_NOTE)));
            notice += &format!(" {request} is gone; send it again.");
        }
    }

    let notice = unnumbered_event(supervisors::machine_notice(host, "log_restored", notice));

    let reopened = supervisors::mark_pending_as_tried(host).await?;
    let close = |question: &Question| Question { status: QuestionStatus::Closed, ..question.clone() };
    let closed = known
        .questions
        .iter()
        .map(|question| Event { question: Some(close(question)), ..unnumbered_event(EventBody::Sync) });
    let mut tx = host.store.begin().await?;
    for event in closed.chain(events).chain(reopened).chain([notice]).collect::<Vec<_>>() {
        host.journal.append(&mut tx, event).await?;
    }
    Ok(tx.commit().await?)
}

/// Ends a task in the state that the hub saw it end in.
async fn end_as(transaction: &mut TaskTransaction, ended: &Task) -> Result<()> {
    for input in transaction.unread_inputs().await? {
        transaction.store.put_input(&WorkerInput { stage: WorkerInputStage::Read, ..input }).await?;
    }
    transaction.record.task.state = ended.state;
    transaction.record.task.desktop = false;
    transaction.record.task.pause = None;
    transaction.withdraw_questions(|_| true, "The task ended.").await.map(drop)
}
