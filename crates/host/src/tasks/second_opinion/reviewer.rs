//! Runs the reviewer for one prompt.

use std::{collections::HashMap, pin::pin};

use agent_client_protocol::v1::schema::{SessionUpdate, StopReason, ToolCall, ToolCallId};
use anyhow::{Context, Result, anyhow, bail};
use futures::{
    FutureExt,
    future::{FusedFuture, OptionFuture},
};
use serde_json::json;
use tieline_core::{Cost, EventBody, text};
use tokio::time::{Instant, sleep_until};

use super::{answer, prompts};
use crate::{
    agents::{self, Incoming, Prompt, TurnEnd, TurnStatus, Worker, WorkerLaunch, WorkerSpec},
    git::Includes,
    layout::{self, TaskFolder},
    policy::{PermissionMode, Rules},
    process::Spawner,
    tasks::{budgets, check::STATE_FILE, runner::Runner, turn::PermissionRequest, workspace::TaskWorkspace},
};

/// How much of the end of a reply is kept.
const REPLY_BYTES: usize = 200_000;

#[derive(Default)]
struct ReviewerTurns {
    /// What the reviewer has said in its last turn.
    reply: String,
    cost: Option<Cost>,
    open_calls: HashMap<ToolCallId, ToolCall>,
    has_begun: bool,
}

impl Runner {
    /// Returns the reviewer's reply, or else why there is none. The reviewer works in the check's folder, on `commit`.
    pub(super) async fn ask_reviewer(
        &mut self,
        workspace: &TaskWorkspace,
        (base, commit): (&str, &str),
        prompt: String,
    ) -> Result<Result<String, String>> {
        let TaskWorkspace { host, task, rules, .. } = workspace;
        let (name, _) = rules.reviewer().context("the repository has no reviewer")?;
        let limits = host.policy()?.limits;
        let mut transaction = host.journal.edit(*task).await?;
        if let Some(spent) = budgets::spent_budget(&mut transaction, &limits).await? {
            return Ok(Err(format!("it was not asked, because the task {}", spent.words)));
        }
        transaction.emit(EventBody::step(format!("is with the reviewer {name}"))).await?;
        transaction.commit().await?;
        Box::pin(self.prepare_check_folder(workspace, &Includes::of(&workspace.source).await?, base, commit)).await?;
        self.stop_computer().await?;
        if !rules.is_sandboxed() {
            // Only the agent's own mode keeps it from writing there, so the next check gets a new folder.
            let _ = std::fs::remove_file(host.layout.task_file(*task, STATE_FILE));
        }

        let home = host.layout.task_file(*task, layout::REVIEWER_FOLDERS);
        let _ = layout::remove_folder(&home).await;
        let spawner = host.spawner.with_own_tracker();
        let mut turns = ReviewerTurns::default();
        let began = Instant::now();
        let timeout = rules.review_timeout();
        let ended =
            tokio::time::timeout(timeout.duration(), Box::pin(turns.run(workspace, &spawner, &home, prompt))).await;
        spawner.wait_for_children().await;
        let _ = layout::remove_folder(&home).await;

        let mut transaction = host.journal.edit(*task).await?;
        transaction.record.task.usage.get_or_insert_default().seconds += began.elapsed().as_secs_f64().round();
        if let Some(cost) = turns.cost.clone() {
            budgets::add_cost(&mut transaction, name, cost).await?;
        }
        if turns.has_begun {
            budgets::note_missing_cost(
                &mut transaction,
                &limits,
                name,
                turns.cost.as_ref().map(|cost| &*cost.currency),
            )
            .await?;
        }
        transaction.commit().await?;
        Ok(match ended {
            Ok(Ok(())) => Ok(host.masker.mask(&turns.reply)),
            Ok(Err(error)) => Err(host.masker.mask(&format!("{error:#}"))),
            Err(_) => Err(format!("it did not end within {timeout}, and was stopped. --review-timeout allows longer")),
        })
    }
}

