//! Workspaces: folders in the home whose jobs get an environment that Nix prepared.

mod activate;
pub mod catalog;
pub mod manifest;
pub mod nix;
mod plan;
pub mod prepared;

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::{sync::watch, task::AbortHandle};

pub use self::plan::PrepareRequest;
use self::{plan::PreparePlan, prepared::PreparedWorkspace};
use crate::{
    Computer,
    jobs::{Job, JobSpec, JobState},
};

#[derive(Default)]
pub struct Workspaces {
    /// How far each workspace has come since the computer started, by its root.
    progress: watch::Sender<HashMap<PathBuf, WorkspaceProgress>>,
    /// This lock is held from reading a workspace's phase until the next phase has begun, so two calls cannot both
    /// begin a phase.
    deciding: Mutex<()>,
}

#[derive(Clone, Default, Serialize)]
pub struct WorkspaceProgress {
    pub phase: WorkspacePhase,
    pub error: Option<String>,
    /// The latest job for `prepare`, `refill`, and each `create:NAME`, `service:NAME` and `start:NAME`.
    jobs: BTreeMap<String, String>,
    #[serde(skip)]
    plan: Option<PreparePlan>,
    #[serde(skip)]
    task: Option<AbortHandle>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkspacePhase {
    #[default]
    Unprepared,
    Preparing,
    Refilling,
    SettingUp,
    Ready,
    Failed,
}

impl WorkspacePhase {
    pub fn is_busy(self) -> bool {
        matches!(self, Self::Preparing | Self::Refilling | Self::SettingUp)
    }
}

impl Workspaces {
    fn get(&self, root: &Path) -> WorkspaceProgress {
        self.progress.borrow().get(root).cloned().unwrap_or_default()
    }

    fn change(&self, root: &Path, change: impl FnOnce(&mut WorkspaceProgress)) {
        self.progress.send_modify(|all| change(all.entry(root.into()).or_default()));
    }

    /// Returns the workspace's progress once `waits` is false of its phase, or after `max_wait`.
    pub async fn wait(&self, root: &Path, max_wait: Duration, waits: fn(WorkspacePhase) -> bool) -> WorkspaceProgress {
        let mut changes = self.progress.subscribe();
        let over = changes.wait_for(|all| all.get(root).is_none_or(|progress| !waits(progress.phase)));
        let _ = tokio::time::timeout(max_wait, over).await;
        self.get(root)
    }

