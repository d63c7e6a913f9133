//! Writes one send to the work log. It has no receipt until it is there, so the hub keeps it meanwhile.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::{Timestamp, tz::TimeZone};
use tieline_core::{
    Event, Order, Priority, Receipt, Refusal, SendId, SendState, TaskId, TaskOrRequest, text,
    worklog::{self, OURS, SourceLine, UnlinkedRequest, kind},
};
use tieline_store::host::HostTx;

use super::{
    OutsideSupervisor, Tools, briefs,
    records::{Attempt, Message, Taken, Untaken},
    worklog::{Command, Emit, task_in},
};
use crate::{incoming::IncomingSend, journal};

/// How long a log that can be read may turn one send down, before that is refused so that those behind it can go.
const PATIENCE: Duration = Duration::from_secs(10 * 60);

/// One try at one send.
pub(super) struct Intake<'a> {
    pub outside: &'a mut OutsideSupervisor,
    pub tools: Tools,
    pub send: &'a IncomingSend,
    pub attempt: Attempt,
    /// Whether an earlier try may have got as far as the log.
    pub is_retry: bool,
}

impl OutsideSupervisor {
    /// An error means that the send has no receipt, and to try again.
    pub async fn take(&mut self, send: &IncomingSend) -> Result<()> {
        let (ledger, now) = (self.host.store.clone(), Timestamp::now());
        if ledger.has_taken(&send.id).await? {
            return Ok(());
        }
        let (earlier, since) =
            (ledger.document(send.id.as_str()).await?, self.memory.place.as_ref().map_or(0, |it| it.cursor));
        let is_retry = earlier.is_some();
        let attempt = earlier.unwrap_or(Attempt { send: send.id.clone(), at: now, since, accepted: None });
        let Err(error) = Intake { tools: self.tools()?, outside: self, send, attempt, is_retry }.run().await else {
            return Ok(());
        };

        self.stuck.take_if(|(stuck, _)| *stuck != send.id);
        let is_hopeless = now > self.stuck.get_or_insert((send.id.clone(), now)).1 + PATIENCE;
        let refusal = match error.downcast::<Refusal>() {
            Ok(refusal) => refusal,
            Err(error) if is_hopeless && !error.is::<tieline_store::Error>() => Refusal::unavailable(format!(
                "the work log would not take it: {error:#}. Check whether it is there before sending it again"
            )),
            Err(error) => return Err(error),
        };
        let mut tx = ledger.begin().await?;
        tx.delete_document::<Attempt>(send.id.as_str()).await?;
        tx.delete_document::<Untaken>(send.id.as_str()).await?;
        tx.commit().await?;
        self.memory.waiting.retain(|waiting| waiting.request != send.id);
        self.host.journal.refuse_send(&send.id, refusal).await
    }
}

