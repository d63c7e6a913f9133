//! The computers that the owner starts by name, as the home records them.

use std::{
    collections::BTreeSet,
    fs::{File, TryLockError},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tieline_core::{Name, Refusal, text::without_bom};

use super::{ComputerClient, engine::ContainerEngine};
use crate::{layout::Layout, policy::Policy};

pub struct NamedComputer {
    pub name: Name,
    pub folder: PathBuf,
}

/// What was started, kept beside the computer's token.
#[derive(Serialize, Deserialize)]
pub struct StartRecord {
    pub url: String,
    pub runs: RunsAs,
    /// The options of `computer up` that start it in the same way, quoted for a shell.
    #[serde(default)]
    pub options: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunsAs {
    Native { pid: u32 },
    Container { engine: ContainerEngine, name: String },
}

impl NamedComputer {
    pub fn named(layout: &Layout, name: &Name) -> Self {
        Self { name: name.clone(), folder: layout.home().join("computers").join(name.as_str()) }
    }

    /// Returns every computer that was ever started, by name.
    pub fn all(layout: &Layout) -> Vec<(Self, StartRecord)> {
        let folders = std::fs::read_dir(layout.home().join("computers")).into_iter().flatten().flatten();
        let names: BTreeSet<_> = folders.map(|entry| Name::nearest(&entry.file_name().to_string_lossy())).collect();
        let computers = names.iter().map(|name| Self::named(layout, name));
        computers.filter_map(|computer| computer.started().ok().map(|started| (computer, started))).collect()
    }

    pub fn token_file(&self) -> PathBuf {
        self.folder.join("token")
    }

    pub fn record(&self) -> PathBuf {
        self.folder.join("started.json")
    }

    /// A native computer has this file open and locked for as long as it lives, so the lock says whether its pid is
    /// still its own.
    pub fn log_file(&self) -> PathBuf {
        self.folder.join("log")
    }

    pub fn started(&self) -> Result<StartRecord> {
        let text = std::fs::read_to_string(self.record()).ok();
        Ok(serde_json::from_str(
            &text.with_context(|| format!("there is no computer named {}; see `tieline computer list`", self.name))?,
        )?)
    }

    /// Removes the computer's token, its record and, if it ran with no container, its home.
    pub async fn remove_files(&self) -> Result<()> {
        crate::layout::remove_folder(&self.folder).await
    }

    pub fn how_to_start(&self, started: &StartRecord) -> String {
        format!("{0} is not running; start it with `tieline computer up {0}{1}`", self.name, started.options)
    }

    pub async fn is_running(&self, started: &StartRecord) -> bool {
        match &started.runs {
            RunsAs::Native { .. } => File::open(self.log_file())
                .is_ok_and(|log| matches!(log.try_lock_shared(), Err(TryLockError::WouldBlock))),
            RunsAs::Container { engine, name } => engine.is_running(name).await == Some(true),
        }
    }
}

/// Returns a client for the computer of that name, or the only one, among those that the owner shares with apps.
pub(crate) async fn shared(layout: &Layout, policy: &Policy, wanted: Option<Name>) -> Result<ComputerClient> {
    let all: Vec<_> = policy.computers.iter().filter(|(_, sharing)| sharing.shared).map(|(name, _)| name).collect();
    let name = match (&wanted, &all[..]) {
        (Some(name), _) if all.contains(&name) => name,
        (None, [only]) => only,
        (_, []) => bail!(
            Refusal::forbidden("no computer is shared with apps, and no `task` that has one is named")
                .with_command("share one", "tieline computer share")
        ),
        _ => bail!(Refusal::invalid(format!(
            "say which computer, with `task` or `computer`. Shared: {}",
            all.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(", ")
        ))),
    };
    let computer = NamedComputer::named(layout, name);
    let started = computer.started()?;
    // A stopped computer's old port may by now be another program's, which would get the token.
    if !computer.is_running(&started).await {
        bail!(
            Refusal::conflict(format!("{name} is not running"))
                .with_command("start it", format!("tieline computer up {name}"))
        );
    }
    let token = std::fs::read_to_string(computer.token_file())?;
    ComputerClient::new(started.url, without_bom(&token).trim().into(), PathBuf::new())
}
