//! The work with Nix, which runs as a job.
//!
//! The store stays at its usual place, because public caches are built for that path and Nix refuses a link there. What
//! an environment needs is copied to a binary cache in the home, from which a new container fills its store.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    catalog::CATALOG,
    manifest::Manifest,
    plan::PreparePlan,
    prepared::{PreparedWorkspace, folder_of},
};
use crate::files::{self, ConfinedHome};

pub const SUBCOMMAND: &str = "nix-errand";
/// These variables describe the shell that was asked and not the project, so they are not kept.
const TRANSIENT_VARIABLES: [&str; 13] = [
    "_",
    "HOME",
    "NIX_BUILD_TOP",
    "NIX_LOG_FD",
    "OLDPWD",
    "PWD",
    "SHELL",
    "SHLVL",
    "TEMP",
    "TEMPDIR",
    "TERM",
    "TMP",
    "TMPDIR",
];

#[derive(Serialize, Deserialize)]
pub enum NixJob {
    Prepare(Box<PreparePlan>),
    /// Puts a workspace's packages back into the store, with no network and no evaluation.
    Refill(PathBuf),
}

struct Nix {
    home: ConfinedHome,
    scratch: TempDir,
    /// The binary cache's URL.
    cache: String,
}

pub fn run_subcommand(home: &str, job_json: &str) -> Result<()> {
    which::which("nix").ok().context("Nix is not installed; the image has it, and on Debian it is nix-bin")?;
    let home = ConfinedHome::open(home.as_ref())?;
    let scratch = TempDir::with_prefix("tieline-nix-")?;
    let cache = home.path.join(files::STATE_FOLDER).join("nix/cache");
    let link = scratch.path().join("cache");
    fs::create_dir_all(&cache)?;
    // Versions of Nix disagree on how a URL spells a space, and the link's path has none.
    std::os::unix::fs::symlink(cache, &link)?;
    let nix = Nix { home, scratch, cache: format!("file://{}?compression=zstd&trusted=true", link.display()) };
    match serde_json::from_str(job_json)? {
        NixJob::Prepare(plan) => nix.prepare(&plan).context("the workspace stays as it was"),
        NixJob::Refill(root) => nix.refill(&root),
    }
}

/// Returns all that a manifest needs from Nixpkgs, including what its platforms and services need.
pub fn wanted(manifest: &Manifest, nixpkgs: &str) -> Value {
    let mut packages: Vec<_> = manifest.packages.iter().map(|name| &name.0).collect();
    packages.extend(manifest.services().map(|name| &CATALOG.services[name].package));
    let mut libraries: BTreeSet<_> = manifest.libraries.iter().map(|name| &name.0).collect();
    let mut platforms = manifest.platform.iter().map(|name| &name.0).collect::<Vec<_>>();
    let mut paths = BTreeMap::new();
    while let Some(platform) = platforms.pop().map(|name| &CATALOG.platforms[name]) {
        platforms.extend(&platform.requires);
        packages.extend(&platform.packages);
        libraries.extend(&platform.libraries);
        paths.extend(&platform.paths);
    }
    // The order is that of the PATH, so it is kept.
    let mut seen = BTreeSet::new();
    packages.retain(|name| seen.insert(*name));
    json!({ "nixpkgs": nixpkgs, "packages": packages, "libraries": libraries, "paths": paths })
}

/// Runs a command and returns its standard output. Its messages go to the job's output as they come.
fn output_of(command: &mut Command, failure: &str) -> Result<Vec<u8>> {
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output().context(failure.to_owned())?;
    ensure!(output.status.success(), "{failure}; the reason is above");
    Ok(output.stdout)
}

