//! What only a host needs is refused here, or does nothing: see [`super::can_host`].

pub(crate) use std::os::windows::fs::symlink_file as symlink;
use std::{
    fs::{File, Metadata, TryLockError},
    io,
    os::windows::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use cap_std::fs::OpenOptions;
pub(crate) use tokio::net::{TcpListener as LocalListener, TcpStream as LocalStream};
use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};

const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

/// The folder inherits its parent's access list, which in the user's profile is private.
pub fn private_folder(path: &Path) -> io::Result<()> {
    std::fs::create_dir_all(path)
}

pub(crate) fn make_accessible(_: &Path) -> io::Result<()> {
    Ok(())
}

pub fn try_claim(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub(crate) fn inode(_: &Metadata) -> u64 {
    0
}

pub(crate) fn is_world_readable(_: &Metadata) -> bool {
    true
}

pub(crate) fn clone_file(_: &File, _: &cap_std::fs::Dir, _: &str) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn link_count(_: &Metadata) -> u64 {
    1
}

pub(crate) fn make_inheritable<T>(_: &T) -> io::Result<i32> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Git for Windows writes paths in UTF-8.
pub(crate) fn make_executable(_: &File) -> io::Result<()> {
    Ok(())
}

pub(crate) fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

pub(crate) fn nonblocking_read() -> OpenOptions {
    OpenOptions::new().read(true).clone()
}

pub(crate) fn listen_locally(_: &Path) -> io::Result<LocalListener> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) async fn connect_locally(_: &Path) -> io::Result<LocalStream> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Returns the ids that mean nobody.
pub fn user() -> (u32, u32) {
    (65534, 65534)
}

pub(crate) fn is_root() -> bool {
    false
}

pub fn allow_most_open_files() {}

pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP)
}

pub(crate) fn lower_priority(_: u32) {}

pub(crate) fn detach_from_terminal() {}

pub fn terminate(_: u32) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Listens at once, and returns a future that waits for Ctrl-C, Ctrl-Break or the console's closing.
pub fn shutdown_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = ctrl_c()?;
    let mut broken = ctrl_break()?;
    let mut closed = ctrl_close()?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = broken.recv() => {}
            _ = closed.recv() => {}
        }
    })
}
