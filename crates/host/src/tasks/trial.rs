//! Tries a command or a worker in a sandbox, in an empty folder and with no task, so that the owner sees at once what
//! it trips on.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::{Result, anyhow};
use futures::future::BoxFuture;
use tempfile::TempDir;
use tieline_core::Name;

use super::workspace::{allow_command, sandboxes::RepoSandbox};
use crate::{
    agents::{AgentHome, Worker, WorkerLaunch, WorkerSpec},
    host::Host,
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
pub struct TrialResult {
    pub output: String,
    /// What went wrong, worded to follow "it".
    pub failure: Option<String>,
    /// What the sandbox refused, each with the option that opens it.
    pub refusals: Vec<String>,
}

/// Asks nobody, and remembers what was refused.
pub(super) struct TrialEgressApprover {
    rules: Vec<NetworkRule>,
    allow_command: String,
    refusals: Mutex<Vec<String>>,
}

impl EgressApprover for TrialEgressApprover {
    fn rules(&self) -> Vec<NetworkRule> {
        self.rules.clone()
    }

    fn decide<'a>(&'a self, _: &'a Destination, _: BoxFuture<'a, ()>) -> BoxFuture<'a, Result<(), BlockReason>> {
        Box::pin(async { Err(BlockReason::NotAllowed) })
    }

    fn report_blocked<'a>(&'a self, refusal: &'a BlockedConnection) -> BoxFuture<'a, String> {
        let advice = refusal.advice(&self.allow_command);
        let mut refusals = self.refusals.lock().expect("no panic under the lock");
        if refusal.reason != BlockReason::Telemetry && !refusals.contains(&advice) {
            refusals.push(advice.clone());
        }
        Box::pin(async { advice })
    }
}

impl TrialEgressApprover {
    pub fn new(rules: &Rules, allow_command: String) -> Arc<Self> {
        Arc::new(Self { rules: rules.network().into(), allow_command, refusals: Mutex::default() })
    }

    pub fn refused_hosts(&self) -> Vec<String> {
        self.refusals.lock().expect("no panic under the lock").clone()
    }

    /// Lists the hosts that were refused, and all else that a command or its output shows to be closed.
    fn refusals(&self, plan: &SandboxPlan, command: &str, output: &str) -> Vec<String> {
        [self.refused_hosts(), plan.explain(command, output, &self.allow_command)].concat()
    }
}

/// Runs a shell's line as the check of an allowed repository would be run, each time in a new sandbox, until it fails.
pub async fn try_command(host: &Host, repo: &Path, line: &str, times: u32) -> Result<TrialResult> {
    let policy = host.policy()?;
    let scratch = scratch_folder(host)?;
    let repo = policy.resolve(Some(&std::path::absolute(repo)?.to_string_lossy()), None)?;
    let rules = policy.rules(repo)?;
    let source = host.source(repo).await?;
    let approver = TrialEgressApprover::new(rules, allow_command(repo));
    let repo_sandbox = RepoSandbox::of(host, &source, rules).await?;
    let mut result = TrialResult::default();
    for _ in 0..times {
        let mut sandbox = None;
        if let Some(repo_sandbox) = &repo_sandbox {
            let (mut plan, filter) = repo_sandbox.for_commands(&source, TaskFolder::Check, approver.clone())?;
            plan.write(scratch.path());
            plan.add_proxy(filter, Vec::new())?;
            sandbox = Some(plan);
        }
        let spawner = host.spawner.within(sandbox.as_ref().map(SandboxPlan::build).transpose()?);
        let ShellResult { output, failure, .. } = spawner.shell(line, scratch.path(), rules.timeout()).await?;
        result.output += &output;
        result.failure = failure;
        result.refusals = sandbox
            .map(|plan| approver.refusals(&plan, if result.failure.is_some() { line } else { "" }, &result.output))
            .unwrap_or_default();
        if result.failure.is_some() {
            break;
        }
    }
    layout::remove_folder(scratch.path()).await.map(|()| result)
}

/// Starts a worker under the default rules, and has it open a session. No model is asked anything.
pub async fn try_worker(host: &Host, name: Name) -> Result<()> {
    try_worker_with_model(host, name, None).await
}

/// Tries a worker, which also shows the machine which models it offers and which efforts `model` has.
pub(crate) async fn try_worker_with_model(host: &Host, name: Name, model: Option<&str>) -> Result<()> {
    let policy = host.policy()?;
    let rules = Rules::default();
    let scratch = scratch_folder(host)?;
    let launch =
        WorkerLaunch::prepare(&host.system(), name.clone(), WorkerSpec::named(&policy, &name)?, |_| {}).await?;
    let mut plan = SandboxPlan::new(&host.system(), SandboxBackend::find(&host.system()).await?, &rules)?;
    let approver = TrialEgressApprover::new(&rules, "tieline agent allow DIR".into());
    let folder = scratch.path().join("folder");
    let mut filter = EgressFilter::new(approver.clone());
    std::fs::create_dir(&folder)?;
    plan.write(&folder);
    filter.trusted = plan.add_registry_settings()?;
    launch.populate_home(AgentHome::new(&mut plan, filter, scratch.path().into()))?;

    let spawner = host.spawner.with_own_tracker().within(Some(plan.build()?));
    let opening = async {
        let mut worker = Worker::start(&spawner, launch, &folder, policy.limits.trial_timeout()).await?;
        worker.open(&host.layout, &folder, Vec::new(), None).await?;
        worker.set_model(&host.layout, model, None).await?;
        worker.set_mode(&rules).await.map(drop)
    };
    let opened = opening.await;
    spawner.wait_for_children().await;
    opened.map_err(|error| {
        let words = format!("{error:#}");
        anyhow!([vec![words.clone()], approver.refusals(&plan, "", &words)].concat().join("\n"))
    })
}

fn scratch_folder(host: &Host) -> Result<TempDir> {
    Ok(TempDir::with_prefix_in("trial-", host.layout.run_file("").canonicalize()?)?)
}
