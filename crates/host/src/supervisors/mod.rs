//! The supervisors that people already run: an OpenClaw agent, or a team that works from a ledger.
//!
//! Both keep a [work log](crate::supervisors::worklog), which is the truth about their tasks. Sends are written to the
//! log under keys, so a second try adds nothing. The log is read into the host store, from which its events go to the
//! hub as any others do. One async task does all of that in turn. Only slow jobs run beside it: a turn of OpenClaw's,
//! or the watching of a pane.

mod admission;
mod answers;
mod intake;
mod log_reader;
mod openclaw;
mod openclaw_prompts;
mod panes;
mod programs;
mod records;
mod status;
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
    has_lost_request, machine_notice, mark_pending_as_tried, may_have_task, record_deliveries, require_own_branches,
    tasks_known_to_hub,
};
pub use self::{
    programs::SupervisorPrograms,
    status::{SupervisorStatus, supervisor_status},
};
use self::{
    records::{
        IdEpoch, LogPosition, OpenClawMessage, PaneAnswer, PendingLogEntry, StoredBoardTask, StoredQuestion,
        StoredUnlinkedRequest, SupervisorHealth, SupervisorProblem,
    },
    worklog::{EmitArguments, WorkLog, WorkLogCommand},
};
use crate::{host::Host, journal, policy::Supervision};

/// How often to poll the sources that cannot announce a change: another program's log, and Herdr.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct OutsideSupervisor {
    host: Host,
    /// Cancelled once the previous host's programs are gone, and with them any write that was under way.
    leftovers_gone: CancellationToken,
    /// A copy of what the host store holds. A step that fails may leave the copy ahead, so it is then loaded again.
    mirror: LogMirror,
    is_loaded: bool,
    access: Option<SupervisorAccess>,
    changes: Option<Waiter>,
    jobs: JoinSet<(SendId, JobOutcome)>,
    /// The sends that have a job, and its outcome until that is stored.
    running: HashMap<SendId, Option<JobOutcome>>,
    /// When there is next something to do that no notification will announce.
    wake_at: Option<tokio::time::Instant>,
    /// The send at the front of the queue, and since when a readable log has been turning it down.
    stuck: Option<(SendId, Timestamp)>,
    watcher: panes::HerdrWatcher,
}

/// What tieline has read of the work log so far.
#[derive(Default)]
struct LogMirror {
    position: Option<LogPosition>,
    epoch: i64,
    board: Board,
    waiting: Vec<UnlinkedRequest>,
    health: SupervisorHealth,
}

/// The means to reach a supervisor, as its current settings name them.
#[derive(Clone)]
struct SupervisorAccess {
    programs: SupervisorPrograms,
    log: WorkLog,
}

#[derive(Clone)]
enum JobOutcome {
    OpenClawTurn(openclaw::OpenClawTurn),
    Typing(panes::TypingOutcome),
}

impl OutsideSupervisor {
    pub fn new(host: Host, leftovers_gone: CancellationToken) -> Self {
        Self {
            host,
            leftovers_gone,
            mirror: LogMirror::default(),
            is_loaded: false,
            access: None,
            changes: None,
            jobs: JoinSet::new(),
            running: HashMap::new(),
            wake_at: None,
            stuck: None,
            watcher: panes::HerdrWatcher::default(),
        }
    }

    pub async fn has_a_log(&mut self) -> Result<bool> {
        self.load().await.map(|()| self.mirror.position.is_some())
    }

    fn has_started_over_since(&self, event: i64) -> bool {
        self.mirror.epoch > event
    }

    /// Brings the host store level with the log, and starts what is due. Returns whether to call it again at once.
    pub async fn catch_up(&mut self, settings: &Supervision) -> Result<bool> {
        self.load().await?;
        self.wake_at = None;
        if !settings.kind.keeps_a_log() {
            self.access = None;
            self.changes = None;
            if settings.kind == SupervisorKind::Builtin && self.mirror.position.is_some() {
                self.return_to_builtin().await?;
            }
            return Ok(false);
        }
        self.leftovers_gone.cancelled().await;
        if self.access.as_ref().is_none_or(|access| *access.programs.settings != *settings) {
            let log = WorkLog::of(&self.host, settings).await?;
            self.changes = log.watch()?;
            self.access = Some(SupervisorAccess { programs: SupervisorPrograms::new(&self.host, settings), log });
        }
        if self.changes.is_none() {
            self.wake_in(POLL_INTERVAL);
        }
        self.store_outcomes().await?;
        let access = self.access()?;
        if self.read_next_page(&access).await? || self.write_pending_entries(&access.log).await? {
            return Ok(true);
        }
        self.start_messages(&access).await?;
        self.start_typing(&access).await?;
        self.watch_herdr(&access).await?;
        Ok(false)
    }

