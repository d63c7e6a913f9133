//! `tieline agent on`, `off` and `status`: this machine's place on a hub elsewhere.

use anyhow::{Result, bail, ensure};
use serde_json::json;
use tieline_core::{Name, Scope};
use tieline_host::policy::Policy;
use tieline_hub::tasks::GetPresence;

use super::{service::UserService, service_variables};
use crate::{
    ExitCode,
    client::NoAnswer,
    home::{self, TielineHome},
    join::{self, HubMembership},
    machine_hub, terminal, up,
};

/// How long a service that has just been started may take to link.
const LINK_TIMEOUT_SECONDS: f64 = 20.0;

#[derive(clap::Args)]
pub struct AgentOnArgs {
    /// The hub's address [default: the one that this machine has joined, or TIELINE_URL]
    #[arg(long, value_name = "URL")]
    hub: Option<String>,
    /// This machine's name on the hub [default: its host name]
    #[arg(long)]
    name: Option<Name>,
    /// Run here until stopped, and install no service
    #[arg(long)]
    foreground: bool,
    /// Give the service this variable of your shell, such as ANTHROPIC_API_KEY, from now on. If it is not set, take it away
    #[arg(long, value_name = "NAME", conflicts_with = "foreground")]
    env: Vec<String>,
}

impl AgentOnArgs {
    pub async fn run(self, home: &TielineHome) -> Result<()> {
        let service = UserService::of(home)?;
        let earlier = HubMembership::load(home, Scope::Machine)?;
        // The only host that may be running is the service's own, since that host is about to be started afresh.
        if self.foreground || !service.is_installed() {
            home.claim("host")?;
        }
        if !self.foreground {
            service.check().await?;
        }
        let hub = join::hub_address(home, self.hub, earlier.as_ref())?;
        let variables = service_variables::update(home, &self.env)?;
        let name = self.name.or(earlier.as_ref().map(|member| member.name.clone())).unwrap_or_else(home::host_name);
        let member = match earlier.filter(|member| member.hub == hub && member.name == name) {
            Some(member) if is_token_accepted(&member).await? => member,
            _ => HubMembership::join(home, hub, Scope::Machine, name).await?,
        };
        if self.foreground {
            return up::run_host(home, member.address()).await;
        }

        service.start(&variables).await?;
        let is_linked = member
            .client()?
            .call(&GetPresence { wait: Some(LINK_TIMEOUT_SECONDS), has_new_settings: false })
            .await
            .is_ok_and(|presence| presence.online);
        ensure!(
            is_linked,
            "the service is installed, and has not linked to {} yet. Its log says why: {}",
            member.hub,
            service.log()
        );
        terminal::print(&format!("Linked to {} as {}, and running as a service.", member.hub, member.name));
        for advice in service.advice().await.into_iter().chain(service_variables::advice(&variables)) {
            terminal::note(&advice);
        }
        Ok(())
    }
}

/// Whether the hub still takes the machine's token. A hub that cannot be reached counts as a yes, since the host will
/// wait for it.
async fn is_token_accepted(member: &HubMembership) -> Result<bool> {
    Ok(member.client()?.call(&GetPresence::default()).await.err().is_none_or(|error| error.is::<NoAnswer>()))
}

pub async fn off(home: &TielineHome) -> Result<()> {
    let service = UserService::of(home)?;
    if service.is_installed() {
        service.remove().await?;
        terminal::print("The service is stopped and removed. Open tasks carry on at the next `tieline agent on`.");
    } else if let Err(running) = home.claim("host") {
        bail!("there is no service to stop, but {running}");
    } else {
        terminal::print("It was already off.");
    }
    Ok(())
}

pub async fn status(home: &TielineHome, json: bool) -> Result<ExitCode> {
    let service = UserService::of(home)?;
    let member = HubMembership::load(home, Scope::Machine)?;
    let client = machine_hub::client(home)?;
    let hub = client.as_ref().map(|client| client.url().to_owned());
    let presence = match client {
        Some(client) => client.call(&GetPresence::default()).await.map_err(|error| error.to_string()),
        None => Err("this machine has joined no hub; run `tieline agent on --hub URL`".into()),
    };
    let name = presence.as_ref().ok().map(|presence| presence.name.clone()).or(member.map(|member| member.name));
    let is_linked = presence.as_ref().is_ok_and(|presence| presence.online);
    let service = service.state().await;
    let supervisor = Policy::load(&home.layout())?.supervisor.kind;
    if json {
        terminal::print_json(
            &json!({ "hub": hub, "machine": name, "service": service, "linked": is_linked, "problem": presence.err(), "supervisor": supervisor }),
        );
    } else {
        let link = presence.map_or_else(
            |problem| format!("down: {problem}"),
            |presence| if presence.online { "up" } else { "down; start it with `tieline agent on`" }.into(),
        );
        let hub = hub.unwrap_or("none".into());
        let name = name.map_or("none".into(), |name| name.to_string());
        terminal::print(&format!(
            "hub: {hub}\nmachine: {name}\nservice: {service}\nlink: {link}\nsupervisor: {supervisor}"
        ));
    }
    Ok((!is_linked).into())
}
