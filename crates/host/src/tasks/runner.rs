//! Carries one task forward until it ends or has to wait, by asking the ledger what comes next.

use std::{fs::File, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use tieline_core::{EventBody, Priority, Task, TaskId, TaskState, TaskTransition};
use tieline_store::{Waiter, host::LetterBody};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    Workshop,
    place::Place,
    prompts,
    slots::{Reserved, Slot},
};
use crate::{
    Host,
    agents::{self, OpenedSession, Worker, WorkerLaunch, WorkerSpec},
    ask::WorkerToken,
    computer::TaskComputer,
    layout::{self, TaskFolder},
    policy::{PermissionMode, Policy, Rules},
    sandbox::SandboxPlan,
};

/// How long a worker that could load its session later stays alive for a quick answer.
const LINGER: Duration = Duration::from_secs(120);
const CLOCK_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Runner {
    pub host: Host,
    pub workshop: Arc<Workshop>,
    pub task: TaskId,
    pub priority: Priority,
    pub letters: Waiter,
    pub slot: Option<Slot>,
    pub seat: Option<Slot>,
    pub reserved: Reserved,
    pub computer: Option<TaskComputer>,
    /// What the computer has as its workspace, while it runs.
    pub computers_folder: TaskFolder,
    /// Cancelled if the computer stops by itself.
    pub died: CancellationToken,
    /// How many conversations have filled their context since a turn last ended well.
    pub full_contexts: u32,
    hired: Option<Hired>,
    /// Keeps `prune` away from the task's folders.
    claim: Option<File>,
}

/// A worker at work on this task.
pub(super) struct Hired {
    pub worker: Worker,
    /// Whether its conversation is new, and so needs the brief and whatever came before.
    pub is_new: bool,
    /// Whether the timeline has been told which worker and mode this is.
    pub announced: bool,
    /// What its sandbox opens, if it has one.
    pub sandbox: Option<SandboxPlan>,
    terms: Terms,
    _pass: WorkerToken,
}

/// The rules that a worker is started under, so that it has to start again when they change.
#[derive(PartialEq)]
struct Terms {
    repo: PathBuf,
    has_computer: bool,
    is_plan: bool,
    /// Only those about the setup and the sandbox.
    rules: Rules,
}

fn terms(Place { source, rules, .. }: &Place) -> Terms {
    let Rules { setup, sandbox, writable, readable, env, network, .. } = rules.clone();
    Terms {
        repo: source.folder.clone(),
        has_computer: rules.computer().is_some(),
        is_plan: rules.mode() == PermissionMode::Plan,
        rules: Rules { setup, sandbox, writable, readable, env, network, ..Rules::default() },
    }
}

#[derive(PartialEq)]
enum Next {
    Done,
    Wait,
    /// Wait until the model may be tried again.
    Pause(Timestamp),
    /// Wait with the computer running, since a person is asked to use it.
    Hold,
    Turn,
    Check,
}

pub(super) async fn run(host: Host, workshop: Arc<Workshop>, task: TaskId, mut reserved: Reserved) {
    let mut warned = false;
    // Only the ledger itself can fail here. Whatever was under way is stopped, and taken up again from what it holds.
    while let Err(error) = attempt(&host, &workshop, task, std::mem::take(&mut reserved)).await {
        if !std::mem::replace(&mut warned, true) {
            tracing::warn!("{task} is paused: {error:#}");
        }
        host.spawner.wait_for_children().await;
        tokio::time::sleep(crate::supervise::RETRY).await;
    }
}

async fn attempt(host: &Host, workshop: &Arc<Workshop>, task: TaskId, mut reserved: Reserved) -> Result<()> {
    // All that is awaited here is boxed, so that a long queue costs next to no memory. It costs no write either.
    let Task { state, priority, desktop, .. } = Box::pin(host.record(task)).await?.task;
    if desktop {
        Box::pin(host.amend(task, |record| record.task.desktop = false)).await?;
    }
    let slot = match state {
        TaskState::Queued => Some(reserved.slot.take().unwrap_or_else(|| workshop.slots.join(priority, task)).await?),
        _ => None,
    };
    Box::pin(carry(Runner { slot, reserved, ..Runner::new(host, workshop, task, priority) })).await
}

