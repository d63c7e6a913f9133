//! The end of a worker's turn is only a claim. This commits the work, has the owner's check judge that commit, and decides.

mod diagnosis;
mod folder;
mod hooks;
mod left_out;
mod verdict;

use anyhow::Result;
use jiff::Timestamp;
use tieline_core::{
    CheckRetry, CheckRun, CompletedWork, CompletionCaveat, EventBody, Evidence, TaskState, TaskTransition,
};
use tieline_store::host::{CommitRange, LetterBody};

use self::{diagnosis::Failure, hooks::HookFailure, left_out::LeftOut};
pub(super) use self::{folder::STATE_FILE, left_out::is_build_output};
use super::{
    history::{self, Applied},
    message,
    place::Place,
    prompts,
    runner::Runner,
    shelves,
};
use crate::{git::Objection, journal::Entry, layout::TaskFolder, policy::PermissionMode};

impl Runner {
    pub(super) async fn check(&mut self, place: &Place) -> Result<()> {
        // Nothing comes out of a plan, whatever the worker has done to its folder.
        let is_plan = place.rules.mode() == PermissionMode::Plan;
        let objections = if is_plan { Vec::new() } else { place.commit_work().await? };
        if !objections.is_empty() {
            let Some(entry) = self.entry_unless_followed_up().await? else { return Ok(()) };
            return object(place, entry, &objections).await;
        }

        let (mut evidence, mut failure, mut left_out) = (place.evidence().await?, None, None);
        if let Some(command) = place.rules.check().filter(|_| !evidence.files.is_empty()) {
            let base = place.checkout().await?.base;
            let (verdict, is_reused) = self.verdict_on(place, &base, &evidence.commit).await?;
            let (passed, output) = (verdict.failure.is_none(), verdict.output.clone());
            let mut check = CheckRun { command: command.into(), passed, output, base_passed: None };
            if passed {
                self.withdraw_prompt_for_host().await?;
            } else {
                if self.entry_unless_followed_up().await?.is_none() {
                    return Ok(());
                }
                // While the check's folder still holds this commit, to compare with.
                left_out = Some(LeftOut::find(place, true).await?);
                let (on_base, _) = self.verdict_on(place, &base, &base).await?;
                check.base_passed = Some(on_base.failure.is_none());
                failure = Some(Failure { verdict, on_base, is_reused });
            }
            evidence.check = Some(check);
        }

        if failure.is_none()
            && let Some(refusal) = self.ask_hooks(place, &evidence).await?
        {
            let Some(entry) = self.entry_unless_followed_up().await? else { return Ok(()) };
            return refuse_for_hook(place, entry, evidence, &refusal).await;
        }

        let left_out = match left_out {
            Some(left_out) => left_out,
            None => LeftOut::find(place, false).await?,
        };
        let advice = match &failure {
            Some(failure) => failure.advice_on_broken_setup(place).await?,
            None => None,
        };
        let Some(entry) = self.entry_unless_followed_up().await? else { return Ok(()) };
        match (failure, advice) {
            (Some(failure), Some(advice)) => give_to_owner(entry, evidence, &failure, &advice).await,
            (Some(failure), None) => send_back(place, entry, evidence, &failure, left_out).await,
            (None, _) => complete(entry, evidence, left_out, is_plan).await,
        }
    }

    /// What the owner's hooks say to the commits that the work would land as, if it landed where it started.
    async fn ask_hooks(&mut self, place: &Place, evidence: &Evidence) -> Result<Option<HookFailure>> {
        let Some(message) = &evidence.message else { return Ok(None) };
        let Some(hooks) = place.hooks().await? else { return Ok(None) };
        let change = CommitRange { from: place.checkout().await?.base, to: evidence.commit.clone() };
        let (git, style) = (&place.source.git, place.rules.history.unwrap_or_default());
        let Applied::Commits(mut commits) = history::apply(git, style, &change, &change.from, message).await? else {
            return Ok(None);
        };
        let task = self.host.record(self.task).await?.task;
        commits.change_messages(|message| message::with_trailers(message, &task));
        self.run_hooks(place, &hooks, (&change.from, &change.to), &mut commits).await
    }

    /// A check that has passed without a host does not need it.
    async fn withdraw_prompt_for_host(&self) -> Result<()> {
        let mut entry = self.host.entry(self.task).await?;
        entry.withdraw(|open| open.is_for_a_host(), "The check passed without it.").await?;
        entry.commit().await
    }

    /// `None` if a follow-up came meanwhile, or the owner is asked for a host that the check wanted. The work is then not
    /// over, whatever the check said.
    async fn entry_unless_followed_up(&self) -> Result<Option<Entry>> {
        let mut entry = self.host.entry(self.task).await?;
        if !entry.unread().await?.is_empty() || !entry.open_questions().await?.is_empty() {
            return Ok(None);
        }
        // It has been waiting, if the check asked for a host.
        if entry.record.task.state != TaskState::Checking {
            entry.step(TaskTransition::Claim)?;
        }
        Ok(Some(entry))
    }
}

async fn return_to_worker(entry: &mut Entry, text: String) -> Result<()> {
    entry.post(LetterBody::Note { text }, None).await?;
    entry.step(TaskTransition::Start)
}

/// `how` is worded to follow "The check".
fn failed_check(how: &str, retry: CheckRetry, detail: &str, evidence: Evidence) -> EventBody {
    EventBody::Check {
        problem: format!("The check {how}."),
        retry: Some(retry),
        detail: detail.into(),
        evidence: Some(evidence.into()),
    }
}

