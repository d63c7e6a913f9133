//! Makes, renews and ends an app's subscriptions to events.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tieline_core::{Reader, Refusal, RefusalCode, text};
use tieline_store::hub::{Credential, ListenerId};

use super::{
    courier,
    feed::{self, Feed},
    progress::DeliveryProgress,
    signature,
};
use crate::{
    agent_control,
    audit::AuditRecord,
    outbound::{self, OutboundError},
    secrets::hash,
    state::Hub,
};

const SUBSCRIPTIONS_PER_APP: usize = 100;
const DEFAULT_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
const LONGEST_LIFETIME: Duration = Duration::from_secs(366 * 24 * 60 * 60);
/// How long deliveries are also signed with a secret that was replaced.
const OLD_SECRET_LIFETIME: Duration = Duration::from_secs(5 * 60);

#[derive(Serialize, Deserialize)]
pub(super) struct SubscriptionTerms {
    pub feed: Feed,
    pub url: String,
    pub secret: String,
    pub old_secret: Option<(String, Timestamp)>,
    pub renewed: Timestamp,
    pub expires: Option<Timestamp>,
}

/// What the owner is shown of a subscription. The rest of its address may be a secret.
#[derive(Serialize, Deserialize)]
pub struct SubscriptionView {
    pub event: String,
    /// The arguments that the subscription was given.
    pub filter: Map<String, Value>,
    pub host: String,
    pub expires: Option<Timestamp>,
    pub last_error: Option<OutboundError>,
    /// The last deliveries that were tried, oldest first, each with its error if it failed.
    pub recent: Vec<(Timestamp, Option<OutboundError>)>,
}

/// Why a subscription was not made. MCP has an error code for each case.
pub(crate) enum SubscribeError {
    Refused(Refusal),
    UnsupportedDeliveryMode,
    TooManySubscriptions {
        limit: usize,
    },
    TooManyVerifications,
    /// The callback did not echo the challenge.
    CallbackFailed(OutboundError),
}

impl SubscribeError {
    /// The code that the audit log records.
    fn code(&self) -> RefusalCode {
        match self {
            Self::Refused(Refusal { code: RefusalCode::Conflict, .. }) | Self::UnsupportedDeliveryMode => {
                RefusalCode::Invalid
            }
            Self::Refused(refusal) => refusal.code,
            Self::TooManySubscriptions { .. } | Self::TooManyVerifications | Self::CallbackFailed(_) => {
                RefusalCode::Unavailable
            }
        }
    }
}

impl<T: Into<Refusal>> From<T> for SubscribeError {
    fn from(refusal: T) -> Self {
        Self::Refused(refusal.into())
    }
}

fn callback_host(url: &str) -> String {
    url::Url::parse(url).ok().and_then(|url| url.host_str().map(text::title)).unwrap_or_default()
}

pub(crate) async fn subscriptions_of(hub: &Hub, app: &Credential) -> Result<Vec<SubscriptionView>, Refusal> {
    let view = |(_, terms, progress): (String, SubscriptionTerms, DeliveryProgress)| SubscriptionView {
        event: terms.feed.name(),
        filter: terms.feed.filter(),
        host: callback_host(&terms.url),
        expires: terms.expires,
        last_error: progress.streak.map(|streak| streak.fault),
        recent: progress.recent,
    };
    Ok(hub.store.listeners(app.account, Some(&app.id)).await?.into_iter().map(view).collect())
}

/// Makes or renews a subscription, and records the attempt in the audit log.
pub(crate) async fn subscribe(hub: &Hub, caller: &Credential, params: &Value) -> Result<Value, SubscribeError> {
    let answer = try_to_subscribe(hub, caller, params).await;
    let record = AuditRecord::new(caller, "events.subscribe", params["delivery"]["url"].as_str().map(callback_host));
    hub.audit(caller, AuditRecord { refused: answer.as_ref().err().map(SubscribeError::code), ..record }).await;
    answer
}

/// Derives a subscription's id from its caller, address, name and arguments, however those are spelled.
fn identify(caller: &Credential, params: &Value) -> Result<(ListenerId, Feed, String), SubscribeError> {
    if !feed::catalog().as_array().into_iter().flatten().any(|event| event["name"] == params["name"]) {
        return Err(Refusal::not_found("no event has that `name`").with_advice("events/list has them").into());
    }
    let mut arguments = params.get("arguments").filter(|arguments| !arguments.is_null()).cloned().unwrap_or(json!({}));
    // Models fill in what they mean to leave out.
    if let Some(fields) = arguments.as_object_mut() {
        fields.retain(|_, value| value != "");
    }
    let feed: Feed = serde_json::from_value(json!({ "name": params["name"], "arguments": arguments }))
        .map_err(|error| Refusal::invalid(format!("`arguments`: {}", text::shorten(&error.to_string(), 400))))?;
    let url = params["delivery"]["url"].as_str().ok_or(Refusal::invalid("`delivery` needs a `url`"))?;
    let id = format!("sub_{:.24}", hash(&json!([caller.id, url, feed]).to_string()));
    Ok((ListenerId { account: caller.account, id, credential: Some(caller.id.clone()) }, feed, url.into()))
}

