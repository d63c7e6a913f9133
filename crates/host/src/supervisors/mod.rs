//! The supervisors that people already run: an OpenClaw agent, or a team that works from a ledger.
//!
//! Both keep a [work log](crate::worklog), which is the truth about their tasks. Sends are written to it under keys, so
//! a second try adds nothing, and it is read into the host's own ledger, from which events go up as any others do.
//! One task does all that in turn. Only what takes long, a turn of OpenClaw's or the watching of a pane, runs beside it.

mod answers;
mod briefs;
mod intake;
mod openclaw;
mod panes;
mod programs;
mod records;
mod status;
mod tail;
pub mod worklog;

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tieline_core::{
    Event, Refusal, SendId,
    link::SupervisorKind,
    worklog::{Board, UnlinkedRequest},
};
use tieline_store::{Waiter, host::HostTx};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub(crate) use self::status::{
    distrust, has_lost, machine_notice, may_have, note_shown, require_own_branches, tasks_known_to_hub,
};
pub use self::{
    programs::Programs,
    status::{SupervisorStatus, supervisor_status},
};
use self::{
    records::{Epoch, Filed, Health, Message, Note, Place, Posed, Problem, Typing, Untaken},
    worklog::{Command, Emit, Log},
};
use crate::{host::Host, journal, policy::Supervision};

/// How often to ask what cannot tell us: another program's log, and Herdr.
const POLL: Duration = Duration::from_secs(2);

pub(crate) struct OutsideSupervisor {
    host: Host,
    /// Cancelled once the programs of the host before this one are gone, and with them any write that was under way.
    leftovers_gone: CancellationToken,
    /// A copy of what the ledger has. A step that fails may leave it ahead, so it is then read again.
    memory: Memory,
    is_loaded: bool,
    tools: Option<Tools>,
    changes: Option<Waiter>,
    jobs: JoinSet<(SendId, Outcome)>,
    /// The sends that have a job, and its outcome until that is stored.
    running: HashMap<SendId, Option<Outcome>>,
    /// When there is next something to do that nothing will tell us of.
    alarm: Option<tokio::time::Instant>,
    /// Since when the send in front has been turned down by a log that can be read.
    stuck: Option<(SendId, Timestamp)>,
    watcher: panes::Watcher,
}

#[derive(Default)]
struct Memory {
    place: Option<Place>,
    epoch: i64,
    board: Board,
    waiting: Vec<UnlinkedRequest>,
    health: Health,
}

#[derive(Clone)]
struct Tools {
    programs: Programs,
    log: Log,
}

#[derive(Clone)]
enum Outcome {
    Turn(openclaw::Turn),
    Keys(panes::Keys),
}

impl OutsideSupervisor {
    pub fn new(host: Host, leftovers_gone: CancellationToken) -> Self {
        let (memory, jobs, running, watcher) = Default::default();
        Self {
            host,
            leftovers_gone,
            memory,
            is_loaded: false,
            tools: None,
            changes: None,
            jobs,
            running,
            alarm: None,
            stuck: None,
            watcher,
        }
    }

    pub async fn has_a_log(&mut self) -> Result<bool> {
        self.load().await.map(|()| self.memory.place.is_some())
    }

    pub fn has_started_over_since(&self, event: i64) -> bool {
        self.memory.epoch > event
    }

    /// Brings the ledger level with the log, and starts what is due. Returns whether to call it again at once.
    pub async fn catch_up(&mut self, settings: &Supervision) -> Result<bool> {
        self.load().await?;
        self.alarm = None;
        if !settings.kind.keeps_a_log() {
            (self.tools, self.changes) = (None, None);
            if settings.kind == SupervisorKind::Builtin && self.memory.place.is_some() {
                self.leave().await?;
            }
            return Ok(false);
        }
        self.leftovers_gone.cancelled().await;
        if self.tools.as_ref().is_none_or(|tools| *tools.programs.settings != *settings) {
            let log = Log::of(&self.host, settings).await?;
            self.changes = log.watch()?;
            self.tools = Some(Tools { programs: Programs::new(&self.host, settings), log });
        }
        if self.changes.is_none() {
            self.wake_in(POLL);
        }
        self.store_outcomes().await?;
        let tools = self.tools()?;
        if self.tail(&tools).await? || self.write_notes(&tools.log).await? {
            return Ok(true);
        }
        self.start_messages(&tools).await?;
        self.start_typing(&tools).await?;
        self.watch_herdr(&tools).await?;
        Ok(false)
    }

