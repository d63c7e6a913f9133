//! Package caches that start from the owner's, and that only one repository's tasks write to.
//!
//! What a sandbox writes goes into a layer. A repository has as many layers as it has had sandboxes at once, since two
//! overlays cannot share one. Workers and checks have separate layers, so that a package that a worker has edited
//! cannot make a check pass.

use std::{
    fs::{File, TryLockError},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::{SandboxPlan, plan::PathGrant};
use crate::{
    layout::{self, TaskFolder},
    os,
    system::LocalSystem,
};

/// The package caches, by their usual paths in the home. Compilers' caches are left out, since they hold the code of
/// the owner's other projects.
const CACHES: &str = ".npm/_cacache .npm/_npx .yarn/berry .bun/install/cache .local/share/pnpm/store .cargo/registry \
    .cargo/git go/pkg .m2/repository .m2/wrapper .gradle/caches/modules-2 .gradle/wrapper .gradle/jdks .nuget/packages";
/// The package caches in `~/.cache`. The rest of that folder starts empty, since programs keep tokens there too.
const IN_CACHE_FOLDER: &str =
    "node node-gyp yarn pnpm deno ms-playwright Cypress puppeteer prisma pip uv pypoetry pre-commit composer coursier";
/// The variables that move a file or a folder from its usual place. In a sandbox, each is always at its usual place.
const MOVED_BY: [(&str, &str); 11] = [
    (".npmrc", "NPM_CONFIG_USERCONFIG"),
    (".npmrc", "npm_config_userconfig"),
    (".config/pip/pip.conf", "PIP_CONFIG_FILE"),
    (".cache", "XDG_CACHE_HOME"),
    (".config", "XDG_CONFIG_HOME"),
    (".local/share", "XDG_DATA_HOME"),
    (".cargo", "CARGO_HOME"),
    (".npm", "npm_config_cache"),
    (".gradle", "GRADLE_USER_HOME"),
    (".bun", "BUN_INSTALL"),
    ("go", "GOPATH"),
];
const PNPM_STORE: &str = ".local/share/pnpm/store";
const LOCK: &str = "lock";
const LIFETIME_UNUSED: Duration = Duration::from_hours(30 * 24);

impl SandboxPlan {
    /// Returns where the owner keeps what is usually at this path in the home.
    pub fn owners_path(&self, usual: &str) -> PathBuf {
        let moved = |(folder, variable): &(&str, &str)| {
            Some(
                PathBuf::from(std::env::var_os(variable)?)
                    .join(Path::new(usual).strip_prefix(folder).ok()?)
                    .components()
                    .collect(),
            )
        };
        MOVED_BY
            .iter()
            .find_map(moved)
            .filter(|path: &PathBuf| path.is_absolute())
            .unwrap_or_else(|| self.home.join(usual))
    }

    /// Lists the package caches that the owner has. A sandbox starts from no other, also once the owner has it.
    pub(super) fn owners_caches(&self) -> Vec<String> {
        let in_cache_folder = IN_CACHE_FOLDER.split(' ').map(|name| format!(".cache/{name}"));
        let all = CACHES.split_whitespace().map(String::from).chain(in_cache_folder);
        all.filter(|cache| self.owners_path(cache).is_dir()).collect()
    }

    pub fn add_caches(&mut self, repo: &Path, which: TaskFolder) -> Result<()> {
        let repo = hex::encode(&Sha256::digest(repo.as_os_str().as_encoded_bytes())[..8]);
        let (layer, lock) = take_free_layer(&self.layout.caches(), &format!("{repo}-{which:?}").to_lowercase())?;
        self.hold(lock);
        let linked = layer.join("linked");
        let in_cache_folder = IN_CACHE_FOLDER.split(' ').map(|name| format!(".cache/{name}"));
        for cache in CACHES.split_whitespace().map(String::from).chain([".cache".into()]).chain(in_cache_folder) {
            let at = self.home.join(&cache);
            let stored = layer.join(cache.replace('/', "-"));
            let lower =
                self.owners_path(&cache).canonicalize().ok().filter(|folder| folder.is_dir() && cache != ".cache");
            if self.is_writable(&at) || (self.shows(&at) && !at.is_dir()) {
                continue;
            } else if let Some(lower) = lower.clone().filter(|_| self.backend.has_overlays()) {
                for part in ["upper", "work"] {
                    os::private_folder(&stored.join(part))?;
                }
                self.grants.insert(at, PathGrant::Overlay { lower, layer: stored });
            } else if cache.starts_with(".cache/") {
                continue;
            } else if lower.is_some() || cache == ".cache" {
                self.place_folder(&stored.join("own"), &at)?;
            } else {
                // A link costs less than a mount, and most machines lack most of these caches.
                let own = linked.join(stored.file_name().unwrap_or_default());
                os::private_folder(&own)?;
                self.grants.insert(at, PathGrant::Alias(own));
            }
        }
        self.write(linked);
        // npm would not remember having shown its update notice, and would advise an update after every command.
        self.set("npm_config_update_notifier", "false");
        // pnpm gives up a store that it cannot hard-link from, and then refuses the packages that came from it.
        self.set("pnpm_config_store_dir", self.home.join(PNPM_STORE));
        Ok(())
    }
}

fn take_free_layer(caches: &Path, name: &str) -> Result<(PathBuf, File)> {
    let mut number = 1;
    loop {
        let layer = caches.canonicalize()?.join(format!("{name}-{number}"));
        os::private_folder(&layer)?;
        // Emptying the file also marks when the layer was last wanted.
        let lock = File::create(layer.join(LOCK))?;
        match lock.try_lock() {
            Ok(()) => return Ok((layer, lock)),
            Err(TryLockError::WouldBlock) => number += 1,
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
}

pub(crate) async fn forget_unused_caches(system: &LocalSystem) {
    for layer in std::fs::read_dir(system.layout.caches()).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if layout::is_older_than(&layer.join(LOCK), LIFETIME_UNUSED)
            && let Err(error) = layout::remove_folder(&layer).await
        {
            tracing::warn!("{error:#}");
        }
    }
}
