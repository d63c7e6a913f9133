//! Keeps a program and all that it starts, so that they can be ended together.
//!
//! It is for a process that has no other children: it reaps them all, and on Linux it adopts orphans, so a grandchild
//! that detached itself is still its descendant.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::{
    collections::HashSet,
    io,
    process::{ChildStdin, Command},
    time::Duration,
};

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, Signal, System};
use tokio::{sync::oneshot, time::timeout};
use tokio_util::sync::CancellationToken;

/// How long a tree has to end by itself after SIGTERM.
const GRACE: Duration = Duration::from_secs(2);

pub struct Tree {
    pub pid: u32,
    exit: oneshot::Receiver<u8>,
    all_gone: CancellationToken,
}

impl Tree {
    /// Starts a program. Also returns its standard input, if that is piped.
    pub fn plant(command: &mut Command) -> io::Result<(Self, Option<ChildStdin>)> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let mut child = command.spawn()?;
        let (pid, stdin) = (child.id(), child.stdin.take());
        let ((sender, exit), all_gone) = (oneshot::channel(), CancellationToken::new());
        let token = all_gone.clone();
        std::thread::spawn(move || system::reap(child, sender, &token));
        Ok((Self { pid, exit, all_gone }, stdin))
    }

    /// Waits for the program itself, once. One that a signal ended has 128 and the signal's number, as in a shell.
    pub async fn exit_code(&mut self) -> u8 {
        (&mut self.exit).await.unwrap_or(1)
    }

    /// Waits until nothing of the tree is left.
    pub async fn gone(&self) {
        self.all_gone.cancelled().await;
    }

    /// Asks all that is left to end, then makes it.
    pub async fn end(self) {
        let Self { pid, all_gone, .. } = self;
        let (mut force, mut patience) = (false, GRACE);
        // On Linux, no children means no descendants, which is the usual case and needs no search.
        while !(cfg!(target_os = "linux") && all_gone.is_cancelled()) {
            signal_tree(pid, force);
            if timeout(patience, all_gone.cancelled()).await.is_ok() {
                break;
            }
            // Again and again, because a process can fork between the search and the signal.
            (force, patience) = (true, Duration::from_millis(50));
        }
    }
}

fn signal_tree(first: u32, force: bool) {
    let mut system = System::new();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing().without_tasks());
    let mut tree = HashSet::from([Pid::from_u32(std::process::id())]);
    loop {
        let is_new =
            |it: &&Process| !tree.contains(&it.pid()) && it.parent().is_some_and(|parent| tree.contains(&parent));
        let generation: Vec<_> = system.processes().values().filter(is_new).collect();
        if generation.is_empty() {
            break;
        }
        for process in &generation {
            // Windows has no SIGTERM.
            if force || process.kill_with(Signal::Term).is_none() {
                process.kill();
            }
        }
        tree.extend(generation.iter().map(|process| process.pid()));
    }
    system::signal_group(first, force);
}
