//! One turn of a worker: from handing it a letter until it stops, with the prompts that it raises on the way.

use std::{collections::VecDeque, pin::pin};

use agent_client_protocol::{
    Error,
    v1::schema::{StopReason, ToolKind},
};
use anyhow::{Context, Result, bail};
use futures::{
    FutureExt,
    future::{FusedFuture, OptionFuture},
};
use serde_json::json;
use tieline_core::{Choice, Cost, EventBody, QuestionId, TaskTransition, text};
use tieline_store::host::{LetterBody, LetterStage, PromptSubject};
use tokio::{
    sync::{OwnedSemaphorePermit, oneshot},
    time::{Instant, sleep, sleep_until},
};

use super::{
    form::Form,
    permission::{self, Permission},
    place::Place,
    prompts,
    runner::{Hired, Runner},
    slots::Slot,
    timeline::Timeline,
};
use crate::{
    agents::{Incoming, TurnEnd, TurnStatus, leaves_plan_mode},
    journal::{Draft, Entry},
    policy::{Approvals, PermissionMode, Policy, Rules},
};

/// A call that the worker is blocked on.
enum Held {
    Permission(Permission, String, PromptSubject),
    Form(Form),
}

/// The held call that is with the user. They see one at a time.
struct Asked {
    question: QuestionId,
    /// Our place in the line for a slot, once the answer is in.
    slot: Option<oneshot::Receiver<Slot>>,
}

struct Turn<'a> {
    runner: &'a mut Runner,
    rules: &'a Rules,
    timeline: Timeline,
    held: VecDeque<Held>,
    asked: Option<Asked>,
    resting: Option<OwnedSemaphorePermit>,
    /// What was allowed while the worker was stopped. It may do exactly that, once, without asking again.
    granted: Option<String>,
    /// What it may do for the rest of the task.
    allowed: Vec<PromptSubject>,
    /// What to tell the worker if it ends its turn over a denial, as Codex does.
    denial: Option<String>,
    /// The plan that it wanted to carry out in plan mode, which is this turn's result.
    plan: Option<String>,
    /// Since when the worker's time has not been counted.
    since: Instant,
}

impl Runner {
    /// Returns the worker if it is still there afterwards.
    pub(super) async fn turn(&mut self, mut hired: Hired, policy: &Policy, place: &Place) -> Result<Option<Hired>> {
        let rules = &place.rules;
        let mode = hired.worker.set_mode(rules).await?;
        let mut entry = self.host.entry(self.task).await?;
        if !std::mem::replace(&mut hired.announced, true) {
            // Only now, because an agent keeps no record of a conversation in which nothing was said.
            entry.record.session = Some(hired.worker.to_session());
            entry.record.task.worker = Some(hired.worker.name.clone());
            let mode = mode
                .map_or("it has no modes to set".into(), |id| format!("mode {}, which it calls {id}", rules.mode()));
            entry.emit(EventBody::step(format!("is with the worker {} ({mode})", hired.worker.name))).await?;
        }
        let letter = entry.unread().await?.into_iter().next().context("there is nothing to tell the worker")?;
        let words =
            prompts::compose(&mut entry, &letter, std::mem::take(&mut hired.is_new), rules, self.surroundings(rules))
                .await?;
        // A letter that was handed over before may have been acted on, so it grants nothing a second time.
        let granted = match &letter.body {
            LetterBody::Answer { question, answer } if answer.allows() && letter.stage == LetterStage::Waiting => {
                entry.tx.question(*question).await?.and_then(|asked| asked.action)
            }
            _ => None,
        };
        entry.hand_over(&letter).await?;
        let allowed = entry.record.allowed.clone();
        entry.commit().await?;

        let timeline = Timeline::new(self.host.masker.clone());
        let turn = Turn {
            runner: self,
            rules,
            timeline,
            held: VecDeque::new(),
            asked: None,
            resting: None,
            granted,
            allowed,
            denial: None,
            plan: None,
            since: Instant::now(),
        };
        turn.run(hired, words, policy, place).await
    }
}

