//! What all the tasks of a machine share, and so may have to wait for.

use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;

use super::{ready::ReadyFolders, slots::Slots};
use crate::{awake::Awake, host::Host, policy::Limits, worker_tools::WorkerToolListener};

/// How many workers may stay alive while they wait for an answer. Past that they stop, and load their session later.
const IDLE_WORKERS: usize = 16;

pub(crate) struct SharedResources {
    /// `None` in a command such as `tieline land`, which runs checks and no workers.
    pub worker_tools: Option<Arc<WorkerToolListener>>,
    pub ready_folders: ReadyFolders,
    pub worker_slots: Slots,
    /// A task takes its computer's slot before its worker's, so the two limits cannot deadlock.
    pub computer_slots: Slots,
    pub awake: Awake,
    pub idle_workers: Arc<Semaphore>,
    /// Held by a check that has no network of its own.
    pub shared_network: Mutex<()>,
    /// Cancelled once the programs that an earlier host left are gone.
    pub leftovers_gone: CancellationToken,
}

impl SharedResources {
    pub fn new(host: &Host, worker_tools: Option<WorkerToolListener>, leftovers_gone: CancellationToken) -> Arc<Self> {
        let awake = Awake::default();
        let cap = |limit: fn(&Limits) -> usize| {
            let system = host.system();
            // With a policy that cannot be read, tasks still start, so that each can fail with the reason.
            move || limit(&system.policy().unwrap_or_default().limits)
        };
        Arc::new(Self {
            worker_tools: worker_tools.map(Arc::new),
            ready_folders: ReadyFolders::default(),
            worker_slots: Slots::new(cap(Limits::max_workers), Some(awake.clone())),
            computer_slots: Slots::new(cap(Limits::max_computers), None),
            awake,
            idle_workers: Semaphore::new(IDLE_WORKERS).into(),
            shared_network: Mutex::default(),
            leftovers_gone,
        })
    }

    pub fn without_workers(host: &Host) -> Arc<Self> {
        let leftovers_gone = CancellationToken::new();
        leftovers_gone.cancel();
        Self::new(host, None, leftovers_gone)
    }
}
