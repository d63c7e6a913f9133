//! Lands a chain with one decision: an order for a task is also one for the earlier tasks that it builds on.

use anyhow::{Result, bail, ensure};
use tieline_core::{EventBody, LandingOutcome, Refusal, TaskId};

use super::order::{LandingKind, LandingOrder, LandingRequest, queue_order, resolve_target};
use crate::{
    host::Host,
    journal::TaskTransaction,
    policy::Policy,
    tasks::chains::{ChainStanding, standing_of},
};

/// Returns the tasks that have to land before this one, in order. The task's own commit is made on theirs, so whoever
/// has named that commit has named these.
pub(super) async fn earlier_tasks_to_land(transaction: &mut TaskTransaction) -> Result<Vec<TaskId>> {
    let task = transaction.id();
    let changes = match standing_of(&mut transaction.store, &transaction.record).await? {
        ChainStanding::Ready(changes) => changes,
        ChainStanding::Waiting(why) | ChainStanding::Stuck(why) => {
            bail!(Refusal::conflict(format!("{task} cannot land yet. It {why}")))
        }
    };
    let stacked_on = transaction.record.chain.as_ref().map_or(&[][..], |chain| &chain.stacked_on);
    if let Some((earlier, _)) = changes.iter().find(|(task, change)| !stacked_on.contains(&(*task, change.to.clone())))
    {
        bail!(
            Refusal::conflict(format!("{task} has yet to be checked on the latest work of {earlier}"))
                .with_command_or_tool("have that done", format!("tieline host check {task}"), "bridge__host_check")
        );
    }
    Ok(changes.into_iter().map(|(task, _)| task).collect())
}

/// Stores the orders for a task and for those that it builds on. Pull requests are opened one at a time, each when the
/// ones before it have been merged.
pub(crate) async fn queue_orders(
    transaction: &mut TaskTransaction,
    policy: &Policy,
    request: LandingRequest,
) -> Result<()> {
    let task = transaction.id();
    if request.kind == LandingKind::Undo || transaction.record.task.builds_on.is_empty() {
        return queue_order(transaction, policy, request, Vec::new()).await;
    }
    resolve_target(&transaction.record, &request)?;
    let earlier = earlier_tasks_to_land(transaction).await?;
    let (kind, into, ssh_agent) = (request.kind, request.into.clone(), request.ssh_agent.clone());
    let mut request = Some(request);
    for member in earlier.iter().copied().chain([task]) {
        transaction.switch_to(member).await?;
        let before = earlier_tasks_to_land(transaction).await?;
        let usual =
            LandingRequest { kind, into: into.clone(), ssh_agent: ssh_agent.clone(), ..LandingRequest::default() };
        let request = request.take_if(|_| member == task).unwrap_or(usual);
        match before.first() {
            Some(first) if kind == LandingKind::PullRequest => {
                postpone_pull_request(transaction, request, *first).await?
            }
            _ => queue_order(transaction, policy, request, before).await?,
        }
    }
    Ok(())
}

async fn postpone_pull_request(
    transaction: &mut TaskTransaction,
    request: LandingRequest,
    first: TaskId,
) -> Result<()> {
    let (commit, branch) = resolve_target(&transaction.record, &request)?;
    let record = &mut *transaction.record;
    ensure!(
        request.message.is_none() && record.task.work.as_ref().is_some_and(|work| work.base.as_ref() == Some(&branch)),
        Refusal::conflict(format!("{} gets its pull request only after {first} is merged", record.task.id))
            .with_advice("change its message or its branch then")
    );
    let outcome = LandingOutcome::AfterPullRequest { task: first };
    record.chain.get_or_insert_default().pull_request_due = Some(commit);
    record.landing_outcome = Some(Ok(outcome.clone()));
    transaction.emit(EventBody::Landing { outcome }).await
}

/// Orders the pull request that the owner has agreed to, once the tasks before it are merged.
pub(crate) async fn open_pull_request_if_due(transaction: &mut TaskTransaction, policy: &Policy) -> Result<()> {
    let record = &transaction.record;
    let Some(commit) = record.chain.as_ref().and_then(|chain| chain.pull_request_due.clone()) else { return Ok(()) };
    let is_still_agreed = record.completed_commit() == Some(&commit) && record.task.discarded.is_none();
    if is_still_agreed
        && standing_of(&mut transaction.store, &transaction.record).await? != ChainStanding::Ready(Vec::new())
    {
        return Ok(());
    }
    transaction.record.chain.get_or_insert_default().pull_request_due = None;
    if !is_still_agreed {
        let words = "has changed since you agreed to its pull request, so it gets none until you agree again";
        return transaction.emit(EventBody::notice_for_owner(words)).await;
    }
    push_by_itself(transaction, policy, commit).await
}

/// Orders a pull request for which nobody is waiting, so a refusal goes into the task's history.
pub(super) async fn push_by_itself(transaction: &mut TaskTransaction, policy: &Policy, commit: String) -> Result<()> {
    let into =
        transaction.record.pushed.as_ref().filter(|pushed| !pushed.is_merged).map(|pushed| pushed.base_branch.clone());
    let request =
        LandingRequest { kind: LandingKind::PullRequest, commit: Some(commit), into, ..LandingRequest::default() };
    match queue_order(transaction, policy, request, Vec::new()).await {
        Err(error) if error.is::<Refusal>() => {
            transaction.emit(EventBody::notice(format!("was not pushed: {error}"))).await
        }
        queued => queued,
    }
}

/// Fails unless each task that the order comes after has landed, or with `may_be_queued` is still going to.
pub(super) async fn require_earlier_landings(host: &Host, order: &LandingOrder, may_be_queued: bool) -> Result<()> {
    for earlier in &order.after {
        let task = host.journal.task(*earlier).await?.task;
        let is_in_order =
            task.work.as_ref().is_some_and(|work| work.landed_on().is_some() || (may_be_queued && work.is_landing));
        let problem = task.work.and_then(|work| work.landing_problem).unwrap_or("did not land".into());
        ensure!(is_in_order, "it builds on {earlier}, which {problem}");
    }
    Ok(())
}
