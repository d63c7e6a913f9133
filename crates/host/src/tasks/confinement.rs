//! The sandboxes of one task: for tieline's git, for the setup and the check, and for the worker.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::{
    doorkeeper::{Asker, Doorkeeper},
    place::Place,
};
use crate::{
    Host,
    agents::{Home, Launch},
    git::Source,
    layout::Folder,
    policy::{Mode, Rules},
    sandbox::{
        Backend, Plan, Sandbox,
        proxy::{Gate, Owner},
    },
};

/// Where a task keeps its agent's folders.
pub(super) const AGENT_FOLDERS: &str = "agent";

/// What all sandboxes of a repository have in common.
pub(super) struct Confinement {
    plan: Plan,
    git_may_fetch: bool,
}

impl Confinement {
    /// `None` only if the rules turn the sandbox off.
    pub async fn of(host: &Host, source: &Source, rules: &Rules) -> Result<Option<Self>> {
        let Some(backend) = Backend::for_rules(host, rules).await? else { return Ok(None) };
        let mut plan = Plan::new(host, backend, rules)?;
        let git_may_fetch = source.share_with(&mut plan).await?;
        Ok(Some(Self { plan, git_may_fetch }))
    }

    /// A plan in which packages can be installed, and the gate that its proxy is to have.
    pub fn for_commands(&self, source: &Source, which: Folder, owner: Arc<dyn Owner>) -> Result<(Plan, Gate)> {
        let (mut plan, mut gate) = (self.plan.clone(), Gate::new(owner));
        plan.add_caches(&source.common_dir, which)?;
        gate.configured = plan.add_registry_settings()?;
        Ok((plan, gate))
    }
}

impl Place {
    /// Fails if the task is to have a sandbox and the machine cannot make one.
    pub fn confinement(&self) -> Result<Option<&Confinement>> {
        self.confinement.as_ref().map(Option::as_ref).map_err(|error| anyhow!("{error:#}"))
    }

    pub fn sandbox_for_git(&self, which: Folder) -> Result<Option<Sandbox>> {
        let Some(confinement) = self.confinement()? else { return Ok(None) };
        let mut plan = confinement.plan.clone();
        self.add_folder(&mut plan, which, true);
        if confinement.git_may_fetch {
            plan.add_proxy(Gate::new(self.doorkeeper(Asker::Nobody)), Vec::new())?;
        }
        plan.build().map(Some)
    }

    /// For the setup and the check.
    pub fn plan_for_commands(&self, which: Folder) -> Result<Option<Plan>> {
        let Some(confinement) = self.confinement()? else { return Ok(None) };
        let asker = if which == Folder::Check { Asker::Check } else { Asker::Nobody };
        let (mut plan, gate) = confinement.for_commands(&self.source, which, self.doorkeeper(asker))?;
        self.add_folder(&mut plan, which, true);
        plan.add_proxy(gate, Vec::new())?;
        Ok(Some(plan))
    }

    pub fn plan_for_worker(&self, launch: &Launch) -> Result<Option<Plan>> {
        let Some(confinement) = self.confinement()? else { return Ok(None) };
        let (mut plan, gate) = confinement.for_commands(&self.source, Folder::Work, self.doorkeeper(Asker::Worker))?;
        self.add_folder(&mut plan, Folder::Work, self.rules.mode() != Mode::Plan);
        // An agent of another name has other settings, and the same folders would mix them up.
        let stored = self.host.layout.task_file(self.task, AGENT_FOLDERS).join(launch.name.as_str());
        launch.furnish(Home::new(&mut plan, gate, stored))?;
        Ok(Some(plan))
    }

    /// Records what a tool failed on because of its sandbox, and returns the advice on each. `command` may be empty.
    pub async fn explain_failure(&self, sandbox: Option<&Plan>, command: &str, output: &str) -> Result<Vec<String>> {
        let advice = self.advice_on(sandbox, command, output);
        if !advice.is_empty() {
            self.host.record_refusals(self.task, advice.clone()).await?;
        }
        Ok(advice)
    }

    /// A worker's failure, with what opens all that its last words name.
    pub fn with_advice(&self, sandbox: Option<&Plan>, error: anyhow::Error) -> anyhow::Error {
        let words = format!("{error:#}");
        match self.advice_on(sandbox, "", &words) {
            advice if advice.is_empty() || error.is::<tieline_store::Error>() => error,
            advice => anyhow!("{words}\n{}", advice.join("\n")),
        }
    }

    fn advice_on(&self, sandbox: Option<&Plan>, command: &str, output: &str) -> Vec<String> {
        sandbox.map(|plan| plan.explain(command, output, &self.allow_command())).unwrap_or_default()
    }

    fn add_folder(&self, plan: &mut Plan, which: Folder, may_change_files: bool) {
        let (layout, folder) = (&self.host.layout, self.folder(which));
        // By its name in the home, so that the link there leads to it inside too.
        let in_home = layout.folder_in_home(self.task, which);
        if may_change_files {
            plan.write(in_home);
        } else {
            plan.protect(in_home);
        }
        // Whoever runs git in the folder follows its `.git` file.
        plan.protect(folder.join(".git"));
        plan.write(layout.git_dir(self.task, which));
        plan.set("MISE_TRUSTED_CONFIG_PATHS", folder);
    }

    fn doorkeeper(&self, asker: Asker) -> Arc<dyn Owner> {
        let (host, repo, allow_command) = (self.host.clone(), self.source.folder.clone(), self.allow_command());
        Arc::new(Doorkeeper { host, task: self.task, repo, allow_command, asker })
    }
}
