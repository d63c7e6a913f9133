//! Sees a pull request through: its failed checks, a conflict and its reviews go to the task's worker as outside data.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use tieline_core::{EventBody, PullRequest, TaskTransition, text};
use tieline_store::host::{CommitRange, Pushed, Rebase, TaskRecord, WorkerInputBody};

use super::merges::open_pull_request;
use crate::{
    forge::{CheckState, Forge, ForgeCheck, RateLimited},
    git::{Remotes, name_list},
    journal::TaskTransaction,
    tasks::{check::excerpt::excerpt, prompts, reminders::StateChange, workspace::TaskWorkspace},
};

/// A failure waits this long for the other checks, so that the worker hears of all at once. Some checks never end.
const PATIENCE_WITH_CHECKS: SignedDuration = SignedDuration::from_mins(15);
const LOGS_READ: usize = 4;
const LOG_BYTES: usize = 10_000;
const FEEDBACK_BYTES: usize = 80_000;

/// What is new on a pull request.
#[derive(Default)]
struct Feedback {
    keys: Vec<String>,
    /// What there is to do, in tieline's own words, such as "a failed check".
    kinds: Vec<&'static str>,
    /// The outside text.
    parts: Vec<String>,
    /// The tip of the remote's branch, if the work conflicts with it.
    conflicting_tip: Option<String>,
    /// The authors of the reviews that start no work.
    outsiders: Vec<String>,
}

impl Feedback {
    fn add(&mut self, kind: &'static str, part: String) {
        self.kinds.extend((!self.kinds.contains(&kind)).then_some(kind));
        self.parts.push(part);
    }
}

/// Returns what was pushed, if that is the work that the task has completed with and its pull request is open.
fn pushed_work(record: &TaskRecord) -> Option<(&PullRequest, &Pushed)> {
    let is_at_rest = record.task.discarded.is_none()
        && record.task.work.as_ref().is_some_and(|work| !work.is_landing && work.landed_on().is_none());
    let pushed = record.pushed.as_ref().filter(|pushed| is_at_rest && record.completed_commit() == Some(&pushed.work));
    open_pull_request(record).zip(pushed)
}

fn pull_request_of(transaction: &mut TaskTransaction) -> Option<&mut PullRequest> {
    transaction.record.task.work.as_mut()?.pull_request.as_mut()
}

impl TaskWorkspace {
    /// Asks the forge about the task's open pull request, if it has one. The caller holds the task's folder lock.
    pub(super) async fn follow_pull_request(&self) -> Result<()> {
        let following = async {
            let Some((forge, remotes)) = self.notice_end_of_pull_request().await? else { return Ok(None) };
            let record = self.host.journal.task(self.task).await?;
            anyhow::Ok(Some((self.read_feedback(&*forge, &remotes, &record).await?, record.pushed)))
        };
        let followed = following.await;
        let mut transaction = self.host.journal.edit(self.task).await?;
        let was_silent = std::mem::take(&mut transaction.record.pull_request_fixes.is_forge_silent);
        if let Some(pull_request) =
            pull_request_of(&mut transaction).filter(|pull_request| was_silent || pull_request.problem.is_none())
        {
            // The first words stay, so that a forge which keeps failing adds nothing to the history.
            let earlier = pull_request.problem.take();
            let why = followed.as_ref().err().map(|error| text::title(&self.host.masker.mask(&format!("{error:#}"))));
            pull_request.problem =
                why.map(|why| earlier.unwrap_or(format!("cannot be followed for now, and will be tried again: {why}")));
            let news = pull_request.problem.clone().filter(|_| !was_silent);
            transaction.record.pull_request_fixes.is_forge_silent = followed.is_err();
            if let Some(problem) = news {
                transaction.emit(EventBody::step(format!("has a pull request that {problem}"))).await?;
            }
        }
        if let Ok(Some((feedback, pushed))) = &followed
            && transaction.record.pushed == *pushed
        {
            self.act_on(&mut transaction, feedback).await?;
        }
        transaction.commit().await.and(followed.map(drop))
    }

