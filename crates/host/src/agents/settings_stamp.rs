//! Tells whether the owner has changed an agent's settings since a worker got its copies of them.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use walkdir::WalkDir;

use crate::layout::FileStamp;

/// The files in an agent's folder that are read and rewritten, where the others are copied as they are.
const REWRITTEN_FILES: &str = "settings.json config.toml config.json opencode.json opencode.jsonc .env";

struct StampedPath {
    path: PathBuf,
    files: Vec<(FileStamp, PathBuf)>,
}

/// The owner's files that went into a worker's home, as they were then.
#[derive(Clone, Default)]
pub(crate) struct SettingsStamp(Arc<Mutex<Vec<StampedPath>>>);

impl SettingsStamp {
    /// Notes a file or a whole folder, which need not be there.
    pub(super) fn add(&self, path: PathBuf) {
        self.0.lock().expect("no panic under the lock").push(StampedPath { files: files_in(&path), path });
    }

    pub(super) fn add_rewritten_files(&self, agents_folder: &Path) {
        for name in REWRITTEN_FILES.split(' ') {
            self.add(agents_folder.join(name));
        }
    }

    pub fn is_current(&self) -> bool {
        self.0.lock().expect("no panic under the lock").iter().all(|stamped| files_in(&stamped.path) == stamped.files)
    }
}

fn files_in(path: &Path) -> Vec<(FileStamp, PathBuf)> {
    let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    let stamp = |entry: walkdir::DirEntry| Some((FileStamp::of(entry.path())?, entry.into_path()));
    entries.filter_entry(|entry| entry.file_name() != ".git").flatten().filter_map(stamp).collect()
}
