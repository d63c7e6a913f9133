//! Keeps a program and all that it starts, so that they can be ended together.
//!
//! This crate is for a process that has no other children. It reaps every child, and on Linux it adopts orphans, so a
//! grandchild that detached itself is still a descendant. On other systems an orphan is recognised by its process
//! group, or from having been seen earlier.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::{
    collections::HashSet,
    io,
    process::{ChildStdin, Command},
    time::Duration,
};

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, Signal, System};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

/// How long a tree has to end by itself after SIGTERM.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct ProcessTree {
    pub pid: u32,
    exit: oneshot::Receiver<u8>,
    all_gone: CancellationToken,
    adopts_orphans: bool,
}

impl ProcessTree {
    /// Starts a program. Also returns its standard input, if that is piped.
    pub fn spawn(command: &mut Command) -> io::Result<(Self, Option<ChildStdin>)> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        Self::spawn_with(command, cfg!(target_os = "linux"))
    }

    fn spawn_with(command: &mut Command, adopts_orphans: bool) -> io::Result<(Self, Option<ChildStdin>)> {
        let mut child = command.spawn()?;
        let pid = child.id();
        let stdin = child.stdin.take();
        let (sender, exit) = oneshot::channel();
        let all_gone = CancellationToken::new();
        let token = all_gone.clone();
        std::thread::spawn(move || system::reap(child, sender, &token));
        Ok((Self { pid, exit, all_gone, adopts_orphans }, stdin))
    }

    /// Waits for the program itself, and may be called only once. A program that a signal ended gives 128 plus the
    /// signal's number, as in a shell.
    pub async fn exit_code(&mut self) -> u8 {
        (&mut self.exit).await.unwrap_or(1)
    }

    /// Waits until nothing of the tree is left.
    pub async fn gone(&self) {
        self.all_gone.cancelled().await;
    }

    /// Sends SIGTERM to every process that is left, and kills those that outlast the grace period.
    pub async fn end(self) {
        if self.adopts_orphans { self.end_descendants().await } else { self.end_with_orphans().await }
    }

    async fn end_descendants(self) {
        let mut members = Members::default();
        let mut signal = Signal::Term;
        let mut max_wait = GRACE_PERIOD;
        // No children means no descendants, which is the usual case and needs no search.
        while !self.all_gone.is_cancelled() {
            members.signal(Some(signal));
            let _ = timeout(max_wait, self.all_gone.cancelled()).await;
            // The kill is repeated, because a process can fork between the search and the signal.
            signal = Signal::Kill;
            max_wait = POLL_INTERVAL;
        }
    }

    /// Polls until no process of the tree is left, because nothing reports the end of a process that is not our child.
    async fn end_with_orphans(self) {
        let mut members = Members::default();
        let mut has_group = true;
        let mut signal = Some(Signal::Term);
        let deadline = Instant::now() + GRACE_PERIOD;
        loop {
            // The descendants are signalled before the group, while their parents are alive to lead to them.
            let alive = members.signal(signal);
            has_group = has_group && system::signal_group(self.pid, signal);
            if alive == 0 && !has_group {
                break;
            }
            // What is left of the group after this is only waiting to be reaped.
            has_group &= signal != Some(Signal::Kill);
            sleep(POLL_INTERVAL).await;
            signal = (Instant::now() >= deadline).then_some(Signal::Kill);
        }
        self.gone().await;
    }
}

/// Finds what is left of a tree.
#[derive(Default)]
struct Members {
    /// Each process seen so far, with its start time, since process ids are reused.
    seen: HashSet<(Pid, u64)>,
}

impl Members {
    /// Sends `signal`, if any, to each process of the tree. Returns how many are alive and could be signalled.
    fn signal(&mut self, signal: Option<Signal>) -> usize {
        let mut system = System::new();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing().without_tasks());
        let mut tree = HashSet::from([Pid::from_u32(std::process::id())]);
        let mut alive = 0;
        loop {
            let is_member = |process: &&Process| {
                process.parent().is_some_and(|parent| tree.contains(&parent))
                    || self.seen.contains(&(process.pid(), process.start_time()))
            };
            let generation: Vec<_> = system
                .processes()
                .values()
                .filter(|process| !tree.contains(&process.pid()))
                .filter(is_member)
                .collect();
            if generation.is_empty() {
                return alive;
            }
            for process in generation {
                tree.insert(process.pid());
                self.seen.insert((process.pid(), process.start_time()));
                // Windows has no SIGTERM.
                let is_reached =
                    signal.is_none_or(|signal| process.kill_with(signal).unwrap_or_else(|| process.kill()));
                alive += usize::from(is_reached && process.status() != ProcessStatus::Zombie);
            }
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::{
        io::{BufRead, BufReader, Read},
        os::unix::process::CommandExt,
    };

    use super::*;

    /// This has to be the crate's only test, since a tree reaps every child of the process.
    #[tokio::test]
    async fn where_orphans_are_not_adopted_those_that_ignore_sigterm_still_end() {
        // One process is an orphan from the start, and the other leaves the group. Each holds the pipe for as long as
        // it lives.
        let script = r#"stubborn='trap "" TERM; echo ready; exec sleep 600'; (sh -c "$stubborn" &); set -m; sh -c "$stubborn" & wait"#;
        let (reader, writer) = io::pipe().unwrap();
        let (tree, _) = ProcessTree::spawn_with(
            Command::new("bash")
                .args(["-c", script])
                .stdout(writer)
                .stderr(std::process::Stdio::null())
                .process_group(0),
            false,
        )
        .unwrap();
        let mut reader = BufReader::new(reader);
        assert_eq!(reader.by_ref().lines().take(2).count(), 2);
        tree.end().await;
        rustix::io::ioctl_fionbio(reader.get_ref(), true).unwrap();
        assert_eq!(reader.read(&mut [0]).map_err(|error| error.kind()), Ok(0), "something still holds the pipe");
    }
}
