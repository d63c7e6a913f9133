//! Has the reviewer compare the attempts of a race, once they have all ended.

use std::{convert::Infallible, sync::Arc};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tieline_core::{EventBody, RaceComparison, TaskId};
use tieline_store::host::{CommitRange, HostTx, StoredDocument};

use super::{answer, prompts};
use crate::{
    host::Host,
    journal::{RETRY_DELAY, TaskTransaction},
    layout,
    policy::Policy,
    tasks::{resources::SharedResources, runner::Runner, workspace::TaskWorkspace},
};

#[derive(PartialEq, Serialize, Deserialize)]
struct ComparisonDue {
    race: Vec<TaskId>,
    attempts: Vec<(TaskId, CommitRange)>,
}

impl StoredDocument for ComparisonDue {
    const COLLECTION: &str = "comparisons";

    fn name(&self) -> String {
        self.race[0].to_string()
    }
}

/// Returns the attempts that there are to choose from. There are none while one is at work, or once one is chosen.
async fn attempts_to_compare(store: &mut HostTx, race: &[TaskId]) -> Result<Vec<(TaskId, CommitRange)>> {
    let mut attempts = Vec::new();
    for task in race {
        let Some(record) = store.task(*task).await? else { continue };
        if record.task.state.is_open()
            || record.task.work.as_ref().is_some_and(|work| work.is_landing || work.landed.is_some())
        {
            return Ok(Vec::new());
        }
        if let Some((commit, checkout)) =
            record.completed_commit().zip(record.checkout.as_ref()).filter(|_| record.task.awaits_review())
        {
            attempts.push((*task, CommitRange { from: checkout.base.clone(), to: commit.into() }));
        }
    }
    Ok(attempts)
}

/// Asks for the task's race to be compared if it is ready for that, and takes back a comparison of outdated work.
pub(crate) async fn ask_for_comparison(transaction: &mut TaskTransaction, policy: &Policy) -> Result<()> {
    let race = transaction.record.task.race.clone();
    let Some(first) = race.first().copied() else { return Ok(()) };
    let has_reviewer =
        policy.rules(transaction.record.task.repo.as_ref()).is_ok_and(|rules| rules.reviewer().is_some());
    let new_commit =
        transaction.record.completed_commit().filter(|_| transaction.record.task.awaits_review()).map(String::from);
    transaction.switch_to(first).await?;
    let compared = transaction.record.reviewing.compared.clone();
    if new_commit.is_some_and(|commit| !compared.contains(&commit)) {
        set_comparison(transaction, &race, None).await?;
    }
    let attempts = attempts_to_compare(&mut transaction.store, &race).await?;
    if has_reviewer && attempts.len() > 1 && attempts.iter().any(|(_, change)| !compared.contains(&change.to)) {
        transaction.store.put_document(&ComparisonDue { race, attempts }).await?;
    }
    Ok(())
}

/// Leaves the transaction on the first attempt.
async fn set_comparison(
    transaction: &mut TaskTransaction,
    race: &[TaskId],
    comparison: Option<RaceComparison>,
) -> Result<()> {
    for task in race.iter().rev() {
        transaction.switch_to(*task).await?;
        transaction.record.task.comparison.clone_from(&comparison);
    }
    Ok(())
}

pub(crate) async fn compare_races(host: Host, resources: Arc<SharedResources>) {
    loop {
        let Err(error) = serve(&host, &resources).await;
        tracing::warn!("races are not being compared: {error:#}");
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

async fn serve(host: &Host, resources: &Arc<SharedResources>) -> Result<Infallible> {
    let mut changes = host.store.watch_documents()?;
    loop {
        for due in host.store.documents::<ComparisonDue>().await? {
            let own_host = host.with_own_tracker();
            let is_outdated = async {
                while attempts_to_compare(&mut host.store.begin().await?, &due.race).await? == due.attempts {
                    changes.changed().await;
                }
                anyhow::Ok(())
            };
            // The owner's landing or follow-up does not wait for a comparison.
            let comparison = tokio::select! {
                biased;
                outdated = is_outdated => outdated.map(|()| None)?,
                compared = Box::pin(compare(&own_host, resources, &due)) => Some(compared),
            };
            own_host.spawner.wait_for_children().await;
            record(host, &due, comparison).await?;
        }
        if host.store.documents::<ComparisonDue>().await?.is_empty() {
            changes.changed().await;
        }
    }
}

async fn compare(host: &Host, resources: &Arc<SharedResources>, due: &ComparisonDue) -> Result<RaceComparison> {
    let (task, change) = &due.attempts[0];
    let priority = host.journal.task(*task).await?.task.priority;
    let mut runner = Runner::new(host, resources, *task, priority);
    let workspace = TaskWorkspace::of_any_task(host, *task).await?;
    let (reviewer, _) = workspace.rules.reviewer().context("the repository no longer has a reviewer")?;
    let _folder_lock = layout::lock(host.layout.task_file(*task, "lock")).await?;
    if workspace.rules.computer().is_some() {
        runner.computer_slot = Some(resources.computer_slots.join(priority, *task).await?);
    }
    runner.worker_slot = Some(resources.worker_slots.join(priority, *task).await?);
    let mut diffs = Vec::new();
    for (attempt, CommitRange { from, to }) in &due.attempts {
        diffs.push((*attempt, prompts::diff_of(&workspace, from, to, prompts::DIFF_BYTES / due.attempts.len()).await));
    }
    let prompt = prompts::comparison(&prompts::request_of(&workspace).await?, &diffs);
    let reply = runner.ask_reviewer(&workspace, (&change.from, &change.to), prompt).await?;
    Ok(answer::read_comparison(reviewer, reply, &due.race))
}

/// Stores what came of a comparison. With `None`, the attempts changed before it ended.
async fn record(host: &Host, due: &ComparisonDue, outcome: Option<Result<RaceComparison>>) -> Result<()> {
    let mut transaction = host.journal.edit(due.race[0]).await?;
    if transaction.store.document::<ComparisonDue>(&due.name()).await?.as_ref() == Some(due) {
        transaction.store.delete_document::<ComparisonDue>(&due.name()).await?;
    }
    if let Some(outcome) = outcome {
        let words = match &outcome {
            Ok(comparison) => {
                format!("has had its race compared: {}. Its status has the reasons", comparison.describe())
            }
            Err(error) => format!("has not had its race compared: {error:#}"),
        };
        set_comparison(&mut transaction, &due.race, outcome.ok()).await?;
        transaction.record.reviewing.compared = due.attempts.iter().map(|(_, change)| change.to.clone()).collect();
        transaction.emit(EventBody::notice(words)).await?;
    }
    transaction.commit().await
}
