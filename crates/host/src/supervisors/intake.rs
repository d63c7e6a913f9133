//! Writes one send to the work log. The send has no receipt until it is in the log, so the hub keeps it meanwhile.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::{Timestamp, tz::TimeZone};
use tieline_core::{
    Event, Order, Priority, Receipt, Refusal, SendId, SendState, TaskId, TaskOrRequest, text,
    worklog::{self, OWN_KEY_PREFIX, SourceLine, UnlinkedRequest, kind},
};
use tieline_store::host::HostTx;

use super::{
    OutsideSupervisor, SupervisorAccess, openclaw_prompts,
    records::{LinkedRequest, OpenClawMessage, SendAttempt, StoredUnlinkedRequest},
    worklog::{EmitArguments, WorkLogCommand, parse_task},
};
use crate::{incoming::IncomingSend, journal};

/// How long a readable log may turn a send down. The send is then refused, so that the sends behind it can go.
const STUCK_SEND_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// One try at one send.
pub(super) struct SendIntake<'a> {
    pub supervisor: &'a mut OutsideSupervisor,
    pub access: SupervisorAccess,
    pub send: &'a IncomingSend,
    pub attempt: SendAttempt,
    /// Whether an earlier try may have got as far as the log.
    pub is_retry: bool,
}

impl OutsideSupervisor {
    /// Writes a send to the log. An error means that the send has no receipt, and that the caller should try again.
    pub async fn take(&mut self, send: &IncomingSend) -> Result<()> {
        let store = self.host.store.clone();
        let now = Timestamp::now();
        if store.has_taken(&send.id).await? {
            return Ok(());
        }
        let earlier = store.document(send.id.as_str()).await?;
        let since = self.mirror.position.as_ref().map_or(0, |position| position.cursor);
        let is_retry = earlier.is_some();
        let attempt = earlier.unwrap_or(SendAttempt { send: send.id.clone(), at: now, since, accepted: None });
        let Err(error) = SendIntake { access: self.access()?, supervisor: self, send, attempt, is_retry }.run().await
        else {
            return Ok(());
        };

        self.stuck.take_if(|(stuck, _)| *stuck != send.id);
        let has_timed_out = now > self.stuck.get_or_insert((send.id.clone(), now)).1 + STUCK_SEND_TIMEOUT;
        let refusal = match error.downcast::<Refusal>() {
            Ok(refusal) => refusal,
            Err(error) if has_timed_out && !error.is::<tieline_store::Error>() => {
                Refusal::unavailable(format!("the work log would not take it: {error:#}"))
                    .with_advice("check whether it is there before sending it again")
            }
            Err(error) => return Err(error),
        };
        let mut tx = store.begin().await?;
        tx.delete_document::<SendAttempt>(send.id.as_str()).await?;
        tx.delete_document::<StoredUnlinkedRequest>(send.id.as_str()).await?;
        tx.commit().await?;
        self.mirror.waiting.retain(|waiting| waiting.request != send.id);
        self.host.journal.refuse_send(&send.id, refusal).await
    }
}

