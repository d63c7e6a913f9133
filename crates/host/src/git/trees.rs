//! Reads files from git's objects, and writes a commit with some of its files replaced. No checkout is involved.

use std::path::Path;

use anyhow::{Context, Result};

use super::{ChangedPath, Git};

/// What a tree has at one path. The mode 000000 stands for no file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TreeEntry {
    pub mode: String,
    pub object: String,
}

impl ChangedPath {
    pub fn old_entry(&self) -> TreeEntry {
        TreeEntry { mode: self.old_mode.clone(), object: self.old_object.clone() }
    }

    pub fn new_entry(&self) -> TreeEntry {
        TreeEntry { mode: self.new_mode.clone(), object: self.new_object.clone() }
    }
}

impl Git {
    /// Reads objects as text. One that does not exist, such as the missing side of a new file, is empty.
    pub async fn read_texts(&self, objects: &[&str]) -> Result<Vec<String>> {
        if objects.is_empty() {
            return Ok(Vec::new());
        }
        let output = self.feed(&["cat-file", "--batch=%(objectsize)"], objects.join("\n") + "\n").await?;
        let mut rest = &output[..];
        let mut read_next = || {
            let (header, after) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')? + 1);
            let size: Option<usize> = str::from_utf8(header).ok()?.trim_end().parse().ok();
            rest = after.get(size.map_or(0, |size| size + 1)..)?;
            Some(String::from_utf8_lossy(&after[..size.unwrap_or(0)]).into_owned())
        };
        objects.iter().map(|_| read_next()).collect::<Option<_>>().context("git gave objects in an unknown form")
    }

    pub async fn write_text(&self, text: &str) -> Result<String> {
        let id = self.feed(&["hash-object", "-w", "--stdin"], text).await?;
        Ok(String::from_utf8_lossy(&id).trim().into())
    }

    /// Writes a commit on top of `commit`, which has these entries in place of its own. No ref names the new commit.
    pub async fn with_entries(&self, commit: &str, entries: &[(&Path, TreeEntry)]) -> Result<String> {
        let folder = tempfile::tempdir()?;
        let git = (self.clone().with_env("GIT_INDEX_FILE", &folder.path().join("index")))
            .with_setting("core.splitIndex=false".into())
            .with_setting("core.sparseCheckout=false".into());
        let line = |(path, TreeEntry { mode, object }): &(&Path, TreeEntry)| {
            [format!("{mode} {object}\t").as_bytes(), path.as_os_str().as_encoded_bytes(), &[0]].concat()
        };
        git.run(&["read-tree", commit]).await?;
        git.feed(&["update-index", "-z", "--index-info"], entries.iter().flat_map(line).collect::<Vec<_>>()).await?;
        self.stand_in(commit, &git.run(&["write-tree", "--missing-ok"]).await?).await
    }
}
