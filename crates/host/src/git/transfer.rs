//! Brings a task's commits into the owner's repository.
//!
//! The transfer is not a fetch, which would run git in the task's repository from outside its sandbox. The task's git
//! makes a pack, and the owner's git verifies every object of it.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use cap_std::fs::Dir;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tieline_core::limits;

use super::{BorrowedRepo, SourceRepo};

/// A pack with fewer objects is stored as loose ones, as a fetch would do.
const UNPACK_LIMIT: u32 = 100;

impl BorrowedRepo {
    /// Copies what `commit` needs beyond the commits that the owner's repository is `known` to have. No ref moves.
    pub async fn send(&self, source: &SourceRepo, commit: &str, known: &[&str]) -> Result<()> {
        let pack =
            NamedTempFile::new_in(source.common_dir.join("objects")).context("cannot write in the repository")?;
        let revisions: String =
            known.iter().map(|known| format!("^{known}\n")).chain([format!("{commit}\n")]).collect();
        // The search for deltas is left to the owner's own `git gc`.
        let packing =
            ["pack-objects", "--quiet", "--revs", "--local", "--window=0", "--missing=allow-promisor", "--stdout"];
        self.git.save(&packing, &revisions, pack.path(), 2 * limits::CHANGED_BYTES).await?;

        let mut header = [0; 12];
        File::open(pack.path())?.read_exact(&mut header)?;
        // In a partial clone, verifying each link of a pack would fetch every file that was left out on purpose.
        let storing: &[_] = match u32::from_be_bytes([header[8], header[9], header[10], header[11]]) {
            ..UNPACK_LIMIT if !source.is_partial() => &["unpack-objects", "-q", "--strict"],
            _ => &["index-pack", "--stdin", "--fsck-objects"],
        };
        source.git.feed_file(storing, pack.path()).await.context("git refused the task's commits")?;
        let walk = ["rev-list", "--quiet", "--objects", "--missing=allow-promisor", "--stdin"];
        source.git.feed(&walk, revisions).await.context("the task's commits are not whole")?;
        self.send_large_files(source).await
    }

    /// Copies the contents that Git LFS keeps outside the commits.
    async fn send_large_files(&self, source: &SourceRepo) -> Result<()> {
        let Ok(own) = self.git_files.open_dir("lfs/objects") else { return Ok(()) };
        let storage = source.git.ask(&["config", "lfs.storage"]).await?.unwrap_or("lfs".into());
        let store = source.common_dir.join(storage).join("objects");
        tokio::task::spawn_blocking(move || copy_large_files(&own, &store, 2)).await?
    }
}

/// Git LFS keeps each content under its SHA-256, `depth` folders down.
fn copy_large_files(folder: &Dir, store: &Path, depth: u8) -> Result<()> {
    for entry in folder.entries()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let kind = entry.file_type()?;
        if depth > 0 && kind.is_dir() {
            copy_large_files(&entry.open_dir()?, store, depth - 1)?;
        } else if kind.is_file() && name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let destination: PathBuf = [store, name[..2].as_ref(), name[2..4].as_ref()].iter().collect();
            if !destination.join(&name).exists() {
                std::fs::create_dir_all(&destination)?;
                let mut copy = NamedTempFile::new_in(&destination)?;
                let mut hash = Sha256::new();
                let mut content = io::BufReader::with_capacity(1 << 20, entry.open()?);
                while let chunk @ [_, ..] = io::BufRead::fill_buf(&mut content)? {
                    hash.update(chunk);
                    copy.write_all(chunk)?;
                    let length = chunk.len();
                    io::BufRead::consume(&mut content, length);
                }
                ensure!(hex::encode(hash.finalize()) == name, "the Git LFS object {name} is damaged");
                copy.persist(destination.join(&name))?;
            }
        }
    }
    Ok(())
}
