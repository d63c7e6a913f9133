//! The stored order to land a task, which is the same from the command line, the dashboard and an approved prompt.

use std::path::PathBuf;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{CompletedWork, EventBody, LandingApproval, LandingOutcome, Refusal, TaskId, TaskState, text};
use tieline_store::host::{StoredDocument, TaskRecord};

use crate::{
    git::{BranchMove, tidy_message},
    journal::TaskTransaction,
    policy::Policy,
    tasks::{endings::refusal_of_discarded, reminders::OpenShell},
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
    /// The commit that the owner reviewed. With `None`, the one that the task last completed with.
    pub commit: Option<String>,
    /// With `None`, the branch that the task started from.
    pub into: Option<String>,
    pub message: Option<String>,
    /// The socket of the owner's ssh agent, which a host that runs as a service does not know of.
    pub ssh_agent: Option<PathBuf>,
}

impl From<LandingApproval> for LandingRequest {
    fn from(LandingApproval { commit, pull_request, message, into }: LandingApproval) -> Self {
        let kind = if pull_request { LandingKind::PullRequest } else { LandingKind::Branch };
        Self { kind, commit: Some(commit), message, into, ..Self::default() }
    }
}

/// A stored request to land a task. A task has at most one, and a queue takes them in the order in which they were
/// stored.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LandingOrder {
    /// Tells this order from an earlier order for the same task.
    pub id: u64,
    pub task: TaskId,
    pub kind: LandingKind,
    pub repo: PathBuf,
    pub branch: String,
    /// The task's commit that lands, or whose landing is undone.
    pub commit: String,
    pub message: Option<String>,
    pub ssh_agent: Option<PathBuf>,
    /// The tasks of its chain that have to land first.
    #[serde(default)]
    pub after: Vec<TaskId>,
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

/// Returns the work that a task would land, which is what was checked.
pub(crate) fn landable_work(record: &TaskRecord) -> Result<&CompletedWork, Refusal> {
    let task = record.task.id;
    let state = record.task.state;
    match record.task.work.as_ref().filter(|_| state == TaskState::Completed) {
        None => {
            let standing = if state == TaskState::Failed { "has failed".to_owned() } else { format!("is {state}") };
            let message = format!("{task} {standing}, and only a completed task can land");
            Err(Refusal::conflict(message).with_command_or_tool(
                "see where it stands",
                format!("tieline host status {task}"),
                "bridge__host_status",
            ))
        }
        Some(_) if record.task.discarded.is_some() => Err(refusal_of_discarded(task, format!("{task} is discarded"))),
        Some(work) if work.files == 0 => {
            Err(Refusal::conflict(format!("{task} changed no file, so there is nothing to land")))
        }
        Some(work) => Ok(work),
    }
}

/// Returns the commit and the branch that a request means.
pub(super) fn resolve_target(record: &TaskRecord, request: &LandingRequest) -> Result<(String, String), Refusal> {
    let task = record.task.id;
    if request.kind == LandingKind::Undo {
        return match &record.landed {
            _ if record.task.state.is_open() => {
                Err(Refusal::conflict(format!("{task} is being worked on"))
                    .with_advice("wait for it to end, or cancel it"))
            }
            Some(landed) => Ok((landed.work.clone(), landed.branch.clone())),
            None if record.task.discarded.is_some() => {
                Err(refusal_of_discarded(task, format!("{task} is discarded, and has no landing to undo")))
            }
            None if record.task.work.as_ref().is_some_and(|work| work.landed_on().is_some()) => {
                Err(Refusal::conflict(format!("{task} was merged by hand or by a pull request"))
                    .with_advice("undo that there, or with `git revert`"))
            }
            None => Err(Refusal::conflict(format!(
                "{task} has no landing to undo: it has not landed, or has been reverted already"
            ))),
        };
    }
    let work = landable_work(record)?;
    if request.commit.as_ref().is_some_and(|reviewed| *reviewed != work.commit) {
        let message = format!("{task} has changed since that was shown, so nothing was landed");
        return Err(Refusal::conflict(message).with_advice("review it again"));
    }
    let branch = request.into.clone().or(work.base.clone()).ok_or_else(|| {
        Refusal::conflict(format!("{task} started on no branch"))
            .with_command("name one", format!("tieline land {task} --into BRANCH"))
    })?;
    // Git would read these as a way from a branch to another commit.
    if branch.contains(['~', '^', ':']) || branch.contains("@{") {
        return Err(Refusal::invalid(format!("{} is not the name of a branch", text::quote(&branch))));
    }
    if record.merged_by_pull_request() == Some(&work.commit) && work.landed_on() == Some(&branch) {
        return Err(Refusal::conflict(format!("{task} has landed by its pull request"))
            .with_command(format!("bring it to your {branch}"), "git pull"));
    }
    Ok((work.commit.clone(), branch))
}

