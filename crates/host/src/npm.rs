//! Fetches a program from npm, once: a known agent's adapter, or the sandbox for macOS.

use std::{
    path::{Path, PathBuf},
    pin::pin,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tokio::time::{Instant, interval_at};

use crate::{layout, process::StdinSource, system::LocalSystem};

const FETCH_TIMEOUT: Duration = Duration::from_secs(20 * 60);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// A package on npm. The version is pinned, because modes, prompts and settings change between versions.
pub struct NpmPackage {
    /// The name that the package's folder is named after.
    pub name: &'static str,
    pub title: &'static str,
    /// The package's name in the registry.
    pub id: &'static str,
    pub version: &'static str,
    pub(crate) program: &'static str,
    /// The oldest major version of Node.js that runs the package.
    pub node: u32,
    /// A script in the package that has to run once. npm runs none, so that no dependency's script does.
    pub(crate) install_script: Option<&'static str>,
}

fn package_folder(system: &LocalSystem, package: &NpmPackage) -> PathBuf {
    system.layout.adapters().join(format!("{}-{}", package.name, package.version))
}

pub fn has_fetched(system: &LocalSystem, package: &NpmPackage) -> bool {
    package_folder(system, package).exists()
}

/// Checks that Node.js is there and new enough for this package.
pub async fn check_node(system: &LocalSystem, package: &NpmPackage) -> Result<()> {
    // Only a version that was new enough is remembered, so that installing Node.js needs no restart.
    static FOUND_MAJOR: AtomicU32 = AtomicU32::new(0);
    if FOUND_MAJOR.load(Ordering::Relaxed) >= package.node {
        return Ok(());
    }
    let needs = format!("{} needs Node.js {} or later", package.title, package.node);
    let fix = "install it from https://nodejs.org and start tieline again";
    ensure!(which::which("node").is_ok(), "{needs}, and there is none on PATH; {fix}");
    let mut command = system.spawner.command("node", &system.layout.adapters(), StdinSource::Nothing, false);
    command.arg("--version");
    let version = String::from_utf8_lossy(&system.spawner.output(command, 100).await?.stdout).trim().to_owned();
    let major = version.trim_start_matches('v').split('.').next().and_then(|major| major.parse::<u32>().ok());
    ensure!(major.is_some_and(|major| major >= package.node), "{needs}, and the one on PATH is {version}; {fix}");
    FOUND_MAJOR.store(major.unwrap_or(0), Ordering::Relaxed);
    Ok(())
}

/// Returns the package's program, fetched first if this is its first use. `progress` is told how the fetch is
/// going.
pub async fn program(system: &LocalSystem, package: &NpmPackage, progress: impl Fn(String)) -> Result<PathBuf> {
    check_node(system, package).await?;
    let folder = package_folder(system, package);
    let lock_file = system.layout.run_file(&format!("{}.lock", package.name));
    let _lock = match layout::try_lock(&lock_file)? {
        Some(lock) => lock,
        None => {
            if !folder.exists() {
                progress(format!("waiting for {}, which is being fetched for its first use", package.title));
            }
            layout::lock(lock_file).await?
        }
    };
    if !folder.exists() {
        // The package is fetched beside its place and then moved there, so that a folder with the real name is
        // always whole.
        let partial = folder.with_added_extension("partial");
        let _ = tokio::fs::remove_dir_all(&partial).await;
        tokio::fs::create_dir_all(&partial).await?;
        fetch(system, package, &partial, &progress).await?;
        tokio::fs::rename(partial, &folder).await?;
    }
    Ok(folder.join("node_modules/.bin").join(package.program))
}

async fn fetch(system: &LocalSystem, package: &NpmPackage, folder: &Path, progress: &impl Fn(String)) -> Result<()> {
    let NpmPackage { title, id, version, .. } = package;
    ensure!(which::which("npm").is_ok(), "fetching {title} needs npm, which comes with Node.js; install it");
    progress(format!("fetching {title} ({id} {version}) for its first use"));
    let mut command = system.spawner.command("npm", folder, StdinSource::Nothing, false);
    command.args(["install", "--prefix", ".", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]);
    command.arg(format!("{id}@{version}"));
    let mut npm = pin!(system.spawner.output(command, 1 << 20));

    let started = Instant::now();
    let mut ticks = interval_at(started + PROGRESS_INTERVAL, PROGRESS_INTERVAL);
    let output = loop {
        tokio::select! {
            output = &mut npm => break output?,
            _ = ticks.tick() => {
                ensure!(started.elapsed() < FETCH_TIMEOUT, "fetching {title} took over 20 minutes; check the network");
                let folder = folder.to_owned();
                let megabytes = tokio::task::spawn_blocking(move || size(&folder)).await? / 1_000_000;
                progress(format!("still fetching {title}: {megabytes} MB after {} s", started.elapsed().as_secs()));
            }
        }
    };
    if output.code != Some(0) {
        bail!("npm could not fetch {id}@{version}; check the network and npm's settings. It said:\n{}", output.stderr);
    }
    if let Some(script) = package.install_script {
        let mut command = system.spawner.command("node", folder, StdinSource::Nothing, false);
        command.arg(folder.join("node_modules").join(id).join(script));
        let output = system.spawner.output(command, 1 << 20).await?;
        ensure!(
            output.code == Some(0),
            "npm fetched {id}, but it cannot be installed here. It said:\n{}",
            output.stderr
        );
    }
    let program = folder.join("node_modules/.bin").join(package.program);
    program.canonicalize().with_context(|| format!("npm fetched {id}, but it has no program {}", package.program))?;
    Ok(())
}

fn size(folder: &Path) -> u64 {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let sized = |entry: std::fs::DirEntry| {
        entry.metadata().map(|metadata| if metadata.is_dir() { size(&entry.path()) } else { metadata.len() })
    };
    entries.flat_map(sized).sum()
}
