//! Carries one task forward until it ends or has to wait, by asking the host store what comes next.

mod budget_wait;
mod first_folder;
mod next_action;
pub(super) mod recovery;
mod setup;
mod surroundings;
pub(super) mod worker;

use std::{fs::File, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use tieline_core::{EventBody, Priority, Task, TaskId, TaskState, TaskTransition};
use tieline_store::{
    Waiter,
    host::{TaskRecord, WorkerInputBody},
};
use tokio_util::sync::CancellationToken;

use self::{
    next_action::{NextAction, TaskSituation},
    worker::{RunningWorker, start_rules},
};
use super::{
    budgets, prompts,
    ready::RepoUse,
    resources::SharedResources,
    slots::{Slot, SlotReservations},
    worker_start::StartedWorker,
    workspace::TaskWorkspace,
};
use crate::{
    computer::TaskComputer,
    host::Host,
    layout::{self, TaskFolder},
};

/// How long a worker that could load its session later stays alive for a quick answer.
const QUICK_ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
/// The machine is kept awake through a usage limit of five hours, and not through one of a week.
const LONGEST_WAKEFUL_PAUSE: Duration = Duration::from_hours(6);
const CLOCK_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Runner {
    pub host: Host,
    pub resources: Arc<SharedResources>,
    pub task: TaskId,
    pub priority: Priority,
    pub inputs: Waiter,
    pub worker_slot: Option<Slot>,
    pub computer_slot: Option<Slot>,
    pub reservations: SlotReservations,
    pub computer: Option<TaskComputer>,
    /// What the computer has as its workspace, while it runs.
    pub computers_folder: TaskFolder,
    /// Cancelled if the computer stops by itself.
    pub computer_died: CancellationToken,
    /// How many conversations have filled their context since a turn last ended well.
    pub full_contexts: u32,
    /// Set for as long as a task that began with this runner is at work.
    repo_use: Option<RepoUse>,
    worker: Option<RunningWorker>,
    /// A worker that was started ahead of the task's first turn.
    started_worker: Option<StartedWorker>,
    /// Cancelled once a worker has been heard from.
    has_responded: CancellationToken,
    /// Whether the task cannot start yet. It gets a new runner when the earlier tasks of its chain change.
    is_waiting_for_chain: bool,
    /// Keeps `prune` away from the task's folders.
    folder_lock: Option<File>,
}

pub(crate) async fn run(host: Host, resources: Arc<SharedResources>, task: TaskId, mut reservations: SlotReservations) {
    let mut warned = false;
    // Only the host store can fail here. Whatever was under way is stopped, and is taken up again from what the store
    // holds.
    while let Err(error) = wait_for_slot_and_run(&host, &resources, task, std::mem::take(&mut reservations)).await {
        if !std::mem::replace(&mut warned, true) {
            tracing::warn!("{task} is paused: {error:#}");
        }
        host.spawner.wait_for_children().await;
        tokio::time::sleep(crate::journal::RETRY_DELAY).await;
    }
}

async fn wait_for_slot_and_run(
    host: &Host,
    resources: &Arc<SharedResources>,
    task: TaskId,
    mut reservations: SlotReservations,
) -> Result<()> {
    // All that is awaited here is boxed, so that a long queue costs next to no memory. Waiting in the queue costs no
    // write either.
    let Task { state, priority, desktop, .. } = Box::pin(host.journal.task(task)).await?.task;
    if desktop {
        Box::pin(host.journal.update_task(task, |record| record.task.desktop = false)).await?;
    }
    let slot = match state {
        TaskState::Queued => {
            Some(reservations.worker_slot.take().unwrap_or_else(|| resources.worker_slots.join(priority, task)).await?)
        }
        _ => None,
    };
    Box::pin(run_to_end(Runner { worker_slot: slot, reservations, ..Runner::new(host, resources, task, priority) }))
        .await
}

async fn run_to_end(mut runner: Runner) -> Result<()> {
    let mut awake = None;
    loop {
        // A computer that died while nothing was being done in it is just started again.
        if runner.computer_died.is_cancelled() {
            drop(runner.release_computer().await?);
        }
        let next = if runner.is_waiting_for_chain { NextAction::Finish } else { runner.next_action().await? };
        awake.take_if(|_| !matches!(next, NextAction::PauseUntil(_)));
        if matches!(
            next,
            NextAction::WaitForAnswer | NextAction::Finish | NextAction::PauseUntil(_) | NextAction::WaitForBudget
        ) {
            runner.reservations = SlotReservations::default();
        }
        let result = match next {
            NextAction::WaitForAnswer if runner.wait_for_quick_answer().await => continue,
            NextAction::WaitForAnswer | NextAction::Finish => {
                runner.stop_worker().await;
                runner.worker_slot = None;
                return runner.release_computer().await.map(drop);
            }
            NextAction::WaitForBudget => {
                runner.stop_worker().await;
                runner.worker_slot = None;
                drop(runner.release_computer().await?);
                Box::pin(runner.wait_for_room_in_budget()).await
            }
            NextAction::PauseUntil(until) => {
                runner.stop_worker().await;
                runner.worker_slot = None;
                drop(runner.release_computer().await?);
                // Timers stand still while a machine sleeps, so the wall clock is read again every so often.
                let left = until.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO);
                awake = (left < LONGEST_WAKEFUL_PAUSE).then(|| runner.resources.awake.hold());
                let _ = tokio::time::timeout(left.min(CLOCK_INTERVAL), runner.inputs.changed()).await;
                continue;
            }
            next => {
                let worked = runner.computer_died.clone().run_until_cancelled_owned(Box::pin(runner.work(next))).await;
                worked.unwrap_or_else(|| Err(anyhow!("the computer stopped")))
            }
        };
        match result {
            Err(error) if error.is::<tieline_store::Error>() => return Err(error),
            Err(error) => runner.fail(error).await?,
            Ok(()) => {}
        }
        if next == NextAction::RunCheck {
            // `tieline shell` may be waiting for the outcome.
            runner.host.store.announce();
        }
    }
}