/// Stores an order. Asking again for what is already under way changes nothing.
pub(super) async fn queue_order(
    transaction: &mut TaskTransaction,
    policy: &Policy,
    request: LandingRequest,
    after: Vec<TaskId>,
) -> Result<()> {
    let task = transaction.id();
    let repo = PathBuf::from(&transaction.record.task.repo);
    let kind = request.kind;
    policy.rules(&repo)?;
    if OpenShell::is_stored(transaction).await? {
        bail!(Refusal::conflict(format!("{task} is open in `tieline shell`")).with_advice("leave that shell first"));
    }
    let (commit, branch) = resolve_target(&transaction.record, &request)?;
    let message = request.message.as_deref().map(tidy_message).transpose()?;
    if kind != LandingKind::Undo {
        refuse_second_attempt(transaction).await?;
    }
    if let Some(earlier) = transaction.store.document::<LandingOrder>(&task.to_string()).await? {
        let has_other_message = message.is_some() && message != earlier.message;
        if (earlier.kind, &earlier.commit, &earlier.branch) != (kind, &commit, &branch) || has_other_message {
            bail!(Refusal::conflict(format!("{task} is already landing in another way")).with_command_or_tool(
                "stop that instead of waiting for it",
                format!("tieline host cancel {task}"),
                "bridge__host_cancel"
            ));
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
        after,
        stage: LandingStage::Waiting,
    };
    transaction.store.put_document(&order).await?;
    transaction.record.landing_outcome = None;
    // Whoever asks again after a failure may have mended something that is in no commit.
    transaction.record.user_spoke_at = Some(Timestamp::now());
    set_is_landing(transaction, true);
    set_landing_problem(transaction, None);
    transaction.emit(EventBody::step(words)).await
}

/// Refuses to land an attempt of a race while another is landing. Once that has landed, this one is discarded.
async fn refuse_second_attempt(transaction: &mut TaskTransaction) -> Result<()> {
    let task = transaction.id();
    for other in transaction.record.task.race.clone().into_iter().filter(|other| *other != task) {
        let order = transaction.store.document::<LandingOrder>(&other.to_string()).await?;
        if order.is_some_and(|order| order.kind != LandingKind::Undo) {
            let message = format!("{other} is landing, and {task} is another attempt at the same request");
            bail!(Refusal::conflict(message).with_command_or_tool(
                format!("to land {task} instead, first stop that"),
                format!("tieline host cancel {other}"),
                "bridge__host_cancel"
            ));
        }
    }
    Ok(())
}

/// Withdraws a task's order. Returns whether there was an order that could still be withdrawn.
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

/// Notes on the task why its landing came to nothing. Every event carries the task, so the words are kept short.
pub(crate) fn set_landing_problem(transaction: &mut TaskTransaction, problem: Option<&str>) {
    if let Some(work) = &mut transaction.record.task.work {
        work.landing_problem = problem.map(|words| text::shorten(words, 1000).into());
    }
}

fn set_is_landing(transaction: &mut TaskTransaction, is_landing: bool) {
    if let Some(work) = &mut transaction.record.task.work {
        work.is_landing = is_landing;
    }
}