impl Nix {
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("nix");
        command.args(["--extra-experimental-features", "nix-command flakes", "--print-build-logs"]);
        command.args(["--option", "extra-substituters", &self.cache]).args(arguments);
        command
    }

    fn prepare(&self, plan: &PreparePlan) -> Result<()> {
        let profile = self.scratch.path().join("profile");
        let mut build = self.command(&["print-dev-env", "--profile"]);
        build.arg(&profile);
        let mut failure = "Nix could not build the environment";
        if let Some((folder, shell)) = &plan.flake {
            let folder = self.home.path.join(folder);
            // Through Git, Nix copies only tracked files into its store, and so cannot see a flake that is not yet
            // added.
            let mut git = Command::new("git");
            git.args(["ls-files", "--error-unmatch", "flake.nix"]).current_dir(&folder);
            // Older versions of Nix cannot make a Git URL of a path that needs escaping.
            let is_plain = folder.to_string_lossy().chars().all(|c| c.is_ascii_alphanumeric() || "/._-+~@".contains(c));
            let source = if is_plain && git.output().is_ok_and(|git| git.status.success()) { "." } else { "path:." };
            if plan.upgrade {
                println!("Updating flake.lock");
                build.arg("--recreate-lock-file");
            } else if folder.join("flake.lock").exists() {
                build.arg("--no-update-lock-file");
                failure = "Nix could not build the environment (if flake.lock has to change, prepare with `upgrade`)";
            }
            build.current_dir(folder).arg(if shell.is_empty() { source.into() } else { format!("{source}#{shell}") });
        } else {
            fs::write(self.scratch.path().join("shell.nix"), include_str!("shell.nix"))?;
            fs::write(self.scratch.path().join("wanted.json"), plan.wanted().to_string())?;
            // Nix puts `$out` under the working folder, and the linker writes that into the programs that it makes.
            build.current_dir(self.home.path.join(&plan.root));
            build.args(["--impure", "--file"]).arg(self.scratch.path().join("shell.nix"));
        }
        println!("[1/3] Fetching and building");
        let script = output_of(&mut build, failure)?;
        // Only the last step is followed, so the path is spelled as Nix spells it.
        let closure = fs::read_link(self.scratch.path().join(fs::read_link(&profile)?))?;

        println!("[2/3] Entering the shell");
        let exported = self.exports(&script, &self.home.path.join(&plan.root))?;
        println!("[3/3] Copying to the cache in the home");
        output_of(self.command(&["copy", "--to", &self.cache]).arg(&closure), "Nix could not fill the cache")?;

        let PreparePlan { root, manifest, nixpkgs, .. } = plan.clone();
        plan.commit(
            &self.home,
            &PreparedWorkspace { root, manifest, nixpkgs, closure: Some(closure.clone()), exported },
        )?;
        self.add_gc_root(&plan.root, &closure)?;
        println!("Prepared {}", self.home.path.join(&plan.root).display());
        Ok(())
    }

    /// Runs Nix's script with the shell's hook, and returns the variables that it set.
    fn exports(&self, script: &[u8], root: &Path) -> Result<BTreeMap<String, String>> {
        let [source, result] = ["enter", "exported"].map(|name| self.scratch.path().join(name));
        fs::write(&source, script)?;
        let mut bash = Command::new("bash");
        // The hook may change the arguments, and what it prints is for the reader.
        bash.args(["-c", r#"readonly __result=$1; source "$0" >&2; /usr/bin/env -0 >"$__result""#]);
        bash.args([&source, &result]).current_dir(root).env("TMPDIR", self.scratch.path());
        output_of(&mut bash, "the shell's hook failed")?;
        let all = fs::read(result).context("the shell's hook ended the shell; take out its `exit` or `exec`")?;
        let pairs = all.split(|byte| *byte == 0).filter_map(|pair| str::from_utf8(pair).ok()?.split_once('='));
        // What was only inherited belongs to this run of the computer, and may be private.
        let is_new = |(name, value): &(&str, &str)| {
            !TRANSIENT_VARIABLES.contains(name) && std::env::var_os(name).is_none_or(|inherited| inherited != **value)
        };
        Ok(pairs.filter(is_new).map(|(name, value)| (name.into(), value.into())).collect())
    }

    fn refill(&self, root: &Path) -> Result<()> {
        let closure = PreparedWorkspace::at(&self.home, root)
            .and_then(|prepared| prepared.closure)
            .context("prepare the workspace again")?;
        let mut copy = self.command(&["copy", "--no-check-sigs", "--offline", "--from", &self.cache]);
        output_of(copy.arg(&closure), "the cache in the home lacks the packages, so prepare the workspace again")?;
        self.add_gc_root(root, &closure)
    }

    /// Keeps Nix's garbage collector from the workspace's packages.
    fn add_gc_root(&self, root: &Path, closure: &Path) -> Result<()> {
        let mut command = Command::new("nix-store");
        command.arg("--add-root").arg(self.home.path.join(folder_of(root)).join("packages"));
        output_of(command.arg("--realise").arg(closure), "Nix could not mark the packages as in use").map(drop)
    }
}
