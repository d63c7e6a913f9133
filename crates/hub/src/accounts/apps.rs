//! The owner's operations on connected apps.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{Name, Reader, Refusal, Scope};

use crate::{
    auth::RevokeToken,
    credentials::{AppDetails, is_connected_app},
    events::{self, Watched},
    operation::{Call, Effect, Operation},
    results::{Done, Render},
};

async fn require_app(call: &Call, name: &Name) -> Result<(), Refusal> {
    let missing = || Refusal::not_found(format!("no connected app is named {name}; `tieline apps list` shows them"));
    is_connected_app(&call.hub.store, call.caller.account, name).await?.then_some(()).ok_or_else(missing)
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListApps {}

#[derive(Serialize, Deserialize)]
pub struct App {
    pub name: Name,
    /// None for a plain token, which is listed while it has subscriptions.
    #[serde(flatten)]
    pub about: Option<AppDetails>,
    pub connected: Timestamp,
    /// Whether it may use the `computer__*` tools.
    pub computer: bool,
    pub subscriptions: Vec<Watched>,
}

#[derive(Serialize, Deserialize)]
pub struct AppList {
    pub apps: Vec<App>,
}

impl Operation for ListApps {
    const NAME: &str = "apps_list";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Reads;
    type Output = AppList;

    async fn run(self, call: &Call) -> Result<AppList, Refusal> {
        let (store, account, mut apps) = (&call.hub.store, call.caller.account, Vec::new());
        let mut abouts: HashMap<_, AppDetails> =
            store.apps(account).await?.into_iter().map(|(app, about)| (app.id, about)).collect();
        for credential in store.credentials(account).await? {
            let (about, subscriptions) =
                (abouts.remove(&credential.id), events::watched_by(&call.hub, &credential).await?);
            if about.is_some() || !subscriptions.is_empty() {
                apps.push(App {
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
        let lines = |App { name, about, connected, computer, subscriptions }: &App| {
            let watched = subscriptions.iter().map(|Watched { event, filter, host, expires, last_error, .. }| {
                let trouble = last_error.map(|fault| format!(", failing with {}", serde_json::json!(fault)));
                let filter: String = filter.iter().map(|(field, value)| format!(" {field}={value}")).collect();
                let end = expires.map(|at| format!(" until {at:.0}")).unwrap_or_default();
                format!("\n  {event}{filter} to {host}{end}{}", trouble.unwrap_or_default())
            });
            let about = about.as_ref().map_or("a token\t-".into(), |it| format!("{:?}\t{}", it.client, it.destination));
            let computer = if *computer { "\tmay use computers" } else { "" };
            format!("{name}\t{about}\t{connected:.0}{computer}{}", watched.collect::<String>())
        };
        self.apps.iter().map(lines).collect::<Vec<_>>().join("\n")
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Disconnect {
    pub name: Name,
}

impl Operation for Disconnect {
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

/// Gives a connected app the scope `computer`, or takes it back. Signing in never does.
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
        call.hub.store.nudge(call.caller.account);
        Ok(Done::new(match on {
            true => format!("{name} may use computers. Have the app refresh its list of tools."),
            false => format!("{name} may no longer use computers."),
        }))
    }
}
