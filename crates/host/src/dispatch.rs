//! Hands each send, in order, to the supervisor that the machine's settings name at that moment.

use std::collections::VecDeque;

use anyhow::Result;
use tieline_core::{REQUEST_LOG_TARGET, link::HubSnapshot};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::{
    computer,
    host::Host,
    incoming::IncomingSend,
    journal::RETRY_DELAY,
    policy::Supervision,
    restored, sandbox,
    supervisors::OutsideSupervisor,
    tasks::{self, TaskScheduler},
};

/// What the link tells the supervisor.
pub(crate) enum LinkInput {
    Send(Box<IncomingSend>),
    /// The hub has nothing against this host store, or cannot be asked.
    CarryOn,
    /// The hub has seen further than this host store. The link sends no event until the sender is signalled.
    Restored(HubSnapshot, oneshot::Sender<()>),
}

pub(crate) struct Dispatcher {
    host: Host,
    scheduler: TaskScheduler,
    outside_supervisor: OutsideSupervisor,
    /// The hub keeps each send until it has a receipt, so this queue need not outlive the process.
    sends: VecDeque<IncomingSend>,
    restored: Option<(HubSnapshot, oneshot::Sender<()>)>,
    has_resumed: bool,
}

impl Dispatcher {
    pub fn new(host: &Host) -> Result<Self> {
        let leftovers_gone = CancellationToken::new();
        let dispatcher = Self {
            host: host.clone(),
            scheduler: TaskScheduler::new(host.clone(), leftovers_gone.clone())?,
            outside_supervisor: OutsideSupervisor::new(host.clone(), leftovers_gone.clone()),
            sends: VecDeque::new(),
            restored: None,
            has_resumed: false,
        };
        tokio::spawn(clear_leftovers(host.clone(), leftovers_gone));
        Ok(dispatcher)
    }

    /// Works until `stop`, and then ends every program that it started.
    pub async fn run(
        mut self,
        inputs: mpsc::UnboundedReceiver<LinkInput>,
        trouble: watch::Sender<Option<String>>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let ended = stop.run_until_cancelled(self.serve(inputs, trouble)).await;
        tokio::join!(self.scheduler.halt(), self.outside_supervisor.halt());
        ended.unwrap_or(Ok(()))
    }

    async fn serve(
        &mut self,
        mut inputs: mpsc::UnboundedReceiver<LinkInput>,
        trouble: watch::Sender<Option<String>>,
    ) -> Result<()> {
        let mut settings = self.host.store.watch_settings()?;
        // Nothing starts before the first input from the link, since a restored host store would do finished work
        // again.
        let Some(first) = inputs.recv().await else { return Ok(()) };
        self.accept_input(first);
        loop {
            let stepped = self.step().await;
            let problem = stepped.as_ref().err().map(|error| self.host.masker.mask(&format!("{error:#}")));
            if *trouble.borrow() != problem {
                if let Some(problem) = &problem {
                    tracing::warn!("cannot take work, and will try again: {problem}");
                }
                trouble.send_replace(problem.clone());
            }
            if let Some(problem) = &problem {
                self.outside_supervisor.record_failure(problem).await;
            }
            let has_more = stepped.unwrap_or(false);
            let mut pause = std::pin::pin!(tokio::time::sleep(RETRY_DELAY));
            loop {
                tokio::select! {
                    biased;
                    never = self.scheduler.follow_changes() => match never {},
                    // A send behind a stuck send is no reason to try again.
                    Some(input) = inputs.recv() => if self.accept_input(input) || problem.is_none() { break },
                    () = settings.changed() => break,
                    () = self.outside_supervisor.wait_for_news(), if problem.is_none() => break,
                    () = &mut pause, if problem.is_some() => break,
                    () = async {}, if has_more => break,
                }
            }
        }
    }

    /// Queues an input. Returns whether the link is waiting for the dispatcher.
    fn accept_input(&mut self, input: LinkInput) -> bool {
        match input {
            // The hub sends all that has no receipt again on each new link.
            LinkInput::Send(send) if self.sends.iter().any(|queued| queued.id == send.id) => {}
            LinkInput::Send(send) => self.sends.push_back(*send),
            LinkInput::Restored(known, done) => self.restored = Some((known, done)),
            LinkInput::CarryOn => {}
        }
        self.restored.is_some()
    }

    /// Catches up with the supervisor, and hands it the next send. Returns whether there is more to do at once.
    async fn step(&mut self) -> Result<bool> {
        if let Some((known, _)) = &self.restored {
            tokio::join!(self.scheduler.halt(), self.outside_supervisor.halt());
            restored::reconcile(&self.host, known).await?;
            self.has_resumed = false;
            if let Some((_, done)) = self.restored.take() {
                let _ = done.send(());
            }
        }
        if !self.has_resumed {
            self.scheduler.resume().await?;
            self.has_resumed = true;
        }
        let settings = match self.host.policy() {
            Ok(policy) => policy.supervisor,
            Err(error) if self.outside_supervisor.has_a_log().await? => return Err(error),
            // The builtin supervisor tells each sender that the policy cannot be read.
            Err(_) => Supervision::default(),
        };
        let is_behind = self.outside_supervisor.catch_up(&settings).await?;
        let Some(send) = self.sends.front().filter(|_| !is_behind) else { return Ok(is_behind) };
        match self.outside_supervisor.refusal_of(send, settings.kind) {
            Some(refusal) => self.host.journal.refuse_send(&send.id, refusal).await?,
            None if settings.kind.keeps_a_log() => self.outside_supervisor.take(send).await?,
            None => self.scheduler.take(&send.id, &send.order).await?,
        }
        let kind = send.order.kind();
        tracing::info!(target: REQUEST_LOG_TARGET, request_id = send.from.request_id, send = %send.id, %kind, "taken");
        self.sends.pop_front();
        Ok(!self.sends.is_empty() || settings.kind.keeps_a_log())
    }
}

/// Clears away what an earlier host left. No worker starts before `done` is cancelled.
async fn clear_leftovers(host: Host, done: CancellationToken) {
    let done = done.drop_guard();
    computer::remove_leftover_computers(&host.system()).await;
    let _ = host.spawner.wait_for_leftovers().await;
    tasks::forget_old_verdicts(&host);
    sandbox::forget_unused_caches(&host.system()).await;
    tasks::move_old_tasks_over(&host).await;
    // The list is taken before this host can make a ready folder, and nothing has to wait for the removal.
    let unclaimed = host.layout.unclaimed_ready_folders();
    drop(done);
    for name in unclaimed {
        if let Err(error) = host.layout.remove_ready_folder(&name, None).await {
            tracing::warn!("{error:#}");
        }
    }
}
