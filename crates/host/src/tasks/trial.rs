//! Tries a command or a worker in a sandbox, in an empty folder and with no task, so that the owner sees at once what it
//! trips on.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::{Result, anyhow};
use futures::future::BoxFuture;
use tempfile::TempDir;
use tieline_core::Name;

use super::{confinement::Confinement, place::allow_command};
use crate::{
    Host,
    agents::{AgentHome, Worker, WorkerLaunch, WorkerSpec},
    layout::{self, TaskFolder},
    policy::{NetworkRule, Rules},
    process::ShellResult,
    sandbox::{
        SandboxBackend, SandboxPlan,
        proxy::{BlockReason, BlockedConnection, Destination, EgressApprover, EgressFilter},
    },
};

/// What a command did.
#[derive(Default)]
pub struct Tried {
    pub output: String,
    /// What went wrong, worded to follow "it".
    pub failure: Option<String>,
    /// What the sandbox refused, each with the option that opens it.
    pub refusals: Vec<String>,
}

/// Asks nobody, and remembers what was refused.
struct Bystander {
    rules: Vec<NetworkRule>,
    allow_command: String,
    refusals: Mutex<Vec<String>>,
}

impl EgressApprover for Bystander {
    fn rules(&self) -> Vec<NetworkRule> {
        self.rules.clone()
    }

    fn decide<'a>(&'a self, _: &'a Destination, _: BoxFuture<'a, ()>) -> BoxFuture<'a, Result<(), BlockReason>> {
        Box::pin(async { Err(BlockReason::NotAllowed) })
    }

    fn report_blocked<'a>(&'a self, refusal: &'a BlockedConnection) -> BoxFuture<'a, String> {
        let (advice, mut all) =
            (refusal.advice(&self.allow_command), self.refusals.lock().expect("no panic under the lock"));
        if refusal.reason != BlockReason::Telemetry && !all.contains(&advice) {
            all.push(advice.clone());
        }
        Box::pin(async { advice })
    }
}

impl Bystander {
    fn new(rules: &Rules, allow_command: String) -> Arc<Self> {
        Arc::new(Self { rules: rules.network().into(), allow_command, refusals: Mutex::default() })
    }

    /// The hosts that were refused, and all else that a command or its output shows to be closed.
    fn refusals(&self, plan: &SandboxPlan, command: &str, output: &str) -> Vec<String> {
        let hosts = self.refusals.lock().expect("no panic under the lock").clone();
        [hosts, plan.explain(command, output, &self.allow_command)].concat()
    }
}

impl Host {
    /// Runs a shell's line as the check of an allowed repository would be run, each time in a new sandbox, until it fails.
    pub async fn try_command(&self, repo: &Path, line: &str, times: u32) -> Result<Tried> {
        let (policy, scratch) = (self.policy()?, self.scratch_folder()?);
        let repo = policy.resolve(Some(&std::path::absolute(repo)?.to_string_lossy()), None)?;
        let (rules, source) = (policy.rules(repo)?, self.source(repo).await?);
        let (bystander, confinement) =
            (Bystander::new(rules, allow_command(repo)), Confinement::of(self, &source, rules).await?);
        let mut tried = Tried::default();
        for _ in 0..times {
            let mut sandbox = None;
            if let Some(confinement) = &confinement {
                let (mut plan, gate) = confinement.for_commands(&source, TaskFolder::Check, bystander.clone())?;
                plan.write(scratch.path());
                plan.add_proxy(gate, Vec::new())?;
                sandbox = Some(plan);
            }
            let spawner = self.spawner.within(sandbox.as_ref().map(SandboxPlan::build).transpose()?);
            let ShellResult { output, failure, .. } = spawner.shell(line, scratch.path(), rules.timeout()).await?;
            (tried.output, tried.failure) = (tried.output + &output, failure);
            tried.refusals = sandbox
                .map(|plan| bystander.refusals(&plan, if tried.failure.is_some() { line } else { "" }, &tried.output))
                .unwrap_or_default();
            if tried.failure.is_some() {
                break;
            }
        }
        layout::remove_folder(scratch.path()).await.map(|()| tried)
    }

    /// Starts a worker under the default rules, and has it open a session. No model is asked anything.
    pub async fn try_worker(&self, name: Name) -> Result<()> {
        let (policy, rules, scratch) = (self.policy()?, Rules::default(), self.scratch_folder()?);
        let launch = WorkerLaunch::prepare(self, name.clone(), WorkerSpec::named(&policy, &name)?, |_| {}).await?;
        let (mut plan, bystander) = (
            SandboxPlan::new(self, SandboxBackend::find(self).await?, &rules)?,
            Bystander::new(&rules, "tieline agent allow DIR".into()),
        );
        let (folder, mut gate) = (scratch.path().join("folder"), EgressFilter::new(bystander.clone()));
        std::fs::create_dir(&folder)?;
        plan.write(&folder);
        gate.trusted = plan.add_registry_settings()?;
        launch.populate_home(AgentHome::new(&mut plan, gate, scratch.path().into()))?;

        let spawner = self.spawner.with_own_tracker().within(Some(plan.build()?));
        let opening = async {
            let mut worker = Worker::start(&spawner, launch, &folder, policy.limits.trial_timeout()).await?;
            worker.open(&folder, Vec::new(), None).await?;
            worker.set_mode(&rules).await.map(drop)
        };
        let opened = opening.await;
        spawner.wait_for_children().await;
        opened.map_err(|error| {
            let words = format!("{error:#}");
            anyhow!([vec![words.clone()], bystander.refusals(&plan, "", &words)].concat().join("\n"))
        })
    }

    fn scratch_folder(&self) -> Result<TempDir> {
        Ok(TempDir::with_prefix_in("trial-", self.layout.run_file("").canonicalize()?)?)
    }
}