impl Turn<'_> {
    async fn run(mut self, mut hired: Hired, words: String, policy: &Policy, place: &Place) -> Result<Option<Hired>> {
        let worker = &mut hired.worker;
        let mut response = pin!(worker.prompt(words).fuse());
        let silence = policy.limits.silence_timeout();
        let mut is_claim = true;
        let ended = loop {
            if !self.ask_next().await? {
                return Ok(None);
            }
            if worker.connection.incoming.is_empty() || self.timeline.is_backed_up() {
                self.store_events().await?;
            }
            let look_again = match worker.monitor.status(Instant::now(), is_claim) {
                TurnStatus::Over(ending) => break Ok(ending),
                TurnStatus::UnderWay(time) => time,
            };
            let has_stopped = response.is_terminated();
            let (is_blocked, slot) = (self.asked.is_some(), self.asked.as_mut().and_then(|asked| asked.slot.as_mut()));
            let is_answered = slot.is_some();
            let peer = worker.connection.peer.clone();
            tokio::select! {
                biased;
                Some(Ok(slot)) = OptionFuture::from(slot) => self.deliver(slot).await?,
                () = self.runner.letters.changed(), if (is_blocked || has_stopped) && !is_answered => match is_blocked {
                    true => self.look_for_answer().await?,
                    // A follow-up need not wait for a background command.
                    false => is_claim = self.is_claim().await?,
                },
                Some(incoming) = worker.connection.incoming.recv() => {
                    worker.observe(incoming).into_iter().for_each(|incoming| self.hear(incoming));
                    for output in std::mem::take(&mut self.timeline.outputs) {
                        place.explain_failure(hired.sandbox.as_ref(), "", &output).await?;
                    }
                }
                response = &mut response, if !has_stopped => match response {
                    Ok(response) => {
                        worker.monitor.record_stop(response.stop_reason, Instant::now());
                        self.timeline.end_message();
                        is_claim = self.is_claim().await?;
                    }
                    Err(error) => break worker.model_error_of(&error).map(TurnEnd::ModelFailed).ok_or(error),
                },
                () = peer.incoming_closed(), if has_stopped => break Err(Error::internal_error()),
                Some(()) = OptionFuture::from(look_again.map(sleep_until)) => {}
                () = sleep(silence.duration()), if !is_blocked => {
                    let hung = format!(
                        "said nothing for {silence} and was stopped. If it needs longer, use `tieline agent limits --silence-timeout`"
                    );
                    bail!("the worker {} {}", worker.name, worker.connection.stop_and_explain(Some(hung)).await);
                }
            }
        };

        self.timeline.end_message();
        self.store_events().await?;
        match ended {
            Ok(TurnEnd::ModelFailed(trouble)) => {
                let entry = self.last_entry().await?;
                self.runner.recover(entry, worker, trouble).await.map(|()| None)
            }
            Ok(ending) => self.end(ending, worker.name.as_str()).await.map(|()| Some(hired)),
            // It died while it waited. The question stays open, and the answer starts it again.
            Err(_) if self.asked.is_some() => Ok(None),
            Err(error) => bail!(worker.explain(error, "finish its turn").await),
        }
    }

    /// Whether the task has nothing to go on with after this turn.
    async fn is_claim(&mut self) -> Result<bool> {
        let mut entry = self.runner.host.entry(self.runner.task).await?;
        let has_more = entry.unread().await?.iter().any(|letter| letter.stage == LetterStage::Waiting);
        Ok(!has_more && self.plan.is_none() && entry.open_questions().await?.is_empty())
    }

    fn hear(&mut self, incoming: Incoming) {
        match incoming {
            Incoming::Update(update) => self.timeline.add_update(*update),
            Incoming::Signal(_) => {}
            Incoming::Form(request, responder) => self.held.push_back(Held::Form(Form::new(&request, responder))),
            Incoming::Permission(request, responder) => {
                let is_ours = permission::is_our_tool(&request.tool_call);
                let call = self.timeline.whole_call(request.tool_call);
                let (subject, stays_inside) =
                    (permission::subject_of(&call), permission::stays_in_the_sandbox(&call, &json!(request.meta)));
                let (permission, action) =
                    (Permission { options: request.options, responder }, permission::describe(&call));
                if is_ours || self.granted.take_if(|granted| *granted == action).is_some() {
                    permission.settle(true);
                } else if leaves_plan_mode(&call) && self.rules.mode() == PermissionMode::Plan {
                    // The mode is policy, which no approval can widen.
                    let plan = call.raw_input.as_ref().and_then(|input| input["plan"].as_str().map(Into::into));
                    // Gemini CLI names only the file that it wrote the plan to.
                    let plan = plan.or(self.timeline.last_markdown.take()).unwrap_or_else(|| permission::words(&call));
                    self.timeline.add_message(plan.clone());
                    self.plan = Some(plan);
                    permission.settle(false);
                } else if stays_inside && self.rules.allows_what_stays_inside() {
                    // The title of a read names its file, and the rest is only its arguments again.
                    let action = if call.kind == ToolKind::Read { text::visible(&call.title) } else { action };
                    self.timeline.add_step(&format!("was allowed, inside the sandbox: {action}"));
                    permission.settle(true);
                } else if self.allowed.contains(&subject) {
                    self.timeline.add_step(&format!("was allowed, as before in this task: {action}"));
                    permission.settle(true);
                } else {
                    self.held.push_back(Held::Permission(permission, action, subject));
                }
            }
        }
    }

    /// Puts the next held call to the user, unless one is with them. Returns false if the worker cannot stay alive for
    /// the answer, because too many others are waiting.
    async fn ask_next(&mut self) -> Result<bool> {
        while self.asked.is_none()
            && let Some(held) = self.held.front()
        {
            let draft = match held {
                Held::Form(form) => form.next(),
                Held::Permission(_, action, subject) => Some(Draft {
                    options: Choice::for_a_call(),
                    subject: Some(subject.clone()),
                    app_may_approve: self.rules.approvals() == Approvals::App,
                    blocking: true,
                    ..Draft::permission(action.clone())
                }),
            };
            let Some(draft) = draft else {
                if let Some(Held::Form(form)) = self.held.pop_front() {
                    form.send();
                }
                continue;
            };
            self.timeline.end_message();
            let mut entry = self.entry_with_events().await?;
            self.asked = Some(Asked { question: entry.ask(draft).await?, slot: None });
            entry.commit().await?;
            self.runner.slot = None;
            self.resting = self.runner.workshop.resting.clone().try_acquire_owned().ok();
            return Ok(self.resting.is_some());
        }
        Ok(true)
    }

    async fn look_for_answer(&mut self) -> Result<()> {
        let Runner { host, workshop, task, priority, .. } = &self.runner;
        let asked = self.asked.as_mut().expect("only looked for while a question is out");
        if host.entry(*task).await?.answer_to(asked.question).await?.is_some() {
            asked.slot = Some(workshop.slots.join(*priority, *task));
        }
        Ok(())
    }

    /// Hands the answer to the blocked call, now that the worker has a slot again.
    async fn deliver(&mut self, slot: Slot) -> Result<()> {
        (self.runner.slot, self.resting, self.since) = (Some(slot), None, Instant::now());
        let question = self.asked.take().expect("only delivered while a question is out").question;
        let mut entry = self.entry_with_events().await?;
        let (letter, answer) = entry.answer_to(question).await?.context("the answer is gone")?;
        let told =
            prompts::answered(&entry.tx.question(question).await?.context("the question is gone")?.question, &answer);
        entry.hand_over(&letter).await?;
        entry.step(TaskTransition::Start)?;
        self.allowed.clone_from(&entry.record.allowed);

        let (mut settled, mut words_fit) = (None, answer.text.is_none());
        match self.held.pop_front() {
            Some(Held::Permission(permission, ..)) => settled = Some(permission),
            Some(Held::Form(mut form)) => {
                words_fit = form.fill(&answer);
                self.held.push_front(Held::Form(form));
            }
            None => {}
        }
        // Words that the call has no place for follow as the next prompt.
        if !words_fit {
            entry.post(LetterBody::Note { text: told }, None).await?;
        } else if settled.is_some() && !answer.allows() {
            self.denial = Some(told);
        }
        entry.commit().await?;
        settled.into_iter().for_each(|permission| permission.settle(answer.allows()));
        Ok(())
    }

    /// The transaction that ends the turn, and with it the call that the worker was blocked on.
    async fn last_entry(&mut self) -> Result<Entry> {
        let mut entry = self.entry_with_events().await?;
        let asked = self.asked.as_ref().map(|asked| asked.question);
        entry.withdraw(|open| Some(open.question.id) == asked, "The worker went on without the answer.").await?;
        Ok(entry)
    }

    async fn end(&mut self, ending: TurnEnd, worker: &str) -> Result<()> {
        let mut entry = self.last_entry().await?;
        entry.mark_read().await?;
        entry.record.pauses = 0;
        self.runner.full_contexts = 0;
        entry.record.summary =
            self.plan.clone().filter(|plan| !plan.is_empty()).unwrap_or_else(|| self.timeline.summary.clone());

        let has_more = !entry.unread().await?.is_empty();
        let (mut note, mut problem) = (None, None);
        match ending {
            TurnEnd::Stopped(StopReason::EndTurn) => {}
            TurnEnd::Stopped(StopReason::Cancelled) if self.plan.is_some() || has_more => {}
            TurnEnd::Stopped(StopReason::Cancelled) if self.denial.is_some() => note = self.denial.take(),
            TurnEnd::Stopped(StopReason::MaxTokens | StopReason::MaxTurnRequests) => {
                problem = Some("reached its model's limit for one turn");
            }
            TurnEnd::Stopped(StopReason::Refusal) => problem = Some("refused to go on"),
            TurnEnd::Stopped(_) | TurnEnd::ModelFailed(_) => problem = Some("stopped in the middle of its turn"),
            TurnEnd::Silent { again: false } => note = Some(prompts::AFTER_SILENCE.into()),
            TurnEnd::Silent { again: true } => {
                problem =
                    Some("ended two turns without a word, as it does when its model's reply is blocked or malformed");
            }
            TurnEnd::CommandsRunning(commands) => note = Some(prompts::commands_running(&commands)),
            TurnEnd::CommandsEnded => note = Some(prompts::COMMANDS_ENDED.into()),
        }
        if let Some(text) = note {
            entry.post(LetterBody::Note { text }, None).await?;
        }
        if problem.is_none() && entry.unread().await?.is_empty() && entry.open_questions().await?.is_empty() {
            entry.step(TaskTransition::Claim)?;
        }
        entry.commit().await?;
        problem.map_or(Ok(()), |problem| bail!("the worker {worker} {problem}"))
    }

    /// A transaction that starts with what the worker has said and done since the last one.
    async fn entry_with_events(&mut self) -> Result<Entry> {
        let mut entry = self.runner.host.entry(self.runner.task).await?;
        let (usage, worked) = (
            entry.record.task.usage.get_or_insert_default(),
            std::mem::replace(&mut self.since, Instant::now()).elapsed(),
        );
        if self.asked.is_none() {
            usage.seconds = ((usage.seconds + worked.as_secs_f64()) * 1000.0).round() / 1000.0;
        }
        if let Some(told) = self.timeline.usage.take() {
            (usage.tokens, usage.token_limit) = (Some(told.used), Some(told.size));
            let cost = told.cost.map(|cost| Cost { amount: cost.amount, currency: text::title(&cost.currency) });
            usage.cost = cost.or(usage.cost.take());
        }
        for body in self.timeline.take_events() {
            entry.emit(body).await?;
        }
        Ok(entry)
    }

    async fn store_events(&mut self) -> Result<()> {
        if self.timeline.has_events() {
            self.entry_with_events().await?.commit().await?;
        }
        Ok(())
    }
}
