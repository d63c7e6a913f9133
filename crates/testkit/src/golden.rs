//! Files in the repository that are made from the product. `UPDATE_GOLDEN=1 scripts/test rust` writes them.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

pub fn is_updating() -> bool {
    std::env::var_os("UPDATE_GOLDEN").is_some()
}

pub fn generated(file: &str, text: &str) {
    let path = root().join(file);
    if is_updating() {
        fs::write(&path, text).unwrap();
    }
    let kept = fs::read_to_string(path).unwrap_or_default();
    let first = text.lines().zip(kept.lines()).find(|(made, kept)| made != kept);
    assert!(kept == text, "{file} is out of date, first at {first:?}; run `UPDATE_GOLDEN=1 scripts/test rust`");
}

/// A list of what programs rely on, which can only grow: an update adds lines and never takes one away.
pub fn promised(name: &str, offered: BTreeSet<String>) {
    let file = format!("crates/tieline/tests/promised/{name}.txt");
    let promised = fs::read_to_string(root().join(&file)).unwrap_or_default();
    let broken: Vec<_> = promised.lines().filter(|line| !offered.contains(*line)).collect();
    assert!(broken.is_empty(), "programs rely on these lines of {file}, which no longer hold: {broken:#?}");
    generated(&file, &offered.into_iter().map(|line| line + "\n").collect::<String>());
}
