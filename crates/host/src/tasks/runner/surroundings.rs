//! Where a task's work runs: one of its folders, and the computer or the sandbox around that.

use anyhow::{Context, Result, bail};
use tieline_core::{EventBody, TaskState, TaskTransition, ToolCall, ToolCallKind, ToolCallStatus, text};
use tokio_util::sync::CancellationToken;

use super::Runner;
use crate::{
    computer::{ComputerLaunch, TaskComputer},
    layout::TaskFolder,
    live_output::{LiveWriter, new_stream_id},
    policy::Rules,
    process::ShellResult,
    sandbox::SandboxPlan,
    secrets,
    tasks::{
        prompts::Surroundings,
        workspace::{TaskWorkspace, folder::NewFolder},
    },
};

const SETUP_LABEL: &str = "The setup";

impl Runner {
    /// Waits until the task may have a computer, if it is to have one. It holds no worker's slot meanwhile.
    pub(crate) async fn wait_for_computer_slot(&mut self, rules: &Rules) -> Result<()> {
        if rules.computer().is_none() || self.computer_slot.is_some() {
            return Ok(());
        }
        let mut waiting = self
            .reservations
            .computer_slot
            .take()
            .unwrap_or_else(|| self.resources.computer_slots.join(self.priority, self.task));
        self.computer_slot = waiting.try_recv().ok();
        if self.computer_slot.is_none() {
            self.worker_slot = None;
            self.reservations.worker_slot = None;
            let mut transaction = self.host.journal.edit(self.task).await?;
            transaction.transition(TaskTransition::Interrupt)?;
            let words =
                "is waiting for a computer, since all are in use; `tieline agent limits --max-computers` allows more";
            transaction.emit(EventBody::progress(words)).await?;
            transaction.commit().await?;
            self.computer_slot = Some(waiting.await?);
        }
        Ok(())
    }

    /// Makes sure of the worker's folder, and unless only the check comes next, of all that a worker needs there. It
    /// can be cut off anywhere and run again.
    pub(crate) async fn prepare_workspace(
        &mut self,
        workspace: &TaskWorkspace,
        is_for_check: bool,
    ) -> Result<Option<NewFolder>> {
        let new_folder = workspace.check_out().await?;
        if new_folder.is_some() {
            self.stop_worker().await;
        }
        if new_folder.is_some() || workspace.rules.computer().is_none() {
            self.stop_computer().await?;
        }
        let repo = workspace.repo(TaskFolder::Work)?;
        if !self.has_worker() {
            // Nothing of this task is running, so a lock can only be left from a crash.
            repo.clear_locks();
            workspace.follow_owners_branch().await?;
        }
        workspace.rebase_if_due().await?;
        if is_for_check && new_folder.is_none() {
            return Ok(None);
        }
        // The worker's own branches may be in the way, which is no reason to stop it.
        if let Err(error) = repo.update_refs(&workspace.source).await {
            tracing::warn!("{} does not have the repository's newest branches: {error:#}", workspace.task);
        }
        if new_folder.is_some() && workspace.rules.computer().is_some() {
            // What the hooks of its manifest make is no more the worker's than what the setup makes.
            repo.prepare_for_setup(&workspace.setup_files()?).await?;
        }
        self.start_computer(workspace, TaskFolder::Work, new_folder.is_some()).await?;
        self.set_up(workspace, new_folder, CancellationToken::new()).await.map(|()| new_folder)
    }

    /// Starts the computer on one of the task's folders if the rules give one, and brings its secrets and its request
    /// to the person up to date.
    pub(crate) async fn start_computer(
        &mut self,
        workspace: &TaskWorkspace,
        task_folder: TaskFolder,
        is_fresh: bool,
    ) -> Result<()> {
        let TaskWorkspace { host, task, rules, .. } = workspace;
        let task = *task;
        let folder = workspace.folder(task_folder);
        let Some(runtime) = rules.computer() else {
            self.computer_slot = None;
            return Ok(());
        };
        if std::mem::replace(&mut self.computers_folder, task_folder) != task_folder {
            self.stop_computer().await?;
        }
        let granted = secrets::granted(&host.layout, rules)?;
        let is_new = self.computer.is_none();
        if is_new {
            let purpose = if task_folder == TaskFolder::Check { " for the check" } else { "" };
            host.journal.add_event(task, EventBody::step(format!("is starting its computer{purpose}"))).await?;
            let launch =
                ComputerLaunch::plan(&host.system(), &host.journal, task, folder.clone(), rules, runtime).await?;
            self.computer = Some(
                TaskComputer::start(&host.system(), &host.computers, task, launch, self.computer_died.clone()).await?,
            );
        }
        let client = &self.computer.as_ref().expect("it was just started").client;
        client.replace_secrets(&granted).await.context("the computer did not take the secrets")?;
        let mut transaction = host.journal.edit(task).await?;
        transaction.record.task.desktop = transaction.record.task.state.is_open();
        let request = transaction.open_questions().await?.into_iter().find(|open| open.question.at_desktop);
        let is_checking = transaction.record.task.state == TaskState::Checking;
        transaction.commit().await?;
        if is_new && let Err(error) = client.prepare(&folder, rules.timeout()).await {
            // Once a worker may have edited the manifest, it has to be able to run and mend it.
            let problem = format!("could not prepare its manifest: {}", text::tail(&format!("{error:#}"), 4000));
            if is_fresh {
                bail!("the computer {problem}");
            }
            host.journal.add_event(task, EventBody::notice(problem)).await?;
        }
        if !is_checking {
            client.show_request(request.as_ref().map(|open| (open.question.id, open.question.text.as_str()))).await?;
        }
        Ok(())
    }

