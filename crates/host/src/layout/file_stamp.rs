//! Tells whether a file has changed, without reading it.

use std::{path::Path, time::SystemTime};

#[derive(Debug, PartialEq)]
pub(crate) struct FileStamp {
    length: u64,
    modified: SystemTime,
}

impl FileStamp {
    /// Returns `None` if `path` does not lead to a file.
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok().filter(std::fs::Metadata::is_file)?;
        Some(Self { length: metadata.len(), modified: metadata.modified().ok()? })
    }
}
