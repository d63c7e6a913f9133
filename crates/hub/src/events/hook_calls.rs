//! Verifies a call to an inbound hook, and stores it as an event.

use axum::http::HeaderMap;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tieline_core::{Name, Reader, Refusal, RefusalCode, SendId, text};
use tieline_store::hub::HookRecord;

use super::signature;
use crate::{state::Hub, tasks};

const KEPT_BYTES: usize = 64 << 10;
/// How far a Standard Webhooks timestamp may be from now, in seconds.
const TIMESTAMP_TOLERANCE: u64 = 5 * 60;

/// A call whose signature is right.
pub(crate) struct HookCall<'a> {
    hook: &'a HookRecord,
    body: &'a [u8],
    /// The event's name, if the call is GitHub's.
    github_event: Option<&'a str>,
    /// A hash that a repeat of this call has too.
    repeat_key: String,
}

/// The answer to a hook's caller.
#[derive(Default, Serialize)]
pub(crate) struct HookAnswer {
    /// The send that takes the call's words to the task that it names.
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<SendId>,
    /// Why the words were not passed on to that task.
    #[serde(skip_serializing_if = "Option::is_none")]
    context_refused: Option<String>,
    repeat: bool,
}

impl<'a> HookCall<'a> {
    /// Returns `None` if the signature is missing, wrong or too old.
    pub fn verify(hook: &'a HookRecord, headers: &'a HeaderMap, body: &'a [u8]) -> Option<Self> {
        let header = |name: &str| headers.get(name)?.to_str().ok();
        // GitHub signs only the body, so only the body can be trusted to tell a repeat.
        let signed = match header("x-hub-signature-256") {
            Some(given) => signature::verify_github(&hook.secret, body, given).then_some(body)?,
            None => {
                let id = header("webhook-id")?;
                let time = header("webhook-timestamp")?;
                let is_fresh = Timestamp::now().as_second().abs_diff(time.parse().ok()?) <= TIMESTAMP_TOLERANCE;
                (is_fresh && signature::verify_standard(&hook.secret, id, time, body, header("webhook-signature")?))
                    .then_some(id.as_bytes())?
            }
        };
        Some(Self {
            hook,
            body,
            github_event: header("x-github-event"),
            repeat_key: hex::encode(Sha256::digest(signed)),
        })
    }

    /// Stores the call, and passes it on to a task if its body or its `query` names one.
    pub async fn record(self, hub: &Hub, query: Option<&str>) -> Result<HookAnswer, Refusal> {
        #[derive(Deserialize)]
        struct BodyWithType {
            r#type: String,
        }
        let Self { hook, body, github_event, repeat_key } = self;
        // Unless it is told otherwise, GitHub sends its JSON as a form's field.
        let form_field = url::form_urlencoded::parse(body).next().filter(|_| body.starts_with(b"payload="));
        let payload = form_field.map_or_else(|| String::from_utf8_lossy(body), |(_, payload)| payload);
        let type_in_body = || serde_json::from_str::<BodyWithType>(&payload).ok().map(|body| body.r#type);
        let event = github_event.map(String::from).or_else(type_in_body).unwrap_or_default();
        // The payload is masked before it is cut, with room for a secret that lies across the cut.
        let masked = hub.settings.masker.mask(text::head(&payload, 3 * KEPT_BYTES));
        let kept = text::head(&masked, KEPT_BYTES);
        let received = ReceivedHookCall {
            hook: hook.name.clone(),
            event: text::title(&event),
            at: Timestamp::now(),
            body: kept.into(),
            cut: kept.len() < masked.len(),
        };
        // The context is passed on first, under a key, so that a crash between the two writes loses and doubles
        // nothing.
        let mut answer = HookAnswer::default();
        if let Some(context) = tasks::OutsideContext::named_in(query, &payload, kept)
            && !hub.store.has_hook_event(hook, &repeat_key).await?
        {
            match context.pass_on(hub, hook, &repeat_key).await {
                Ok(send) => answer.context = Some(send),
                Err(refusal) if refusal.code == RefusalCode::Unavailable => return Err(refusal),
                Err(refusal) => answer.context_refused = Some(refusal.words(Reader::Person)),
            }
        }
        answer.repeat = !hub.store.add_hook_event(hook, &repeat_key, &received, received.at).await?;
        Ok(answer)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct ReceivedHookCall {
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
