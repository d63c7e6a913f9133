//! The queue of one branch.
//!
//! Each order is applied on top of those before it, as if they had landed, and several are checked at once. They then
//! land one at a time. When its turn comes, an order is applied again to the branch as it really is, and lands only if
//! that gives the very files that were checked. Otherwise this run of the queue ends, and the next starts from the
//! branch's new tip.

use std::{collections::VecDeque, sync::Arc};

use anyhow::{Context, Result};
use futures::{StreamExt, stream::FuturesOrdered};
use tieline_store::host::CommitRange;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{
    attempt::{LandingAttempt, LandingCheckFailure},
    chain::require_earlier_landings,
    order::{LandingKind, LandingOrder, LandingStage},
    outcome::{self, OrderOutcome, PartlyDone},
};
use crate::{
    git::{BranchMove, NewCommit, SourceRepo},
    host::Host,
    layout,
    tasks::{
        resources::SharedResources,
        workspace::{
            TaskWorkspace,
            history::{AppliedChange, NewHistory},
        },
    },
};

/// An order that is ready for its turn.
struct CheckedOrder {
    attempt: LandingAttempt,
    applied: AppliedChange,
    verdict: Result<Option<LandingCheckFailure>>,
}

pub(crate) struct QueueRun<'a> {
    host: &'a Host,
    resources: &'a Arc<SharedResources>,
    stop: CancellationToken,
    /// The branch's tip when this run began, and what it would be if all that is in flight landed.
    tips: Option<(String, String)>,
    /// The checks that are under way. Each gives `None` if it was stopped.
    in_flight: FuturesOrdered<JoinHandle<Option<CheckedOrder>>>,
    /// The ids of the orders in flight.
    in_flight_ids: VecDeque<u64>,
}

/// Works on the orders that `is_in_queue` picks until none is left, or what was assumed of the branch no longer holds.
/// `stop` ends the checks, and lets a move of the branch finish.
pub(crate) async fn run_queue(
    host: &Host,
    resources: &Arc<SharedResources>,
    is_in_queue: impl Fn(&LandingOrder) -> bool,
    stop: &CancellationToken,
) -> Result<()> {
    let stop = stop.child_token();
    let in_flight = FuturesOrdered::new();
    let mut queue_run = QueueRun { host, resources, stop, tips: None, in_flight, in_flight_ids: VecDeque::new() };
    let ended = queue_run.run(is_in_queue).await;
    queue_run.stop.cancel();
    while queue_run.in_flight.next().await.is_some() {}
    ended
}