async fn carry(mut runner: Runner) -> Result<()> {
    loop {
        // One that died while nothing was being done in it is just started again.
        if runner.died.is_cancelled() {
            drop(runner.power_off().await?);
        }
        let next = runner.next().await?;
        if matches!(next, Next::Wait | Next::Done | Next::Pause(_)) {
            runner.reserved = Reserved::default();
        }
        let result = match next {
            Next::Wait if runner.linger().await => continue,
            Next::Wait | Next::Done => {
                runner.dismiss().await;
                runner.slot = None;
                return runner.power_off().await.map(drop);
            }
            Next::Pause(until) => {
                runner.dismiss().await;
                runner.slot = None;
                drop(runner.power_off().await?);
                // Timers stand still while a machine sleeps, so the wall clock is read again every so often.
                let left = until.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO);
                let _ = tokio::time::timeout(left.min(CLOCK_INTERVAL), runner.letters.changed()).await;
                continue;
            }
            next => {
                let worked = runner.died.clone().run_until_cancelled_owned(Box::pin(runner.work(next))).await;
                worked.unwrap_or_else(|| Err(anyhow!("the computer stopped")))
            }
        };
        match result {
            Err(error) if error.is::<tieline_store::Error>() => return Err(error),
            Err(error) => runner.fail(error).await?,
            Ok(()) => {}
        }
    }
}

impl Runner {
    pub(super) fn new(host: &Host, workshop: &Arc<Workshop>, task: TaskId, priority: Priority) -> Self {
        Self {
            host: host.clone(),
            workshop: workshop.clone(),
            task,
            priority,
            letters: host.store.watch_letters(task),
            slot: None,
            seat: None,
            reserved: Reserved::default(),
            computer: None,
            computers_folder: TaskFolder::Work,
            died: CancellationToken::new(),
            full_contexts: 0,
            hired: None,
            claim: None,
        }
    }

