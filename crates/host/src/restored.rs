//! Squares a ledger that was restored from a backup, or lost, with what the hub has seen since.
//!
//! What ended after the backup is not done again. What began after it cannot be carried on, and is reported as failed.

use anyhow::Result;
use jiff::Timestamp;
use tieline_core::{
    Event, EventBody, Question, QuestionStatus, Receipt, SendState, Task, TaskState, link::HubSnapshot,
};
use tieline_store::host::{Letter, LetterStage};

use crate::{
    Host,
    journal::{Entry, draft, receipt},
    supervisors,
};

const LOST: &str = "The machine's ledger was restored from a backup, or lost, and no longer has this task. Its branch may \
                    still hold its work. Send it again.";
const LOST_REQUEST: &str = "The machine's work log was restored from a backup, and no longer has it. Send it again.";
const RESTORED: &str = "has a ledger that is older than what the hub saw, as after a restored backup. Follow-ups and answers \
                        sent since the backup may not have reached their workers: check the open tasks.";

impl Host {
    /// Whether the hub's last event from this machine is this ledger's too.
    pub(crate) async fn has_event(&self, id: i64, at: Option<Timestamp>) -> Result<bool> {
        let ours = self.store.events_after(id - 1, 1).await?.pop().filter(|event| event.id == id);
        Ok(match ours {
            Some(event) => at.is_none_or(|at| at == event.at),
            None => at.is_none() || id <= self.last_removed_event().await?,
        })
    }

    /// No worker may be running.
    pub(crate) async fn square_with(&self, known: &HubSnapshot) -> Result<()> {
        let is_ours = |task: &&Task| task.status.is_none();
        let mut events = Vec::new();
        self.withdraw_landings("the machine's ledger was restored from a backup").await?;
        for record in self.store.open_tasks().await? {
            let seen = known
                .tasks
                .iter()
                .filter(is_ours)
                .find(|seen| (seen.id, &seen.request) == (record.task.id, &record.task.request));
            let mut entry = self.entry(record.task.id).await?;
            if let Some(ended) = seen.filter(|seen| !seen.state.is_open()) {
                end_as(&mut entry, ended).await?;
            }
            let open = entry.open_questions().await?;
            events.extend(open.into_iter().map(|it| Event { question: Some(it.question), ..draft(EventBody::Sync) }));
            entry.emit(EventBody::Sync).await?;
            entry.commit().await?;
        }

        for seen in known.tasks.iter().filter(|seen| seen.state.is_open()) {
            let lost = Event {
                task: Some(Task { state: TaskState::Failed, ..seen.clone() }),
                ..draft(EventBody::failed(LOST, None))
            };
            match self.store.task(seen.id).await?.filter(|_| is_ours(&seen)) {
                Some(record) => events.push(Event { task: Some(record.task), ..draft(EventBody::Sync) }),
                None if is_ours(&seen) || !supervisors::may_have(self, seen.id).await? => events.push(lost),
                None => {}
            }
        }

        let requests = known
            .tasks
            .iter()
            .filter(|seen| seen.state.is_open() && !is_ours(seen))
            .filter_map(|seen| seen.request.as_ref());
        let mut notice = RESTORED.to_owned();
        for request in requests.chain(&known.waiting) {
            if supervisors::has_lost(self, request).await? {
                events.push(receipt(Receipt::bare(request.clone(), SendState::Dropped).noting(LOST_REQUEST)));
                notice += &format!(" {request} is gone; send it again.");
            }
        }
        let keeps_a_log = self.policy().unwrap_or_default().supervisor.kind.keeps_a_log();
        let notice = draft(if keeps_a_log {
            EventBody::work_log_notice("log_restored", notice)
        } else {
            EventBody::notice(notice)
        });

        let reopened = supervisors::distrust(self).await?;
        let close = |question: &Question| Question { status: QuestionStatus::Closed, ..question.clone() };
        let closed = known.questions.iter().map(|it| Event { question: Some(close(it)), ..draft(EventBody::Sync) });
        let mut tx = self.store.begin().await?;
        for event in closed.chain(events).chain(reopened).chain([notice]).collect::<Vec<_>>() {
            self.append(&mut tx, event).await?;
        }
        Ok(tx.commit().await?)
    }
}

async fn end_as(entry: &mut Entry, ended: &Task) -> Result<()> {
    for letter in entry.unread().await? {
        entry.tx.put_letter(&Letter { stage: LetterStage::Read, ..letter }).await?;
    }
    (entry.record.task.state, entry.record.task.desktop) = (ended.state, false);
    entry.record.task.pause = None;
    entry.withdraw(|_| true, "The task ended.").await.map(drop)
}
