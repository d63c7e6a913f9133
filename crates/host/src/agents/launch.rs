//! The command that starts a worker's program.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tieline_core::Name;
use tokio::process::Command;

use super::{
    AgentHome, SettingsStamp, WorkerSpec,
    quirks::{AgentFamily, claude_launcher},
};
use crate::{
    npm,
    policy::CustomWorker,
    process::{Spawner, StdinSource},
    system::LocalSystem,
};

/// A worker's command, with its adapter fetched.
pub(crate) struct WorkerLaunch {
    pub name: Name,
    pub(super) spec: WorkerSpec,
    program: PathBuf,
    arguments: Vec<String>,
}

impl WorkerLaunch {
    /// Finds the worker's program. `progress` is told how the fetch is going, if there is one.
    pub async fn prepare(
        system: &LocalSystem,
        name: Name,
        spec: WorkerSpec,
        progress: impl Fn(String),
    ) -> Result<Self> {
        let (program, arguments) = match &spec {
            WorkerSpec::Npm(known) => (
                npm::program(system, &known.adapter, progress).await?,
                known.arguments.iter().map(|argument| (*argument).into()).collect(),
            ),
            WorkerSpec::Custom(custom) => (custom.program(&name)?, custom.command[1..].into()),
        };
        Ok(Self { name, spec, program, arguments })
    }

    /// Returns the command that starts the worker in `folder`.
    pub(super) fn command(&self, spawner: &Spawner, folder: &Path) -> Command {
        let mut command = spawner.command(&self.program, folder, StdinSource::Relayed, false);
        let family = self.spec.family(&self.name);
        command.args(&self.arguments).envs(family.variables().iter().copied());
        command.envs(self.search_path().map(|path| ("PATH", path)));
        let has_owners_claude = std::env::var_os(claude_launcher::VARIABLE).is_some()
            || command.as_std().get_envs().any(|(name, _)| name == claude_launcher::VARIABLE);
        if family == AgentFamily::Claude && matches!(self.spec, WorkerSpec::Npm(_)) && !has_owners_claude {
            command.envs(claude_launcher::beside(&self.program).map(|script| (claude_launcher::VARIABLE, script)));
        }
        command
    }

    /// Returns the `PATH` that the worker runs under, if that is not tieline's own.
    fn search_path(&self) -> Option<String> {
        let WorkerSpec::Custom(CustomWorker { path: Some(path), .. }) = &self.spec else { return None };
        Some(format!("{}:{path}", std::env::var("PATH").unwrap_or(path.clone())))
    }

    /// Opens the worker's program in a sandbox, and gives it a home there.
    pub fn populate_home(&self, mut home: AgentHome<'_>) -> Result<SettingsStamp> {
        if let Some(path) = self.search_path() {
            home.plan.open_search_path(path.as_ref())?;
        }
        home.plan.open_command(self.arguments.iter().map(Path::new).chain([&*self.program]));
        self.spec.family(&self.name).populate_home(&mut home, &self.name)?;
        let stamp = home.stamp.clone();
        home.finish().map(|()| stamp)
    }

    /// Whether the program reads nothing of the project until a session is opened, so that it can start while the
    /// folder is being filled.
    pub fn can_start_in_an_empty_folder(&self) -> bool {
        matches!(&self.spec, WorkerSpec::Npm(_))
            && matches!(self.spec.family(&self.name), AgentFamily::Claude | AgentFamily::Codex)
    }
}