impl SendIntake<'_> {
    async fn run(mut self) -> Result<()> {
        let is_ledger = self.is_ledger();
        match &self.send.order {
            Order::Request { text, repo, project, priority, .. } if is_ledger => {
                self.request_of_team(
                    text,
                    &openclaw_prompts::request_details(repo.as_deref(), project.as_deref(), *priority),
                )
                .await
            }
            Order::Request { text, repo, project, priority, .. } => {
                self.request_of_agent(text, repo, project, *priority).await
            }
            Order::Followup { task, text, .. } => self.followup(task, text).await,
            Order::Answer { question, reply, .. } => self.answer(*question, reply).await,
            Order::Context { task, hook, text } => {
                let words = text::as_data(hook, text);
                self.begin("").await?;
                let event = self
                    .write_entry(kind::CONTEXT, Some(*task), words.clone(), format!("context:{}", self.send.id))
                    .await?;
                let recorded_note = "It is kept in the work ledger, and is not passed to the task's worker.";
                self.finish_and_queue_message(
                    *task,
                    event,
                    (!is_ledger).then(|| openclaw_prompts::context(self.send, *task, &words)),
                    recorded_note,
                )
                .await
            }
            Order::Land { .. } | Order::Check { .. } | Order::Discard { .. } => {
                bail!(
                    Refusal::conflict("this machine's supervisor checks and lands its own work")
                        .with_advice("send it a follow-up")
                )
            }
            Order::Cancel { .. } | Order::Stop { .. } | Order::Unknown => bail!(
                Refusal::conflict("this machine's supervisor runs its own workers, so tieline cannot stop one")
                    .with_advice("send a follow-up that asks it to")
            ),
        }
    }

    pub fn is_ledger(&self) -> bool {
        self.supervisor.mirror.board.reading.is_ledger
    }

    pub fn source_line(&self) -> SourceLine<'_> {
        let form = self.access.programs.settings.source_line.unwrap_or_default();
        SourceLine { form, app: &self.send.from.name, at: self.attempt.at.to_zoned_datetime(TimeZone::system()) }
    }

    /// Stores the attempt, and notes any line of the user's `words` that could later be misread.
    pub async fn begin(&mut self, words: &str) -> Result<()> {
        if self.is_retry {
            return Ok(());
        }
        let mut tx = self.supervisor.host.store.begin().await?;
        tx.put_document(&self.attempt).await?;
        for waiting in &mut self.supervisor.mirror.waiting {
            if waiting.request == self.send.id || waiting.hear(words) {
                tx.put_document(&StoredUnlinkedRequest(waiting.clone())).await?;
            }
        }
        tx.commit().await?;
        if worklog::imitates(words) {
            let id = &self.send.id;
            let problem = format!(
                "{id} has a line that imitates one of tieline's. Its words are written as they are, and the true \
                 source line is the last."
            );
            self.supervisor.record_problem(&problem).await;
        }
        Ok(())
    }

    /// Writes an entry under `key`, unless the log has that key already. Returns the entry's id either way.
    pub async fn write_entry(&self, kind: &str, task: Option<TaskId>, text: String, key: String) -> Result<i64> {
        let log = &self.access.log;
        let dedupe = Some(key);
        let emit = EmitArguments { kind: kind.into(), text, task, dedupe: dedupe.clone(), ..EmitArguments::default() };
        if let Some(event) = log.add(WorkLogCommand::Emit(emit)).await? {
            return Ok(event);
        }
        for since in [self.attempt.since, 0] {
            if let Some(entry) = log.find(since, |entry| entry.dedupe == dedupe).await? {
                return Ok(entry.id);
            }
        }
        bail!("host-task did not record {kind}, and gave no reason")
    }

    /// Begins the transaction that takes the send. The caller adds to it and commits.
    pub async fn finish(&self, receipt: Receipt) -> Result<HostTx> {
        let mut tx = self.supervisor.host.store.begin().await?;
        tx.take_send(&self.send.id).await?;
        tx.delete_document::<SendAttempt>(self.send.id.as_str()).await?;
        // The receipt carries its task, which the hub may not have heard of yet.
        let card = receipt.task.and_then(|id| Some(self.supervisor.mirror.board.tasks_by_id.get(&id)?.sync(id)));
        let event = Event { task: card.and_then(|card| card.task), ..journal::receipt_event(receipt) };
        self.supervisor.publish(&mut tx, vec![event]).await.map(|()| tx)
    }

    async fn request_of_team(&mut self, words: &str, request_details: &str) -> Result<()> {
        let id = &self.send.id;
        let text = self.source_line().request(words, request_details, id);
        if !self.is_retry {
            let unlinked = &mut self.supervisor.mirror.waiting;
            unlinked.retain(|waiting| waiting.request != *id);
            unlinked.push(UnlinkedRequest { request: id.clone(), text: text.clone(), event: None, echoes: Vec::new() });
        }
        self.begin(words).await?;
        let event = self.write_entry(kind::REQUEST, None, text, format!("{OWN_KEY_PREFIX}request:{id}")).await?;
        let receipt = match self.supervisor.host.store.document::<LinkedRequest>(id.as_str()).await? {
            Some(taken) => Receipt::new(id.clone(), SendState::TakenUp, taken.task),
            None => Receipt::bare(id.clone(), SendState::Recorded).noting(format!(
                "It is in the work ledger as event {event}. The team gives it a task id when it takes it up."
            )),
        };
        let mut tx = self.finish(Receipt { event: Some(event), ..receipt }).await?;
        if let Some(unlinked) = self.supervisor.mirror.waiting.iter_mut().find(|unlinked| unlinked.request == *id) {
            unlinked.event = Some(event);
            tx.put_document(&StoredUnlinkedRequest(unlinked.clone())).await?;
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
        let id = &self.send.id;
        let log = self.access.log.clone();
        // The title is not an option's value, so it must not start as an option does.
        let title = text::title(&self.supervisor.host.masker.mask(words));
        let title = Some(title.trim_start_matches(['-', ' ']).to_owned())
            .filter(|title| !title.is_empty())
            .unwrap_or(id.to_string());
        let text = self.source_line().request(words, "", id);
        log.require_fits(&text)?;
        self.begin(words).await?;
        // `create` has no key. Sends go one at a time, so a task of this title since the first try is this send's.
        let is_this_request = |entry: &worklog::WorkLogEntry| {
            entry.kind == kind::TASK_REQUESTED && entry.get("title").as_ref() == Some(&title)
        };
        let earlier = if self.is_retry { log.find(self.attempt.since, is_this_request).await? } else { None };
        let (task, fields) = match earlier.and_then(|entry| entry.task()) {
            Some(task) => (task, log.show(task).await?.with_context(|| format!("host-task has lost {task}"))?),
            None => {
                let project = project.clone();
                let repo = repo.clone();
                let priority = Some(openclaw_prompts::priority_label(priority).into());
                parse_task(&log.run(WorkLogCommand::Create { title, project, repo, worker: None, priority }).await?)?
            }
        };
        let event =
            self.write_entry(kind::SENT_REQUEST, Some(task), text, format!("{OWN_KEY_PREFIX}request:{id}")).await?;

        let board = &mut self.supervisor.mirror.board;
        board.refresh(task, fields, Timestamp::now());
        board.tasks_by_id.entry(task).and_modify(|card| card.request = Some(id.clone()));
        let mut tx =
            self.finish(Receipt { event: Some(event), ..Receipt::new(id.clone(), SendState::TakenUp, task) }).await?;
        tx.put_document(&LinkedRequest { request: id.clone(), task }).await?;
        let request_details = openclaw_prompts::request_details(repo.as_deref(), project.as_deref(), priority);
        tx.put_document(&OpenClawMessage::new(
            id,
            task,
            openclaw_prompts::request(&self.access.programs, self.send, task, words, &request_details),
            None,
        ))
        .await?;
        Ok(tx.commit().await?)
    }

    async fn followup(&mut self, target: &TaskOrRequest, words: &str) -> Result<()> {
        let id = &self.send.id;
        let is_ledger = self.is_ledger();
        let (task, waiting) = match target {
            TaskOrRequest::Task(task) => (Some(*task), None),
            TaskOrRequest::Request(request) => {
                match self.supervisor.host.store.document::<LinkedRequest>(request.as_str()).await? {
                    Some(taken) => (Some(taken.task), None),
                    None if is_ledger
                        && self.supervisor.mirror.waiting.iter().any(|unlinked| unlinked.request == *request) =>
                    {
                        (None, Some(request))
                    }
                    None => {
                        bail!(
                            Refusal::not_found(format!("this machine has no task for {request}"))
                                .with_advice("send a new request")
                        )
                    }
                }
            }
        };
        self.begin(words).await?;
        let kind = if is_ledger { kind::FOLLOWUP } else { kind::SENT_FOLLOWUP };
        let text = self.source_line().followup(words, id, waiting);
        let event = self.write_entry(kind, task, text, format!("{OWN_KEY_PREFIX}followup:{id}")).await?;
        let recorded_note = format!("It is in the work ledger as event {event}, for the team to act on.");
        match task {
            Some(task) => {
                self.finish_and_queue_message(
                    task,
                    event,
                    (!is_ledger).then(|| openclaw_prompts::followup(self.send, task, words)),
                    &recorded_note,
                )
                .await
            }
            None => {
                let receipt = Receipt {
                    event: Some(event),
                    ..Receipt::bare(id.clone(), SendState::Recorded).noting(recorded_note)
                };
                Ok(self.finish(receipt).await?.commit().await?)
            }
        }
    }

    /// Takes a send that is in the log, and queues its message. With no message, the receipt says `recorded_note`.
    async fn finish_and_queue_message(
        &self,
        task: TaskId,
        event: i64,
        message: Option<String>,
        recorded_note: &str,
    ) -> Result<()> {
        let id: &SendId = &self.send.id;
        let (state, note) = match message {
            Some(_) => (SendState::Pending, "The supervisor gets it next, in that task's session."),
            None => (SendState::Recorded, recorded_note),
        };
        let mut tx =
            self.finish(Receipt { event: Some(event), ..Receipt::new(id.clone(), state, task).noting(note) }).await?;
        if let Some(text) = message {
            tx.put_document(&OpenClawMessage::new(id, task, text, Some(SendState::Delivered))).await?;
        }
        Ok(tx.commit().await?)
    }
}
