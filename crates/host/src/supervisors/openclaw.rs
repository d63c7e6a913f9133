//! Messages to the OpenClaw agent: a session for each task, in order within it, and two at a time.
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
    Outcome, OutsideSupervisor, Programs, Tools, briefs,
    programs::failure,
    records::{Message, Note},
    worklog::{Command, Log},
};

const NOT_BEGUN: &str = "The machine's supervisor was changed before OpenClaw began it. Send it again.";
const AT_ONCE: usize = 2;
/// OpenClaw can take half a minute to start on a busy machine, before its own timeout begins.
const START: Duration = Duration::from_secs(90);
const REPLY_BYTES: usize = 100_000;

#[derive(Clone)]
pub(super) enum Turn {
    Replied(String),
    /// It says that it succeeded, so the agent has the message and must not get it again.
    Unreadable(String),
    Failed(String),
}

impl Message {
    pub fn new(send: &SendId, task: TaskId, text: String, then: Option<SendState>) -> Self {
        Self { send: send.clone(), task, text, then, was_tried: false, failures: 0, not_before: Timestamp::UNIX_EPOCH }
    }
}

impl OutsideSupervisor {
    pub(super) async fn start_messages(&mut self, tools: &Tools) -> Result<()> {
        let (messages, mut tasks) = (self.host.store.documents::<Message>().await?, HashSet::new());
        let mut busy = messages.iter().filter(|message| self.running.contains_key(&message.send)).count();
        for message in messages.into_iter().filter(|message| tasks.insert(message.task)) {
            let wait = Timestamp::now().duration_until(message.not_before);
            if self.running.contains_key(&message.send) || busy >= AT_ONCE {
                continue;
            } else if tools.programs.settings.kind != SupervisorKind::Openclaw {
                self.fail_if_not_begun(&tools.log, message.task).await?;
                self.give_up(&message, "the machine's supervisor is no longer OpenClaw").await?;
                self.wake_in(Duration::ZERO);
            } else if wait.is_positive() {
                self.wake_in(wait.unsigned_abs());
            } else {
                self.host.store.put_document(&Message { was_tried: true, ..message.clone() }).await?;
                self.running.insert(message.send.clone(), None);
                let programs = tools.programs.clone();
                self.jobs.spawn(async move {
                    let turn = programs.turn(&message).await.unwrap_or_else(|error| Turn::Failed(format!("{error:#}")));
                    (message.send, Outcome::Turn(turn))
                });
                busy += 1;
            }
        }
        Ok(())
    }

    pub(super) async fn end_turn(&mut self, mut message: Message, turn: Turn) -> Result<()> {
        let Message { send, task, then, .. } = message.clone();
        let note = match turn {
            Turn::Replied(reply) => Note::new(kind::REPLY, &send, task, text::shorten(&reply, REPLY_BYTES)),
            Turn::Unreadable(problem) => {
                self.report(&problem).await;
                Note::new(kind::ERROR, &send, task, format!("{send} was sent, and its reply cannot be read: {problem}"))
            }
            Turn::Failed(problem) => {
                self.report(&format!("{send} has not reached the supervisor: {problem}")).await;
                let Some(pause) = self.tools()?.programs.settings.retry_after(message.failures) else {
                    return self.give_up(&message, &problem).await;
                };
                (message.failures, message.not_before) = (message.failures + 1, Timestamp::now() + pause.duration());
                return Ok(self.host.store.put_document(&message).await?);
            }
        };
        self.end_message(&send, Note { receipt: then.map(|state| Receipt::new(send.clone(), state, task)), ..note })
            .await
    }

    /// Nobody would ever take up a task whose request is still on its way to OpenClaw, so the log has to say that.
    pub(super) async fn fail_if_not_begun(&self, log: &Log, task: TaskId) -> Result<()> {
        if self.memory.board.cards.get(&task).is_some_and(|card| card.state() == TaskState::Queued) {
            log.run(Command::Set { task, fields: vec!["status=failed".into(), format!("reason={NOT_BEGUN}")] }).await?;
        }
        Ok(())
    }

    async fn give_up(&self, Message { send, task, .. }: &Message, problem: &str) -> Result<()> {
        let words = format!(
            "{send} did not reach the supervisor: {problem}. Once that is mended, send {task} a follow-up that says it again."
        );
        let receipt = Receipt::new(send.clone(), SendState::Dropped, *task).noting(&words);
        self.end_message(send, Note::new(kind::ERROR, send, *task, words).then(receipt)).await
    }

    async fn end_message(&self, send: &SendId, note: Note) -> Result<()> {
        let mut tx = self.host.store.begin().await?;
        tx.delete_document::<Message>(send.as_str()).await?;
        tx.put_document(&note).await?;
        Ok(tx.commit().await?)
    }
}

impl Programs {
    /// The ids of OpenClaw's agents.
    pub async fn openclaw_agents(&self) -> Result<Vec<String>> {
        let printed = self.openclaw(&["agents".into(), "list".into(), "--json".into()], START).await?;
        let listed: Vec<Value> = serde_json::from_str(&printed).ok().with_context(|| junk(&printed))?;
        Ok(listed.iter().filter_map(|agent| word(agent.get("id"))).collect())
    }

    async fn turn(&self, message: &Message) -> Result<Turn> {
        let mut file = tempfile::NamedTempFile::with_prefix_in("message-", self.host.layout.run_file(""))?;
        let again = if message.was_tried { format!("{}\n\n", briefs::AGAIN) } else { String::new() };
        write!(file, "{again}{}", message.text)?;
        let patience = self.settings.turn_timeout().duration();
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
            patience.as_secs().max(1).to_string(),
        ];
        let printed = self.openclaw(&arguments, patience + START.min(patience)).await?;
        let reply = serde_json::from_str(&printed).ok().and_then(|printed| payloads(&printed));
        Ok(reply.map_or_else(|| Turn::Unreadable(junk(&printed)), Turn::Replied))
    }

    async fn openclaw(&self, arguments: &[String], patience: Duration) -> Result<String> {
        let output = self.output("openclaw", self.settings.openclaw.as_deref(), arguments, patience).await?;
        let printed = String::from_utf8_lossy(&output.stdout).into_owned();
        if output.code == Some(0) {
            return Ok(printed);
        }
        // With --json its reason is on standard output, and what it writes to standard error can mislead.
        let said: Value = serde_json::from_str(&printed).unwrap_or_default();
        match word(said["error"].get("message")).or(payloads(&said)) {
            Some(reason) => bail!("openclaw failed: {}", text::shorten(&reason.replace('\n', " "), 500)),
            None => bail!(failure("openclaw", &output)),
        }
    }
}

fn payloads(printed: &Value) -> Option<String> {
    let texts = printed["result"]["payloads"].as_array()?.iter().filter_map(|payload| word(payload.get("text")));
    Some(texts.collect::<Vec<_>>().join("\n\n"))
}

fn junk(printed: &str) -> String {
    format!("openclaw printed {}, which is not the JSON that it should", text::quote(printed))
}
