//! Which parts of the home a snapshot holds.

use std::{
    ffi::OsString,
    io,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use cap_std::fs::{Dir, MetadataExt};

use crate::{
    files::{self, ConfinedHome},
    workspace::prepared,
};

/// The names that belong to the browser in each key's sealed folder. The keyring beside them is open in its daemon, and
/// stays.
const BROWSER_FILES: [&str; 3] = ["profile.index", "profile", "cookies"];

pub struct SnapshotScope {
    /// These paths are never copied, moved or written to.
    pub left_alone: Vec<PathBuf>,
}

impl SnapshotScope {
    pub fn of(home: &ConfinedHome) -> io::Result<Self> {
        let mounts = mount_points(&std::fs::read("/proc/self/mountinfo")?);
        let mut left_alone: Vec<PathBuf> =
            mounts.iter().filter_map(|path| Some(path.strip_prefix(&home.path).ok()?.into())).collect();
        left_alone.retain(|path| path.file_name().is_some());
        // An engine leaves root's empty folder where a project was once mounted, and only its owner can move a folder.
        let user = rustix::process::geteuid();
        for entry in home.dir.entries()?.flatten().filter(|_| !user.is_root()) {
            if entry.metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.uid() != user.as_raw()) {
                left_alone.push(entry.file_name().into());
            }
        }
        left_alone.sort();
        left_alone.dedup();
        Ok(Self { left_alone })
    }

    /// Returns the largest whole files and folders that are in scope, in the home or in a copy of it.
    pub fn parts(&self, tree: &Dir) -> io::Result<Vec<PathBuf>> {
        let own = Path::new(files::STATE_FOLDER);
        let keys = tree.read_dir(own.join("sealed")).into_iter().flatten().flatten();
        let browser =
            keys.flat_map(|key| BROWSER_FILES.map(|name| own.join("sealed").join(key.file_name()).join(name)));
        let mut parts: Vec<_> = browser.chain([own.join(prepared::FOLDER)]).collect();
        parts.retain(|part| tree.symlink_metadata(part).is_ok());

        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            for entry in tree.read_dir(Path::new(".").join(&folder))? {
                let entry = entry?;
                let path = folder.join(entry.file_name());
                if path == own || self.left_alone.contains(&path) {
                    continue;
                }
                if self.left_alone.iter().any(|alone| alone.starts_with(&path)) {
                    folders.extend(entry.file_type()?.is_dir().then_some(path));
                } else {
                    parts.push(path);
                }
            }
        }
        Ok(parts)
    }
}

/// Reads the fifth field of each line of `mountinfo`, in which the kernel writes spaces and backslashes as three octal
/// digits.
fn mount_points(table: &[u8]) -> Vec<PathBuf> {
    let unescape = |field: &[u8]| {
        let mut pieces = field.split(|byte| *byte == b'\\');
        let mut bytes = pieces.next().unwrap_or_default().to_vec();
        for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
            bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
            bytes.extend(rest);
        }
        OsString::from_vec(bytes).into()
    };
    table
        .split(|byte| *byte == b'\n')
        .filter_map(|line| line.split(|byte| *byte == b' ').nth(4))
        .map(unescape)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    #[test]
    fn a_mount_point_is_read_whatever_its_name() {
        for seed in 0..300 {
            let mut random = StdRng::seed_from_u64(seed);
            let letters = ['a', '0', '4', ' ', '\\', '\n', '\t', '한'];
            let name: String = (0..random.random_range(1..12)).map(|_| letters.choose(&mut random).unwrap()).collect();
            let escape = |c: char| if " \\\n\t".contains(c) { format!("\\{:03o}", c as u8) } else { c.into() };
            let table =
                format!("36 35 98:0 /from /{} rw - ext4 /dev/a rw\n", name.chars().map(escape).collect::<String>());
            assert_eq!(super::mount_points(table.as_bytes()), [PathBuf::from(format!("/{name}"))], "seed {seed}");
        }
    }
}
