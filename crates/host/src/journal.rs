//! Writes to the ledger. A change to a task and the events that tell of it are one transaction.

use anyhow::{Context, Result};
use jiff::Timestamp;
use tieline_core::{
    Answer, Choice, Event, EventBody, LandingApproval, Question, QuestionId, QuestionKind, QuestionStatus, Receipt,
    Refusal, SendId, SendState, Task, TaskId, TaskTransition, mask::Masker,
};
use tieline_store::host::{
    Counter, HostTx, Letter, LetterBody, LetterStage, PromptSubject, QuestionRecord, TaskRecord,
};

use crate::Host;

/// One transaction on one task. Dropping it changes nothing. Its large parts are boxed, since many futures hold one.
pub(crate) struct Entry {
    pub tx: HostTx,
    pub record: Box<TaskRecord>,
    /// The record as the ledger has it.
    stored: Option<Box<TaskRecord>>,
    /// The task as the hub will last have heard of it.
    told: Box<Task>,
    masker: Masker,
}

/// A question that is about to be asked.
pub(crate) struct Draft {
    pub kind: QuestionKind,
    pub text: String,
    pub options: Vec<Choice>,
    pub options_only: bool,
    pub app_may_approve: bool,
    pub blocking: bool,
    pub landing: Option<LandingApproval>,
    pub at_desktop: bool,
    pub subject: Option<PromptSubject>,
}

impl Draft {
    /// A question that a worker ends its turn on, and that takes any answer.
    pub fn question(text: String, options: Vec<Choice>) -> Self {
        let (options_only, app_may_approve, blocking, landing, at_desktop) = Default::default();
        Self {
            kind: QuestionKind::Question,
            text,
            options,
            options_only,
            app_may_approve,
            blocking,
            landing,
            at_desktop,
            subject: None,
        }
    }

    pub fn permission(text: String) -> Self {
        Self { kind: QuestionKind::Permission, options_only: true, ..Self::question(text, Choice::permission()) }
    }
}

impl Host {
    pub(crate) async fn entry(&self, task: TaskId) -> Result<Entry> {
        let mut tx = self.store.begin().await?;
        let record = tx.task(task).await?.with_context(|| format!("there is no task {task} on this machine"))?;
        Ok(Entry::of(self, tx, record))
    }

    /// Masks an event, and appends it under the ledger's next id, which is returned.
    pub(crate) async fn append(&self, tx: &mut HostTx, mut event: Event) -> Result<i64> {
        event.id = tx.next(Counter::Event).await?;
        event.mask(&self.masker);
        event.shorten();
        tx.append(&event).await?;
        Ok(event.id)
    }

    /// Records that a send is refused, unless it was taken before.
    pub(crate) async fn refuse(&self, id: &SendId, refusal: Refusal) -> Result<()> {
        let mut tx = self.store.begin().await?;
        if tx.take_send(id).await? {
            self.append(&mut tx, receipt(Receipt::refused(id.clone(), refusal))).await?;
        }
        Ok(tx.commit().await?)
    }

    /// Adds one line to a task's history.
    pub(crate) async fn note(&self, task: TaskId, body: EventBody) -> Result<()> {
        let mut entry = self.entry(task).await?;
        entry.emit(body).await?;
        entry.commit().await
    }

    pub(crate) async fn record(&self, task: TaskId) -> Result<TaskRecord> {
        self.store.task(task).await?.with_context(|| format!("there is no task {task} on this machine"))
    }

    /// Changes a task's record, with no event of its own.
    pub(crate) async fn amend(&self, task: TaskId, change: impl FnOnce(&mut TaskRecord)) -> Result<()> {
        let mut entry = self.entry(task).await?;
        change(&mut entry.record);
        entry.commit().await
    }
}

/// An event with the ledger's next id.
async fn new_event(tx: &mut HostTx, body: EventBody) -> Result<Event> {
    Ok(Event::new(tx.next(Counter::Event).await?, Timestamp::now(), body))
}

/// An event that has yet to get its id.
pub(crate) fn draft(body: EventBody) -> Event {
    Event::new(0, Timestamp::now(), body)
}

/// An event that only says where a send stands.
pub(crate) fn receipt(receipt: Receipt) -> Event {
    Event { receipt: Some(receipt), ..draft(EventBody::Sync) }
}

impl Entry {
    pub fn of(host: &Host, tx: HostTx, record: TaskRecord) -> Self {
        let record = Box::new(record);
        Self { tx, told: record.task.clone().into(), stored: Some(record.clone()), record, masker: host.masker.clone() }
    }

    pub fn of_new_task(host: &Host, tx: HostTx, record: TaskRecord) -> Self {
        Self { stored: None, ..Self::of(host, tx, record) }
    }

    pub fn id(&self) -> TaskId {
        self.record.task.id
    }

    pub fn step(&mut self, step: TaskTransition) -> Result<()> {
        let Task { id, state, .. } = &mut self.record.task;
        *state = state.after(step).with_context(|| format!("{id} is {state}, which {step:?} cannot follow"))?;
        Ok(())
    }

    pub async fn emit(&mut self, body: EventBody) -> Result<()> {
        self.emit_with(body, |_| {}).await
    }

