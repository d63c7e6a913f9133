//! The browser's profile: in use in the private folder, and sealed into the home as it changes.
//!
//! Each file is sealed by itself and an index is written last, so the home always holds one whole profile. Cookies are
//! taken through the protocol, because Chromium writes them only every 30 s and drops those of a session.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::{RunningChromium, cdp::BROWSER_SESSION, logins};
use crate::{files::SEALED_BYTES, secrets::vault::Vault};

pub const FOLDER: &str = "profile";
const INDEX: &str = "profile.index";
const COOKIES: &str = "cookies";
/// The parts of the profile that sites and the person have stored. The rest is caches, or comes back by itself.
const KEPT_FILES: [&str; 7] =
    ["Local Storage", "IndexedDB", "WebStorage", "File System", "Preferences", "Bookmarks", "History"];
const COOKIE_DELAY: Duration = Duration::from_millis(500);
const FILE_DELAY: Duration = Duration::from_secs(5);

type FileStamps = BTreeMap<PathBuf, (SystemTime, u64)>;

#[derive(Default)]
pub struct BrowserProfile {
    /// Each file's sealed name.
    index: BTreeMap<PathBuf, String>,
    stamps: FileStamps,
    cookies: Value,
}

fn stamps(folder: &Path) -> FileStamps {
    let entries = KEPT_FILES.iter().flat_map(|name| WalkDir::new(folder.join(name))).flatten();
    let stamp = |entry: walkdir::DirEntry| {
        let metadata =
            entry.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() <= SEALED_BYTES as u64)?;
        Some((entry.path().strip_prefix(folder).ok()?.into(), (metadata.modified().ok()?, metadata.len())))
    };
    entries.filter_map(stamp).collect()
}

impl BrowserProfile {
    pub fn make_ready(&mut self, vault: &Vault) -> Result<()> {
        let root = vault.private.join(FOLDER);
        let folder = vault.private.join(FOLDER).join("Default");
        if !root.exists()
            && let Err(error) = self.unseal(vault, &folder)
        {
            tracing::warn!("the browser starts with a new profile: {error:#}");
            let _ = fs::remove_dir_all(&root);
            *self = Self::default();
        }
        fs::create_dir_all(&folder)?;
        // The last run is gone, whatever its lock files say, and the sealed cookies are newer than the profile's own.
        for left in
            ["SingletonLock", "SingletonSocket", "SingletonCookie", "Default/Cookies", "Default/Cookies-journal"]
        {
            let _ = fs::remove_file(root.join(left));
        }
        // The system's Open and Save dialogs would reach the profile.
        fs::write(root.join("Local State"), json!({ "select_file_dialogs": { "allowed": false } }).to_string())?;
        let path = folder.join("Preferences");
        let stored = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut preferences = stored.filter(Value::is_object).unwrap_or(json!({}));
        // The browser must not keep, offer or show a password that was typed for the agent.
        preferences["credentials_enable_service"] = false.into();
        preferences["autofill"] = json!({ "profile_enabled": false, "credit_card_enabled": false });
        // The print preview would block the page until someone closed it.
        preferences["printing"] = json!({ "enabled": false });
        preferences["download_bubble"] = json!({ "partial_view_enabled": false });
        preferences["profile"]["password_manager_leak_detection"] = false.into();
        preferences["profile"]["exit_type"] = "Normal".into();
        Ok(fs::write(path, preferences.to_string())?)
    }

    fn unseal(&mut self, vault: &Vault, folder: &Path) -> Result<()> {
        self.index = vault.unseal(INDEX)?.map_or(Ok(BTreeMap::new()), |bytes| serde_json::from_slice(&bytes))?;
        for (path, name) in &self.index {
            let path = folder.join(path);
            let bytes = vault.unseal(name)?;
            ensure!(bytes.is_some(), "its file {name} is missing");
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(path, bytes.unwrap_or_default())?;
        }
        self.stamps = stamps(folder);
        Ok(())
    }