    async fn next(&mut self) -> Result<Next> {
        let mut entry = self.host.entry(self.task).await?;
        let state = entry.record.task.state;
        entry.record.task.pause.take_if(|pause| pause.until <= Timestamp::now());
        let next = if !state.is_open() {
            return Ok(Next::Done);
        } else if let Some(pause) = &entry.record.task.pause {
            return Ok(Next::Pause(pause.until));
        } else if !entry.unread().await?.is_empty() {
            Next::Turn
        } else if state == TaskState::Checking {
            Next::Check
        } else if let open @ [_, ..] = &entry.open_questions().await?[..] {
            entry.step(TaskTransition::Wait)?;
            if open.iter().any(|open| open.question.at_desktop) { Next::Hold } else { Next::Wait }
        } else {
            entry.post(LetterBody::Note { text: prompts::CARRY_ON.into() }, None).await?;
            Next::Turn
        };
        if self.slot.is_none() {
            entry.step(TaskTransition::Interrupt)?;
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
        let repo = PathBuf::from(self.host.record(self.task).await?.task.repo);
        self.take_seat(self.host.policy()?.rules(&repo)?).await?;
        let reserved = std::mem::take(&mut self.reserved).slot.filter(|_| next != Next::Hold);
        if self.slot.is_none() && next != Next::Hold {
            self.slot = Some(reserved.unwrap_or_else(|| self.workshop.slots.join(self.priority, self.task)).await?);
        }
        self.workshop.swept.cancelled().await;
        if self.claim.is_none() {
            self.claim = Some(layout::lock(self.host.layout.task_file(self.task, "lock")).await?);
        }
        let policy = self.host.policy()?;
        let rules = policy.rules(&repo)?;
        if rules.computer().is_some() && self.seat.is_none() {
            // The rules changed during the wait.
            return Ok(());
        }
        let place = &Place::open(&self.host, self.task, &repo, rules.clone()).await?;
        place.confinement()?;
        if next == Next::Turn {
            let mut entry = self.host.entry(self.task).await?;
            entry.step(TaskTransition::Start)?;
            entry.commit().await?;
            if self
                .hired
                .as_ref()
                .is_none_or(|hired| hired.worker.connection.is_broken() || hired.terms != terms(place))
            {
                self.dismiss().await;
            }
        }
        Box::pin(self.get_ready(place, next == Next::Check)).await?;
        match next {
            Next::Check => Box::pin(self.check(place)).await?,
            Next::Hold if self.linger().await => {}
            Next::Hold => {
                self.dismiss().await;
                self.letters.changed().await;
            }
            _ => {
                let hired = match self.hired.take() {
                    Some(hired) => hired,
                    None => self.hire(&policy, place).await?,
                };
                let sandbox = hired.sandbox.clone();
                self.hired = match Box::pin(self.turn(hired, &policy, place)).await {
                    Err(error) => return Err(place.with_advice(sandbox.as_ref(), error)),
                    Ok(hired) => hired,
                };
            }
        }
        Ok(())
    }

    async fn hire(&self, policy: &Policy, place: &Place) -> Result<Hired> {
        let (host, task, rules) = (&self.host, self.task, &place.rules);
        let record = host.record(task).await?;
        // A task keeps the worker that has its conversation, unless the owner has since named another.
        let talking = record.task.worker.as_ref().filter(|name| WorkerSpec::named(policy, name).is_ok());
        let name = agents::choose(policy, rules.worker.as_ref().or(talking))?;
        let earlier = record.session.filter(|_| record.task.worker.as_ref() == Some(&name));
        let (spec, folder) = (WorkerSpec::named(policy, &name)?, place.working_folder(TaskFolder::Work));

        let (progress, mut heard) = mpsc::unbounded_channel();
        let report = move |line: String| drop(progress.send(line));
        let reporting = async {
            let mut is_first = true;
            while let Some(line) = heard.recv().await {
                tracing::info!("{task} is {line}");
                // Apps are told once that there is a wait. How it goes is in the timeline.
                let words = format!("is {line}");
                host.note(task, if is_first { EventBody::progress(words) } else { EventBody::step(words) }).await?;
                is_first = false;
            }
            anyhow::Ok(())
        };
        let (launch, ()) = tokio::try_join!(WorkerLaunch::prepare(host, name, spec, report), reporting)?;

        let mut sandbox = place.plan_for_worker(&launch)?;
        let desk = self.workshop.desk.as_ref().context("only a running host starts workers")?;
        sandbox.iter_mut().for_each(|plan| plan.write(&desk.socket));
        let spawner = host.spawner.within(sandbox.as_ref().map(SandboxPlan::build).transpose()?);
        let (pass, tools) = desk.issue_token(task, self.computer.is_some());
        let opening = async {
            let mut worker = Worker::start(&spawner, launch, &folder, policy.limits.start_timeout()).await?;
            worker.open(&folder, tools, earlier).await.map(|opened| (worker, opened))
        };
        let (worker, opened) = opening.await.map_err(|error| place.with_advice(sandbox.as_ref(), error))?;
        let mut entry = host.entry(task).await?;
        let mut is_new = opened == OpenedSession::New;
        if is_new && !entry.tx.read_letters(task).await?.is_empty() {
            let words = "goes on in a new conversation, because the worker has no record of the old one. It is given \
                         the earlier messages and keeps its files.";
            entry.emit(EventBody::step(words)).await?;
        }
        // Until the request has been acted on, there is no telling whether the brief that came with it arrived.
        is_new |= entry.unread().await?.iter().any(|letter| matches!(letter.body, LetterBody::Request { .. }));
        entry.commit().await?;
        Ok(Hired { worker, is_new, announced: false, sandbox, terms: terms(place), _pass: pass })
    }

    /// Ends the worker, and waits until nothing of this task is running.
    pub(super) async fn dismiss(&mut self) {
        self.hired = None;
        self.host.spawner.wait_for_children().await;
    }

    /// The same, unless the worker's conversation would be lost.
    pub(super) async fn dismiss_if_it_can_return(&mut self) {
        if self.hired.as_ref().is_some_and(|hired| hired.worker.can_load) {
            self.dismiss().await;
        }
    }

    pub(super) fn has_worker(&self) -> bool {
        self.hired.is_some()
    }

    async fn fail(&mut self, error: anyhow::Error) -> Result<()> {
        self.dismiss().await;
        // Whatever else went wrong with a dead computer followed from its death.
        let error = self.power_off().await?.err().unwrap_or(error);
        let mut reason = format!("{error:#}");
        if reason.contains("No space left on device") {
            reason += "\nThe machine's disk is full; free some space.";
        }
        let mut entry = self.host.entry(self.task).await?;
        let reason = format!("{reason}\nNothing is lost: once that is fixed, a follow-up on {} carries on.", self.task);
        entry.end(TaskTransition::Fail, EventBody::failed(reason, None)).await?;
        entry.commit().await
    }
}