    /// Appends an event that carries the task as it now is. Masking happens here, before anything can leave.
    pub async fn emit_with(&mut self, body: EventBody, fill: impl FnOnce(&mut Event)) -> Result<()> {
        let mut event = new_event(&mut self.tx, body).await?;
        self.record.task.updated = event.at;
        *self.told = self.record.task.clone();
        event.task = Some(self.record.task.clone());
        fill(&mut event);
        event.mask(&self.masker);
        event.shorten();
        Ok(self.tx.append(&event).await?)
    }

    pub async fn confirm(&mut self, send: SendId, state: SendState) -> Result<()> {
        let receipt = Receipt::new(send, state, self.id());
        self.emit_with(EventBody::Sync, |event| event.receipt = Some(receipt)).await
    }

    pub async fn commit(self) -> Result<()> {
        Ok(self.close().await?.commit().await?)
    }

    /// Writes the task, and returns the transaction for more.
    pub async fn close(mut self) -> Result<HostTx> {
        if *self.told != self.record.task {
            self.emit(EventBody::Sync).await?;
        }
        if self.stored.as_ref() != Some(&self.record) {
            self.tx.put_task(&self.record).await?;
        }
        Ok(self.tx)
    }

    pub async fn unread(&mut self) -> Result<Vec<Letter>> {
        Ok(self.tx.unread_letters(self.record.task.id).await?)
    }

    pub async fn open_questions(&mut self) -> Result<Vec<QuestionRecord>> {
        Ok(self.tx.open_questions(self.record.task.id).await?)
    }

    /// The unread letter that answers a question.
    pub async fn answer_to(&mut self, id: QuestionId) -> Result<Option<(Letter, Answer)>> {
        Ok(self.unread().await?.into_iter().find_map(|letter| match letter.body.clone() {
            LetterBody::Answer { question, answer } if question == id => Some((letter, answer)),
            _ => None,
        }))
    }

    /// Puts a letter at the end of the worker's queue.
    pub async fn post(&mut self, body: LetterBody, send: Option<SendId>) -> Result<()> {
        let id = self.tx.next(Counter::Letter).await?;
        Ok(self.tx.put_letter(&Letter { id, task: self.id(), body, send, stage: LetterStage::Waiting }).await?)
    }

    /// Records that a letter is being handed to the worker.
    pub async fn hand_over(&mut self, letter: &Letter) -> Result<()> {
        self.tx.put_letter(&Letter { stage: LetterStage::Sent, ..letter.clone() }).await?;
        match &letter.send {
            Some(send) if letter.stage == LetterStage::Waiting => {
                self.confirm(send.clone(), SendState::Delivered).await
            }
            _ => Ok(()),
        }
    }

    /// Records that the worker has acted on what it was handed, so a restart does not hand it over again.
    pub async fn mark_read(&mut self) -> Result<()> {
        for letter in self.unread().await?.into_iter().filter(|letter| letter.stage == LetterStage::Sent) {
            self.tx.put_letter(&Letter { stage: LetterStage::Read, ..letter }).await?;
        }
        Ok(())
    }

    /// Opens a question. A task has one of each kind at a time, so this replaces the one before it.
    pub async fn ask(&mut self, draft: Draft) -> Result<QuestionId> {
        let Draft { kind, text, options, options_only, app_may_approve, blocking, landing, at_desktop, subject } =
            draft;
        // The worker is blocked on a blocking question, so only another of those can replace it.
        let replaced = |open: &QuestionRecord| if open.blocking { blocking } else { open.question.kind == kind };
        // A prompt for a host stands beside the worker's own.
        let replaced = |open: &QuestionRecord| !open.is_for_a_host() && replaced(open);
        self.withdraw(replaced, "A newer question replaced it.").await?;
        self.mark_read().await?;
        // No worker waits on a landing.
        if landing.is_none() {
            self.step(TaskTransition::Wait)?;
        }

        let action = (kind == QuestionKind::Permission).then(|| text.clone());
        let (task, status, asked) = (self.id(), QuestionStatus::Open, Timestamp::now());
        let mut question = Question {
            id: QuestionId(0),
            task,
            kind,
            text,
            options,
            options_only,
            app_may_approve,
            asked,
            status,
            source: None,
            landing,
            at_desktop,
        };
        self.emit_with(EventBody::Question, |event| {
            question.id = QuestionId(event.id);
            event.question = Some(question.clone());
        })
        .await?;
        let id = question.id;
        self.tx.put_question(&QuestionRecord { question, blocking, action, subject }).await?;
        Ok(id)
    }

    /// Closes the open questions that `which` picks, unanswered. Returns how many there were.
    pub async fn withdraw(&mut self, which: impl Fn(&QuestionRecord) -> bool, why: &str) -> Result<usize> {
        let mut picked = self.open_questions().await?;
        picked.retain(which);
        for record in &mut picked {
            record.question.status = QuestionStatus::Closed;
            self.tx.put_question(record).await?;
            self.emit_with(EventBody::Withdrawn { reason: why.into() }, |event| {
                event.question = Some(record.question.clone())
            })
            .await?;
        }
        Ok(picked.len())
    }

    /// Ends the task, and with it its questions.
    pub async fn end(&mut self, step: TaskTransition, body: EventBody) -> Result<()> {
        self.step(step)?;
        self.record.first_ended_at.get_or_insert_with(Timestamp::now);
        self.record.task.desktop = false;
        self.record.task.pause = None;
        self.withdraw(|_| true, "The task ended.").await?;
        self.emit(body).await
    }
}
