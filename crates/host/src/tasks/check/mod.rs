//! Commits a worker's changes, has the owner's check judge that commit, and decides what follows. A worker's own word
//! that it is done counts for nothing.

mod completion;
mod diagnosis;
pub(super) mod excerpt;
mod folder;
mod hooks;
mod left_out;
mod test_proof;
mod verdict;

use anyhow::Result;
use jiff::Timestamp;
use tieline_core::{CheckRetry, CheckRun, EventBody, Evidence, TaskState, TaskTransition};
use tieline_store::host::{Checkout, CommitRange};

use self::{
    diagnosis::DiagnosedFailure, hooks::HookFailure, left_out::LeftOutFiles, test_proof::TestChanges,
    verdict::CheckVerdict,
};
pub(crate) use self::{
    folder::STATE_FILE,
    left_out::is_build_output,
    verdict::{CheckPurpose, forget_old_verdicts},
};
use super::{
    prompts,
    runner::Runner,
    workspace::{
        TaskWorkspace,
        history::{self, AppliedChange},
        message,
    },
};
use crate::{
    git::{Objection, OwnerHooks},
    journal::TaskTransaction,
    layout::TaskFolder,
    policy::PermissionMode,
};

impl Runner {
    pub(crate) async fn check(&mut self, workspace: &TaskWorkspace) -> Result<()> {
        // Nothing comes out of a plan, whatever the worker has done to its folder.
        let is_plan = workspace.rules.mode() == PermissionMode::Plan;
        let objections = if is_plan { Vec::new() } else { workspace.commit_work().await? };
        if !objections.is_empty() {
            let Some(transaction) = self.transaction_unless_followed_up().await? else { return Ok(()) };
            return handle_objections(workspace, transaction, &objections).await;
        }

        let Checkout { base, tip, .. } = workspace.checkout().await?;
        let commit = tip.unwrap_or(base.clone());
        let checking = async {
            let is_due =
                workspace.rules.check().is_some() && !workspace.changed_paths(&base, &commit).await?.is_empty();
            if is_due { self.verdict_on_work(workspace, &base, &commit).await.map(Some) } else { Ok(None) }
        };
        let find_test_changes = async {
            if workspace.rules.check().is_none() || commit == base {
                return Ok(None);
            }
            TestChanges::between(workspace, &base, &commit).await.map(Some)
        };
        // The check is never cut off for an error beside it, since it may be halfway through making its folder.
        let (checked, beside_it) = tokio::join!(
            Box::pin(checking),
            Box::pin(async {
                tokio::try_join!(
                    workspace.evidence(),
                    LeftOutFiles::list(workspace),
                    workspace.hooks(),
                    find_test_changes
                )
            })
        );
        let (mut evidence, mut left_out, hooks, test_changes) = beside_it?;
        let mut failure = None;
        if let Some((command, (verdict, is_reused))) = workspace.rules.check().zip(checked?) {
            let passed = verdict.failure.is_none();
            let output = verdict.output.clone();
            let mut check =
                CheckRun { command: command.into(), passed, output, base_passed: None, flaky: verdict.is_flaky };
            if passed {
                self.withdraw_prompt_for_host().await?;
            } else {
                if self.transaction_unless_followed_up().await?.is_none() {
                    return Ok(());
                }
                // This is judged while the check's folder still holds this commit, to compare with.
                left_out = left_out.judge(workspace, true).await?;
                let (on_base, _) = self.verdict_on(workspace, &base, &base, CheckPurpose::Base).await?;
                if on_base.failure.is_some() {
                    folder::distrust_ready_folder(workspace);
                }
                check.base_passed = Some(on_base.failure.is_none());
                failure = Some(DiagnosedFailure { verdict, on_base, is_reused });
            }
            evidence.check = Some(check);
        }

        if failure.is_none()
            && let Some(hooks) = &hooks
            && let Some(refusal) = self.ask_hooks(workspace, hooks, &evidence).await?
        {
            let Some(transaction) = self.transaction_unless_followed_up().await? else { return Ok(()) };
            return handle_hook_failure(workspace, transaction, evidence, &refusal).await;
        }

        if let Some(failure) = failure {
            let advice = failure.advice_on_broken_setup(workspace).await?;
            let Some(transaction) = self.transaction_unless_followed_up().await? else { return Ok(()) };
            return match advice {
                Some(advice) => fail_for_broken_setup(transaction, evidence, &failure, &advice).await,
                None => send_back(workspace, transaction, evidence, &failure, left_out).await,
            };
        }

        let left_out = left_out.judge(workspace, false).await?;
        let Some(transaction) = self.transaction_unless_followed_up().await? else { return Ok(()) };
        if !is_plan && completion::is_due_to_hear_of(&transaction.record, &left_out) {
            return completion::ask_about_left_out(transaction, &left_out).await;
        }
        transaction.commit().await?;
        if let Some(changes) = test_changes.filter(|_| evidence.check.is_some()) {
            evidence.tests = Some(Box::pin(self.prove_tests(workspace, &changes, (&base, &commit))).await?);
            self.withdraw_prompt_for_host().await?;
        }
        let review = Box::pin(self.second_opinion(workspace, &base, &evidence)).await?;
        let Some(mut transaction) = self.transaction_unless_followed_up().await? else { return Ok(()) };
        if let Some(review) = review {
            if review.send_back_findings(&mut transaction, workspace.rules.review_rounds()).await? {
                return transaction.commit().await;
            }
            evidence.second_opinion = Some(review.opinion);
        }
        completion::complete(transaction, evidence, &left_out).await
    }

