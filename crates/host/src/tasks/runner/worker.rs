//! Starts and stops a task's worker.

use std::path::PathBuf;

use anyhow::{Context, Result};
use tieline_core::{EventBody, Name};
use tieline_store::host::{AgentSession, WorkerInputBody};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Runner;
use crate::{
    agents::{self, OpenedSession, Worker, WorkerLaunch, WorkerSpec},
    layout::TaskFolder,
    policy::{PermissionMode, Policy, Rules},
    sandbox::SandboxPlan,
    tasks::{
        worker_start::{StartedWorker, WorkerPlace},
        workspace::TaskWorkspace,
    },
    worker_tools::WorkerToken,
};

/// A worker at work on this task.
pub(crate) struct RunningWorker {
    pub worker: Worker,
    /// Whether its conversation is new, and so needs the brief and whatever came before.
    pub is_new: bool,
    /// Whether the timeline has been told which worker and mode this is.
    pub announced: bool,
    /// Whether its session was opened before the task had its branch.
    pub was_opened_in_advance: bool,
    /// What its sandbox opens, if it has one.
    pub sandbox: Option<SandboxPlan>,
    pub(super) start_rules: WorkerStartRules,
    _tool_token: WorkerToken,
}

/// The rules that a worker is started under, so that it has to start again when they change.
#[derive(PartialEq)]
pub(super) struct WorkerStartRules {
    repo: PathBuf,
    has_computer: bool,
    is_plan: bool,
    /// Only the rules about the setup and the sandbox.
    rules: Rules,
}

pub(super) fn start_rules(TaskWorkspace { source, rules, .. }: &TaskWorkspace) -> WorkerStartRules {
    let Rules { setup, sandbox, writable, readable, env, network, .. } = rules.clone();
    WorkerStartRules {
        repo: source.folder.clone(),
        has_computer: rules.computer().is_some(),
        is_plan: rules.mode() == PermissionMode::Plan,
        rules: Rules { setup, sandbox, writable, readable, env, network, ..Rules::default() },
    }
}

impl Runner {
    /// A task has the worker that the user chose, or else the one that has its conversation, while the rules allow it.
    pub(super) async fn choose_worker(&self, policy: &Policy, workspace: &TaskWorkspace) -> Result<Name> {
        let rules = &workspace.rules;
        let record = self.host.journal.task(self.task).await?;
        let is_allowed = |name: &&Name| match rules.workers() {
            [] => WorkerSpec::named(policy, name).is_ok(),
            named => named.contains(name),
        };
        let preferred = record.chosen_worker.iter().chain(&record.task.worker).find(is_allowed);
        agents::choose(policy, preferred.or(rules.workers().first()))
    }

    /// Finds the worker's program, and tells the task's history if that takes a fetch.
    async fn prepare_launch(&self, policy: &Policy, name: Name) -> Result<WorkerLaunch> {
        let host = &self.host;
        let task = self.task;
        let spec = WorkerSpec::named(policy, &name)?;
        let (progress, mut progress_lines) = mpsc::unbounded_channel();
        let report = move |line: String| drop(progress.send(line));
        let reporting = async {
            let mut is_first = true;
            while let Some(line) = progress_lines.recv().await {
                tracing::info!("{task} is {line}");
                // Apps are told once that there is a wait. How it goes is in the timeline.
                let words = format!("is {line}");
                host.journal
                    .add_event(task, if is_first { EventBody::progress(words) } else { EventBody::step(words) })
                    .await?;
                is_first = false;
            }
            anyhow::Ok(())
        };
        let system = host.system();
        let (launch, ()) = tokio::try_join!(WorkerLaunch::prepare(&system, name, spec, report), reporting)?;
        Ok(launch)
    }

    async fn launch(&self, workspace: &TaskWorkspace, launch: WorkerLaunch) -> Result<StartedWorker> {
        let listener = self.resources.worker_tools.as_ref().context("only a running host starts workers")?;
        let sandbox = workspace.sandbox_for_worker(&launch)?;
        let plan = sandbox.as_ref().map(|sandbox| sandbox.plan.clone());
        let folder = workspace.working_folder(TaskFolder::Work);
        let place = WorkerPlace { folder: &folder, sandbox, has_computer: self.computer.is_some() };
        let starting = StartedWorker::start(&self.host, listener, launch, place);
        starting.await.map_err(|error| workspace.with_advice(plan.as_ref(), error))
    }

