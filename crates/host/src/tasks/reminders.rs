//! The records by which one part of the supervisor leaves work for another, also across a restart or between processes.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::TaskId;
use tieline_store::host::StoredDocument;

use crate::journal::TaskTransaction;

/// Says that something other than a send has reopened or ended a task, so its runner has to be started or stopped.
#[derive(Serialize, Deserialize)]
pub(crate) struct StateChange {
    pub task: TaskId,
}

impl StoredDocument for StateChange {
    const COLLECTION: &str = "state_changes";

    fn name(&self) -> String {
        self.task.to_string()
    }
}

/// A task that has ended, and that upkeep still has to look after.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct UpkeepSchedule {
    pub task: TaskId,
    /// When to look at the task, whatever else happens.
    pub due: Option<Timestamp>,
    /// How to tell that the owner may have merged its work by hand.
    pub merge: Option<MergeWatch>,
    /// Whether the task has landed or been discarded, so that no merge is looked for.
    pub has_left_review: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct MergeWatch {
    pub repo: PathBuf,
    pub branch: String,
    /// The commit that the task's change is measured from.
    pub base: String,
    /// One of the files that the task changes. New commits that leave it alone cannot be the task's work.
    pub file: String,
}

impl StoredDocument for UpkeepSchedule {
    const COLLECTION: &str = "watched";

    fn name(&self) -> String {
        self.task.to_string()
    }
}

pub(crate) async fn watch_for_merge(transaction: &mut TaskTransaction, file: &str) -> Result<()> {
    let record = &transaction.record;
    let merge = record.checkout.as_ref().and_then(|checkout| {
        let repo = record.task.repo.clone().into();
        let branch = checkout.base_branch.clone()?;
        Some(MergeWatch { repo, branch, base: checkout.base.clone(), file: file.into() })
    });
    let has_more_to_follow =
        record.task.work.as_ref().is_some_and(|work| work.pull_request.is_some() || work.landed.is_some());
    let schedule = UpkeepSchedule {
        task: transaction.id(),
        due: has_more_to_follow.then(Timestamp::now),
        merge,
        has_left_review: false,
    };
    Ok(transaction.store.put_document(&schedule).await?)
}

/// Has upkeep look at the task at once.
pub(crate) async fn ask_for_upkeep(transaction: &mut TaskTransaction) -> Result<()> {
    let task = transaction.id();
    let merge =
        transaction.store.document::<UpkeepSchedule>(&task.to_string()).await?.and_then(|schedule| schedule.merge);
    Ok(transaction
        .store
        .put_document(&UpkeepSchedule { task, due: Some(Timestamp::now()), merge, has_left_review: false })
        .await?)
}

/// Says that the owner has a task's folder, or is about to get it.
#[derive(Serialize, Deserialize)]
pub(crate) struct OpenShell {
    pub task: TaskId,
    /// The fingerprint of the folder as the owner got it. `None` until then.
    pub opening: Option<String>,
}

impl StoredDocument for OpenShell {
    const COLLECTION: &str = "shells";

    fn name(&self) -> String {
        self.task.to_string()
    }
}

impl OpenShell {
    pub async fn is_stored(transaction: &mut TaskTransaction) -> Result<bool> {
        let name = transaction.id().to_string();
        Ok(transaction.store.document::<Self>(&name).await?.is_some())
    }
}
