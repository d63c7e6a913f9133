//! Puts a copy of a snapshot in the home's place by renames alone, so that every file of both exists at every moment.
//!
//! The home is a mount point and cannot be renamed whole, so its parts move one by one. The copy's name says how far
//! that has come, and [`finish`] goes on from there:
//!
//! | The copy is | Meaning |
//! |---|---|
//! | `copied` | The home is untouched. After a crash the copy is thrown away |
//! | `decided` | The home's parts are moving into `old` |
//! | `incoming` | The copy's parts are moving into the home. Then `old` becomes a snapshot |

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use cap_std::fs::{Permissions, PermissionsExt};

use super::{FILES_FOLDER, scope::SnapshotScope, scratch, snapshot, state_path};
use crate::files::ConfinedHome;

pub const COPIED: &str = "restore/copied";
const DECIDED: &str = "restore/decided";
const INCOMING: &str = "restore/incoming";
const OLD: &str = "restore/old";

/// Swaps the copy in, and returns the name of the snapshot that holds the former home.
pub fn swap(home: &ConfinedHome) -> Result<Option<String>> {
    rename(home, &state_path(COPIED), &state_path(DECIDED))?;
    finish(home)
}

pub fn finish(home: &ConfinedHome) -> Result<Option<String>> {
    let [copied, decided, incoming, old] = [COPIED, DECIDED, INCOMING, OLD].map(state_path);
    if home.has(&copied) {
        rename(home, &copied, &scratch())?;
    }
    let mut refusal = None;
    if home.has(&decided) {
        home.dir.create_dir_all(old.join(FILES_FOLDER))?;
        match SnapshotScope::of(home)?.parts(&home.dir)?.iter().try_for_each(|part| set_aside(home, part)) {
            Ok(()) => rename(home, &decided, &incoming)?,
            Err(error) => {
                // The parts that were moved out go back the way that the copy would have come in.
                refusal = Some(error.context("the snapshot was not restored, and the home is as it was"));
                bring_in(home, &old.join(FILES_FOLDER), false)?;
                if SnapshotScope::of(home)?.parts(&home.dir.open_dir(old.join(FILES_FOLDER))?)?.is_empty() {
                    rename(home, &old, &scratch())?;
                }
                rename(home, &decided, &scratch())?;
            }
        }
    }
    if home.has(&incoming) {
        bring_in(home, &incoming, true)?;
        rename(home, &incoming, &scratch())?;
    }
    let mut kept = None;
    if home.has(&old) {
        let time = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S-%3f");
        rename(home, &old, &snapshot(kept.insert(format!("before-restore-{time}"))))?;
    }
    refusal.map_or(Ok(kept), Err)
}

/// Moves a part of the home into `old`. A desktop program can make a folder anew between two renames, and the new
/// folder is kept too.
fn set_aside(home: &ConfinedHome, part: &Path) -> Result<()> {
    let mut place = state_path(OLD).join(FILES_FOLDER).join(part);
    while home.has(&place) {
        place = PathBuf::from([place.into_os_string(), "~".into()].into_iter().collect::<std::ffi::OsString>());
    }
    rename(home, part, &place)
}

fn bring_in(home: &ConfinedHome, tree: &Path, displaces: bool) -> Result<()> {
    for part in SnapshotScope::of(home)?.parts(&home.dir.open_dir(tree)?)? {
        if displaces && home.has(&part) {
            set_aside(home, &part)?;
        }
        if !home.has(&part) {
            rename(home, &tree.join(&part), &part)?;
        }
    }
    Ok(())
}

pub fn rename(home: &ConfinedHome, from: &Path, to: &Path) -> Result<()> {
    let dir = &home.dir;
    let context = || format!("cannot move {}", home.path.join(from).display());
    to.parent().map_or(Ok(()), |parent| dir.create_dir_all(parent)).with_context(context)?;
    let renamed = dir.rename(from, dir, to).or_else(|error| {
        // A folder that moves has its `..` rewritten, which a read-only folder refuses.
        let metadata = dir.symlink_metadata(from)?;
        if error.kind() != io::ErrorKind::PermissionDenied || !metadata.is_dir() {
            return Err(error);
        }
        dir.set_permissions(from, Permissions::from_mode(metadata.permissions().mode() | 0o200))?;
        let renamed = dir.rename(from, dir, to);
        dir.set_permissions(if renamed.is_ok() { to } else { from }, metadata.permissions()).and(renamed)
    });
    renamed.with_context(context)
}
