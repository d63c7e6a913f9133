//! A project's manifest: what it needs, and what it runs.
//!
//! Names are checked as they are read, so that a wrong one is reported with its line.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use super::catalog::CATALOG;

/// The first of these files that exists is the manifest. A new manifest goes in the last file, which Hotline Computer
/// reads too.
pub const FILES: [&str; 2] = [".tieline/manifest.json", ".hotline/manifest.json"];
const MAX_BYTES: usize = 48 << 10;
const MAX_PACKAGES: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<PackageName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flake: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub platform: Vec<PlatformName>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<PackageName>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<VariableName, EnvValue>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub services: BTreeMap<ServiceName, ServiceSetting>,
    #[serde(skip_serializing_if = "ManifestHooks::is_empty")]
    pub hooks: ManifestHooks,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub runs: BTreeMap<String, ManifestRun>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a variable is a string, or a list of folders to put in front of a search path")]
pub enum EnvValue {
    Text(String),
    Folders(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServiceSetting {
    #[serde(skip_serializing_if = "Option::is_none")]
    enable: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ManifestHooks {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub create: BTreeMap<String, CommandWords>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub start: BTreeMap<String, CommandWords>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ManifestRun {
    pub command: CommandWords,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<Subfolder>,
    #[serde(default)]
    pub kind: RunKind,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<VariableName, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunKind {
    #[default]
    Task,
    Desktop,
    Web,
}

/// Declares a type that is only read if it passes a check.
macro_rules! checked {
    ($name:ident($inner:ty), $is_valid:expr, $advice:expr) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        pub struct $name(pub $inner);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let value: $inner = Deserialize::deserialize(from)?;
                let is_valid: fn(&$inner) -> bool = $is_valid;
                if is_valid(&value) { Ok(Self(value)) } else { Err(Error::custom(format!("{value:?} {}", $advice))) }
            }
        }
    };
}

checked!(
    PackageName(String),
    |name| is_attribute(name),
    "is not a package's name, such as nodejs or python3Packages.numpy"
);
checked!(VariableName(String), |name| is_word(name, "_"), "is not a variable's name, such as NODE_ENV");
checked!(PlatformName(String), |name| CATALOG.platforms.contains_key(name), not_among(&CATALOG.platforms));
checked!(ServiceName(String), |name| CATALOG.services.contains_key(name), not_among(&CATALOG.services));
checked!(
    CommandWords(Vec<String>),
    |words| words.first().is_some_and(|program| !program.is_empty()) && !words.concat().contains('\0'),
    r#"is not a command, such as ["npm", "test"]"#
);
checked!(
    Subfolder(PathBuf),
    |path| path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
    "is not a folder in the workspace, such as web/app"
);

fn is_word(word: &str, marks: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

pub fn is_attribute(name: &str) -> bool {
    name.len() <= 200 && name.split('.').all(|word| is_word(word, "_-'+"))
}

pub fn not_among<T>(known: &BTreeMap<String, T>) -> String {
    format!("is not one of [{}]", known.keys().map(String::as_str).collect::<Vec<_>>().join(", "))
}

impl ManifestHooks {
    fn is_empty(&self) -> bool {
        self.create.is_empty() && self.start.is_empty()
    }
}

pub fn explain(error: &serde_path_to_error::Error<serde_json::Error>) -> anyhow::Error {
    let is_one_string = error.to_string().contains("expected a sequence");
    anyhow!(
        "{error}{}",
        if is_one_string { r#"; write a list of separate words, such as ["npm", "test"]"# } else { "" }
    )
}

fn extend<T: PartialEq>(list: &mut Vec<T>, more: Vec<T>) {
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() <= MAX_BYTES, "it is over 48 KiB; move long commands into scripts");
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        // Serde would take a list for the fields in their order.
        ensure!(bytes.trim_ascii_start().starts_with(b"{"), "it is not a JSON object in UTF-8, at line 1");
        let mut reader = serde_json::Deserializer::from_slice(bytes);
        let manifest = serde_path_to_error::deserialize(&mut reader).map_err(|error| explain(&error))?;
        Ok(reader.end().map(|()| manifest)?)
    }

    /// Merges `newer` in: lists grow, maps gain or replace entries, and the newer of two single values wins.
    pub fn merge(&mut self, newer: Self) {
        extend(&mut self.packages, newer.packages);
        extend(&mut self.platform, newer.platform);
        extend(&mut self.libraries, newer.libraries);
        self.flake = newer.flake.or(self.flake.take());
        for (name, setting) in newer.env {
            match (self.env.get_mut(&name), setting) {
                (Some(EnvValue::Folders(folders)), EnvValue::Folders(more)) => extend(folders, more),
                (_, setting) => drop(self.env.insert(name, setting)),
            }
        }
        self.services.extend(newer.services);
        self.hooks.create.extend(newer.hooks.create);
        self.hooks.start.extend(newer.hooks.start);
        self.runs.extend(newer.runs);
    }

    /// Checks the rules that only the whole manifest can be checked against.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.flake.is_none() || !self.needs_nixpkgs(),
            "a `flake` takes the place of `packages`, `platform`, `libraries` and `services`; keep one or the others"
        );
        ensure!(
            self.packages.len() + self.libraries.len() <= MAX_PACKAGES,
            "there are over {MAX_PACKAGES} packages; use a flake for more"
        );
        ensure!(
            !matches!(self.env.get(&VariableName("PATH".into())), Some(EnvValue::Text(_))),
            r#"env.PATH is a list of folders to put in front, such as ["node_modules/.bin"]"#
        );
        ensure!(!serde_json::to_string(&self.env)?.contains("\\u0000"), "a variable in `env` has a NUL in it");
        Ok(())
    }

