//! Keeps a program and all that it starts, so that they can be ended together.
//!
//! It is for a process that has no other children: it reaps them all, and on Linux it adopts orphans, so a grandchild
//! that detached itself is still its descendant.

use std::{
    collections::HashSet,
    io,
    process::{ChildStdin, Command},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::{sync::oneshot, time::timeout};
use tokio_util::sync::CancellationToken;

/// How long a tree has to end by itself after SIGTERM.
const GRACE: Duration = Duration::from_secs(2);

pub struct Tree {
    pub pid: Pid,
    exit: oneshot::Receiver<u8>,
    all_gone: CancellationToken,
}

impl Tree {
    /// Starts a program. Also returns its standard input, if that is piped.
    pub fn plant(command: &mut Command) -> io::Result<(Self, Option<ChildStdin>)> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(getpid()))?;
        let mut child = command.spawn()?;
        let pid = Pid::from_child(&child);
        let (exit, all_gone) = reap(pid);
        Ok((Self { pid, exit, all_gone }, child.stdin.take()))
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
        let (mut signal, mut patience) = (Signal::TERM, GRACE);
        // On Linux, no children means no descendants, which is the usual case and needs no search.
        while !(cfg!(target_os = "linux") && all_gone.is_cancelled()) {
            signal_tree(pid, signal);
            if timeout(patience, all_gone.cancelled()).await.is_ok() {
                break;
            }
            // Again and again, because a process can fork between the search and the signal.
            (signal, patience) = (Signal::KILL, Duration::from_millis(50));
        }
    }
}

/// Reaps every child. Gives the exit code of `first`, and a token that is cancelled when no child is left.
fn reap(first: Pid) -> (oneshot::Receiver<u8>, CancellationToken) {
    let (sender, exit) = oneshot::channel();
    let all_gone = CancellationToken::new();
    let token = all_gone.clone();
    thread::spawn(move || {
        let wait = |options| rustix::io::retry_on_intr(|| rustix::process::wait(options));
        let mut sender = Some(sender);
        while let Ok(Some((pid, status))) = wait(WaitOptions::empty()) {
            if let Some(sender) = sender.take_if(|_| pid == first) {
                if wait(WaitOptions::NOHANG).is_err() {
                    token.cancel();
                }
                let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                let _ = sender.send(code.unwrap_or(1) as u8);
            }
        }
        token.cancel();
    });
    (exit, all_gone)
}

fn signal_tree(first: Pid, signal: Signal) {
    let mut system = System::new();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing().without_tasks());
    let mut tree = HashSet::from([sysinfo::Pid::from_u32(getpid().as_raw_pid() as u32)]);
    loop {
        let is_new = |(pid, process): &(&sysinfo::Pid, &sysinfo::Process)| {
            !tree.contains(*pid) && process.parent().is_some_and(|parent| tree.contains(&parent))
        };
        let generation: Vec<_> = system.processes().iter().filter(is_new).map(|(pid, _)| *pid).collect();
        if generation.is_empty() {
            break;
        }
        for pid in generation.iter().filter_map(|pid| Pid::from_raw(pid.as_u32() as i32)) {
            let _ = kill_process(pid, signal);
        }
        tree.extend(generation);
    }
    // Where orphans are not adopted, those that stayed in the group are still within reach.
    if !cfg!(target_os = "linux") {
        let _ = kill_process_group(first, signal);
    }
}