impl Intake<'_> {
    async fn run(mut self) -> Result<()> {
        let is_ledger = self.is_ledger();
        match &self.send.order {
            Order::Request { text, repo, project, priority, .. } if is_ledger => {
                self.request_of_team(text, &briefs::particulars(repo.as_deref(), project.as_deref(), *priority)).await
            }
            Order::Request { text, repo, project, priority, .. } => {
                self.request_of_agent(text, repo, project, *priority).await
            }
            Order::Followup { task, text } => self.followup(task, text).await,
            Order::Answer { question, reply } => self.answer(*question, reply).await,
            Order::Context { task, hook, text } => {
                let words = text::as_data(hook, text);
                self.begin("").await?;
                let event =
                    self.write(kind::CONTEXT, Some(*task), words.clone(), format!("context:{}", self.send.id)).await?;
                let kept = "It is kept in the ledger, and is not passed to the task's worker.";
                self.pass_on(*task, event, (!is_ledger).then(|| briefs::context(self.send, *task, &words)), kept).await
            }
            Order::Land { .. } | Order::Check { .. } | Order::Discard { .. } => {
                bail!(Refusal::conflict("this machine's supervisor checks and lands its own work; send it a follow-up"))
            }
            Order::Cancel { .. } | Order::Unknown => bail!(Refusal::conflict(
                "this machine's supervisor runs its own workers, so tieline cannot stop one; send a follow-up that asks it to"
            )),
        }
    }

    pub fn is_ledger(&self) -> bool {
        self.outside.memory.board.reading.is_ledger
    }

    pub fn origin(&self) -> SourceLine<'_> {
        let form = self.tools.programs.settings.source_line.unwrap_or_default();
        SourceLine { form, app: &self.send.from.name, at: self.attempt.at.to_zoned_datetime(TimeZone::system()) }
    }

    /// Stores the attempt, and notes any line of the user's `words` that could later be misread.
    pub async fn begin(&mut self, words: &str) -> Result<()> {
        if self.is_retry {
            return Ok(());
        }
        let mut tx = self.outside.host.store.begin().await?;
        tx.put_document(&self.attempt).await?;
        for waiting in &mut self.outside.memory.waiting {
            if waiting.request == self.send.id || waiting.hear(words) {
                tx.put_document(&Untaken(waiting.clone())).await?;
            }
        }
        tx.commit().await?;
        if worklog::imitates(words) {
            let id = &self.send.id;
            self.outside.report(&format!("{id} has a line that imitates one of tieline's. Its words are written as they are, and the true source line is the last.")).await;
        }
        Ok(())
    }

    /// The id of the entry with this key, whether it is written now or was before.
    pub async fn write(&self, kind: &str, task: Option<TaskId>, text: String, key: String) -> Result<i64> {
        let (log, dedupe) = (&self.tools.log, Some(key));
        let emit = Emit { kind: kind.into(), text, task, dedupe: dedupe.clone(), ..Emit::default() };
        if let Some(event) = log.add(Command::Emit(emit)).await? {
            return Ok(event);
        }
        for since in [self.attempt.since, 0] {
            if let Some(entry) = log.find(since, |entry| entry.dedupe == dedupe).await? {
                return Ok(entry.id);
            }
        }
        bail!("host-task did not record {kind}, and gave no reason")
    }

    /// The transaction that takes the send. The caller adds to it and commits.
    pub async fn finish(&self, receipt: Receipt) -> Result<HostTx> {
        let mut tx = self.outside.host.store.begin().await?;
        tx.take_send(&self.send.id).await?;
        tx.delete_document::<Attempt>(self.send.id.as_str()).await?;
        // With its task, which the hub may not have heard of yet.
        let card = receipt.task.and_then(|id| Some(self.outside.memory.board.cards.get(&id)?.sync(id)));
        let event = Event { task: card.and_then(|card| card.task), ..journal::receipt_event(receipt) };
        self.outside.publish(&mut tx, vec![event]).await.map(|()| tx)
    }

    async fn request_of_team(&mut self, words: &str, particulars: &str) -> Result<()> {
        let id = &self.send.id;
        let text = self.origin().request(words, particulars, id);
        if !self.is_retry {
            let all = &mut self.outside.memory.waiting;
            all.retain(|waiting| waiting.request != *id);
            all.push(UnlinkedRequest { request: id.clone(), text: text.clone(), event: None, echoes: Vec::new() });
        }
        self.begin(words).await?;
        let event = self.write(kind::REQUEST, None, text, format!("{OURS}request:{id}")).await?;
        let receipt = match self.outside.host.store.document::<Taken>(id.as_str()).await? {
            Some(taken) => Receipt::new(id.clone(), SendState::TakenUp, taken.task),
            None => Receipt::bare(id.clone(), SendState::Recorded).noting(format!(
                "It is in the work ledger as event {event}. The team gives it a task id when it takes it up."
            )),
        };
        let mut tx = self.finish(Receipt { event: Some(event), ..receipt }).await?;
        if let Some(kept) = self.outside.memory.waiting.iter_mut().find(|kept| kept.request == *id) {
            kept.event = Some(event);
            tx.put_document(&Untaken(kept.clone())).await?;
        }
        Ok(tx.commit().await?)
    }

    async fn request_of_agent(
        &mut self,
        words: &str,
        repo: &Option<String>,
        project: &Option<String>,
        priority: Priority,
    ) -> Result<()> {
        let (id, log) = (&self.send.id, self.tools.log.clone());
        // The title is not an option's value, so it must not start as an option does.
        let title = text::title(&self.outside.host.masker.mask(words));
        let title =
            Some(title.trim_start_matches(['-', ' ']).to_owned()).filter(|it| !it.is_empty()).unwrap_or(id.to_string());
        let text = self.origin().request(words, "", id);
        log.admit(&text)?;
        self.begin(words).await?;
        // `create` has no key. Sends go one at a time, so a task of this title since the first try is this one's.
        let is_it = |entry: &worklog::WorkLogEntry| {
            entry.kind == kind::TASK_REQUESTED && entry.get("title").as_ref() == Some(&title)
        };
        let earlier = if self.is_retry { log.find(self.attempt.since, is_it).await? } else { None };
        let (task, fields) = match earlier.and_then(|entry| entry.task()) {
            Some(task) => (task, log.show(task).await?.with_context(|| format!("host-task has lost {task}"))?),
            None => {
                let (project, repo, priority) = (project.clone(), repo.clone(), Some(briefs::grade(priority).into()));
                task_in(&log.run(Command::Create { title, project, repo, worker: None, priority }).await?)?
            }
        };
        let event = self.write(kind::SENT_REQUEST, Some(task), text, format!("{OURS}request:{id}")).await?;

        let board = &mut self.outside.memory.board;
        board.refresh(task, fields, Timestamp::now());
        board.cards.entry(task).and_modify(|card| card.request = Some(id.clone()));
        let mut tx =
            self.finish(Receipt { event: Some(event), ..Receipt::new(id.clone(), SendState::TakenUp, task) }).await?;
        tx.put_document(&Taken { request: id.clone(), task }).await?;
        let particulars = briefs::particulars(repo.as_deref(), project.as_deref(), priority);
        tx.put_document(&Message::new(
            id,
            task,
            briefs::request(&self.tools.programs, self.send, task, words, &particulars),
            None,
        ))
        .await?;
        Ok(tx.commit().await?)
    }

    async fn followup(&mut self, target: &TaskOrRequest, words: &str) -> Result<()> {
        let (id, is_ledger) = (&self.send.id, self.is_ledger());
        let (task, waiting) = match target {
            TaskOrRequest::Task(task) => (Some(*task), None),
            TaskOrRequest::Request(request) => match self.outside.host.store.document::<Taken>(request.as_str()).await?
            {
                Some(taken) => (Some(taken.task), None),
                None if is_ledger && self.outside.memory.waiting.iter().any(|it| it.request == *request) => {
                    (None, Some(request))
                }
                None => {
                    bail!(Refusal::not_found(format!("this machine has no task for {request}; send a new request")))
                }
            },
        };
        self.begin(words).await?;
        let (kind, text) =
            (if is_ledger { kind::FOLLOWUP } else { kind::SENT_FOLLOWUP }, self.origin().followup(words, id, waiting));
        let event = self.write(kind, task, text, format!("{OURS}followup:{id}")).await?;
        let kept = format!("It is in the work ledger as event {event}, for the team to act on.");
        match task {
            Some(task) => {
                self.pass_on(task, event, (!is_ledger).then(|| briefs::followup(self.send, task, words)), &kept).await
            }
            None => {
                let receipt =
                    Receipt { event: Some(event), ..Receipt::bare(id.clone(), SendState::Recorded).noting(kept) };
                Ok(self.finish(receipt).await?.commit().await?)
            }
        }
    }

    /// Takes a send that is in the log, and queues its message. One that has no message is only `kept`.
    async fn pass_on(&self, task: TaskId, event: i64, message: Option<String>, kept: &str) -> Result<()> {
        let id: &SendId = &self.send.id;
        let (state, note) = match message {
            Some(_) => (SendState::Pending, "The supervisor gets it next, in that task's session."),
            None => (SendState::Recorded, kept),
        };
        let mut tx =
            self.finish(Receipt { event: Some(event), ..Receipt::new(id.clone(), state, task).noting(note) }).await?;
        if let Some(text) = message {
            tx.put_document(&Message::new(id, task, text, Some(SendState::Delivered))).await?;
        }
        Ok(tx.commit().await?)
    }
}
