//! What a manifest can ask for by name, and the Nixpkgs that it comes from.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;
use serde_json::{Value, json};

const NIXPKGS: &str = "github:NixOS/nixpkgs/ef34387ddd751e1ab8857adf4676492d32eb24ec";

pub static CATALOG: LazyLock<Catalog> =
    LazyLock::new(|| serde_json::from_str(include_str!("catalog.json")).expect("the catalog is well formed"));

#[derive(Deserialize)]
pub struct Catalog {
    pub platforms: BTreeMap<String, Platform>,
    pub services: BTreeMap<String, Service>,
    packages: BTreeMap<String, Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Platform {
    description: String,
    pub requires: Vec<String>,
    pub packages: Vec<String>,
    /// Packages that programs load as they run, so the linker cannot point at them.
    pub libraries: Vec<String>,
    /// Variables that name a path in a package.
    pub paths: BTreeMap<String, [String; 2]>,
}

#[derive(Deserialize)]
pub struct Service {
    description: String,
    pub package: String,
    /// It appears in the service's folder when the service is up.
    pub socket: String,
    /// Bash, run in the service's folder.
    pub script: String,
    /// `$SERVICE_DIR` stands for that folder, and `$SERVICE_URL` for the same as part of a URL.
    pub env: BTreeMap<String, String>,
}

/// The flake that a workspace's packages come from when it is first prepared, or upgraded.
pub fn nixpkgs() -> String {
    crate::config::variable("NIXPKGS").unwrap_or(NIXPKGS.into())
}

pub fn describe() -> Value {
    let Catalog { platforms, services, packages } = &*CATALOG;
    let group = |(group, names): (&String, &Vec<String>)| json!({ "group": group, "packages": names.iter().map(|name| json!({ "name": name })).collect::<Vec<_>>() });
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "nixpkgs": nixpkgs().trim_start_matches("github:NixOS/nixpkgs/"),
        "sources": ["packages", "flake"],
        "usage": "These names are examples, and any in Nixpkgs works. Give them to `prepare` as `packages`, with a `workspace`.",
        "packages": packages.iter().map(group).collect::<Vec<_>>(),
        "platforms": platforms.iter().map(|(name, it)| (name, &it.description)).collect::<BTreeMap<_, _>>(),
        "services": services.iter().map(|(name, it)| (name, &it.description)).collect::<BTreeMap<_, _>>(),
    })
}
