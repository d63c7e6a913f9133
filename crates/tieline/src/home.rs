//! tieline's home: the one folder that holds its settings, tokens and data.

use std::{
    ffi::OsString,
    fs::{File, TryLockError},
    io::Write,
    path::{Path, PathBuf},
    sync::{Mutex, Once},
};

use anyhow::{Context, Result, bail, ensure};
use etcetera::BaseStrategy;
use secrecy::{ExposeSecret, SecretString};
use tieline_host::{Host, Layout, os};
use tieline_hub::Hub;
use tieline_store::{DatabaseLocation, HubStore};

use crate::terminal;

pub const OWNER_TOKEN: &str = "owner.token";
pub const MAILBOX_TOKEN: &str = "token";
pub const APP_TOKEN: &str = "app.token";
pub const MACHINE_TOKEN: &str = "machine.token";
const SQLITE_FILE: &str = "data/hub.db";
const POSTGRES_MARKER_FILE: &str = "data/on-postgres";

/// The stores that this process has opened on PostgreSQL, where wake-ups are sent after their commit.
static POSTGRES_STORES: Mutex<Vec<HubStore>> = Mutex::new(Vec::new());

/// Sends the pending wake-ups before the process ends. Otherwise the replicas might hear of its last change only when
/// they next look by themselves.
pub async fn flush_stores() {
    let stores = std::mem::take(&mut *POSTGRES_STORES.lock().expect("no panic under the lock"));
    for store in stores {
        store.flush().await;
    }
}

#[derive(Clone)]
pub struct TielineHome {
    pub path: PathBuf,
}

/// Reads `TIELINE_NAME`, or else `DOTLINE_NAME`. An empty value counts as none.
pub fn variable(name: &str) -> Option<OsString> {
    ["TIELINE", "DOTLINE"]
        .iter()
        .filter_map(|prefix| std::env::var_os(format!("{prefix}_{name}")))
        .find(|value| !value.is_empty())
}

pub fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

pub fn host_name() -> tieline_core::Name {
    tieline_core::Name::nearest(gethostname::gethostname().to_string_lossy().split('.').next().unwrap_or_default())
}

fn folders() -> Result<impl BaseStrategy> {
    etcetera::choose_base_strategy().context("there is no home folder; set TIELINE_HOME")
}

/// Where dotline keeps its home.
pub fn dotline_default() -> Result<PathBuf> {
    Ok(folders()?.config_dir().join("dotline"))
}

/// Both of the program's names use whichever home either has set up, so that a hook and a command agree.
fn default_path() -> Result<PathBuf> {
    let ours = folders()?.data_dir().join("tieline");
    let dotlines = dotline_default()?;
    let is_dotlines =
        !ours.join(MAILBOX_TOKEN).exists() && (crate::program() == "dotline" || dotlines.join("data").exists());
    Ok(if is_dotlines { dotlines } else { ours })
}

impl TielineHome {
    pub fn find() -> Result<Self> {
        // An old hook may still name dotline's home after it was imported, and must not start a second mailbox there.
        let has_moved = |old: &PathBuf| {
            !is_set("TIELINE_HOME")
                && !old.join("data").exists()
                && default_path().is_ok_and(|path| Self { path }.has_imported(old))
        };
        let named = variable("HOME").map(PathBuf::from).filter(|path| !has_moved(path));
        let path = std::path::absolute(named.map_or_else(default_path, Ok)?)?;
        ensure!(path.to_str().is_some(), "the path {} is not UTF-8; set TIELINE_HOME to another", path.display());
        Ok(Self { path })
    }

    pub fn create(&self) -> Result<()> {
        for folder in ["data", "run"].map(|name| self.path.join(name)) {
            os::private_folder(&folder).with_context(|| {
                format!("cannot make {}; fix that, or set TIELINE_HOME to another folder", folder.display())
            })?;
        }
        Ok(())
    }

    pub fn layout(&self) -> Layout {
        Layout::new(&self.path)
    }

    pub async fn host(&self) -> Result<Host> {
        self.create()?;
        Host::open(self.layout()).await
    }

    pub fn sqlite(&self) -> DatabaseLocation {
        DatabaseLocation::Sqlite(self.path.join(SQLITE_FILE))
    }

    /// Returns the hub's database: the database that the environment names, or else the home's own.
    pub fn database(&self) -> Result<DatabaseLocation> {
        if let Some(url) = variable("DATABASE_URL") {
            return url.to_string_lossy().parse().context("fix TIELINE_DATABASE_URL");
        }
        let mark = self.path.join(POSTGRES_MARKER_FILE);
        if mark.exists() {
            let advice = format!(
                "this home's hub is on PostgreSQL, and TIELINE_DATABASE_URL is not set. Set it, or delete {} to go back to SQLite",
                mark.display()
            );
            ensure!(self.path.join(SQLITE_FILE).exists(), advice);
            static WARNED: Once = Once::new();
            WARNED.call_once(|| terminal::note(&format!("Warning: this uses the old SQLite file, but {advice}.")));
        }
        Ok(self.sqlite())
    }

