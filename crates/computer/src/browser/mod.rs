//! The visible Chromium. It starts at the first call that needs it, and again after it was closed or crashed.

mod act;
mod addresses;
mod cdp;
mod downloads;
mod drag;
mod events;
mod launch;
pub mod lines;
pub mod logins;
mod page;
mod person;
mod picture;
mod pointer;
mod profile;
mod read;
mod state;
mod survey;
mod tabs;
mod webauthn;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

pub use self::{
    addresses::parse_allowed_url,
    drag::DragEnd,
    page::{BrowserPage, PageBlocked},
    pointer::{MouseButton, PagePoint, Spot, Words},
    read::{ReadingPurpose, parse_reference},
};
use self::{
    cdp::{BROWSER_SESSION, CdpClient},
    state::BrowserState,
};
use crate::Computer;

#[derive(Default)]
pub struct Browser {
    chromium: Mutex<Option<Arc<RunningChromium>>>,
    starting: tokio::sync::Mutex<()>,
    /// Whoever acts in a page holds this lock.
    pub action_lock: tokio::sync::Mutex<()>,
    /// The refs outlast one run of the browser, so that no number is used twice.
    references: tokio::sync::Mutex<read::ElementReferences>,
    profile: Mutex<profile::BrowserProfile>,
}

/// One run of the browser.
pub struct RunningChromium {
    computer: Arc<Computer>,
    cdp: CdpClient,
    state: watch::Sender<BrowserState>,
    /// This token is cancelled to end the browser, and when the browser ends by itself.
    closing: CancellationToken,
    /// This token is cancelled once the browser's processes are gone and its profile is sealed.
    gone: CancellationToken,
}

impl Browser {
    fn last(&self) -> Option<Arc<RunningChromium>> {
        self.chromium.lock().expect("no panic under the lock").clone()
    }

    pub fn running(&self) -> Option<Arc<RunningChromium>> {
        self.last().filter(|chromium| !chromium.closing.is_cancelled())
    }

    pub async fn start(computer: &Arc<Computer>) -> Result<Arc<RunningChromium>> {
        let browser = &computer.browser;
        let _starting = computer.browser.starting.lock().await;
        let mut is_restart = false;
        if let Some(chromium) = browser.last() {
            // The browser may be frozen, or may have died too recently for anyone to have noticed.
            let answer =
                timeout(Duration::from_secs(5), chromium.cdp.call(BROWSER_SESSION, "Browser.getVersion", json!({})));
            if answer.await.is_ok_and(|answer| answer.is_ok()) && !chromium.state.borrow().tabs.is_empty() {
                return Ok(chromium);
            }
            chromium.stop().await;
            is_restart = true;
        }
        let chromium = launch::launch(computer).await.context("the browser did not start")?;
        if is_restart {
            chromium
                .add_notice("The browser had closed, and was started again. Earlier tabs and refs are gone.".into());
        }
        Ok(browser.chromium.lock().expect("no panic under the lock").insert(chromium).clone())
    }

    pub async fn stop(&self) {
        if let Some(chromium) = self.last() {
            chromium.stop().await;
        }
    }

    /// Makes a stopped browser start from what is sealed in the home, and not from the profile that it last used.
    pub fn forget_profile(&self, vault: &crate::secrets::vault::Vault) {
        let mut profile = self.profile.lock().expect("no panic under the lock");
        let _ = std::fs::remove_dir_all(vault.private.join(profile::FOLDER));
        *profile = profile::BrowserProfile::default();
    }

    /// Returns the open web pages, newest first.
    pub async fn pages(&self) -> Vec<Value> {
        let Some(chromium) = self.running() else { return Vec::new() };
        chromium.refresh_titles().await;
        let describe = |tab: &state::BrowserTab| {
            let url = url::Url::parse(&tab.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
            let origin = url.origin().ascii_serialization();
            let mut page = json!({ "origin": origin, "url": tab.url, "title": tab.title, "openedAt": tab.opened_at });
            chromium.computer.secrets.redactor().value(&mut page);
            Some(page)
        };
        chromium.state.borrow().tabs.iter().rev().filter_map(describe).collect()
    }
}

impl RunningChromium {
    /// Stops the browser. If it still answers, it first gets to write its unsaved data.
    async fn stop(&self) {
        let close_gracefully = async {
            if profile::seal_cookies(self).await.is_ok() {
                self.cdp.send(BROWSER_SESSION, "Browser.close", json!({}));
                self.closing.cancelled().await;
            }
        };
        let _ = timeout(Duration::from_secs(3), close_gracefully).await;
        self.closing.cancel();
        self.gone.cancelled().await;
    }

    /// Adds a line to the next result.
    pub fn add_notice(&self, notice: String) {
        self.state.send_modify(|state| state.add_notice(notice));
    }

    pub fn take_notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        self.state.send_if_modified(|state| {
            notices = std::mem::take(&mut state.notices);
            false
        });
        notices
    }

    /// Waits until `holds` is true of the state, and returns whether that happened in time.
    async fn wait_until(&self, max_wait: Duration, holds: impl FnMut(&BrowserState) -> bool) -> bool {
        let mut changes = self.state.subscribe();
        let waited = timeout(max_wait, async { changes.wait_for(holds).await.is_ok() });
        self.closing.run_until_cancelled(waited).await.is_some_and(|waited| waited == Ok(true))
    }
}
