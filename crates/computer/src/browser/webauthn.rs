//! Carries passkey requests between our extension, which is Chromium's WebAuthn proxy, and the authenticator.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Live, cdp::words};

pub const BINDING: &str = "tielinePasskey";

/// Whether a service worker is our extension's. Staying attached to it keeps it running.
pub fn adopt(live: &Live, session: &str, url: &str) -> bool {
    let is_ours = url.starts_with("chrome-extension://") && url.ends_with("/tieline-passkeys.js");
    if is_ours {
        live.cdp.tell(session, "Runtime.enable", json!({}));
        live.cdp.tell(session, "Runtime.addBinding", json!({ "name": BINDING }));
        live.cdp.tell(session, "Runtime.evaluate", json!({ "expression": "typeof greet == 'function' && greet()" }));
    }
    is_ours
}

pub fn hear(live: &Arc<Live>, session: String, call: &Value) {
    let parse = |text: &Value| serde_json::from_str::<Value>(words(text)).unwrap_or_default();
    let message = parse(&call["payload"]);
    let kind = words(&message["kind"]).to_owned();
    let id = message["requestId"].as_i64().unwrap_or_default();
    let live = live.clone();
    let request = parse(&message["requestDetailsJson"]);
    let withdrawn = CancellationToken::child_token(&live.closing);
    live.state.send_modify(|state| match kind.as_str() {
        "Ready" => state.has_passkeys = true,
        "Cancel" => state.passkey_requests.remove(&id).iter().for_each(CancellationToken::cancel),
        _ => drop(state.passkey_requests.insert(id, withdrawn.clone())),
    });
    if !matches!(kind.as_str(), "Get" | "Create") {
        return;
    }
    tokio::spawn(async move {
        let registration = &live.computer.registration;
        let set = live.computer.secrets.set();
        let answer = match kind.as_str() {
            "Get" => Some(registration.sign_in(&set, &request)),
            _ => withdrawn.run_until_cancelled(registration.create(&set, &request)).await,
        };
        let details = match answer {
            None => return,
            Some(Ok(credential)) => json!({ "requestId": id, "responseJson": credential.to_string() }),
            Some(Err(error)) => {
                live.tell(format!("A passkey request was refused: {error}."));
                json!({ "requestId": id, "error": { "name": "NotAllowedError", "message": error.to_string() } })
            }
        };
        let expression = format!("chrome.webAuthenticationProxy.complete{kind}Request({details})");
        let _ = live
            .cdp
            .call(&session, "Runtime.evaluate", json!({ "expression": expression, "awaitPromise": true }))
            .await;
        live.state.send_modify(|state| {
            state.passkey_requests.remove(&id);
            state.tabs.iter_mut().for_each(|tab| tab.stirs += 1);
        });
    });
}