    /// Stops every activation, so that no more hooks or services start. Those that already run are jobs like any other.
    pub fn forget(&self) {
        for task in self.progress.send_replace(HashMap::new()).into_values().filter_map(|progress| progress.task) {
            task.abort();
        }
    }
}

/// Starts a prepare, or finishes it if Nix has nothing to do. Hooks and services follow by themselves.
pub fn prepare(computer: &Arc<Computer>, workspace: &Path, request: PrepareRequest, holder: &str) -> Result<Value> {
    let home = &computer.home;
    let _deciding = computer.workspaces.deciding.lock().expect("no panic under the lock");
    let inside = home.relative_path(workspace)?;
    if request.manifest.is_some() || request.packages.is_some() {
        home.create_parents(&inside.join("manifest"))?;
    }
    let folder = home.resolve_folder(workspace).ok().with_context(|| {
        format!("there is no folder {} in the home; to make one, give `packages` or `manifest`", workspace.display())
    })?;
    let plan = PreparePlan::make(home, folder, request)?;
    let root = &plan.root;
    let manifest = &plan.manifest;
    let progress = computer.workspaces.get(&plan.root);
    let job = if progress.phase == WorkspacePhase::Preparing && progress.plan.as_ref() == Some(&plan) {
        Some(computer.jobs.get(&progress.jobs["prepare"])?)
    } else {
        let mut steps = progress.jobs.iter().filter(|(step, _)| !activate::is_lasting(step));
        let running =
            steps.find(|(_, id)| computer.jobs.get(id).is_ok_and(|job| job.record().state == JobState::Running));
        if let Some((step, id)) = running {
            bail!("the workspace's job {id} ({step}) is still running; wait for it or cancel it, and prepare again");
        }
        let job = match plan.known_result(home) {
            Some(prepared) => plan.commit(home, &prepared).map(|()| None)?,
            None => Some(start_nix_job(computer, root, nix::NixJob::Prepare(plan.clone().into()), holder)?),
        };
        let phase = if job.is_some() { WorkspacePhase::Preparing } else { WorkspacePhase::SettingUp };
        activate::begin(computer, root, phase, job.clone(), holder);
        computer.workspaces.change(root, |progress| progress.plan = Some(plan.clone()));
        job
    };
    Ok(json!({
        "ready": job.is_none(),
        "cached": job.is_none(),
        "workspace": home.path.join(root),
        "job": job.map(|job| job.record()),
        "definition": {
            "source": if plan.flake.is_some() { "flake" } else { "packages" },
            "flake": manifest.flake,
            "packages": manifest.packages,
            "platform": manifest.platform,
            "nixpkgs": manifest.needs_nixpkgs().then_some(&plan.nixpkgs),
        },
        "then": {
            "runs": manifest.runs.keys().collect::<Vec<_>>(),
            "create_hooks": manifest.hooks.create.keys().collect::<Vec<_>>(),
            "services": manifest.services().collect::<Vec<_>>(),
            "start_hooks": manifest.hooks.start.keys().collect::<Vec<_>>(),
        },
        "next": "`state manifest` with this `workspace` and a `timeout` waits for the job, the hooks and the services",
    }))
}

fn start_nix_job(computer: &Computer, root: &Path, work: nix::NixJob, holder: &str) -> Result<Arc<Job>> {
    let (step, label) = match work {
        nix::NixJob::Prepare(_) => ("prepare", "Prepare"),
        nix::NixJob::Refill(_) => ("refill", "Bring back the packages of"),
    };
    let label = format!("{label} ~/{}", root.display());
    let job = computer.jobs.start(computer.jobs.internal_job(nix::SUBCOMMAND, &work, label)?, holder)?;
    computer.workspaces.change(root, |progress| drop(progress.jobs.insert(step.into(), job.record().id)));
    Ok(job)
}

/// Brings back every workspace's packages, services and start hooks, as the computer starts or its home is restored.
pub fn resume(computer: &Arc<Computer>) {
    for prepared in PreparedWorkspace::all(&computer.home) {
        let phase = if prepared.lacks_packages() { WorkspacePhase::Refilling } else { WorkspacePhase::SettingUp };
        activate::begin(computer, &prepared.root, phase, None, "computer");
    }
}

/// Waits for packages that are coming back into the store, before a job starts in `cwd`.
pub async fn wait_for_packages(computer: &Arc<Computer>, cwd: Option<&Path>, max_wait: Duration) -> Result<()> {
    let Some(prepared) = PreparedWorkspace::around(&computer.home, cwd.unwrap_or("".as_ref())) else { return Ok(()) };
    if prepared.lacks_packages() {
        let _deciding = computer.workspaces.deciding.lock().expect("no panic under the lock");
        if !computer.workspaces.get(&prepared.root).phase.is_busy() {
            activate::begin(computer, &prepared.root, WorkspacePhase::Refilling, None, "computer");
        }
    }
    let progress = computer.workspaces.wait(&prepared.root, max_wait, |phase| phase == WorkspacePhase::Refilling).await;
    ensure!(
        progress.phase != WorkspacePhase::Refilling,
        "the workspace's packages are still coming back from the cache; `state manifest` with a `timeout` waits for \
         that"
    );
    Ok(())
}

/// Puts a value in place of `$NAME` and `${NAME}`.
pub fn expand(text: &str, name: &str, value: &str) -> String {
    text.replace(&format!("${{{name}}}"), &format!("${name}")).replace(&format!("${name}"), value)
}

/// Describes a job for a manifest's command, whose words are never read by a shell.
pub fn job_spec_for(mut words: Vec<String>, cwd: PathBuf, label: String) -> JobSpec {
    let args = words.split_off(1);
    JobSpec {
        command: words.concat(),
        args,
        is_program: true,
        cwd: Some(cwd),
        label: Some(label),
        ..JobSpec::default()
    }
}

/// Describes a workspace's manifest and progress. Until the workspace is prepared, the answer also says what a manifest
/// may hold.
pub async fn describe(computer: &Computer, workspace: Option<&Path>, max_wait: Duration) -> Result<Value> {
    let home = &computer.home;
    let mut catalog = catalog::describe();
    let general = json!({
        "files": manifest::FILES,
        "example": {
            "packages": ["nodejs", "pnpm"],
            "env": { "NODE_ENV": "development", "PATH": ["node_modules/.bin"] },
            "services": { "postgres": { "enable": true } },
            "hooks": { "create": { "install": ["pnpm", "install"] } },
            "runs": {
                "test": { "command": ["pnpm", "test"] },
                "web": { "command": ["pnpm", "dev", "--port", "$PORT"], "kind": "web" },
            },
        },
        "platforms": catalog["platforms"].take(),
        "services": catalog["services"].take(),
        "workspaces": PreparedWorkspace::all(home).iter().map(|prepared| prepared.path(home)).collect::<Vec<_>>(),
    });
    let Some(workspace) = workspace else { return Ok(general) };
    let root = PreparedWorkspace::around(home, workspace)
        .map_or_else(|| home.resolve_folder(workspace), |prepared| Ok(prepared.root))?;
    let root = home
        .resolve_folder(workspace)
        .ok()
        .filter(|own| computer.workspaces.progress.borrow().contains_key(own))
        .unwrap_or(root);
    let progress = computer.workspaces.wait(&root, max_wait, WorkspacePhase::is_busy).await;
    let mut answer = if progress.phase == WorkspacePhase::Unprepared { general } else { json!({}) };
    answer["activation"] = json!(progress);
    for (step, id) in progress.jobs.iter().filter(|(step, _)| activate::is_lasting(step)) {
        if let Some(job) = computer.jobs.get(id).ok().filter(|job| job.record().state == JobState::Failed) {
            answer["activation"]["died"][step] = job.tail().into();
        }
    }
    let prepared = PreparedWorkspace::at(home, &root);
    let (file, manifest) = prepared::read_manifest(home, &root)?.unzip();
    answer["workspace"] = json!(home.path.join(&root));
    answer["file"] = json!(file.map(|file| home.path.join(file)));
    answer["prepared"] = prepared.is_some().into();
    answer["changed"] =
        prepared.as_ref().zip(manifest.as_ref()).is_some_and(|(last, now)| last.manifest != *now).into();
    answer["nixpkgs"] =
        json!(prepared.as_ref().filter(|prepared| prepared.manifest.needs_nixpkgs()).map(|prepared| &prepared.nixpkgs));
    answer["manifest"] = json!(manifest.or(prepared.map(|prepared| prepared.manifest)));
    Ok(answer)
}
