//! The keeper is a process between the computer and one program. It confines the program, and ends the program's whole
//! process tree when the computer closes the keeper's socket.
//!
//! The keeper outlasts the program for as long as anything that the program started lives, so `server &` keeps running
//! and can still be cancelled.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result};
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
};
use rustix::event::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};
use tieline_process_tree::ProcessTree;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

/// What a keeper is to run, and how. It is passed to the keeper as one JSON argument.
#[derive(Serialize, Deserialize)]
pub struct ProgramSpec {
    pub command: Vec<String>,
    /// The terminal to run on, in place of pipes.
    pub terminal: Option<PathBuf>,
    #[serde(rename = "rank")]
    pub role: ProgramRole,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ProgramRole {
    /// A part of the desktop is confined like a job, since a job can ask it to start a program.
    Part,
    /// A job is killed before the desktop's own parts when memory runs out.
    Job,
    /// The browser is the only program that may open the hidden folder.
    Browser,
}

pub fn has_landlock() -> bool {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::MakeBlock)
        .and_then(Ruleset::create)
        .is_ok()
}

/// Enters a Landlock domain, from which the memory and environment of processes outside cannot be read, even by root.
///
/// Landlock can only allow, so to hide one folder it allows all that lies beside the path to it. Names can be listed
/// everywhere, or else `ls /` would fail.
fn confine(hidden: Option<&Path>) -> Result<()> {
    let all = AccessFs::from_all(ABI::V3);
    let root = PathBeneath::new(PathFd::new("/")?, if hidden.is_some() { AccessFs::ReadDir.into() } else { all });
    let mut rules = Ruleset::default().handle_access(all)?.create()?.add_rule(root)?;
    for step in hidden.iter().flat_map(|hidden| hidden.ancestors()) {
        let siblings = step.parent().into_iter().flat_map(std::fs::read_dir).flatten().flatten();
        // Symlinks are skipped: a link's target has a rule of its own, or is the hidden folder.
        for entry in
            siblings.filter(|entry| entry.path() != step && entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
        {
            if let Ok(allowed) = PathFd::new(entry.path()) {
                rules = rules.add_rule(PathBeneath::new(allowed, all))?;
            }
        }
    }
    rules.restrict_self()?;
    Ok(())
}

pub async fn run_keeper(spec: &str, hidden: &Path) -> Result<()> {
    let ProgramSpec { command, terminal, role } = serde_json::from_str(spec)?;
    let mut keeper_socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::process::setsid()?;
    confine((role != ProgramRole::Browser).then_some(hidden))?;
    if role == ProgramRole::Job {
        let _ = std::fs::write("/proc/self/oom_score_adj", "500");
    }
    // A terminal's keys and a program's `kill 0` reach this process too, and are not meant for it.
    let stop = SignalKind::from_raw(rustix::process::Signal::TSTP.as_raw());
    let _caught =
        [SignalKind::interrupt(), SignalKind::quit(), SignalKind::hangup(), SignalKind::terminate(), stop].map(signal);

    let (program, arguments) = command.split_first().context("no program was named")?;
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::piped());
    if let Some(path) = terminal {
        // The first terminal that a session's leader opens becomes the session's.
        let terminal = File::options().read(true).write(true).open(path)?;
        command.stdin(terminal.try_clone()?).stdout(terminal.try_clone()?).stderr(terminal);
    }
    let (mut tree, input) = ProcessTree::spawn(&mut command).with_context(|| format!("cannot start {program}"))?;
    drop(command);
    keeper_socket.write_all(&tree.pid.to_be_bytes())?;

    if let Some(mut input) = input {
        thread::spawn(move || io::copy(&mut io::stdin(), &mut input));
    }
    // The end of the input closes only one direction of the socket. The computer dropping its end closes both.
    let (sender, hung_up) = oneshot::channel::<()>();
    thread::spawn(move || {
        let _sender = sender;
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&io::stdin(), PollFlags::empty())], None))
    });
    let run_to_end = async {
        let code = tree.exit_code().await;
        let _ = keeper_socket.write_all(&[code]);
        tree.gone().await;
    };
    tokio::select! {
        () = run_to_end => {}
        _ = hung_up => tree.end().await,
    }
    Ok(())
}
