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
pub(super) use self::{
    order::{place_order, withdraw},
    prompt::ask,
};
use super::Workshop;
use crate::{Host, layout, process::Spawner, supervise::RETRY};

const LOCK: &str = "landing.lock";
/// Held by the programs that landings start, as `children.lock` is by all others.
const PROGRAMS_LOCK: &str = "landing-children.lock";
/// Shorter than the hub waits for a query's answer.
const HUBS_PATIENCE: Duration = Duration::from_secs(35);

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

impl Host {
    /// Lands a task for an owner who is at the machine. After `stop`, the order stays in its queue.
    pub async fn land(
        &self,
        task: TaskId,
        request: LandingRequest,
        stop: &CancellationToken,
    ) -> Result<LandingOutcome> {
        ensure!(self.store.log_task(task).await?.is_none(), "{task} is the supervisor's, which lands its own work");
        self.store_order(task, request).await?;
        let lock = tokio::select! {
            outcome = self.landing_outcome(task) => return outcome,
            () = stop.cancelled() => return Ok(LandingOutcome::Queued),
            lock = layout::lock(self.layout.run_file(LOCK)) => lock?,
        };
        carry_out_orders(self, &Workshop::without_workers(self), stop, true).await?;
        drop(lock);
        self.stored_outcome(task).await?.unwrap_or(Ok(LandingOutcome::Queued)).map_err(Into::into)
    }

    /// The same for an owner who speaks through the hub, which does not wait long.
    pub(crate) async fn land_for_hub(&self, task: TaskId, landing: LandingApproval) -> Result<LandingOutcome> {
        self.store_order(task, landing.into()).await?;
        self.outcome_for_hub(task).await
    }

    pub(crate) async fn outcome_for_hub(&self, task: TaskId) -> Result<LandingOutcome> {
        tokio::time::timeout(HUBS_PATIENCE, self.landing_outcome(task)).await.unwrap_or(Ok(LandingOutcome::Queued))
    }

    pub(crate) async fn withdraw_landings(&self, why: &str) -> Result<()> {
        for order in self.store.shelf::<LandingOrder>().await? {
            let mut entry = self.entry(order.task).await?;
            withdraw(&mut entry, why).await?;
            entry.commit().await?;
            self.store.announce();
        }
        Ok(())
    }

    async fn store_order(&self, task: TaskId, request: LandingRequest) -> Result<()> {
        let (policy, mut entry) = (self.policy()?, self.entry(task).await?);
        place_order(&mut entry, &policy, request).await?;
        entry.commit().await?;
        self.store.announce();
        Ok(())
    }

    async fn landing_outcome(&self, task: TaskId) -> Result<LandingOutcome> {
        let mut changes = self.store.watch_shelves()?;
        loop {
            match self.stored_outcome(task).await? {
                Some(outcome) => return Ok(outcome?),
                None => changes.changed().await,
            }
        }
    }

    async fn stored_outcome(&self, task: TaskId) -> Result<Option<Result<LandingOutcome, Refusal>>> {
        Ok(self.record(task).await?.landing_outcome.map(|outcome| outcome.map_err(Refusal::conflict)))
    }
}

/// The host's part: carries out every order until `stop`.
pub(super) async fn serve(host: Host, workshop: Arc<Workshop>, stop: CancellationToken) {
    let serving = async || {
        let ready = async {
            let lock = layout::lock(host.layout.run_file(LOCK)).await;
            workshop.swept.cancelled().await;
            lock
        };
        let Some(_lock) = stop.run_until_cancelled(ready).await.transpose()? else { return Ok(()) };
        carry_out_orders(&host, &workshop, &stop, false).await
    };
    while let Err(error) = serving().await {
        tracing::warn!("landings are paused: {error:#}");
        stop.run_until_cancelled(tokio::time::sleep(RETRY)).await;
    }
}

/// The caller holds the lock.
async fn carry_out_orders(
    host: &Host,
    workshop: &Arc<Workshop>,
    stop: &CancellationToken,
    ends_when_idle: bool,
) -> Result<()> {
    let host = Host { spawner: Spawner::with_lock(host.layout.run_file(PROGRAMS_LOCK))?, ..host.clone() };
    host.spawner.wait_for_leftovers().await?;
    let (stop, mut changes) = (stop.child_token(), host.store.watch_shelves()?);
    let (mut busy, mut passes) = (HashSet::new(), FuturesUnordered::new());
    let dispatching = async {
        loop {
            for order in host.store.shelf::<LandingOrder>().await? {
                let lane = Lane::of(&order);
                if busy.insert(lane.clone()) {
                    let pass = tokio::spawn(run_pass(host.clone(), workshop.clone(), order.clone(), stop.clone()));
                    passes.push(async move { (lane, order, pass.await) });
                }
            }
            if ends_when_idle && busy.is_empty() {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(()),
                Some((lane, first, ended)) = passes.next() => {
                    busy.remove(&lane);
                    match ended {
                        Ok(Ok(())) => {}
                        Ok(Err(error)) if error.is::<tieline_store::Error>() => return Err(error),
                        Ok(Err(error)) => host.end_order(&first, Err(error)).await?,
                        Err(panic) => {
                            let error = anyhow!("tieline itself went wrong, which is a bug worth reporting: {panic}");
                            host.end_order(&first, Err(error)).await?;
                        }
                    }
                }
                () = changes.changed() => {}
            }
        }
    };
    let ended = dispatching.await;
    stop.cancel();
    while passes.next().await.is_some() {}
    ended
}

async fn run_pass(host: Host, workshop: Arc<Workshop>, first: LandingOrder, stop: CancellationToken) -> Result<()> {
    let _awake = workshop.awake.hold();
    match Lane::of(&first) {
        Lane::PullRequest(_) => pull_request::run(&host, &workshop, first, &stop).await,
        lane => queue::run_pass(&host, &workshop, |order| Lane::of(order) == lane, &stop).await,
    }
}
