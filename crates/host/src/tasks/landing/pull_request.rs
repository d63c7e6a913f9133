//! Pushes a task's change on top of the remote's own base branch, and opens a pull request for it.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};
use tieline_core::{Task, text};
use tieline_store::host::Pushed;
use tokio_util::sync::CancellationToken;

use super::{
    attempt::LandingAttempt,
    order::{LandingOrder, LandingStage},
    outcome::{self, OrderOutcome, PartlyDone},
};
use crate::{
    forge::{self, PullRequestDescription},
    git::Remotes,
    host::Host,
    tasks::{resources::SharedResources, workspace::history::AppliedChange},
};

/// Carries out an order for a pull request. Every step can be done again, so `stop` may cut it off anywhere.
pub(crate) async fn run(
    host: &Host,
    resources: &Arc<SharedResources>,
    order: LandingOrder,
    stop: &CancellationToken,
) -> Result<()> {
    let attempt = match stop.run_until_cancelled(Box::pin(LandingAttempt::open(host, order.clone()))).await {
        Some(Ok(attempt)) => attempt,
        Some(Err(error)) => return outcome::end_order(host, &order, Err(error)).await,
        None => return Ok(()),
    };
    let outcome = tokio::select! {
        outcome = Box::pin(push_and_open(&attempt, resources)) => outcome.transpose(),
        withdrawn = wait_for_withdrawal(host, &order) => withdrawn.err().map(Err),
        () = stop.cancelled() => None,
    };
    attempt.wait_until_stopped().await;
    match outcome {
        Some(outcome) => outcome::end_order(host, &order, outcome).await,
        None => Ok(()),
    }
}

async fn wait_for_withdrawal(host: &Host, order: &LandingOrder) -> Result<()> {
    let mut changes = host.store.watch_documents()?;
    while host
        .store
        .document::<LandingOrder>(&order.task.to_string())
        .await?
        .is_some_and(|stored| stored.id == order.id)
    {
        changes.changed().await;
    }
    Ok(())
}

/// Names the task's branch on the remote. The name holds a hash of the request's random id, because other machines and
/// other people number their tasks from one too.
fn branch_on_remote(task: &Task) -> String {
    let digest =
        hex::encode(Sha256::digest(format!("{} {}", task.request.as_ref().map_or("", |id| id.as_str()), task.id)));
    format!("tieline/{}-{}", task.id, &digest[..10])
}

/// Pushes the change, and opens or updates its pull request. Returns `None` if the order has been withdrawn.
async fn push_and_open(attempt: &LandingAttempt, resources: &Arc<SharedResources>) -> Result<Option<OrderOutcome>> {
    let LandingAttempt { order, workspace, record, git, .. } = attempt;
    let host = &workspace.host;
    let branch = branch_on_remote(&record.task);
    let remotes = workspace.source.remotes_for(git.clone(), &order.branch).await?;
    let forge = forge::find(&host.spawner, &remotes, &workspace.rules.forge.clone().unwrap_or_default()).await?;
    // The forge is asked first, so that a missing sign-in stops this before anything has left the machine.
    let open = match &forge {
        Some(forge) => forge.find_open(&branch).await?,
        None => None,
    };
    let pushed_tip = remotes.pushed_tip(&branch).await?;
    require_no_foreign_commits(attempt, &remotes, &branch, pushed_tip.as_deref()).await?;

    let is_pushed = |pushed: &Pushed| pushed.work == order.commit && Some(&pushed.commit) == pushed_tip.as_ref();
    let commit = match record.pushed.as_ref().filter(|pushed| is_pushed(pushed) && pushed.base_branch == order.branch) {
        Some(pushed) if order.message.is_none() => pushed.commit.clone(),
        _ => match Box::pin(check_on_remotes_tip(attempt, resources, &remotes)).await? {
            Ok(commit) => commit,
            Err(outcome) => return Ok(Some(outcome)),
        },
    };
    if !outcome::enter_stage(host, order, LandingStage::Pushing).await? {
        return Ok(None);
    }
    if Some(&commit) != pushed_tip.as_ref() {
        let work = order.commit.clone();
        let base_branch = order.branch.clone();
        let pushed =
            Pushed { commit: commit.clone(), earlier: pushed_tip.clone(), work, base_branch, is_merged: false };
        host.journal.update_task(order.task, |record| record.pushed = Some(pushed)).await?;
        remotes.push(&commit, &branch, pushed_tip.as_deref()).await?;
    }

    let remote = remotes.push.name;
    let Some(forge) = forge else { return Ok(Some(OrderOutcome::Pushed { remote, branch })) };
    let description = describe(attempt, &commit);
    let url = match open {
        // The owner may have edited the description since.
        Some(url) if Some(&commit) == pushed_tip.as_ref() => Ok(url),
        Some(url) => forge.set_body(&url, &description.body).await.map(|()| url),
        None => forge.create(&branch, &description).await,
    };
    let url =
        url.with_context(|| PartlyDone(format!("it was pushed to {remote} as {branch}, and you can try again")))?;
    Ok(Some(OrderOutcome::PullRequest { url }))
}