    /// Returns when there may be something to do. It can be dropped at any moment.
    pub async fn wait_for_news(&mut self) {
        let (changes, alarm) = (self.changes.as_mut(), self.alarm);
        tokio::select! {
            Some(()) = async { changes?.changed().await; Some(()) } => {}
            Some(()) = async { tokio::time::sleep_until(alarm?).await; Some(()) } => {}
            Some(Ok((send, outcome))) = self.jobs.join_next() => drop(self.running.insert(send, Some(outcome))),
            else => std::future::pending().await,
        }
    }

    /// Ends every job. The ledger has all that is needed to start them again.
    pub async fn halt(&mut self) {
        self.jobs.shutdown().await;
        self.running.clear();
        self.is_loaded = false;
    }

    /// Hears that a step has failed.
    pub async fn record_failure(&mut self, problem: &str) {
        self.is_loaded = false;
        if self.tools.is_some() && self.load().await.is_ok() {
            self.report(problem).await;
        }
    }

    async fn load(&mut self) -> Result<()> {
        if self.is_loaded {
            return Ok(());
        }
        let ledger = &self.host.store;
        let place: Option<Place> = ledger.document("").await?;
        let cards = ledger.documents().await?.into_iter().map(|Filed { id, card }| (id, card)).collect();
        self.memory = Memory {
            board: Board { reading: place.as_ref().map(|place| place.reading).unwrap_or_default(), cards },
            place,
            epoch: ledger.document::<Epoch>("").await?.unwrap_or_default().0,
            waiting: ledger.documents::<Untaken>().await?.into_iter().map(|it| it.0).collect(),
            health: ledger.document("").await?.unwrap_or_default(),
        };
        self.is_loaded = true;
        Ok(())
    }

    fn tools(&self) -> Result<Tools> {
        self.tools.clone().context("this machine has no outside supervisor")
    }

    fn wake_in(&mut self, pause: Duration) {
        self.alarm = self.alarm.into_iter().chain([tokio::time::Instant::now() + pause]).min();
    }

    /// Keeps a problem for `supervisor status`. That is only for show, so a ledger that cannot take it stops nothing.
    async fn report(&mut self, problem: &str) {
        let (text, at) = (self.host.masker.mask(problem), Timestamp::now());
        let is_known = |last: &Problem| last.text == text && at < last.at + Duration::from_secs(60);
        if !self.memory.health.last_error.as_ref().is_some_and(is_known) {
            self.memory.health.last_error = Some(Problem { at, text });
            let _ = self.host.store.put_document(&self.memory.health).await;
        }
    }

    /// Appends events, and stores the tasks and questions that they carry.
    async fn publish(&self, tx: &mut HostTx, events: Vec<Event>) -> Result<()> {
        for event in events {
            if let Some((&id, card)) =
                event.task.as_ref().and_then(|task| self.memory.board.cards.get_key_value(&task.id))
            {
                tx.put_document(&Filed { id, card: card.clone() }).await?;
            }
            if let Some(question) = event.question.clone() {
                tx.put_document(&Posed { question, answer: None }).await?;
            }
            self.host.journal.append(tx, event).await?;
        }
        Ok(())
    }

    /// Returns whether there were any.
    async fn write_notes(&mut self, log: &Log) -> Result<bool> {
        let notes = self.host.store.documents::<Note>().await?;
        let had_any = !notes.is_empty();
        for Note { key, kind, task, text, receipt } in notes {
            let emit = Emit { kind: kind.clone(), text, task, dedupe: Some(key.clone()), ..Emit::default() };
            let event = match log.add(Command::Emit(emit)).await {
                Err(error) if error.is::<Refusal>() => {
                    self.report(&format!("{kind} could not be written: {error}")).await;
                    None
                }
                added => added?,
            };
            let mut tx = self.host.store.begin().await?;
            tx.delete_document::<Note>(&key).await?;
            if let Some(receipt) = receipt {
                self.host
                    .journal
                    .append(&mut tx, journal::receipt_event(tieline_core::Receipt { event, ..receipt }))
                    .await?;
            }
            tx.commit().await?;
        }
        Ok(had_any)
    }

    async fn store_outcomes(&mut self) -> Result<()> {
        while let Some(Ok((send, outcome))) = self.jobs.try_join_next() {
            self.running.insert(send, Some(outcome));
        }
        let ended = self.running.iter().filter_map(|(send, outcome)| Some((send.clone(), outcome.clone()?)));
        for (send, outcome) in ended.collect::<Vec<_>>() {
            let ledger = self.host.store.clone();
            match (
                outcome,
                ledger.document::<Message>(send.as_str()).await?,
                ledger.document::<Typing>(send.as_str()).await?,
            ) {
                (Outcome::Turn(turn), Some(message), _) => self.end_turn(message, turn).await?,
                (Outcome::Keys(keys), _, Some(typing)) => self.end_typing(typing, keys).await?,
                _ => {}
            }
            self.running.remove(&send);
        }
        Ok(())
    }
}
