//! The commands that keep running: `up`, `serve` and `agent run`.

use std::{fmt::Write, path::PathBuf, pin::pin, time::Duration};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tieline_core::{Name, Scope, link::SupervisorKind};
use tieline_host::{
    HubAddress, RejectedByHub,
    agents::{self, NPM_AGENTS},
    os::{self, shutdown_signal},
    policy::Policy,
};
use tieline_hub::MCP_PATH;
use tieline_store::DatabaseLocation;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::{
    agent::{self, RuleFlags},
    config, doctor,
    home::{self, APP_TOKEN, MACHINE_TOKEN, OWNER_TOKEN, TielineHome},
    join::HubMembership,
    log,
    machine_hub::NamedHub,
    start::{ListenArgs, ReplicaArgs, RunningHost, RunningHub},
    terminal,
    tunnel::TunnelProgram,
};

#[derive(clap::Args)]
pub struct UpArgs {
    #[command(flatten)]
    serve: HubArgs,
    /// Allow work in this git repository, as `tieline agent allow` does. It stays allowed
    #[arg(long, value_name = "DIR")]
    repo: Vec<PathBuf>,
    #[command(flatten, next_help_heading = "With --repo")]
    rules: RuleFlags,
}

#[derive(clap::Args)]
pub struct HubArgs {
    #[command(flatten)]
    listen: ListenArgs,
    /// Open the hub to the internet, for ChatGPT and Claude, through a tunnel program that you have installed
    #[arg(long, value_name = "PROGRAM")]
    tunnel: Option<TunnelProgram>,
    /// The https address of your own proxy or tunnel to this hub [default: `public_url` in config.toml]
    #[arg(long, value_name = "URL", value_parser = config::public_url, conflicts_with = "tunnel")]
    public_url: Option<Url>,
    /// Print one line of JSON when ready
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ServeArgs {
    #[command(flatten)]
    serve: HubArgs,
    /// After SIGTERM, go on serving for this long while /v1/ready says no, so that a load balancer can turn away
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    drain: u64,
    #[command(flatten, next_help_heading = "On PostgreSQL")]
    replica: ReplicaArgs,
}

#[derive(clap::Args)]
pub struct AgentRunArgs {
    /// The hub's address [default: TIELINE_URL, the one that this machine has joined, or this home's]
    #[arg(long, value_name = "URL")]
    hub: Option<String>,
}

impl UpArgs {
    pub async fn run(self, home: &TielineHome) -> Result<()> {
        let mut stop = pin!(shutdown_signal()?);
        ensure!(
            !self.repo.is_empty() || self.rules.is_empty(),
            "those options set a repository's rules; add --repo DIR"
        );
        let hub_claim = home.claim("hub")?;
        let host_claim = home.claim("host")?;
        let host = home.host().await?;
        for repo in &self.repo {
            agent::allow(home, &host, repo, &self.rules).await?;
        }
        let policy = Policy::load(&home.layout())?;

        let hub = RunningHub::start(home, hub_claim, home.database()?, &self.serve.listen).await?;
        hub.ensure_app_token(home).await?;
        let _tunnel = self.serve.open_public_address(home, &hub, &mut stop).await?;
        let mut host = RunningHost::start(host, host_claim, hub.address_for_host(home).await?);
        let mut is_up = false;
        let announce = |machine: &Name| {
            self.serve.announce(home, &hub, Some((machine, &policy)));
            is_up = true;
        };
        let mut ended = run_host_until(&mut stop, &mut host, announce).await;
        // Apps and other machines still need the hub.
        if let Some(rejected) = ended.as_ref().err().filter(|error| is_up && error.is::<RejectedByHub>()) {
            tracing::warn!(
                "{rejected}. The hub goes on without it. `tieline up` would link it again, and `tieline serve` would not"
            );
            stop.await;
            ended = Ok(());
        }
        host.stop().await;
        hub.stop().await;
        ended
    }
}

/// Runs a host until it fails or is told to stop. `ready` is called once it is linked.
async fn run_host_until(
    stop: impl Future<Output = ()>,
    host: &mut RunningHost,
    ready: impl FnOnce(&Name),
) -> Result<()> {
    let running = async {
        ready(&host.linked().await?);
        Err(host.failure().await)
    };
    tokio::select! {
        () = stop => Ok(()),
        failed = running => failed,
    }
}

impl ServeArgs {
    pub async fn run(self, home: &TielineHome) -> Result<()> {
        let Self { serve, replica, drain } = self;
        let mut stop = pin!(shutdown_signal()?);
        // Each link and each wait is a socket. Nothing that `serve` starts minds a high limit.
        os::allow_most_open_files();
        let database = home.database()?;
        let claim = match database {
            DatabaseLocation::Postgres(_) => home.create().map(|()| home.claim("hub").ok())?,
            DatabaseLocation::Sqlite(_) if replica.stateless => {
                bail!("--stateless needs PostgreSQL; set TIELINE_DATABASE_URL")
            }
            DatabaseLocation::Sqlite(_) => Some(home.claim("hub")?),
        };
        let hub = RunningHub::start_as(&replica, home, claim, database, &serve.listen).await?;
        let _tunnel = serve.open_public_address(home, &hub, &mut stop).await?;
        if !replica.stateless {
            hub.ensure_app_token(home).await?;
            serve.announce(home, &hub, None);
        } else if serve.json {
            terminal::print_json(&addresses(&hub));
        } else {
            tracing::info!("listening on {}", hub.url);
        }
        stop.await;
        if hub.hub.store().is_shared() {
            tracing::info!("told to stop; draining for {drain} s");
        }
        hub.hub.drain();
        // A second signal cuts the draining short.
        let _ = tokio::time::timeout(Duration::from_secs(drain), shutdown_signal()?).await;
        hub.stop().await;
        Ok(())
    }
}

fn addresses(hub: &RunningHub) -> Value {
    let url = &hub.url;
    let mut all = json!({ "url": url, "mcp": format!("{url}{MCP_PATH}"), "dashboard": format!("{url}/") });
    if let Some(url) = hub.hub.public_url() {
        all["public_url"] = url.origin().ascii_serialization().into();
    }
    all
}

impl HubArgs {
    async fn open_public_address(
        &self,
        home: &TielineHome,
        hub: &RunningHub,
        stop: impl Future<Output = ()>,
    ) -> Result<Option<AbortOnDropHandle<()>>> {
        if let Some(url) = &self.public_url {
            hub.hub.set_public_url(url.clone());
        }
        let Some(tunnel) = self.tunnel else { return Ok(None) };
        tokio::select! {
            opened = tunnel.open(home, &hub.hub, &hub.url) => opened.map(Some),
            () = stop => bail!("stopped before {tunnel} had an address"),
        }
    }