async fn object(place: &Place, mut entry: Entry, objections: &[Objection]) -> Result<()> {
    entry.record.failed_checks += 1;
    let (tries, retries) = (entry.record.failed_checks, place.rules.check_retries());
    let reasons = objections.iter().map(Objection::to_string).collect::<Vec<_>>().join("\n");
    if tries <= retries {
        return_to_worker(&mut entry, prompts::cannot_be_committed(&reasons)).await?;
        let retry = Some(CheckRetry { number: tries, limit: retries });
        let problem = "The work cannot be committed.".into();
        entry.emit(EventBody::Check { problem, retry, detail: reasons, evidence: None }).await?;
    } else {
        let words = format!(
            "The work cannot be committed. {reasons}\nIt is kept in {}, and a follow-up on {} carries on.",
            place.folder(TaskFolder::Work).display(),
            place.task
        );
        entry.end(TaskTransition::Fail, EventBody::failed(words, None)).await?;
    }
    entry.commit().await
}

async fn refuse_for_hook(place: &Place, mut entry: Entry, mut evidence: Evidence, failure: &HookFailure) -> Result<()> {
    entry.record.failed_checks += 1;
    let (tries, retries, how) = (entry.record.failed_checks, place.rules.check_retries(), &failure.how);
    evidence.check = Some(failure.as_check_run());
    if failure.advice.is_none() && tries <= retries {
        return_to_worker(&mut entry, prompts::refused_by_hook(failure.hook, how, &failure.output)).await?;
        entry.emit(failed_check(how, CheckRetry { number: tries, limit: retries }, "", evidence)).await?;
    } else {
        let usual = format!("If the hook is at fault, `{} --hooks off` goes without it.", place.allow_command());
        let (advice, task) = (failure.advice.as_ref().unwrap_or(&usual), place.task);
        let words = format!(
            "The check {how}. {advice}\nThe work is kept on its branch. A follow-up on {task} carries on, and `tieline host \
             check {task}` checks it again."
        );
        entry.end(TaskTransition::Fail, EventBody::failed(words, Some(evidence))).await?;
    }
    entry.commit().await
}

/// No worker can mend the owner's set-up, so it is not asked to.
async fn give_to_owner(mut entry: Entry, evidence: Evidence, failure: &Failure, advice: &str) -> Result<()> {
    let words = format!(
        "The check {}. {} {advice}\nThe work is kept on its branch, and a follow-up on {} checks it again.",
        failure.how(),
        failure.about_base(),
        entry.id()
    );
    entry.end(TaskTransition::Fail, EventBody::failed(words, Some(evidence))).await?;
    entry.commit().await
}

async fn send_back(
    place: &Place,
    mut entry: Entry,
    evidence: Evidence,
    failure: &Failure,
    left_out: LeftOut,
) -> Result<()> {
    entry.record.failed_checks += 1;
    let (tries, most) = (entry.record.failed_checks, place.rules.check_retries());
    // A hang may be the worker's doing, so it hears of one. Each costs the whole time limit, so only of one.
    let retries = if failure.verdict.finished { most } else { most.min(1) };
    let (how, about_base) = (failure.how(), failure.about_base());
    if tries <= retries {
        return_to_worker(&mut entry, failure.prompt(place, &left_out)).await?;
        if !left_out.is_empty() {
            entry.record.told_of_left_out = Some((Timestamp::now(), left_out.to_string()));
        }
        entry.emit(failed_check(how, CheckRetry { number: tries, limit: retries }, about_base, evidence)).await?;
    } else {
        let mut words = format!(
            "The check did not pass in {tries} {}: it {how}. {about_base}",
            if tries == 1 { "try" } else { "tries" }
        );
        words.extend((!left_out.is_empty()).then(|| format!(" It ran without {left_out}.")));
        words.extend(failure.verdict.refusals.iter().map(|advice| format!(" {advice}")));
        words.extend(failure.hint_on_network(place));
        words += &format!(" The work is kept on its branch, and a follow-up on {} carries on.", place.task);
        entry.end(TaskTransition::Fail, EventBody::failed(words, Some(evidence))).await?;
    }
    entry.commit().await
}

async fn complete(mut entry: Entry, evidence: Evidence, left_out: LeftOut, is_plan: bool) -> Result<()> {
    if !left_out.is_empty() {
        let names = left_out.to_string();
        // At most once for each of the user's messages, since the worker may well mean to leave them out.
        let is_news = |(time, told): &(Timestamp, String)| *told != names && entry.record.user_spoke_at > Some(*time);
        if !is_plan && entry.record.told_of_left_out.as_ref().is_none_or(is_news) {
            return_to_worker(&mut entry, prompts::left_out(&names)).await?;
            entry.emit(EventBody::step(format!("asks the worker about what is not in the commit: {names}"))).await?;
            entry.record.told_of_left_out = Some((Timestamp::now(), names));
            return entry.commit().await;
        }
        entry.emit(EventBody::notice(format!("leaves out of its commit: {names}"))).await?;
    }

    let (record, commit) = (&mut entry.record, evidence.commit.clone());
    let base = record.checkout.as_ref().and_then(|checkout| checkout.base_branch.clone());
    let earlier = record.task.work.take();
    record.result = Some(commit.clone());
    record.task.work = Some(CompletedWork {
        landed: earlier.as_ref().filter(|work| work.commit == commit).and_then(|work| work.landed.clone()),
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
        shelves::watch_for_merge(&mut entry, file).await?;
    }
    entry.end(TaskTransition::Pass, EventBody::Completed { summary, caveat, evidence: Some(evidence.into()) }).await?;
    entry.commit().await
}