impl QueueRun<'_> {
    async fn run(&mut self, is_in_queue: impl Fn(&LandingOrder) -> bool) -> Result<()> {
        let host = self.host;
        let mut changes = self.host.store.watch_documents()?;
        while !self.stop.is_cancelled() {
            let orders: Vec<_> = host.store.documents().await?.into_iter().filter(&is_in_queue).collect();
            if orders.is_empty() || !self.in_flight_ids.iter().all(|id| orders.iter().any(|order| order.id == *id)) {
                break;
            }
            if let Some(order) = orders.iter().find(|order| order.stage != LandingStage::Waiting) {
                return Box::pin(recover(host, order)).await;
            }
            let has_room = self.in_flight_ids.len() < host.policy().unwrap_or_default().limits.max_workers();
            if let Some(order) = orders.into_iter().find(|order| has_room && !self.in_flight_ids.contains(&order.id)) {
                if let Some(Err(error)) =
                    self.stop.clone().run_until_cancelled_owned(Box::pin(self.start(order.clone()))).await
                {
                    outcome::end_order(host, &order, Err(error)).await?;
                }
                continue;
            }
            tokio::select! {
                () = changes.changed() => {}
                Some(judged) = self.in_flight.next() => {
                    self.in_flight_ids.pop_front();
                    let Some(judged) = judged? else { break };
                    if !Box::pin(conclude(host, judged)).await? || self.in_flight_ids.is_empty() {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    async fn start(&mut self, order: LandingOrder) -> Result<()> {
        require_earlier_landings(self.host, &order, true).await?;
        let attempt = LandingAttempt::open(self.host, order).await?;
        let (base, top) = match self.tips.clone() {
            Some(tips) => tips,
            None => tip_of_branch(&attempt).await.map(|tip| (tip.clone(), tip))?,
        };
        let mut applied = attempt.apply_on(&top).await?;
        let mut new_top = top.clone();
        if let AppliedChange::Commits(commits) = &applied {
            new_top = commits.write(&attempt.git, false).await?;
            if self.in_flight_ids.is_empty() {
                // This is asked again at the end. Asking now spares the owner the wait for a check.
                attempt.workspace.source.require_free_to_move(&attempt.order.branch, &top, &new_top).await?;
            }
        }
        self.tips = Some((base.clone(), new_top.clone()));
        self.in_flight_ids.push_back(attempt.order.id);

        let resources = self.resources.clone();
        let stop = self.stop.clone();
        self.in_flight.push_back(tokio::spawn(async move {
            let mut verdict = Some(Ok(None));
            if let AppliedChange::Commits(commits) = &mut applied {
                verdict =
                    stop.run_until_cancelled(Box::pin(attempt.judge(&resources, (&base, &new_top), commits))).await;
                attempt.wait_until_stopped().await;
            }
            Some(CheckedOrder { attempt, applied, verdict: verdict? })
        }));
        Ok(())
    }
}

async fn tip_of_branch(attempt: &LandingAttempt) -> Result<String> {
    let branch = &attempt.order.branch;
    let tip = attempt.git.tip(branch).await?;
    tip.with_context(|| format!("there is no branch {branch}; name another target branch"))
}

/// Ends an order whose turn has come. Returns whether the branch is now what the orders behind it were applied to.
async fn conclude(host: &Host, CheckedOrder { attempt, applied, verdict }: CheckedOrder) -> Result<bool> {
    let adds_commits = matches!(applied, AppliedChange::Commits(_));
    let Some(outcome) = land_if_still_valid(host, &attempt, applied, verdict).await.transpose() else {
        return Ok(false);
    };
    let has_moved = matches!(outcome, Ok(OrderOutcome::Landed(Some(_)) | OrderOutcome::Reverted { .. }));
    conclude_order(&attempt.workspace, &attempt.order, outcome).await?;
    Ok(has_moved == adds_commits)
}

/// Lands an order that has been checked. Returns `None` if the branch has moved, so that the order has to be tried
/// again.
async fn land_if_still_valid(
    host: &Host,
    attempt: &LandingAttempt,
    judged: AppliedChange,
    verdict: Result<Option<LandingCheckFailure>>,
) -> Result<Option<OrderOutcome>> {
    let order = &attempt.order;
    require_earlier_landings(host, order, false).await?;
    let tip = tip_of_branch(attempt).await?;
    let branch = &order.branch;
    let present = attempt.apply_on(&tip).await?;
    if !present.is_like(&judged) {
        return Ok(None);
    }
    if matches!(present, AppliedChange::Conflict(_)) || matches!(verdict, Ok(Some(_))) {
        attempt.require_base_under(&tip).await?;
    }
    let (onto, mut commits): (_, NewHistory) = match (present, judged) {
        (AppliedChange::Commits(present), AppliedChange::Commits(judged)) => (present.onto, judged),
        (AppliedChange::Conflict(files), _) => return attempt.after_conflict(branch, &tip, files).map(Some),
        _ if order.kind == LandingKind::Undo => anyhow::bail!("{branch} no longer has its work"),
        _ => return Ok(Some(OrderOutcome::Landed(None))),
    };
    if let Some(failure) = verdict? {
        return attempt.after_failure(branch, &onto, failure).map(Some);
    }

    commits.onto.clone_from(&onto);
    let step = BranchMove { branch: branch.clone(), from: tip, to: attempt.write_final_commits(&commits).await? };
    if !outcome::enter_stage(host, order, LandingStage::Moving { step: step.clone(), onto: onto.clone() }).await? {
        return Ok(None);
    }
    let source = &attempt.workspace.source;
    let has_moved = match source.move_branch(&step, &format!("tieline: {}", order.task)).await {
        Ok(has_moved) => has_moved,
        Err(_) if recover_move(source, &step).await? => true,
        Err(error) => return Err(error),
    };
    after_move(&attempt.workspace, order, has_moved.then_some(CommitRange { from: onto, to: step.to })).await
}

/// Finishes or undoes a move that a kill cut off.
async fn recover(host: &Host, order: &LandingOrder) -> Result<()> {
    let LandingStage::Moving { step, onto } = &order.stage else {
        return outcome::enter_stage(host, order, LandingStage::Waiting).await.map(drop);
    };
    let workspace = match TaskWorkspace::of_any_task(host, order.task).await {
        Ok(workspace) => workspace,
        Err(error) => return outcome::end_order(host, order, Err(error)).await,
    };
    let recovering = async {
        let has_moved = recover_move(&workspace.source, step).await?;
        after_move(&workspace, order, has_moved.then(|| CommitRange { from: onto.clone(), to: step.to.clone() })).await
    };
    // The owner's checkout does not wait for a worker that a follow-up has started since. Only an undo touches the
    // task.
    let lock = (order.kind == LandingKind::Undo).then(|| layout::lock(host.layout.task_file(order.task, "lock")));
    let _folder_lock = futures::future::OptionFuture::from(lock).await.transpose()?;
    match recovering.await.transpose() {
        Some(outcome) => conclude_order(&workspace, order, outcome).await,
        None => Ok(()),
    }
}

async fn recover_move(source: &SourceRepo, step: &BranchMove) -> Result<bool> {
    source.recover_move(step).await.with_context(|| {
        PartlyDone(format!(
            "some of its files may be left in your checkout of {}, where `git status` shows them and `git diff \
             --name-only {} {}` lists all that it would change. They could not be taken out",
            step.branch, step.from, step.to
        ))
    })
}

/// Decides how an order ends after a move. `added` is `None` if the branch has not been moved, and the order then waits
/// again.
async fn after_move(
    workspace: &TaskWorkspace,
    order: &LandingOrder,
    added: Option<CommitRange>,
) -> Result<Option<OrderOutcome>> {
    match added {
        None => outcome::enter_stage(&workspace.host, order, LandingStage::Waiting).await.map(|_| None),
        Some(range) if order.kind == LandingKind::Undo => {
            Ok(Some(OrderOutcome::Reverted { tip: range.to, restored: copy_of_landed_work(workspace).await? }))
        }
        Some(range) => Ok(Some(OrderOutcome::Landed(Some(range)))),
    }
}

/// Writes a commit for a task to return to review with, if its own has gone with its branch. The commit that landed
/// will not do: it is in the branch's history for good, so the task would pass for merged.
async fn copy_of_landed_work(workspace: &TaskWorkspace) -> Result<Option<String>> {
    let record = workspace.host.journal.task(workspace.task).await?;
    let git = workspace.source.git.clone().with_identity().await?;
    let is_current = |work: &String| record.completed_commit() == Some(work);
    let Some(landed) = record.landed.as_ref().filter(|landed| is_current(&landed.work)) else { return Ok(None) };
    if git.tip(&workspace.checkout().await?.branch).await?.is_some() {
        return Ok(None);
    }
    let CommitRange { from, to } = &landed.range;
    let message = git.run(&["log", "-1", "--format=%B", "--no-show-signature", to, "--"]).await?;
    let message = crate::tasks::workspace::message::without_trailers(&message, &record.task);
    git.write_commit(&NewCommit::new(git.tree_of(to).await?, message), &[from], false).await.map(Some)
}

async fn conclude_order(workspace: &TaskWorkspace, order: &LandingOrder, outcome: Result<OrderOutcome>) -> Result<()> {
    if let Ok(OrderOutcome::Reverted { restored: Some(commit), .. }) = &outcome
        && let Err(error) = workspace.move_branch(&workspace.checkout().await?.branch, None, commit).await
    {
        tracing::warn!("{} has not got its branch back: {error:#}", order.task);
    }
    outcome::end_order(&workspace.host, order, outcome).await
}
