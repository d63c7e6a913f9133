//! Finds the hub that this machine takes work from, for a command that runs beside the host or without one.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use tieline_core::Scope;
use tieline_hub::tasks::{GetPresence, PresenceStatus};

use crate::{
    client::Client,
    home::{self, Home, MACHINE_TOKEN, OWNER_TOKEN},
    join::Membership,
    terminal,
};

const FILE: &str = "data/named-hub.json";
const PATIENCE: Duration = Duration::from_secs(3);

/// What `tieline agent run` was last told, on a machine that has joined no hub.
#[derive(Serialize, Deserialize)]
pub struct NamedHub {
    url: String,
    token_file: PathBuf,
}

impl NamedHub {
    pub fn remember(home: &Home, url: &str) -> Result<()> {
        let token_file = home::variable("TOKEN_FILE").map_or(home.path.join(MACHINE_TOKEN), PathBuf::from);
        let named = Self { url: url.into(), token_file: std::path::absolute(token_file)? };
        home.create()?;
        home::write_private(&home.path.join(FILE), &serde_json::to_string(&named)?).map(drop)
    }
}

/// For a command that would open the home's own database. On a machine of a hub elsewhere, that one is empty and serves nobody.
pub fn refuse_if_elsewhere(home: &Home) -> Result<()> {
    let has_own_hub = home.path.join(OWNER_TOKEN).exists() || home::is_set("TIELINE_DATABASE_URL");
    match client(home).ok().flatten().filter(|_| !has_own_hub) {
        Some(hub) => {
            bail!("this machine only takes work from {}, so nothing was done. Run this where that hub runs", hub.url())
        }
        None => Ok(()),
    }
}

/// Signs in as the machine. None if it has no hub.
pub fn client(home: &Home) -> Result<Option<Client>> {
    if let Some(member) = Membership::load(home, Scope::Machine)? {
        return member.client().map(Some);
    }
    let token_file = home.path.join(MACHINE_TOKEN);
    let remembered = home.path.join(FILE);
    let named = match home.running_hub().filter(|_| token_file.exists()) {
        Some(url) => NamedHub { url, token_file },
        None if remembered.exists() => serde_json::from_str(&terminal::read_file(&remembered)?)?,
        None => return Ok(None),
    };
    Client::new(named.url, home::read_token(&named.token_file)?).map(Some)
}

/// For a command that has to work while the hub is away too.
pub async fn ask_if_reachable(home: &Home, question: GetPresence) -> Option<PresenceStatus> {
    tokio::time::timeout(PATIENCE, client(home).ok()??.call(&question)).await.ok()?.ok()
}
