//! Brings an update up to date. It may be read long after its event, and must never ask for what has been done since.

use tieline_core::{
    Choice, Event, EventKind, LandedIn, Name, PermissionMode, Question, QuestionKind, QuestionStatus, Refusal, Task,
    TaskState,
};
use tieline_store::hub::Mirrored;

use super::update::{CompletionAdvice, QuestionOutcome, Update};
use crate::{operation::Call, tasks::find::task_on_machine};

/// Makes an update of an event, by how its question or its task stands now. `budget` is as for [`Update::new`].
pub(crate) async fn current_update(call: &Call, row: Mirrored<Event>, budget: usize) -> Result<Update, Refusal> {
    let asked = row.value.question.clone().filter(|_| row.value.kind() == EventKind::Question);
    let mut update = Update::new(&call.hub, row, budget);
    if let Some(asked) = asked {
        update.settled = question_outcome(call, &update.machine, &asked).await?;
        if update.settled.is_some() {
            update.state = current_task(call, &update).await?.map(|task| task.state);
            update.needs_owner = false;
            update.approve_at = None;
            update.link = None;
        }
    } else if let (EventKind::Completed, Some(evidence)) = (update.kind, &update.evidence) {
        update.next = current_task(call, &update).await?.and_then(|task| next_step(&task, &evidence.commit));
    }
    Ok(update)
}

/// Returns `None` while the question is still open.
async fn question_outcome(call: &Call, machine: &Name, asked: &Question) -> Result<Option<QuestionOutcome>, Refusal> {
    let mut found = call.hub.store.questions_by_id(call.caller.account, asked.id).await?.into_iter();
    // A machine whose ids have started over may have another question by this id.
    let same = found.find(|row| row.machine == *machine && row.value.asked == asked.asked);
    Ok(Some(match same.map(|row| row.value.status) {
        Some(QuestionStatus::Open) => return Ok(None),
        Some(QuestionStatus::Answered { choice, .. }) => {
            match choice.filter(|_| asked.kind == QuestionKind::Permission) {
                Some(choice) if choice == Choice::DENY => QuestionOutcome::Denied,
                Some(choice) if choice.starts_with(Choice::ALLOW) => QuestionOutcome::Allowed,
                _ => QuestionOutcome::Answered,
            }
        }
        Some(QuestionStatus::Closed) | None => QuestionOutcome::Withdrawn,
    }))
}

async fn current_task(call: &Call, update: &Update) -> Result<Option<Task>, Refusal> {
    let Some(id) = update.task else { return Ok(None) };
    task_on_machine(call, &update.machine, id).await
}

/// Returns what to do now about a task that once completed with this commit.
fn next_step(task: &Task, commit: &str) -> Option<CompletionAdvice> {
    let work = task.work.as_ref().filter(|work| task.state == TaskState::Completed && work.commit == commit);
    Some(CompletionAdvice::Nothing(match work {
        _ if task.discarded.is_some() => "It has been discarded since.".into(),
        None => format!("It has gone on since this result, and is now {}.", task.state),
        Some(work) if work.is_landing => "It is landing now.".into(),
        Some(work) if work.files == 0 => {
            return (task.mode == Some(PermissionMode::Plan)).then_some(CompletionAdvice::GoAhead);
        }
        Some(work) => match &work.landed {
            Some(LandedIn::Branch(branch)) => format!("It has landed on {branch}."),
            Some(LandedIn::PullRequest { url }) => format!("It is in the pull request {url}."),
            None => return Some(CompletionAdvice::Review),
        },
    }))
}
