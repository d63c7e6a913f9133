//! Joins a hub by the OAuth device flow, as a machine or as an agent's own computer, and remembers it.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tieline_core::{Name, Scope, limits};
use tieline_host::HubAddress;
use tieline_hub::auth::oauth::device;

use crate::{
    client::{HttpClient, REQUEST_TIMEOUT},
    config,
    home::{self, TielineHome},
    terminal,
};

/// How long the hub is asked to hold each call. Proxies commonly give a call half a minute.
const LONG_POLL_SECONDS: &str = "20";

#[derive(Serialize, Deserialize)]
pub struct HubMembership {
    pub hub: String,
    pub name: Name,
    token: String,
}

#[derive(Deserialize)]
struct DeviceAuthorizationResponse {
    device_code: String,
    user_code: String,
    verification_uri_complete: String,
    expires_in: u64,
    interval: u64,
}

#[derive(clap::Args)]
pub struct SetupArgs {
    /// Sign this computer in as an agent's own: for seven days it may use `tieline host` on work ledgers
    #[arg(long, required = true)]
    agent_vm: bool,
    /// Its name on the hub, and in the ledger's source lines [default: its host name]
    #[arg(long)]
    name: Option<Name>,
    /// The hub's address [default: the one that it last joined, or TIELINE_URL]
    #[arg(long, value_name = "URL")]
    hub: Option<String>,
    /// Changes nothing: no secret ever goes to such a computer
    #[arg(long)]
    no_vault: bool,
}

impl SetupArgs {
    pub async fn run(self, home: &TielineHome) -> Result<()> {
        let earlier = HubMembership::load(home, Scope::AgentVm)?;
        let hub = hub_address(home, self.hub, earlier.as_ref())?;
        let name = self.name.or(earlier.map(|member| member.name)).unwrap_or_else(home::host_name);
        let HubMembership { hub, name, .. } = HubMembership::join(home, hub, Scope::AgentVm, name).await?;
        terminal::print(&format!("Signed in to {hub} as {name}, for seven days. Try: tieline host questions"));
        Ok(())
    }
}

/// Picks the hub to join: the named hub, or else the hub that was joined before, or else the hub running on this home.
pub fn hub_address(home: &TielineHome, named: Option<String>, earlier: Option<&HubMembership>) -> Result<String> {
    let named = named.or(home::variable("URL").map(|url| url.to_string_lossy().into()));
    let known = named.or(earlier.map(|member| member.hub.clone())).or(home.running_hub());
    config::origin(&known.context("say which hub to join, with --hub https://…")?)
}

fn membership_file(home: &TielineHome, scope: Scope) -> PathBuf {
    home.path.join(format!("{scope}.json"))
}

impl HubMembership {
    pub fn load(home: &TielineHome, scope: Scope) -> Result<Option<Self>> {
        let path = membership_file(home, scope);
        let read = || {
            serde_json::from_str(&terminal::read_file(&path)?)
                .with_context(|| format!("{} is damaged; delete it, and join again", path.display()))
        };
        path.exists().then(read).transpose()
    }

    pub fn client(&self) -> Result<HttpClient> {
        HttpClient::new(config::origin(&self.hub)?, self.token.as_str().into())
    }

    pub fn address(&self) -> HubAddress {
        HubAddress { url: self.hub.clone(), token: self.token.as_str().into() }
    }

    /// Shows a link and a code, and waits for the owner.
    pub async fn join(home: &TielineHome, hub: String, scope: Scope, name: Name) -> Result<Self> {
        home.create()?;
        let client = HttpClient::anonymous(hub.clone())?;
        let post = |path: &str, fields: &[(&str, &str)]| {
            let body = url::form_urlencoded::Serializer::new(String::new())
                .append_pair("client_id", "tieline")
                .extend_pairs(fields)
                .finish();
            let request = client.request(Method::POST, path, limits::LONGEST_WAIT + REQUEST_TIMEOUT);
            request.header("content-type", "application/x-www-form-urlencoded").body(body)
        };
        let authorization: DeviceAuthorizationResponse =
            client.json(post(device::START_PATH, &[("scope", &scope.to_string()), ("name", name.as_str())])).await?;
        terminal::note(&format!(
            "To let {name} join, open this link in a browser that is signed in to your account, and check that it shows the code {}:",
            authorization.user_code
        ));
        terminal::print(&authorization.verification_uri_complete);
        terminal::note(&format!(
            "Or, if the hub is your own, where it runs: tieline approve {}\nWaiting…",
            authorization.user_code
        ));

        let mut pause = Duration::from_secs(authorization.interval);
        let deadline = tokio::time::Instant::now() + Duration::from_secs(authorization.expires_in);
        while tokio::time::Instant::now() < deadline {
            let next = tokio::time::Instant::now() + pause;
            let fields = [
                ("grant_type", device::GRANT_TYPE),
                ("device_code", &authorization.device_code),
                ("wait", LONG_POLL_SECONDS),
            ];
            // A hub that is away for a moment is asked again.
            let answer: Value = async { post("/token", &fields).send().await?.json().await }.await.unwrap_or_default();
            if let Some(token) = answer["access_token"].as_str() {
                let member = Self { hub, name, token: token.into() };
                home::write_private(&membership_file(home, scope), &format!("{}\n", terminal::json(&member)))?;
                return Ok(member);
            }
            match answer["error"].as_str() {
                Some("access_denied") => {
                    bail!(
                        "{name} was not let in: the owner said no, the account has no room, or the name is in use. --name picks another"
                    )
                }
                Some("expired_token" | "invalid_grant") => {
                    bail!("{name} was not let in: {}", answer["error_description"].as_str().unwrap_or("start again"))
                }
                Some("slow_down") => pause += Duration::from_secs(5),
                _ => {}
            }
            tokio::time::sleep_until(next).await;
        }
        bail!("nobody approved it in time; run this again")
    }
}
