//! The builtin supervisor: turns each request into a folder, a worker and a check.
//!
//! The ledger holds all that a task needs, so a [`runner`] can be stopped at any moment and another can carry on. This
//! file only decides when one runs.

mod check;
mod collect;
mod confinement;
mod diff;
mod doorkeeper;
mod endings;
mod folder;
mod form;
mod history;
mod intake;
mod landing;
mod merges;
mod message;
mod owners_changes;
mod permission;
mod place;
mod prompts;
mod prune;
mod rebase;
mod recovery;
mod relocation;
mod runner;
mod setup;
mod shelves;
mod slots;
mod surroundings;
mod timeline;
mod tool_calls;
mod trial;
mod turn;
mod upgrade;
mod upkeep;

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use tieline_core::{Order, SendId, Task, TaskId, TaskState};
use tieline_store::Waiter;
use tokio::{
    sync::{Mutex, Semaphore, mpsc},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

pub use self::{
    landing::{LandingKind, LandingRequest},
    prune::Pruned,
    trial::Tried,
};
use self::{
    shelves::StateChange,
    slots::{Reserved, Slots},
};
use crate::{Host, ask::WorkerToolListener, awake::Awake, policy::Limits};

/// How many workers may stay alive while they wait for an answer. Past that they stop, and load their session later.
const RESTING_WORKERS: usize = 16;

/// What all runners share.
struct Workshop {
    /// `None` in a command that only checks.
    desk: Option<WorkerToolListener>,
    slots: Slots,
    /// For computers. A task takes its seat before its slot, so those with a seat can always go on.
    seats: Slots,
    awake: Awake,
    resting: Arc<Semaphore>,
    /// Held by a check that has no network of its own.
    shared_network: Mutex<()>,
    /// Cancelled once the workers of the host before this one are gone.
    swept: CancellationToken,
}

impl Workshop {
    fn new(host: &Host, desk: Option<WorkerToolListener>, swept: CancellationToken) -> Arc<Self> {
        let awake = Awake::default();
        Arc::new(Self {
            desk,
            slots: Slots::new(host.clone(), Limits::max_workers, Some(awake.clone())),
            seats: Slots::new(host.clone(), Limits::max_computers, None),
            awake,
            resting: Semaphore::new(RESTING_WORKERS).into(),
            shared_network: Mutex::default(),
            swept,
        })
    }

    fn without_workers(host: &Host) -> Arc<Self> {
        let swept = CancellationToken::new();
        swept.cancel();
        Self::new(host, None, swept)
    }
}

pub(crate) struct Builtin {
    host: Host,
    workshop: Arc<Workshop>,
    runs: HashMap<TaskId, Run>,
    ended: (mpsc::UnboundedSender<TaskId>, mpsc::UnboundedReceiver<TaskId>),
    /// Landings and upkeep, which go on beside the runners.
    background: Option<(CancellationToken, JoinHandle<()>)>,
    shelves: Waiter,
    settings: Waiter,
    may_have_state_changes: bool,
}

struct Run {
    stop: CancellationToken,
    handle: JoinHandle<()>,
    /// Whether something came for the task since this started, which the runner may have been too far along to see.
    again: bool,
}

impl Builtin {
    pub fn new(host: Host, swept: CancellationToken) -> Result<Self> {
        Ok(Self {
            workshop: Workshop::new(&host, Some(WorkerToolListener::open(&host)?), swept),
            runs: HashMap::new(),
            ended: mpsc::unbounded_channel(),
            background: None,
            shelves: host.store.watch_shelves()?,
            settings: host.store.watch_settings()?,
            may_have_state_changes: false,
            host,
        })
    }

    /// Carries on with every open task and every landing.
    pub async fn resume(&mut self) -> Result<()> {
        let mut open = self.host.store.open_tasks().await?;
        // What was under way goes on first. The places are taken here, since runners would take them in any order.
        open.sort_by_key(|it| {
            (it.task.state == TaskState::Queued && !it.task.desktop, std::cmp::Reverse(it.task.priority))
        });
        let policy = self.host.policy().unwrap_or_default();
        for Task { id, state, priority, repo, desktop, pause, .. } in open.into_iter().map(|record| record.task) {
            let has_work = state != TaskState::Waiting && pause.is_none();
            let has_computer = policy.rules(repo.as_ref()).is_ok_and(|rules| rules.computer().is_some());
            let seat = (has_computer && (has_work || desktop)).then(|| self.workshop.seats.join(priority, id));
            self.start_with(id, Reserved { seat, slot: has_work.then(|| self.workshop.slots.join(priority, id)) });
        }

        let (host, workshop, stop) = (self.host.clone(), self.workshop.clone(), CancellationToken::new());
        let landings = landing::serve(host.clone(), workshop.clone(), stop.clone());
        let upkeep = stop.clone().run_until_cancelled_owned(async move {
            workshop.swept.cancelled().await;
            upkeep::run(host).await;
        });
        self.background = Some((stop, tokio::spawn(async { _ = tokio::join!(landings, upkeep) })));
        Ok(())
    }

    /// Starts a task again when its runner ends with something new to do, and follows what landings do to tasks. It can be
    /// dropped at any moment.
    pub async fn tend(&mut self) -> std::convert::Infallible {
        loop {
            if self.may_have_state_changes && self.background.is_some() {
                // After an error the ledger is tried again with its next change.
                let _ = self.follow_state_changes().await;
                self.may_have_state_changes = false;
            }
            tokio::select! {
                Some(task) = self.ended.1.recv() => if self.runs.remove(&task).is_some_and(|run| run.again) {
                    self.start(task);
                },
                () = self.shelves.changed() => self.may_have_state_changes = true,
                () = self.settings.changed() => [&self.workshop.seats, &self.workshop.slots].into_iter().for_each(Slots::follow_cap),
            }
        }
    }

    async fn follow_state_changes(&mut self) -> Result<()> {
        for StateChange { task } in self.host.store.shelf().await? {
            let mut entry = self.host.entry(task).await?;
            match self.runs.get(&task) {
                _ if entry.record.task.state.is_open() => self.start(task),
                Some(run) => run.stop.cancel(),
                None => {}
            }
            entry.tx.forget::<StateChange>(&task.to_string()).await?;
            entry.commit().await?;
        }
        Ok(())
    }

    /// Ends every worker and every check. Their tasks and orders stay as they are.
    pub async fn halt(&mut self) {
        self.runs.values().for_each(|run| run.stop.cancel());
        let background = self.background.take().map(|(stop, handle)| {
            stop.cancel();
            handle
        });
        futures::future::join_all(self.runs.drain().map(|(_, run)| run.handle).chain(background)).await;
        self.ended = mpsc::unbounded_channel();
    }

    /// An error means that nothing was stored, and to try again.
    pub async fn take(&mut self, id: &SendId, order: &Order) -> Result<()> {
        // The tree ends before the task is recorded as cancelled, so whoever reads "cancelled" can rely on it.
        if let Some(task) = intake::cancels(&self.host, id, order).await?
            && let Some(run) = self.runs.get_mut(&task)
            && !run.stop.is_cancelled()
        {
            run.stop.cancel();
            let _ = (&mut run.handle).await;
            // It stays listed until its end is heard of, and a finished handle cannot be awaited again.
            run.handle = tokio::spawn(async {});
        }
        for task in intake::take(&self.host, id, order).await? {
            self.start(task);
        }
        Ok(())
    }

    fn start(&mut self, task: TaskId) {
        self.start_with(task, Reserved::default());
    }

    fn start_with(&mut self, task: TaskId, reserved: Reserved) {
        if let Some(run) = self.runs.get_mut(&task) {
            run.again = true;
            return;
        }
        let host = Host { spawner: self.host.spawner.with_own_tracker(), ..self.host.clone() };
        let (stop, ended) = (CancellationToken::new(), self.ended.0.clone());
        let running =
            stop.clone().run_until_cancelled_owned(runner::run(host.clone(), self.workshop.clone(), task, reserved));
        let handle = tokio::spawn(async move {
            recovery::contain_panic(&host, task, running).await;
            let _ = ended.send(task);
        });
        self.runs.insert(task, Run { stop, handle, again: false });
    }
}
