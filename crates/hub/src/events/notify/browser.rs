//! Notifies one of the owner's browsers, by Web Push, of what still waits for them and has not been on their screen.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;
use tieline_core::{AccountId, Event, EventKind, Name, Task, text};
use tieline_store::{Result, hub::Mirrored};
use tokio::time::sleep;

use super::{
    channel::Notification,
    web_push::{PushError, PushMessage, PushSignature, PushSubscription},
};
use crate::{auth::DerivedTokenKind, secrets::hash, state::Hub};

/// How long an event waits for an open page to show it, or for an app to answer it.
pub(super) const GRACE: Duration = Duration::from_secs(3);
/// The pauses before each new try at a service that could not take a message. A repeat replaces the first on the device.
const RETRY_DELAYS: [Duration; 3] = [Duration::from_secs(5), Duration::from_secs(30), Duration::from_secs(120)];
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(600);

#[derive(Clone, Serialize, Deserialize)]
pub struct BrowserChannel {
    pub subscription: PushSubscription,
    /// The browser's name, such as "Safari on iPhone".
    pub browser: String,
    /// The id of the browser's session. The notifications end with it.
    pub session: String,
    pub session_expires: Timestamp,
    /// Whether a notification has the task's title, and the start of its question or result.
    #[serde(default)]
    pub shows_words: bool,
}

/// What becomes of a browser's notifier after an event.
pub(super) enum BrowserOutcome {
    Skipped,
    Sent,
    Failed(String),
    /// The subscription or the session has ended.
    Ended,
}

impl BrowserChannel {
    /// Returns the name of the notifier for a subscription.
    pub(crate) fn notifier_name(endpoint: &str) -> Name {
        Name::nearest(&format!("browser-{:.8}", hash(endpoint)))
    }

    pub(super) async fn notify(
        &self,
        hub: &Hub,
        account: AccountId,
        event: &Mirrored<Event>,
        notification: &Notification,
        signature: &mut Option<PushSignature>,
    ) -> Result<BrowserOutcome> {
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            if !is_still_news(hub, account, event).await? {
                return Ok(BrowserOutcome::Skipped);
            }
            if !self.is_signed_in(hub).await? {
                if self.session_expires <= Timestamp::now() {
                    let farewell = Notification::about_the_hub("Sign in again to go on getting notifications");
                    let _ = self.subscription.send(hub, signature, &self.message(&farewell)).await;
                }
                return Ok(BrowserOutcome::Ended);
            }
            match (self.subscription.send(hub, signature, &self.message(notification)).await, delays.next()) {
                (Ok(()), _) => return Ok(BrowserOutcome::Sent),
                (Err(PushError::Gone), _) => return Ok(BrowserOutcome::Ended),
                (Err(PushError::Passing(_, told)), Some(usual)) => {
                    sleep(told.unwrap_or(usual).min(LONGEST_RETRY_DELAY)).await
                }
                (Err(PushError::Passing(problem, _) | PushError::Refused(problem)), _) => {
                    return Ok(BrowserOutcome::Failed(problem));
                }
            }
        }
    }

    pub(super) async fn is_signed_in(&self, hub: &Hub) -> Result<bool> {
        Ok(DerivedTokenKind::SESSION.find_by_id::<IgnoredAny>(hub, &self.session).await?.is_some())
    }

    /// Sends a notification once, whatever it is about.
    pub(super) async fn send(&self, hub: &Hub, notification: &Notification) -> std::result::Result<(), String> {
        self.subscription.send(hub, &mut None, &self.message(notification)).await.map_err(|error| match error {
            PushError::Gone => "the browser has ended its subscription".into(),
            PushError::Passing(problem, _) | PushError::Refused(problem) => problem,
        })
    }

    /// The content is what `service-worker.js` reads.
    fn message(&self, Notification { words, path, place, details, subject, is_urgent }: &Notification) -> PushMessage {
        let body = details.as_deref().filter(|_| self.shows_words).map(|details| text::shorten(details, 600));
        PushMessage {
            content: json!({ "title": words, "body": body, "path": format!("{path}{place}"), "tag": subject })
                .to_string(),
            topic: format!("{:.32}", hash(&format!("{} {subject}", self.subscription.auth))),
            is_urgent: *is_urgent,
        }
    }
}

async fn is_still_news(
    hub: &Hub,
    account: AccountId,
    Mirrored { seq, machine, value: event }: &Mirrored<Event>,
) -> Result<bool> {
    let store = &hub.store;
    let Some(id) = event.task.as_ref().map(|task| task.id) else { return Ok(false) };
    if store.was_shown(account, machine, id, *seq).await? {
        return Ok(false);
    }
    if let Some(asked) = event.question.as_ref().filter(|_| event.kind() == EventKind::Question) {
        let current = store.questions_by_id(account, asked.id).await?;
        return Ok(current.iter().any(|current| current.machine == *machine && current.value.is_open()));
    }
    if event.kind() == EventKind::Notice {
        // A task no longer needs an owner who has done one of these to it since.
        let kinds = [EventKind::Followup, EventKind::Cancelled, EventKind::Landed, EventKind::Discarded];
        let last_action = store.task_events_before(account, (machine, id), &kinds, i64::MAX, 1).await?;
        return Ok(last_action.first().is_none_or(|last| last.seq < *seq));
    }
    let last_ending = store.task_events_before(account, (machine, id), &EventKind::ENDINGS, i64::MAX, 1).await?;
    let is_untouched = |task: &Task| {
        let has_work_left_review = task.work.as_ref().is_some_and(|work| work.files > 0 && task.attention().is_none());
        !task.state.is_open() && task.discarded.is_none() && !has_work_left_review
    };
    let current = store.tasks_by_id(account, id).await?;
    Ok(last_ending.first().is_some_and(|last| last.seq == *seq)
        && current.iter().any(|current| current.machine == *machine && is_untouched(&current.value)))
}
