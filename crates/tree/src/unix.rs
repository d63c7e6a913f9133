use std::process::Child;

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

/// Reaps every child. Sends the exit code of `first`, and cancels the token when no child is left.
pub fn reap(first: Child, exit: oneshot::Sender<u8>, all_gone: &CancellationToken) {
    let wait = |options| rustix::io::retry_on_intr(|| rustix::process::wait(options));
    let mut exit = Some(exit);
    // Once all are gone, a further child is another tree's.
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

/// Where orphans are not adopted, those that stayed in the group are still within reach.
pub fn signal_group(leader: u32, force: bool) {
    if let Some(leader) = Pid::from_raw(leader as i32).filter(|_| !cfg!(target_os = "linux")) {
        let _ = kill_process_group(leader, if force { Signal::KILL } else { Signal::TERM });
    }
}