    /// Stops the computer, and keeps its slot. A person who is driving it finishes first.
    pub(crate) async fn stop_computer(&mut self) -> Result<()> {
        let Some(computer) = self.computer.take() else { return Ok(()) };
        computer.stop().await?;
        self.host.computers.gone(self.task).await;
        self.host.journal.update_task(self.task, |record| record.task.desktop = false).await
    }

    /// Stops the computer and gives up its slot. A person who is driving it keeps it, and is not waited for. The inner
    /// error says why it had died, if it had.
    pub(crate) async fn release_computer(&mut self) -> Result<Result<()>> {
        let mut ended = Ok(());
        if let Some(computer) = self.computer.take() {
            ended = computer.stop().await;
            self.host.journal.update_task(self.task, |record| record.task.desktop = false).await?;
        }
        self.host.computers.gone_or_driven(self.task).await;
        self.computer_slot = None;
        self.computer_died = CancellationToken::new();
        Ok(ended)
    }

    /// Runs the owner's setup, and keeps the end of its output in the task's history.
    pub(crate) async fn run_setup(
        &self,
        workspace: &TaskWorkspace,
        task_folder: TaskFolder,
        line: &str,
        sandbox: Option<SandboxPlan>,
    ) -> Result<ShellResult> {
        let (result, stream) = self.shell(workspace, task_folder, line, SETUP_LABEL, sandbox).await?;
        let call = ToolCall {
            id: stream.id.clone(),
            title: SETUP_LABEL.into(),
            kind: ToolCallKind::Execute,
            status: if result.failure.is_some() { ToolCallStatus::Failed } else { ToolCallStatus::Completed },
            output: Some(self.host.masker.mask_output(line, result.output.trim_end()))
                .filter(|output| !output.is_empty()),
            exit_code: result.exit_code.map(Into::into),
            ..ToolCall::default()
        };
        self.host.journal.add_event(self.task, EventBody::Tool { call }).await?;
        Ok(result)
    }

    /// Runs one of the owner's commands: in the computer if there is one, and otherwise in the folder. Also returns the
    /// live stream of its output, which ends when it is dropped.
    pub(crate) async fn shell(
        &self,
        workspace: &TaskWorkspace,
        task_folder: TaskFolder,
        line: &str,
        label: &str,
        sandbox: Option<SandboxPlan>,
    ) -> Result<(ShellResult, LiveWriter)> {
        let timeout = workspace.rules.timeout();
        let stream = self.host.live_output.begin_command(self.task, new_stream_id(), label, line);
        let watch = |bytes: &[u8]| stream.write(bytes);
        let result = if let Some(computer) = &self.computer {
            computer.client.shell(line, &workspace.source.subfolder, label, timeout, watch).await?
        } else {
            let spawner = self.host.spawner.within(sandbox.as_ref().map(SandboxPlan::build).transpose()?);
            let mut result =
                spawner.shell_watched(line, &workspace.working_folder(task_folder), timeout, watch).await?;
            if result.failure.is_some() {
                result.refusals = workspace.explain_failure(sandbox.as_ref(), line, &result.output).await?;
            }
            result
        };
        stream.complete();
        Ok((result, stream))
    }

    pub(crate) fn surroundings(&self, rules: &Rules, was_opened_in_advance: bool) -> Surroundings<'_> {
        Surroundings {
            is_sandboxed: rules.is_sandboxed(),
            was_opened_in_advance,
            workspace: self.computer.as_ref().map(|computer| computer.client.workspace.as_path()),
        }
    }
}
