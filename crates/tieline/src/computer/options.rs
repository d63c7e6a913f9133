//! How a computer is started, and what it keeps from one start to the next.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use tieline_core::ScreenSize;
use tieline_host::{
    computer::named::{NamedComputer, RunsAs},
    policy::MemoryLimit,
};

use crate::terminal;

#[derive(clap::Args)]
pub struct BuildArgs {
    /// podman, docker or, on a Mac, container [default: the first that answers]
    #[arg(long)]
    pub engine: Option<String>,
    /// The Debian image to build on [default: debian:trixie-slim]
    #[arg(long, value_name = "IMAGE")]
    pub base: Option<String>,
}

#[derive(Parser)]
pub struct StartArgs {
    /// The port on 127.0.0.1; 0 picks a free one, and keeps it [default: 8787]
    #[arg(long)]
    port: Option<u16>,
    /// The screen's size [default: 1920x1080]
    #[arg(long, value_name = "WxH")]
    pub screen: Option<ScreenSize>,
    /// Run it as you, with no container. This is no sandbox
    #[arg(long, conflicts_with_all = ["engine", "image", "base", "workspace"])]
    pub native: bool,
    #[command(flatten)]
    pub build: BuildArgs,
    /// Run this image, rather than building one
    #[arg(long, conflicts_with = "base")]
    pub image: Option<String>,
    /// Share this project as /home/agent/workspace
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// The container's limit, such as 8g [default: 4g]
    #[arg(long, value_name = "SIZE", conflicts_with = "native")]
    pub memory: Option<MemoryLimit>,
}

impl StartArgs {
    pub fn port(&self) -> u16 {
        self.port.unwrap_or(8787)
    }

    /// Returns the options that were given, quoted for a shell, each after a space.
    pub fn to_command_line(&self) -> String {
        let workspace = self.workspace.as_ref().map(|path| path.canonicalize().unwrap_or_else(|_| path.clone()));
        let given = [
            ("port", self.port.map(|port| port.to_string())),
            ("screen", self.screen.map(|screen| screen.to_string())),
            ("engine", self.build.engine.clone()),
            ("base", self.build.base.clone()),
            ("image", self.image.clone()),
            ("workspace", workspace.map(|path| path.display().to_string())),
            ("memory", self.memory.map(|memory| memory.to_string())),
        ];
        let given = given
            .into_iter()
            .filter_map(|(name, value)| Some(format!(" --{name} {}", terminal::quoted(value?.as_ref()))));
        self.native.then(|| " --native".to_owned()).into_iter().chain(given).collect()
    }

    /// With no options given, a computer starts as it last did. It always keeps the runtime that holds its home.
    pub fn for_restart_of(mut self, computer: &NamedComputer) -> Result<Self> {
        let Ok(earlier) = computer.started() else { return Ok(self) };
        let name = &computer.name;
        if self.to_command_line().is_empty() && !earlier.options.is_empty() {
            terminal::note(&format!("Starting {name} as before, with{}", earlier.options));
            self = Self::try_parse_from(shlex::Shlex::new(&format!("up{}", earlier.options)))?;
        }
        let (is_same_runtime, option) = match earlier.runs {
            RunsAs::Native { .. } => (self.native, "--native".into()),
            RunsAs::Container { engine, .. } => (
                !self.native && *self.build.engine.get_or_insert_with(|| engine.0.clone()) == engine.0,
                format!("--engine {}", engine.0),
            ),
        };
        ensure!(
            is_same_runtime,
            "{name} has its home where {option} keeps it. Start it with that, choose another name, or first run \
             `tieline computer remove {name}`"
        );
        Ok(self)
    }
}
