//! Brings an update up to date, since it may be read long after its event: it must never ask for what has been done.

use tieline_core::{Choice, Event, EventKind, LandedIn, QuestionKind, QuestionStatus, Refusal, Task, TaskState};
use tieline_store::hub::Mirrored;

use super::view::{REVIEW_IT, Settled, Update};
use crate::operation::Call;

impl Call {
    /// An event as an update, by how its question or its task stands now. `budget` is as for [`Update::new`].
    pub(super) async fn update(&self, row: Mirrored<Event>, budget: usize) -> Result<Update, Refusal> {
        let (store, account) = (&self.hub.store, self.caller.account);
        let asked = row.value.question.clone().filter(|_| row.value.kind() == EventKind::Question);
        let mut update = Update::new(&self.hub, row, budget);
        if let Some(asked) = asked {
            let mut found = store.questions_by_id(account, asked.id).await?.into_iter();
            // A machine whose ids have started over may have another question by this id.
            let same = found.find(|it| it.machine == update.machine && it.value.asked == asked.asked);
            update.settled = Some(match same.map(|question| question.value.status) {
                Some(QuestionStatus::Open) => return Ok(update),
                Some(QuestionStatus::Answered { .. }) if asked.kind != QuestionKind::Permission => Settled::Answered,
                Some(QuestionStatus::Answered { choice, .. }) if choice.as_deref() == Some(Choice::DENY) => {
                    Settled::Denied
                }
                Some(QuestionStatus::Answered { choice, .. })
                    if choice.as_deref().is_some_and(|it| it.starts_with(Choice::ALLOW)) =>
                {
                    Settled::Allowed
                }
                Some(QuestionStatus::Answered { .. }) => Settled::Answered,
                Some(QuestionStatus::Closed) | None => Settled::Withdrawn,
            });
            update.state = self.present_task(&update).await?.map(|task| task.state);
            (update.needs_owner, update.approve_at, update.link) = (false, None, None);
        } else if let (EventKind::Completed, Some(evidence)) = (update.kind, &update.evidence) {
            let task = self.present_task(&update).await?;
            update.next = task.and_then(|task| next_step(&task, &evidence.commit));
        }
        Ok(update)
    }

    async fn present_task(&self, update: &Update) -> Result<Option<Task>, Refusal> {
        let Some(id) = update.task else { return Ok(None) };
        let found = self.hub.store.tasks_by_id(self.caller.account, id).await?;
        Ok(found.into_iter().find(|task| task.machine == update.machine).map(|task| task.value))
    }
}

/// For a task that once completed with this commit.
fn next_step(task: &Task, commit: &str) -> Option<String> {
    let work = task.work.as_ref().filter(|work| task.state == TaskState::Completed && work.commit == commit);
    Some(match work {
        _ if task.discarded.is_some() => "It has been discarded since.".into(),
        None => format!("It has gone on since this result, and is now {}.", task.state),
        Some(work) if work.is_landing => "It is landing now.".into(),
        Some(work) if work.files == 0 => return None,
        Some(work) => match &work.landed {
            Some(LandedIn::Branch(branch)) => format!("It has landed on {branch}."),
            Some(LandedIn::PullRequest { url }) => format!("It is in the pull request {url}."),
            None => REVIEW_IT.into(),
        },
    })
}
