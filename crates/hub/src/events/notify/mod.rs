//! Notifications for the owner. A notification says which task and what happened, and by default no word of the task's own.
//!
//! An event is recorded as sent before it is sent, so a restart never repeats it: a send that got no answer may have arrived.

mod browser;
mod channel;
mod operations;
mod web_push;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{Event, EventBody, EventKind, Name, QuestionKind, Task, TaskId, text};
use tieline_store::hub::{EventFilter, ListenerId};

pub(crate) use self::web_push::PushKey;
pub use self::{
    browser::BrowserChannel,
    channel::NotifierChannel,
    operations::{AddNotifier, ListNotifiers, Notifier, RemoveNotifier, TestNotifiers},
    web_push::PushSubscription,
};
use self::{browser::BrowserOutcome, channel::Notification, web_push::PushSignature};
use super::ListenerStep;
use crate::{
    paths::{question_anchor, task_path},
    state::Hub,
    tasks::supervisors,
};

const LISTENER_PREFIX: &str = "notify_";
/// A task's ending is not notified if it comes this soon after another ending of that task that was.
const REPEAT_WINDOW: Duration = Duration::from_secs(30);
const NOTIFIED_KINDS: [EventKind; 4] =
    [EventKind::Question, EventKind::Completed, EventKind::Failed, EventKind::Notice];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct NotifierProgress {
    cursor: i64,
    /// The endings that were notified lately.
    endings: Vec<(Name, TaskId, Timestamp)>,
    last_error: Option<String>,
    /// For a browser, what its push service was last shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    signature: Option<PushSignature>,
}

impl NotifierProgress {
    /// Notes an ending, and says whether it should be notified. This goes by the machine's times, so a backlog is
    /// thinned as it would have been live.
    fn is_news(&mut self, machine: &Name, task: TaskId, at: Timestamp) -> bool {
        self.endings.retain(|(other, _, ended)| other != machine || at <= *ended + REPEAT_WINDOW);
        let is_news = !self.endings.iter().any(|(other, other_task, _)| (other, *other_task) == (machine, task));
        self.endings.extend(is_news.then(|| (machine.clone(), task, at)));
        is_news
    }
}

/// Handles a notifier's next event. The events up to `aged_up_to` have had their time to be seen on a page.
pub(super) async fn step(hub: &Hub, id: &ListenerId, aged_up_to: &mut i64) -> tieline_store::Result<ListenerStep> {
    let Some((channel, mut progress)) =
        hub.store.listener::<NotifierChannel, NotifierProgress>(hub.replicas.own_id, id).await?
    else {
        return Ok(ListenerStep::Rest(None));
    };
    let filter = EventFilter { kinds: &NOTIFIED_KINDS, machine: None, task: None };
    let Some(next) = hub.store.events_after(id.account, &filter, progress.cursor, 1).await?.pop() else {
        return Ok(ListenerStep::Rest(None));
    };
    let is_browser = matches!(channel, NotifierChannel::Browser(_));
    let event = &next.value;
    let is_notified = match event.kind() {
        EventKind::Notice => matches!(event.body, EventBody::Notice { needs_owner: true, .. }),
        _ => !supervisors::is_announced_elsewhere(event),
    };
    if is_browser && is_notified && next.seq > *aged_up_to {
        *aged_up_to = hub.store.head(id.account).await?;
        tokio::time::sleep(browser::GRACE).await;
        return Ok(ListenerStep::Again);
    }

    // A browser needs no thinning, since it is told only of a task's last ending.
    let is_ending = EventKind::ENDINGS.contains(&event.kind());
    let is_news = |task: &&Task| is_browser || !is_ending || progress.is_news(&next.machine, task.id, event.at);
    let task = event.task.as_ref().filter(|_| is_notified).filter(is_news);
    progress.cursor = next.seq;
    if !hub.store.put_progress(hub.replicas.own_id, id, &progress).await? {
        return Ok(ListenerStep::Again);
    }
    let Some(task) = task else { return Ok(ListenerStep::Again) };

    let stored = progress.clone();
    let notification = notification_of(&next.machine, task, event);
    progress.last_error = match &channel {
        NotifierChannel::Browser(browser) => {
            match browser.notify(hub, id.account, &next, &notification, &mut progress.signature).await? {
                BrowserOutcome::Skipped => return Ok(ListenerStep::Again),
                BrowserOutcome::Sent => None,
                BrowserOutcome::Failed(problem) => Some(problem),
                BrowserOutcome::Ended => {
                    return hub.store.remove_listener(id, Some(&channel)).await.map(|_| ListenerStep::Again);
                }
            }
        }
        _ => channel.send(hub, id.account, &notification).await.err(),
    };
    if let Some(error) = &progress.last_error {
        tracing::warn!(
            "the notification for {} did not go out through {}: {error}",
            task.id,
            &id.id[LISTENER_PREFIX.len()..]
        );
    }
    if progress != stored {
        hub.store.put_progress(hub.replicas.own_id, id, &progress).await?;
    }
    Ok(ListenerStep::Again)
}

fn notification_of(machine: &Name, task: &Task, event: &Event) -> Notification {
    let question = event.question.as_ref().filter(|_| event.kind() == EventKind::Question);
    let is_notice = event.kind() == EventKind::Notice;
    let what = match question.map(|question| question.kind) {
        Some(QuestionKind::Permission) => "asks for permission".into(),
        Some(_) => "asks a question".into(),
        None if is_notice => "needs you".into(),
        None => event.kind().to_string(),
    };
    let place = match question {
        Some(question) => format!("#{}", question_anchor(machine, question.id)),
        None if is_notice || !task.awaits_review() => String::new(),
        None if task.race.is_empty() => "/review".into(),
        None => "/attempts".into(),
    };
    Notification {
        words: format!("{} on {machine} {what}", task.id),
        path: task_path(machine, task.id),
        place,
        details: Some(format!("{}\n{}", text::title(&task.title), text::plain(text::head(&event.words(), 1000)))),
        subject: task_path(machine, if question.is_some() { task.id } else { task.first_attempt() }),
        is_urgent: question.is_some(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ending_is_folded_only_into_one_that_was_told_for_its_own_task() {
        let mut progress = NotifierProgress::default();
        let endings = [("a", 1, 0), ("a", 2, 5), ("b", 1, 5), ("a", 1, 30), ("a", 1, 31), ("a", 1, 50), ("a", 2, 50)];
        let admitted = endings.map(|(machine, task, second)| {
            progress.is_news(&Name::nearest(machine), TaskId(task), Timestamp::from_second(second).unwrap())
        });
        assert_eq!(admitted, [true, true, true, false, true, false, true]);
    }
}
