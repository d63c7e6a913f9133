//! All that differs between Unix and Windows. On Windows the hub, the mailbox and the commands run, and a host does not.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
#[cfg_attr(unix, path = "terminal_unix.rs")]
#[cfg_attr(windows, path = "terminal_windows.rs")]
mod terminal;

use std::sync::LazyLock;

pub use self::{system::*, terminal::*};

/// The machine's memory, or what a container may use of it.
pub(crate) static MEMORY_BYTES: LazyLock<u64> = LazyLock::new(|| {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
});

/// Left to itself, glibc's allocator keeps a heap for each thread that has ever worked, and gives little of it back.
pub(crate) const ALLOCATOR_TUNING: (&str, &str) = (
    "GLIBC_TUNABLES",
    "glibc.malloc.arena_max=1:glibc.malloc.trim_threshold=131072:glibc.malloc.mmap_threshold=131072",
);

/// Starts this program again in the same process, with an allocator that stays small, since glibc reads that setting
/// only at the start. Returns if the allocator is another, or the owner has tuned it.
pub fn restart_with_small_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if std::env::var_os(ALLOCATOR_TUNING.0).is_none()
        && let Ok(program) = std::env::current_exe()
    {
        use std::os::unix::process::CommandExt;
        let mut arguments = std::env::args_os();
        let mut command = std::process::Command::new(program);
        let _ = command.arg0(arguments.next().unwrap_or_default()).args(arguments).envs([ALLOCATOR_TUNING]).exec();
    }
}

pub fn can_host() -> anyhow::Result<()> {
    anyhow::ensure!(
        cfg!(unix),
        "tasks run on Linux and macOS. Run this in WSL, or run `tieline serve` here and join another machine to it"
    );
    Ok(())
}
