//! One turn of a worker: from handing it an input until it stops, with the prompts that it raises on the way.

mod blocked_calls;
mod budget;
mod ending;
mod form;
mod live;
mod permission;
mod steering;
mod timeline;
mod tool_calls;

use std::{collections::VecDeque, pin::pin};

use agent_client_protocol::{Error, v1::schema::StopReason};
use anyhow::{Result, bail};
use futures::{
    FutureExt,
    future::{FusedFuture, OptionFuture},
};
use jiff::Timestamp;
use tieline_core::{Cost, EventBody, Task, TaskTransition};
use tieline_store::host::{PromptSubject, WorkerInputBody, WorkerInputStage};
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, sleep, sleep_until},
};

pub(crate) use self::permission::PermissionRequest;
use self::{
    blocked_calls::{BlockedCall, OpenPrompt},
    budget::TurnBudget,
    ending::{TurnOutcome, TurnSituation},
    live::TurnStreams,
    steering::Steering,
    timeline::Timeline,
};
use super::{
    prompts,
    runner::{Runner, worker::RunningWorker},
    workspace::TaskWorkspace,
};
use crate::{
    agents::{Prompt, PromptContent, TurnEnd, TurnStatus, Worker},
    journal::TaskTransaction,
    layout::TaskFolder,
    policy::{Policy, Rules},
};

struct WorkerTurn<'a> {
    runner: &'a mut Runner,
    rules: &'a Rules,
    timeline: Timeline,
    steering: Steering,
    budget: TurnBudget<'a>,
    blocked_calls: VecDeque<BlockedCall>,
    asked: Option<OpenPrompt>,
    idle_worker_permit: Option<OwnedSemaphorePermit>,
    /// What was allowed while the worker was stopped. It may do exactly that, once, without asking again.
    granted: Option<String>,
    /// What the worker may do for the rest of the task.
    allowed: Vec<PromptSubject>,
    /// What to tell the worker if it ends its turn over a denial, as Codex does.
    denial: Option<String>,
    /// The plan that the worker wanted to carry out in plan mode, which is this turn's result.
    plan: Option<String>,
}

impl Runner {
    /// Runs one turn. Returns the worker if it is still there afterwards.
    pub(crate) async fn turn(
        &mut self,
        mut running: RunningWorker,
        policy: &Policy,
        workspace: &TaskWorkspace,
    ) -> Result<Option<RunningWorker>> {
        let rules = &workspace.rules;
        let Task { model, effort, .. } = self.host.journal.task(self.task).await?.task;
        // The model comes first, since it can decide which modes there are.
        running.worker.set_model(&self.host.layout, model.as_deref(), effort.as_deref()).await?;
        if std::mem::take(&mut running.worker.has_shown_new_models) {
            // The hub is then sent the machine's profile again.
            self.host.announce_settings();
        }
        let mode = running.worker.set_mode(rules).await?;
        let mut transaction = self.host.journal.edit(self.task).await?;
        if !std::mem::replace(&mut running.announced, true) {
            // The session is stored only now, because an agent keeps no record of a conversation in which nothing was
            // said.
            transaction.record.session = Some(running.worker.to_session());
            transaction.record.task.worker = Some(running.worker.name.clone());
            let mode = match mode {
                None => "it has no modes to set".into(),
                Some(id) if id == rules.mode().to_string() => format!("mode {id}"),
                Some(id) => format!("mode {}, which it calls {id}", rules.mode()),
            };
            let model = model.map(|model| format!("model {model}"));
            let settings: Vec<_> =
                model.into_iter().chain(effort.map(|effort| format!("effort {effort}"))).chain([mode]).collect();
            let words = format!("is with the worker {} ({})", running.worker.name, settings.join(", "));
            transaction.emit(EventBody::step(words)).await?;
        }
        let inputs = transaction.unread_inputs().await?;
        let is_new = std::mem::take(&mut running.is_new);
        let surroundings = self.surroundings(rules, running.was_opened_in_advance);
        let prompt =
            prompts::compose(&mut transaction, &inputs, is_new, rules, surroundings, &self.host.layout).await?;
        let mut granted = None;
        for input in &inputs {
            // An input that was handed over before may have been acted on, so it grants nothing a second time.
            if let WorkerInputBody::Answer { question, answer } = &input.body
                && answer.allows()
                && input.stage == WorkerInputStage::Waiting
            {
                granted = transaction.store.question(*question).await?.and_then(|asked| asked.action).or(granted);
            }
            transaction.mark_input_sent(input).await?;
        }
        transaction.record.has_worker_responded = false;
        transaction.record.work_counted_until = Some(Timestamp::now());
        let allowed = transaction.record.allowed.clone();
        let mut budget = TurnBudget::new(&policy.limits, running.worker.name.clone());
        budget.follow(&mut transaction).await?;
        transaction.commit().await?;

        let streams = TurnStreams::new(self.host.live_output.clone(), self.task);
        let timeline = Timeline::new(self.host.masker.clone(), workspace.folder(TaskFolder::Work), streams);
        let turn = WorkerTurn {
            runner: self,
            rules,
            timeline,
            steering: Steering::default(),
            budget,
            blocked_calls: VecDeque::new(),
            asked: None,
            idle_worker_permit: None,
            granted,
            allowed,
            denial: None,
            plan: None,
        };
        turn.run(running, prompt, policy, workspace).await
    }
}

