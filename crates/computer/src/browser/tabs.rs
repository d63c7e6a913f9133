//! Tabs, and moving one from page to page.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tokio::time::timeout;

use super::{
    BrowserPage, RunningChromium,
    cdp::{BROWSER_SESSION, str_or_empty},
    lines,
    page::{PageBlocked, SERVER_TIMEOUT},
    state::{BrowserState, BrowserTab},
};

const TAB_TIMEOUT: Duration = Duration::from_secs(10);
const TAB_TRIES: usize = 3;
const PHONE_SIZE: [u16; 2] = [390, 720];
/// How long a page that is about to be left may take to show that it is alive.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

impl RunningChromium {
    pub fn current(self: &Arc<Self>) -> BrowserPage {
        BrowserPage::of(self, self.state.borrow().current.clone())
    }

    /// Asks for the tabs' titles, because the browser reports a new title only when asked.
    pub(super) async fn refresh_titles(&self) {
        let Ok(Ok(targets)) =
            timeout(PROBE_TIMEOUT, self.cdp.call(BROWSER_SESSION, "Target.getTargets", json!({}))).await
        else {
            return;
        };
        self.state.send_if_modified(|state| {
            for target_info in targets["targetInfos"].as_array().into_iter().flatten() {
                if let Some(tab) = state.tab_mut(str_or_empty(&target_info["targetId"])) {
                    tab.title = str_or_empty(&target_info["title"]).into();
                }
            }
            false
        });
    }

    pub async fn list_tabs(&self) -> String {
        self.refresh_titles().await;
        let state = self.state.borrow();
        let redactor = self.computer.secrets.redactor();
        let line = |(index, tab): (usize, &BrowserTab)| {
            let mut description = format!("{} {}", json!(tab.title), tab.url);
            redactor.text(&mut description);
            format!("{index} {}{}", lines::short(&description), if tab.id == state.current { " (current)" } else { "" })
        };
        state.tabs.iter().enumerate().map(line).collect::<Vec<_>>().join("\n")
    }

    /// Returns the name that the agent was last shown for an element.
    pub fn element_name(&self, reference: &str) -> Option<String> {
        let number = super::parse_reference(reference).ok()?;
        let state = self.state.borrow();
        let lines = &state.tab(&state.current)?.seen.as_ref()?.lines;
        lines.iter().find(|line| line.reference == number && !line.name.is_empty()).map(|line| line.name.clone())
    }

    pub fn tab_at(&self, index: usize) -> Result<String> {
        let tabs = &self.state.borrow().tabs;
        Ok(tabs
            .get(index)
            .with_context(|| format!("there is no tab {index}; the {} open ones count from 0", tabs.len()))?
            .id
            .clone())
    }

    pub fn select_tab(&self, id: &str) {
        self.cdp.send(BROWSER_SESSION, "Target.activateTarget", json!({ "targetId": id }));
        self.state.send_modify(|state| state.current = id.into());
    }

    /// Opens an empty tab. A new tab may be given a spare process that is dying. The tab's set-up is lost with that
    /// process and a reload does not bring it back, so such a tab is replaced by another.
    pub async fn open_tab(self: &Arc<Self>) -> Result<BrowserPage> {
        let was_current = self.state.borrow().current.clone();
        for _ in 0..TAB_TRIES {
            let made = self.cdp.call(BROWSER_SESSION, "Target.createTarget", json!({ "url": "about:blank" })).await?;
            let id = str_or_empty(&made["targetId"]);
            let is_ready = |state: &BrowserState| {
                state.documents.contains_key(id) && state.tab(id).is_some_and(|tab| !tab.is_blocked())
            };
            self.wait_until(TAB_TIMEOUT, |state| is_ready(state) || state.tab(id).is_none_or(|tab| tab.has_crashed))
                .await;
            if is_ready(&self.state.borrow()) {
                return Ok(BrowserPage::of(self, id.into()));
            }
            ensure!(self.state.borrow().tab(id).is_some(), "no tab was opened; close some");
            self.remove_tab(id).await?;
            if self.state.borrow().tab(&was_current).is_some() {
                self.select_tab(&was_current);
            }
        }
        bail!("the new tab does not answer; try again")
    }

