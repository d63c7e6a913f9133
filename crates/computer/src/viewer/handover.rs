//! Passes the desktop from the agent to a person and back, so that neither gets any of the other's input.

use std::time::Duration;

use anyhow::Result;
use tokio::{sync::Mutex, time::timeout};

use crate::{Computer, lease::PersonRequest};

/// How long the agent's last input may take to arrive. An app that is stuck for longer still reads that input before the
/// person's.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(4);
const CLIPBOARD_TIMEOUT: Duration = Duration::from_secs(1);
const REQUEST_FILE: &str = "request";

/// Holds what was on the clipboard when a person took control. The lock keeps one handover from overtaking another.
#[derive(Default)]
pub struct Handover(Mutex<String>);

async fn clipboard(computer: &Computer) -> Option<String> {
    timeout(CLIPBOARD_TIMEOUT, computer.desktop.connect().ok()?.read_clipboard()).await.ok()?.ok()
}

/// Gives control to the viewer `id`, whether the agent or another person has it.
pub async fn take(computer: &Computer, id: u64) -> Result<()> {
    let mut agents_clipboard = computer.handover.0.lock().await;
    if !computer.lease.people.borrow().is_claimed {
        let _ = timeout(ARRIVAL_TIMEOUT, computer.lease.claim_for_person()?).await;
        if let Some(chromium) = computer.browser.running() {
            chromium.welcome_person().await;
        }
        *agents_clipboard = clipboard(computer).await.unwrap_or_default();
    }
    computer.lease.people.send_modify(|people| people.driver = Some(id));
    Ok(())
}

/// Gives control back to the agent if the viewer `id` has it, once all that the person left behind is cleared away.
pub async fn give_back(computer: &Computer, id: u64) {
    let agents_clipboard = computer.handover.0.lock().await;
    if computer.lease.people.borrow().driver != Some(id) {
        return;
    }
    if let Ok(display) = computer.desktop.connect() {
        // The app may not yet have asked for the text of a last paste.
        let _ = display.sync_with_focused_app().await;
        if let Some(chromium) = computer.browser.running() {
            chromium.see_person_off().await;
        }
        if clipboard(computer).await.as_ref() != Some(&agents_clipboard) {
            let _ = display.write_clipboard(&agents_clipboard);
        }
        let _ = display.clear_selection().and_then(|()| display.forget_lent_keys());
    }
    computer.lease.release_from_person();
}

/// Brings back the request that was open when the computer last stopped, and keeps each later request in the home. A host
/// keeps a task's requests itself.
pub fn keep_request(computer: &Computer) -> impl Future<Output = ()> {
    let stored = computer.vault.unseal(REQUEST_FILE).ok().flatten().filter(|_| !computer.config.is_supervised);
    let mut kept: Option<PersonRequest> = stored.and_then(|bytes| serde_json::from_slice(&bytes).ok()).flatten();
    computer.lease.ask(kept.clone());
    let mut people = computer.lease.people.subscribe();
    async move {
        while let Ok(request) =
            people.wait_for(|people| people.request != kept).await.map(|people| people.request.clone())
        {
            if let Err(error) = computer.vault.seal(REQUEST_FILE, serde_json::json!(request).to_string().into()) {
                tracing::warn!("the request to the person was not saved: {error:#}");
            }
            kept = request;
        }
    }
}
