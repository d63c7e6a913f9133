//! The keeper: a small process between the host and each program that it starts.
//!
//! It exists so that a program's whole tree ends with it, however the host goes. Its standard input is a pipe from the
//! host, so even a host killed outright is seen as the end of that pipe. On Linux it adopts orphans, so a grandchild
//! that detached itself is still its descendant.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, PipeWriter, Read, Write},
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tieline_process_tree::ProcessTree;
use tokio_util::sync::CancellationToken;

use crate::os;

/// bubblewrap gives up if something on the machine is unmounted while it sets up, as when a container stops.
const SANDBOX_TRIES: usize = 3;
const GRACE_PERIOD: Duration = Duration::from_secs(5);

/// What the host tells a keeper, as one JSON argument.
#[derive(Serialize, Deserialize)]
pub struct KeeperConfig {
    /// The keeper holds a shared lock on this file while any of its processes lives, so that the next host can wait for
    /// this host's leftovers.
    pub(super) lock: PathBuf,
    pub(super) input: StdinSource,
    /// Whether the program's standard error joins its standard output.
    pub(super) merge_output: bool,
    pub(super) is_bubblewrap: bool,
    /// Whether the program gets a moment to end by itself before it is stopped.
    pub(super) may_finish: bool,
}

#[derive(Serialize, Deserialize)]
pub enum StdinSource {
    Nothing,
    File(PathBuf),
    /// The program reads what the host writes to the keeper.
    Relayed,
    /// The program has this terminal for its input and all of its output, and starts a session of its own.
    Terminal(PathBuf),
}

/// Runs `command` and returns its exit code once nothing of its tree is left.
pub async fn keep(config: &str, command: &[OsString]) -> Result<u8> {
    let config: KeeperConfig = serde_json::from_str(config)?;
    let lock = File::create(&config.lock)?;
    lock.lock_shared()?;
    os::detach_from_terminal();
    let mut shutdown_signal = std::pin::pin!(os::shutdown_signal()?);

    let (program, arguments) = command.split_first().context("no program was named")?;
    let (relayed, relaying) = io::pipe()?;
    let host_gone = relay(matches!(config.input, StdinSource::Relayed).then_some(relaying));
    let mut tries = 1;
    loop {
        let stdin = match &config.input {
            StdinSource::Nothing => Stdio::null(),
            StdinSource::File(path) => File::open(path)?.into(),
            StdinSource::Relayed => relayed.try_clone()?.into(),
            StdinSource::Terminal(path) => os::open_terminal(path)?.into(),
        };
        let stderr = if config.merge_output { io::stdout().into() } else { Stdio::inherit() };
        let mut command = Command::new(program);
        let mut status = None;
        if config.is_bubblewrap {
            let (reader, writer) = io::pipe()?;
            command.arg("--json-status-fd").arg(os::make_inheritable(&writer)?.to_string());
            status = Some((reader, writer));
        }
        command.args(arguments).stdin(stdin).stderr(stderr);
        match &config.input {
            // The leader of a process group cannot start a session.
            StdinSource::Terminal(path) => command.stdout(os::open_terminal(path)?).stderr(os::open_terminal(path)?),
            _ => os::in_own_group(&mut command),
        };
        let started = ProcessTree::spawn(&mut command);
        let status = status.map(|(reader, _writer)| reader);
        let (mut tree, _) = started.with_context(|| format!("cannot start {}", program.display()))?;
        let code = tokio::select! {
            code = tree.exit_code() => Some(code),
            () = host_gone.cancelled() => None,
            () = &mut shutdown_signal => None,
        };
        if config.may_finish && code.is_none() {
            let _ = tokio::time::timeout(GRACE_PERIOD, tree.exit_code()).await;
        }
        tree.end().await;
        let Some(code) = code else { return Ok(143) };

        // bubblewrap reports an exit code only for a program that it has started.
        let never_started = |status| io::read_to_string(status).is_ok_and(|json| !json.contains("exit-code"));
        if code != 1 || !status.is_some_and(never_started) {
            return Ok(code);
        }
        if tries == SANDBOX_TRIES {
            // 126 is a shell's code for what it cannot run. bubblewrap's own code, 1, would pass for git's "no".
            return Ok(126);
        }
        tries += 1;
    }
}

/// Copies our standard input to the child, and cancels the token at its end. The copy has a thread of its own, so a
/// child that does not read cannot hide the end from us.
fn relay(child: Option<PipeWriter>) -> CancellationToken {
    let ended = CancellationToken::new();
    let (sender, chunks) = std::sync::mpsc::channel::<Vec<u8>>();
    if let Some(mut child) = child {
        thread::spawn(move || chunks.into_iter().try_for_each(|chunk| child.write_all(&chunk)));
    }
    let guard = ended.clone().drop_guard();
    thread::spawn(move || {
        let _guard = guard;
        let mut buffer = [0; 16384];
        loop {
            match io::stdin().read(&mut buffer) {
                Ok(count @ 1..) => drop(sender.send(buffer[..count].to_vec())),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => break,
            }
        }
    });
    ended
}
