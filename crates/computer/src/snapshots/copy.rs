//! The long part of saving, restoring and deleting a snapshot, which runs as a job.

use std::{
    fs::{self, File},
    io,
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use cap_std::fs::Dir;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize};

use super::{FILES_FOLDER, SCRATCH, SIZE_FILE, scope::SnapshotScope, scratch, snapshot, state_path, swap};
use crate::files::ConfinedHome;

pub const SUBCOMMAND: &str = "snapshot-errand";

#[derive(Serialize, Deserialize)]
pub enum SnapshotJob {
    Save(String),
    /// Makes a copy for the computer to swap in, and then reads the result of the swap from standard input.
    Load(String),
    Sweep,
}

/// The name under which the former home is kept, or what went wrong.
pub type SwapResult = Result<Option<String>, String>;

pub fn run_subcommand(home: &str, job_json: &str) -> Result<()> {
    let home = ConfinedHome::open(home.as_ref())?;
    std::env::set_current_dir(&home.path)?;
    // The job of a computer that was killed lives a moment longer, and may still be copying.
    let lock_file = File::create(state_path("snapshots.lock"))?;
    lock_file.lock()?;
    if home.has(&state_path(swap::COPIED)) {
        swap::rename(&home, &state_path(swap::COPIED), &scratch())?;
    }
    sweep()?;
    let done = match serde_json::from_str(job_json)? {
        SnapshotJob::Save(name) => save(&home, &name, &lock_file).context("nothing was saved"),
        SnapshotJob::Load(name) => load(&home, &name, &lock_file),
        SnapshotJob::Sweep => Ok(()),
    };
    done.and(sweep())
}

fn save(home: &ConfinedHome, name: &str, lock_file: &File) -> Result<()> {
    let made = scratch();
    let place = snapshot(name);
    copy(home, ".".as_ref(), &made.join(FILES_FOLDER), lock_file)?;
    let bytes = measure(&made)?;
    if home.has(&place) {
        renameat_with(CWD, &made, CWD, &place, RenameFlags::EXCHANGE)
            .context("cannot replace the snapshot of that name; delete it first")?;
    } else {
        swap::rename(home, &made, &place)?;
    }
    println!("Saved {name} ({bytes} bytes)");
    Ok(())
}

fn load(home: &ConfinedHome, name: &str, lock_file: &File) -> Result<()> {
    let made = scratch();
    copy(home, &snapshot(name).join(FILES_FOLDER), &made, lock_file).context("the home is as it was")?;
    swap::rename(home, &made, &state_path(swap::COPIED))?;
    println!("Stopping the jobs and the browser");
    let swap_result: SwapResult = serde_json::from_reader(io::stdin()).context("the computer stopped")?;
    let kept = swap_result.map_err(anyhow::Error::msg)?.context("the former home has gone missing")?;
    measure(&snapshot(&kept))?;
    println!("Restored {name}. What the home held is the snapshot {kept}");
    Ok(())
}

/// Copies with `cp`, which keeps links, modes, times and holes, and shares blocks where the file system can. `cp` holds
/// `lock_file` open too.
fn copy(home: &ConfinedHome, from: &Path, to: &Path, lock_file: &File) -> Result<()> {
    fs::create_dir_all(to)?;
    let tree = Dir::open_ambient_dir(from, cap_std::ambient_authority())?;
    println!("Copying");
    for parts in SnapshotScope::of(home)?.parts(&tree)?.chunks(2000) {
        let mut cp = Command::new("cp");
        cp.args(["--archive", "--parents", "--reflink=auto", "--target-directory"]).arg(home.path.join(to));
        ensure!(
            cp.arg("--").args(parts).current_dir(from).stdin(lock_file.try_clone()?).status()?.success(),
            "the files above could not be copied; make them readable, free some space or stop what is changing them"
        );
    }
    // The copy is on the disk before any name says that it is whole.
    Ok(rustix::fs::syncfs(File::open(to)?)?)
}

fn measure(snapshot: &Path) -> Result<u64> {
    let entries = walkdir::WalkDir::new(snapshot.join(FILES_FOLDER)).into_iter().flatten();
    let bytes: u64 = entries
        .filter_map(|entry| entry.metadata().ok())
        .filter(|metadata| metadata.is_file())
        .map(|metadata| metadata.len())
        .sum();
    fs::write(snapshot.join(SIZE_FILE), bytes.to_string())?;
    Ok(bytes)
}

/// Removes deleted snapshots and unfinished copies.
fn sweep() -> Result<()> {
    let folder = state_path(SCRATCH);
    if fs::remove_dir_all(&folder).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
        // Go's module cache, for one, is made of read-only folders.
        Command::new("chmod").args(["--recursive", "--silent", "u+rwX"]).arg(&folder).status()?;
        fs::remove_dir_all(&folder).with_context(|| format!("cannot remove ~/{}", folder.display()))?;
    }
    Ok(())
}
