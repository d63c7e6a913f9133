//! The owner's operations on inbound hooks: addresses that other services call, whose calls reach apps as
//! `webhook.received`.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use tieline_core::{Name, Reader, Refusal, Scope};
use tieline_store::hub::HookRecord;

use super::signature;
use crate::{
    operation::{Call, Effect, Operation},
    results::{Done, Render},
    state::Hub,
};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AddHook {
    pub name: Name,
    /// The secret, if the sender makes its own.
    pub secret: Option<String>,
    #[serde(default)]
    pub no_apps: bool,
}

#[derive(Serialize, Deserialize)]
pub struct HookInfo {
    pub name: Name,
    pub url: String,
    #[serde(default)]
    pub no_apps: bool,
    /// The secret is given only when the hub has just made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

fn hook_info(hub: &Hub, hook: HookRecord) -> HookInfo {
    HookInfo {
        name: hook.name,
        url: hub.url_of(&format!("/hooks/{}", hook.id)),
        no_apps: hook.is_private,
        secret: None,
    }
}

impl Operation for AddHook {
    const NAME: &str = "webhook_add";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Adds;
    type Output = HookInfo;

    async fn run(self, call: &Call) -> Result<HookInfo, Refusal> {
        let Self { name, secret, no_apps } = self;
        let hub = &call.hub;
        if secret.as_ref().is_some_and(|secret| {
            !(16..=1024).contains(&secret.len()) || !secret.bytes().all(|byte| byte.is_ascii_graphic())
        }) {
            return Err(Refusal::invalid("a hook's secret is one word of 16 to 1,024 characters"));
        }
        let generated_secret = secret
            .is_none()
            .then(|| format!("{}{}", signature::SECRET_PREFIX, STANDARD.encode(rand::random::<[u8; 33]>())));
        let id = hex::encode(rand::random::<[u8; 16]>());
        let secret = secret.or(generated_secret.clone()).unwrap_or_default();
        let hook = HookRecord { id, account: call.caller.account, name: name.clone(), secret, is_private: no_apps };
        if !hub.store.add_hook(&hook).await? {
            return Err(Refusal::conflict(format!("a hook named {name} exists"))
                .with_command("free the name", format!("tieline webhook rm {name}")));
        }
        Ok(HookInfo { secret: generated_secret, ..hook_info(hub, hook) })
    }
}

impl Render for HookInfo {
    fn render(&self, _: Reader) -> String {
        let secret = self
            .secret
            .as_ref()
            .map(|secret| format!("\nSecret  {secret}\n\nGive both to the sender. The secret is not shown again."));
        format!("URL     {}{}", self.url, secret.unwrap_or_default())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListHooks {}

#[derive(Serialize, Deserialize)]
pub struct HookList {
    pub hooks: Vec<HookInfo>,
}

impl Operation for ListHooks {
    const NAME: &str = "webhook_list";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Reads;
    type Output = HookList;

    async fn run(self, call: &Call) -> Result<HookList, Refusal> {
        Ok(HookList {
            hooks: call
                .hub
                .store
                .hooks(call.caller.account)
                .await?
                .into_iter()
                .map(|hook| hook_info(&call.hub, hook))
                .collect(),
        })
    }
}

impl Render for HookList {
    fn render(&self, _: Reader) -> String {
        self.hooks.iter().map(|hook| format!("{}\t{}", hook.name, hook.url)).collect::<Vec<_>>().join("\n")
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemoveHook {
    pub name: Name,
}

impl Operation for RemoveHook {
    const NAME: &str = "webhook_remove";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Changes;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        if call.hub.store.remove_hook(call.caller.account, &self.name).await? {
            Ok(Done::new(format!("Removed {}.", self.name)))
        } else {
            Err(Refusal::not_found(format!("no hook is named {}", self.name))
                .with_command("list them", "tieline webhook list"))
        }
    }
}
