//! Gives a folder its own copy of each file that it shares with other folders.
//!
//! uv, pnpm and Bun install a package as hard links into their caches. An edit to such a file would change it in the
//! owner's checkout, in the folder of the check, and in every later install.

use std::{
    fs::FileTimes,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use cap_std::fs::{Dir, OpenOptions};
use walkdir::WalkDir;

use super::BorrowedRepo;

const COPY_NAME: &str = ".tieline-copy";

impl BorrowedRepo {
    pub async fn replace_hard_links_with_copies(&self) -> Result<()> {
        let folder = self.folder().to_owned();
        let files = self.files.try_clone()?;
        let replacing = move || {
            for path in hard_links_in(&folder) {
                let failure = || format!("cannot replace the hard link {} with a copy", folder.join(&path).display());
                replace_with_copy(&files, &path).with_context(failure)?;
            }
            Ok(())
        };
        tokio::task::spawn_blocking(replacing).await?
    }
}

fn hard_links_in(folder: &Path) -> Vec<PathBuf> {
    let is_shared = |metadata: std::fs::Metadata| metadata.is_file() && crate::os::link_count(&metadata) > 1;
    let links = WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.metadata().is_ok_and(is_shared));
    links.filter_map(|entry| Some(entry.path().strip_prefix(folder).ok()?.into())).collect()
}

/// The copy keeps the file's time, by which Python and build tools know that what they built from the file is current.
fn replace_with_copy(files: &Dir, path: &Path) -> io::Result<()> {
    let mut shared = files.open_with(path, &crate::os::nonblocking_read())?.into_std();
    let metadata = shared.metadata()?;
    let copy_path = path.with_file_name(COPY_NAME);
    let _ = files.remove_file(&copy_path);
    let mut copy = files.open_with(&copy_path, OpenOptions::new().write(true).create_new(true))?.into_std();
    io::copy(&mut shared, &mut copy)?;
    copy.set_permissions(metadata.permissions())?;
    copy.set_times(FileTimes::new().set_modified(metadata.modified()?))?;
    files.rename(&copy_path, files, path)
}
