//! The builtin supervisor: turns each request into a folder, a worker and a check.
//!
//! The ledger holds all that a task needs, so a [`runner`] can be stopped at any moment and another can carry on. This
//! file only decides when one runs.

mod check;
mod collect;
mod confinement;
mod diff;
mod doorkeeper;
mod folder;
mod form;
mod intake;
mod land;
mod landing;
mod permission;
mod place;
mod prompts;
mod prune;
mod recovery;
mod relocation;
mod runner;
mod setup;
mod slots;
mod surroundings;
mod timeline;
mod trial;
mod turn;
mod upgrade;

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use tieline_core::{Order, SendId, TaskId};
use tokio::{
    sync::{Mutex, Semaphore, mpsc},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

use self::slots::Slots;
pub use self::{prune::Pruned, trial::Tried};
use crate::{Host, ask::Desk, policy::Limits};

/// How many workers may stay alive while they wait for an answer. Past that they stop, and load their session later.
const RESTING_WORKERS: usize = 16;

/// What all runners share.
struct Workshop {
    desk: Desk,
    slots: Slots,
    /// For computers. A task takes its seat before its slot, so those with a seat can always go on.
    seats: Slots,
    resting: Arc<Semaphore>,
    /// Held by a check that has no network of its own.
    shared_network: Mutex<()>,
    /// Cancelled once the workers of the host before this one are gone.
    swept: CancellationToken,
}

pub(crate) struct Builtin {
    host: Host,
    workshop: Arc<Workshop>,
    runs: HashMap<TaskId, Run>,
    ended: (mpsc::UnboundedSender<TaskId>, mpsc::UnboundedReceiver<TaskId>),
}

struct Run {
    stop: CancellationToken,
    handle: JoinHandle<()>,
    /// Whether something came for the task since this started, which the runner may have been too far along to see.
    again: bool,
}

impl Builtin {
    pub fn new(host: Host, swept: CancellationToken) -> Result<Self> {
        let (desk, slots) = (Desk::open(&host)?, Slots::new(host.clone(), Limits::max_workers));
        let seats = Slots::new(host.clone(), Limits::max_computers);
        let resting = Semaphore::new(RESTING_WORKERS).into();
        let workshop = Workshop { desk, slots, seats, resting, shared_network: Mutex::default(), swept };
        Ok(Self { host, workshop: workshop.into(), runs: HashMap::new(), ended: mpsc::unbounded_channel() })
    }

    /// Carries on with every open task.
    pub async fn resume(&mut self) -> Result<()> {
        let mut open = self.host.ledger.open_tasks().await?;
        open.sort_by_key(|record| std::cmp::Reverse(record.task.priority));
        open.into_iter().for_each(|record| self.start(record.task.id));
        Ok(())
    }

    /// Starts a task again when its runner ends with something new to do. It can be dropped at any moment.
    pub async fn tend(&mut self) -> std::convert::Infallible {
        loop {
            let task = self.ended.1.recv().await.expect("this holds a sender");
            if self.runs.remove(&task).is_some_and(|run| run.again) {
                self.start(task);
            }
        }
    }

    /// Ends every worker. Their tasks stay as they are.
    pub async fn halt(&mut self) {
        self.runs.values().for_each(|run| run.stop.cancel());
        futures::future::join_all(self.runs.drain().map(|(_, run)| run.handle)).await;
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
        if let Some(run) = self.runs.get_mut(&task) {
            run.again = true;
            return;
        }
        let host = Host { spawner: self.host.spawner.apart(), ..self.host.clone() };
        let (stop, ended) = (CancellationToken::new(), self.ended.0.clone());
        let running = stop.clone().run_until_cancelled_owned(runner::run(host.clone(), self.workshop.clone(), task));
        let handle = tokio::spawn(async move {
            recovery::contain_panic(&host, task, running).await;
            let _ = ended.send(task);
        });
        self.runs.insert(task, Run { stop, handle, again: false });
    }
}
