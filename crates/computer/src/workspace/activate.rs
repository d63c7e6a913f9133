//! What follows a prepare, and each start of the computer: create hooks once, then services, then start hooks.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{
    WorkspacePhase,
    catalog::CATALOG,
    job_spec_for,
    manifest::CommandWords,
    nix::NixJob,
    prepared::{PreparedWorkspace, folder_of},
    start_nix_job,
};
use crate::{
    Computer,
    jobs::{Job, JobSpec, JobState},
    session::DesktopPart,
};

const SERVICE_START_TIMEOUT: Duration = Duration::from_secs(60);
/// A service's socket is polled for, since its appearing has no event that is worth a watcher.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

struct Activation {
    computer: Arc<Computer>,
    root: PathBuf,
    holder: String,
}

/// Returns whether a step's job is meant to keep running.
pub fn is_lasting(step: &str) -> bool {
    step.starts_with("service:") || step.starts_with("start:")
}

/// Starts activating a workspace, in place of any activation of that workspace that is under way.
pub fn begin(
    computer: &Arc<Computer>,
    root: &Path,
    phase: WorkspacePhase,
    preparation: Option<Arc<Job>>,
    holder: &str,
) {
    let activation = Activation { computer: computer.clone(), root: root.into(), holder: holder.into() };
    let work = async move {
        let error = activation.run(preparation).await.err().map(|error| format!("{error:#}"));
        let phase = if error.is_some() { WorkspacePhase::Failed } else { WorkspacePhase::Ready };
        activation.computer.workspaces.change(&activation.root, |progress| {
            progress.phase = phase;
            progress.error = error;
        });
    };
    // The task is spawned under the lock, so that a quick task cannot report its end before its start is recorded.
    computer.workspaces.change(root, |progress| {
        progress.task.replace(tokio::spawn(work).abort_handle()).inspect(|earlier| earlier.abort());
        progress.phase = phase;
        progress.error = None;
    });
}

async fn wait_for_success(job: &Job) -> Result<()> {
    let record = job.wait(Duration::MAX, |_| false).await;
    ensure!(
        record.state == JobState::Exited,
        "{:?} failed as job {}. Its last output:\n{}",
        record.label,
        record.id,
        job.tail()
    );
    Ok(())
}

impl Activation {
    async fn run(&self, preparation: Option<Arc<Job>>) -> Result<()> {
        let Self { computer, root, holder } = self;
        if let Some(job) = preparation {
            wait_for_success(&job).await?;
        }
        let prepared = PreparedWorkspace::at(&computer.home, root).context("the workspace is no longer prepared")?;
        if prepared.lacks_packages() {
            wait_for_success(&*start_nix_job(computer, root, NixJob::Refill(root.clone()), holder)?).await?;
        }
        computer.workspaces.change(root, |progress| progress.phase = WorkspacePhase::SettingUp);
        // A hook may open a window. A hook that needs no window should run even if the desktop is down.
        let _ = computer.session.wait_for(&DesktopPart::ALL).await;

        let manifest = &prepared.manifest;
        let cwd = prepared.path(&computer.home);
        // The record is in the workspace itself, so that it goes with what the hooks made, and a fresh clone runs them
        // again.
        let file = root.join(".tieline/state/created.json");
        let stored = computer.home.read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut created: BTreeMap<String, CommandWords> = stored.unwrap_or_default();
        for (name, words) in &manifest.hooks.create {
            if created.get(name) != Some(words) {
                let start = job_spec_for(words.0.clone(), cwd.clone(), format!("Set up: {name}"));
                wait_for_success(&*self.start(format!("create:{name}"), start)?).await?;
                created.insert(name.clone(), words.clone());
                computer.home.write(&file.with_file_name(".gitignore"), b"*\n")?;
                computer.home.write(&file, &serde_json::to_vec(&created)?)?;
            }
        }

        for (step, id) in computer.workspaces.get(root).jobs.iter().filter(|(step, _)| is_lasting(step)) {
            let Ok(job) = computer.jobs.get(id) else { continue };
            let record = job.record();
            let is_wanted = match step.split_once(':') {
                Some(("start", name)) => manifest
                    .hooks
                    .start
                    .get(name)
                    .is_some_and(|words| words.0[0] == record.command && words.0[1..] == record.args),
                other => manifest.services().any(|name| other == Some(("service", name))),
            };
            if !is_wanted {
                job.cancel().await?;
                computer.workspaces.change(root, |progress| drop(progress.jobs.remove(step)));
            }
        }
        for name in manifest.services() {
            self.start_service(name, &cwd).await?;
        }
        for (name, words) in &manifest.hooks.start {
            let step = format!("start:{name}");
            if self.running(&step).is_none() {
                self.start(step, job_spec_for(words.0.clone(), cwd.clone(), format!("Start: {name}")))?;
            }
        }
        Ok(())
    }

    fn running(&self, step: &str) -> Option<Arc<Job>> {
        let job = self.computer.jobs.get(self.computer.workspaces.get(&self.root).jobs.get(step)?).ok();
        job.filter(|job| !job.is_gone())
    }

    fn start(&self, step: String, start: JobSpec) -> Result<Arc<Job>> {
        let job = self.computer.jobs.start(start, &self.holder).with_context(|| format!("cannot start {step}"))?;
        self.computer.workspaces.change(&self.root, |progress| drop(progress.jobs.insert(step, job.record().id)));
        Ok(job)
    }

    /// Starts a service if it is not running, and returns once it listens, so that a start hook can use it.
    async fn start_service(&self, name: &str, cwd: &Path) -> Result<()> {
        let home = &self.computer.home;
        let service = &CATALOG.services[name];
        let step = format!("service:{name}");
        let folder = folder_of(&self.root).join(name);
        let socket = folder.join(&service.socket);
        let job = match self.running(&step) {
            Some(job) => job,
            None => {
                let _ = home.remove(&socket);
                // The lock outlasts a killed computer only for as long as its service does, unlike a file with a pid.
                let script = format!(r#"mkdir -p "$0"; cd "$0"; exec 9>lock; flock 9; {}"#, service.script);
                let words = vec!["bash".into(), "-ec".into(), script, home.path.join(folder).display().to_string()];
                self.start(step, job_spec_for(words, cwd.into(), format!("Service: {name}")))?
            }
        };
        let deadline = tokio::time::Instant::now() + SERVICE_START_TIMEOUT;
        while !home.has(&socket) {
            let record = job.wait(POLL_INTERVAL, |_| false).await;
            ensure!(
                record.state == JobState::Running && tokio::time::Instant::now() < deadline,
                "{name} did not come up as job {}. Its last output:\n{}",
                record.id,
                job.tail()
            );
        }
        Ok(())
    }
}
