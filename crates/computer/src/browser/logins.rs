//! Saved logins: the browser's cookies and the open sites' local storage, sealed in the home under a name.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Browser, BrowserPage, RunningChromium, addresses,
    cdp::{BROWSER_SESSION, str_or_empty},
    profile,
};
use crate::{Computer, files, secrets::vault::Vault};

/// A saved login, which has the same shape as Playwright's storage state.
#[derive(Serialize, Deserialize)]
pub struct BrowserLogin {
    cookies: Vec<Value>,
    #[serde(default)]
    origins: Vec<OriginStorage>,
    #[serde(default = "now")]
    created_at: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct OriginStorage {
    origin: String,
    local_storage: Vec<Value>,
}

fn now() -> String {
    jiff::Timestamp::now().as_second().to_string()
}

fn file(name: &str) -> Result<String> {
    files::check_name(name).map(|()| format!("logins/{name}"))
}

fn site(domain: &str) -> String {
    domain.trim().trim_start_matches('.').to_lowercase()
}

pub fn store(vault: &Vault, name: &str, login: &BrowserLogin) -> Result<()> {
    vault.seal(&file(name)?, serde_json::to_vec(login)?)
}

/// Reads a saved login. Hotline's desk leaves a login in the home as plain JSON, which is sealed at its first use.
pub fn find(computer: &Computer, name: &str) -> Result<Option<BrowserLogin>> {
    let file = file(name)?;
    let plain = Path::new(".hotline/logins").join(format!("{name}.json"));
    if computer.home.has(&plain) {
        let login = serde_json::from_slice(&computer.home.read(&plain)?).ok();
        store(&computer.vault, name, &login.with_context(|| format!("{} is not a saved login", plain.display()))?)?;
        computer.home.remove(&plain)?;
    }
    Ok(computer.vault.unseal(&file)?.map(|bytes| serde_json::from_slice(&bytes)).transpose()?)
}

fn find_existing(computer: &Computer, name: &str) -> Result<BrowserLogin> {
    find(computer, name)?.with_context(|| format!("there is no saved login {name:?}; `login_list` has their names"))
}

pub fn list(computer: &Computer) -> Vec<Value> {
    let describe = |name: String| {
        let login = find(computer, &name).ok()??;
        Some(json!({ "name": name, "browser": "chromium", "created_at": login.created_at, "sites": login.sites() }))
    };
    computer.vault.names("logins").into_iter().filter_map(describe).collect()
}

pub fn delete(computer: &Computer, name: &str) -> Result<()> {
    find_existing(computer, name)?;
    computer.vault.remove(&file(name)?)
}

async fn cookies(chromium: &RunningChromium) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(
        chromium.cdp.call(BROWSER_SESSION, "Storage.getCookies", json!({})).await?["cookies"].take(),
    )?)
}

/// Sets cookies one at a time, since a single cookie that the browser refuses would fail a whole list. Returns how many
/// were accepted.
pub(super) async fn set_cookies(chromium: &RunningChromium, cookies: &[Value]) -> usize {
    let set = |cookie: &Value| {
        let mut cookie = cookie.as_object().cloned().unwrap_or_default();
        cookie.retain(|field, value| field != "expires" || value.as_f64().is_some_and(|expires| expires > 0.0));
        chromium.cdp.call(BROWSER_SESSION, "Storage.setCookies", json!({ "cookies": [cookie] }))
    };
    join_all(cookies.iter().map(set)).await.iter().flatten().count()
}

pub async fn save(computer: &Arc<Computer>, name: &str) -> Result<Value> {
    file(name)?;
    let chromium = Browser::start(computer).await?;
    let mut origins = Vec::<OriginStorage>::new();
    let tabs: Vec<_> = chromium
        .state
        .borrow()
        .tabs
        .iter()
        .filter(|tab| tab.url.starts_with("http"))
        .map(|tab| tab.id.clone())
        .collect();
    for tab in tabs {
        let stored =
            "({ origin, localStorage: Object.entries(localStorage).map(([name, value]) => ({ name, value })) })";
        // An error page has no storage.
        if let Ok(origin) = BrowserPage::of(&chromium, tab).evaluate_in_top(stored).await {
            origins.push(serde_json::from_value(origin)?);
        }
    }
    origins.retain(|origin| !origin.local_storage.is_empty());
    origins.sort_by(|a, b| a.origin.cmp(&b.origin));
    origins.dedup_by(|a, b| a.origin == b.origin);
    let login = BrowserLogin { cookies: cookies(&chromium).await?, origins, created_at: now() };
    store(&computer.vault, name, &login)?;
    Ok(json!({ "saved": true, "name": name, "sites": login.sites() }))
}

