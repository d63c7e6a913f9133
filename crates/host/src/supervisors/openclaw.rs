//! Sends messages to the OpenClaw agent. Each task has a session, whose messages go in order, and at most two turns run
//! at a time.
//!
//! No delivery option is ever passed, so the agent's reply is posted nowhere but in the log.

use std::{collections::HashSet, io::Write, time::Duration};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde_json::Value;
use tieline_core::{
    Receipt, SendId, SendState, TaskId, TaskState,
    link::SupervisorKind,
    text,
    worklog::{kind, word},
};

use super::{
    JobOutcome, OutsideSupervisor, SupervisorAccess, SupervisorPrograms, openclaw_prompts,
    programs::failure_message,
    records::{OpenClawMessage, PendingLogEntry},
    worklog::{WorkLog, WorkLogCommand},
};

const NOT_BEGUN_REASON: &str = "The machine's supervisor was changed before OpenClaw began it. Send it again.";
const TURNS_AT_ONCE: usize = 2;
/// OpenClaw can take half a minute to start on a busy machine, before its own timeout begins.
const START_TIMEOUT: Duration = Duration::from_secs(90);
const REPLY_BYTES: usize = 100_000;

#[derive(Clone)]
pub(super) enum OpenClawTurn {
    Replied(String),
    /// OpenClaw reported success, so the agent has the message and must not get it again.
    Unreadable(String),
    Failed(String),
}

impl OpenClawMessage {
    pub fn new(send: &SendId, task: TaskId, text: String, then: Option<SendState>) -> Self {
        Self { send: send.clone(), task, text, then, was_tried: false, failures: 0, not_before: Timestamp::UNIX_EPOCH }
    }
}

impl OutsideSupervisor {
    pub(super) async fn start_messages(&mut self, access: &SupervisorAccess) -> Result<()> {
        let messages = self.host.store.documents::<OpenClawMessage>().await?;
        let mut tasks = HashSet::new();
        let mut busy = messages.iter().filter(|message| self.running.contains_key(&message.send)).count();
        for message in messages.into_iter().filter(|message| tasks.insert(message.task)) {
            let wait = Timestamp::now().duration_until(message.not_before);
            if self.running.contains_key(&message.send) || busy >= TURNS_AT_ONCE {
                continue;
            } else if access.programs.settings.kind != SupervisorKind::Openclaw {
                self.fail_if_not_begun(&access.log, message.task).await?;
                self.give_up(&message, "the machine's supervisor is no longer OpenClaw").await?;
                self.wake_in(Duration::ZERO);
            } else if wait.is_positive() {
                self.wake_in(wait.unsigned_abs());
            } else {
                self.host.store.put_document(&OpenClawMessage { was_tried: true, ..message.clone() }).await?;
                self.running.insert(message.send.clone(), None);
                let programs = access.programs.clone();
                self.jobs.spawn(async move {
                    let turn = programs
                        .run_turn(&message)
                        .await
                        .unwrap_or_else(|error| OpenClawTurn::Failed(format!("{error:#}")));
                    (message.send, JobOutcome::OpenClawTurn(turn))
                });
                busy += 1;
            }
        }
        Ok(())
    }

    pub(super) async fn end_turn(&mut self, mut message: OpenClawMessage, turn: OpenClawTurn) -> Result<()> {
        let OpenClawMessage { send, task, then, .. } = message.clone();
        let note = match turn {
            OpenClawTurn::Replied(reply) => {
                PendingLogEntry::new(kind::REPLY, &send, task, text::shorten(&reply, REPLY_BYTES))
            }
            OpenClawTurn::Unreadable(problem) => {
                self.record_problem(&problem).await;
                PendingLogEntry::new(
                    kind::ERROR,
                    &send,
                    task,
                    format!("{send} was sent, and its reply cannot be read: {problem}"),
                )
            }
            OpenClawTurn::Failed(problem) => {
                self.record_problem(&format!("{send} has not reached the supervisor: {problem}")).await;
                let Some(pause) = self.access()?.programs.settings.retry_after(message.failures) else {
                    return self.give_up(&message, &problem).await;
                };
                message.failures += 1;
                message.not_before = Timestamp::now() + pause.duration();
                return Ok(self.host.store.put_document(&message).await?);
            }
        };
        self.end_message(
            &send,
            PendingLogEntry { receipt: then.map(|state| Receipt::new(send.clone(), state, task)), ..note },
        )
        .await
    }

