//! Where a task's work runs: one of its folders, and the computer or the sandbox around that.

use crate::{
    computer::{ComputerLaunch, TaskComputer},
    layout::TaskFolder,
    policy::Rules,
    process::ShellResult,
    sandbox::SandboxPlan,
    secrets,
};
use anyhow::{Context, Result, bail};
use tieline_core::{EventBody, TaskState, TaskTransition, text};

use super::{place::Place, prompts::Surroundings, runner::Runner};

impl Runner {
    /// Waits until the task may have a computer, if it is to have one. It holds no worker's slot meanwhile.
    pub(super) async fn take_seat(&mut self, rules: &Rules) -> Result<()> {
        if rules.computer().is_none() || self.seat.is_some() {
            return Ok(());
        }
        let mut waiting =
            self.reserved.seat.take().unwrap_or_else(|| self.workshop.seats.join(self.priority, self.task));
        self.seat = waiting.try_recv().ok();
        if self.seat.is_none() {
            (self.slot, self.reserved.slot) = (None, None);
            let mut entry = self.host.entry(self.task).await?;
            entry.step(TaskTransition::Interrupt)?;
            let words =
                "is waiting for a computer, since all are in use; `tieline agent limits --max-computers` allows more";
            entry.emit(EventBody::progress(words)).await?;
            entry.commit().await?;
            self.seat = Some(waiting.await?);
        }
        Ok(())
    }

    /// Makes sure of the worker's folder, and unless only the check comes next, of all that a worker needs there. It can
    /// be cut off anywhere and run again.
    pub(super) async fn get_ready(&mut self, place: &Place, is_for_check: bool) -> Result<()> {
        let fresh = place.check_out().await?;
        if fresh.is_some() {
            self.dismiss().await;
        }
        if fresh.is_some() || place.rules.computer().is_none() {
            self.stop_computer().await?;
        }
        let repo = place.repo(TaskFolder::Work)?;
        if !self.has_worker() {
            // Nothing of this task is running, so a lock can only be left from a crash.
            repo.clear_locks();
            place.follow_owners_branch().await?;
        }
        place.rebase_if_due().await?;
        if is_for_check && fresh.is_none() {
            return Ok(());
        }
        // The worker's own branches may be in the way, which is no reason to stop it.
        if let Err(error) = repo.update_refs(&place.source).await {
            tracing::warn!("{} does not have the repository's newest branches: {error:#}", place.task);
        }
        if fresh.is_some() && place.rules.computer().is_some() {
            // What the hooks of its manifest make is no more the worker's than what the setup makes.
            repo.prepare_for_setup(&place.setup_files()?).await?;
        }
        self.power_on(place, TaskFolder::Work, fresh.is_some()).await?;
        self.set_up(place, fresh).await
    }

    /// Starts the computer on one of the task's folders if the rules give one, and brings its secrets and its request to
    /// the person up to date.
    pub(super) async fn power_on(&mut self, place: &Place, which: TaskFolder, is_fresh: bool) -> Result<()> {
        let Place { host, task, rules, .. } = place;
        let (task, folder) = (*task, place.folder(which));
        let Some(runtime) = rules.computer() else {
            self.seat = None;
            return Ok(());
        };
        if std::mem::replace(&mut self.computers_folder, which) != which {
            self.stop_computer_when_free().await?;
        }
        let (granted, is_new) = (secrets::granted(&host.layout, rules)?, self.computer.is_none());
        if is_new {
            let purpose = if which == TaskFolder::Check { " for the check" } else { "" };
            host.note(task, EventBody::step(format!("is starting its computer{purpose}"))).await?;
            let launch = ComputerLaunch::plan(host, task, folder.clone(), rules, runtime).await?;
            self.computer = Some(TaskComputer::start(host, task, launch, self.died.clone()).await?);
        }
        let client = &self.computer.as_ref().expect("it was just started").client;
        client.replace_secrets(&granted).await.context("the computer did not take the secrets")?;
        let mut entry = host.entry(task).await?;
        entry.record.task.desktop = entry.record.task.state.is_open();
        let request = entry.open_questions().await?.into_iter().find(|open| open.question.at_desktop);
        let is_checking = entry.record.task.state == TaskState::Checking;
        entry.commit().await?;
        if is_new && let Err(error) = client.prepare(&folder, rules.timeout()).await {
            // Once a worker may have edited the manifest, it has to be able to run and mend it.
            let problem = format!("could not prepare its manifest: {}", text::tail(&format!("{error:#}"), 4000));
            if is_fresh {
                bail!("the computer {problem}");
            }
            host.note(task, EventBody::notice(problem)).await?;
        }
        if !is_checking {
            client.show_request(request.as_ref().map(|open| open.question.text.as_str())).await?;
        }
        Ok(())
    }

    async fn stop_computer(&mut self) -> Result<()> {
        let Some(computer) = self.computer.take() else { return Ok(()) };
        computer.stop().await?;
        self.host.amend(self.task, |record| record.task.desktop = false).await
    }

    /// Stops the computer, and keeps its seat. A person who is driving it finishes first.
    pub(super) async fn stop_computer_when_free(&mut self) -> Result<()> {
        if let Some(computer) = &self.computer {
            computer.client.wait_until_free().await?;
        }
        self.stop_computer().await
    }

    /// Stops the computer and gives up its seat. The inner error says why it had died, if it had.
    pub(super) async fn power_off(&mut self) -> Result<Result<()>> {
        let mut ended = Ok(());
        if let Some(computer) = self.computer.take() {
            ended = computer.stop().await;
            self.host.amend(self.task, |record| record.task.desktop = false).await?;
        }
        self.host.computers.gone(self.task).await;
        (self.seat, self.died) = Default::default();
        Ok(ended)
    }

    /// Runs one of the owner's commands: in the computer if there is one, and otherwise in the folder.
    pub(super) async fn shell(
        &self,
        place: &Place,
        which: TaskFolder,
        line: &str,
        label: &str,
        sandbox: Option<SandboxPlan>,
    ) -> Result<ShellResult> {
        let timeout = place.rules.timeout();
        if let Some(computer) = &self.computer {
            return computer.client.shell(line, &place.source.subfolder, label, timeout).await;
        }
        let spawner = self.host.spawner.within(sandbox.as_ref().map(SandboxPlan::build).transpose()?);
        let mut ran = spawner.shell(line, &place.working_folder(which), timeout).await?;
        if ran.failure.is_some() {
            ran.refusals = place.explain_failure(sandbox.as_ref(), line, &ran.output).await?;
        }
        Ok(ran)
    }

    pub(super) fn surroundings(&self, rules: &Rules) -> Surroundings<'_> {
        Surroundings {
            is_sandboxed: rules.is_sandboxed(),
            workspace: self.computer.as_ref().map(|computer| computer.client.workspace.as_path()),
        }
    }
}