    fn announce(&self, home: &TielineHome, hub: &RunningHub, machine: Option<(&Name, &Policy)>) {
        let url = &hub.url;
        let mcp = format!("{}{MCP_PATH}", hub.url);
        let advice = hub.hub.public_url().and_then(|url| doctor::port_advice(&url));
        let public = hub.hub.public_url().map(|url| url.origin().ascii_serialization());
        if log::is_json() {
            tracing::info!("listening on {url}");
            if let Some(advice) = advice {
                tracing::warn!("{advice}");
            }
        } else if let Some(advice) = advice {
            terminal::note(advice);
        }
        if self.json {
            let mut ready = addresses(hub);
            ready["token_file"] = json!(home.path.join(OWNER_TOKEN));
            return terminal::print_json(&ready);
        }
        if log::is_json() {
            return;
        }
        if crate::program() == "dotline" {
            return terminal::note(&format!("Listening on {url}"));
        }
        let mut out = format!(
            "tieline is up.\n\n  MCP      {mcp}\n  Home     {}\n  Pages    {url}/  `tieline open` signs you in to the dashboard\n",
            home.path.display()
        );
        out += &match public {
            Some(public) => format!(
                "  Public   {public}{MCP_PATH}  for Claude; `tieline open` signs you in to allow an app\n           \
                 {public}{MCP_PATH}/code  for ChatGPT\n"
            ),
            None => "  Public   off; ChatGPT and Claude need --tunnel or --public-url\n".into(),
        };
        if let Some((name, policy)) = machine {
            let kind = policy.supervisor.kind;
            let is_builtin = kind == SupervisorKind::Builtin;
            let agents = if is_builtin {
                describe_agents(policy)
            } else {
                format!("the supervisor is {kind}; see `tieline agent supervisor status`")
            };
            let _ = writeln!(out, "  Machine  {name}\n  Agents   {agents}");
            for (path, rules) in policy.repos.iter().filter(|_| is_builtin) {
                let _ = writeln!(out, "  Repo     {}", agent::describe(policy, path, rules));
            }
            if policy.repos.is_empty() && is_builtin {
                out += "  Repo     none yet: tieline agent allow DIR\n";
            }
        }
        let _ = write!(
            out,
            "  Mailbox  `tieline install-hook` connects your open Claude Code sessions, and `tieline send` reaches them\n\
             \nTo connect Claude Code or Codex, put the first line in your shell's profile, and run one of the others once:\n\n  \
             export TIELINE_APP_TOKEN=\"$(cat {})\"\n  \
             claude mcp add --scope user --transport http tieline {mcp} --header 'Authorization: Bearer ${{TIELINE_APP_TOKEN}}'\n  \
             codex mcp add tieline --url {mcp} --bearer-token-env-var TIELINE_APP_TOKEN\n\n{}",
            terminal::quoted(&home.path.join(APP_TOKEN)),
            match machine {
                Some(_) => "Or try it from another terminal:  tieline host request \"add a test for the date parser\"",
                None =>
                    "Tasks need a machine: run `tieline agent on --hub URL` on one, or `tieline up` in place of this.",
            }
        );
        terminal::print(&out);
    }
}

fn describe_agents(policy: &Policy) -> String {
    let title = |name: Name| match NPM_AGENTS
        .iter()
        .find(|known| known.adapter.name == name.as_str() && !policy.workers.contains_key(&name))
    {
        Some(known) => format!("{} ({name})", known.adapter.title),
        None => name.to_string(),
    };
    let found: Vec<_> = agents::found(policy).into_iter().map(title).collect();
    if found.is_empty() { "none found on PATH; `tieline doctor` says what to do".into() } else { found.join(", ") }
}

impl AgentRunArgs {
    pub async fn run(self, home: &TielineHome) -> Result<()> {
        let named = self.hub.or(home::variable("URL").map(|url| url.to_string_lossy().into()));
        let named = named.as_deref().map(config::origin).transpose()?;
        let joined = HubMembership::load(home, Scope::Machine)?.filter(|_| home::variable("TOKEN_FILE").is_none());
        let address = match joined.filter(|member| named.as_ref().is_none_or(|url| *url == member.hub)) {
            Some(member) => member.address(),
            None => {
                let url = named.clone().map_or_else(|| config::hub_url(home), Ok)?;
                let token = home.token(MACHINE_TOKEN)?;
                if let Some(named_url) = &named {
                    NamedHub::remember(home, named_url)?;
                }
                HubAddress { url, token }
            }
        };
        run_host(home, address).await
    }
}

pub async fn run_host(home: &TielineHome, address: HubAddress) -> Result<()> {
    let stop = shutdown_signal()?;
    let claim = home.claim("host")?;
    let url = address.url.clone();
    let mut host = RunningHost::start(home.host().await?, claim, address);
    let ended =
        run_host_until(stop, &mut host, |machine| terminal::print(&format!("Linked to {url} as {machine}."))).await;
    host.stop().await;
    ended
}
