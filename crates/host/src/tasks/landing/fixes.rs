//! Pushes what a worker has made of its pull request's failures and reviews, or asks the owner to have it pushed.

use anyhow::Result;
use tieline_core::{EventBody, LandingApproval, PullRequestState, TaskState, text};

use super::chain::push_by_itself;
use crate::{
    journal::{QuestionDraft, TaskTransaction},
    policy::{FixPushing, Policy},
};

pub(crate) async fn push_fix_if_due(transaction: &mut TaskTransaction, policy: &Policy) -> Result<()> {
    let record = &mut *transaction.record;
    let is_landing = record.task.work.as_ref().is_some_and(|work| work.is_landing);
    if record.task.state != TaskState::Completed || is_landing {
        return Ok(());
    }
    let Some(begun_at) = record.pull_request_fixes.begun_at.take() else { return Ok(()) };
    let task = record.task.id;
    let is_wanted = record.task.awaits_review();
    let Some((work, pushed)) =
        record.task.work.as_mut().zip(record.pushed.as_ref()).filter(|_| record.task.discarded.is_none())
    else {
        return Ok(());
    };
    let (commit, is_unchanged) = (work.commit.clone(), work.commit == pushed.work);
    let Some(pull_request) =
        work.pull_request.as_mut().filter(|pull_request| pull_request.state == PullRequestState::Open)
    else {
        return Ok(());
    };
    let url = pull_request.url.clone();
    if is_unchanged {
        let problem = "has a failure or a review for which the worker changed nothing. Its summary may say why";
        pull_request.problem = Some(problem.into());
        return transaction
            .emit(EventBody::notice_for_owner(format!("needs you: its pull request {url} {problem}")))
            .await;
    }
    if !is_wanted {
        return Ok(());
    }
    // What a chat has added meanwhile is not covered by the repository's setting.
    let is_only_the_fix = record.user_spoke_at < Some(begun_at);
    if is_only_the_fix
        && policy.rules(record.task.repo.as_ref()).is_ok_and(|rules| rules.pr_push == Some(FixPushing::Auto))
    {
        return push_by_itself(transaction, policy, commit).await;
    }
    let words = format!("Push {task} at {}, the fix for its pull request {url}", text::head(&commit, 10));
    let into = Some(pushed.base_branch.clone());
    let landing = Some(LandingApproval { commit, pull_request: true, message: None, into });
    transaction.ask(QuestionDraft { landing, ..QuestionDraft::permission(words) }).await.map(drop)
}
