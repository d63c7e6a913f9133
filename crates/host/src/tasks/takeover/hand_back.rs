//! Gives a folder back to its task. What the owner changed there is committed and checked as a turn's work is.

use std::fmt;
use tieline_core::{CompletionCaveat, EventBody, PermissionMode, Task, TaskId, TaskState, TaskTransition, text};

use anyhow::Result;
use tieline_store::host::Counter;
use tokio_util::sync::CancellationToken;

use super::Takeover;
use crate::{
    host::Host,
    journal::TaskTransaction,
    layout::TaskFolder,
    tasks::{
        intake,
        reminders::{self, OpenShell, StateChange},
        workspace::TaskWorkspace,
    },
};

const EVENTS_PER_READ: i64 = 100;
const CHECK_OUTPUT_BYTES: usize = 2000;

/// What became of the owner's work. It is worded to follow the task's id.
pub enum HandBackOutcome {
    /// The folder was never opened.
    NotOpened,
    Unchanged,
    /// The changes stay in the folder unchecked, for this reason.
    Kept(&'static str),
    /// The check has yet to end.
    Checking,
    /// The check has ended, with these words.
    Checked(String),
}

impl fmt::Display for HandBackOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotOpened | Self::Unchanged => write!(f, "is handed back unchanged."),
            Self::Kept(reason) => write!(f, "is handed back with changes, which are checked {reason}."),
            Self::Checking => write!(f, "is handed back with changes, and is being checked."),
            Self::Checked(words) => write!(f, "{words}"),
        }
    }
}

/// Names the folder's files and its commit, so that any change to either can be told.
pub(super) async fn fingerprint(workspace: &TaskWorkspace) -> Result<String> {
    workspace.mend_repository().await?;
    let repo = workspace.repo(TaskFolder::Work)?;
    repo.clear_locks();
    let staged = repo.stage(&workspace.settled_setup_files(&repo).await?).await?;
    let tree = if staged.is_whole { staged.git.run(&["write-tree"]).await? } else { String::new() };
    let objections: Vec<_> = staged.objections.iter().map(ToString::to_string).collect();
    Ok(format!("{tree} {} {}", repo.git.commit_of("HEAD").await?.unwrap_or_default(), objections.join(" ")))
}

impl Takeover {
    /// Ends the takeover, and waits for the check if there is one. With no host running, the check runs here. After
    /// `stop`, it goes on whenever a host runs.
    pub async fn hand_back(self, is_host_running: bool, stop: &CancellationToken) -> Result<HandBackOutcome> {
        let (host, task) = (self.host.clone(), self.task);
        let settling = async {
            let (outcome, last_event) = self.judge_changes().await?;
            if matches!(outcome, HandBackOutcome::Checking) && !is_host_running {
                self.check_here(stop).await?;
            }
            anyhow::Ok((outcome, last_event))
        };
        let settled = settling.await;
        self.release().await?;
        match settled? {
            (HandBackOutcome::Checking, last_event) => {
                let ended = stop.run_until_cancelled(outcome_of_check(&host, task, last_event, is_host_running)).await;
                ended.unwrap_or(Ok(HandBackOutcome::Checking))
            }
            (outcome, _) => Ok(outcome),
        }
    }

    /// Stores what follows from the owner's changes. Also returns the id of the last event before the check's own.
    pub(super) async fn judge_changes(&self) -> Result<(HandBackOutcome, i64)> {
        let shell = self.host.store.document::<OpenShell>(&self.task.to_string()).await?;
        let Some(opening) = shell.and_then(|shell| shell.opening) else { return Ok((HandBackOutcome::NotOpened, 0)) };
        // A folder that git cannot read has changed, and its check says what is wrong with it.
        let now = async { fingerprint(&self.workspace().await?).await }.await;
        let mut transaction = self.host.journal.edit(self.task).await?;
        let outcome = if now.is_ok_and(|now| now == opening) {
            HandBackOutcome::Unchanged
        } else {
            begin_check(&mut transaction).await?
        };
        transaction.emit(EventBody::step(outcome.to_string())).await?;
        let last_event = transaction.store.last(Counter::Event).await?;
        transaction.commit().await?;
        Ok((outcome, last_event))
    }

