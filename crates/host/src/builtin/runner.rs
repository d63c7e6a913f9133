//! Carries one task forward until it ends or has to wait, by asking the ledger what comes next.

use std::{fs::File, sync::Arc, time::Duration};

use anyhow::Result;
use tieline_core::{Kind, Priority, State, Step, Task, TaskId};
use tieline_store::{Waiter, ledger::Body};
use tokio::sync::mpsc;

use super::{Workshop, prompts, slots::Slot};
use crate::{
    Host,
    ask::Pass,
    layout,
    policy::{Policy, Rules},
    worker::{self, Opened, Spec, Worker},
};

/// How long a worker that could load its session later stays alive for a quick answer.
const LINGER: Duration = Duration::from_secs(120);

pub(super) struct Runner {
    pub host: Host,
    pub workshop: Arc<Workshop>,
    pub task: TaskId,
    pub priority: Priority,
    pub letters: Waiter,
    pub slot: Option<Slot>,
    hired: Option<Hired>,
    /// Keeps `prune` away from the worktree.
    claim: Option<File>,
}

/// A worker at work on this task.
pub(super) struct Hired {
    pub worker: Worker,
    /// Whether its conversation is new, and so needs the brief and whatever came before.
    pub is_new: bool,
    /// Whether the timeline has been told which worker and mode this is.
    pub announced: bool,
    _pass: Pass,
}

enum Next {
    Done,
    Wait,
    Turn,
    Check,
}

pub(super) async fn run(host: Host, workshop: Arc<Workshop>, task: TaskId) {
    let mut warned = false;
    // Only the ledger itself can fail here. Whatever was under way is stopped, and taken up again from what it holds.
    while let Err(error) = attempt(&host, &workshop, task).await {
        if !std::mem::replace(&mut warned, true) {
            tracing::warn!("{task} is paused: {error:#}");
        }
        host.spawner.all_gone().await;
        tokio::time::sleep(crate::supervise::RETRY).await;
    }
}

async fn attempt(host: &Host, workshop: &Arc<Workshop>, task: TaskId) -> Result<()> {
    let Task { state, priority, .. } = host.record(task).await?.task;
    // A long queue then costs no write, and next to no memory.
    let slot = if state == State::Queued { Some(workshop.slots.join(priority, task).await?) } else { None };
    let (letters, host, workshop) = (host.ledger.watch_letters(task), host.clone(), workshop.clone());
    Box::pin(carry(Runner { host, workshop, task, priority, letters, slot, hired: None, claim: None })).await
}

async fn carry(mut runner: Runner) -> Result<()> {
    loop {
        let result = match runner.next().await? {
            Next::Wait if runner.linger().await => continue,
            Next::Wait | Next::Done => {
                runner.dismiss().await;
                return Ok(());
            }
            next => runner.work(next).await,
        };
        match result {
            Err(error) if error.is::<tieline_store::Error>() => return Err(error),
            Err(error) => runner.fail(&error).await?,
            Ok(()) => {}
        }
    }
}

impl Runner {
    async fn next(&mut self) -> Result<Next> {
        let mut entry = self.host.entry(self.task).await?;
        let state = entry.record.task.state;
        let next = if !state.is_open() {
            return Ok(Next::Done);
        } else if !entry.unread().await?.is_empty() {
            Next::Turn
        } else if state == State::Checking {
            Next::Check
        } else if !entry.open_questions().await?.is_empty() {
            entry.step(Step::Wait)?;
            Next::Wait
        } else {
            entry.post(Body::Note { text: prompts::CARRY_ON.into() }, None).await?;
            Next::Turn
        };
        if self.slot.is_none() {
            entry.step(Step::Interrupt)?;
        }
        entry.commit().await?;
        Ok(next)
    }

    /// Gives up the slot, and keeps the worker for a while in case the answer comes soon. Returns whether one may have.
    async fn linger(&mut self) -> bool {
        self.slot = None;
        let (Some(hired), Ok(_resting)) = (&self.hired, self.workshop.resting.try_acquire()) else { return false };
        let patience = if hired.worker.can_load { LINGER } else { Duration::MAX };
        tokio::time::timeout(patience, self.letters.changed()).await.is_ok()
    }

