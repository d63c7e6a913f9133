pub(crate) use std::os::unix::fs::symlink;
use std::{
    ffi::OsStr,
    fs::{DirBuilder, File, Metadata, Permissions},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use cap_std::fs::{OpenOptions, OpenOptionsExt};
use rustix::{
    fs::{FlockOperation, OFlags, fcntl_lock},
    io::Errno,
    process::{self, Pid, Resource, Rlimit, Signal},
};
pub(crate) use tokio::net::{UnixListener as LocalListener, UnixStream as LocalStream};
use tokio::signal::unix::{SignalKind, signal};

/// The hub and the owner's own programs get the processor before workers and checks do.
const NICENESS: i32 = 10;

/// Makes a folder, with those above it, that only the user can open.
pub fn private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Lets the user remove what is in a folder.
pub(crate) fn make_accessible(folder: &Path) -> io::Result<()> {
    std::fs::set_permissions(folder, Permissions::from_mode(0o700))
}

/// Takes a lock that ends with this process, unless another has it.
///
/// The lock is a record lock, because a child that is just being started holds a copy of every open file, and with it
/// any `flock`, which would turn away a restart that follows a crash at once.
pub fn try_claim(file: &File) -> io::Result<bool> {
    match fcntl_lock(file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(true),
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

pub(crate) fn inode(metadata: &Metadata) -> u64 {
    metadata.ino()
}

/// Whether every user may read the file.
pub(crate) fn is_world_readable(metadata: &Metadata) -> bool {
    metadata.mode() & 0o004 != 0
}

/// Makes a new file that shares the blocks of `origin`. Fails on a file system that has no reflinks.
pub(crate) fn clone_file(origin: &File, folder: &cap_std::fs::Dir, name: &str) -> io::Result<()> {
    #[cfg(target_os = "macos")]
    let cloned = rustix::fs::fclonefileat(origin, folder, name, rustix::fs::CloneFlags::empty());
    #[cfg(not(target_os = "macos"))]
    let cloned =
        rustix::fs::ioctl_ficlone(folder.open_with(name, OpenOptions::new().write(true).create_new(true))?, origin);
    Ok(cloned?)
}

pub(crate) fn link_count(metadata: &Metadata) -> u64 {
    metadata.nlink()
}

/// Leaves the pipe open in the programs that are started from now on, and returns its number there.
pub(crate) fn make_inheritable(pipe: &impl std::os::fd::AsFd) -> io::Result<i32> {
    rustix::io::fcntl_setfd(pipe, rustix::io::FdFlags::empty())?;
    Ok(std::os::fd::AsRawFd::as_raw_fd(&pipe.as_fd()))
}

pub(crate) fn make_executable(file: &File) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(0o755))
}

pub(crate) fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Returns options with which opening a pipe does not block.
pub(crate) fn nonblocking_read() -> OpenOptions {
    OpenOptions::new().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).clone()
}

pub(crate) fn listen_locally(path: &Path) -> io::Result<LocalListener> {
    LocalListener::bind(path)
}

pub(crate) async fn connect_locally(path: &Path) -> io::Result<LocalStream> {
    LocalStream::connect(path).await
}

/// Returns the ids of the user and the group.
pub fn user() -> (u32, u32) {
    (process::getuid().as_raw(), process::getgid().as_raw())
}

pub(crate) fn is_root() -> bool {
    process::geteuid().is_root()
}

pub fn allow_most_open_files() {
    let most = process::getrlimit(Resource::Nofile).maximum;
    // macOS reports no maximum, and refuses more than its OPEN_MAX.
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: most.or(Some(10240)), maximum: most });
}

/// Starts a program in its own process group, so that Ctrl-C does not reach it.
pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.process_group(0)
}

pub(crate) fn lower_priority(pid: u32) {
    if let Some(pid) = Pid::from_raw(pid as i32) {
        let _ = process::setpriority_process(Some(pid), NICENESS);
    }
}

/// Leaves the parent's process group and terminal, so that Ctrl-C reaches only the parent and nothing can prompt there.
pub(crate) fn detach_from_terminal() {
    if File::open("/dev/tty").is_err() {
        let _ = process::setpgid(None, None);
    } else if process::setsid().is_ok() {
        // Linux may share the processor among sessions first, and each has a niceness of its own.
        let _ = std::fs::write("/proc/self/autogroup", NICENESS.to_string());
    }
}

pub fn terminate(pid: u32) -> io::Result<()> {
    Ok(process::kill_process(Pid::from_raw(pid as i32).ok_or(io::ErrorKind::InvalidInput)?, Signal::TERM)?)
}

/// Listens at once, and returns a future that waits for Ctrl-C or SIGTERM.
pub fn shutdown_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