    pub fn needs_nixpkgs(&self) -> bool {
        self.packages.len() + self.platform.len() + self.libraries.len() + self.services().count() > 0
    }

    pub fn services(&self) -> impl Iterator<Item = &String> {
        self.services.iter().filter(|(_, service)| service.enable != Some(false)).map(|(name, _)| &name.0)
    }
}

impl Subfolder {
    pub fn of(&self, root: &Path) -> PathBuf {
        root.join(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::Manifest;

    const WHOLE: &str = r#"{
        "packages": ["nodejs", "python3Packages.numpy"], "platform": ["gtk"],
        "env": { "A": "é", "PATH": ["bin"] }, "services": { "redis": { "enable": true } },
        "hooks": { "create": { "install": ["npm", "ci"] } },
        "runs": { "web": { "command": ["npm", "start"], "kind": "web", "cwd": "app" } }
    }"#;

    #[test]
    fn a_damaged_manifest_is_refused_with_a_line_or_is_sound() {
        let mut refused = 0;
        let mut taken = 0;
        for seed in 0..3000 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut bytes = WHOLE.as_bytes().to_vec();
            for _ in 0..random.random_range(1..3) {
                let at = random.random_range(0..bytes.len());
                let new = b"\"${}[](),;:/\\. \nx0\xff".choose(&mut random).filter(|_| random.random());
                bytes.splice(at..at + random.random_range(0..2), new.copied());
            }
            match Manifest::parse(&bytes) {
                Err(error) => {
                    assert!(error.to_string().contains("at line "), "seed {seed}: {error}");
                    refused += 1;
                }
                Ok(manifest) => {
                    assert!(manifest.packages.iter().all(|name| !name.0.contains(['$', '(', ';', ' ', '/', '"'])));
                    let mut twice = Manifest::parse(&serde_json::to_vec(&manifest).unwrap()).unwrap();
                    twice.merge(manifest.clone());
                    assert_eq!(twice, manifest, "seed {seed}");
                    taken += 1;
                }
            }
        }
        assert!(refused > 500 && taken > 500, "{refused} were refused and {taken} taken");
    }
}
