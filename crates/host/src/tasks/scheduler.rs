//! Decides when each task's runner runs. The host store holds all that a task needs, so a runner can be stopped at any
//! moment and another can carry on.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use tieline_core::{Order, SendId, Task, TaskId, TaskState};
use tieline_store::Waiter;
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use super::{
    adapters, consequences, intake, landing, ready,
    reminders::StateChange,
    resources::SharedResources,
    runner::{self, recovery},
    second_opinion,
    slots::SlotReservations,
    upkeep,
};
use crate::{host::Host, worker_tools::WorkerToolListener};

pub(crate) struct TaskScheduler {
    host: Host,
    resources: Arc<SharedResources>,
    running_tasks: HashMap<TaskId, RunningTask>,
    /// Each runner names its task here when it ends.
    ended_sender: mpsc::UnboundedSender<TaskId>,
    ended_receiver: mpsc::UnboundedReceiver<TaskId>,
    /// Landings and upkeep, which go on beside the runners.
    background: Option<(CancellationToken, JoinHandle<()>)>,
    document_changes: Waiter,
    settings: Waiter,
    may_have_state_changes: bool,
}

struct RunningTask {
    stop: CancellationToken,
    handle: JoinHandle<()>,
    /// Whether something came for the task since this started, which the runner may have been too far along to see.
    must_restart: bool,
}

impl TaskScheduler {
    pub fn new(host: Host, leftovers_gone: CancellationToken) -> Result<Self> {
        let (ended_sender, ended_receiver) = mpsc::unbounded_channel();
        Ok(Self {
            resources: SharedResources::new(&host, Some(WorkerToolListener::open(&host)?), leftovers_gone),
            running_tasks: HashMap::new(),
            ended_sender,
            ended_receiver,
            background: None,
            document_changes: host.store.watch_documents()?,
            settings: host.store.watch_settings()?,
            may_have_state_changes: false,
            host,
        })
    }

    /// Carries on with every open task and every landing.
    pub async fn resume(&mut self) -> Result<()> {
        let mut open = self.host.store.open_tasks().await?;
        // What was under way goes on first. The places in the queues are taken here, since runners would take them in
        // any order.
        open.sort_by_key(|record| {
            (record.task.state == TaskState::Queued && !record.task.desktop, std::cmp::Reverse(record.task.priority))
        });
        let policy = self.host.policy().unwrap_or_default();
        for Task { id, state, priority, repo, desktop, pause, mode, .. } in open.into_iter().map(|record| record.task) {
            let has_work = state != TaskState::Waiting && pause.is_none();
            let has_computer =
                policy.rules(repo.as_ref()).is_ok_and(|rules| rules.narrowed_to(mode).computer().is_some());
            let computer_slot =
                (has_computer && (has_work || desktop)).then(|| self.resources.computer_slots.join(priority, id));
            self.start_with(
                id,
                SlotReservations {
                    computer_slot,
                    worker_slot: has_work.then(|| self.resources.worker_slots.join(priority, id)),
                },
            );
        }

        let host = self.host.clone();
        let resources = self.resources.clone();
        let stop = CancellationToken::new();
        let landings = landing::serve(host.clone(), resources.clone(), stop.clone());
        let upkeep = stop.clone().run_until_cancelled_owned(async move {
            resources.leftovers_gone.cancelled().await;
            let listener = resources.worker_tools.clone().expect("a running host has its listener");
            tokio::join!(
                upkeep::run(host.clone()),
                consequences::run(host.clone()),
                second_opinion::compare_races(host.clone(), resources.clone()),
                adapters::fetch_in_advance(host.clone()),
                ready::keep_stocked(host.clone(), resources.ready_folders.clone(), listener),
                super::takeover::hand_back_abandoned_folders(host)
            );
        });
        self.background = Some((stop, tokio::spawn(async { _ = tokio::join!(landings, upkeep) })));
        Ok(())
    }

    /// Starts a task again when its runner ends with something new to do, and follows what landings do to tasks. The
    /// future can be dropped at any moment.
    pub async fn follow_changes(&mut self) -> std::convert::Infallible {
        loop {
            if self.may_have_state_changes && self.background.is_some() {
                // After an error the host store is read again with its next change.
                let _ = self.follow_state_changes().await;
                self.may_have_state_changes = false;
            }
            tokio::select! {
                Some(task) = self.ended_receiver.recv() => {
                    if self.running_tasks.remove(&task).is_some_and(|run| run.must_restart) {
                        self.start(task);
                    }
                }
                () = self.document_changes.changed() => self.may_have_state_changes = true,
                () = self.settings.changed() => {
                    self.resources.computer_slots.follow_cap();
                    self.resources.worker_slots.follow_cap();
                }
            }
        }
    }

    async fn follow_state_changes(&mut self) -> Result<()> {
        for StateChange { task } in self.host.store.documents().await? {
            let mut transaction = self.host.journal.edit(task).await?;
            match self.running_tasks.get(&task) {
                _ if transaction.record.task.state.is_open() => self.start(task),
                Some(run) => run.stop.cancel(),
                None => {}
            }
            transaction.store.delete_document::<StateChange>(&task.to_string()).await?;
            transaction.commit().await?;
        }
        Ok(())
    }

    /// Ends every worker and every check. Their tasks and orders stay as they are.
    pub async fn halt(&mut self) {
        self.host.computers.ignore_drivers();
        for run in self.running_tasks.values() {
            run.stop.cancel();
        }
        let background = self.background.take().map(|(stop, handle)| {
            stop.cancel();
            handle
        });
        futures::future::join_all(self.running_tasks.drain().map(|(_, run)| run.handle).chain(background)).await;
        tokio::join!(self.host.computers.all_gone(), self.resources.ready_folders.release_all());
        (self.ended_sender, self.ended_receiver) = mpsc::unbounded_channel();
    }

    /// Takes a send, and starts or stops the runners that it concerns. An error means that nothing was stored, and that
    /// the caller should try again.
    pub async fn take(&mut self, id: &SendId, order: &Order) -> Result<()> {
        let Some(prepared) = intake::prepare(&self.host, id, order).await? else { return Ok(()) };
        // The task's processes end before the task is recorded as cancelled or stopped, so whoever reads that can rely
        // on it.
        if let Some(task) = prepared.task_to_interrupt
            && let Some(run) = self.running_tasks.get_mut(&task)
            && !run.stop.is_cancelled()
        {
            run.stop.cancel();
            let _ = (&mut run.handle).await;
            // The task stays listed until its end is announced, and a finished handle cannot be awaited again.
            run.handle = tokio::spawn(async {});
            // If the send is then refused, the task goes on.
            run.must_restart = true;
        }
        for task in intake::take(&self.host, id, order, prepared).await? {
            self.start(task);
        }
        Ok(())
    }

    fn start(&mut self, task: TaskId) {
        self.start_with(task, SlotReservations::default());
    }

    fn start_with(&mut self, task: TaskId, reservations: SlotReservations) {
        if let Some(run) = self.running_tasks.get_mut(&task) {
            run.must_restart = true;
            return;
        }
        let host = self.host.with_own_tracker();
        let stop = CancellationToken::new();
        let ended = self.ended_sender.clone();
        let running = stop.clone().run_until_cancelled_owned(runner::run(
            host.clone(),
            self.resources.clone(),
            task,
            reservations,
        ));
        let handle = tokio::spawn(async move {
            recovery::contain_panic(&host, task, running).await;
            let _ = ended.send(task);
        });
        self.running_tasks.insert(task, RunningTask { stop, handle, must_restart: false });
    }
}