pub async fn load(computer: &Arc<Computer>, name: &str) -> Result<Value> {
    let login = find_existing(computer, name)?;
    let chromium = Browser::start(computer).await?;
    let count = set_cookies(&chromium, &login.cookies).await;
    let was_current = chromium.state.borrow().current.clone();
    for OriginStorage { origin, local_storage } in &login.origins {
        // Only a page of the site itself can write its storage.
        let blank = addresses::parse_allowed_url(computer, origin)?.join(addresses::BLANK_PATH)?;
        ensure!(blank.scheme().starts_with("http"), "the login's origin {origin:?} is not a web site");
        let page = chromium.open_tab().await?;
        let write = format!("for (const it of {}) localStorage.setItem(it.name, it.value)", json!(local_storage));
        let written = async {
            page.navigate(blank.as_str()).await?.settle(None).await;
            page.evaluate_in_top(&write).await
        };
        written.await.and(chromium.close_tab(&page.tab).await)?;
    }
    chromium.select_tab(&was_current);
    profile::seal_cookies(&chromium).await?;
    Ok(json!({ "loaded": true, "name": name, "sites": login.sites(), "cookies": count }))
}

/// Removes sites from the browser and from a saved login. With no `domains`, it removes all of that login's sites.
pub async fn forget(
    computer: &Arc<Computer>,
    name: &str,
    login: Option<BrowserLogin>,
    domains: Vec<String>,
) -> Result<Value> {
    let named: BTreeSet<_> = domains.iter().map(|domain| site(domain)).filter(|site| !site.is_empty()).collect();
    let sites = login.as_ref().filter(|_| domains.is_empty()).map_or(named, BrowserLogin::sites);
    let is_named =
        |domain: &str| sites.iter().any(|named| format!(".{}", site(domain)).ends_with(&format!(".{named}")));
    let chromium = Browser::start(computer).await?;
    let mut expired = cookies(&chromium).await?;
    expired.retain(|cookie| is_named(str_or_empty(&cookie["domain"])));
    for cookie in &mut expired {
        cookie["expires"] = 1.into();
    }
    let forgotten = set_cookies(&chromium, &expired).await;
    let mut kept = 0;
    profile::seal_cookies(&chromium).await?;
    if let Some(mut login) = login {
        let session = chromium.state.borrow().tabs.first().map(|tab| tab.session.clone()).unwrap_or_default();
        for OriginStorage { origin, .. } in login.origins.extract_if(.., |origin| is_named(&origin.host())) {
            chromium
                .cdp
                .call(
                    &session,
                    "Storage.clearDataForOrigin",
                    json!({ "origin": origin, "storageTypes": "local_storage" }),
                )
                .await?;
        }
        login.cookies.retain(|cookie| !is_named(str_or_empty(&cookie["domain"])));
        kept = login.cookies.len();
        if login.sites().is_empty() {
            computer.vault.remove(&file(name)?)?
        } else {
            store(&computer.vault, name, &login)?
        }
    }
    Ok(json!({ "name": name, "domains": sites, "forgotten": forgotten, "kept": kept }))
}

impl BrowserLogin {
    fn sites(&self) -> BTreeSet<String> {
        self.cookies
            .iter()
            .map(|cookie| site(str_or_empty(&cookie["domain"])))
            .chain(self.origins.iter().map(OriginStorage::host))
            .collect()
    }
}

impl OriginStorage {
    fn host(&self) -> String {
        url::Url::parse(&self.origin).ok().and_then(|url| url.host_str().map(site)).unwrap_or_default()
    }
}
