//! Runs a forge's own program, which has the owner's sign-in.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::process::{Spawner, StdinSource};

const TIMEOUT: Duration = Duration::from_secs(120);
const OUTPUT_BYTES: usize = 32 << 20;

pub(super) struct ForgeCli {
    spawner: Spawner,
    name: &'static str,
    env: Vec<(&'static str, String)>,
}

impl ForgeCli {
    pub fn new(spawner: &Spawner, name: &'static str, env: Vec<(&'static str, String)>) -> Result<Self> {
        ensure!(
            which::which(name).is_ok(),
            "{name} is not on the machine's PATH; install it, and run `{name} auth login`"
        );
        Ok(Self { spawner: spawner.clone(), name, env })
    }

    /// Runs the program outside any repository, so that it guesses nothing from one.
    pub async fn run(&self, arguments: &[&str]) -> Result<String> {
        let name = self.name;
        let mut command = self.spawner.command(name, &std::env::temp_dir(), StdinSource::Nothing, false);
        command.args(arguments).envs(self.env.iter().cloned()).env("NO_COLOR", "1").env_remove("CLICOLOR_FORCE");
        let output = tokio::time::timeout(TIMEOUT, self.spawner.output(command, OUTPUT_BYTES)).await;
        let output = output
            .with_context(|| format!("{name} took over two minutes; see whether `{name} auth status` works"))??;
        ensure!(
            output.code == Some(0),
            "{name} failed: {}\n`{name} auth status` on the machine says whether it is signed in",
            output.stderr
        );
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }

    pub async fn json<T: serde::de::DeserializeOwned>(&self, arguments: &[&str]) -> Result<T> {
        serde_json::from_str(&self.run(arguments).await?).with_context(|| format!("cannot read {}'s answer", self.name))
    }
}