    async fn work(&mut self, next: Next) -> Result<()> {
        if self.slot.is_none() {
            self.slot = Some(self.workshop.slots.join(self.priority, self.task).await?);
        }
        self.workshop.swept.cancelled().await;
        if self.claim.is_none() {
            self.claim = Some(layout::lock(self.host.layout.task_file(self.task, "lock")).await?);
        }
        let policy = self.host.policy()?;
        let rules = policy.rules(self.host.record(self.task).await?.task.repo.as_ref())?;
        if let Next::Check = next {
            if self.hired.is_none() {
                self.host.prepare(self.task, rules).await?;
            }
            return self.check(rules).await;
        }

        let mut entry = self.host.entry(self.task).await?;
        entry.step(Step::Start)?;
        entry.commit().await?;
        let hired = match self.hired.take().filter(|hired| !hired.worker.connection.is_broken()) {
            Some(hired) => hired,
            None => self.hire(&policy, rules).await?,
        };
        self.hired = self.turn(hired, &policy, rules).await?;
        Ok(())
    }

    async fn hire(&mut self, policy: &Policy, rules: &Rules) -> Result<Hired> {
        self.dismiss().await;
        let (host, task) = (&self.host, self.task);
        let record = host.record(task).await?;
        host.prepare(task, rules).await?;
        // A task keeps the worker that has its conversation, unless the owner has since named another.
        let talking = record.task.worker.as_ref().filter(|name| Spec::named(policy, name).is_ok());
        let name = worker::choose(policy, rules.worker.as_ref().or(talking))?;
        let earlier = record.session.filter(|_| record.task.worker.as_ref() == Some(&name));
        let (spec, folder) = (Spec::named(policy, &name)?, host.layout.worktree(task));

        let (progress, mut heard) = mpsc::unbounded_channel();
        let report = move |line: String| drop(progress.send(line));
        let starting = Worker::start(host, name, spec, &folder, policy.limits.start_timeout(), report);
        let reporting = async {
            let mut kind = Kind::Progress;
            while let Some(line) = heard.recv().await {
                tracing::info!("{task} is {line}");
                // Apps are told once that there is a wait. How it goes is in the timeline.
                host.note(task, std::mem::replace(&mut kind, Kind::Step), format!("is {line}")).await?;
            }
            anyhow::Ok(())
        };
        let (mut worker, ()) = tokio::try_join!(starting, reporting)?;

        let (pass, tools) = self.workshop.desk.admit(task);
        let opened = worker.open(&folder, tools, earlier).await?;
        let mut entry = host.entry(task).await?;
        let mut is_new = opened == Opened::New;
        if is_new && !entry.tx.read_letters(task).await?.is_empty() {
            let words = "goes on in a new conversation, because the worker has no record of the old one. It is given \
                         the earlier messages and keeps its files.";
            entry.emit(Kind::Step, words).await?;
        }
        // Until the request has been acted on, there is no telling whether the brief that came with it arrived.
        is_new |= entry.unread().await?.iter().any(|letter| matches!(letter.body, Body::Request { .. }));
        entry.commit().await?;
        Ok(Hired { worker, is_new, announced: false, _pass: pass })
    }

    /// Ends the worker, and waits until nothing of this task is running.
    async fn dismiss(&mut self) {
        self.hired = None;
        self.host.spawner.all_gone().await;
    }

    async fn fail(&mut self, error: &anyhow::Error) -> Result<()> {
        self.dismiss().await;
        let mut reason = format!("{error:#}");
        if reason.contains("No space left on device") {
            reason += "\nThe machine's disk is full; free some space.";
        }
        let mut entry = self.host.entry(self.task).await?;
        let reason = format!("{reason}\nNothing is lost: once that is fixed, a follow-up on {} carries on.", self.task);
        entry.end(Step::Fail, Kind::Failed, reason, |_| {}).await?;
        entry.commit().await
    }
}
