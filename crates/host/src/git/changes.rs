//! Lists the files that differ between two trees, or between a tree and an index.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Git;

pub(super) const GITLINK_MODE: &str = "160000";

/// One file's change, as `--raw` lists it. A file that is not there has the mode 000000.
pub(crate) struct ChangedPath {
    pub path: PathBuf,
    pub old_object: String,
    pub new_object: String,
    pub old_mode: String,
    pub new_mode: String,
}

impl ChangedPath {
    pub fn is_addition(&self) -> bool {
        self.old_mode == "000000"
    }

    pub fn is_removal(&self) -> bool {
        self.new_mode == "000000"
    }

    /// Whether a file that stays has become a link, or executable, or the reverse.
    pub fn is_of_another_mode(&self) -> bool {
        self.old_mode != self.new_mode && !self.is_addition() && !self.is_removal()
    }

    /// Whether the path now names a commit of another repository.
    pub fn is_gitlink(&self) -> bool {
        self.new_mode == GITLINK_MODE
    }

    pub fn is_or_was_gitlink(&self) -> bool {
        self.is_gitlink() || self.old_mode == GITLINK_MODE
    }
}

impl Git {
    /// Runs a command that compares trees, such as `diff-tree -r`, given up to its revisions.
    pub async fn changes(&self, arguments: &[&str]) -> Result<Vec<ChangedPath>> {
        let options = ["--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none"];
        let fields = self.paths(&[&arguments[..1], &options, &arguments[1..], &["--"]].concat()).await?;
        let read = |pair: &[PathBuf]| {
            let mut words = pair[0].to_str()?.trim_start_matches(['\n', ':']).split(' ').map(String::from);
            let old_mode = words.next()?;
            let new_mode = words.next()?;
            let old_object = words.next()?;
            let new_object = words.next()?;
            Some(ChangedPath { path: pair[1].clone(), old_object, new_object, old_mode, new_mode })
        };
        fields.chunks_exact(2).map(read).collect::<Option<_>>().context("git listed changes in an unknown form")
    }

    /// Lists the changes from one commit or tree to another.
    pub async fn changes_between(&self, from: &str, to: &str) -> Result<Vec<ChangedPath>> {
        if from == to { Ok(Vec::new()) } else { self.changes(&["diff-tree", "-r", from, to]).await }
    }
}
