use std::process::Child;

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

/// Waits for the first program, which is the only process that Windows lets us wait for.
pub fn reap(mut first: Child, exit: oneshot::Sender<u8>, all_gone: &CancellationToken) {
    let code = first.wait().ok().and_then(|status| status.code());
    all_gone.cancel();
    let _ = exit.send(code.and_then(|code| code.try_into().ok()).unwrap_or(1));
}

/// Does nothing, because Windows cannot end a process group as a whole.
pub fn signal_group(_: u32, _: Option<sysinfo::Signal>) -> bool {
    false
}
