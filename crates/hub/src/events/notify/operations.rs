//! Adds, tests, lists and removes the owner's notifiers.

use serde::{Deserialize, Serialize};
use tieline_core::{Name, Reader, Refusal, Scope};
use tieline_store::hub::ListenerId;

use super::{LISTENER_PREFIX, NotifierChannel, NotifierProgress, channel::Notification};
use crate::{
    operation::{Call, Effect, Operation},
    results::{Done, Render},
};

fn listener_id(call: &Call, name: &Name) -> ListenerId {
    ListenerId { account: call.caller.account, id: format!("{LISTENER_PREFIX}{name}"), credential: None }
}

/// Lists the notifiers, but for those of a browser that has been signed out.
async fn notifiers_of(call: &Call) -> Result<impl Iterator<Item = (Name, NotifierChannel, NotifierProgress)>, Refusal> {
    let mut notifiers = Vec::new();
    for (id, channel, progress) in call.hub.store.listeners(call.caller.account, None).await? {
        match &channel {
            NotifierChannel::Browser(browser) if !browser.is_signed_in(&call.hub).await? => {}
            _ => notifiers.push((Name::nearest(&id[LISTENER_PREFIX.len()..]), channel, progress)),
        }
    }
    Ok(notifiers.into_iter())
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
        channel.check(&call.hub, call.caller.account).map_err(Refusal::invalid)?;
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
        let notification = &Notification::about_the_hub("This is a test of tieline's notifications");
        let chosen =
            notifiers_of(call).await?.filter(|(name, ..)| self.name.as_ref().is_none_or(|wanted| wanted == name));
        let test = async |(name, channel, _): (Name, NotifierChannel, NotifierProgress)| match channel
            .send(&call.hub, call.caller.account, notification)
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
    /// Set for a browser: the id of its session, and whether it is shown the tasks' words.
    #[serde(skip)]
    pub browser: Option<(String, bool)>,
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
            browser: match channel {
                NotifierChannel::Browser(browser) => Some((browser.session, browser.shows_words)),
                _ => None,
            },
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