impl Runner {
    pub(crate) fn new(host: &Host, resources: &Arc<SharedResources>, task: TaskId, priority: Priority) -> Self {
        Self {
            host: host.clone(),
            resources: resources.clone(),
            task,
            priority,
            inputs: host.store.watch_inputs(task),
            worker_slot: None,
            computer_slot: None,
            reservations: SlotReservations::default(),
            computer: None,
            computers_folder: TaskFolder::Work,
            computer_died: CancellationToken::new(),
            full_contexts: 0,
            repo_use: None,
            worker: None,
            started_worker: None,
            has_responded: CancellationToken::new(),
            is_waiting_for_chain: false,
            folder_lock: None,
        }
    }

    /// Reads where the task stands, and stores what follows from the decision.
    async fn next_action(&mut self) -> Result<NextAction> {
        let mut transaction = self.host.journal.edit(self.task).await?;
        let open_questions = transaction.open_questions().await?;
        let situation = TaskSituation {
            state: transaction.record.task.state,
            is_stopped: transaction.record.task.stopped,
            paused_until: transaction.record.task.pause.as_ref().map(|pause| pause.until),
            has_asked_for_budget: open_questions.iter().any(|open| open.budget().is_some()),
            has_unread_inputs: !transaction.unread_inputs().await?.is_empty(),
            has_open_question: !open_questions.is_empty(),
            needs_person_at_desktop: open_questions.iter().any(|open| open.question.at_desktop),
        };
        let action = situation.next_action(Timestamp::now());
        match action {
            NextAction::Finish | NextAction::PauseUntil(_) | NextAction::WaitForBudget => return Ok(action),
            NextAction::WaitForAnswer | NextAction::WaitAtDesktop => transaction.transition(TaskTransition::Wait)?,
            NextAction::RunTurn if !situation.has_unread_inputs => {
                transaction.queue_input(WorkerInputBody::Note { text: prompts::CARRY_ON.into() }, None).await?;
            }
            NextAction::RunTurn | NextAction::RunCheck => {}
        }
        transaction.record.task.pause = None;
        // A turn that a crash cut off ended at a time that nobody knows.
        transaction.record.work_counted_until = None;
        if self.worker_slot.is_none() {
            transaction.transition(TaskTransition::Interrupt)?;
        }
        transaction.commit().await?;
        Ok(action)
    }

    /// Gives up the slot, and keeps the worker for a while in case the answer comes soon. Returns whether an answer may
    /// have come.
    async fn wait_for_quick_answer(&mut self) -> bool {
        self.worker_slot = None;
        let (Some(running), Ok(_idle_permit)) = (&self.worker, self.resources.idle_workers.try_acquire()) else {
            return false;
        };
        let timeout = if running.worker.can_load { QUICK_ANSWER_TIMEOUT } else { Duration::MAX };
        tokio::select! {
            changed = tokio::time::timeout(timeout, self.inputs.changed()) => changed.is_ok(),
            () = Box::pin(super::takeover::until_shell_is_wanted(&self.host, self.task)) => false,
        }
    }

