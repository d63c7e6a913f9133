//! Landing: putting a completed task's work on one of the owner's branches, or in a pull request.
//!
//! Asking only stores an [order](order). Whichever process holds the home's landing lock carries the orders out: the host
//! while it runs, and otherwise `tieline land` itself. Whoever asked waits for the outcome to appear in the ledger.

mod attempt;
mod order;
mod outcome;
mod prompt;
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
    order::{place_order, withdraw},
    prompt::ask,
};
use super::resources::SharedResources;
use crate::{host::Host, journal::RETRY_DELAY, layout, process::Spawner};

const LOCK: &str = "landing.lock";
/// Held by the programs that landings start, as `children.lock` is by all others.
const PROGRAMS_LOCK: &str = "landing-children.lock";
/// Shorter than the hub waits for a query's answer.
const HUB_WAIT: Duration = Duration::from_secs(35);

/// Orders in one lane are carried out in turn, and lanes apart from one another.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Lane {
    Branch { repo: PathBuf, branch: String },
    PullRequest(TaskId),
}

impl Lane {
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
        lock = layout::lock(host.layout.run_file(LOCK)) => lock?,
    };
    carry_out_orders(host, &SharedResources::without_workers(host), stop, true).await?;
    drop(lock);
    stored_outcome(host, task).await?.unwrap_or(Ok(LandingOutcome::Queued)).map_err(Into::into)
}

/// The same for an owner who speaks through the hub, which does not wait long.
pub(crate) async fn land_for_hub(host: &Host, task: TaskId, landing: LandingApproval) -> Result<LandingOutcome> {
    store_order(host, task, landing.into()).await?;
    outcome_for_hub(host, task).await
}

pub(crate) async fn outcome_for_hub(host: &Host, task: TaskId) -> Result<LandingOutcome> {
    tokio::time::timeout(HUB_WAIT, landing_outcome(host, task)).await.unwrap_or(Ok(LandingOutcome::Queued))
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
    let (policy, mut transaction) = (host.policy()?, host.journal.edit(task).await?);
    place_order(&mut transaction, &policy, request).await?;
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
    Ok(host.journal.task(task).await?.landing_outcome.map(|outcome| outcome.map_err(Refusal::conflict)))
}

/// The host's part: carries out every order until `stop`.
pub(crate) async fn serve(host: Host, resources: Arc<SharedResources>, stop: CancellationToken) {
    let serving = async || {
        let ready = async {
            let lock = layout::lock(host.layout.run_file(LOCK)).await;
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

/// The caller holds the lock.
async fn carry_out_orders(
    host: &Host,
    resources: &Arc<SharedResources>,
    stop: &CancellationToken,
    ends_when_idle: bool,
) -> Result<()> {
    let host = Host { spawner: Spawner::with_lock(host.layout.run_file(PROGRAMS_LOCK))?, ..host.clone() };
    host.spawner.wait_for_leftovers().await?;
    let (stop, mut changes) = (stop.child_token(), host.store.watch_documents()?);
    let (mut busy, mut queue_runs) = (HashSet::new(), FuturesUnordered::new());
    let dispatching = async {
        loop {
            for order in host.store.documents::<LandingOrder>().await? {
                let lane = Lane::of(&order);
                if busy.insert(lane.clone()) {
                    let pass = tokio::spawn(run_queue(host.clone(), resources.clone(), order.clone(), stop.clone()));
                    queue_runs.push(async move { (lane, order, pass.await) });
                }
            }
            if ends_when_idle && busy.is_empty() {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(()),
                Some((lane, first, ended)) = queue_runs.next() => {
                    busy.remove(&lane);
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
    match Lane::of(&first) {
        Lane::PullRequest(_) => pull_request::run(&host, &resources, first, &stop).await,
        lane => queue::run_queue(&host, &resources, |order| Lane::of(order) == lane, &stop).await,
    }
}
