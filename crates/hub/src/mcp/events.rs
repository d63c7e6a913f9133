//! MCP events: the methods `events/list`, `events/subscribe` and `events/unsubscribe`, and their error codes.

use rmcp::{ErrorData, model::ErrorCode};
use serde_json::{Value, json};
use tieline_core::{Reader, Refusal, RefusalCode, Scope};
use tieline_store::hub::Credential;

use crate::{
    auth,
    events::{self, SubscribeError},
    state::Hub,
};

const NOT_FOUND: ErrorCode = ErrorCode(-32011);
const FORBIDDEN: ErrorCode = ErrorCode(-32012);
const EXHAUSTED: ErrorCode = ErrorCode(-32013);
const UNSUPPORTED: ErrorCode = ErrorCode(-32014);
const CALLBACK_FAILED: ErrorCode = ErrorCode(-32015);

pub(super) async fn answer(hub: &Hub, caller: &Credential, method: &str, params: &Value) -> Result<Value, ErrorData> {
    if method.starts_with("events/") {
        auth::require_scope(caller, Scope::App).map_err(refusal_error)?;
    }
    match method {
        "events/list" => Ok(json!({ "events": events::event_types() })),
        "events/subscribe" => events::subscribe(hub, caller, params).await.map_err(subscribe_error),
        "events/unsubscribe" => events::unsubscribe(hub, caller, params).await.map_err(subscribe_error),
        _ => Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, method.to_owned(), None)),
    }
}

fn refusal_error(refusal: Refusal) -> ErrorData {
    let code = match refusal.code {
        RefusalCode::Invalid | RefusalCode::Conflict => ErrorCode::INVALID_PARAMS,
        RefusalCode::NotFound => NOT_FOUND,
        RefusalCode::Forbidden => FORBIDDEN,
        RefusalCode::Unavailable => ErrorCode::INTERNAL_ERROR,
    };
    ErrorData::new(code, refusal.words(Reader::Model), None)
}

fn subscribe_error(error: SubscribeError) -> ErrorData {
    match error {
        SubscribeError::Refused(refusal) => refusal_error(refusal),
        SubscribeError::UnsupportedDeliveryMode => {
            ErrorData::new(UNSUPPORTED, "the only `delivery.mode` here is webhook", None)
        }
        SubscribeError::TooManySubscriptions { limit } => {
            let data = json!({ "limit": "subscriptions", "max": limit });
            ErrorData::new(EXHAUSTED, "this app has too many subscriptions; end some", Some(data))
        }
        SubscribeError::TooManyVerifications => {
            let data = json!({ "limit": "verifications" });
            ErrorData::new(EXHAUSTED, "too many callbacks were tried (30 a minute); wait a minute", Some(data))
        }
        SubscribeError::CallbackFailed(reason) => {
            let message = "the callback did not echo the challenge. It must be public https, and must not redirect";
            ErrorData::new(CALLBACK_FAILED, message, Some(json!({ "reason": reason })))
        }
    }
}