    async fn check_here(&self, stop: &CancellationToken) -> Result<()> {
        let workspace = self.workspace().await?;
        let mut runner = self.runner().await?;
        let checked = stop.run_until_cancelled(Box::pin(runner.check(&workspace))).await;
        drop(runner.release_computer().await?);
        self.host.spawner.wait_for_children().await;
        checked.unwrap_or(Ok(()))
    }

    /// Lets the task's runner, its landing and its upkeep go on.
    pub(super) async fn release(mut self) -> Result<()> {
        let task = self.task;
        self.folder_lock = None;
        let mut transaction = self.host.journal.edit(task).await?;
        transaction.store.delete_document::<OpenShell>(&task.to_string()).await?;
        if matches!(transaction.record.task.state, TaskState::Checking | TaskState::Running) {
            transaction.store.put_document(&StateChange { task }).await?;
        } else if transaction.record.task.left_review_at().is_some() {
            reminders::ask_for_upkeep(&mut transaction).await?;
        }
        transaction.commit().await?;
        self.host.store.announce();
        Ok(())
    }
}

/// Sends the task to its check, unless its worker has more to do. A turn is not checked then either.
async fn begin_check(transaction: &mut TaskTransaction) -> Result<HandBackOutcome> {
    let Task { state, stopped, .. } = transaction.record.task;
    transaction.record.has_owners_changes = true;
    if transaction.record.task.discarded.is_some() {
        return Ok(HandBackOutcome::Kept("only if it is brought back from its discard"));
    } else if transaction.record.task.mode == Some(PermissionMode::Plan) {
        return Ok(HandBackOutcome::Kept("once a follow-up has taken the task out of plan mode"));
    } else if stopped || !state.is_open() {
        transaction.mark_sent_inputs_read().await?;
    }
    if !transaction.unread_inputs().await?.is_empty() {
        return Ok(HandBackOutcome::Kept(if state.is_open() && !stopped {
            "after the worker's next turn"
        } else {
            "after a follow-up, since the worker has yet to get all its messages"
        }));
    } else if state.is_open() && !stopped && !transaction.open_questions().await?.is_empty() {
        return Ok(HandBackOutcome::Kept("once the worker's question is answered and it has finished"));
    }
    intake::reopen(transaction).await?;
    transaction.record.task.stopped = false;
    transaction.withdraw_questions(|_| stopped, "The task is being checked as it is.").await?;
    if state != TaskState::Checking {
        transaction.transition(if state.is_open() { TaskTransition::Claim } else { TaskTransition::Recheck })?;
    }
    Ok(HandBackOutcome::Checking)
}

/// Reads the task's events after `last_event`, until one ends its check.
async fn outcome_of_check(host: &Host, task: TaskId, mut last_event: i64, may_wait: bool) -> Result<HandBackOutcome> {
    let mut changes = host.store.watch_events()?;
    loop {
        let events = host.store.events_after(last_event, EVENTS_PER_READ).await?;
        if events.is_empty() && !may_wait {
            return Ok(HandBackOutcome::Checking);
        } else if events.is_empty() {
            changes.changed().await;
        }
        for event in events {
            last_event = event.id;
            let Some(now) = event.task.as_ref().filter(|now| now.id == task) else { continue };
            let words = match &event.body {
                EventBody::Completed { caveat: None, .. } => {
                    format!("passed its check, and is completed. To land it:\n  tieline land {task}")
                }
                EventBody::Completed { caveat: Some(CompletionCaveat::NoFilesChanged), .. } => {
                    "is completed, and changes no file.".into()
                }
                EventBody::Completed { .. } => {
                    format!("is completed, with no check. To land it:\n  tieline land {task}")
                }
                EventBody::Failed { .. } => format!("has failed. {}", event.words()),
                EventBody::Check { .. } if may_wait => format!("did not pass. {}", event.words()),
                EventBody::Check { .. } => format!("did not pass. {} It goes on when tieline runs.", event.words()),
                _ if now.state == TaskState::Checking => continue,
                _ => format!("is {}. To follow it:\n  tieline host watch {task}", now.state),
            };
            let failed = event.evidence().and_then(|evidence| evidence.check.as_ref()).filter(|check| !check.passed);
            let output = failed.map(|check| text::last_lines(&check.output, CHECK_OUTPUT_BYTES)).unwrap_or_default();
            return Ok(HandBackOutcome::Checked(format!("{words}\n{output}").trim_end().into()));
        }
    }
}