async fn try_to_subscribe(hub: &Hub, caller: &Credential, params: &Value) -> Result<Value, SubscribeError> {
    agent_control::check(&hub.store, caller, Reader::Model).await?;
    if params["delivery"]["mode"] != "webhook" {
        return Err(SubscribeError::UnsupportedDeliveryMode);
    }
    let (id, feed, url) = identify(caller, params)?;
    let now = Timestamp::now();
    hub.outbound.vet(&url).map_err(|why| Refusal::invalid(format!("`delivery.url` is refused: {why}")))?;
    let secret = params["delivery"]["secret"]
        .as_str()
        .filter(|secret| signature::decode_secret(secret).is_some_and(|key| (24..=64).contains(&key.len())));
    let secret = secret.ok_or(Refusal::invalid("`delivery.secret` is whsec_ and the base64 of 24 to 64 bytes"))?;
    let lifetime = match params.get("ttlMs") {
        None => Some(DEFAULT_LIFETIME),
        Some(Value::Null) => None,
        Some(given) => Some(milliseconds(given, "ttlMs")?.clamp(Duration::from_secs(1), LONGEST_LIFETIME)),
    };
    let mut terms = SubscriptionTerms {
        feed,
        url,
        secret: secret.into(),
        old_secret: None,
        renewed: now,
        expires: lifetime.map(|lifetime| now + lifetime),
    };

    let mut existing =
        hub.store.listeners::<SubscriptionTerms, DeliveryProgress>(caller.account, Some(&caller.id)).await?;
    if existing.len() >= SUBSCRIPTIONS_PER_APP && !existing.iter().any(|(other, ..)| *other == id.id) {
        return Err(SubscribeError::TooManySubscriptions { limit: SUBSCRIPTIONS_PER_APP });
    }
    if !existing.iter().any(|(_, other, _)| other.url == terms.url) {
        verify_callback(hub, caller, &id, &terms).await?;
    }
    let was_active =
        !existing.iter().any(|(other, old, progress)| *other == id.id && progress.stopped_under == Some(old.renewed));
    let (progress, is_truncated) = match existing.extract_if(.., |(other, ..)| *other == id.id).last() {
        Some((_, old, progress)) => {
            terms.old_secret =
                if old.secret == terms.secret { old.old_secret } else { Some((old.secret, now + OLD_SECRET_LIFETIME)) };
            (progress, false)
        }
        None => starting_point(hub, &id, &terms.feed, params).await?,
    };
    // The cursor is worked out before the subscription is stored, so that it cannot pass what is delivered from then
    // on.
    let quiet_until =
        terms.feed.next(hub, id.account, progress.cursor).await?.map_or_else(|head| head, |item| item.seq - 1);
    let cursor = DeliveryProgress { cursor: quiet_until, ..progress.clone() }.watermark(None);
    hub.store.put_listener(caller, &id, &terms, &progress).await?;
    Ok(json!({
        "id": id.id,
        "refreshBefore": terms.expires,
        "cursor": cursor.to_string(),
        "truncated": is_truncated,
        "deliveryStatus": {
            "active": was_active,
            "lastDeliveryAt": progress.last_delivery,
            "lastError": progress.streak.map(|streak| streak.fault),
        },
    }))
}

fn milliseconds(given: &Value, field: &str) -> Result<Duration, Refusal> {
    given
        .as_u64()
        .map(Duration::from_millis)
        .ok_or_else(|| Refusal::invalid(format!("`{field}` is a whole number of milliseconds")))
}

/// Returns where a new subscription begins, and whether that skips events after the caller's cursor.
async fn starting_point(
    hub: &Hub,
    id: &ListenerId,
    feed: &Feed,
    params: &Value,
) -> Result<(DeliveryProgress, bool), SubscribeError> {
    let head = hub.store.head(id.account).await?;
    let Some(given) =
        params["cursor"].as_str().and_then(|cursor| cursor.parse().ok()).filter(|cursor| (0..=head).contains(cursor))
    else {
        return Ok((DeliveryProgress::starting_after(head), !params["cursor"].is_null()));
    };
    let mut cursor = given;
    if !params["maxAgeMs"].is_null() {
        let oldest = Timestamp::now() - milliseconds(&params["maxAgeMs"], "maxAgeMs")?.min(LONGEST_LIFETIME * 50);
        while let Some(item) = feed.next(hub, id.account, cursor).await?.ok().filter(|item| item.at < oldest) {
            cursor = item.seq;
        }
    }
    Ok((DeliveryProgress::starting_after(cursor), cursor != given))
}

/// Has the receiver show that it wants deliveries. Otherwise an app could aim them at anyone.
async fn verify_callback(
    hub: &Hub,
    caller: &Credential,
    id: &ListenerId,
    terms: &SubscriptionTerms,
) -> Result<(), SubscribeError> {
    if hub.rate_limits.spend_on_verification(caller).is_err() {
        return Err(SubscribeError::TooManyVerifications);
    }
    let challenge = hex::encode(rand::random::<[u8; 16]>());
    let nonce = hex::encode(rand::random::<[u8; 16]>());
    let message = format!("msg_verification_{nonce}");
    let body = json!({ "type": "verification", "challenge": challenge });
    let echoed = async { outbound::read_json(courier::post(hub, &id.id, terms, &message, &body).await?).await };
    let fault = match echoed.await {
        Ok(answer) if answer["challenge"].as_str().map(hash) == Some(hash(&challenge)) => return Ok(()),
        outcome => outcome.err().unwrap_or(OutboundError::ChallengeFailed),
    };
    Err(SubscribeError::CallbackFailed(fault))
}

/// Ends a subscription. It is no error if the subscription has already gone, so a retry is safe.
pub(crate) async fn unsubscribe(hub: &Hub, caller: &Credential, params: &Value) -> Result<Value, SubscribeError> {
    let (id, _, url) = identify(caller, params)?;
    if hub.store.remove_listener(&id, None::<&SubscriptionTerms>).await? {
        hub.audit(caller, AuditRecord::new(caller, "events.unsubscribe", Some(callback_host(&url)))).await;
    }
    Ok(json!({}))
}
