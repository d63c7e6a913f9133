//! The commands for a terminal inside the computer: `prepare`, `packages` and `open`.
//!
//! A terminal has no token, so these reach the computer through a socket that only its own user can open. They do nothing
//! that a job could not do by itself.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::{fs::symlink, net::UnixStream},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, unix::WriteHalf},
};

use crate::{
    Computer,
    jobs::{JobSpec, JobState, OUTPUT_BYTES, PERSON},
    session::COMMANDS_VARIABLE,
    workspace::{self, PrepareRequest, WorkspacePhase, catalog::CATALOG},
};

const SOCKET: &str = "socket";
const PROGRAM_NAMES: [&str; 2] = ["tieline-computer", "hotline-computer"];
const MAX_COMMAND_BYTES: u64 = 64 << 10;
const XTERM_OPTIONS: [&str; 8] =
    ["-fa", "Monospace", "-fs", "12", "-geometry", "110x32", "-xrm", "*selectToClipboard: true"];

#[derive(Parser, Serialize, Deserialize)]
#[command(name = "tieline-computer")]
pub enum TerminalCommand {
    /// Get a workspace's packages, and run its hooks and services. With no options, as its manifest says
    Prepare {
        /// A project's folder in the home
        #[arg(long, value_name = "DIR", default_value = ".")]
        workspace: PathBuf,
        /// Names in Nixpkgs
        #[arg(long, value_name = "NAME", num_args = 1..)]
        packages: Option<Vec<String>>,
        /// A local flake, such as .#dev
        #[arg(long, conflicts_with = "packages")]
        flake: Option<String>,
        /// Move to this computer's Nixpkgs, or update the flake's lock
        #[arg(long)]
        upgrade: bool,
    },
    /// List common names in Nixpkgs
    Packages,
    /// Open a new terminal in a folder, with the packages of its workspace
    Open {
        #[arg(value_name = "DIR", default_value = ".")]
        folder: PathBuf,
    },
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Output(String),
    Done,
    Failed(String),
}

/// Runs one of the commands, in the process that the person started.
pub fn run_subcommand() -> Result<()> {
    let mut command = TerminalCommand::parse();
    let mut stdout = std::io::stdout();
    match &mut command {
        TerminalCommand::Packages => {
            for (group, names) in &CATALOG.packages {
                writeln!(stdout, "{group}: {}", names.join(" "))?;
            }
            return Ok(writeln!(
                stdout,
                "\nAny other name in Nixpkgs works too: tieline-computer prepare --packages NAME..."
            )?);
        }
        TerminalCommand::Prepare { workspace: folder, .. } | TerminalCommand::Open { folder } => {
            let real = folder.canonicalize().ok().filter(|real| real.is_dir());
            *folder = real.with_context(|| format!("there is no folder {}", folder.display()))?;
        }
    }
    let commands = std::env::var_os(COMMANDS_VARIABLE).context("run this in a terminal or a job of the computer")?;
    let mut socket = UnixStream::connect(Path::new(&commands).join(SOCKET)).context("the computer does not answer")?;
    writeln!(socket, "{}", serde_json::to_string(&command)?)?;
    for line in BufReader::new(socket).lines() {
        match serde_json::from_str(&line?)? {
            Reply::Output(text) => stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())?,
            Reply::Done => return Ok(()),
            Reply::Failed(why) => bail!(why),
        }
    }
    bail!("the computer stopped")
}

/// Puts the commands on the PATH of jobs, and answers them.
pub async fn serve(computer: Arc<Computer>) -> Result<()> {
    let folder = &computer.session.commands;
    for name in PROGRAM_NAMES {
        symlink(&computer.jobs.spawner.program, folder.join(name))?;
    }
    let listener = UnixListener::bind(folder.join(SOCKET))?;
    loop {
        let Ok((mut socket, _)) = listener.accept().await else {
            // The computer is out of file descriptors, for now.
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let computer = computer.clone();
        tokio::spawn(async move {
            let (from, mut to) = socket.split();
            let run = async {
                let mut line = String::new();
                tokio::io::BufReader::new(from.take(MAX_COMMAND_BYTES)).read_line(&mut line).await?;
                run(&computer, serde_json::from_str(&line)?, &mut to).await
            };
            let end = run.await.map_or_else(|error| Reply::Failed(format!("{error:#}")), |()| Reply::Done);
            reply(&mut to, end).await
        });
    }
}

async fn reply(to: &mut WriteHalf<'_>, reply: Reply) -> Result<()> {
    Ok(to.write_all(format!("{}\n", serde_json::to_string(&reply)?).as_bytes()).await?)
}

async fn run(computer: &Arc<Computer>, command: TerminalCommand, to: &mut WriteHalf<'_>) -> Result<()> {
    let (folder, request) = match command {
        TerminalCommand::Packages => return Ok(()),
        TerminalCommand::Open { folder } => return open(computer, Some(folder)).await,
        TerminalCommand::Prepare { workspace, packages, flake, upgrade } => {
            (workspace, PrepareRequest { manifest: None, packages, flake, upgrade })
        }
    };
    let root = computer.home.resolve_folder(&folder)?;
    let begun = workspace::prepare(computer, &folder, request, PERSON)?;
    if let Some(job) = begun["job"]["id"].as_str().and_then(|id| computer.jobs.get(id).ok()) {
        let mut changes = computer.jobs.watch();
        let mut cursor = 0;
        loop {
            let has_ended = job.record().state != JobState::Running;
            let part = job.read(cursor, OUTPUT_BYTES);
            cursor = part["next_cursor"].as_u64().unwrap_or(cursor);
            reply(to, Reply::Output(part["output"].as_str().unwrap_or_default().into())).await?;
            if has_ended {
                break;
            }
            changes.changed().await?;
        }
    }
    let progress = loop {
        let progress = computer.workspaces.wait(&root, Duration::from_secs(3600), WorkspacePhase::is_busy).await;
        if !progress.phase.is_busy() {
            break progress;
        }
    };
    ensure!(progress.phase == WorkspacePhase::Ready, progress.error.unwrap_or("the prepare was stopped".into()));
    let shown = folder.display();
    let words = format!("{shown} is ready. For a terminal that has its packages, run `tieline-computer open` there.\n");
    reply(to, Reply::Output(words)).await
}

/// Opens a terminal for the person: in `folder`, or else in the project that is shared with the computer, or in the home.
pub async fn open(computer: &Arc<Computer>, folder: Option<PathBuf>) -> Result<()> {
    let cwd = folder.or_else(|| Some(computer.home.path.join("workspace")).filter(|shared| shared.is_dir()));
    // A terminal is how the person mends a workspace whose packages are missing, so it then starts without them.
    let lacks_packages =
        workspace::prepared::environment(&computer.home, cwd.as_deref().unwrap_or("".as_ref())).is_err();
    let terminal = JobSpec {
        command: "xterm".into(),
        args: XTERM_OPTIONS.into_iter().chain(["-e", "bash"]).map(Into::into).collect(),
        cwd,
        // What the person types is not kept where the agent could read it.
        env: [("HISTFILE".into(), "/dev/null".into())].into(),
        label: Some("Terminal".into()),
        is_internal: lacks_packages,
        ..JobSpec::default()
    };
    let record =
        computer.jobs.start(terminal, PERSON)?.wait(Duration::from_secs(5), |record| record.pid.is_some()).await;
    ensure!(record.state == JobState::Running, "The terminal did not start. It needs Debian's xterm.");
    Ok(())
}
