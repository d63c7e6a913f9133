//! All that differs between Unix and Windows. On Windows the hub, the mailbox and the commands run, and a host does not.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
#[cfg_attr(unix, path = "terminal_unix.rs")]
#[cfg_attr(windows, path = "terminal_windows.rs")]
mod terminal;

pub use self::{system::*, terminal::*};

pub fn can_host() -> anyhow::Result<()> {
    anyhow::ensure!(
        cfg!(unix),
        "tasks run on Linux and macOS. Run this in WSL, or run `tieline serve` here and join another machine to it"
    );
    Ok(())
}