    /// Returns the verdict on the task's commit, and whether it is a stored one. If the worker has left alone what
    /// failed only once, and the base passes, the check gets one more run in case it is flaky.
    async fn verdict_on_work(
        &mut self,
        workspace: &TaskWorkspace,
        base: &str,
        commit: &str,
    ) -> Result<(CheckVerdict, bool)> {
        let (verdict, is_reused) = self.verdict_on(workspace, base, commit, CheckPurpose::Work).await?;
        let may_be_flaky =
            is_reused && verdict.failure.is_some() && verdict.finished && !verdict.is_confirmed && !verdict.is_of_setup;
        if may_be_flaky && self.verdict_on(workspace, base, base, CheckPurpose::Base).await?.0.failure.is_none() {
            return self.verdict_on(workspace, base, commit, CheckPurpose::SecondTry).await;
        }
        Ok((verdict, is_reused))
    }

    /// Returns what the owner's hooks say to the commits that the work would land as, if it landed where it started.
    async fn ask_hooks(
        &mut self,
        workspace: &TaskWorkspace,
        hooks: &OwnerHooks,
        evidence: &Evidence,
    ) -> Result<Option<HookFailure>> {
        let Some(message) = &evidence.message else { return Ok(None) };
        let change = CommitRange { from: workspace.checkout().await?.base, to: evidence.commit.clone() };
        let git = &workspace.source.git;
        let style = workspace.rules.history.unwrap_or_default();
        let AppliedChange::Commits(mut commits) = history::apply(git, style, &change, &change.from, message).await?
        else {
            return Ok(None);
        };
        let task = self.host.journal.task(self.task).await?.task;
        commits.change_messages(|message| message::with_trailers(message, &task));
        self.run_hooks(workspace, hooks, (&change.from, &change.to), &mut commits).await
    }

    /// Withdraws any prompt about a network host, since a check that has passed without the host does not need it.
    async fn withdraw_prompt_for_host(&self) -> Result<()> {
        let mut transaction = self.host.journal.edit(self.task).await?;
        transaction.withdraw_questions(|open| open.is_for_a_host(), "The check passed without it.").await?;
        transaction.commit().await
    }

    /// Begins a transaction on the task. Returns `None` if a follow-up came meanwhile, or the owner is asked for a host
    /// that the check wanted. The work is then not over, whatever the check said.
    async fn transaction_unless_followed_up(&self) -> Result<Option<TaskTransaction>> {
        let mut transaction = self.host.journal.edit(self.task).await?;
        if !transaction.unread_inputs().await?.is_empty() || !transaction.open_questions().await?.is_empty() {
            return Ok(None);
        }
        // The task has been waiting, if the check asked for a host.
        if transaction.record.task.state != TaskState::Checking {
            transaction.transition(TaskTransition::Claim)?;
        }
        Ok(Some(transaction))
    }
}

/// Makes the event of a failed check. `how` is worded to follow "The check".
fn failed_check(how: &str, retry: CheckRetry, detail: &str, evidence: Evidence) -> EventBody {
    EventBody::Check {
        problem: format!("The check {how}."),
        retry: Some(retry),
        detail: detail.into(),
        evidence: Some(evidence.into()),
    }
}

