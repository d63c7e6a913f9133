//! The parts of a machine that its tasks share. What is done with them is in the modules above this one.

use std::{collections::HashMap, path::Path, sync::Arc};

use anyhow::Result;
use tieline_core::{LandingOutcome, Name, TaskId, mask::Masker};
use tieline_store::{HostStore, host::Counter};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    computer::Computers, git::SourceRepo, journal::Journal, layout::Layout, live_output::LiveOutput,
    paged_diffs::PagedDiffs, policy::Policy, process::Spawner, secrets::KnownSecrets, system::LocalSystem,
};

/// A handle to this machine's store and files, cheap to clone. Commands such as `land` use a host without running it.
#[derive(Clone)]
pub struct Host {
    pub(crate) layout: Arc<Layout>,
    pub(crate) store: HostStore,
    pub(crate) journal: Journal,
    pub(crate) spawner: Spawner,
    pub(crate) secrets: KnownSecrets,
    pub(crate) masker: Masker,
    pub(crate) computers: Computers,
    pub(crate) paged_diffs: PagedDiffs,
    pub(crate) live_output: LiveOutput,
    /// When each worker was last started only to list its models.
    pub(crate) workers_asked_for_models: Arc<Mutex<HashMap<Name, Instant>>>,
}

impl Host {
    pub async fn open(layout: Layout) -> Result<Self> {
        layout.create()?;
        let store = HostStore::open(&layout.host_database()).await?;
        let secrets = KnownSecrets::new(&layout);
        Ok(Self {
            spawner: Spawner::new(&layout)?,
            layout: Arc::new(layout),
            journal: Journal { store: store.clone(), masker: secrets.masker() },
            store,
            masker: secrets.masker(),
            live_output: LiveOutput::new(secrets.masker()),
            secrets,
            computers: Computers::default(),
            paged_diffs: PagedDiffs::default(),
            workers_asked_for_models: Arc::default(),
        })
    }

    pub async fn close(&self) {
        self.store.close().await;
    }

    pub fn system(&self) -> LocalSystem {
        LocalSystem { layout: self.layout.clone(), spawner: self.spawner.clone() }
    }

    /// Returns a handle whose programs can be waited for apart from all others.
    pub(crate) fn with_own_tracker(&self) -> Self {
        Self { spawner: self.spawner.with_own_tracker(), ..self.clone() }
    }

    /// Reads the policy afresh, so that a change needs no restart.
    pub(crate) fn policy(&self) -> Result<Policy> {
        Policy::load(&self.layout)
    }

    /// Tells a running host that the settings in `agent.toml` have changed.
    pub fn announce_settings(&self) {
        self.store.announce_settings();
    }

    /// Lists the tasks that tieline's own workers have yet to finish.
    pub async fn open_tasks(&self) -> Result<Vec<TaskId>> {
        Ok(self.store.open_tasks().await?.iter().map(|record| record.task.id).collect())
    }

    /// Lists the earlier tasks of a task's chain that have yet to land.
    pub async fn tasks_built_on(&self, task: TaskId) -> Result<Vec<TaskId>> {
        Ok(self.store.task(task).await?.map(|record| record.task.builds_on).unwrap_or_default())
    }

    /// Returns what came of a task's last landing, if that put it on a branch or in a pull request.
    pub async fn delivery_of(&self, task: TaskId) -> Result<Option<LandingOutcome>> {
        Ok(self
            .journal
            .task(task)
            .await?
            .landing_outcome
            .and_then(Result::ok)
            .filter(LandingOutcome::has_delivered_the_work))
    }

    /// Makes sure that no task gets one of the numbers up to `last`, which the hub has seen.
    pub async fn skip_task_numbers(&self, last: i64) -> Result<()> {
        let mut tx = self.store.begin().await?;
        tx.skip_past(Counter::Task, last).await?;
        Ok(tx.commit().await?)
    }

    /// Opens the repository that an allowed folder belongs to.
    pub async fn source(&self, folder: impl AsRef<Path>) -> Result<SourceRepo> {
        SourceRepo::open(&self.spawner, folder.as_ref()).await
    }
}
