//! Runs a supervisor's programs: with no shell, with the variables that were saved for them, and within limits.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tieline_core::text;

use crate::{
    host::Host,
    policy::Supervision,
    process::{ProcessOutput, StdinSource},
};

const OUTPUT_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct SupervisorPrograms {
    pub(super) host: Host,
    pub(super) settings: Arc<Supervision>,
}

impl SupervisorPrograms {
    pub fn new(host: &Host, settings: &Supervision) -> Self {
        Self { host: host.clone(), settings: settings.clone().into() }
    }

    pub(crate) async fn host_task(&self, arguments: &[String]) -> Result<String> {
        self.run("host-task", &self.settings.host_task, arguments).await
    }

    pub async fn herdr(&self, arguments: &[&str]) -> Result<String> {
        self.run("herdr", &self.settings.herdr, arguments).await
    }

    pub async fn tmux(&self, arguments: &[&str]) -> Result<String> {
        self.run("tmux", &self.settings.tmux, arguments).await
    }

    /// Runs a program that must succeed, and returns its standard output.
    pub(super) async fn run(
        &self,
        name: &str,
        path: &Option<PathBuf>,
        arguments: &[impl AsRef<OsStr>],
    ) -> Result<String> {
        let output = self.output(name, path.as_deref(), arguments, self.settings.timeout().duration()).await?;
        if output.code != Some(0) {
            bail!(failure_message(name, &output));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    pub(super) async fn output(
        &self,
        name: &str,
        path: Option<&Path>,
        arguments: &[impl AsRef<OsStr>],
        timeout: Duration,
    ) -> Result<ProcessOutput> {
        let advice = format!("install it, and run `tieline agent supervisor {}` again", self.settings.kind);
        let path = path.with_context(|| format!("{name} was not found when the supervisor was set up; {advice}"))?;
        let path = which::which_in(path, self.settings.env.get("PATH").cloned().or(std::env::var("PATH").ok()), "/")
            .ok()
            .with_context(|| format!("{} is missing or cannot be run; {advice}", path.display()))?;
        let spawner = self.host.spawner.with_own_tracker();
        let home = self.host.layout.home();
        let mut command = spawner.command(path, home, StdinSource::Nothing, false);
        command.args(arguments).env("TIELINE_HOME", home).envs(&self.settings.env);
        let Ok(output) = tokio::time::timeout(timeout, spawner.output(command, OUTPUT_BYTES)).await else {
            // Whatever the program was going to write must be written, or never be, before anyone reads the log.
            spawner.wait_for_children().await;
            bail!("{name} did not answer within {timeout:?}, and was stopped");
        };
        let output = output?;
        ensure!(!output.overflowed, "{name} printed more than {} MiB, and was stopped", OUTPUT_BYTES >> 20);
        Ok(output)
    }
}

pub(super) fn failure_message(name: &str, output: &ProcessOutput) -> String {
    match (output.stderr.lines().next_back(), output.code) {
        (Some(reason), _) => format!("{name} failed: {}", text::shorten(reason, 500)),
        (None, Some(code)) => format!("{name} failed with code {code}, and gave no reason"),
        (None, None) => format!("{name} was killed"),
    }
}
