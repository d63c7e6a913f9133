//! The running host's side of a takeover: runners that wait for the owner, and shells that were killed.

use std::collections::HashSet;

use anyhow::Result;
use tieline_core::{EventBody, TaskId, TaskTransition};
use tokio::task::JoinSet;

use super::{Takeover, shell_lock_path};
use crate::{
    host::Host,
    journal::RETRY_DELAY,
    layout,
    tasks::{reminders::OpenShell, runner::Runner},
};

impl Runner {
    /// Waits while the owner has the folder, and holds no slot meanwhile. Returns whether there was a wait, after which
    /// the task may stand otherwise.
    pub(crate) async fn wait_for_owners_shell(&mut self) -> Result<bool> {
        let mut transaction = self.host.journal.edit(self.task).await?;
        if !OpenShell::is_stored(&mut transaction).await? {
            return Ok(false);
        }
        self.worker_slot = None;
        self.computer_slot = None;
        transaction.transition(TaskTransition::Interrupt)?;
        let words = "is waiting for the owner to leave `tieline shell`, which has its folder open";
        transaction.emit(EventBody::progress(words)).await?;
        transaction.commit().await?;
        until_shell_is(&self.host, self.task, false).await.map(|()| true)
    }
}

/// Returns when the owner asks for the task's folder.
pub(crate) async fn until_shell_is_wanted(host: &Host, task: TaskId) {
    if until_shell_is(host, task, true).await.is_err() {
        std::future::pending().await
    }
}

async fn until_shell_is(host: &Host, task: TaskId, is_open: bool) -> Result<()> {
    let mut changes = host.store.watch_documents()?;
    while host.store.document::<OpenShell>(&task.to_string()).await?.is_some() != is_open {
        changes.changed().await;
    }
    Ok(())
}

/// Hands back the folder of each shell whose process has died.
pub(crate) async fn hand_back_abandoned_folders(host: Host) {
    loop {
        let Err(error) = watch_shells(&host).await;
        tracing::warn!("the folder of a shell that was killed is not handed back: {error:#}");
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

async fn watch_shells(host: &Host) -> Result<std::convert::Infallible> {
    let mut changes = host.store.watch_documents()?;
    let mut watched = HashSet::new();
    let mut watchers = JoinSet::new();
    loop {
        for OpenShell { task, .. } in host.store.documents().await? {
            if watched.insert(task) {
                let host = host.clone();
                watchers.spawn(async move { hand_back_if_abandoned(&host, task).await.map(|()| task) });
            }
        }
        tokio::select! {
            () = changes.changed() => {}
            Some(ended) = watchers.join_next() => {
                watched.remove(&ended??);
            }
        }
    }
}

async fn hand_back_if_abandoned(host: &Host, task: TaskId) -> Result<()> {
    let mut takeover = Takeover::with_lock(host, task, layout::lock(shell_lock_path(host, task)).await?).await?;
    match host.store.document::<OpenShell>(&task.to_string()).await? {
        None => return Ok(()),
        // This shell never had the folder, so a runner may have it still.
        Some(OpenShell { opening: None, .. }) => {}
        Some(_) => {
            takeover.folder_lock = Some(layout::lock(host.layout.task_file(task, "lock")).await?);
            takeover.judge_changes().await?;
        }
    }
    takeover.release().await
}
