//! Finds the hub that this machine takes work from, for a command that runs beside the host or without one.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use tieline_core::Scope;
use tieline_hub::tasks::{GetPresence, PresenceStatus};

use crate::{
    client::HttpClient,
    home::{self, MACHINE_TOKEN, OWNER_TOKEN, TielineHome},
    join::HubMembership,
    terminal,
};

const NAMED_HUB_FILE: &str = "data/named-hub.json";
const PRESENCE_TIMEOUT: Duration = Duration::from_secs(3);

/// What `tieline agent run` was last told, on a machine that has joined no hub.
#[derive(Serialize, Deserialize)]
pub struct NamedHub {
    url: String,
    token_file: PathBuf,
}

impl NamedHub {
    pub fn remember(home: &TielineHome, url: &str) -> Result<()> {
        let token_file = home::variable("TOKEN_FILE").map_or(home.path.join(MACHINE_TOKEN), PathBuf::from);
        let named = Self { url: url.into(), token_file: std::path::absolute(token_file)? };
        home.create()?;
        home::write_private(&home.path.join(NAMED_HUB_FILE), &serde_json::to_string(&named)?).map(drop)
    }
}

/// Refuses a command that would open the home's own database. On a machine of a hub elsewhere, that database is empty
/// and serves nobody.
pub fn refuse_if_elsewhere(home: &TielineHome) -> Result<()> {
    let has_own_hub = home.path.join(OWNER_TOKEN).exists() || home::is_set("TIELINE_DATABASE_URL");
    match client(home).ok().flatten().filter(|_| !has_own_hub) {
        Some(hub) => {
            bail!("this machine only takes work from {}, so nothing was done. Run this where that hub runs", hub.url())
        }
        None => Ok(()),
    }
}

/// Returns a client that signs in as the machine, or `None` if the machine has no hub.
pub fn client(home: &TielineHome) -> Result<Option<HttpClient>> {
    if let Some(member) = HubMembership::load(home, Scope::Machine)? {
        return member.client().map(Some);
    }
    let token_file = home.path.join(MACHINE_TOKEN);
    let remembered = home.path.join(NAMED_HUB_FILE);
    let named = match home.running_hub().filter(|_| token_file.exists()) {
        Some(url) => NamedHub { url, token_file },
        None if remembered.exists() => serde_json::from_str(&terminal::read_file(&remembered)?)?,
        None => return Ok(None),
    };
    HttpClient::new(named.url, home::read_token(&named.token_file)?).map(Some)
}

/// Asks the hub about this machine, or returns `None` if the hub is away. The calling command has to work either way.
pub async fn ask_if_reachable(home: &TielineHome, query: GetPresence) -> Option<PresenceStatus> {
    tokio::time::timeout(PRESENCE_TIMEOUT, client(home).ok()??.call(&query)).await.ok()?.ok()
}