    async fn work(&mut self, next: NextAction) -> Result<()> {
        let TaskRecord { task: Task { repo, mode, .. }, chain, .. } = self.host.journal.task(self.task).await?;
        let is_in_chain = chain.is_some();
        let repo = PathBuf::from(repo);
        self.wait_for_computer_slot(&self.host.policy()?.rules(&repo)?.narrowed_to(mode)).await?;
        let reserved = std::mem::take(&mut self.reservations).worker_slot.filter(|_| next != NextAction::WaitAtDesktop);
        if self.worker_slot.is_none() && next != NextAction::WaitAtDesktop {
            self.worker_slot =
                Some(reserved.unwrap_or_else(|| self.resources.worker_slots.join(self.priority, self.task)).await?);
        }
        self.resources.leftovers_gone.cancelled().await;
        if self.folder_lock.is_none() {
            if Box::pin(self.wait_for_owners_shell()).await? {
                return Ok(());
            }
            self.folder_lock = Some(layout::lock(self.host.layout.task_file(self.task, "lock")).await?);
        }
        let policy = self.host.policy()?;
        let rules = policy.rules(&repo)?.narrowed_to(mode);
        if rules.computer().is_some() && self.computer_slot.is_none() {
            // The rules changed during the wait.
            return Ok(());
        }
        let workspace = &TaskWorkspace::open(&self.host, self.task, &repo, rules).await?;
        workspace.repo_sandbox()?;
        if is_in_chain && !Box::pin(workspace.stack_on_earlier_tasks()).await? {
            self.is_waiting_for_chain = true;
            return Ok(());
        }
        let record = self.host.journal.task(self.task).await?;
        self.resources.ready_folders.prolong_use(&workspace.source.folder);
        if next == NextAction::RunTurn {
            let mut transaction = self.host.journal.edit(self.task).await?;
            if budgets::ask_if_spent(&mut transaction, &policy.limits).await? {
                return transaction.commit().await;
            }
            transaction.transition(TaskTransition::Start)?;
            transaction.commit().await?;
            if self.worker.as_ref().is_none_or(|running| {
                running.worker.connection.is_broken() || running.start_rules != start_rules(workspace)
            }) {
                self.stop_worker().await;
            }
        }
        let new_folder = if next == NextAction::RunTurn && first_folder::is_due(&record, &workspace.rules) {
            Some(Box::pin(self.make_first_folder(workspace, &policy)).await?)
        } else {
            Box::pin(self.prepare_workspace(workspace, next == NextAction::RunCheck)).await?
        };
        match next {
            // Following the earlier tasks has met a conflict, which goes to the worker first.
            NextAction::RunCheck
                if is_in_chain && self.host.journal.task(self.task).await?.task.state != TaskState::Checking => {}
            NextAction::RunCheck => Box::pin(self.check(workspace)).await?,
            NextAction::WaitAtDesktop if self.wait_for_quick_answer().await => {}
            NextAction::WaitAtDesktop => {
                self.stop_worker().await;
                self.inputs.changed().await;
            }
            _ => {
                let running = match self.worker.take() {
                    Some(running) => running,
                    None => Box::pin(self.start_worker(&policy, workspace)).await?,
                };
                let sandbox = running.sandbox.clone();
                // Looking through a large checkout would take the processor from the worker's first call.
                let has_responded = self.has_responded.clone();
                // The folder may be from an earlier try, which failed before any worker began.
                let is_first_turn = record.session.is_none() && !record.has_worker_responded;
                let is_new_start = is_first_turn || new_folder.is_some_and(|new_folder| new_folder.has_new_base);
                let reporting = async {
                    has_responded.cancelled().await;
                    if is_new_start && let Err(error) = workspace.report_uncommitted_changes().await {
                        tracing::warn!("cannot tell whether the checkout has uncommitted changes: {error:#}");
                    }
                };
                let turn = async {
                    let _however_it_ends = has_responded.drop_guard_ref();
                    Box::pin(self.turn(running, &policy, workspace)).await
                };
                self.worker = match tokio::join!(turn, reporting).0 {
                    Err(error) => return Err(workspace.with_advice(sandbox.as_ref(), error)),
                    Ok(running) => running,
                };
            }
        }
        Ok(())
    }

    async fn fail(&mut self, error: anyhow::Error) -> Result<()> {
        self.stop_worker().await;
        // Whatever else went wrong with a dead computer followed from its death.
        let error = self.release_computer().await?.err().unwrap_or(error);
        let mut reason = format!("{error:#}");
        if reason.contains("No space left on device") {
            reason += "\nThe machine's disk is full; free some space.";
        }
        let mut transaction = self.host.journal.edit(self.task).await?;
        let reason = format!("{reason}\nNothing is lost: once that is fixed, a follow-up on {} carries on.", self.task);
        transaction.end_task(TaskTransition::Fail, EventBody::failed(reason, None)).await?;
        transaction.commit().await
    }
}
