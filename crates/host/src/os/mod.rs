//! All that differs between Unix and Windows. On Windows the hub, the mailbox and the commands run, and a host does not.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use self::system::*;

pub fn can_host() -> anyhow::Result<()> {
    anyhow::ensure!(
        cfg!(unix),
        "tasks run on Linux and macOS. Run this in WSL, or run `tieline serve` here and join another machine to it"
    );
    Ok(())
}
