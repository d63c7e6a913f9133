//! Records that a task's work has passed all that tieline asks of it.

use anyhow::Result;
use jiff::Timestamp;
use tieline_core::{CompletedWork, CompletionCaveat, EventBody, Evidence, TaskTransition};
use tieline_store::host::{CommitRange, TaskRecord};

use super::left_out::LeftOutFiles;
use crate::{
    journal::TaskTransaction,
    tasks::{prompts, reminders},
};

/// An owner who last looked at a task more rounds ago than this is shown all of its changes.
const ROUNDS_KEPT: usize = 50;

/// The worker is asked at most once for each of the user's messages, since the worker may well mean to leave them out.
pub(super) fn is_due_to_hear_of(record: &TaskRecord, left_out: &LeftOutFiles) -> bool {
    let is_news =
        |(time, told): &(Timestamp, String)| *told != left_out.to_string() && record.user_spoke_at > Some(*time);
    !left_out.is_empty() && record.told_of_left_out.as_ref().is_none_or(is_news)
}

pub(super) async fn ask_about_left_out(mut transaction: TaskTransaction, left_out: &LeftOutFiles) -> Result<()> {
    let names = left_out.to_string();
    transaction.return_to_worker(prompts::left_out(&names)).await?;
    transaction.emit(EventBody::step(format!("asks the worker about what is not in the commit: {names}"))).await?;
    transaction.record.told_of_left_out = Some((Timestamp::now(), names));
    transaction.commit().await
}

pub(super) async fn complete(
    mut transaction: TaskTransaction,
    evidence: Evidence,
    left_out: &LeftOutFiles,
) -> Result<()> {
    if !left_out.is_empty() {
        transaction.emit(EventBody::notice(format!("leaves out of its commit: {left_out}"))).await?;
    }
    let record = &mut *transaction.record;
    let commit = evidence.commit.clone();
    let base = record.checkout.as_ref().and_then(|checkout| checkout.base_branch.clone());
    let earlier = record.task.work.take();
    record.result = Some(commit.clone());
    // A task that has landed is still on its branch after a follow-up that changes nothing.
    let stays_landed =
        |work: &&CompletedWork| work.commit == commit || (evidence.files.is_empty() && work.landed_on().is_some());
    if let Some(checkout) = record.checkout.as_ref().filter(|_| !evidence.files.is_empty()) {
        record.rounds.retain(|round| round.to != commit);
        record.rounds.push(CommitRange { from: checkout.base.clone(), to: commit.clone() });
        record.rounds.drain(..record.rounds.len().saturating_sub(ROUNDS_KEPT));
    }
    record.task.work = Some(CompletedWork {
        landed: earlier.as_ref().filter(stays_landed).and_then(|work| work.landed.clone()),
        landing_problem: earlier.as_ref().and_then(|work| landing_problem_after(work, &commit)),
        is_landing: earlier.as_ref().is_some_and(|work| work.is_landing),
        brings_upstream: record.checkout.as_ref().is_some_and(|checkout| checkout.is_base_from_upstream),
        pull_request: earlier.and_then(|work| work.pull_request),
        files: evidence.files.len(),
        commit,
        base,
    });
    record.attachments.clear();
    let summary = record.summary.clone();
    let caveat = if evidence.files.is_empty() {
        Some(CompletionCaveat::NoFilesChanged)
    } else {
        evidence.check.is_none().then_some(CompletionCaveat::Unchecked)
    };

    if let Some(file) = evidence.files.first() {
        reminders::watch_for_merge(&mut transaction, file).await?;
    } else if transaction.record.task.work.as_ref().is_some_and(|work| work.landed_on().is_some()) {
        reminders::ask_for_upkeep(&mut transaction).await?;
    }
    transaction
        .end_task(TaskTransition::Pass, EventBody::Completed { summary, caveat, evidence: Some(evidence.into()) })
        .await?;
    transaction.commit().await
}

/// Returns what is said of a failed landing once the task has completed again, with `commit`.
fn landing_problem_after(earlier: &CompletedWork, commit: &str) -> Option<String> {
    const REWORKED: &str = ". The worker has changed it since, and it is ready for another try.";
    let problem = earlier.landing_problem.as_deref()?;
    let is_news = earlier.commit != commit && !problem.ends_with(REWORKED);
    Some(if is_news { format!("{}{REWORKED}", problem.trim_end_matches('.')) } else { problem.into() })
}