    /// Closes a tab. The last tab is replaced by an empty tab, so that the browser stays open.
    pub async fn close_tab(self: &Arc<Self>, id: &str) -> Result<()> {
        if self.state.borrow().tabs.len() == 1 {
            self.open_tab().await?;
        }
        self.remove_tab(id).await
    }

    async fn remove_tab(&self, id: &str) -> Result<()> {
        self.cdp.call(BROWSER_SESSION, "Target.closeTarget", json!({ "targetId": id })).await?;
        ensure!(self.wait_until(TAB_TIMEOUT, |state| state.tab(id).is_none()).await, "the tab did not close");
        Ok(())
    }
}

/// Returns what Chrome on Android says of itself, for a `product` such as "Chrome/156.0.8078.159".
fn phone_user_agent(product: &str) -> serde_json::Value {
    let major = product.split(['/', '.']).nth(1).unwrap_or_default();
    let text = format!(
        "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{major}.0.0.0 Mobile \
         Safari/537.36"
    );
    let hints =
        json!({ "platform": "Android", "platformVersion": "10", "architecture": "", "model": "K", "mobile": true });
    json!({ "userAgent": text, "platform": "Linux armv81", "userAgentMetadata": hints })
}

impl BrowserPage {
    /// Lays the tab out at `size`, or at its window's size for `None`. A phone also has touch and a phone's user agent.
    pub async fn resize(&self, size: Option<[u16; 2]>, is_phone: bool) -> Result<()> {
        let fits = |side: &u16| (100..=4000).contains(side);
        ensure!(size.iter().flatten().all(fits), "each side of `size` is from 100 to 4000");
        let session = self.session()?;
        let size = size.or(is_phone.then_some(PHONE_SIZE));
        let [width, height] = size.unwrap_or_default();
        let density = if is_phone { 2 } else { 0 };
        let metrics = json!({ "width": width, "height": height, "deviceScaleFactor": density, "mobile": is_phone });
        let method =
            if size.is_some() { "Emulation.setDeviceMetricsOverride" } else { "Emulation.clearDeviceMetricsOverride" };
        self.call(&session, method, metrics).await?;
        if self.with_tab(|tab| tab.is_phone)? == is_phone {
            return Ok(());
        }
        let version = self.chromium.cdp.call(BROWSER_SESSION, "Browser.getVersion", json!({})).await?;
        let agent =
            if is_phone { phone_user_agent(str_or_empty(&version["product"])) } else { json!({ "userAgent": "" }) };
        self.call(&session, "Emulation.setUserAgentOverride", agent).await?;
        self.call(&session, "Emulation.setTouchEmulationEnabled", json!({ "enabled": is_phone, "maxTouchPoints": 5 }))
            .await?;
        self.change_tab(|tab| tab.is_phone = is_phone);
        if self.with_tab(|tab| tab.url.starts_with("http"))? {
            self.chromium
                .add_notice("Some pages look for a phone only as they load; `reload` if this one does.".into());
        }
        Ok(())
    }

    /// Returns this page if it can be left. A tab that is stuck or has crashed is replaced by a new tab.
    async fn replace_if_stuck(&self) -> Result<Self> {
        let session = self.session()?;
        if self.with_tab(|tab| tab.dialog.is_some())? {
            self.answer_dialog(false, None).await?;
        }
        let probe = self.call(&session, "Runtime.evaluate", json!({ "expression": "0" }));
        let is_alive = match timeout(PROBE_TIMEOUT, probe).await {
            Ok(Err(error)) if error.is::<PageBlocked>() => {
                self.with_tab(|tab| tab.dialog.is_none() && !tab.has_crashed)?
            }
            outcome => outcome.is_ok(),
        };
        if is_alive {
            return Ok(self.clone());
        }
        let address = self.with_tab(BrowserTab::address)?;
        let page = self.chromium.open_tab().await?;
        page.change_tab(|tab| tab.inherited_url = Some(address));
        self.chromium.close_tab(&self.tab).await?;
        self.chromium.add_notice("The last page was stuck or had crashed, so its tab was replaced.".into());
        Ok(page)
    }

