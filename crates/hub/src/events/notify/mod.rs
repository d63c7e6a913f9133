//! Notifications for the owner. A notification says which task and what happened, and never a word of the task's own.
//!
//! An event is recorded as sent before it is sent, so it goes at most once: a send that got no answer may have arrived.

mod channel;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{AccountId, EventKind, Name, QuestionKind, Reader, Refusal, Scope, TaskId};
use tieline_store::hub::{EventFilter, ListenerId, Mirrored};

use self::channel::Notification;
pub use self::channel::NotifierChannel;
use super::ListenerStep;
use crate::{
    operation::{Call, Effect, Operation},
    outbound::Outbound,
    paths::task_path,
    results::{Done, Render},
    state::Hub,
    tasks::supervisors,
};

const LISTENER_PREFIX: &str = "notify_";
/// A task's ending is not notified if it comes this soon after another ending of that task that was.
const REPEAT_WINDOW: Duration = Duration::from_secs(30);
const NOTIFIED_KINDS: [EventKind; 3] = [EventKind::Question, EventKind::Completed, EventKind::Failed];

#[derive(Default, Serialize, Deserialize)]
struct NotifierProgress {
    cursor: i64,
    /// The endings that were notified lately.
    endings: Vec<(Name, TaskId, Timestamp)>,
    last_error: Option<String>,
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

pub(super) async fn step(hub: &Hub, id: &ListenerId) -> tieline_store::Result<ListenerStep> {
    let Some((channel, mut progress)) =
        hub.store.listener::<NotifierChannel, NotifierProgress>(hub.replicas.own_id, id).await?
    else {
        return Ok(ListenerStep::Rest(None));
    };
    let next = hub
        .store
        .events_after(
            id.account,
            &EventFilter { kinds: &NOTIFIED_KINDS, machine: None, task: None },
            progress.cursor,
            1,
        )
        .await?;
    let Some(Mirrored { seq, machine, value: event }) = next.into_iter().next() else {
        return Ok(ListenerStep::Rest(None));
    };
    let is_question = event.kind() == EventKind::Question;

    let task = event
        .task
        .as_ref()
        .filter(|_| !supervisors::is_announced_elsewhere(&event))
        .map(|task| task.id)
        .filter(|task| is_question || progress.is_news(&machine, *task, event.at));
    progress.cursor = seq;
    if !hub.store.put_progress(hub.replicas.own_id, id, &progress).await? {
        return Ok(ListenerStep::Again);
    }

    let Some(task) = task else { return Ok(ListenerStep::Again) };
    let what = match event.question.as_ref().filter(|_| is_question).map(|question| question.kind) {
        Some(QuestionKind::Permission) => "asks for permission".into(),
        Some(_) => "asks a question".into(),
        None => event.kind().to_string(),
    };
    let link = hub.url_of(&task_path(&machine, task));
    let error = channel
        .send(
            outbound_for(hub, id.account),
            &Notification { words: format!("{task} on {machine} {what}"), link, is_urgent: is_question },
        )
        .await
        .err();
    if let Some(error) = &error {
        tracing::warn!(
            "the notification for {task} did not go out through {}: {error}",
            &id.id[LISTENER_PREFIX.len()..]
        );
    }
    if std::mem::replace(&mut progress.last_error, error) != progress.last_error {
        hub.store.put_progress(hub.replicas.own_id, id, &progress).await?;
    }
    Ok(ListenerStep::Again)
}

/// Returns the client that a notifier has to go through. The operator's addresses may be private, but a member's are
/// held to the rules for callbacks.
fn outbound_for(hub: &Hub, account: AccountId) -> Option<&Outbound> {
    (account != AccountId::FIRST).then_some(&hub.outbound)
}

fn listener_id(call: &Call, name: &Name) -> ListenerId {
    ListenerId { account: call.caller.account, id: format!("{LISTENER_PREFIX}{name}"), credential: None }
}

async fn notifiers_of(call: &Call) -> Result<impl Iterator<Item = (Name, NotifierChannel, NotifierProgress)>, Refusal> {
    let rows = call.hub.store.listeners(call.caller.account, None).await?;
    Ok(rows.into_iter().map(|(id, channel, progress)| (Name::nearest(&id[LISTENER_PREFIX.len()..]), channel, progress)))
}

/// Adds a notifier, or replaces the notifier of that name.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AddNotifier {
    pub name: Name,
    pub channel: NotifierChannel,
}