    /// Marks the home as being on PostgreSQL, so that a shell without the database's address is not quietly given
    /// another hub. The address may hold a password, and is not kept.
    pub fn mark_on_postgres(&self) -> Result<()> {
        write_private(&self.path.join(POSTGRES_MARKER_FILE), "").map(drop)
    }

    pub async fn hub_store(&self, location: &DatabaseLocation) -> Result<HubStore> {
        self.create()?;
        let store = HubStore::open(location).await.with_context(|| format!("cannot open {location}"))?;
        POSTGRES_STORES.lock().expect("no panic under the lock").extend(store.is_shared().then(|| store.clone()));
        Ok(store)
    }

    /// Opens a hub that serves nothing, for running operations on the home's database.
    pub async fn offline_hub(&self) -> Result<Hub> {
        let config = crate::config::ConfigFile::load(self)?;
        let hub = Hub::open(self.hub_store(&self.database()?).await?, config.hub_settings(self)?).await?;
        hub.set_local_origin(&format!("http://127.0.0.1:{}", config.port()));
        Ok(hub)
    }

    /// The file that names the dotline home that was last imported. Its modification time is the time of that import.
    pub fn import_record(&self) -> PathBuf {
        self.path.join("data/imported-from")
    }

    pub fn has_imported(&self, dir: &Path) -> bool {
        let recorded = std::fs::read_to_string(self.import_record());
        recorded.is_ok_and(|earlier| dir.canonicalize().is_ok_and(|dir| dir == Path::new(&earlier)))
    }

    pub fn channels(&self) -> PathBuf {
        self.path.join("run/channels")
    }

    /// Waits until no other process is doing `what`, and holds the lock for as long as the returned file is open.
    pub async fn wait_for_lock(&self, what: &str) -> Result<File> {
        Ok(tieline_host::lock(self.path.join(format!("run/{what}.lock"))).await?)
    }

    /// Claims the running of the home's `hub` or `host`, for as long as the returned file is open.
    pub fn claim(&self, part: &str) -> Result<File> {
        if part == "host" {
            os::can_host()?;
        }
        self.create()?;
        let path = self.path.join("run").join(format!("{part}.lock"));
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        if !os::try_claim(&file).with_context(|| format!("cannot lock {}", path.display()))? {
            let process = std::io::read_to_string(file).map(|pid| format!(" (process {pid})")).unwrap_or_default();
            let at_url = self.running_hub().map(|url| format!(", at {url}")).unwrap_or_default();
            bail!(
                "tieline is already running on the home {}{process}{at_url}. Use that one, stop it first, or set \
                 TIELINE_HOME to another folder",
                self.path.display()
            );
        }
        // The process id is only for the message above, so a full disk is no reason to stop.
        let _ = file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()));
        Ok(file)
    }

    /// Whether a host has ever run on this home.
    pub fn has_hosted(&self) -> bool {
        self.path.join("run/host.lock").exists()
    }

    /// Tells this home's commands where its hub is, for as long as the returned file is open.
    pub fn publish_hub(&self, url: &str) -> Result<File> {
        write_private(&self.path.join("run/hub.url"), url)?;
        // The lock is on a file of its own, because on Windows a locked file cannot be read.
        let file = write_private(&self.path.join("run/hub.up"), "")?;
        file.lock()?;
        Ok(file)
    }

    /// Returns the address of the hub that runs on this home. It goes by the lock, because an address left by a crash
    /// may by now be another program's, and would get our token.
    pub fn running_hub(&self) -> Option<String> {
        let file = File::open(self.path.join("run/hub.up")).ok()?;
        matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)).then_some(())?;
        std::fs::read_to_string(self.path.join("run/hub.url")).ok()
    }

    /// Returns the token that a command signs in with: the token that the environment names, or else the home's
    /// `default`.
    pub fn token(&self, default: &str) -> Result<SecretString> {
        let path = variable("TOKEN_FILE").map_or_else(|| self.path.join(default), PathBuf::from);
        ensure!(
            path.exists(),
            "there is no token at {}; run `tieline init` or `tieline up`, or set TIELINE_TOKEN_FILE to a file that holds one",
            path.display()
        );
        read_token(&path)
    }
}

pub fn read_token(path: &Path) -> Result<SecretString> {
    let text = terminal::read_file(path)?;
    let token = text.trim();
    ensure!(
        token.len() >= 16 && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{} does not hold a token: one word of at least 16 characters. Put one there, or delete it to get a new one",
        path.display()
    );
    Ok(token.into())
}

pub fn write_token(path: &Path, token: &SecretString) -> Result<()> {
    write_private(path, &format!("{}\n", token.expose_secret())).map(drop)
}

/// Replaces a file in one step, with a file that only the user can read.
pub fn write_private(path: &Path, text: &str) -> Result<File> {
    tieline_host::replace_file(path, text.as_bytes()).with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_child_with_a_copy_of_the_lock_file_does_not_keep_the_claim() {
        let folder = tempfile::tempdir().unwrap();
        let home = super::TielineHome { path: folder.path().into() };
        let mut child =
            std::process::Command::new("sleep").arg("600").stdin(home.claim("host").unwrap()).spawn().unwrap();
        let again = home.claim("host");
        child.kill().and_then(|()| child.wait()).unwrap();
        again.unwrap();
    }
}
