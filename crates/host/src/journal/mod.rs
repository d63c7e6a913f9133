//! Writes to the host store. A change to a task and the events that tell of it are one transaction.

mod questions;

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{
    Answer, Attachment, Event, EventBody, QuestionId, Receipt, Refusal, SendId, SendState, Task, TaskId,
    TaskTransition, mask::Masker,
};
use tieline_store::{
    HostStore,
    host::{
        Counter, HostTx, QuestionRecord, StoredDocument, TaskRecord, WorkerInput, WorkerInputBody, WorkerInputStage,
    },
};

pub(crate) use self::questions::QuestionDraft;

/// How long to wait after the store has failed, as with a full disk, or a program is missing. Nothing says when such a
/// fault is mended.
pub(crate) const RETRY_DELAY: Duration = Duration::from_secs(2);

/// One transaction on one task. Dropping it changes nothing. Its large parts are boxed, since many futures hold a
/// transaction.
pub(crate) struct TaskTransaction {
    pub store: HostTx,
    pub record: Box<TaskRecord>,
    /// The record as the host store has it.
    stored: Option<Box<TaskRecord>>,
    /// The task as the hub will last have heard of it.
    published: Box<Task>,
    pub masker: Masker,
}

/// Says that a task has changed in a way that may have consequences for itself or others.
#[derive(Serialize, Deserialize)]
pub(crate) struct ChangedTask {
    pub task: TaskId,
}

impl StoredDocument for ChangedTask {
    const COLLECTION: &str = "changed_tasks";

    fn name(&self) -> String {
        self.task.to_string()
    }
}

/// Writes the machine's history. Every event is masked here, before anything can leave the machine.
#[derive(Clone)]
pub(crate) struct Journal {
    pub store: HostStore,
    pub masker: Masker,
}

impl Journal {
    /// Begins a transaction on one task.
    pub(crate) async fn edit(&self, task: TaskId) -> Result<TaskTransaction> {
        let mut tx = self.store.begin().await?;
        let record = tx.task(task).await?.ok_or_else(|| no_such_task(task))?;
        Ok(TaskTransaction::of(self, tx, record))
    }

    /// Masks an event, and appends it under the host store's next id, which is returned.
    pub(crate) async fn append(&self, tx: &mut HostTx, mut event: Event) -> Result<i64> {
        event.id = tx.next(Counter::Event).await?;
        event.mask(&self.masker);
        event.shorten();
        tx.append(&event).await?;
        Ok(event.id)
    }

    /// Records that a send is refused, unless it was taken before.
    pub(crate) async fn refuse_send(&self, id: &SendId, refusal: Refusal) -> Result<()> {
        let mut tx = self.store.begin().await?;
        if tx.take_send(id).await? {
            self.append(&mut tx, receipt_event(Receipt::refused(id.clone(), refusal))).await?;
        }
        Ok(tx.commit().await?)
    }

    /// Adds one line to a task's history.
    pub(crate) async fn add_event(&self, task: TaskId, body: EventBody) -> Result<()> {
        let mut transaction = self.edit(task).await?;
        transaction.emit(body).await?;
        transaction.commit().await
    }

    pub(crate) async fn task(&self, task: TaskId) -> Result<TaskRecord> {
        Ok(self.store.task(task).await?.ok_or_else(|| no_such_task(task))?)
    }

    /// Changes a task's record, with no event of its own.
    pub(crate) async fn update_task(&self, task: TaskId, change: impl FnOnce(&mut TaskRecord)) -> Result<()> {
        let mut transaction = self.edit(task).await?;
        change(&mut transaction.record);
        transaction.commit().await
    }
}

/// Makes an event with the host store's next id.
async fn new_event(tx: &mut HostTx, body: EventBody) -> Result<Event> {
    Ok(Event::new(tx.next(Counter::Event).await?, Timestamp::now(), body))
}

/// Makes an event that has yet to get its id.
pub(crate) fn unnumbered_event(body: EventBody) -> Event {
    Event::new(0, Timestamp::now(), body)
}

/// Makes an event that only says where a send stands.
pub(crate) fn receipt_event(receipt: Receipt) -> Event {
    Event { receipt: Some(receipt), ..unnumbered_event(EventBody::Sync) }
}

fn no_such_task(task: TaskId) -> Refusal {
    Refusal::not_found(format!("there is no task {task} on this machine")).with_command_or_tool(
        "list the tasks and their machines",
        "tieline host status",
        "bridge__host_status",
    )
}

impl TaskTransaction {
    pub fn of(journal: &Journal, store: HostTx, record: TaskRecord) -> Self {
        let record = Box::new(record);
        Self {
            store,
            published: record.task.clone().into(),
            stored: Some(record.clone()),
            record,
            masker: journal.masker.clone(),
        }
    }

    pub fn of_new_task(journal: &Journal, store: HostTx, record: TaskRecord) -> Self {
        Self { stored: None, ..Self::of(journal, store, record) }
    }

    pub fn id(&self) -> TaskId {
        self.record.task.id
    }

    pub fn transition(&mut self, step: TaskTransition) -> Result<()> {
        let Task { id, state, .. } = &mut self.record.task;
        *state = state.after(step).with_context(|| format!("{id} is {state}, which {step:?} cannot follow"))?;
        Ok(())
    }

    pub async fn emit(&mut self, body: EventBody) -> Result<()> {
        self.emit_with(body, |_| {}).await
    }

    /// Appends an event that carries the task as it now is. Masking happens here, before anything can leave.
    pub async fn emit_with(&mut self, body: EventBody, fill: impl FnOnce(&mut Event)) -> Result<()> {
        let mut event = new_event(&mut self.store, body).await?;
        self.record.task.updated = event.at;
        *self.published = self.record.task.clone();
        event.task = Some(self.record.task.clone());
        fill(&mut event);
        event.mask(&self.masker);
        event.shorten();
        Ok(self.store.append(&event).await?)
    }