    /// Marks a task as failed in the log if its request is still on its way to OpenClaw, since nobody would ever take
    /// it up.
    pub(super) async fn fail_if_not_begun(&self, log: &WorkLog, task: TaskId) -> Result<()> {
        if self.mirror.board.tasks_by_id.get(&task).is_some_and(|card| card.state() == TaskState::Queued) {
            log.run(WorkLogCommand::Set {
                task,
                fields: vec!["status=failed".into(), format!("reason={NOT_BEGUN_REASON}")],
            })
            .await?;
        }
        Ok(())
    }

    async fn give_up(&self, OpenClawMessage { send, task, .. }: &OpenClawMessage, problem: &str) -> Result<()> {
        let words = format!(
            "{send} did not reach the supervisor: {problem}. Once that is mended, send {task} a follow-up that says \
             it again."
        );
        let receipt = Receipt::new(send.clone(), SendState::Dropped, *task).noting(&words);
        self.end_message(send, PendingLogEntry::new(kind::ERROR, send, *task, words).then(receipt)).await
    }

    async fn end_message(&self, send: &SendId, note: PendingLogEntry) -> Result<()> {
        let mut tx = self.host.store.begin().await?;
        tx.delete_document::<OpenClawMessage>(send.as_str()).await?;
        tx.put_document(&note).await?;
        Ok(tx.commit().await?)
    }
}

impl SupervisorPrograms {
    /// Lists the ids of OpenClaw's agents.
    pub async fn openclaw_agents(&self) -> Result<Vec<String>> {
        let printed = self.openclaw(&["agents".into(), "list".into(), "--json".into()], START_TIMEOUT).await?;
        let listed: Vec<Value> = serde_json::from_str(&printed).ok().with_context(|| unexpected_output(&printed))?;
        Ok(listed.iter().filter_map(|agent| word(agent.get("id"))).collect())
    }

    async fn run_turn(&self, message: &OpenClawMessage) -> Result<OpenClawTurn> {
        let mut file = tempfile::NamedTempFile::with_prefix_in("message-", self.host.layout.run_file(""))?;
        let again = if message.was_tried { format!("{}\n\n", openclaw_prompts::RETRY_WARNING) } else { String::new() };
        write!(file, "{again}{}", message.text)?;
        let timeout = self.settings.turn_timeout().duration();
        let arguments = [
            "agent".into(),
            "--agent".into(),
            self.settings
                .agent
                .clone()
                .context("no agent is named; run `tieline agent supervisor openclaw --agent ID`")?,
            "--session-key".into(),
            format!("tieline-{}", message.task).to_lowercase(),
            "--message-file".into(),
            file.path().display().to_string(),
            "--json".into(),
            "--timeout".into(),
            timeout.as_secs().max(1).to_string(),
        ];
        let printed = self.openclaw(&arguments, timeout + START_TIMEOUT.min(timeout)).await?;
        let reply = serde_json::from_str(&printed).ok().and_then(|printed| reply_text(&printed));
        Ok(reply.map_or_else(|| OpenClawTurn::Unreadable(unexpected_output(&printed)), OpenClawTurn::Replied))
    }

    async fn openclaw(&self, arguments: &[String], timeout: Duration) -> Result<String> {
        let output = self.output("openclaw", self.settings.openclaw.as_deref(), arguments, timeout).await?;
        let printed = String::from_utf8_lossy(&output.stdout).into_owned();
        if output.code == Some(0) {
            return Ok(printed);
        }
        // With --json, OpenClaw's reason is on standard output, and its standard error can mislead.
        let reply: Value = serde_json::from_str(&printed).unwrap_or_default();
        match word(reply["error"].get("message")).or(reply_text(&reply)) {
            Some(reason) => bail!("openclaw failed: {}", text::shorten(&reason.replace('\n', " "), 500)),
            None => bail!(failure_message("openclaw", &output)),
        }
    }
}

fn reply_text(printed: &Value) -> Option<String> {
    let texts = printed["result"]["payloads"].as_array()?.iter().filter_map(|payload| word(payload.get("text")));
    Some(texts.collect::<Vec<_>>().join("\n\n"))
}

fn unexpected_output(printed: &str) -> String {
    format!("openclaw printed {}, which is not the JSON that it should", text::quote(printed))
}
