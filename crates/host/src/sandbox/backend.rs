//! The program that makes sandboxes on this machine.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::{Sandbox, SandboxPlan, bubblewrap, runtime};
use crate::{policy::Rules, system::LocalSystem};

/// This variable chooses the back end, so that the one for macOS can also be run on Linux.
const VARIABLE: &str = "TIELINE_SANDBOX";

#[derive(Clone)]
pub(crate) enum SandboxBackend {
    Bubblewrap {
        program: PathBuf,
        has_overlays: bool,
    },
    /// `@anthropic-ai/sandbox-runtime`, which uses Seatbelt on macOS.
    Runtime {
        program: PathBuf,
    },
}

impl SandboxBackend {
    /// Returns `None` only if the rules turn the sandbox off.
    pub async fn for_rules(system: &LocalSystem, rules: &Rules) -> Result<Option<Self>> {
        if !rules.is_sandboxed() {
            return Ok(None);
        }
        Self::find(system)
            .await
            .map(Some)
            .context("no task runs without a sandbox, unless its repository has `--sandbox off`")
    }

    pub async fn find(system: &LocalSystem) -> Result<Self> {
        let usual = if cfg!(target_os = "linux") { "bubblewrap" } else { "runtime" };
        match std::env::var(VARIABLE).as_deref().unwrap_or(usual) {
            "bubblewrap" => Self::bubblewrap(system),
            "runtime" => runtime::find(system).await,
            _ => bail!("{VARIABLE} is bubblewrap or runtime; change it or unset it"),
        }
    }

    pub fn bubblewrap(system: &LocalSystem) -> Result<Self> {
        bubblewrap::find(&system.layout.caches())
    }

    pub(super) fn has_overlays(&self) -> bool {
        matches!(self, Self::Bubblewrap { has_overlays: true, .. })
    }
}

impl SandboxPlan {
    pub fn build(&self) -> Result<Sandbox> {
        match &self.backend {
            SandboxBackend::Bubblewrap { program, .. } => Ok(bubblewrap::render(self, program)),
            SandboxBackend::Runtime { program } => runtime::render(self, program),
        }
    }
}

pub fn check_for_desktop(system: &LocalSystem) -> Result<()> {
    SandboxBackend::bubblewrap(system).map(drop)
}

/// Returns the name of the back end that makes sandboxes here. The error has the command that fixes the problem.
pub async fn check(system: &LocalSystem) -> Result<&'static str> {
    Ok(match SandboxBackend::find(system).await? {
        SandboxBackend::Bubblewrap { has_overlays: true, .. } => "bubblewrap",
        SandboxBackend::Bubblewrap { .. } => "bubblewrap, without overlays, so each repository's caches start empty",
        SandboxBackend::Runtime { .. } => "sandbox-runtime",
    })
}
