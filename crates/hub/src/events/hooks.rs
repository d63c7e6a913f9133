//! Inbound hooks: addresses that other services call, whose calls reach apps as `webhook.received`.

use axum::{
    Json,
    body::Body,
    extract::{Path, RawQuery, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tieline_core::{Name, Refusal, RefusalCode, Scope, text};
use tieline_store::hub::HookRecord;

use super::signature;
use crate::{
    Call, Hub, Operation, Reader, Render,
    http::{self, Failure, failure},
    results::Done,
    tasks,
};

const PATH: &str = "/hooks";
pub(crate) const ROUTE: &str = "/hooks/{id}";
/// The most that GitHub sends.
const BODY_BYTES: usize = 25 << 20;
const KEPT_BYTES: usize = 64 << 10;
/// How far a Standard Webhooks timestamp may be from now, in seconds.
const TOLERANCE: u64 = 5 * 60;

#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Received {
    pub hook: Name,
    /// GitHub's name for the event, or else the body's `type`.
    pub event: String,
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// What the sender sent, with secrets masked. It is usually JSON.
    body: String,
    /// Whether that is only its first 64 KiB.
    cut: bool,
}

/// What makes a call the same as an earlier one, if it is signed. GitHub signs only the body, so only that can be trusted.
fn identity(hook: &HookRecord, headers: &HeaderMap, body: &[u8]) -> Option<String> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let signed = match header("x-hub-signature-256") {
        Some(given) => signature::is_githubs(&hook.secret, body, given).then_some(body)?,
        None => {
            let (id, time) = (header("webhook-id")?, header("webhook-timestamp")?);
            let is_fresh = Timestamp::now().as_second().abs_diff(time.parse().ok()?) <= TOLERANCE;
            (is_fresh && signature::is_standard(&hook.secret, id, time, body, header("webhook-signature")?))
                .then_some(id.as_bytes())?
        }
    };
    Some(hex::encode(Sha256::digest(signed)))
}

pub(crate) async fn receive(
    State(hub): State<Hub>,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    let refuse = |status, why: &str| {
        hub.rates.spend_as_stranger().map_or_else(|wait| Ok(http::too_many(wait)), |()| Err(failure(status, why)))
    };
    let Some(hook) = hub.store.hook(&id.replace('\0', "")).await? else {
        return refuse(StatusCode::NOT_FOUND, "there is no such hook");
    };
    let body = http::read_body(body, BODY_BYTES).await?;
    let Some(identity) = identity(&hook, &headers, &body) else {
        return refuse(
            StatusCode::UNAUTHORIZED,
            "the signature is missing, wrong or over five minutes old; check the hook's secret",
        );
    };
    let _seat = match hub.spend(hook.account, &hook.id).await? {
        Ok(seat) => seat,
        Err(wait) => return Ok(http::too_many(wait)),
    };
    // Unless it is told otherwise, GitHub sends its JSON as a form's field.
    let form = url::form_urlencoded::parse(&body).next().filter(|_| body.starts_with(b"payload="));
    let whole = form.map_or_else(|| String::from_utf8_lossy(&body), |(_, payload)| payload);
    let named = headers.get("x-github-event").and_then(|value| value.to_str().ok()).map(String::from);
    #[derive(Deserialize)]
    struct Typed {
        r#type: String,
    }
    let event =
        named.or_else(|| serde_json::from_str::<Typed>(&whole).ok().map(|typed| typed.r#type)).unwrap_or_default();
    // Masked before it is cut, with room for a secret that lies across the cut.
    let masked = hub.settings.masker.mask(text::head(&whole, 3 * KEPT_BYTES));
    let kept = text::head(&masked, KEPT_BYTES);
    let received = Received {
        hook: hook.name.clone(),
        event: text::title(&event),
        at: Timestamp::now(),
        body: kept.into(),
        cut: kept.len() < masked.len(),
    };
    // Passed on first, under a key, so that a crash between the two writes loses and doubles nothing.
    let mut answer = json!({});
    if let Some(context) = tasks::Context::named_in(query.as_deref(), &whole, kept)
        && !hub.store.has_hook_event(&hook, &identity).await?
    {
        match context.pass_on(&hub, &hook, &identity).await {
            Ok(send) => answer["context"] = json!(send),
            Err(refusal) if refusal.code == RefusalCode::Unavailable => return Err(refusal.into()),
            Err(refusal) => answer["context_refused"] = refusal.to_string().into(),
        }
    }
    answer["repeat"] = (!hub.store.add_hook_event(&hook, &identity, &received, received.at).await?).into();
    Ok(Json::<Value>(answer).into_response())
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AddHook {
    pub name: Name,
    /// For a sender that makes its own.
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
    /// Only when it has just been made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

fn describe(hub: &Hub, hook: HookRecord) -> HookInfo {
    HookInfo {
        name: hook.name,
        url: format!("{}{PATH}/{}", hub.best_origin(), hook.id),
        no_apps: hook.is_private,
        secret: None,
    }
}

impl Operation for AddHook {
    const NAME: &str = "webhook_add";
    const SCOPE: Scope = Scope::Owner;
    type Output = HookInfo;

    async fn run(self, call: &Call) -> Result<HookInfo, Refusal> {
        let (Self { name, secret, no_apps }, hub) = (self, &call.hub);
        if secret.as_ref().is_some_and(|secret| {
            !(16..=1024).contains(&secret.len()) || !secret.bytes().all(|byte| byte.is_ascii_graphic())
        }) {
            return Err(Refusal::invalid("a hook's secret is one word of 16 to 1,024 characters"));
        }
        let made =
            secret.is_none().then(|| format!("{}{}", signature::PREFIX, STANDARD.encode(rand::random::<[u8; 33]>())));
        let (id, secret) = (hex::encode(rand::random::<[u8; 16]>()), secret.or(made.clone()).unwrap_or_default());
        let hook = HookRecord { id, account: call.caller.account, name: name.clone(), secret, is_private: no_apps };
        if !hub.store.add_hook(&hook).await? {
            return Err(Refusal::conflict(format!(
                "a hook named {name} exists; first run `tieline webhook rm {name}`"
            )));
        }
        Ok(HookInfo { secret: made, ..describe(hub, hook) })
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
    type Output = HookList;

    async fn run(self, call: &Call) -> Result<HookList, Refusal> {
        Ok(HookList {
            hooks: call
                .hub
                .store
                .hooks(call.caller.account)
                .await?
                .into_iter()
                .map(|hook| describe(&call.hub, hook))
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
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        match call.hub.store.remove_hook(call.caller.account, &self.name).await? {
            true => Ok(Done::new(format!("Removed {}.", self.name))),
            false => {
                Err(Refusal::not_found(format!("no hook is named {}; `tieline webhook list` shows them", self.name)))
            }
        }
    }
}
