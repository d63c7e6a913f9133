//! The stored order to land a task, which is the same from the command line, the dashboard and an approved prompt.

use std::path::PathBuf;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{CompletedWork, EventBody, LandingApproval, LandingOutcome, Refusal, TaskId, TaskState};
use tieline_store::host::{StoredDocument, TaskRecord};

use crate::{
    git::{BranchMove, tidy_message},
    journal::TaskTransaction,
    policy::Policy,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LandingKind {
    /// Puts the work on one of the owner's branches.
    #[default]
    Branch,
    PullRequest,
    /// Reverts the task's last landing on a branch.
    Undo,
}

/// What the owner asks for.
#[derive(Default)]
pub struct LandingRequest {
    pub kind: LandingKind,
    /// The commit that they reviewed. With `None`, the one that the task last completed with.
    pub commit: Option<String>,
    /// With `None`, the branch that the task started from.
    pub into: Option<String>,
    pub message: Option<String>,
    /// The socket of their ssh agent, which a host that runs as a service does not know of.
    pub ssh_agent: Option<PathBuf>,
}

impl From<LandingApproval> for LandingRequest {
    fn from(LandingApproval { commit, pull_request, message }: LandingApproval) -> Self {
        let kind = if pull_request { LandingKind::PullRequest } else { LandingKind::Branch };
        Self { kind, commit: Some(commit), message, ..Self::default() }
    }
}

/// A task has at most one. The shelf's order is the queue's.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LandingOrder {
    /// Tells it from an earlier order for the same task.
    pub id: u64,
    pub task: TaskId,
    pub kind: LandingKind,
    pub repo: PathBuf,
    pub branch: String,
    /// The task's commit that lands, or whose landing is undone.
    pub commit: String,
    pub message: Option<String>,
    pub ssh_agent: Option<PathBuf>,
    pub stage: LandingStage,
}

/// Each stage is stored before it begins. Only an order that is waiting can be withdrawn.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LandingStage {
    /// Nothing of the owner's has been touched.
    Waiting,
    /// The task's own commits come after `onto`, which is past the move's start if the upstream's come along.
    Moving {
        step: BranchMove,
        onto: String,
    },
    Pushing,
}

impl StoredDocument for LandingOrder {
    const COLLECTION: &str = "landings";

    fn name(&self) -> String {
        self.task.to_string()
    }
}

/// The work that a task would land, which is what was checked.
pub(crate) fn landable(record: &TaskRecord) -> Result<&CompletedWork, Refusal> {
    let (task, state) = (record.task.id, record.task.state);
    match record.task.work.as_ref().filter(|_| state == TaskState::Completed) {
        None if state == TaskState::Failed => {
            Err(format!("{task} has failed, and only a completed task can land; see `tieline host status {task}`"))
        }
        None => Err(format!("{task} is {state}, and only a completed task can land; see `tieline host status {task}`")),
        Some(_) if record.task.discarded.is_some() => {
            Err(format!("{task} is discarded; `tieline host discard {task} --undo` brings it back"))
        }
        Some(work) if work.files == 0 => Err(format!("{task} changed no file, so there is nothing to land")),
        Some(work) => Ok(work),
    }
    .map_err(Refusal::conflict)
}

