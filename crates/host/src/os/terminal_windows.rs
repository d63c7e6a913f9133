//! Tasks do not run on Windows, so no program is given a terminal there.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    process::Command,
};

#[allow(dead_code)]
pub(crate) struct TerminalRelay {
    pub path: PathBuf,
}

impl TerminalRelay {
    pub fn start() -> io::Result<Option<Self>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub(crate) fn open_terminal(_: &Path) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn run_in_new_session(_: &mut Command) -> io::Result<u8> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The console's closing is among the [shutdown signals](super::shutdown_signal) here.
pub fn hangup_signal() -> io::Result<impl Future<Output = ()>> {
    Ok(std::future::pending())
}
