//! Resumes a worker's conversation in its agent's own terminal program.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use tieline_core::Name;

use super::{AgentFamily, AgentHome, WorkerSpec, quirks};
use crate::{npm, policy::Rules, process::AttachedCommand, system::LocalSystem};

pub(crate) struct TerminalLaunch {
    pub name: Name,
    family: AgentFamily,
    program: PathBuf,
    /// The `PATH` that the worker was added under.
    search_path: Option<String>,
}

impl TerminalLaunch {
    /// Finds the program that comes with the worker's adapter, since that version wrote the conversation, or else the
    /// one on `PATH`. `progress` is told how the fetch is going, if there is one.
    pub async fn prepare(
        system: &LocalSystem,
        name: Name,
        spec: WorkerSpec,
        progress: impl Fn(String),
    ) -> Result<Self> {
        let family = spec.family(&name);
        if family == AgentFamily::Other {
            bail!("tieline knows no terminal program for the worker {name}; leave out --agent to get a shell");
        }
        let (adapter, search_path) = match &spec {
            WorkerSpec::Npm(known) => (npm::program(system, &known.adapter, progress).await?, None),
            WorkerSpec::Custom(custom) => {
                let after_own = |path: &String| format!("{}:{path}", std::env::var("PATH").unwrap_or(path.clone()));
                (custom.program(&name)?, custom.path.as_ref().map(after_own))
            }
        };
        let own_name: &str = family.into();
        let program = Some(adapter.clone())
            .filter(|adapter| adapter.ends_with(quirks::CLAUDE_ADAPTER))
            .or_else(|| which::which(adapter.with_file_name(own_name)).ok())
            .or_else(|| which::which(own_name).ok())
            .with_context(|| format!("`{own_name}` is not on PATH; install it, or leave out --agent to get a shell"))?;
        Ok(Self { name, family, program, search_path })
    }

    /// Opens the program in a sandbox, and gives it the worker's home there.
    pub fn populate_home(&self, mut home: AgentHome<'_>, folder: &Path) -> Result<()> {
        if let Some(path) = &self.search_path {
            home.plan.open_search_path(path.as_ref())?;
        }
        home.plan.open_command([&*self.program].into_iter());
        home.terminal_folder = Some(folder.into());
        self.family.populate_home(&mut home, &self.name)?;
        home.finish()
    }

    /// Returns the command that resumes `session` in `folder`.
    pub fn command(&self, session: &str, folder: &Path, rules: &Rules) -> AttachedCommand {
        let mut words: Vec<OsString> = vec![self.program.clone().into()];
        words.extend(self.program.ends_with(quirks::CLAUDE_ADAPTER).then(|| "--cli".into()));
        words.extend(self.family.arguments_to_resume(session, folder, rules).into_iter().map(Into::into));
        let variables = self.family.variables_in_a_terminal().iter().map(|(name, value)| (*name, value.into()));
        let search_path = self.search_path.as_ref().map(|path| ("PATH", path.into()));
        AttachedCommand { words, variables: variables.chain(search_path).collect() }
    }
}