    /// Seals the files that have changed. Returns false if the browser wrote meanwhile, so that the files may not
    /// belong together.
    fn seal(&mut self, vault: &Vault) -> Result<bool> {
        let folder = vault.private.join(FOLDER).join("Default");
        let before = stamps(&folder);
        let mut index = BTreeMap::new();
        if before == self.stamps {
            return Ok(true);
        }
        for (path, stamp) in &before {
            let name = match self.index.get(path).filter(|_| self.stamps.get(path) == Some(stamp)) {
                Some(name) => name.clone(),
                None => {
                    let name = format!("{FOLDER}/{:016x}", rand::random::<u64>());
                    let Ok(bytes) = fs::read(folder.join(path)) else { continue };
                    vault.seal(&name, bytes).map(|()| name)?
                }
            };
            index.insert(path.clone(), name);
        }
        let is_whole = stamps(&folder) == before;
        if is_whole {
            vault.seal(INDEX, serde_json::to_vec(&index)?)?;
            self.index = index;
            self.stamps = before;
        }
        let used: std::collections::HashSet<_> = self.index.values().collect();
        let names = vault.names(FOLDER).into_iter().map(|name| format!("{FOLDER}/{name}"));
        for name in names.filter(|name| !used.contains(name)) {
            vault.remove(&name)?;
        }
        Ok(is_whole)
    }
}

async fn with_profile<T: Send + 'static>(
    chromium: &RunningChromium,
    work: impl FnOnce(&mut BrowserProfile, &Vault) -> Result<T> + Send + 'static,
) -> Result<T> {
    let computer = chromium.computer.clone();
    let work = move || work(&mut computer.browser.profile.lock().expect("no panic under the lock"), &computer.vault);
    tokio::task::spawn_blocking(work)
        .await?
        .inspect_err(|error| tracing::warn!("the browser's profile was not saved: {error:#}"))
}

/// Seals the profile's files. Returns false if that has to be tried again.
pub async fn seal_files(chromium: &RunningChromium) -> bool {
    with_profile(chromium, BrowserProfile::seal).await.unwrap_or(true)
}

pub async fn seal_cookies(chromium: &RunningChromium) -> Result<()> {
    ensure!(chromium.state.borrow().is_set_up, "the browser is starting");
    let cookies = chromium.cdp.call(BROWSER_SESSION, "Storage.getCookies", json!({})).await?["cookies"].take();
    with_profile(chromium, |profile, vault| {
        if profile.cookies != cookies {
            vault.seal(COOKIES, cookies.to_string().into())?;
            profile.cookies = cookies;
        }
        Ok(())
    })
    .await
}

pub async fn unseal_cookies(chromium: &RunningChromium) -> Result<()> {
    let sealed =
        chromium.computer.vault.unseal(COOKIES).inspect_err(|error| tracing::warn!("{error:#}")).ok().flatten();
    let cookies: Vec<Value> = sealed.map_or(Ok(Vec::new()), |bytes| serde_json::from_slice(&bytes))?;
    logins::set_cookies(chromium, &cookies).await;
    Ok(())
}

/// Seals the profile a moment after anything happens on the screen or in a page, and is idle otherwise.
pub async fn keep_sealed(chromium: Arc<RunningChromium>) {
    let after_changes = async |least: Duration, is_cookies: bool| {
        let mut pages = chromium.state.subscribe();
        let mut screen = chromium.computer.desktop.watch();
        let mut delay = least;
        loop {
            tokio::time::sleep(delay).await;
            let started = Instant::now();
            let is_done = if is_cookies { seal_cookies(&chromium).await.is_ok() } else { seal_files(&chromium).await };
            // A large profile is sealed less often, so that sealing never takes more than a twentieth of the time.
            delay = least.max(started.elapsed() * 20);
            if is_done {
                tokio::select! { _ = pages.changed() => {}, _ = screen.changed() => {} }
            }
        }
    };
    tokio::join!(after_changes(COOKIE_DELAY, true), after_changes(FILE_DELAY, false));
}
