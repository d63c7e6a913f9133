//! `tieline computer`: starts and stops desktops, in containers or with none.

mod container;
mod native;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use backon::{ConstantBuilder, Retryable};
use clap::Subcommand;
use reqwest::Method;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tieline_core::Name;

use crate::{
    client::{Client, PATIENCE},
    home::{self, Home},
    secrets, terminal,
};

#[derive(Subcommand)]
pub enum ComputerCommand {
    /// Start a computer, building its image if need be, and print how to connect
    Up(Up),
    /// Stop a computer. Its home is kept
    Down(Named),
    /// List the computers
    List,
    /// Print a running computer's viewer link, and how to connect to it
    Open {
        #[command(flatten)]
        named: Named,
        /// Print only a link that can watch and never take control
        #[arg(long)]
        view_only: bool,
    },
    /// Print a computer's own log
    Logs(Named),
}

#[derive(clap::Args)]
pub struct Named {
    #[arg(default_value = "computer")]
    name: Name,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Up {
    #[command(flatten)]
    named: Named,
    /// The port on 127.0.0.1; 0 picks a free one
    #[arg(long, default_value_t = 8787)]
    port: u16,
    /// The screen's size
    #[arg(long, default_value = "1920x1080", value_name = "WxH")]
    screen: String,
    /// Run it as you, with no container. This is no sandbox
    #[arg(long, conflicts_with_all = ["engine", "image", "base", "workspace"])]
    native: bool,
    /// podman or docker [default: the first that answers]
    #[arg(long)]
    engine: Option<String>,
    /// Run this image, rather than building one
    #[arg(long)]
    image: Option<String>,
    /// The Debian image to build on [default: debian:trixie-slim]
    #[arg(long, value_name = "IMAGE", conflicts_with = "image")]
    base: Option<String>,
    /// Share this project as /home/agent/workspace
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

/// What was started, kept beside the computer's token.
#[derive(Serialize, Deserialize)]
struct Started {
    url: String,
    runs: Runs,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Runs {
    Native { pid: u32 },
    Container { engine: String, name: String },
}

struct Computer {
    name: Name,
    folder: PathBuf,
}

/// The `tieline-computer` program: beside this one, or on `PATH`.
fn program() -> Result<PathBuf> {
    let beside = std::env::current_exe()?.with_file_name("tieline-computer");
    Some(beside).filter(|path| path.is_file()).or_else(|| which::which("tieline-computer").ok()).context(
        "the program tieline-computer is missing; in tieline's source, run `cargo install --locked --path crates/computer`",
    )
}

/// Every computer that was ever started, by name.
fn all(home: &Home) -> Vec<(Computer, Started)> {
    let folders = std::fs::read_dir(home.path.join("computers")).into_iter().flatten().flatten();
    let names: std::collections::BTreeSet<_> =
        folders.map(|entry| Name::nearest(&entry.file_name().to_string_lossy())).collect();
    let computers = names.iter().map(|name| Computer::named(home, name));
    computers.filter_map(|computer| computer.started().ok().map(|started| (computer, started))).collect()
}

pub async fn running(home: &Home) -> Result<Vec<(Name, Client)>> {
    let mut running = Vec::new();
    for (computer, started) in all(home) {
        if computer.is_running(&started).await {
            running.push((computer.name.clone(), computer.client(&started)?));
        }
    }
    Ok(running)
}

impl ComputerCommand {
    pub async fn run(self, home: &Home) -> Result<()> {
        let named = |name: &Name| Computer::named(home, name);
        match self {
            Self::Up(up) => {
                home.create()?;
                let (computer, _turn) = (named(&up.named.name), home.take_turn("computers").await?);
                let started = computer.up(&up).await?;
                secrets::deliver(home, &computer.name, &computer.client(&started)?).await?;
                computer.announce(&started, up.named.json, false)?;
            }
            Self::Open { named: Named { name, json }, view_only } => {
                let computer = named(&name);
                let started = computer.started()?;
                let how = if let Runs::Native { .. } = started.runs { " --native" } else { "" };
                ensure!(
                    computer.is_running(&started).await,
                    "{name} is not running; start it with `tieline computer up {name}{how}`"
                );
                if !view_only {
                    return computer.announce(&started, json, true);
                }
                let client = computer.client(&started)?;
                let answer: serde_json::Value =
                    client.json(client.request(Method::GET, "/view-token", PATIENCE)).await?;
                let link = format!("{}/#{}", started.url, answer["token"].as_str().unwrap_or_default());
                if json { terminal::print_json(&serde_json::json!({ "viewer": link })) } else { terminal::print(&link) }
            }
            Self::Down(Named { name, .. }) => {
                let computer = named(&name);
                match computer.started()?.runs {
                    Runs::Native { pid } => native::stop(&computer, pid).await?,
                    Runs::Container { engine, name } => container::remove(&engine, &name).await?,
                }
                terminal::print(&format!("{name} is stopped. Its home is kept."));
            }
            Self::Logs(Named { name, .. }) => match named(&name).log(&named(&name).started()?).await? {
                log if log.is_empty() => terminal::note("The log is empty: it holds only what went wrong."),
                log => terminal::print(&log),
            },
            Self::List => {
                for (computer, started) in all(home) {
                    let state = if computer.is_running(&started).await { "running" } else { "stopped" };
                    let how = if let Runs::Container { engine, .. } = &started.runs { engine } else { "native" };
                    terminal::print(&format!("{}\t{state}\t{how}\t{}", computer.name, started.url));
                }
            }
        }
        Ok(())
    }
}

impl Computer {
    fn named(home: &Home, name: &Name) -> Self {
        Self { name: name.clone(), folder: home.path.join("computers").join(name.as_str()) }
    }

    fn client(&self, started: &Started) -> Result<Client> {
        Client::new(started.url.clone(), home::read_token(&self.token_file())?)
    }

    fn token_file(&self) -> PathBuf {
        self.folder.join("token")
    }

    fn started(&self) -> Result<Started> {
        let text = std::fs::read_to_string(self.folder.join("started.json")).ok();
        Ok(serde_json::from_str(
            &text.with_context(|| format!("there is no computer named {}; see `tieline computer list`", self.name))?,
        )?)
    }

    async fn is_running(&self, started: &Started) -> bool {
        match &started.runs {
            Runs::Native { .. } => native::is_running(self),
            Runs::Container { engine, name } => container::is_running(engine, name).await,
        }
    }

    async fn log(&self, started: &Started) -> Result<String> {
        match &started.runs {
            Runs::Native { .. } => native::log(self),
            Runs::Container { engine, name } => container::log(engine, name).await,
        }
    }

    async fn up(&self, up: &Up) -> Result<Started> {
        if let Ok(started) = self.started()
            && self.is_running(&started).await
        {
            terminal::note(&format!(
                "{} is already running. To change how, first run `tieline computer down {0}`.",
                self.name
            ));
            return Ok(started);
        }
        std::fs::create_dir_all(&self.folder)?;
        if !self.token_file().exists() {
            home::write_token(&self.token_file(), &tieline_hub::auth::new_token())?;
        }
        let started = if up.native { native::start(self, up).await? } else { container::start(self, up).await? };
        home::write_private(&self.folder.join("started.json"), &serde_json::to_string(&started)?)?;

        // An engine says nothing of when a container is ready, so this asks.
        let client = Client::anonymous(started.url.clone())?;
        let ask = async || match client.send(client.request(Method::GET, "/health", Duration::from_secs(2))).await {
            Err(_) if !self.is_running(&started).await => Ok(false),
            answer => answer.map(|_| true),
        };
        if !matches!(
            ask.retry(ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(300)).await,
            Ok(true)
        ) {
            bail!("{} did not come up. Its log:\n{}", self.name, self.log(&started).await?);
        }
        Ok(started)
    }

    /// The viewer's link has the token in it, so it is printed only when it is asked for.
    fn announce(&self, Started { url, runs }: &Started, json: bool, with_link: bool) -> Result<()> {
        let link = format!("{url}/#{}", home::read_token(&self.token_file())?.expose_secret());
        if let Runs::Native { .. } = runs {
            terminal::note(
                "This is no sandbox: with --native, the agent's commands run as you, with all of your files in reach.",
            );
        }
        if json {
            let mut about =
                serde_json::json!({ "url": url, "mcp": format!("{url}/mcp"), "token_file": self.token_file() });
            if with_link {
                about["viewer"] = link.into();
            }
            terminal::print_json(&about);
            return Ok(());
        }
        let (name, file) = (&self.name, terminal::quoted(&self.token_file()));
        let variable = format!(
            "TIELINE_{}_BEARER",
            name.as_str().to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
        );
        let viewer = match with_link {
            true => format!("Watch it at this link, which gives whoever has it all control:\n\n  {link}"),
            false => format!("To watch it, get the viewer's link with `tieline computer open {name}`."),
        };
        terminal::print(&format!(
            "{name} is up at {url}/mcp\n\n{viewer}\n\nTo connect Claude Code, put the first line in your shell's profile, and run the second once:\n\n  \
             export {variable}=\"$(cat {file})\"\n  \
             claude mcp add --scope user --transport http {name} {url}/mcp --header 'Authorization: Bearer ${{{variable}}}'"
        ));
        Ok(())
    }
}
