//! Where a task's work runs: its worktree, and the computer or the sandbox around that.

use std::path::Path;

use anyhow::{Context, Result, bail};
use tieline_core::{Kind, Name, State, Step, text};

use super::{prompts::Surroundings, runner::Runner};
use crate::{
    computer::{Computer, Launch},
    policy::Rules,
    process::Ran,
    sandbox::{Place, Sandbox},
    secrets,
};

impl Runner {
    /// Waits until the task may have a computer, if it is to have one. It holds no worker's slot meanwhile.
    pub(super) async fn take_seat(&mut self, rules: &Rules) -> Result<()> {
        if rules.computer().is_none() || self.seat.is_some() {
            return Ok(());
        }
        let mut waiting = self.workshop.seats.join(self.priority, self.task);
        self.seat = waiting.try_recv().ok();
        if self.seat.is_none() {
            self.slot = None;
            let mut entry = self.host.entry(self.task).await?;
            entry.step(Step::Interrupt)?;
            let words =
                "is waiting for a computer, since all are in use; `tieline agent limits --max-computers` allows more";
            entry.emit(Kind::Progress, words).await?;
            entry.commit().await?;
            self.seat = Some(waiting.await?);
        }
        Ok(())
    }

    /// Makes sure of the worktree, and of the computer. It can be cut off anywhere and run again.
    pub(super) async fn get_ready(&mut self, rules: &Rules, has_worker: bool) -> Result<()> {
        let (host, task) = (self.host.clone(), self.task);
        let fresh = if has_worker { None } else { host.check_out(task).await? };
        if (fresh.is_some() || rules.computer().is_none())
            && let Some(computer) = self.computer.take()
        {
            computer.stop().await?;
            host.amend(task, |record| record.task.desktop = false).await?;
        }
        self.power_on(rules, fresh.is_some()).await?;
        let Some(fresh) = fresh else { return Ok(()) };
        if let Some(setup) = rules.setup() {
            host.note(task, Kind::Step, format!("is running the setup: {setup}")).await?;
            let repo = host.record(task).await?.task.repo;
            let place = Place { task, repo: repo.as_ref(), checkout: &fresh.checkout };
            // On the owner's own commit it is the owner's own code, which may need to install things.
            let sandbox = if fresh.is_untouched { None } else { host.sandbox(&place, rules, None)? };
            let Ran { failure, output, .. } = self.shell(setup, "The setup", sandbox, rules).await?;
            if let Some(failure) = failure {
                bail!(
                    "the setup command `{setup}` {failure}. Its last output:\n{}",
                    text::tail(output.trim_end(), 4000)
                );
            }
        }
        host.move_in(task, fresh).await
    }

    /// Starts the computer if the rules give one, and brings its secrets and its request to the person up to date.
    async fn power_on(&mut self, rules: &Rules, is_fresh: bool) -> Result<()> {
        let (host, task) = (&self.host, self.task);
        let Some(runtime) = rules.computer() else {
            self.seat = None;
            return Ok(());
        };
        let (granted, is_new) = (secrets::granted(&host.layout, rules)?, self.computer.is_none());
        if is_new {
            host.note(task, Kind::Step, "is starting its computer").await?;
            let launch =
                Launch::plan(host, task, Path::new(&host.record(task).await?.task.repo), rules, runtime).await?;
            self.computer = Some(Computer::start(host, task, launch, self.died.clone()).await?);
        }
        let client = &self.computer.as_ref().expect("it was just started").client;
        client.replace_secrets(&granted).await.context("the computer did not take the secrets")?;
        let mut entry = host.entry(task).await?;
        entry.record.task.desktop = entry.record.task.state.is_open();
        let request = entry.open_questions().await?.into_iter().find(|open| open.question.at_desktop);
        let is_checking = entry.record.task.state == State::Checking;
        entry.commit().await?;
        if is_new && let Err(error) = client.prepare(&host.layout.worktree(task), rules.timeout()).await {
            // Once a worker may have edited the manifest, it has to be able to run and mend it.
            let problem = format!("could not prepare its manifest: {}", text::tail(&format!("{error:#}"), 4000));
            if is_fresh {
                bail!("the computer {problem}");
            }
            host.note(task, Kind::Notice, problem).await?;
        }
        if !is_checking {
            client.show_request(request.as_ref().map(|open| open.question.text.as_str())).await?;
        }
        Ok(())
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

    /// The sandbox for the check, or for a worker.
    pub(super) async fn sandbox(&self, rules: &Rules, worker: Option<&Name>) -> Result<Option<Sandbox>> {
        let record = self.host.record(self.task).await?;
        let checkout = record.checkout.as_ref().context("the worktree is gone")?;
        self.host.sandbox(&Place { task: self.task, repo: record.task.repo.as_ref(), checkout }, rules, worker)
    }

    /// Runs one of the owner's commands: in the computer if there is one, and otherwise in the worktree.
    pub(super) async fn shell(&self, line: &str, label: &str, sandbox: Option<Sandbox>, rules: &Rules) -> Result<Ran> {
        match &self.computer {
            Some(computer) => computer.client.shell(line, label, rules.timeout()).await,
            None => {
                self.host
                    .spawner
                    .within(sandbox)
                    .shell(line, &self.host.layout.worktree(self.task), rules.timeout())
                    .await
            }
        }
    }

    pub(super) fn surroundings(&self, rules: &Rules) -> Surroundings<'_> {
        Surroundings {
            is_sandboxed: rules.sandbox.unwrap_or_default().decide().is_ok_and(|program| program.is_some()),
            workspace: self.computer.as_ref().map(|computer| computer.client.workspace.as_path()),
        }
    }
}