/// The commit and the branch that a request means.
fn aim(record: &TaskRecord, request: &LandingRequest) -> Result<(String, String), Refusal> {
    let task = record.task.id;
    if request.kind == LandingKind::Undo {
        return match &record.landed {
            _ if record.task.state.is_open() => {
                Err(format!("{task} is being worked on; wait for it to end, or cancel it"))
            }
            Some(landed) => Ok((landed.work.clone(), landed.branch.clone())),
            None if record.task.discarded.is_some() => Err(format!(
                "{task} is discarded, and has no landing to undo; `tieline host discard {task} --undo` brings it back"
            )),
            None if record.task.work.as_ref().is_some_and(|work| work.landed_on().is_some()) => {
                Err(format!("{task} was merged by hand or by a pull request; undo that there, or with `git revert`"))
            }
            None => Err(format!("{task} has no landing to undo: it has not landed, or has been reverted already")),
        }
        .map_err(Refusal::conflict);
    }
    let work = landable(record)?;
    if request.commit.as_ref().is_some_and(|reviewed| *reviewed != work.commit) {
        let words = format!("{task} has changed since that was shown, so nothing was landed; review it again");
        return Err(Refusal::conflict(words));
    }
    let branch = request.into.clone().or(work.base.clone()).ok_or_else(|| {
        Refusal::conflict(format!("{task} started on no branch; name one with `tieline land {task} --into BRANCH`"))
    })?;
    if record.merged_by_pull_request() == Some(&work.commit) && work.landed_on() == Some(&branch) {
        return Err(Refusal::conflict(format!(
            "{task} has landed by its pull request; `git pull` brings it to your {branch}"
        )));
    }
    Ok((work.commit.clone(), branch))
}

/// Asking again for what is already under way changes nothing.
pub(crate) async fn place_order(
    transaction: &mut TaskTransaction,
    policy: &Policy,
    request: LandingRequest,
) -> Result<()> {
    let (task, repo, kind) = (transaction.id(), PathBuf::from(&transaction.record.task.repo), request.kind);
    policy.rules(&repo)?;
    let (commit, branch) = aim(&transaction.record, &request)?;
    let message = request.message.as_deref().map(tidy_message).transpose()?;
    if let Some(earlier) = transaction.store.document::<LandingOrder>(&task.to_string()).await? {
        let has_other_message = message.is_some() && message != earlier.message;
        if (earlier.kind, &earlier.commit, &earlier.branch) != (kind, &commit, &branch) || has_other_message {
            bail!(Refusal::conflict(format!(
                "{task} is already landing in another way; wait for that, or stop it with `tieline host cancel {task}`"
            )));
        }
        return Ok(());
    }

    let words = match kind {
        LandingKind::Branch => format!("is in the queue for {branch}"),
        LandingKind::PullRequest => format!("is getting a pull request against {branch}"),
        LandingKind::Undo => format!("is in the queue to be reverted on {branch}"),
    };
    let ssh_agent = request.ssh_agent;
    let order = LandingOrder {
        id: rand::random(),
        task,
        kind,
        repo,
        branch,
        commit,
        message,
        ssh_agent,
        stage: LandingStage::Waiting,
    };
    transaction.store.put_document(&order).await?;
    transaction.record.landing_outcome = None;
    // Whoever asks again after a failure may have mended something that is in no commit.
    transaction.record.user_spoke_at = Some(Timestamp::now());
    set_is_landing(transaction, true);
    transaction.emit(EventBody::step(words)).await
}

/// Returns whether there was an order that could still be withdrawn.
pub(crate) async fn withdraw(transaction: &mut TaskTransaction, why: &str) -> Result<bool> {
    let order = transaction.store.document::<LandingOrder>(&transaction.id().to_string()).await?;
    if order.is_none_or(|order| order.stage != LandingStage::Waiting) {
        return Ok(false);
    }
    let words = format!("did not land, because {why}");
    close_order(transaction, Err(format!("{} {words}", transaction.id()))).await?;
    transaction.emit(EventBody::notice(words)).await.map(|()| true)
}

pub(crate) async fn close_order(
    transaction: &mut TaskTransaction,
    outcome: Result<LandingOutcome, String>,
) -> Result<()> {
    transaction.record.landing_outcome = Some(outcome);
    set_is_landing(transaction, false);
    Ok(transaction.store.delete_document::<LandingOrder>(&transaction.id().to_string()).await?)
}

fn set_is_landing(transaction: &mut TaskTransaction, is_landing: bool) {
    if let Some(work) = &mut transaction.record.task.work {
        work.is_landing = is_landing;
    }
}
