//! Runs the user's own tunnel program for as long as the hub lives, and tells the hub the address that it gets.

use std::{path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use tieline_hub::Hub;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    sync::watch,
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::{
    home::{self, TielineHome},
    terminal,
};

/// This leaves the user time to follow a link that enables Funnel.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// A tunnel that has run for this long is started again at once.
const STABLE_RUN_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum TunnelProgram {
    /// Tailscale Funnel, whose address stays the same
    Tailscale,
    /// A Cloudflare quick tunnel, which needs no account and has a new address at each start
    Cloudflared,
}

impl TunnelProgram {
    /// On a Mac, Tailscale's command is its app, which is not on `PATH`.
    fn find(self) -> Option<PathBuf> {
        let roots = std::env::home_dir().into_iter().chain(["/".into()]).filter(|_| matches!(self, Self::Tailscale));
        let apps = roots.map(|root| root.join("Applications/Tailscale.app/Contents/MacOS/Tailscale"));
        [self.to_string().into()].into_iter().chain(apps).find_map(|program| which::which(program).ok())
    }

    fn arguments(self, home: &TielineHome, local: &str) -> Result<Vec<String>> {
        let settings = home.path.join("run/cloudflared.yml");
        let settings_path = settings.to_string_lossy();
        let arguments = match self {
            // Funnel runs in the foreground, so that the funnel closes with the program.
            Self::Tailscale => vec!["funnel", "--https=443", local],
            Self::Cloudflared => {
                // cloudflared would otherwise read the user's own settings, whose ingress rules win over `--url`.
                home::write_private(&settings, "no-autoupdate: true\n")?;
                vec!["tunnel", "--config", &settings_path, "--no-autoupdate", "--url", local]
            }
        };
        Ok(arguments.into_iter().map(Into::into).collect())
    }

    /// Finds the tunnel's address in a line of output, which may also have links to docs and to Cloudflare's own API.
    fn address_in(self, line: &str) -> Option<Url> {
        let domain = if let Self::Tailscale = self { ".ts.net" } else { ".trycloudflare.com" };
        let is_ours = |url: &Url| {
            url.path() == "/"
                && url.host_str().is_some_and(|host| host.ends_with(domain) && host != "api.trycloudflare.com")
        };
        line.split_whitespace()
            .filter(|word| word.starts_with("https://"))
            .filter_map(|word| Url::parse(word).ok())
            .find(is_ours)
    }

    /// Returns once there is an address. Dropping the handle closes the tunnel.
    pub async fn open(self, home: &TielineHome, hub: &Hub, local: &str) -> Result<AbortOnDropHandle<()>> {
        let program = self.find();
        let arguments = self.arguments(home, local)?;
        let from = match self {
            Self::Tailscale => "https://tailscale.com/download, or use --tunnel cloudflared, which needs no account",
            Self::Cloudflared => "https://github.com/cloudflare/cloudflared/releases",
        };
        let program = program.with_context(|| {
            format!("{self} is not on PATH; install it from {from}. For a proxy of your own, use --public-url")
        })?;
        let (address, mut known) = watch::channel(None);
        let running = TunnelProcess {
            tunnel: self,
            program,
            lock: home.path.join("run/tunnel.lock"),
            hub: hub.clone(),
            arguments: arguments.clone(),
            address,
        };
        let task = AbortOnDropHandle::new(tokio::spawn(running.keep_open()));
        match tokio::time::timeout(START_TIMEOUT, known.wait_for(Option::is_some)).await {
            Ok(Ok(_)) => Ok(task),
            _ => {
                bail!("{self} gave no address; see what it said above, and that `{self} {}` works", arguments.join(" "))
            }
        }
    }
}

struct TunnelProcess {
    tunnel: TunnelProgram,
    program: PathBuf,
    lock: PathBuf,
    hub: Hub,
    arguments: Vec<String>,
    address: watch::Sender<Option<Url>>,
}

impl TunnelProcess {
    /// Starts the program again whenever it stops, and gives up only if it never had an address.
    async fn keep_open(self) {
        let new_backoff = || {
            ExponentialBuilder::new()
                .with_min_delay(Duration::from_millis(500))
                .with_max_delay(STABLE_RUN_TIME)
                .without_max_times()
                .build()
        };
        let tunnel = self.tunnel;
        let mut backoff = new_backoff();
        loop {
            let started = Instant::now();
            let last_line = self.run().await.unwrap_or_else(|error| format!("{error:#}"));
            if self.address.borrow().is_none() {
                return;
            }
            if started.elapsed() > STABLE_RUN_TIME {
                backoff = new_backoff();
            }
            tracing::warn!(
                "{tunnel} stopped, and is started again. It last said: {}",
                tieline_core::text::plain(&last_line)
            );
            tokio::time::sleep(backoff.next().unwrap_or(STABLE_RUN_TIME)).await;
        }
    }

    /// Runs the program once, and returns the last line that it printed.
    async fn run(&self) -> Result<String> {
        // A tunnel that a killed hub left may still hold the port.
        drop(tieline_host::lock(self.lock.clone()).await?);
        let mut command = tieline_host::process::command_under_keeper(&self.program, self.lock.clone())?;
        // Without this variable, Tailscale's app opens its window when it sees no terminal.
        command.env("TAILSCALE_BE_CLI", "1");
        let mut child = command.args(&self.arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(child.stdout.take().expect("piped")).split(b'\n');
        let mut last = String::new();
        while let Some(line) = lines.next_segment().await? {
            last = String::from_utf8_lossy(&line).into();
            let old = self.address.borrow().clone();
            match self.tunnel.address_in(&last) {
                Some(url) => {
                    if old.is_some_and(|old| old != url) {
                        tracing::warn!("the public address is now {url}, so chat apps have to be connected again");
                    }
                    self.hub.set_public_url(url.clone());
                    self.address.send_replace(Some(url));
                }
                // The program may be asking the user for something.
                None if old.is_none() && !last.trim().is_empty() => terminal::note(&format!("{}: {last}", self.tunnel)),
                None => {}
            }
        }
        child.wait().await?;
        Ok(last)
    }
}
