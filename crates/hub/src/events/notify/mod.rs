//! Notifications for the owner. One says which task and what happened, and never a word of the task's own.
//!
//! An event is recorded as told before it is sent, so it goes at most once: one that got no answer may have arrived.

mod channel;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{AccountId, EventKind, Name, QuestionKind, Reader, Refusal, Scope, TaskId};
use tieline_store::hub::{EventFilter, ListenerId, Mirrored};

pub use self::channel::Channel;
use self::channel::Notice;
use super::Next;
use crate::{
    operation::{Call, Effect, Operation},
    outbound::Outbound,
    paths::task_path,
    results::{Done, Render},
    state::Hub,
};

const PREFIX: &str = "notify_";
/// An ending this soon after one that was told for the same task is not told.
const FOLD: Duration = Duration::from_secs(30);
const KINDS: [EventKind; 3] = [EventKind::Question, EventKind::Completed, EventKind::Failed];

#[derive(Default, Serialize, Deserialize)]
struct Told {
    cursor: i64,
    /// The endings that were told lately.
    endings: Vec<(Name, TaskId, Timestamp)>,
    last_error: Option<String>,
}

impl Told {
    /// Whether an ending is news. It goes by the machine's times, so a backlog folds as it would have live.
    fn admits(&mut self, machine: &Name, task: TaskId, at: Timestamp) -> bool {
        self.endings.retain(|(of, _, then)| of != machine || at <= *then + FOLD);
        let is_news = !self.endings.iter().any(|(of, told, _)| (of, *told) == (machine, task));
        self.endings.extend(is_news.then(|| (machine.clone(), task, at)));
        is_news
    }
}

pub(super) async fn step(hub: &Hub, id: &ListenerId) -> tieline_store::Result<Next> {
    let Some((channel, mut told)) = hub.store.listener::<Channel, Told>(hub.replicas.own_id, id).await? else {
        return Ok(Next::Rest(None));
    };
    let next = hub
        .store
        .events_after(id.account, &EventFilter { kinds: &KINDS, machine: None, task: None }, told.cursor, 1)
        .await?;
    let Some(Mirrored { seq, machine, value: event }) = next.into_iter().next() else { return Ok(Next::Rest(None)) };
    let is_question = event.kind() == EventKind::Question;
    // A ledger's team tells the user on a channel of its own.
    let is_ledgers = event.work_log_reference().is_some_and(|logged| logged.is_ledger);
    let task = event
        .task
        .as_ref()
        .filter(|_| !is_ledgers)
        .map(|task| task.id)
        .filter(|task| is_question || told.admits(&machine, *task, event.at));
    told.cursor = seq;
    if !hub.store.put_progress(hub.replicas.own_id, id, &told).await? {
        return Ok(Next::Again);
    }

    let Some(task) = task else { return Ok(Next::Again) };
    let what = match event.question.as_ref().filter(|_| is_question).map(|question| question.kind) {
        Some(QuestionKind::Permission) => "asks for permission".into(),
        Some(_) => "asks a question".into(),
        None => event.kind().to_string(),
    };
    let link = hub.url_of(&task_path(&machine, task));
    let error = channel
        .send(
            guard(hub, id.account),
            &Notice { words: format!("{task} on {machine} {what}"), link, is_urgent: is_question },
        )
        .await
        .err();
    error.iter().for_each(|error| {
        tracing::warn!("the notification for {task} did not go out through {}: {error}", &id.id[PREFIX.len()..])
    });
    if std::mem::replace(&mut told.last_error, error) != told.last_error {
        hub.store.put_progress(hub.replicas.own_id, id, &told).await?;
    }
    Ok(Next::Again)
}

/// The operator's addresses may be private. A member's are held to the rules for callbacks.
fn guard(hub: &Hub, account: AccountId) -> Option<&Outbound> {
    (account != AccountId::FIRST).then_some(&hub.outbound)
}

fn id_of(call: &Call, name: &Name) -> ListenerId {
    ListenerId { account: call.caller.account, id: format!("{PREFIX}{name}"), credential: None }
}

async fn all(call: &Call) -> Result<impl Iterator<Item = (Name, Channel, Told)>, Refusal> {
    let rows = call.hub.store.listeners(call.caller.account, None).await?;
    Ok(rows.into_iter().map(|(id, channel, told)| (Name::nearest(&id[PREFIX.len()..]), channel, told)))
}

/// One of the same name is replaced.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AddNotifier {
    pub name: Name,
    pub channel: Channel,
}

impl Operation for AddNotifier {
    const NAME: &str = "notify_add";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Changes;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        let (Self { name, channel }, store) = (self, &call.hub.store);
        channel.check(guard(&call.hub, call.caller.account)).map_err(Refusal::invalid)?;
        let old = all(call).await?.find(|(other, ..)| *other == name);
        let told = Told { cursor: store.head(call.caller.account).await?, ..Told::default() };
        store.put_listener(&call.caller, &id_of(call, &name), &channel, &told).await?;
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
    /// All of them by default.
    pub name: Option<Name>,
}

impl Operation for TestNotifiers {
    const NAME: &str = "notify_test";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Adds;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        let notice = &Notice {
            words: "This is a test of tieline's notifications".into(),
            link: format!("{}/", call.hub.addresses.best_origin()),
            is_urgent: false,
        };
        let chosen = all(call).await?.filter(|(name, ..)| self.name.as_ref().is_none_or(|wanted| wanted == name));
        let test = async |(name, channel, _): (Name, Channel, Told)| match channel
            .send(guard(&call.hub, call.caller.account), notice)
            .await
        {
            Ok(()) => (true, format!("{name}: sent to {}", channel.target())),
            Err(error) => (false, format!("{name}: not sent: {error}. Check it, and add it again")),
        };
        let (outcomes, lines): (Vec<_>, Vec<_>) =
            futures::future::join_all(chosen.map(test).collect::<Vec<_>>()).await.into_iter().unzip();
        match outcomes.iter().all(|is_sent| *is_sent) {
            _ if lines.is_empty() => Err(Refusal::not_found(
                "there is no notifier to test; `tieline notify list` shows them, and `tieline notify add` adds one",
            )),
            true => Ok(Done::new(lines.join("\n"))),
            false => Err(Refusal::conflict(lines.join("\n"))),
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
        let view = |(name, channel, told): (Name, Channel, Told)| Notifier {
            name,
            to: channel.target().into(),
            last_error: told.last_error,
        };
        Ok(NotifierList { notifiers: all(call).await?.map(view).collect() })
    }
}

impl Render for NotifierList {
    fn render(&self, _: Reader) -> String {
        let line = |it: &Notifier| {
            format!(
                "{}\t{}{}",
                it.name,
                it.to,
                it.last_error.as_ref().map(|error| format!("\tlast failed: {error}")).unwrap_or_default()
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
        match call.hub.store.remove_listener(&id_of(call, &self.name), None::<&Channel>).await? {
            true => Ok(Done::new(format!("Removed {}.", self.name))),
            false => {
                Err(Refusal::not_found(format!("no notifier is named {}; `tieline notify list` shows them", self.name)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ending_is_folded_only_into_one_that_was_told_for_its_own_task() {
        let mut told = Told::default();
        let endings = [("a", 1, 0), ("a", 2, 5), ("b", 1, 5), ("a", 1, 30), ("a", 1, 31), ("a", 1, 50), ("a", 2, 50)];
        let admitted = endings.map(|(machine, task, second)| {
            told.admits(&Name::nearest(machine), TaskId(task), Timestamp::from_second(second).unwrap())
        });
        assert_eq!(admitted, [true, true, true, false, true, false, true]);
    }
}
