//! `tieline shell` and `tieline preview`: the owner's own hands on a task, at its machine.

use std::ffi::OsString;

use anyhow::Result;
use tieline_core::TaskId;
use tieline_host::{
    os,
    tasks::{self, HandBackOutcome, PreviewNews, PreviewRequest, ShellProgram, Takeover},
};
use tokio_util::sync::CancellationToken;

use crate::{ExitCode, home::TielineHome, terminal};

#[derive(clap::Args)]
pub struct ShellArgs {
    task: TaskId,
    /// Resume the worker's conversation in its agent's own terminal program
    #[arg(long, conflicts_with = "command")]
    agent: bool,
    /// A program to run in place of your shell. Its exit code becomes tieline's
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl ShellArgs {
    pub async fn run(self, home: &TielineHome) -> Result<ExitCode> {
        let program = match self.command {
            _ if self.agent => ShellProgram::Agent,
            words if words.is_empty() => ShellProgram::Shell,
            words => ShellProgram::Command(words),
        };
        let takeover = Takeover::begin(&home.host().await?, self.task).await?;
        let stop = stop_on_signal()?;
        let code = takeover.run(program, &stop, |words| terminal::note(&words)).await;
        let is_host_running = home.claim("host").is_err();
        match terminal::with_spinner("Handing back", takeover.hand_back(is_host_running, &stop)).await? {
            HandBackOutcome::NotOpened => {}
            outcome => terminal::note(&format!("{} {outcome}", self.task)),
        }
        code
    }
}

#[derive(clap::Args)]
pub struct PreviewArgs {
    task: TaskId,
    /// The port that the dev server listens on [default: the one that it prints or opens]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// The dev server's command [default: the project's, such as `npm run dev`]
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl PreviewArgs {
    pub async fn run(self, home: &TielineHome) -> Result<()> {
        let Self { task, port, command } = self;
        let tell = |news| match news {
            PreviewNews::Line(words) => terminal::note(&words),
            PreviewNews::Ready(address) => terminal::print(&address),
        };
        tasks::preview(&home.host().await?, PreviewRequest { task, command, port }, &stop_on_signal()?, tell).await
    }
}

/// Returns a token that Ctrl-C, SIGTERM or the closing of the terminal cancels.
fn stop_on_signal() -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    let (shutdown, hangup) = (os::shutdown_signal()?, os::hangup_signal()?);
    let stop_on_drop = stop.clone().drop_guard();
    tokio::spawn(async move {
        let _stop = stop_on_drop;
        tokio::select! {
            () = shutdown => {}
            () = hangup => {}
        }
    });
    Ok(stop)
}
