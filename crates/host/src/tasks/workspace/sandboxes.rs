//! The sandboxes of one task: for tieline's git, for the setup and the check, and for the worker.

use std::{path::Path, sync::Arc};

use anyhow::{Result, anyhow};

use super::{
    TaskWorkspace,
    egress_approval::{self, SandboxOccupant, TaskEgressApprover},
};
use crate::{
    agents::{AgentHome, SettingsStamp, TerminalLaunch, WorkerLaunch},
    git::SourceRepo,
    host::Host,
    layout::{FolderPaths, TaskFolder},
    policy::{PermissionMode, Rules},
    sandbox::{
        Sandbox, SandboxBackend, SandboxPlan,
        proxy::{EgressApprover, EgressFilter},
    },
};

/// What all sandboxes of a repository have in common.
pub(crate) struct RepoSandbox {
    plan: SandboxPlan,
    git_may_fetch: bool,
}

impl RepoSandbox {
    /// Plans a repository's sandbox. Returns `None` only if the rules turn the sandbox off.
    pub async fn of(host: &Host, source: &SourceRepo, rules: &Rules) -> Result<Option<Self>> {
        let Some(backend) = SandboxBackend::for_rules(&host.system(), rules).await? else { return Ok(None) };
        let mut plan = SandboxPlan::new(&host.system(), backend, rules)?;
        let git_may_fetch = source.share_with(&mut plan).await?;
        Ok(Some(Self { plan, git_may_fetch }))
    }

    /// Returns a plan in which packages can be installed, and the filter that its proxy is to have.
    pub fn for_commands(
        &self,
        source: &SourceRepo,
        task_folder: TaskFolder,
        approver: Arc<dyn EgressApprover>,
    ) -> Result<(SandboxPlan, EgressFilter)> {
        let mut plan = self.plan.clone();
        let mut filter = EgressFilter::new(approver);
        plan.add_caches(&source.common_dir, task_folder)?;
        filter.trusted = plan.add_registry_settings()?;
        Ok((plan, filter))
    }

    pub fn for_git(&self, paths: &FolderPaths, approver: Arc<dyn EgressApprover>) -> Result<Sandbox> {
        let mut plan = self.plan.clone();
        add_folder(&mut plan, paths, true);
        if self.git_may_fetch {
            plan.add_proxy(EgressFilter::new(approver), Vec::new())?;
        }
        plan.build()
    }

    /// Plans the sandbox of the owner's commands in a folder.
    pub fn for_commands_in(
        &self,
        source: &SourceRepo,
        (task_folder, paths): (TaskFolder, &FolderPaths),
        approver: Arc<dyn EgressApprover>,
    ) -> Result<SandboxPlan> {
        let (mut plan, filter) = self.for_commands(source, task_folder, approver)?;
        add_folder(&mut plan, paths, true);
        plan.add_proxy(filter, Vec::new())?;
        Ok(plan)
    }

    /// Plans the sandbox of an agent or of the owner's shell, as [`Self::for_commands`] does.
    fn for_work(
        &self,
        source: &SourceRepo,
        paths: &FolderPaths,
        approver: Arc<dyn EgressApprover>,
    ) -> Result<(SandboxPlan, EgressFilter)> {
        let (mut plan, filter) = self.for_commands(source, TaskFolder::Work, approver)?;
        add_folder(&mut plan, paths, self.plan.rules.mode() != PermissionMode::Plan);
        // The folder is made while it is still empty, so that a file which comes during a turn appears in the sandbox.
        std::fs::create_dir_all(&paths.sent_files)?;
        plan.protect(&paths.sent_files);
        Ok((plan, filter))
    }

    pub fn for_worker(
        &self,
        source: &SourceRepo,
        paths: &FolderPaths,
        launch: &WorkerLaunch,
        approver: Arc<dyn EgressApprover>,
    ) -> Result<WorkerSandbox> {
        let fingerprint = self.plan.fingerprint()?;
        let (mut plan, filter) = self.for_work(source, paths, approver)?;
        // An agent of another name has other settings, and the same folders would mix them up.
        let stored = paths.agent_folders.join(launch.name.as_str());
        let settings = launch.populate_home(AgentHome::new(&mut plan, filter, stored))?;
        Ok(WorkerSandbox { plan, fingerprint, settings })
    }
}

pub(crate) struct WorkerSandbox {
    pub plan: SandboxPlan,
    fingerprint: String,
    settings: SettingsStamp,
}

impl WorkerSandbox {
    /// Whether a worker that started now would be given the same.
    pub fn is_current(&self, repo_sandbox: &RepoSandbox) -> bool {
        self.settings.is_current() && repo_sandbox.plan.fingerprint().is_ok_and(|now| now == self.fingerprint)
    }
}

fn add_folder(plan: &mut SandboxPlan, paths: &FolderPaths, may_change_files: bool) {
    if may_change_files {
        plan.write(&paths.name);
    } else {
        plan.protect(&paths.name);
    }
    // Whoever runs git in the folder follows its `.git` file.
    plan.protect(paths.folder.join(".git"));
    plan.write(&paths.git_dir);
    plan.set("MISE_TRUSTED_CONFIG_PATHS", &paths.folder);
}