    /// Starts a new task's worker as early as it can start. Its session opens only after the setup, which may make what
    /// the agent's own hooks and servers need. Returns `None` if the worker has to be started again.
    pub(super) async fn start_worker_beside_setup(
        &self,
        policy: &Policy,
        workspace: &TaskWorkspace,
        setup_has_ended: &CancellationToken,
    ) -> Result<Option<StartedWorker>> {
        let launch = self.prepare_launch(policy, self.choose_worker(policy, workspace).await?).await?;
        if !launch.can_start_in_an_empty_folder() {
            setup_has_ended.cancelled().await;
        }
        let mut started = self.launch(workspace, launch).await?;
        setup_has_ended.cancelled().await;
        // The setup may have made a package cache that the worker's sandbox lacks.
        if started
            .sandbox
            .as_ref()
            .zip(workspace.repo_sandbox()?)
            .is_some_and(|(own, current)| !own.is_current(current))
        {
            return Ok(None);
        }
        self.open_session(workspace, &mut started, None).await.map(|_| Some(started))
    }

    async fn open_session(
        &self,
        workspace: &TaskWorkspace,
        started: &mut StartedWorker,
        earlier: Option<AgentSession>,
    ) -> Result<OpenedSession> {
        started.tool_token.assign_to(self.task);
        let opened = started.open(&self.host, &workspace.working_folder(TaskFolder::Work), earlier).await;
        opened.map_err(|error| workspace.with_advice(started.sandbox.as_ref().map(|sandbox| &sandbox.plan), error))
    }

    pub(super) async fn start_worker(&mut self, policy: &Policy, workspace: &TaskWorkspace) -> Result<RunningWorker> {
        let mut started = match self.started_worker.take() {
            Some(started) => started,
            None => {
                let name = self.choose_worker(policy, workspace).await?;
                self.launch(workspace, self.prepare_launch(policy, name).await?).await?
            }
        };
        let host = &self.host;
        let task = self.task;
        let record = host.journal.task(task).await?;
        let earlier = record.session.filter(|_| record.task.worker.as_ref() == Some(&started.worker.name));
        let opened = self.open_session(workspace, &mut started, earlier).await?;
        let StartedWorker { worker, sandbox, tool_token, was_opened_in_advance, .. } = started;
        let sandbox = sandbox.map(|sandbox| sandbox.plan);
        let mut transaction = host.journal.edit(task).await?;
        let mut is_new = opened == OpenedSession::New;
        if is_new {
            transaction.record.spending.reported_cost = Some(0.0);
        }
        if is_new && !transaction.store.read_inputs(task).await?.is_empty() {
            let why = match record.task.worker.filter(|earlier| *earlier != worker.name) {
                Some(earlier) => format!("{} takes over from {earlier}", worker.name),
                None => "the worker has no record of the old one".into(),
            };
            let words = format!(
                "goes on in a new conversation, because {why}. It is given the earlier messages and keeps its files."
            );
            transaction.emit(EventBody::step(words)).await?;
        }
        if transaction.record.chosen_worker.take_if(|chosen| *chosen != worker.name).is_some() {
            // The model and the effort were those of a worker that the owner no longer allows.
            transaction.record.task.model = None;
            transaction.record.task.effort = None;
            let words =
                format!("goes on with {}, since the worker that it asked for is no longer allowed", worker.name);
            transaction.emit(EventBody::notice(words)).await?;
        }
        // Until the request has been acted on, there is no telling whether the brief that came with it arrived.
        is_new |= transaction
            .unread_inputs()
            .await?
            .iter()
            .any(|input| matches!(input.body, WorkerInputBody::Request { .. }));
        transaction.commit().await?;
        Ok(RunningWorker {
            worker,
            is_new,
            announced: false,
            was_opened_in_advance,
            sandbox,
            start_rules: start_rules(workspace),
            _tool_token: tool_token,
        })
    }

    /// Ends the worker, and waits until nothing of this task is running.
    pub(crate) async fn stop_worker(&mut self) {
        self.worker = None;
        self.started_worker = None;
        self.host.spawner.wait_for_children().await;
    }

    /// Ends the worker, unless its conversation would be lost.
    pub(crate) async fn stop_worker_if_it_can_resume(&mut self) {
        if self.worker.as_ref().is_some_and(|running| running.worker.can_load) {
            self.stop_worker().await;
        }
    }

    pub(crate) fn has_worker(&self) -> bool {
        self.worker.is_some()
    }
}
