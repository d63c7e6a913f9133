//! Gives a program a pseudo-terminal of its own, so that it never holds the owner's terminal and cannot type into it.

use std::{
    fs::File,
    io::{self, IsTerminal, PipeWriter, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{Mode, OFlags},
    io::{FdFlags, retry_on_intr},
    process::{self, Pid, Signal, WaitOptions},
    pty::{self, OpenptFlags},
    termios::{self, OptionalActions, Termios},
};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;

/// How long the last output may take to arrive. It takes no time unless a process has escaped its keeper.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(2);

/// Joins the owner's terminal to a new one until it is dropped.
pub(crate) struct TerminalRelay {
    pub path: PathBuf,
    owners_settings: Termios,
    /// A pseudo-terminal that nobody has open reads as ended, also before the program has started.
    held_open: Option<File>,
    stop_input: Option<PipeWriter>,
    output_ended: mpsc::Receiver<()>,
    _resizing: AbortOnDropHandle<()>,
}

impl TerminalRelay {
    /// Returns `None` unless standard input and standard output are both a terminal.
    pub fn start() -> io::Result<Option<Self>> {
        if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
            return Ok(None);
        }
        let master = Arc::new(File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?));
        rustix::io::fcntl_setfd(&master, FdFlags::CLOEXEC)?;
        pty::grantpt(&master)?;
        pty::unlockpt(&master)?;
        let path = super::path_from_bytes(pty::ptsname(&master, Vec::new())?.as_bytes());
        let held_open = open_terminal(&path)?;
        let owners_settings = termios::tcgetattr(io::stdin())?;
        termios::tcsetattr(&held_open, OptionalActions::Now, &owners_settings)?;

        let mut resized = signal(SignalKind::window_change())?;
        let sized = master.clone();
        let copy_size = move || termios::tcsetwinsize(&sized, termios::tcgetwinsize(io::stdin())?);
        copy_size()?;
        let resizing = AbortOnDropHandle::new(tokio::spawn(async move {
            while resized.recv().await.is_some() && copy_size().is_ok() {}
        }));

        let (stopped, stop_input) = io::pipe()?;
        let (output_sender, output_ended) = mpsc::channel();
        let mut raw = owners_settings.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        let typed_into = master.clone();
        thread::spawn(move || copy_input(&typed_into, &stopped));
        thread::spawn(move || {
            let _sender = output_sender;
            copy_output(&master);
        });
        Ok(Some(Self {
            path,
            owners_settings,
            held_open: Some(held_open),
            stop_input: Some(stop_input),
            output_ended,
            _resizing: resizing,
        }))
    }
}

impl Drop for TerminalRelay {
    fn drop(&mut self) {
        self.stop_input = None;
        self.held_open = None;
        let _ = self.output_ended.recv_timeout(LAST_OUTPUT_TIMEOUT);
        // Unread input is dropped, since it may be the terminal's reply to something that the program printed.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Flush, &self.owners_settings);
    }
}

fn copy_input(mut master: &File, stopped: &io::PipeReader) -> io::Result<()> {
    let stdin = io::stdin();
    let mut buffer = [0; 4096];
    loop {
        let mut sources = [PollFd::new(&stdin, PollFlags::IN), PollFd::new(stopped, PollFlags::IN)];
        retry_on_intr(|| poll(&mut sources, None))?;
        if !sources[1].revents().is_empty() {
            return Ok(());
        }
        match retry_on_intr(|| rustix::io::read(&stdin, &mut buffer))? {
            0 => return Ok(()),
            count => master.write_all(&buffer[..count])?,
        }
    }
}

/// Reads on after the owner's terminal has gone, so that the program is never stuck in a write.
fn copy_output(master: &File) {
    let mut buffer = [0; 16384];
    while let Ok(count @ 1..) = retry_on_intr(|| rustix::io::read(master, &mut buffer)) {
        let mut stdout = io::stdout().lock();
        let _ = stdout.write_all(&buffer[..count]).and_then(|()| stdout.flush());
    }
}

/// Opens a terminal without making it this process's own.
pub(crate) fn open_terminal(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// Starts a session on the terminal at standard input, runs a program in its foreground, and returns the exit code.
pub(crate) fn run_in_new_session(command: &mut Command) -> io::Result<u8> {
    process::setsid()?;
    process::ioctl_tiocsctty(io::stdin())?;
    let child = Pid::from_child(&command.process_group(0).spawn()?);
    // A program that has ended already needs no terminal.
    let _ = termios::tcsetpgrp(io::stdin(), child);
    loop {
        let Some((_, status)) = retry_on_intr(|| process::waitpid(Some(child), WaitOptions::UNTRACED))? else {
            continue;
        };
        if let Some(code) = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)) {
            return Ok(code as u8);
        }
        // No shell is there to bring back a program that Ctrl-Z has stopped.
        process::kill_process_group(child, Signal::CONT)?;
    }
}

/// Listens at once, and returns a future that waits for the owner's terminal to close.
pub fn hangup_signal() -> io::Result<impl Future<Output = ()>> {
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move { _ = hangup.recv().await })
}
