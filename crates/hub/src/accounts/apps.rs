//! The owner's operations on connected apps.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{Name, Reader, Refusal, Scope};

use crate::{
    auth::RevokeToken,
    credentials::{AppDetails, is_connected_app},
    events::{self, SubscriptionView},
    operation::{Call, Effect, Operation},
    results::{Done, Render},
};

async fn require_app(call: &Call, name: &Name) -> Result<(), Refusal> {
    let missing = || {
        Refusal::not_found(format!("no connected app is named {name}")).with_command("list them", "tieline apps list")
    };
    is_connected_app(&call.hub.store, call.caller.account, name).await?.then_some(()).ok_or_else(missing)
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListApps {}

#[derive(Serialize, Deserialize)]
pub struct AppView {
    pub name: Name,
    /// This is `None` for a plain token, which is listed only while it has subscriptions.
    #[serde(flatten)]
    pub about: Option<AppDetails>,
    pub connected: Timestamp,
    /// Whether the app may use the `computer__*` tools.
    pub computer: bool,
    pub subscriptions: Vec<SubscriptionView>,
}

#[derive(Serialize, Deserialize)]
pub struct AppList {
    pub apps: Vec<AppView>,
}

impl Operation for ListApps {
    const NAME: &str = "apps_list";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Reads;
    type Output = AppList;

    async fn run(self, call: &Call) -> Result<AppList, Refusal> {
        let store = &call.hub.store;
        let account = call.caller.account;
        let mut apps = Vec::new();
        let mut details_by_id: HashMap<_, AppDetails> =
            store.apps(account).await?.into_iter().map(|(app, about)| (app.id, about)).collect();
        for credential in store.credentials(account).await? {
            let about = details_by_id.remove(&credential.id);
            let subscriptions = events::subscriptions_of(&call.hub, &credential).await?;
            if about.is_some() || !subscriptions.is_empty() {
                apps.push(AppView {
                    computer: credential.scope == Scope::Computer,
                    name: credential.name,
                    about,
                    connected: credential.created,
                    subscriptions,
                });
            }
        }
        Ok(AppList { apps })
    }
}

impl Render for AppList {
    fn render(&self, _: Reader) -> String {
        let lines = |AppView { name, about, connected, computer, subscriptions }: &AppView| {
            let subscriptions_text =
                subscriptions.iter().map(|SubscriptionView { event, filter, host, expires, last_error, .. }| {
                    let failure = last_error.map(|fault| format!(", failing with {}", serde_json::json!(fault)));
                    let filter: String = filter.iter().map(|(field, value)| format!(" {field}={value}")).collect();
                    let expiry = expires.map(|at| format!(" until {at:.0}")).unwrap_or_default();
                    format!("\n  {event}{filter} to {host}{expiry}{}", failure.unwrap_or_default())
                });
            let about = about
                .as_ref()
                .map_or("a token\t-".into(), |details| format!("{:?}\t{}", details.client, details.destination));
            let computer = if *computer { "\tmay use computers" } else { "" };
            format!("{name}\t{about}\t{connected:.0}{computer}{}", subscriptions_text.collect::<String>())
        };
        self.apps.iter().map(lines).collect::<Vec<_>>().join("\n")
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DisconnectApp {
    pub name: Name,
}

impl Operation for DisconnectApp {
    const NAME: &str = "apps_disconnect";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Changes;
    type Output = <RevokeToken as Operation>::Output;

    async fn run(self, call: &Call) -> Result<Self::Output, Refusal> {
        let name = self.name;
        require_app(call, &name).await?;
        RevokeToken { name }.run(call).await
    }
}

/// Gives a connected app the scope `computer`, or takes it back. Connecting an app never gives it that scope.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GrantComputer {
    pub name: Name,
    pub on: bool,
}

impl Operation for GrantComputer {
    const NAME: &str = "apps_computer";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Changes;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        let Self { name, on } = self;
        require_app(call, &name).await?;
        call.hub.store.set_scope(call.caller.account, &name, if on { Scope::Computer } else { Scope::App }).await?;
        call.hub.store.wake_waiters(call.caller.account);
        Ok(Done::new(if on {
            format!("{name} may use computers. Have the app refresh its list of tools.")
        } else {
            format!("{name} may no longer use computers.")
        }))
    }
}
