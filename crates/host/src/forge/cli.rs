//! Runs a forge's own program, which has the owner's sign-in.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::feedback::{MAX_PAGES, RateLimited, Withheld, items_of};
use crate::process::{Spawner, StdinSource};

const TIMEOUT: Duration = Duration::from_secs(120);
/// The most that GitHub and GitLab put on one page.
const PAGE_ITEMS: usize = 100;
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
        if output.code != Some(0) {
            let words = format!(
                "{name} failed: {}\n`{name} auth status` on the machine says whether it is signed in",
                output.stderr
            );
            if words.contains("HTTP 429") || words.to_lowercase().contains("rate limit") {
                return Err(anyhow::Error::new(RateLimited { retry_after: None }).context(words));
            }
            ensure!(!words.contains("HTTP 403") && !words.contains("HTTP 404"), Withheld(words));
            bail!(words);
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }

    /// Reads every page of one of the REST API's lists. `list` names the field that has the items, if any does.
    pub async fn all_pages(&self, path: &str, list: &str) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        for page in 1..=MAX_PAGES {
            let items =
                items_of(self.json(&["api", &format!("{path}?per_page={PAGE_ITEMS}&page={page}")]).await?, list)?;
            let is_last = items.len() < PAGE_ITEMS;
            all.extend(items);
            if is_last {
                return Ok(all);
            }
        }
        bail!("{path} has over {MAX_PAGES} pages")
    }

    pub async fn json<T: serde::de::DeserializeOwned>(&self, arguments: &[&str]) -> Result<T> {
        serde_json::from_str(&self.run(arguments).await?).with_context(|| format!("cannot read {}'s answer", self.name))
    }
}
