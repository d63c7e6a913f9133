//! The operating system's own folders, which every sandbox can read.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use walkdir::WalkDir;

use super::SandboxPlan;
use crate::os;

/// The list leaves out `/opt`, `/srv` and most of `/var`, where people also keep projects and data.
const LINUX: &str = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /sys /nix /gnu /snap /run/current-system \
                     /run/opengl-driver /var/lib/dpkg /var/lib/ca-certificates /var/lib/sss/mc /var/cache/fontconfig";
const MACOS: &str = "/usr /bin /sbin /etc /dev /nix /System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes \
                     /Library/Apple /Library/Developer /Library/Frameworks /Library/Java /Library/Fonts \
                     /Library/Preferences /Applications/Xcode.app /var/db/timezone /var/db/dyld /var/select";
/// Links in `/etc` that often lead out of it.
const LINKED_SETTINGS: &str = "/etc/resolv.conf /etc/hosts /etc/localtime";

/// The Nix daemon's socket is hidden, since the daemon downloads any address for whoever asks.
pub(super) const NIX_DAEMON: &str = "/nix/var/nix/daemon-socket";

/// The paths in `/etc` that are not world-readable. Root needs no privilege to read what root owns, such as
/// `/etc/shadow` and the machine's own keys.
static CLOSED_TO_OTHER_USERS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let mut found = Vec::new();
    let mut entries = WalkDir::new("/etc").into_iter();
    while let Some(entry) = entries.next() {
        let Some(entry) =
            entry.ok().filter(|entry| entry.metadata().is_ok_and(|metadata| !os::is_world_readable(&metadata)))
        else {
            continue;
        };
        if entry.file_type().is_dir() {
            entries.skip_current_dir();
        }
        found.push(entry.into_path());
    }
    found
});

pub(super) fn open(plan: &mut SandboxPlan) {
    let folders = if cfg!(target_os = "macos") { MACOS } else { LINUX };
    for path in folders.split_whitespace().chain(LINKED_SETTINGS.split(' ')).map(Path::new) {
        plan.read(path);
    }
    let of_root = os::is_root().then(|| &*CLOSED_TO_OTHER_USERS).into_iter().flatten().map(PathBuf::as_path);
    for path in of_root.chain([Path::new(NIX_DAEMON)]) {
        // A path that the rules name stays visible.
        if !plan.grants.contains_key(path) {
            plan.hide(path);
        }
    }
}