    pub async fn confirm_send(&mut self, send: SendId, state: SendState) -> Result<()> {
        let receipt = Receipt::new(send, state, self.id());
        self.emit_with(EventBody::Sync, |event| event.receipt = Some(receipt)).await
    }

    pub async fn commit(self) -> Result<()> {
        Ok(self.finish().await?.commit().await?)
    }

    /// Writes the task, and returns the transaction for more.
    pub async fn finish(mut self) -> Result<HostTx> {
        self.write().await.map(|()| self.store)
    }

    /// Writes the task, and goes on with another in the same transaction.
    pub async fn switch_to(&mut self, task: TaskId) -> Result<()> {
        self.write().await?;
        *self.record = self.store.task(task).await?.ok_or_else(|| no_such_task(task))?;
        *self.published = self.record.task.clone();
        self.stored = Some(self.record.clone());
        Ok(())
    }

    async fn write(&mut self) -> Result<()> {
        if *self.published != self.record.task {
            self.emit(EventBody::Sync).await?;
        }
        if self.stored.as_ref() != Some(&self.record) {
            self.store.put_task(&self.record).await?;
        }
        let standing =
            |Task { state, stopped, discarded, work, .. }: &Task| (*state, *stopped, *discarded, work.clone());
        if self.record.has_consequences()
            && self.stored.as_ref().map(|stored| standing(&stored.task)) != Some(standing(&self.record.task))
        {
            self.store.put_document(&ChangedTask { task: self.id() }).await?;
        }
        Ok(())
    }

    pub async fn unread_inputs(&mut self) -> Result<Vec<WorkerInput>> {
        Ok(self.store.unread_inputs(self.record.task.id).await?)
    }

    pub async fn open_questions(&mut self) -> Result<Vec<QuestionRecord>> {
        Ok(self.store.open_questions(self.record.task.id).await?)
    }

    /// Finds the unread input that answers a question.
    pub async fn answer_to(&mut self, id: QuestionId) -> Result<Option<(WorkerInput, Answer)>> {
        Ok(self.unread_inputs().await?.into_iter().find_map(|input| match input.body.clone() {
            WorkerInputBody::Answer { question, answer } if question == id => Some((input, answer)),
            _ => None,
        }))
    }

    /// Puts an input at the end of the worker's queue.
    pub async fn queue_input(&mut self, body: WorkerInputBody, send: Option<SendId>) -> Result<()> {
        self.queue_input_with_files(body, Vec::new(), send).await
    }

    pub async fn queue_input_with_files(
        &mut self,
        body: WorkerInputBody,
        files: Vec<Attachment>,
        send: Option<SendId>,
    ) -> Result<()> {
        let id = self.store.next(Counter::WorkerInput).await?;
        Ok(self
            .store
            .put_input(&WorkerInput { id, task: self.id(), body, files, send, stage: WorkerInputStage::Waiting })
            .await?)
    }

    /// Gives the worker of a task that is being checked another turn, with these words.
    pub async fn return_to_worker(&mut self, text: String) -> Result<()> {
        self.queue_input(WorkerInputBody::Note { text }, None).await?;
        self.transition(TaskTransition::Start)
    }

    /// Records that an input is being handed to the worker.
    pub async fn mark_input_sent(&mut self, input: &WorkerInput) -> Result<()> {
        self.mark_input_handed_over(input, WorkerInputStage::Sent).await
    }

    /// Records that an input is being handed to the worker in the middle of its turn.
    pub async fn mark_input_steered(&mut self, input: &WorkerInput) -> Result<()> {
        self.mark_input_handed_over(input, WorkerInputStage::Steered).await
    }

    async fn mark_input_handed_over(&mut self, input: &WorkerInput, stage: WorkerInputStage) -> Result<()> {
        self.store.put_input(&WorkerInput { stage, ..input.clone() }).await?;
        match &input.send {
            Some(send) if input.stage == WorkerInputStage::Waiting => {
                self.confirm_send(send.clone(), SendState::Delivered).await
            }
            _ => Ok(()),
        }
    }

    /// Records that the worker has acted on what it was handed, so a restart does not hand it over again.
    pub async fn mark_sent_inputs_read(&mut self) -> Result<()> {
        self.move_inputs(WorkerInputStage::Sent, WorkerInputStage::Read).await
    }

    /// Settles the inputs of a turn that tieline has cut off. A prompt that the worker had yet to respond to may not be
    /// in its conversation, so it is handed over again.
    pub async fn settle_cut_off_inputs(&mut self) -> Result<()> {
        if self.record.has_worker_responded { self.mark_sent_inputs_read().await } else { Ok(()) }
    }

    pub async fn move_inputs(&mut self, from: WorkerInputStage, to: WorkerInputStage) -> Result<()> {
        for input in self.unread_inputs().await?.into_iter().filter(|input| input.stage == from) {
            self.store.put_input(&WorkerInput { stage: to, ..input }).await?;
        }
        Ok(())
    }

    /// Ends the task, and with it its questions.
    pub async fn end_task(&mut self, step: TaskTransition, body: EventBody) -> Result<()> {
        self.transition(step)?;
        self.record.first_ended_at.get_or_insert_with(Timestamp::now);
        self.record.task.desktop = false;
        self.record.task.pause = None;
        self.record.task.stopped = false;
        self.record.task.stop_waiting();
        self.withdraw_questions(|_| true, "The task ended.").await?;
        self.emit(body).await
    }
}
