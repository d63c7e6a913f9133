//! A worker that waits in a ready folder, with its session open and nothing said to its model.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
};

use anyhow::Result;
use futures::future::BoxFuture;
use tieline_core::Name;

use super::ReadyFolder;
use crate::{
    agents::{self, WorkerLaunch, WorkerSpec},
    policy::{CustomWorker, NetworkRule},
    sandbox::proxy::{BlockReason, BlockedConnection, Destination, EgressApprover},
    tasks::{
        trial::TrialEgressApprover,
        worker_start::{StartedWorker, WorkerPlace},
        workspace::{TaskWorkspace, egress_approval::SandboxOccupant},
    },
    worker_tools::WorkerToolListener,
};

pub(super) struct ReadyWorker {
    started: StartedWorker,
    /// The owner's own entry for the worker, if it was started from one.
    custom: Option<CustomWorker>,
    approver: Arc<LaterEgressApprover>,
}

/// Asks nobody until the worker has a task.
struct LaterEgressApprover {
    without_task: Arc<TrialEgressApprover>,
    of_task: OnceLock<Arc<dyn EgressApprover>>,
}

impl LaterEgressApprover {
    fn current(&self) -> &dyn EgressApprover {
        self.of_task.get().map_or(&*self.without_task, |approver| &**approver)
    }
}

impl EgressApprover for LaterEgressApprover {
    fn rules(&self) -> Vec<NetworkRule> {
        self.current().rules()
    }

    fn decide<'a>(
        &'a self,
        destination: &'a Destination,
        hung_up: BoxFuture<'a, ()>,
    ) -> BoxFuture<'a, Result<(), BlockReason>> {
        self.current().decide(destination, hung_up)
    }

    fn report_blocked<'a>(&'a self, refusal: &'a BlockedConnection) -> BoxFuture<'a, String> {
        self.current().report_blocked(refusal)
    }
}

impl ReadyWorker {
    /// Starts the repository's default worker, unless that would need a download.
    pub async fn start(folder: &ReadyFolder, listener: &WorkerToolListener) -> Result<Option<Self>> {
        let host = &folder.host;
        let policy = host.policy()?;
        let name = agents::choose(&policy, folder.rules.workers().first())?;
        if !agents::is_ready_to_start(&host.system(), &policy, &name) {
            return Ok(None);
        }
        let custom = policy.workers.get(&name).cloned();
        let spec = WorkerSpec::named(&policy, &name)?;
        let launch = WorkerLaunch::prepare(&host.system(), name, spec, |_| {}).await?;
        let approver =
            Arc::new(LaterEgressApprover { without_task: folder.egress_approver(), of_task: OnceLock::new() });
        let repo_sandbox = folder.sandbox().await?;
        let sandbox = repo_sandbox.map(|all| all.for_worker(&folder.source, &folder.paths, &launch, approver.clone()));
        let working_folder = folder.working_folder();
        let place = WorkerPlace { folder: &working_folder, sandbox: sandbox.transpose()?, has_computer: false };
        let mut started = StartedWorker::start(host, listener, launch, place).await?;
        started.open(host, &working_folder, None).await?;
        started.was_opened_in_advance = true;
        started.worker.set_mode(&folder.rules).await?;
        Ok(Some(Self { started, custom, approver }))
    }

    /// Whether starting the worker `name` for this task would give the same. A worker without a sandbox has the
    /// owner's own settings, and follows a change to them as far as any open session does.
    pub fn suits(&self, workspace: &TaskWorkspace, name: &Name) -> bool {
        let StartedWorker { worker, sandbox, .. } = &self.started;
        let has_same_command =
            workspace.host.policy().is_ok_and(|policy| policy.workers.get(name) == self.custom.as_ref());
        let has_same_sandbox = match (sandbox, workspace.repo_sandbox()) {
            (Some(sandbox), Ok(Some(repo_sandbox))) => sandbox.is_current(repo_sandbox),
            (None, Ok(None)) => true,
            _ => false,
        };
        worker.name == *name
            && has_same_command
            && has_same_sandbox
            && !worker.connection.is_broken()
            // The owner would have been asked for these hosts.
            && self.approver.without_task.refused_hosts().is_empty()
    }

    pub fn assign_to(self, workspace: &TaskWorkspace) -> StartedWorker {
        let _ = self.approver.of_task.set(workspace.egress_approver(SandboxOccupant::Worker));
        self.started
    }
}

/// Whether an agent may read this file when its session opens. Agents keep their instructions in Markdown, and their
/// settings in dot folders and at the top of the project.
pub(super) fn may_be_read_at_start(path: &Path) -> bool {
    let has_ending = |endings: &[&str]| {
        path.extension().is_some_and(|own| endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)))
    };
    has_ending(&["md", "mdc"])
        || path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."))
        || path.iter().count() == 1
        || path.file_stem().is_some_and(|stem| stem == "opencode")
}
