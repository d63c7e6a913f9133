//! Carries passkey requests between our extension, which is Chromium's WebAuthn proxy, and the authenticator.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{RunningChromium, cdp::str_or_empty};

pub const BINDING: &str = "tielinePasskey";

/// Whether a service worker is our extension's. Staying attached to it keeps it running.
pub fn adopt(chromium: &RunningChromium, session: &str, url: &str) -> bool {
    let is_ours = url.starts_with("chrome-extension://") && url.ends_with("/tieline-passkeys.js");
    if is_ours {
        chromium.cdp.send(session, "Runtime.enable", json!({}));
        chromium.cdp.send(session, "Runtime.addBinding", json!({ "name": BINDING }));
        chromium.cdp.send(
            session,
            "Runtime.evaluate",
            json!({ "expression": "typeof announceReady == 'function' && announceReady()" }),
        );
    }
    is_ours
}

pub fn handle_event(chromium: &Arc<RunningChromium>, session: String, call: &Value) {
    let parse = |text: &Value| serde_json::from_str::<Value>(str_or_empty(text)).unwrap_or_default();
    let message = parse(&call["payload"]);
    let kind = str_or_empty(&message["kind"]).to_owned();
    let id = message["requestId"].as_i64().unwrap_or_default();
    let chromium = chromium.clone();
    let request = parse(&message["requestDetailsJson"]);
    let withdrawn = CancellationToken::child_token(&chromium.closing);
    chromium.state.send_modify(|state| match kind.as_str() {
        "Ready" => state.has_passkeys = true,
        "Cancel" => {
            if let Some(token) = state.passkey_requests.remove(&id) {
                token.cancel();
            }
        }
        _ => drop(state.passkey_requests.insert(id, withdrawn.clone())),
    });
    if !matches!(kind.as_str(), "Get" | "Create") {
        return;
    }
    tokio::spawn(async move {
        let authenticator = &chromium.computer.authenticator;
        let set = chromium.computer.secrets.set();
        let answer = match kind.as_str() {
            "Get" => Some(authenticator.sign_in(&set, &request)),
            _ => withdrawn.run_until_cancelled(authenticator.create(&set, &request)).await,
        };
        let details = match answer {
            None => return,
            Some(Ok(credential)) => json!({ "requestId": id, "responseJson": credential.to_string() }),
            Some(Err(error)) => {
                chromium.add_notice(format!("A passkey request was refused: {error}."));
                json!({ "requestId": id, "error": { "name": "NotAllowedError", "message": error.to_string() } })
            }
        };
        let expression = format!("chrome.webAuthenticationProxy.complete{kind}Request({details})");
        let _ = chromium
            .cdp
            .call(&session, "Runtime.evaluate", json!({ "expression": expression, "awaitPromise": true }))
            .await;
        chromium.state.send_modify(|state| {
            state.passkey_requests.remove(&id);
            for tab in &mut state.tabs {
                tab.activity_count += 1;
            }
        });
    });
}