impl WorkerTurn<'_> {
    async fn run(
        mut self,
        mut running: RunningWorker,
        prompt: Prompt,
        policy: &Policy,
        workspace: &TaskWorkspace,
    ) -> Result<Option<RunningWorker>> {
        let worker = &mut running.worker;
        let content = self.content_of(prompt, worker).await;
        let mut response = pin!(worker.prompt(content).fuse());
        let silence = policy.limits.silence_timeout();
        let mut is_last_turn = true;
        let ended = loop {
            if !self.ask_next().await? {
                return Ok(None);
            }
            if worker.connection.incoming.is_empty() || self.timeline.is_backed_up() {
                self.store_events().await?;
            }
            let has_stopped = response.is_terminated();
            if !has_stopped {
                self.steer_if_due(worker).await?;
            }
            // Only the agent's answer says whether the words that it was last handed were part of this turn.
            let status = match self.steering.pending_outcome {
                Some(_) => TurnStatus::UnderWay(None),
                None => worker.monitor.status(Instant::now(), is_last_turn && !self.steering.has_cancelled_turn),
            };
            let look_again = match status {
                TurnStatus::Over(ending) => break Ok(ending),
                TurnStatus::UnderWay(time) => time,
            };
            let is_blocked = self.asked.is_some();
            let slot = self.asked.as_mut().and_then(|asked| asked.slot.as_mut());
            let is_answered = slot.is_some();
            let peer = worker.connection.peer.clone();
            tokio::select! {
                biased;
                Some(()) = OptionFuture::from(self.budget.deadline.map(sleep_until)), if !is_blocked => {
                    if !self.budget.cut_off(&mut self.steering, worker) {
                        break Ok(TurnEnd::Stopped(StopReason::Cancelled));
                    }
                }
                Some(Ok(slot)) = OptionFuture::from(slot) => self.deliver(slot, worker).await?,
                Some(outcome) = OptionFuture::from(self.steering.pending_outcome.as_mut()) => {
                    self.take_steering_outcome(outcome, worker);
                }
                () = self.runner.inputs.changed(), if !is_answered => {
                    self.steering.has_news = true;
                    if is_blocked {
                        self.look_for_answer().await?;
                    } else if has_stopped {
                        // A follow-up need not wait for a background command.
                        is_last_turn = self.is_last_turn().await?;
                    }
                }
                Some(incoming) = worker.connection.incoming.recv() => {
                    if let Some(observed) = worker.observe(incoming) {
                        self.handle_incoming(observed);
                    }
                    for output in std::mem::take(&mut self.timeline.outputs) {
                        workspace.explain_failure(running.sandbox.as_ref(), "", &output).await?;
                    }
                }
                response = &mut response, if !has_stopped => match response {
                    Ok(response) => {
                        worker.monitor.record_stop(response.stop_reason, Instant::now());
                        self.timeline.end_message();
                        is_last_turn = self.is_last_turn().await?;
                    }
                    // Some agents answer a cancellation with an error.
                    Err(_) if self.steering.has_cancelled_turn && !worker.connection.is_broken() => {
                        worker.monitor.record_stop(StopReason::Cancelled, Instant::now());
                    }
                    Err(error) => break worker.model_error_of(&error).map(TurnEnd::ModelFailed).ok_or(error),
                },
                () = peer.incoming_closed(), if has_stopped => break Err(Error::internal_error()),
                Some(()) = OptionFuture::from(look_again.map(sleep_until)) => {}
                () = sleep(silence.duration()), if !is_blocked => {
                    let hung = format!(
                        "said nothing for {silence} and was stopped. If it needs longer, use \
                         `tieline agent limits --silence-timeout`"
                    );
                    bail!("the worker {} {}", worker.name, worker.connection.stop_and_explain(Some(hung)).await);
                }
            }
        };

        if let Some(denied) = self.steering.withheld_denial.take() {
            denied.respond(false);
        }
        self.timeline.end_message();
        self.store_events().await?;
        match ended {
            // Whatever the agent says of such a turn, its work is not done.
            _ if self.budget.has_cut_off => {
                let mut transaction = self.last_transaction().await?;
                transaction.settle_cut_off_inputs().await?;
                transaction.commit().await.map(|()| None)
            }
            Ok(TurnEnd::ModelFailed(model_error)) => {
                let transaction = self.last_transaction().await?;
                self.runner.recover(transaction, worker, model_error).await.map(|()| None)
            }
            Ok(ending) => self.end(ending, worker.name.as_str()).await.map(|()| Some(running)),
            // The worker died while it waited. The question stays open, and the answer starts it again.
            Err(_) if self.asked.is_some() => Ok(None),
            Err(error) => bail!(worker.explain(error, "finish its turn").await),
        }
    }

    /// Readies a prompt for the agent, and tells the user of any picture that is left out.
    async fn content_of(&mut self, prompt: Prompt, worker: &Worker) -> PromptContent {
        let content = worker.content_of(prompt).await;
        for notice in &content.notices {
            self.timeline.add_notice(notice);
        }
        content
    }

    /// Returns whether the task has nothing to go on with after this turn.
    async fn is_last_turn(&mut self) -> Result<bool> {
        let mut transaction = self.runner.host.journal.edit(self.runner.task).await?;
        let has_more = transaction.unread_inputs().await?.iter().any(|input| input.stage == WorkerInputStage::Waiting);
        Ok(!has_more && self.plan.is_none() && transaction.open_questions().await?.is_empty())
    }

    /// Begins the transaction that ends the turn, and with it the call that the worker was blocked on.
    async fn last_transaction(&mut self) -> Result<TaskTransaction> {
        let mut transaction = self.transaction_with_events().await?;
        transaction.record.work_counted_until = None;
        let asked = self.asked.as_ref().map(|asked| asked.question);
        transaction
            .withdraw_questions(|open| Some(open.question.id) == asked, "The worker went on without the answer.")
            .await?;
        Ok(transaction)
    }

    async fn end(&mut self, ending: TurnEnd, worker: &str) -> Result<()> {
        let mut transaction = self.last_transaction().await?;
        let was_cancelled = ending == TurnEnd::Stopped(StopReason::Cancelled);
        if !was_cancelled && !self.steering.has_cancelled_turn {
            transaction.move_inputs(WorkerInputStage::Steered, WorkerInputStage::Read).await?;
        }
        if was_cancelled && self.steering.has_cancelled_turn {
            transaction.settle_cut_off_inputs().await?;
        } else {
            transaction.mark_sent_inputs_read().await?;
        }
        transaction.record.pauses = 0;
        if !was_cancelled {
            self.budget.note_missing_cost(&mut transaction).await?;
        }
        self.runner.full_contexts = 0;
        self.runner.record_first_response();
        transaction.record.summary =
            self.plan.clone().filter(|plan| !plan.is_empty()).unwrap_or_else(|| self.timeline.summary.clone());

        let situation = TurnSituation {
            has_unread_inputs: !transaction.unread_inputs().await?.is_empty(),
            has_open_question: !transaction.open_questions().await?.is_empty(),
            has_refused_plan: self.plan.is_some(),
            denial: self.denial.take(),
        };
        let outcome = situation.outcome_of(ending);
        match &outcome {
            TurnOutcome::ReadyForCheck => transaction.transition(TaskTransition::Claim)?,
            TurnOutcome::TellWorker(text) => {
                transaction.queue_input(WorkerInputBody::Note { text: text.clone() }, None).await?;
            }
            TurnOutcome::GoOn | TurnOutcome::Failed(_) => {}
        }
        transaction.commit().await?;
        if let TurnOutcome::Failed(problem) = outcome {
            bail!("the worker {worker} {problem}");
        }
        Ok(())
    }

    /// Begins a transaction that starts with what the worker has said and done since the last one.
    async fn transaction_with_events(&mut self) -> Result<TaskTransaction> {
        let mut transaction = self.runner.host.journal.edit(self.runner.task).await?;
        let now = Timestamp::now();
        if transaction.record.count_working_time(now) {
            transaction.record.work_counted_until = Some(now);
        }
        if let Some(reported) = self.timeline.usage.take() {
            let usage = transaction.record.task.usage.get_or_insert_default();
            usage.tokens = Some(reported.used);
            usage.token_limit = Some(reported.size);
            if let Some(total) = reported.cost {
                self.budget.count(&mut transaction, Cost { amount: total.amount, currency: total.currency }).await?;
            }
        }
        self.budget.follow(&mut transaction).await?;
        for body in self.timeline.take_events() {
            transaction.record.has_worker_responded |= !matches!(body, EventBody::Notice { .. });
            transaction.emit(body).await?;
        }
        if transaction.record.has_worker_responded {
            self.runner.record_first_response();
        }
        Ok(transaction)
    }

    async fn store_events(&mut self) -> Result<()> {
        if self.timeline.has_events() || self.timeline.usage.as_ref().is_some_and(|usage| usage.cost.is_some()) {
            self.transaction_with_events().await?.commit().await?;
        }
        self.timeline.streams.publish();
        Ok(())
    }
}
