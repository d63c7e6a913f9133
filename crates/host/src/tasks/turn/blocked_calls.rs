//! The calls that a worker blocks on during a turn: permission requests and forms. tieline answers those that the rules
//! settle, and puts the others to the user one at a time.

use agent_client_protocol::v1::schema::{ToolCall, ToolCallLocation, ToolKind};
use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::json;
use tieline_core::{Choice, QuestionId, TaskTransition, text};
use tieline_store::host::{PromptSubject, WorkerInputBody, WorkerInputStage};
use tokio::sync::oneshot;

use super::{
    WorkerTurn,
    form::ElicitationForm,
    permission::{self, PermissionRequest},
    steering,
};
use crate::{
    agents::{self, Incoming, Worker, leaves_plan_mode},
    journal::QuestionDraft,
    policy::{Approvals, PermissionMode},
    tasks::{prompts, runner::Runner, slots::Slot},
};

/// A call that the worker is blocked on.
pub(super) enum BlockedCall {
    Permission(PermissionRequest, String, PromptSubject),
    Form(ElicitationForm),
}

/// The blocked call that is with the user, who sees one at a time.
pub(super) struct OpenPrompt {
    pub question: QuestionId,
    /// The task's place in the queue for a slot, once the answer is in.
    pub slot: Option<oneshot::Receiver<Slot>>,
}