impl Operation for AddNotifier {
    const NAME: &str = "notify_add";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Changes;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        let Self { name, channel } = self;
        let store = &call.hub.store;
        channel.check(outbound_for(&call.hub, call.caller.account)).map_err(Refusal::invalid)?;
        let old = notifiers_of(call).await?.find(|(other, ..)| *other == name);
        let progress =
            NotifierProgress { cursor: store.head(call.caller.account).await?, ..NotifierProgress::default() };
        store.put_listener(&call.caller, &listener_id(call, &name), &channel, &progress).await?;
        let replaced = old.map(|(_, old, _)| format!(", in place of {}", old.target())).unwrap_or_default();
        Ok(Done::new(format!(
            "{name} goes to {}{replaced}. Try it with `tieline notify test {name}`.",
            channel.target()
        )))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TestNotifiers {
    /// The notifier to test. By default all are tested.
    pub name: Option<Name>,
}

impl Operation for TestNotifiers {
    const NAME: &str = "notify_test";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Adds;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        let notification = &Notification {
            words: "This is a test of tieline's notifications".into(),
            link: format!("{}/", call.hub.addresses.best_origin()),
            is_urgent: false,
        };
        let chosen =
            notifiers_of(call).await?.filter(|(name, ..)| self.name.as_ref().is_none_or(|wanted| wanted == name));
        let test = async |(name, channel, _): (Name, NotifierChannel, NotifierProgress)| match channel
            .send(outbound_for(&call.hub, call.caller.account), notification)
            .await
        {
            Ok(()) => (true, format!("{name}: sent to {}", channel.target())),
            Err(error) => (false, format!("{name}: not sent: {error}. Check it, and add it again")),
        };
        let (outcomes, lines): (Vec<_>, Vec<_>) =
            futures::future::join_all(chosen.map(test).collect::<Vec<_>>()).await.into_iter().unzip();
        if lines.is_empty() {
            return Err(Refusal::not_found("there is no notifier to test")
                .with_advice("`tieline notify list` shows them, and `tieline notify add` adds one"));
        }
        if outcomes.contains(&false) {
            Err(Refusal::conflict(lines.join("\n")))
        } else {
            Ok(Done::new(lines.join("\n")))
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListNotifiers {}

#[derive(Serialize, Deserialize)]
pub struct Notifier {
    pub name: Name,
    pub to: String,
    pub last_error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct NotifierList {
    pub notifiers: Vec<Notifier>,
}

impl Operation for ListNotifiers {
    const NAME: &str = "notify_list";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Reads;
    type Output = NotifierList;

    async fn run(self, call: &Call) -> Result<NotifierList, Refusal> {
        let view = |(name, channel, progress): (Name, NotifierChannel, NotifierProgress)| Notifier {
            name,
            to: channel.target().into(),
            last_error: progress.last_error,
        };
        Ok(NotifierList { notifiers: notifiers_of(call).await?.map(view).collect() })
    }
}

impl Render for NotifierList {
    fn render(&self, _: Reader) -> String {
        let line = |notifier: &Notifier| {
            format!(
                "{}\t{}{}",
                notifier.name,
                notifier.to,
                notifier.last_error.as_ref().map(|error| format!("\tlast failed: {error}")).unwrap_or_default()
            )
        };
        self.notifiers.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemoveNotifier {
    pub name: Name,
}

impl Operation for RemoveNotifier {
    const NAME: &str = "notify_remove";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Changes;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        if call.hub.store.remove_listener(&listener_id(call, &self.name), None::<&NotifierChannel>).await? {
            Ok(Done::new(format!("Removed {}.", self.name)))
        } else {
            Err(Refusal::not_found(format!("no notifier is named {}", self.name))
                .with_command("list them", "tieline notify list"))
        }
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
