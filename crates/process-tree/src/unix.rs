use std::process::Child;

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, test_kill_process_group};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

/// Reaps every child. Sends the exit code of `first`, and cancels the token when no child is left.
pub fn reap(first: Child, exit: oneshot::Sender<u8>, all_gone: &CancellationToken) {
    let wait = |options| rustix::io::retry_on_intr(|| rustix::process::wait(options));
    let mut exit = Some(exit);
    // Once every process is gone, any further child belongs to another tree.
    while !all_gone.is_cancelled()
        && let Ok(Some((pid, status))) = wait(WaitOptions::empty())
    {
        if let Some(exit) = exit.take_if(|_| pid == Pid::from_child(&first)) {
            if wait(WaitOptions::NOHANG).is_err() {
                all_gone.cancel();
            }
            let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
            let _ = exit.send(code.unwrap_or(1) as u8);
        }
    }
    all_gone.cancel();
}

/// Signals a process group, and returns whether the group has a process. With no signal, it only checks.
pub fn signal_group(leader: u32, signal: Option<sysinfo::Signal>) -> bool {
    let send = |leader| match signal {
        None => test_kill_process_group(leader),
        Some(sysinfo::Signal::Kill) => kill_process_group(leader, Signal::KILL),
        Some(_) => kill_process_group(leader, Signal::TERM),
    };
    Pid::from_raw(leader as i32).is_some_and(|leader| send(leader).is_ok())
}
