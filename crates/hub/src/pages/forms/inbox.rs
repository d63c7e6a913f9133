//! Lands, retries or discards one task or several, from the inbox.

use std::{fmt, str::FromStr};

use serde::Deserialize;
use tieline_core::{Name, Reader, Refusal, Task, TaskId, TaskOrRequest, TaskState};

use super::{DashboardForm, FormOutcome, tasks::describe_discard};
use crate::{
    catalog,
    operation::Call,
    pages::frame::PageContext,
    reviews::Review,
    tasks::{DiscardTask, DismissTask, LandTask, SendFollowup, supervisors, task_on_machine},
};

/// A machine works on no more queries than this at once, and each landing is one.
const MOST_TASKS: usize = 60;

/// A task as a row of the inbox showed it.
pub(in crate::pages) struct InboxTask {
    machine: Name,
    task: TaskId,
    shown: Shown,
}

enum Shown {
    /// The row stood for all the attempts of the task's race.
    Race,
    /// The task had completed with this commit, so no other may land.
    Commit(String),
    NoCommit,
}

impl InboxTask {
    pub fn of(machine: &Name, task: &Task) -> Self {
        let commit = task.work.as_ref().filter(|_| task.awaits_review()).map(|work| work.commit.clone());
        Self { machine: machine.clone(), task: task.id, shown: commit.map_or(Shown::NoCommit, Shown::Commit) }
    }

    pub fn of_race(machine: &Name, task: &Task) -> Self {
        Self { machine: machine.clone(), task: task.id, shown: Shown::Race }
    }
}

impl fmt::Display for InboxTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = match &self.shown {
            Shown::Race => "race",
            Shown::Commit(commit) => commit,
            Shown::NoCommit => "",
        };
        write!(f, "{}/{}/{shown}", self.machine, self.task)
    }
}

impl FromStr for InboxTask {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let [machine, task, shown] = text.split('/').collect::<Vec<_>>()[..] else {
            return Err(Refusal::invalid("that names no task"));
        };
        let shown = match shown {
            "race" => Shown::Race,
            "" => Shown::NoCommit,
            commit => Shown::Commit(commit.into()),
        };
        Ok(Self { machine: machine.parse()?, task: task.parse()?, shown })
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum InboxAction {
    Land,
    Retry,
    Discard,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::pages) struct InboxForm {
    /// Each an [`InboxTask`], with commas between them.
    #[serde(default)]
    tasks: String,
    /// A field named `action` would hide the form's own address from the script.
    #[serde(rename = "do")]
    action: InboxAction,
}

impl DashboardForm for InboxForm {
    const NAME: &str = "inbox";

    async fn submit(self, context: &PageContext) -> Result<FormOutcome, Refusal> {
        let named: Vec<InboxTask> = self.tasks.split_terminator(',').map(str::parse).collect::<Result<_, _>>()?;
        if !(1..=MOST_TASKS).contains(&named.len()) {
            return Err(Refusal::invalid(format!("tick from 1 to {MOST_TASKS} tasks first")));
        }
        let call = &context.call;
        let mut chosen = Vec::new();
        for row in named {
            let task = context.task(&row.machine, row.task).await?;
            if !matches!(row.shown, Shown::Race) || self.action == InboxAction::Land {
                chosen.push((row, task));
                continue;
            }
            for id in &task.race {
                let attempt = task_on_machine(call, &row.machine, *id).await?;
                let is_meant = |attempt: &Task| match self.action {
                    InboxAction::Retry => can_be_retried(attempt),
                    _ => attempt.attention().is_some() || attempt.state.is_open(),
                };
                chosen.extend(attempt.filter(is_meant).map(|attempt| (InboxTask::of(&row.machine, &attempt), attempt)));
            }
        }
        if chosen.is_empty() {
            return Err(Refusal::conflict("no attempt of that race is left to do that to"));
        }
        let results =
            futures::future::join_all(chosen.iter().map(|(row, task)| act(call, self.action, row, task))).await;
        if let [Err(refusal)] = &results[..] {
            return Err(refusal.clone());
        }
        let failures = results.iter().zip(&chosen).filter_map(|(result, (row, _))| {
            let words = result.as_ref().err()?.words(Reader::Person);
            Some(if words.starts_with(&row.task.to_string()) { words } else { format!("{}: {words}", row.task) })
        });
        let failures: Vec<_> = failures.collect();
        let successes: Vec<_> = results.into_iter().flatten().collect();
        if failures.is_empty() {
            return Ok(FormOutcome::Message(successes.join("\n")));
        }
        Ok(FormOutcome::failure("Not all of that worked", &[failures, successes].concat()))
    }
}

fn can_be_retried(task: &Task) -> bool {
    task.discarded.is_none() && (task.stopped || matches!(task.state, TaskState::Failed | TaskState::Cancelled))
}

async fn act(call: &Call, action: InboxAction, row: &InboxTask, task: &Task) -> Result<String, Refusal> {
    let id = task.id;
    let machine = Some(row.machine.clone());
    match (action, &row.shown) {
        (InboxAction::Land, Shown::Commit(commit)) => {
            for member in task.builds_on.iter().chain([&id]) {
                if Review::load(call, &row.machine, *member).await?.unsent_comments().next().is_some() {
                    let whose = if *member == id { "it".into() } else { member.to_string() };
                    return Err(Refusal::conflict(format!(
                        "{id} did not land, because {whose} has comments that you have not sent"
                    ))
                    .with_advice("open its changes, and send them or land it there"));
                }
            }
            let landing =
                LandTask { task: id, commit: commit.clone(), pull_request: false, message: None, into: None, machine };
            let outcome = catalog::run(call, landing).await?;
            let words = format!("{id} {outcome}.");
            if outcome.went_back_to_worker() { Err(Refusal::conflict(words)) } else { Ok(words) }
        }
        (InboxAction::Land, Shown::Race) => Err(Refusal::conflict(format!("{id} is a race, so nothing of it landed"))
            .with_advice("open it and choose an attempt")),
        (InboxAction::Land, Shown::NoCommit) => Err(Refusal::conflict(format!("{id} has nothing to land"))),
        (InboxAction::Retry, _) if can_be_retried(task) => {
            let text = if task.stopped { "Carry on." } else { "Try again." };
            let followup = SendFollowup::with_only_text(&row.machine, id, text.into());
            Ok(catalog::run(call, followup).await?.note.unwrap_or(format!("{id} has been told to go on.")))
        }
        (InboxAction::Retry, _) => {
            Err(Refusal::conflict(format!("{id} is {}, so there is nothing to retry", task.state)))
        }
        (InboxAction::Discard, _) if supervisors::can_be_discarded(task) => {
            catalog::run(call, DiscardTask { task: TaskOrRequest::Task(id), undo: false, machine })
                .await
                .map(describe_discard)
        }
        (InboxAction::Discard, _) => Ok(catalog::run(call, DismissTask { task: id, machine }).await?.message),
    }
}