/// Returns the commit to push, or else how the order ends.
async fn check_on_remotes_tip(
    attempt: &LandingAttempt,
    resources: &Arc<SharedResources>,
    remotes: &Remotes,
) -> Result<Result<String, OrderOutcome>> {
    let git = &attempt.git;
    let tip = remotes.fetch_base().await?;
    let name = remotes.base_name();
    let sent_back = match attempt.apply_on(&tip).await? {
        AppliedChange::AlreadyThere => bail!("{name} already has all of it"),
        AppliedChange::Conflict(files) => attempt.after_conflict(&name, &tip, files)?,
        AppliedChange::Commits(mut commits) => {
            let unsigned = commits.write(git, false).await?;
            match attempt.judge(resources, (&tip, &unsigned), &mut commits).await? {
                Some(failure) => attempt.after_failure(&name, &tip, failure)?,
                None => return attempt.write_final_commits(&commits).await.map(Ok),
            }
        }
    };
    // The worker would have to write the owner's commits a second time.
    let base = &attempt.change.from;
    let branch = &attempt.order.branch;
    if !git.is_ancestor(base, &tip).await?
        && let Some(local_tip) = git.tip(branch).await?
        && git.is_ancestor(base, &local_tip).await?
    {
        bail!(
            "it started from commits on your {branch} that {name} lacks, and does not work without them; push those \
             first"
        );
    }
    Ok(Err(sent_back))
}

/// A push replaces the branch's commits, so it must hold none that someone else has added.
async fn require_no_foreign_commits(
    attempt: &LandingAttempt,
    remotes: &Remotes,
    branch: &str,
    tip: Option<&str>,
) -> Result<()> {
    let Some(tip) = tip else { return Ok(()) };
    let is_ours = |pushed: &Pushed| pushed.commit == tip || pushed.earlier.as_deref() == Some(tip);
    let git = &attempt.git;
    if attempt.record.pushed.as_ref().is_some_and(is_ours)
        || (git.commit_of(tip).await?.is_some() && git.is_ancestor(tip, &attempt.order.commit).await?)
    {
        return Ok(());
    }
    let remote = &remotes.push.name;
    let task = attempt.order.task;
    bail!(
        "someone else has pushed to {branch} on {remote}. To keep that, merge it into the task's branch {} and run \
         `tieline host check {task}`. To drop it, delete {branch} on {remote}",
        attempt.workspace.checkout().await?.branch
    )
}

/// Writes the pull request's title and body. The check's output stays on the machine, since a forge may be public.
fn describe(
    LandingAttempt { workspace, record, message, .. }: &LandingAttempt,
    commit: &str,
) -> PullRequestDescription {
    let (title, body) = message.split_once('\n').unwrap_or((message, ""));
    let about = if body.trim().is_empty() { &record.summary } else { body };
    let result = match workspace.rules.check() {
        Some(check) => format!("The check passed on {commit}:\n\n    {}", check.replace('\n', "\n    ")),
        None => "Unchecked: the repository has no check.".into(),
    };
    let agent = record.task.worker.as_ref().map(|worker| format!("\nAgent: {worker}")).unwrap_or_default();
    let body = format!("{}\n\n{result}\n\nTask: {}{agent}", text::shorten(about.trim(), 20_000), record.task.id);
    let safe = |words: &str| text::plain(&workspace.host.masker.mask(words)).trim().to_owned();
    PullRequestDescription { title: text::shorten(&safe(title), 240).into(), body: safe(&body) }
}