    async fn read_feedback(&self, forge: &dyn Forge, remotes: &Remotes, record: &TaskRecord) -> Result<Feedback> {
        let mut feedback = Feedback::default();
        let (Some((PullRequest { url, .. }, pushed)), Some(checkout)) = (pushed_work(record), &record.checkout) else {
            return Ok(feedback);
        };
        let known = &record.pull_request_fixes.known;
        let checks = forge.checks(url, &pushed.commit).await?;
        let is_worth_waiting = checks.iter().any(|check| check.state == CheckState::Pending)
            && Timestamp::now() < record.task.updated + PATIENCE_WITH_CHECKS;
        // A check that is run again on the same commit is no news.
        let key_of = |check: &ForgeCheck| format!("{} {}", pushed.commit, text::head(&check.name, 200));
        let failed = checks.iter().filter(|check| check.state == CheckState::Failed && !known.contains(&key_of(check)));
        for (index, check) in failed.filter(|_| !is_worth_waiting).enumerate() {
            let log = if index < LOGS_READ { forge.log_of(check, &pushed.commit).await } else { Ok(None) };
            let log = match log {
                Ok(Some(log)) => {
                    format!("Its log:\n{}", excerpt(&self.host.masker.mask(&text::plain(&log)), LOG_BYTES))
                }
                Ok(None) => "Its log is not at hand.".into(),
                Err(error) if error.is::<RateLimited>() => return Err(error),
                Err(error) => format!("Its log could not be read: {}", text::title(&error.to_string())),
            };
            let description = self.host.masker.mask(&check.description);
            feedback.add(
                "a failed check",
                format!("The check {} failed. {}\n{log}", check.name, text::shorten(&description, LOG_BYTES)),
            );
            feedback.keys.push(key_of(check));
        }
        for review in forge.reviews(url, known).await? {
            if !review.is_by_writer {
                feedback.outsiders.push(review.author);
            } else if !review.words.is_empty() {
                feedback.add("a review", format!("A review by {}:\n{}", review.author, review.words));
            }
            feedback.keys.push(review.key);
        }
        let key = format!("conflict of {}", pushed.commit);
        if !known.contains(&key) {
            let tip = remotes.fetch_base().await?;
            if let Some(files) = self.source.git.apply_change(&checkout.base, &pushed.work, &tip).await?.conflicts {
                feedback
                    .add("a conflict", format!("It conflicts with {} in: {}", remotes.base_name(), name_list(&files)));
                feedback.keys.push(key);
                feedback.conflicting_tip = Some(tip);
            }
        }
        Ok(feedback)
    }

    async fn act_on(&self, transaction: &mut TaskTransaction, feedback: &Feedback) -> Result<()> {
        // A follow-up or a landing may have come meanwhile.
        let Some((url, work)) =
            pushed_work(&transaction.record).map(|(open, pushed)| (open.url.clone(), pushed.work.clone()))
        else {
            return Ok(());
        };
        transaction.record.pull_request_fixes.known.extend_from_slice(&feedback.keys);
        if !feedback.outsiders.is_empty() {
            let authors = text::title(&feedback.outsiders.join(", "));
            let words = format!(
                "starts no work for a review by {authors}, whom the forge does not confirm to have write access"
            );
            transaction.emit(EventBody::step(words)).await?;
        }
        if feedback.parts.is_empty() {
            return Ok(());
        }
        let what = feedback.kinds.join(" and ");
        let said = text::shorten(&self.host.masker.mask(&feedback.parts.join("\n\n")), FEEDBACK_BYTES).into_owned();
        transaction.emit(EventBody::PullRequestFeedback { said: said.clone() }).await?;
        let (round, most) = (transaction.record.pull_request_fixes.rounds + 1, self.rules.pr_fixes());
        let is_allowed = self.host.policy()?.rules(transaction.record.task.repo.as_ref()).is_ok();
        let problem = (round > most || !is_allowed)
            .then(|| format!("has {what}, which is left to you after {} of {most} fixes by the worker", round - 1));
        if let Some(pull_request) = pull_request_of(transaction) {
            pull_request.problem.clone_from(&problem);
        }
        if let Some(problem) = problem {
            return transaction
                .emit(EventBody::notice_for_owner(format!("needs you: its pull request {url} {problem}")))
                .await;
        }

        let record = &mut *transaction.record;
        record.pull_request_fixes.rounds = round;
        record.pull_request_fixes.begun_at = Some(Timestamp::now());
        record.failed_checks = 0;
        record.reviewing.rounds = 0;
        if let Some(checkout) = &mut record.checkout {
            record.reviewed = Some(CommitRange { from: checkout.base.clone(), to: work });
            let onto_tip = feedback.conflicting_tip.clone().map(|tip| Rebase { onto: Some(tip), ..Rebase::default() });
            checkout.rebase = onto_tip.or(checkout.rebase.take());
        }
        let text = prompts::pull_request_feedback(&said, feedback.conflicting_tip.is_some());
        transaction.queue_input(WorkerInputBody::Note { text }, None).await?;
        transaction.transition(TaskTransition::Wake)?;
        transaction
            .emit(EventBody::progress(format!(
                "goes back to its worker ({round} of {most}), since its pull request {url} has {what}"
            )))
            .await?;
        Ok(transaction.store.put_document(&StateChange { task: self.task }).await?)
    }
}
