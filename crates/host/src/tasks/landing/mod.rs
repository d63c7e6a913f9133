//! Landing: putting a completed task's work on one of the owner's branches, or in a pull request.
//!
//! Asking only stores an [order](order). Whichever process holds the home's landing lock carries the orders out: the
//! host while it runs, and otherwise `tieline land` itself. Whoever asked waits for the outcome to appear in the host
//! store.

mod approval;
mod attempt;
mod chain;
mod fixes;
mod order;
mod outcome;
mod pull_request;
mod queue;

use std::{collections::HashSet, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, ensure};
use futures::{StreamExt, stream::FuturesUnordered};
use tieline_core::{LandingApproval, LandingOutcome, Refusal, TaskId};
use tokio_util::sync::CancellationToken;

use self::order::LandingOrder;
pub use self::order::{LandingKind, LandingRequest};
pub(crate) use self::{
    approval::ask,
    chain::{open_pull_request_if_due, queue_orders},
    fixes::push_fix_if_due,
    order::{set_landing_problem, withdraw},
};
use super::resources::SharedResources;
use crate::{host::Host, journal::RETRY_DELAY, layout, process::Spawner};

const LANDING_LOCK: &str = "landing.lock";
/// Held by the programs that landings start, as `children.lock` is by all others.
const PROGRAMS_LOCK: &str = "landing-children.lock";
/// Shorter than the hub waits for a query's answer.
const HUB_WAIT_TIMEOUT: Duration = Duration::from_secs(35);

/// Names a queue of orders. The orders in one queue are carried out in turn, and the queues run side by side.
#[derive(Clone, PartialEq, Eq, Hash)]
enum LandingQueueId {
    Branch { repo: PathBuf, branch: String },
    PullRequest(TaskId),
}

impl LandingQueueId {
    fn of(order: &LandingOrder) -> Self {
        match order.kind {
            LandingKind::PullRequest => Self::PullRequest(order.task),
            LandingKind::Branch | LandingKind::Undo => {
                Self::Branch { repo: order.repo.clone(), branch: order.branch.clone() }
            }
        }
    }
}

/// Lands a task for an owner who is at the machine. After `stop`, the order stays in its queue.
pub async fn land(
    host: &Host,
    task: TaskId,
    request: LandingRequest,
    stop: &CancellationToken,
) -> Result<LandingOutcome> {
    ensure!(host.store.log_task(task).await?.is_none(), "{task} is the supervisor's, which lands its own work");
    store_order(host, task, request).await?;
    let lock = tokio::select! {
        outcome = landing_outcome(host, task) => return outcome,
        () = stop.cancelled() => return Ok(LandingOutcome::Queued),
        lock = layout::lock(host.layout.run_file(LANDING_LOCK)) => lock?,
    };
    carry_out_orders(host, &SharedResources::without_workers(host), stop, true).await?;
    drop(lock);
    stored_outcome(host, task).await?.unwrap_or(Ok(LandingOutcome::Queued)).map_err(Into::into)
}

/// Lands a task for an owner who asks through the hub, which does not wait long.
pub(crate) async fn land_for_hub(host: &Host, task: TaskId, landing: LandingApproval) -> Result<LandingOutcome> {
    store_order(host, task, landing.into()).await?;
    outcome_for_hub(host, task).await
}

pub(crate) async fn outcome_for_hub(host: &Host, task: TaskId) -> Result<LandingOutcome> {
    tokio::time::timeout(HUB_WAIT_TIMEOUT, landing_outcome(host, task)).await.unwrap_or(Ok(LandingOutcome::Queued))
}

pub(crate) async fn withdraw_landings(host: &Host, why: &str) -> Result<()> {
    for order in host.store.documents::<LandingOrder>().await? {
        let mut transaction = host.journal.edit(order.task).await?;
        withdraw(&mut transaction, why).await?;
        transaction.commit().await?;
        host.store.announce();
    }
    Ok(())
}

async fn store_order(host: &Host, task: TaskId, request: LandingRequest) -> Result<()> {
    let policy = host.policy()?;
    let mut transaction = host.journal.edit(task).await?;
    queue_orders(&mut transaction, &policy, request).await?;
    transaction.commit().await?;
    host.store.announce();
    Ok(())
}