impl TaskWorkspace {
    /// Fails if the task is to have a sandbox and the machine cannot make one.
    pub fn repo_sandbox(&self) -> Result<Option<&RepoSandbox>> {
        self.repo_sandbox.as_ref().map(Option::as_ref).map_err(|error| anyhow!("{error:#}"))
    }

    pub fn sandbox_for_git(&self, task_folder: TaskFolder) -> Result<Option<Sandbox>> {
        let Some(repo_sandbox) = self.repo_sandbox()? else { return Ok(None) };
        repo_sandbox.for_git(&self.paths(task_folder), self.egress_approver(SandboxOccupant::Nobody)).map(Some)
    }

    /// Plans the sandbox of the setup and the check.
    pub fn plan_for_commands(&self, task_folder: TaskFolder) -> Result<Option<SandboxPlan>> {
        let Some(repo_sandbox) = self.repo_sandbox()? else { return Ok(None) };
        let occupant = if task_folder == TaskFolder::Check { SandboxOccupant::Check } else { SandboxOccupant::Nobody };
        let folder = (task_folder, &self.paths(task_folder));
        repo_sandbox.for_commands_in(&self.source, folder, self.egress_approver(occupant)).map(Some)
    }

    pub fn sandbox_for_worker(&self, launch: &WorkerLaunch) -> Result<Option<WorkerSandbox>> {
        let Some(repo_sandbox) = self.repo_sandbox()? else { return Ok(None) };
        let approver = self.egress_approver(SandboxOccupant::Worker);
        repo_sandbox.for_worker(&self.source, &self.paths(TaskFolder::Work), launch, approver).map(Some)
    }

    /// Plans the sandbox of a reviewer. It can read the check's folder, has `home` for its own files, and sees nothing
    /// of the worker's folder or conversation. No host is asked for there.
    pub fn sandbox_for_reviewer(&self, launch: &WorkerLaunch, home: &Path) -> Result<Option<Sandbox>> {
        let Some(repo_sandbox) = self.repo_sandbox()? else { return Ok(None) };
        let approver = self.egress_approver(SandboxOccupant::Nobody);
        // It gets the worker's package caches, so that it can leave nothing for a check to find.
        let (mut plan, filter) = repo_sandbox.for_commands(&self.source, TaskFolder::Work, approver)?;
        let paths = self.paths(TaskFolder::Check);
        add_folder(&mut plan, &paths, false);
        plan.protect(&paths.git_dir);
        launch.populate_home(AgentHome::new(&mut plan, filter, home.into()))?;
        plan.build().map(Some)
    }

    /// Plans the worker's sandbox for the owner's shell, or for the agent's terminal program. No host is asked for there.
    pub fn plan_for_owner(&self, agent: Option<&TerminalLaunch>) -> Result<Option<SandboxPlan>> {
        let Some(repo_sandbox) = self.repo_sandbox()? else { return Ok(None) };
        let paths = self.paths(TaskFolder::Work);
        let (mut plan, filter) =
            repo_sandbox.for_work(&self.source, &paths, self.egress_approver(SandboxOccupant::Nobody))?;
        match agent {
            Some(launch) => {
                let stored = paths.agent_folders.join(launch.name.as_str());
                launch
                    .populate_home(AgentHome::new(&mut plan, filter, stored), &self.working_folder(TaskFolder::Work))?
            }
            None => plan.add_proxy(filter, Vec::new())?,
        }
        Ok(Some(plan))
    }

    /// Records what a tool failed on because of its sandbox, and returns the advice on each. `command` may be empty.
    pub async fn explain_failure(
        &self,
        sandbox: Option<&SandboxPlan>,
        command: &str,
        output: &str,
    ) -> Result<Vec<String>> {
        let advice = self.advice_on(sandbox, command, output);
        if !advice.is_empty() {
            egress_approval::record_refusals(&self.host, self.task, advice.clone()).await?;
        }
        Ok(advice)
    }

    /// Adds to a worker's failure the advice on how to open whatever its last words name.
    pub fn with_advice(&self, sandbox: Option<&SandboxPlan>, error: anyhow::Error) -> anyhow::Error {
        let words = format!("{error:#}");
        match self.advice_on(sandbox, "", &words) {
            advice if advice.is_empty() || error.is::<tieline_store::Error>() => error,
            advice => anyhow!("{words}\n{}", advice.join("\n")),
        }
    }

    fn advice_on(&self, sandbox: Option<&SandboxPlan>, command: &str, output: &str) -> Vec<String> {
        sandbox.map(|plan| plan.explain(command, output, &self.allow_command())).unwrap_or_default()
    }

    fn paths(&self, task_folder: TaskFolder) -> FolderPaths {
        self.host.layout.paths(self.task, task_folder)
    }

    pub fn egress_approver(&self, occupant: SandboxOccupant) -> Arc<dyn EgressApprover> {
        let host = self.host.clone();
        let repo = self.source.folder.clone();
        let allow_command = self.allow_command();
        Arc::new(TaskEgressApprover { host, task: self.task, repo, allow_command, occupant })
    }
}