impl WorkerTurn<'_> {
    pub(super) fn handle_incoming(&mut self, incoming: Incoming) {
        match incoming {
            Incoming::Update(update) => {
                self.steering.observe(&update);
                self.timeline.add_update(*update);
            }
            Incoming::Signal(_) => {}
            Incoming::Form(request, responder) => {
                self.blocked_calls.push_back(BlockedCall::Form(ElicitationForm::new(&request, responder)))
            }
            Incoming::Permission(request, responder) => {
                let is_ours = permission::is_our_tool(&request.tool_call);
                let call = self.timeline.whole_call(request.tool_call);
                let subject = permission::subject_of(&call);
                let stays_inside = agents::stays_in_the_sandbox(&call, &json!(request.meta));
                let permission =
                    PermissionRequest { call: call.tool_call_id.clone(), options: request.options, responder };
                let action = permission::describe(&call);
                if is_ours || self.granted.take_if(|granted| *granted == action).is_some() {
                    permission.respond(true);
                } else if leaves_plan_mode(&call) && self.rules.mode() == PermissionMode::Plan {
                    // The mode is policy, which no approval can widen.
                    let plan = call.raw_input.as_ref().and_then(|input| input["plan"].as_str().map(Into::into));
                    // Gemini CLI names only the file that it wrote the plan to.
                    let plan = plan.or(self.timeline.last_markdown.take()).unwrap_or_else(|| permission::words(&call));
                    self.timeline.add_message(plan.clone());
                    self.timeline.plan_call = Some(call.tool_call_id.clone());
                    self.plan = Some(plan);
                    permission.respond(false);
                } else if stays_inside && self.rules.allows_what_stays_inside() {
                    // The title of a read names its file, and the rest is only its arguments again.
                    let action = if call.kind == ToolKind::Read { text::visible(&call.title) } else { action };
                    self.timeline.add_step(&format!("was allowed, inside the sandbox: {action}"));
                    permission.respond(true);
                } else if self.reads_only_sent_files(&call) {
                    permission.respond(true);
                } else if self.allowed.contains(&subject) {
                    self.timeline.add_step(&format!("was allowed, as before in this task: {action}"));
                    permission.respond(true);
                } else {
                    self.blocked_calls.push_back(BlockedCall::Permission(permission, action, subject));
                }
            }
        }
    }

    /// Whether a call only reads files that the user sent to this task, which needs no permission in any mode.
    fn reads_only_sent_files(&self, call: &ToolCall) -> bool {
        let folder = self.runner.host.layout.sent_files(self.runner.task).canonicalize();
        let is_sent = |location: &ToolCallLocation| matches!((&folder, location.path.canonicalize()), (Ok(folder), Ok(file)) if file.starts_with(folder));
        let is_a_command = call.raw_input.as_ref().is_some_and(|input| input.get("command").is_some());
        let is_a_read = call.kind == ToolKind::Read && !is_a_command && agents::mcp_tool_of(call).is_none();
        is_a_read && !call.locations.is_empty() && call.locations.iter().all(is_sent)
    }

    /// Puts the next blocked call to the user, unless one is with them. Returns false if the worker cannot stay alive
    /// for the answer, because too many others are waiting.
    pub(super) async fn ask_next(&mut self) -> Result<bool> {
        while self.asked.is_none()
            && let Some(call) = self.blocked_calls.front()
        {
            let draft = match call {
                BlockedCall::Form(form) => form.next(),
                BlockedCall::Permission(_, action, subject) => Some(QuestionDraft {
                    options: Choice::for_a_call(),
                    subject: Some(subject.clone()),
                    app_may_approve: self.rules.approvals() == Approvals::App,
                    blocking: true,
                    ..QuestionDraft::permission(action.clone())
                }),
            };
            let Some(draft) = draft else {
                if let Some(BlockedCall::Form(form)) = self.blocked_calls.pop_front() {
                    form.send();
                }
                continue;
            };
            self.timeline.end_message();
            let mut transaction = self.transaction_with_events().await?;
            transaction.record.work_counted_until = None;
            self.asked = Some(OpenPrompt { question: transaction.ask(draft).await?, slot: None });
            transaction.commit().await?;
            self.runner.worker_slot = None;
            self.idle_worker_permit = self.runner.resources.idle_workers.clone().try_acquire_owned().ok();
            return Ok(self.idle_worker_permit.is_some());
        }
        Ok(true)
    }

    pub(super) async fn look_for_answer(&mut self) -> Result<()> {
        let Runner { host, resources, task, priority, .. } = &self.runner;
        let asked = self.asked.as_mut().expect("only looked for while a question is out");
        if host.journal.edit(*task).await?.answer_to(asked.question).await?.is_some() {
            asked.slot = Some(resources.worker_slots.join(*priority, *task));
        }
        Ok(())
    }

    /// Hands the answer to the blocked call, now that the worker has a slot again.
    pub(super) async fn deliver(&mut self, slot: Slot, worker: &Worker) -> Result<()> {
        self.runner.worker_slot = Some(slot);
        self.idle_worker_permit = None;
        let question = self.asked.take().expect("only delivered while a question is out").question;
        let mut transaction = self.transaction_with_events().await?;
        let (input, answer) = transaction.answer_to(question).await?.context("the answer is gone")?;
        let answer_prompt = prompts::answered(
            &transaction.store.question(question).await?.context("the question is gone")?.question,
            &answer,
        );
        transaction.mark_input_sent(&input).await?;
        transaction.transition(TaskTransition::Start)?;
        transaction.record.work_counted_until = Some(Timestamp::now());
        self.budget.follow(&mut transaction).await?;
        self.allowed.clone_from(&transaction.record.allowed);

        let mut settled = None;
        let mut words_fit = answer.text.is_none();
        match self.blocked_calls.pop_front() {
            Some(BlockedCall::Permission(permission, ..)) => settled = Some(permission),
            Some(BlockedCall::Form(mut form)) => {
                words_fit = form.fill(&answer);
                self.blocked_calls.push_front(BlockedCall::Form(form));
            }
            None => {}
        }
        words_fit &= input.files.is_empty();
        let is_denial = settled.is_some() && !answer.allows();
        let has_steered =
            transaction.unread_inputs().await?.iter().any(|input| input.stage == WorkerInputStage::Steered);
        let has_more_to_say =
            !words_fit || has_steered || !steering::users_waiting_inputs(&mut transaction).await?.is_empty();
        if !words_fit || (is_denial && has_more_to_say) {
            transaction
                .queue_input_with_files(WorkerInputBody::AddedWords { text: answer_prompt }, input.files, None)
                .await?;
        } else if is_denial {
            self.denial = Some(answer_prompt);
        }
        transaction.commit().await?;
        self.steering.has_news = true;
        // A model that heard only of the denial would try another way before it got the user's words. No agent can be
        // steered in time for that, so the turn ends here.
        if is_denial && has_more_to_say {
            self.steering.cancel_turn(worker);
            self.steering.withheld_denial = settled.take_if(|_| worker.reads_answers_ahead_of_cancellation());
        }
        if let Some(permission) = settled {
            self.steering.approved_call = answer.allows().then(|| permission.call.clone());
            permission.respond(answer.allows());
        }
        Ok(())
    }
}
