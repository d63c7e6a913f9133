//! The side of tieline that runs on a dev machine: its store, tasks' repositories, workers and checks.
//!
//! The host never listens on the network: it dials the hub. It takes nothing from the hub on trust but the owner's
//! approvals; which repos, modes, checks and programs may be used is in its own [`policy`].

pub mod ask;
mod attachments;
mod awake;

pub mod agents;
pub mod computer;
mod forge;
pub mod git;
mod journal;
mod layout;
mod link;
pub mod npm;
pub mod os;
mod paged_diffs;
pub mod policy;
pub mod process;
mod restored;
mod retention;
pub mod sandbox;
pub mod secrets;
mod supervise;
pub mod supervisors;
mod tasks;

use std::sync::Arc;

use anyhow::Result;
use tieline_core::{Name, TaskId, mask::Masker};
use tieline_store::HostStore;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

pub use crate::{
    layout::{Layout, expand_tilde, lock, replace_file},
    link::{HubAddress, Rejected},
    tasks::{LandingKind, LandingRequest, Pruned, Tried},
};
use crate::{policy::Policy, process::Spawner};

/// A handle to this machine's ledger and files, cheap to clone. Commands such as `land` use one without running it.
#[derive(Clone)]
pub struct Host {
    layout: Arc<Layout>,
    store: HostStore,
    spawner: Spawner,
    secrets: secrets::KnownSecrets,
    masker: Masker,
    computers: computer::Computers,
    paged_diffs: paged_diffs::PagedDiffs,
}

impl Host {
    pub async fn open(layout: Layout) -> Result<Self> {
        layout.create()?;
        let store = HostStore::open(&layout.host_database()).await?;
        let (spawner, secrets) = (Spawner::new(&layout)?, secrets::KnownSecrets::new(&layout));
        Ok(Self {
            spawner,
            layout: Arc::new(layout),
            store,
            masker: secrets.masker(),
            secrets,
            computers: Default::default(),
            paged_diffs: Default::default(),
        })
    }

    pub async fn close(&self) {
        self.store.close().await;
    }

    /// Tells a running host that the settings in `agent.toml` have changed.
    pub fn announce_settings(&self) {
        self.store.announce_settings();
    }

    /// The tasks that tieline's own workers have yet to finish.
    pub async fn open_tasks(&self) -> Result<Vec<TaskId>> {
        Ok(self.store.open_tasks().await?.iter().map(|record| record.task.id).collect())
    }

    /// Makes sure that no task gets one of the numbers up to `last`, which the hub has seen.
    pub async fn skip_task_numbers(&self, last: i64) -> Result<()> {
        let mut tx = self.store.begin().await?;
        tx.skip_past(tieline_store::host::Counter::Task, last).await?;
        Ok(tx.commit().await?)
    }

    /// The repository that an allowed folder belongs to.
    pub async fn source(&self, folder: impl AsRef<std::path::Path>) -> Result<git::SourceRepo> {
        git::SourceRepo::open(&self.spawner, folder.as_ref()).await
    }

    /// Read afresh for every decision, so a change needs no restart.
    fn policy(&self) -> Result<Policy> {
        Policy::load(&self.layout)
    }

    /// Takes work from the hub until `stop`, or until the hub turns this machine away. `linked` gets the machine's name
    /// when the link is first up. The caller makes sure that only one process runs a home's host.
    pub async fn run(&self, hub: HubAddress, linked: oneshot::Sender<Name>, stop: CancellationToken) -> Result<()> {
        let (inputs, taken) = mpsc::unbounded_channel();
        let (trouble, troubles) = watch::channel(None);
        let supervisor = supervise::Supervisor::new(self)?;
        let stop = stop.child_token();
        let link = async {
            let _stop_with_the_link = stop.clone().drop_guard();
            stop.run_until_cancelled(link::keep_up(self, &hub, inputs, troubles, linked)).await.unwrap_or(Ok(()))
        };
        let supervise = async {
            let _stop_with_the_supervisor = stop.clone().drop_guard();
            supervisor.run(taken, trouble, &stop).await
        };
        let (link, supervised) = tokio::join!(link, supervise);
        link.and(supervised)
    }
}
