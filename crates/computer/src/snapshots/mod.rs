//! Snapshots of the home. Each is a plain folder, so a restore keeps the former home as one just by moving it.

pub mod copy;
mod scope;
mod swap;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::sync::{Mutex, OwnedMutexGuard};

use self::{
    copy::{SnapshotJob, SwapResult},
    scope::SnapshotScope,
};
use crate::{
    Computer,
    files::{self, ConfinedHome},
    jobs::{Job, JobState},
    workspace,
};

const FOLDER: &str = "snapshots";
/// A snapshot's folder holds the home's files under this name.
const FILES_FOLDER: &str = "home";
/// A snapshot's folder holds the number of bytes in its files under this name.
const SIZE_FILE: &str = "bytes";
/// Everything in this folder may be removed.
const SCRATCH: &str = "scratch";
const JOB_TIMEOUT: Duration = Duration::from_secs(35);

/// One snapshot is worked on at a time.
#[derive(Default)]
pub struct Snapshots(Arc<Mutex<()>>);

fn state_path(path: &str) -> PathBuf {
    Path::new(files::STATE_FOLDER).join(path)
}

fn snapshot(name: &str) -> PathBuf {
    state_path(FOLDER).join(name)
}

fn scratch() -> PathBuf {
    state_path(SCRATCH).join(format!("{:016x}", rand::random::<u64>()))
}

/// Finishes or drops a restore that was cut off. It must run before anything else uses the home.
pub fn recover(home: &ConfinedHome) {
    match swap::finish(home) {
        Ok(None) => {}
        Ok(Some(kept)) => tracing::warn!("a restore was cut off and is now finished; the former home is {kept}"),
        Err(error) => {
            tracing::warn!("a restore was cut off; its files are in ~/{}: {error:#}", state_path("restore").display())
        }
    }
}

/// Frees the space of copies that were cut off.
pub fn sweep(computer: &Computer) {
    if let Ok(guard) = computer.snapshots.0.clone().try_lock_owned()
        && computer.home.has(&state_path(SCRATCH))
        && let Ok(job) = start(computer, &SnapshotJob::Sweep, "Remove unfinished snapshots".into(), "computer")
    {
        release_after(job, guard);
    }
}

pub fn list(home: &ConfinedHome) -> Vec<Value> {
    home.names(&state_path(FOLDER)).iter().map(|name| describe(home, name)).collect()
}

fn describe(home: &ConfinedHome, name: &str) -> Value {
    let bytes =
        home.read(&snapshot(name).join(SIZE_FILE)).ok().and_then(|text| serde_json::from_slice::<u64>(&text).ok());
    let time = home.dir.metadata(snapshot(name)).and_then(|metadata| metadata.modified()).ok();
    json!({
        "name": name,
        "size_mb": bytes.map(|bytes| (bytes as f64 / 1048.576).round() / 1000.0),
        "created_at": time.and_then(|time| jiff::Timestamp::try_from(time.into_std()).ok()),
    })
}

pub async fn save(computer: &Computer, name: &str, holder: &str) -> Result<Value> {
    let guard = lock_snapshots(computer, name, false).await?;
    // Only a browser that has stopped has all of its profile sealed.
    computer.browser.stop().await;
    let job = start(computer, &SnapshotJob::Save(name.into()), format!("Save the snapshot {name}"), holder)?;
    release_after(job.clone(), guard);
    let mut answer = outcome(&job, name, "saved").await?;
    answer["size_mb"] = describe(&computer.home, name)["size_mb"].take();
    answer["left_out"] = json!(SnapshotScope::of(&computer.home)?.left_alone);
    Ok(answer)
}

pub async fn delete(computer: &Computer, name: &str, holder: &str) -> Result<Value> {
    let guard = lock_snapshots(computer, name, true).await?;
    // The rename removes the snapshot at once, so a half-removed snapshot can never be restored.
    swap::rename(&computer.home, &snapshot(name), &scratch())?;
    let job = start(computer, &SnapshotJob::Sweep, format!("Delete the snapshot {name}"), holder)?;
    release_after(job.clone(), guard);
    outcome(&job, name, "deleted").await
}

pub async fn load(computer: &Arc<Computer>, name: &str, holder: &str) -> Result<Value> {
    let guard = lock_snapshots(computer, name, true).await?;
    swap::finish(&computer.home)?;
    let job = start(computer, &SnapshotJob::Load(name.into()), format!("Restore the snapshot {name}"), holder)?;
    // The restore belongs to the computer, and goes on if the caller leaves.
    let restoring = tokio::spawn({
        let computer = computer.clone();
        let job = job.clone();
        async move {
            let swap_result: SwapResult = swap_in(&computer, &job).await.map_err(|error| format!("{error:#}"));
            let _ = job.write(json!(swap_result).to_string(), true).await;
            release_after(job, guard);
            swap_result
        }
    });
    let mut answer = outcome(&job, name, "loaded").await?;
    if answer["loaded"] == true {
        answer["previous"] = json!(restoring.await?.ok());
    }
    Ok(answer)
}

async fn swap_in(computer: &Arc<Computer>, job: &Arc<Job>) -> Result<Option<String>> {
    let mut changes = computer.jobs.watch();
    while !computer.home.has(&state_path(swap::COPIED)) {
        ensure!(job.record().state == JobState::Running, "the snapshot was not copied");
        changes.changed().await?;
    }
    computer.workspaces.forget();
    computer.jobs.cancel_all_but(job).await;
    let _browser_guard = computer.browser.action_lock.lock().await;
    computer.browser.stop().await;
    // Only renames are left, which are quick. The computer does them itself, so cancelling the job cannot cut them off.
    let kept = swap::swap(&computer.home);
    computer.browser.forget_profile(&computer.vault);
    workspace::resume(computer);
    kept
}

async fn lock_snapshots(computer: &Computer, name: &str, must_exist: bool) -> Result<OwnedMutexGuard<()>> {
    files::check_name(name)?;
    let guard = tokio::time::timeout(Duration::from_secs(5), computer.snapshots.0.clone().lock_owned()).await;
    let guard = guard.context("another snapshot is being worked on; `shell list` shows its job, so wait for that")?;
    ensure!(
        !must_exist || computer.home.has(&snapshot(name)),
        "there is no snapshot {name:?}; `snapshot_list` shows those there are"
    );
    Ok(guard)
}

fn start(computer: &Computer, work: &SnapshotJob, label: String, holder: &str) -> Result<Arc<Job>> {
    computer.jobs.start(computer.jobs.internal_job(copy::SUBCOMMAND, work, label)?, holder)
}

fn release_after(job: Arc<Job>, guard: OwnedMutexGuard<()>) {
    tokio::spawn(async move {
        job.wait(Duration::MAX, |_| false).await;
        drop(guard);
    });
}

async fn outcome(job: &Job, name: &str, done: &str) -> Result<Value> {
    let record = job.wait(JOB_TIMEOUT, |_| false).await;
    if record.state == JobState::Running {
        return Ok(json!({ done: false, "name": name, "job": record, "next": "it goes on; `shell wait` for the job" }));
    }
    ensure!(record.state == JobState::Exited, "job {} did not finish:\n{}", record.id, job.tail());
    Ok(json!({ done: true, "name": name }))
}
