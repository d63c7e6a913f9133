//! Starts programs, each under a [keeper](run_keeper), and reaps whatever ends: PID 1 inherits every orphan.

mod keeper;

use std::{
    collections::HashMap,
    os::fd::OwnedFd,
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, WaitOptions};
use tokio::{
    net::{UnixStream, unix::pipe},
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

pub use self::keeper::{ProgramRole, ProgramSpec, has_landlock, run_keeper};

pub const KEEPER_SUBCOMMAND: &str = "keep";

type RunningKeepers = HashMap<Pid, (oneshot::Sender<()>, TaskTrackerToken)>;

#[derive(Clone)]
pub struct ProgramSpawner {
    pub program: PathBuf,
    hidden: PathBuf,
    waiting: Arc<Mutex<RunningKeepers>>,
    tracker: TaskTracker,
}

pub struct SpawnedProgram {
    /// Bytes written to this socket are the program's input. The keeper writes back the program's pid in four bytes,
    /// and later its exit code in one byte. Closing the socket ends the whole process tree.
    pub keeper_socket: UnixStream,
    pub stdout: pipe::Receiver,
    pub stderr: pipe::Receiver,
    /// This channel closes when no process of the tree is left.
    pub gone: oneshot::Receiver<()>,
}

impl ProgramSpawner {
    /// `hidden` is the folder that only the browser may open.
    pub fn start(hidden: PathBuf) -> Result<Self> {
        let spawner =
            Self { program: std::env::current_exe()?, hidden, waiting: Arc::default(), tracker: TaskTracker::new() };
        let mut child_exits = signal(SignalKind::child())?;
        let waiting = spawner.waiting.clone();
        tokio::spawn(async move {
            while child_exits.recv().await.is_some() {
                let mut waiting = waiting.lock().expect("no panic under the lock");
                while let Ok(Some((pid, _))) = rustix::process::wait(WaitOptions::NOHANG) {
                    waiting.remove(&pid);
                }
            }
        });
        Ok(spawner)
    }

    /// `prepare` sets the folder and the environment.
    pub fn spawn(&self, spec: &ProgramSpec, prepare: impl FnOnce(&mut Command)) -> Result<SpawnedProgram> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let mut command = Command::new(&self.program);
        command
            .args([KEEPER_SUBCOMMAND, &serde_json::to_string(spec)?])
            .arg(&self.hidden)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        prepare(&mut command);

        // The child is spawned under the lock, so that the reaper cannot reap it before it is listed.
        let mut waiting = self.waiting.lock().expect("no panic under the lock");
        let mut child =
            command.spawn().context("cannot start a process; if the computer is out of them, cancel a job")?;
        let (sender, gone) = oneshot::channel();
        waiting.insert(Pid::from_child(&child), (sender, self.tracker.token()));
        ours.set_nonblocking(true)?;
        Ok(SpawnedProgram {
            keeper_socket: UnixStream::from_std(ours)?,
            stdout: pipe::Receiver::from_owned_fd(child.stdout.take().expect("piped").into())?,
            stderr: pipe::Receiver::from_owned_fd(child.stderr.take().expect("piped").into())?,
            gone,
        })
    }

    pub async fn wait_until_all_gone(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }
}