async fn handle_objections(
    workspace: &TaskWorkspace,
    mut transaction: TaskTransaction,
    objections: &[Objection],
) -> Result<()> {
    transaction.record.failed_checks += 1;
    let tries = transaction.record.failed_checks;
    let retries = workspace.rules.check_retries();
    let reasons = objections.iter().map(Objection::to_string).collect::<Vec<_>>().join("\n");
    if tries <= retries {
        transaction.return_to_worker(prompts::cannot_be_committed(&reasons)).await?;
        let retry = Some(CheckRetry { number: tries, limit: retries });
        let problem = "The work cannot be committed.".into();
        transaction.emit(EventBody::Check { problem, retry, detail: reasons, evidence: None }).await?;
    } else {
        let words = format!(
            "The work cannot be committed. {reasons}\nIt is kept in {}, and a follow-up on {} carries on.",
            workspace.folder(TaskFolder::Work).display(),
            workspace.task
        );
        transaction.end_task(TaskTransition::Fail, EventBody::failed(words, None)).await?;
    }
    transaction.commit().await
}

async fn handle_hook_failure(
    workspace: &TaskWorkspace,
    mut transaction: TaskTransaction,
    mut evidence: Evidence,
    failure: &HookFailure,
) -> Result<()> {
    transaction.record.failed_checks += 1;
    let tries = transaction.record.failed_checks;
    let retries = workspace.rules.check_retries();
    let how = &failure.how;
    evidence.check = Some(failure.as_check_run());
    if failure.advice.is_none() && tries <= retries {
        transaction.return_to_worker(prompts::refused_by_hook(failure.hook, how, &failure.output)).await?;
        transaction.emit(failed_check(how, CheckRetry { number: tries, limit: retries }, "", evidence)).await?;
    } else {
        let usual = format!("If the hook is at fault, `{} --hooks off` goes without it.", workspace.allow_command());
        let advice = failure.advice.as_ref().unwrap_or(&usual);
        let task = workspace.task;
        let words = format!(
            "The check {how}. {advice}\nThe work is kept on its branch. A follow-up on {task} carries on, and \
             `tieline host check {task}` checks it again."
        );
        transaction.end_task(TaskTransition::Fail, EventBody::failed(words, Some(evidence))).await?;
    }
    transaction.commit().await
}

/// Fails the task with advice for the owner. No worker can mend the owner's set-up, so the worker is not asked to.
async fn fail_for_broken_setup(
    mut transaction: TaskTransaction,
    evidence: Evidence,
    failure: &DiagnosedFailure,
    advice: &str,
) -> Result<()> {
    let words = format!(
        "The check {}. {} {advice}\nThe work is kept on its branch, and a follow-up on {} checks it again.",
        failure.how(),
        failure.about_base(),
        transaction.id()
    );
    transaction.end_task(TaskTransition::Fail, EventBody::failed(words, Some(evidence))).await?;
    transaction.commit().await
}

async fn send_back(
    workspace: &TaskWorkspace,
    mut transaction: TaskTransaction,
    evidence: Evidence,
    failure: &DiagnosedFailure,
    left_out: LeftOutFiles,
) -> Result<()> {
    transaction.record.failed_checks += 1;
    let tries = transaction.record.failed_checks;
    let most = workspace.rules.check_retries();
    // A hang may be the worker's doing, so the worker is told of it. Each hang costs the whole time limit, so there is
    // only one retry.
    let retries = if failure.verdict.finished { most } else { most.min(1) };
    let how = failure.how();
    let about_base = failure.about_base();
    if tries <= retries {
        transaction.return_to_worker(failure.prompt(workspace, &left_out)).await?;
        if !left_out.is_empty() {
            transaction.record.told_of_left_out = Some((Timestamp::now(), left_out.to_string()));
        }
        transaction.emit(failed_check(how, CheckRetry { number: tries, limit: retries }, about_base, evidence)).await?;
    } else {
        let mut words = format!(
            "The check did not pass in {tries} {}: it {how}. {about_base}",
            if tries == 1 { "try" } else { "tries" }
        );
        words.extend((!left_out.is_empty()).then(|| format!(" It ran without {left_out}.")));
        words.extend(failure.verdict.refusals.iter().map(|advice| format!(" {advice}")));
        words.extend(failure.hint_on_network(workspace));
        words += &format!(" The work is kept on its branch, and a follow-up on {} carries on.", workspace.task);
        transaction.end_task(TaskTransition::Fail, EventBody::failed(words, Some(evidence))).await?;
    }
    transaction.commit().await
}