    /// Returns when there may be something to do. The future can be dropped at any moment.
    pub async fn wait_for_news(&mut self) {
        let changes = self.changes.as_mut();
        let wake_at = self.wake_at;
        tokio::select! {
            Some(()) = async { changes?.changed().await; Some(()) } => {}
            Some(()) = async { tokio::time::sleep_until(wake_at?).await; Some(()) } => {}
            Some(Ok((send, outcome))) = self.jobs.join_next() => drop(self.running.insert(send, Some(outcome))),
            else => std::future::pending().await,
        }
    }

    /// Ends every job. The host store has all that is needed to start them again.
    pub async fn halt(&mut self) {
        self.jobs.shutdown().await;
        self.running.clear();
        self.is_loaded = false;
    }

    /// Records that a step has failed, and has the mirror loaded again.
    pub async fn record_failure(&mut self, problem: &str) {
        self.is_loaded = false;
        if self.access.is_some() && self.load().await.is_ok() {
            self.record_problem(problem).await;
        }
    }

    async fn load(&mut self) -> Result<()> {
        if self.is_loaded {
            return Ok(());
        }
        let store = &self.host.store;
        let position: Option<LogPosition> = store.document("").await?;
        let tasks_by_id = store.documents().await?.into_iter().map(|StoredBoardTask { id, card }| (id, card)).collect();
        self.mirror = LogMirror {
            board: Board {
                reading: position.as_ref().map(|position| position.reading).unwrap_or_default(),
                tasks_by_id,
            },
            position,
            epoch: store.document::<IdEpoch>("").await?.unwrap_or_default().0,
            waiting: store.documents::<StoredUnlinkedRequest>().await?.into_iter().map(|stored| stored.0).collect(),
            health: store.document("").await?.unwrap_or_default(),
        };
        self.is_loaded = true;
        Ok(())
    }

    fn access(&self) -> Result<SupervisorAccess> {
        self.access.clone().context("this machine has no outside supervisor")
    }

    fn wake_in(&mut self, pause: Duration) {
        self.wake_at = self.wake_at.into_iter().chain([tokio::time::Instant::now() + pause]).min();
    }

    /// Stores a problem for `supervisor status`. The record is only for display, so a failure to store it stops
    /// nothing.
    async fn record_problem(&mut self, problem: &str) {
        let text = self.host.masker.mask(problem);
        let at = Timestamp::now();
        let is_known = |last: &SupervisorProblem| last.text == text && at < last.at + Duration::from_secs(60);
        if !self.mirror.health.last_error.as_ref().is_some_and(is_known) {
            self.mirror.health.last_error = Some(SupervisorProblem { at, text });
            let _ = self.host.store.put_document(&self.mirror.health).await;
        }
    }

    /// Appends events, and stores the tasks and questions that they carry.
    async fn publish(&self, tx: &mut HostTx, events: Vec<Event>) -> Result<()> {
        for event in events {
            if let Some((&id, card)) =
                event.task.as_ref().and_then(|task| self.mirror.board.tasks_by_id.get_key_value(&task.id))
            {
                tx.put_document(&StoredBoardTask { id, card: card.clone() }).await?;
            }
            if let Some(question) = event.question.clone() {
                tx.put_document(&StoredQuestion { question, answer: None }).await?;
            }
            self.host.journal.append(tx, event).await?;
        }
        Ok(())
    }

    /// Writes the pending entries to the log. Returns whether there were any.
    async fn write_pending_entries(&mut self, log: &WorkLog) -> Result<bool> {
        let pending_entries = self.host.store.documents::<PendingLogEntry>().await?;
        let had_any = !pending_entries.is_empty();
        for PendingLogEntry { key, kind, task, text, receipt } in pending_entries {
            let emit =
                EmitArguments { kind: kind.clone(), text, task, dedupe: Some(key.clone()), ..EmitArguments::default() };
            let event = match log.add(WorkLogCommand::Emit(emit)).await {
                Err(error) if error.is::<Refusal>() => {
                    self.record_problem(&format!("{kind} could not be written: {error}")).await;
                    None
                }
                added => added?,
            };
            let mut tx = self.host.store.begin().await?;
            tx.delete_document::<PendingLogEntry>(&key).await?;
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
            let store = self.host.store.clone();
            match (
                outcome,
                store.document::<OpenClawMessage>(send.as_str()).await?,
                store.document::<PaneAnswer>(send.as_str()).await?,
            ) {
                (JobOutcome::OpenClawTurn(turn), Some(message), _) => self.end_turn(message, turn).await?,
                (JobOutcome::Typing(outcome), _, Some(typing)) => self.end_typing(typing, outcome).await?,
                _ => {}
            }
            self.running.remove(&send);
        }
        Ok(())
    }
}
