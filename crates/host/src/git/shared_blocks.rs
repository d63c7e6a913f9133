//! Has a folder's files share their disk blocks with equal files elsewhere, on a file system that has reflinks.
//!
//! A write to either file changes that file alone, so sharing is safe with a folder that anyone can change.

use std::{
    fs::{File, FileTimes},
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::Result;
use cap_std::fs::Dir;
use tokio_util::sync::CancellationToken;
use walkdir::WalkDir;

use super::BorrowedRepo;
use crate::os;

const CLONE_NAME: &str = ".tieline-clone";

impl BorrowedRepo {
    /// Replaces each file with a reflink to the file at the same path in one of `others`, if the two are equal.
    /// After `stop`, the remaining files stay as they are.
    pub async fn share_blocks_with(&self, others: Vec<PathBuf>, stop: CancellationToken) -> Result<()> {
        let folder = self.folder().to_owned();
        let files = self.files.try_clone()?;
        let sharing = move || {
            let open = |path: &PathBuf| Dir::open_ambient_dir(path, cap_std::ambient_authority()).ok();
            let mut others: Vec<_> = others.iter().filter_map(open).collect();
            let entries = WalkDir::new(&folder).into_iter().flatten();
            for entry in entries.filter(|entry| entry.file_type().is_file() && entry.file_name() != ".git") {
                let path = entry.path().strip_prefix(&folder)?;
                let mut is_shared = false;
                // A folder from which one file cannot be cloned is on another file system, or on one without reflinks.
                others.retain(|other| is_shared || share(&files, other, path).map(|done| is_shared = done).is_ok());
                let _ = files.remove_file(CLONE_NAME);
                if others.is_empty() || stop.is_cancelled() {
                    break;
                }
            }
            Ok(())
        };
        tokio::task::spawn_blocking(sharing).await?
    }
}

/// Returns whether the file now shares its blocks. It keeps its mode, and the time by which build tools judge it.
fn share(files: &Dir, other: &Dir, path: &Path) -> io::Result<bool> {
    let open = |folder: &Dir| folder.open_with(path, &os::nonblocking_read()).map(cap_std::fs::File::into_std);
    let (Ok(own), Ok(theirs)) = (open(files), open(other)) else { return Ok(false) };
    let metadata = own.metadata()?;
    let their_metadata = theirs.metadata()?;
    if metadata.len() == 0 || !their_metadata.is_file() || their_metadata.len() != metadata.len() {
        return Ok(false);
    }
    let _ = files.remove_file(CLONE_NAME);
    os::clone_file(&theirs, files, CLONE_NAME)?;
    // The clone is compared, and not its origin, which someone may be writing to.
    let clone = files.open(CLONE_NAME)?.into_std();
    if !have_same_content(&own, &clone)? {
        return Ok(false);
    }
    clone.set_times(FileTimes::new().set_modified(metadata.modified()?))?;
    clone.set_permissions(metadata.permissions())?;
    Ok(files.rename(CLONE_NAME, files, path).is_ok())
}

fn have_same_content(first: &File, mut second: &File) -> io::Result<bool> {
    if first.metadata()?.len() != second.metadata()?.len() {
        return Ok(false);
    }
    let mut first = BufReader::with_capacity(64 << 10, first);
    let mut buffer = Vec::new();
    while let chunk @ [_, ..] = first.fill_buf()? {
        buffer.resize(chunk.len(), 0);
        second.read_exact(&mut buffer)?;
        if buffer != chunk {
            return Ok(false);
        }
        first.consume(buffer.len());
    }
    Ok(true)
}
