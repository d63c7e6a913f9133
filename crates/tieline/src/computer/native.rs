//! A computer with no container: a process of the user's own.

use std::{fs::File, process::Stdio};

use anyhow::{Context, Result, bail};
use tieline_host::{
    computer::{
        named::{NamedComputer, RunsAs, StartRecord},
        program,
    },
    os,
};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::StartArgs;

pub async fn start(computer: &NamedComputer, options: &StartArgs, port: u16) -> Result<StartRecord> {
    let log_file = File::create(computer.log_file())?;
    log_file.lock()?;
    let mut command = tokio::process::Command::new(program()?);
    command
        .env_remove("TIELINE_COMPUTER_TOKEN")
        .env_remove("HOTLINE_COMPUTER_TOKEN")
        .env("TIELINE_COMPUTER_TOKEN_FILE", computer.token_file());
    command
        .env("TIELINE_COMPUTER_HOME", computer.folder.join("home"))
        .env("TIELINE_COMPUTER_SCREEN", options.screen.unwrap_or_default().to_string());
    command.env("TIELINE_COMPUTER_ADDR", format!("127.0.0.1:{port}"));
    os::in_own_group(command.as_std_mut());
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log_file).spawn()?;

    let Some(line) = BufReader::new(child.stdout.take().expect("piped")).lines().next_line().await? else {
        bail!("{} did not start: {}", computer.name, log(computer)?.trim_start_matches("tieline-computer: "));
    };
    if let Err(error) = require_browser() {
        crate::terminal::print_error(&error);
    }
    let url = serde_json::from_str::<serde_json::Value>(&line)?["url"].as_str().context("it gave no address")?.into();
    Ok(StartRecord {
        url,
        runs: RunsAs::Native { pid: child.id().context("it has ended")? },
        options: options.to_command_line(),
    })
}

/// Fails if Chromium is missing. The desktop starts without it, and only the browser tool needs it.
pub fn require_browser() -> Result<()> {
    which::which("chromium").ok().map(drop).context("the browser tool needs chromium; install Debian's chromium")
}

pub async fn stop(computer: &NamedComputer, pid: u32) -> Result<()> {
    if computer.is_running(&computer.started()?).await {
        os::terminate(pid)?;
        let log = File::open(computer.log_file())?;
        tokio::task::spawn_blocking(move || log.lock_shared()).await??;
    }
    Ok(())
}

pub fn log(computer: &NamedComputer) -> Result<String> {
    Ok(std::fs::read_to_string(computer.log_file())?)
}
