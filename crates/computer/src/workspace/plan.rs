//! What a `prepare` asks for, worked out from its arguments, the manifest and the last `prepare`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    catalog,
    manifest::{self, Manifest},
    prepared::{PreparedWorkspace, read_manifest},
};
use crate::files::ConfinedHome;

pub struct PrepareRequest {
    pub manifest: Option<Value>,
    pub packages: Option<Vec<String>>,
    pub flake: Option<String>,
    pub upgrade: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PreparePlan {
    pub root: PathBuf,
    pub manifest: Manifest,
    pub nixpkgs: String,
    /// A folder in the home, and the name of its shell.
    pub flake: Option<(PathBuf, String)>,
    pub upgrade: bool,
    /// The file that `manifest` goes into, and what the file said before. The write waits for success, since merging
    /// only adds and so could never take a mistyped package out again.
    rewrite: Option<(PathBuf, Option<Manifest>)>,
}

fn from_arguments(value: Value) -> Result<Manifest> {
    match value {
        // Some clients send an object as its JSON.
        Value::String(text) => Manifest::parse(text.as_bytes()),
        Value::Object(_) => serde_path_to_error::deserialize(value).map_err(|error| manifest::explain(&error)),
        _ => Err(anyhow!("`manifest` is an object; `state manifest` shows one")),
    }
}

impl PreparePlan {
    pub fn make(home: &ConfinedHome, root: PathBuf, request: PrepareRequest) -> Result<Self> {
        let PrepareRequest { manifest: patch, packages, flake, upgrade } = request;
        let last = PreparedWorkspace::at(home, &root);
        let found = read_manifest(home, &root)?;
        let (file, before) =
            found.map_or((root.join(manifest::FILES[1]), None), |(file, manifest)| (file, Some(manifest)));
        let has_file = before.is_some() || patch.is_some();
        let names_source = packages.is_some() || flake.is_some();

        let mut manifest = match (&before, &last) {
            (Some(before), _) => before.clone(),
            // With no file, the last `packages` or `flake` stands until another is given.
            (None, Some(PreparedWorkspace { manifest, .. })) if !has_file && !names_source => {
                Manifest { packages: manifest.packages.clone(), flake: manifest.flake.clone(), ..Manifest::default() }
            }
            _ => Manifest::default(),
        };
        for part in patch.into_iter().chain([json!({ "packages": packages.unwrap_or_default(), "flake": flake })]) {
            manifest.merge(from_arguments(part)?);
        }
        manifest.check()?;

        let own_flake = (!manifest.needs_nixpkgs() && home.has(&root.join("flake.nix"))).then_some(".");
        let flake = manifest.flake.as_deref().or(own_flake).map(|flake| find_flake(home, &root, flake)).transpose()?;
        ensure!(
            has_file || flake.is_some() || manifest.needs_nixpkgs(),
            "{} has no {} and no flake.nix; give `packages`, `flake` or `manifest`",
            home.path.join(&root).display(),
            manifest::FILES[1]
        );
        let nixpkgs = last
            .filter(|last| !upgrade && last.manifest.needs_nixpkgs())
            .map_or_else(catalog::nixpkgs, |last| last.nixpkgs);
        let rewrite = (has_file && before.as_ref() != Some(&manifest)).then_some((file, before));
        if rewrite.is_some() {
            Manifest::parse(&serde_json::to_vec_pretty(&manifest)?).context("the manifest would be unfit")?;
        }
        Ok(Self { root, manifest, nixpkgs, flake, upgrade, rewrite })
    }

    /// Returns what Nix is asked for, as data for `shell.nix`.
    pub fn wanted(&self) -> Value {
        super::nix::wanted(&self.manifest, &self.nixpkgs)
    }

    /// Returns the result, if it can be had without asking Nix. A flake can read any file, so it is always evaluated.
    pub fn known_result(&self, home: &ConfinedHome) -> Option<PreparedWorkspace> {
        if self.flake.is_some() {
            return None;
        }
        let Self { root, manifest, nixpkgs, .. } = self.clone();
        if !manifest.needs_nixpkgs() {
            return Some(PreparedWorkspace { root, manifest, nixpkgs, closure: None, exported: Default::default() });
        }
        let last = PreparedWorkspace::at(home, &root).filter(|last| !last.lacks_packages() && !self.upgrade)?;
        (super::nix::wanted(&last.manifest, &last.nixpkgs) == self.wanted())
            .then_some(PreparedWorkspace { manifest, ..last })
    }

    /// Stores the result. Until then, jobs get the previous environment.
    pub fn commit(&self, home: &ConfinedHome, prepared: &PreparedWorkspace) -> Result<()> {
        if let Some((file, before)) = &self.rewrite {
            let now = read_manifest(home, &self.root)?.map(|(_, manifest)| manifest);
            ensure!(now == *before, "{} was edited meanwhile, and is left as it is; prepare again", file.display());
            home.write(file, (serde_json::to_string_pretty(&self.manifest)? + "\n").as_bytes())?;
        }
        prepared.save(home)
    }
}

fn find_flake(home: &ConfinedHome, root: &Path, flake: &str) -> Result<(PathBuf, String)> {
    let advice =
        || format!("`flake` is a folder in the home with a flake.nix, such as . or .#dev, and {flake:?} is not");
    let (folder, shell) = flake.split_once('#').unwrap_or((flake, ""));
    let folder = home.resolve_folder(&root.join(folder.trim_start_matches("path:"))).with_context(advice)?;
    ensure!(home.has(&folder.join("flake.nix")) && (shell.is_empty() || manifest::is_attribute(shell)), advice());
    Ok((folder, shell.into()))
}
