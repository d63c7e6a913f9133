//! What a prepare leaves, and the environment that jobs get from it.
//!
//! The result is kept in the computer's own folder, so a project gains no files and cannot bring an environment of its
//! own.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    catalog::CATALOG,
    manifest::{self, EnvValue, Manifest},
};
use crate::files::{self, ConfinedHome};

pub const FOLDER: &str = "workspaces";
const FILE: &str = "prepared.json";
const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-');

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PreparedWorkspace {
    /// The workspace's folder, relative to the home and with no symlinks.
    pub root: PathBuf,
    pub manifest: Manifest,
    pub nixpkgs: String,
    /// The path in Nix's store that refers to all that the environment needs, or `None` if the environment needs no
    /// Nix.
    pub closure: Option<PathBuf>,
    /// What Nix's shell exported.
    pub exported: BTreeMap<String, String>,
}

/// Returns where the computer keeps what belongs to a workspace. The name is short because services have sockets in the
/// folder.
pub fn folder_of(root: &Path) -> PathBuf {
    Path::new(files::STATE_FOLDER)
        .join(FOLDER)
        .join(hex::encode(&Sha256::digest(root.as_os_str().as_encoded_bytes())[..6]))
}

/// Reads a workspace's manifest, and returns it with the path of its file.
pub fn read_manifest(home: &ConfinedHome, root: &Path) -> Result<Option<(PathBuf, Manifest)>> {
    let Some(file) = manifest::FILES.iter().map(|file| root.join(file)).find(|file| home.has(file)) else {
        return Ok(None);
    };
    let manifest = Manifest::parse(&home.read_up_to(&file, 1 << 20)?)
        .with_context(|| format!("correct {}", home.path.join(&file).display()))?;
    Ok(Some((file, manifest)))
}

/// Returns the variables for a job that starts in `cwd`.
pub fn environment(home: &ConfinedHome, cwd: &Path) -> Result<BTreeMap<String, String>> {
    let Some(prepared) = PreparedWorkspace::around(home, cwd) else { return Ok(BTreeMap::new()) };
    ensure!(
        !prepared.lacks_packages(),
        "the packages of {} are not in Nix's store; `state manifest` says why, and `state prepare` gets them again",
        prepared.path(home).display()
    );
    Ok(prepared.variables(home))
}

impl PreparedWorkspace {
    fn read(home: &ConfinedHome, folder: &Path) -> Option<Self> {
        serde_json::from_slice(&home.read_up_to(&folder.join(FILE), 4 << 20).ok()?).ok()
    }

    pub fn at(home: &ConfinedHome, root: &Path) -> Option<Self> {
        Self::read(home, &folder_of(root))
    }

    /// Finds the nearest workspace at or above a folder.
    pub fn around(home: &ConfinedHome, folder: &Path) -> Option<Self> {
        home.resolve_folder(folder).ok()?.ancestors().find_map(|root| Self::at(home, root))
    }

    pub fn all(home: &ConfinedHome) -> Vec<Self> {
        let folder = Path::new(files::STATE_FOLDER).join(FOLDER);
        let all = home.names(&folder).into_iter().filter_map(|name| Self::read(home, &folder.join(name)));
        all.filter(|prepared| home.resolve_folder(&prepared.root).is_ok()).collect()
    }

    pub fn save(&self, home: &ConfinedHome) -> Result<()> {
        home.write(&folder_of(&self.root).join(FILE), &serde_json::to_vec(self)?)
    }

    pub fn path(&self, home: &ConfinedHome) -> PathBuf {
        home.path.join(&self.root).components().collect()
    }

    /// Returns whether the packages are missing from Nix's store, as they are in a new container.
    pub fn lacks_packages(&self) -> bool {
        self.closure.as_ref().is_some_and(|path| !path.exists())
    }

    fn variables(&self, home: &ConfinedHome) -> BTreeMap<String, String> {
        let mut variables = self.exported.clone();
        let root = self.path(home);
        for name in self.manifest.services() {
            let folder = home.path.join(folder_of(&self.root)).join(name).display().to_string();
            let in_url = utf8_percent_encode(&folder, IN_URL).to_string();
            for (variable, value) in &CATALOG.services[name].env {
                variables
                    .insert(variable.clone(), value.replace("$SERVICE_DIR", &folder).replace("$SERVICE_URL", &in_url));
            }
        }
        let expand = |text: &str| super::expand(text, "WORKSPACE", &root.to_string_lossy());
        for (name, setting) in &self.manifest.env {
            let value = match setting {
                EnvValue::Text(text) => expand(text),
                EnvValue::Folders(folders) => {
                    let rest = variables.get(&name.0).cloned().or_else(|| std::env::var(&name.0).ok());
                    let folders = folders.iter().map(|folder| root.join(expand(folder)).display().to_string());
                    folders.chain(rest.filter(|rest| !rest.is_empty())).collect::<Vec<_>>().join(":")
                }
            };
            variables.insert(name.0.clone(), value);
        }
        variables
    }
}
