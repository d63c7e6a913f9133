//! One job's life: its process, its input and output, and its end.

use std::{os::fd::OwnedFd, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use rustix::{
    pty::{OpenptFlags, openpt, ptsname, unlockpt},
    termios::{Winsize, tcsetwinsize},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    sync::{mpsc, oneshot},
};

use super::{Job, JobRecord, JobState};
use crate::process::SpawnedProgram;

/// Text for a job's input, whether the input ends after it, and a channel that reports when it has been written.
pub type JobInput = (String, bool, oneshot::Sender<std::io::Result<()>>);

pub struct PseudoTerminal {
    master: OwnedFd,
    pub path: PathBuf,
    /// The terminal's other end is held open, because reading a terminal that nobody has open is an error.
    _held: OwnedFd,
}

impl PseudoTerminal {
    pub fn open() -> Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        tcsetwinsize(&master, Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 })?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let path = ptsname(&master, Vec::new())?.into_string()?.into();
        Ok(Self { _held: rustix::pty::ioctl_tiocgptpeer(&master, flags)?, master, path })
    }
}

/// Runs until nothing of the job is left, which may be long after its own program has ended.
pub async fn run(
    job: Arc<Job>,
    child: SpawnedProgram,
    terminal: Option<PseudoTerminal>,
    timeout: Option<Duration>,
    mut inputs: mpsc::Receiver<JobInput>,
) -> Result<()> {
    let SpawnedProgram { mut keeper_socket, mut stdout, stderr, gone } = child;
    let mut terminal_input = None;
    if let Some(terminal) = &terminal {
        stdout = pipe::Receiver::from_owned_fd_unchecked(terminal.master.try_clone()?)?;
        terminal_input = Some(pipe::Sender::from_owned_fd_unchecked(terminal.master.try_clone()?)?);
    }
    let pipes = [stdout, stderr];
    // Whatever a program wrote before it ended is in the pipes by then, though the runtime may not have been woken yet.
    let drain = || {
        let mut buffer = vec![0; 65536];
        for (stream, pipe) in pipes.iter().enumerate() {
            for _ in 0..32 {
                let Ok(count @ 1..) = rustix::io::read(pipe, &mut buffer) else { break };
                job.append(stream, &buffer[..count], false);
            }
            job.append(stream, b"", true);
        }
    };
    let pump = async |stream: usize| {
        let mut buffer = vec![0; 65536];
        while pipes[stream].readable().await.is_ok() {
            match pipes[stream].try_read(&mut buffer) {
                Ok(count @ 1..) => job.append(stream, &buffer[..count], false),
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                _ => break,
            }
            // A flood of output must not keep other calls waiting.
            tokio::task::yield_now().await;
        }
    };

    let supervise = async {
        let (mut from_keeper, mut to_keeper) = keeper_socket.split();
        let write = async {
            while let Some((text, eof, done)) = inputs.recv().await {
                let _ = done.send(match &mut terminal_input {
                    Some(terminal_input) => {
                        terminal_input.write_all(format!("{text}{}", if eof { "\x04" } else { "" }).as_bytes()).await
                    }
                    None if eof => to_keeper.write_all(text.as_bytes()).await.and(to_keeper.shutdown().await),
                    None => to_keeper.write_all(text.as_bytes()).await,
                });
            }
        };
        let natural_end = async {
            let pid = from_keeper.read_u32().await.ok();
            job.record.send_modify(|record| record.pid = pid);
            // With no pid the program could not be started, and the keeper has said why.
            let code = from_keeper.read_u8().await.map_or(if pid.is_some() { 137 } else { 127 }, i32::from);
            drain();
            job.finish(if code == 0 { JobState::Exited } else { JobState::Failed }, Some(code));
            let _ = from_keeper.read_u8().await;
        };
        let timed_out = async {
            tokio::time::sleep(timeout.unwrap_or(Duration::MAX)).await;
            job.record.borrow().state == JobState::Running
        };
        let cut_short = tokio::select! {
            () = natural_end => None,
            () = write => None,
            () = job.cancel.cancelled() => Some(JobState::Cancelled),
            true = timed_out => Some(JobState::TimedOut),
        };
        drop(keeper_socket);
        let _ = gone.await;
        drain();
        if let Some(state) = cut_short {
            job.finish(state, None);
        }
    };
    tokio::select! {
        () = supervise => {}
        () = async { tokio::join!(pump(0), pump(1), std::future::pending::<()>()).2 } => {}
    }
    Ok(())
}

impl Job {
    fn append(&self, stream: usize, chunk: &[u8], is_end: bool) {
        let mut output = self.output();
        let chunk = &output.redacting[stream].push(&self.context.secrets.redactor(), chunk, is_end);
        output.streams[stream].push(chunk);
        let Some(all) = &mut output.all else { return };
        all.push(chunk);
        self.record.send_if_modified(|record| {
            record.output_bytes = all.total;
            record.truncated = all.is_cut();
            false
        });
        self.notify_viewers();
    }

    /// Records how the job ended, unless an ending is already recorded.
    pub(super) fn finish(&self, state: JobState, exit_code: Option<i32>) {
        if self.record.borrow().state != JobState::Running {
            return;
        }
        self.remove_staging();
        let error = (matches!(exit_code, Some(126 | 127))).then(|| self.streams()[1].0.trim().to_owned());
        self.record.send_modify(|record| {
            let signal = exit_code.map(|code| code - 128).filter(|signal| (1..=64).contains(signal));
            *record = JobRecord { state, exit_code, signal, error, finished_at: Some(super::now()), ..record.clone() };
        });
        self.notify_viewers();
        self.save();
    }

    /// Removes what a download or an extraction had half made.
    pub(super) fn remove_staging(&self) {
        if let Some(staging) = self.record.borrow().staging.as_ref().filter(|path| crate::files::is_staging(path)) {
            let _ = std::fs::remove_file(staging).or_else(|_| std::fs::remove_dir_all(staging));
        }
    }

    /// Writes the job's record and log to the home, and returns whether that worked. History is a convenience, so a
    /// full disk does not fail the job.
    pub(super) fn save(&self) -> bool {
        let save = |extension: &str, bytes: &[u8]| self.context.home.write(&self.file.with_extension(extension), bytes);
        let mut output = self.output();
        let log = output.all.as_mut().map_or(Ok(()), |all| save("log", all.kept()));
        let mut record = serde_json::json!(*self.record.borrow());
        self.context.secrets.redactor().value(&mut record);
        log.and_then(|()| save("json", record.to_string().as_bytes())).is_ok()
    }
}
