//! Does what follows by itself when a task ends, lands or changes.
//!
//! The journal notes each such change in the transaction that makes it, so none is missed after a crash, or when another
//! process makes it.

use std::convert::Infallible;

use anyhow::Result;
use tieline_core::TaskId;

use super::{chains, landing, second_opinion};
use crate::{
    host::Host,
    journal::{ChangedTask, RETRY_DELAY},
};

pub(crate) async fn run(host: Host) {
    loop {
        let Err(error) = serve(&host).await;
        tracing::warn!("tasks that wait for others are paused: {error:#}");
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

async fn serve(host: &Host) -> Result<Infallible> {
    let mut changes = host.store.watch_documents()?;
    loop {
        for ChangedTask { task } in host.store.documents().await? {
            Box::pin(follow_change(host, task)).await?;
        }
        changes.changed().await;
    }
}

async fn follow_change(host: &Host, changed: TaskId) -> Result<()> {
    let policy = host.policy()?;
    let mut transaction = host.journal.edit(changed).await?;
    transaction.store.delete_document::<ChangedTask>(&changed.to_string()).await?;
    let followers = transaction.record.followers.clone();
    if transaction.record.task.landed_on().is_some() {
        transaction.record.followers.clear();
    }
    for task in [changed].into_iter().chain(followers) {
        transaction.switch_to(task).await?;
        chains::follow_earlier_tasks(&mut transaction).await?;
        landing::open_pull_request_if_due(&mut transaction, &policy).await?;
    }
    transaction.switch_to(changed).await?;
    landing::push_fix_if_due(&mut transaction, &policy).await?;
    second_opinion::ask_for_comparison(&mut transaction, &policy).await?;
    transaction.commit().await
}
