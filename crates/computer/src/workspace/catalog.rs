//! What a manifest can ask for by name, and the Nixpkgs that it comes from.

use std::{
    collections::BTreeMap,
    process::{Command, Stdio},
    sync::LazyLock,
};

use serde::Deserialize;
use serde_json::{Value, json};

const NIXPKGS: &str = "github:NixOS/nixpkgs/ef34387ddd751e1ab8857adf4676492d32eb24ec";
/// The last revision of 25.05, which is the last release that a Nix before 2.18 can read. Debian 12 has 2.8.
const NIXPKGS_FOR_OLD_NIX: &str = "github:NixOS/nixpkgs/ac62194c3917d5f474c1a844b6fd6da2db95077d";

pub static CATALOG: LazyLock<Catalog> =
    LazyLock::new(|| serde_json::from_str(include_str!("catalog.json")).expect("the catalog is well formed"));

#[derive(Deserialize)]
pub struct Catalog {
    pub platforms: BTreeMap<String, Platform>,
    pub services: BTreeMap<String, CatalogService>,
    pub packages: BTreeMap<String, Vec<String>>,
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
pub struct CatalogService {
    description: String,
    pub package: String,
    /// The socket that appears in the service's folder when the service is up.
    pub socket: String,
    /// A Bash script that runs in the service's folder.
    pub script: String,
    /// The variables for jobs. `$SERVICE_DIR` stands for the service's folder, and `$SERVICE_URL` for the same as part
    /// of a URL.
    pub env: BTreeMap<String, String>,
}

/// Returns the flake that a workspace's packages come from when it is first prepared, or upgraded.
pub fn nixpkgs() -> String {
    static SUITED: LazyLock<&str> = LazyLock::new(|| {
        let asked = Command::new("nix").arg("--version").stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        // The process is not waited for, since the spawner reaps every child.
        let said = asked.ok().and_then(|nix| std::io::read_to_string(nix.stdout?).ok());
        suited_to(&said.unwrap_or_default())
    });
    crate::config::variable("NIXPKGS").unwrap_or_else(|| SUITED.to_string())
}

/// `version` is what `nix --version` prints, such as "nix (Nix) 2.8.0".
fn suited_to(version: &str) -> &'static str {
    let minor =
        version.split_whitespace().last().and_then(|number| number.strip_prefix("2.")?.split('.').next()?.parse().ok());
    if minor.is_some_and(|minor: u32| minor < 18) { NIXPKGS_FOR_OLD_NIX } else { NIXPKGS }
}

pub fn describe() -> Value {
    let Catalog { platforms, services, packages } = &*CATALOG;
    let group = |(group, names): (&String, &Vec<String>)| {
        json!({
            "group": group,
            "packages": names.iter().map(|name| json!({ "name": name })).collect::<Vec<_>>(),
        })
    };
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "nixpkgs": nixpkgs().trim_start_matches("github:NixOS/nixpkgs/"),
        "sources": ["packages", "flake"],
        "usage": "These names are examples, and any in Nixpkgs works. Give them to `prepare` as `packages`, with a \
            `workspace`.",
        "packages": packages.iter().map(group).collect::<Vec<_>>(),
        "platforms": platforms.iter().map(|(name, platform)| (name, &platform.description)).collect::<BTreeMap<_, _>>(),
        "services": services.iter().map(|(name, service)| (name, &service.description)).collect::<BTreeMap<_, _>>(),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_nix_before_2_18_gets_a_nixpkgs_that_it_can_read() {
        let versions = ["nix (Nix) 2.8.0\n", "nix (Nix) 2.17.2", "nix (Nix) 2.18.0", "nix (Lix, like Nix) 2.93.0", ""];
        assert_eq!(
            versions.map(|version| super::suited_to(version) == super::NIXPKGS),
            [false, false, true, true, true]
        );
    }
}