async fn landing_outcome(host: &Host, task: TaskId) -> Result<LandingOutcome> {
    let mut changes = host.store.watch_documents()?;
    loop {
        match stored_outcome(host, task).await? {
            Some(outcome) => return Ok(outcome?),
            None => changes.changed().await,
        }
    }
}

async fn stored_outcome(host: &Host, task: TaskId) -> Result<Option<Result<LandingOutcome, Refusal>>> {
    let outcome_of = async |task| anyhow::Ok(host.journal.task(task).await?.landing_outcome);
    let outcome = match outcome_of(task).await? {
        // Whoever asked for a chain's pull requests waits for the first.
        Some(Ok(own @ LandingOutcome::AfterPullRequest { task: first })) => outcome_of(first).await?.map(|outcome| {
            outcome.and_then(|first_outcome| match first_outcome.went_back_to_worker() {
                true => Err(format!("{first} {first_outcome}")),
                false => Ok(own),
            })
        }),
        outcome => outcome,
    };
    Ok(outcome.map(|outcome| outcome.map_err(Refusal::conflict)))
}

/// Carries out every order until `stop`. A running host does this.
pub(crate) async fn serve(host: Host, resources: Arc<SharedResources>, stop: CancellationToken) {
    let serving = async || {
        let ready = async {
            let lock = layout::lock(host.layout.run_file(LANDING_LOCK)).await;
            resources.leftovers_gone.cancelled().await;
            lock
        };
        let Some(_lock) = stop.run_until_cancelled(ready).await.transpose()? else { return Ok(()) };
        carry_out_orders(&host, &resources, &stop, false).await
    };
    while let Err(error) = serving().await {
        tracing::warn!("landings are paused: {error:#}");
        stop.run_until_cancelled(tokio::time::sleep(RETRY_DELAY)).await;
    }
}

/// Runs a queue for each branch and each pull request that has orders. The caller holds the landing lock.
async fn carry_out_orders(
    host: &Host,
    resources: &Arc<SharedResources>,
    stop: &CancellationToken,
    ends_when_idle: bool,
) -> Result<()> {
    let host = Host { spawner: Spawner::with_lock(host.layout.run_file(PROGRAMS_LOCK))?, ..host.clone() };
    host.spawner.wait_for_leftovers().await?;
    let stop = stop.child_token();
    let mut changes = host.store.watch_documents()?;
    let mut busy_queues = HashSet::new();
    let mut queue_runs = FuturesUnordered::new();
    let dispatching = async {
        loop {
            for order in host.store.documents::<LandingOrder>().await? {
                let queue_id = LandingQueueId::of(&order);
                if busy_queues.insert(queue_id.clone()) {
                    let queue_run =
                        tokio::spawn(run_queue(host.clone(), resources.clone(), order.clone(), stop.clone()));
                    queue_runs.push(async move { (queue_id, order, queue_run.await) });
                }
            }
            if ends_when_idle && busy_queues.is_empty() {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(()),
                Some((queue_id, first, ended)) = queue_runs.next() => {
                    busy_queues.remove(&queue_id);
                    match ended {
                        Ok(Ok(())) => {}
                        Ok(Err(error)) if error.is::<tieline_store::Error>() => return Err(error),
                        Ok(Err(error)) => outcome::end_order(&host, &first, Err(error)).await?,
                        Err(panic) => {
                            let error = anyhow!("tieline itself went wrong, which is a bug worth reporting: {panic}");
                            outcome::end_order(&host, &first, Err(error)).await?;
                        }
                    }
                }
                () = changes.changed() => {}
            }
        }
    };
    let ended = dispatching.await;
    stop.cancel();
    while queue_runs.next().await.is_some() {}
    ended
}

async fn run_queue(
    host: Host,
    resources: Arc<SharedResources>,
    first: LandingOrder,
    stop: CancellationToken,
) -> Result<()> {
    let _awake = resources.awake.hold();
    match LandingQueueId::of(&first) {
        LandingQueueId::PullRequest(_) => pull_request::run(&host, &resources, first, &stop).await,
        queue_id => queue::run_queue(&host, &resources, |order| LandingQueueId::of(order) == queue_id, &stop).await,
    }
}
