//! The sandboxes of one task: for tieline's git, for the setup and the check, and for the worker.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::{
    TaskWorkspace,
    egress_approval::{self, SandboxOccupant, TaskEgressApprover},
};
use crate::{
    agents::{AgentHome, TerminalLaunch, WorkerLaunch},
    git::SourceRepo,
    host::Host,
    layout::TaskFolder,
    policy::{PermissionMode, Rules},
    sandbox::{
        Sandbox, SandboxBackend, SandboxPlan,
        proxy::{EgressApprover, EgressFilter},
    },
    sent_files,
};

/// Where a task keeps its agent's folders.
pub(crate) const AGENT_FOLDERS: &str = "agent";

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
}

impl TaskWorkspace {
    /// Fails if the task is to have a sandbox and the machine cannot make one.
    pub fn repo_sandbox(&self) -> Result<Option<&RepoSandbox>> {
        self.repo_sandbox.as_ref().map(Option::as_ref).map_err(|error| anyhow!("{error:#}"))
    }

    pub fn sandbox_for_git(&self, task_folder: TaskFolder) -> Result<Option<Sandbox>> {
        let Some(repo_sandbox) = self.repo_sandbox()? else { return Ok(None) };
        let mut plan = repo_sandbox.plan.clone();
        self.add_folder(&mut plan, task_folder, true);
        if repo_sandbox.git_may_fetch {
            plan.add_proxy(EgressFilter::new(self.egress_approver(SandboxOccupant::Nobody)), Vec::new())?;
        }
        plan.build().map(Some)
    }

    /// Plans the sandbox of the setup and the check.
    pub fn plan_for_commands(&self, task_folder: TaskFolder) -> Result<Option<SandboxPlan>> {
        let Some(repo_sandbox) = self.repo_sandbox()? else { return Ok(None) };
        let occupant = if task_folder == TaskFolder::Check { SandboxOccupant::Check } else { SandboxOccupant::Nobody };
        let (mut plan, filter) =
            repo_sandbox.for_commands(&self.source, task_folder, self.egress_approver(occupant))?;
        self.add_folder(&mut plan, task_folder, true);
        plan.add_proxy(filter, Vec::new())?;
        Ok(Some(plan))
    }

    pub fn plan_for_worker(&self, launch: &WorkerLaunch) -> Result<Option<SandboxPlan>> {
        let Some(repo_sandbox) = self.repo_sandbox()? else { return Ok(None) };
        let (mut plan, filter) =
            repo_sandbox.for_commands(&self.source, TaskFolder::Work, self.egress_approver(SandboxOccupant::Worker))?;
        self.add_folder(&mut plan, TaskFolder::Work, self.rules.mode() != PermissionMode::Plan);
        self.add_sent_files(&mut plan)?;
        // An agent of another name has other settings, and the same folders would mix them up.
        let stored = self.host.layout.task_file(self.task, AGENT_FOLDERS).join(launch.name.as_str());
        launch.populate_home(AgentHome::new(&mut plan, filter, stored))?;
        Ok(Some(plan))
    }

    /// Plans the worker's sandbox for the owner's shell, or for the agent's terminal program. No host is asked for there.
    pub fn plan_for_owner(&self, agent: Option<&TerminalLaunch>) -> Result<Option<SandboxPlan>> {
        let Some(repo_sandbox) = self.repo_sandbox()? else { return Ok(None) };
        let (mut plan, filter) =
            repo_sandbox.for_commands(&self.source, TaskFolder::Work, self.egress_approver(SandboxOccupant::Nobody))?;
        self.add_folder(&mut plan, TaskFolder::Work, self.rules.mode() != PermissionMode::Plan);
        self.add_sent_files(&mut plan)?;
        match agent {
            Some(launch) => {
                let stored = self.host.layout.task_file(self.task, AGENT_FOLDERS).join(launch.name.as_str());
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

    fn add_folder(&self, plan: &mut SandboxPlan, task_folder: TaskFolder, may_change_files: bool) {
        let layout = &self.host.layout;
        let folder = self.folder(task_folder);
        // The folder is opened by its name in the home, so that the link there leads to it inside too.
        let in_home = layout.folder_in_home(self.task, task_folder);
        if may_change_files {
            plan.write(in_home);
        } else {
            plan.protect(in_home);
        }
        // Whoever runs git in the folder follows its `.git` file.
        plan.protect(folder.join(".git"));
        plan.write(layout.git_dir(self.task, task_folder));
        plan.set("MISE_TRUSTED_CONFIG_PATHS", folder);
    }

    /// The folder is made while it is still empty, so that a file which comes during a turn appears in the sandbox.
    fn add_sent_files(&self, plan: &mut SandboxPlan) -> Result<()> {
        let folder = sent_files::folder(&self.host.layout, self.task);
        std::fs::create_dir_all(&folder)?;
        plan.protect(folder);
        Ok(())
    }

    fn egress_approver(&self, occupant: SandboxOccupant) -> Arc<dyn EgressApprover> {
        let host = self.host.clone();
        let repo = self.source.folder.clone();
        let allow_command = self.allow_command();
        Arc::new(TaskEgressApprover { host, task: self.task, repo, allow_command, occupant })
    }
}