    /// Opens `url`, and returns the tab that was used once the server has answered.
    pub async fn navigate(&self, url: &str) -> Result<Self> {
        let page = self.replace_if_stuck().await?;
        self.gate.check().context("the page was not opened")?;
        let chromium = &page.chromium;
        let session = page.session()?;
        // Without this call the address bar keeps the focus, and gets what a person types next.
        chromium.cdp.send(&session, "Page.bringToFront", json!({}));
        let asks =
            chromium.wait_until(SERVER_TIMEOUT, |state| state.tab(&page.tab).is_none_or(|tab| tab.dialog.is_some()));
        let answer = tokio::select! {
            answer = chromium.cdp.call(&session, "Page.navigate", json!({ "url": url })) => answer?,
            is_asking = asks => {
                if !is_asking {
                    chromium.cdp.send(&session, "Page.stopLoading", json!({}));
                    bail!("the server did not answer within {SERVER_TIMEOUT:?}");
                }
                json!({})
            }
        };
        match answer["errorText"].as_str() {
            Some(_) if answer["isDownload"] == true => page.change_tab(|tab| tab.expected_url = Some(url.into())),
            None | Some("" | "net::ERR_ABORTED" | "net::ERR_HTTP_RESPONSE_CODE_FAILURE") => {}
            Some("net::ERR_INVALID_AUTH_CREDENTIALS") => {
                bail!("{url} asks for an HTTP password; put it in the address, as http://user:password@host")
            }
            Some(problem) => bail!("{url} did not load: {problem}"),
        }
        Ok(page)
    }

    /// Goes back or forward by `steps`. Zero steps reloads the page.
    pub async fn go_through_history(&self, steps: i64) -> Result<Self> {
        ensure!(
            steps != 0 || !self.with_tab(|tab| tab.was_posted && tab.status.is_some())?,
            "this page is the answer to a form, and reloading would send the form again; use `navigate`, or `eval` \
             location.reload() if that is meant"
        );
        let url = self.with_tab(BrowserTab::address)?;
        let page = self.replace_if_stuck().await?;
        if page.tab != self.tab || page.with_tab(|tab| tab.inherited_url.is_some())? {
            ensure!(steps == 0, "its history went with it; use `navigate`");
            return page.navigate(&url).await;
        }
        let cdp = &self.chromium.cdp;
        let session = self.session()?;
        let history = cdp.call(&session, "Page.getNavigationHistory", json!({})).await?;
        let entry = usize::try_from(history["currentIndex"].as_i64().unwrap_or(0) + steps)
            .map(|index| &history["entries"][index]);
        let entry = entry.ok().filter(|entry| entry.is_object()).context("there is no page to go to that way")?;
        self.change_tab(|tab| tab.expected_url = Some(str_or_empty(&entry["url"]).into()));
        match steps {
            0 => cdp.send(&session, "Page.reload", json!({})),
            _ => cdp.send(&session, "Page.navigateToHistoryEntry", json!({ "entryId": entry["id"] })),
        }
        Ok(page)
    }

    pub async fn answer_dialog(&self, accept: bool, text: Option<&str>) -> Result<()> {
        let (dialog, run) = self.with_tab(|tab| (tab.dialog.clone(), tab.dialog_streak))?;
        ensure!(dialog.is_some(), "no dialog is open");
        let mut answer = json!({ "accept": accept });
        if let Some(text) = text {
            answer["promptText"] = text.into();
        }
        self.chromium.cdp.call(&self.session()?, "Page.handleJavaScriptDialog", answer).await?;
        self.chromium
            .wait_until(PROBE_TIMEOUT, |state| state.tab(&self.tab).is_none_or(|tab| tab.dialog_streak != run))
            .await;
        Ok(())
    }
}