impl ReviewerTurns {
    async fn run(
        &mut self,
        workspace: &TaskWorkspace,
        spawner: &Spawner,
        home: &std::path::Path,
        prompt: String,
    ) -> Result<()> {
        let host = &workspace.host;
        let policy = host.policy()?;
        let (name, model) = workspace.rules.reviewer().context("the repository has no reviewer")?;
        // An agent in plan mode writes a plan, so that mode is only for where no sandbox keeps the folder read-only.
        let mode = if workspace.rules.is_sandboxed() { PermissionMode::Edit } else { PermissionMode::Plan };
        let rules = workspace.rules.narrowed_to(Some(mode));
        let launch =
            WorkerLaunch::prepare(&host.system(), name.clone(), WorkerSpec::named(&policy, name)?, |_| {}).await?;
        std::fs::create_dir_all(home)?;
        let spawner = spawner.within(workspace.sandbox_for_reviewer(&launch, home)?);
        let folder = workspace.working_folder(TaskFolder::Check);
        let mut reviewer = Worker::start(&spawner, launch, &folder, policy.limits.start_timeout()).await?;
        reviewer.open(&host.layout, &folder, Vec::new(), None).await?;
        reviewer.set_model(&host.layout, model, None).await?;
        for words in [prompt, prompts::AFTER_UNREADABLE_ANSWER.into()] {
            reviewer.set_mode(&rules).await?;
            let earlier_reply = std::mem::take(&mut self.reply);
            self.has_begun = true;
            self.run_turn(&mut reviewer, &rules, words).await?;
            if answer::verdict_in(&self.reply).is_some() {
                break;
            }
            // If there is no verdict to read, the first reply is the one that says more.
            if !earlier_reply.is_empty() {
                self.reply = earlier_reply;
            }
        }
        Ok(())
    }

    async fn run_turn(&mut self, reviewer: &mut Worker, rules: &Rules, words: String) -> Result<()> {
        let content = reviewer.content_of(Prompt { words, pictures: Vec::new() }).await;
        let mut response = pin!(reviewer.prompt(content).fuse());
        loop {
            let look_again = match reviewer.monitor.status(Instant::now(), false) {
                TurnStatus::Over(TurnEnd::ModelFailed(error)) => bail!("its model could not be used: {}", error.words),
                TurnStatus::Over(_) => return Ok(()),
                TurnStatus::UnderWay(time) => time,
            };
            tokio::select! {
                biased;
                Some(incoming) = reviewer.connection.incoming.recv() => {
                    if let Some(observed) = reviewer.observe(incoming) {
                        self.handle_incoming(observed, rules);
                    }
                }
                response = &mut response, if !response.is_terminated() => match response {
                    Ok(response) if response.stop_reason == StopReason::Refusal => bail!("it refused"),
                    Ok(response) => reviewer.monitor.record_stop(response.stop_reason, Instant::now()),
                    Err(error) => return Err(anyhow!(reviewer.explain(error, "finish its review").await)),
                },
                Some(()) = OptionFuture::from(look_again.map(sleep_until)) => {}
            }
        }
    }

    /// Nobody is asked anything. What stays inside the sandbox is allowed, and all else is refused.
    fn handle_incoming(&mut self, incoming: Incoming, rules: &Rules) {
        match incoming {
            Incoming::Update(update) => match *update {
                SessionUpdate::AgentMessageChunk(chunk) => self.add_words(agents::text_of(&chunk.content)),
                SessionUpdate::ToolCall(call) => drop(self.open_calls.insert(call.tool_call_id.clone(), call)),
                SessionUpdate::UsageUpdate(usage) => {
                    let cost = usage.cost.filter(|cost| cost.amount.is_finite() && cost.amount >= 0.0);
                    self.cost =
                        cost.map(|cost| Cost { amount: cost.amount, currency: cost.currency }).or(self.cost.take());
                }
                _ => {}
            },
            Incoming::Permission(request, responder) => {
                let id = request.tool_call.tool_call_id.clone();
                let mut call = self.open_calls.remove(&id).unwrap_or_else(|| ToolCall::new(id.clone(), "A tool call"));
                call.update(request.tool_call.fields);
                call.meta.get_or_insert_default().extend(request.tool_call.meta.into_iter().flatten());
                let is_plan = agents::leaves_plan_mode(&call);
                if let Some(plan) = call.raw_input.as_ref().and_then(|input| input["plan"].as_str()).filter(|_| is_plan)
                {
                    self.add_words(plan);
                }
                let is_allowed = !is_plan
                    && rules.allows_what_stays_inside()
                    && agents::stays_in_the_sandbox(&call, &json!(request.meta));
                PermissionRequest { call: id, options: request.options, responder }.respond(is_allowed);
            }
            Incoming::Form(_, responder) => {
                drop(responder.respond_with_error(agent_client_protocol::Error::method_not_found()))
            }
            Incoming::Signal(_) => {}
        }
    }

    fn add_words(&mut self, words: &str) {
        self.reply += words;
        if self.reply.len() > 2 * REPLY_BYTES {
            self.reply = text::tail(&self.reply, REPLY_BYTES).into();
        }
    }
}
