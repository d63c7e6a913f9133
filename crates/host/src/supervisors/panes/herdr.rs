//! Panes in Herdr, which knows whether each agent is blocked.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tieline_core::{
    QuestionSource, TaskId, text,
    worklog::{Pane, kind},
};

use super::PaneKey;
use crate::supervisors::{
    OutsideSupervisor, POLL_INTERVAL, SupervisorAccess, SupervisorPrograms,
    worklog::{EmitArguments, WorkLogCommand},
};

const BLOCKED: &str = "blocked";
/// The end of a screen, where its prompt is.
const PROMPT_BYTES: usize = 3000;

#[derive(Deserialize)]
struct HerdrAgent {
    pane_id: String,
    name: Option<String>,
    agent_status: String,
    focused: bool,
    #[serde(default)]
    state_change_seq: u64,
    #[serde(default)]
    terminal_id: String,
}

async fn list_agents(programs: &SupervisorPrograms) -> Result<Vec<HerdrAgent>> {
    let printed = programs.herdr(&["agent", "list"]).await?;
    let listed =
        serde_json::from_str::<serde_json::Value>(&printed).and_then(|all| Vec::deserialize(&all["result"]["agents"]));
    listed.ok().with_context(|| format!("herdr printed {}, which is not its list of agents", text::quote(&printed)))
}

async fn agent_in_pane(programs: &SupervisorPrograms, pane: &Pane) -> Result<HerdrAgent> {
    let Pane { id, worker, .. } = pane;
    let agent = list_agents(programs).await?.into_iter().find(|agent| agent.pane_id == *id);
    agent
        .filter(|agent| agent.name.as_ref() == Some(worker))
        .with_context(|| format!("{worker} is no longer in the pane {id}"))
}

/// Returns the worker's count of changes, or why its pane must not be typed into.
pub(super) async fn check(programs: &SupervisorPrograms, pane: &Pane) -> Result<String> {
    let agent = agent_in_pane(programs, pane).await?;
    let Pane { id, worker, seq } = pane;
    ensure!(!agent.focused, "the pane {id} is focused on the machine");
    ensure!(agent.agent_status == BLOCKED, "{worker} is {}, and not at a prompt", agent.agent_status);
    ensure!(seq.is_none_or(|seq| seq == agent.state_change_seq), "{worker} is at another prompt");
    Ok(agent.state_change_seq.to_string())
}

pub(super) async fn write(programs: &SupervisorPrograms, pane: &Pane, line: &str) -> Result<()> {
    // Herdr takes `--session` and `--remote` as its own options wherever they stand, so dashes in front go by
    // themselves.
    let (dashes, rest) = line.split_at(line.len() - line.trim_start_matches('-').len());
    for part in [dashes, rest].into_iter().filter(|part| !part.is_empty()) {
        programs.herdr(&["pane", "send-text", &pane.id, part]).await?;
    }
    Ok(())
}

pub(super) async fn press(programs: &SupervisorPrograms, pane: &Pane, key: PaneKey) -> Result<()> {
    programs
        .herdr(&["pane", "send-keys", &pane.id, if key == PaneKey::Enter { "enter" } else { "esc" }])
        .await
        .map(drop)
}

/// Describes how the worker has moved on, if it has. The count of changes is compared as well as the state, since a
/// worker can be at its next prompt before anyone has looked.
pub(super) async fn progress_since(programs: &SupervisorPrograms, pane: &Pane, before: &str) -> Result<Option<String>> {
    let HerdrAgent { agent_status, state_change_seq, .. } = agent_in_pane(programs, pane).await?;
    let has_moved = agent_status != "unknown" && (agent_status != BLOCKED || state_change_seq.to_string() != before);
    Ok(has_moved.then(|| format!("{BLOCKED} → {agent_status}")))
}

/// Turns blocked workers into questions, for a log that is tieline's own. `host-task` has a watcher of its own.
#[derive(Default)]
pub(in crate::supervisors) struct HerdrWatcher {
    /// The prompts that have been seen, by the key of each prompt's question.
    seen: HashSet<String>,
    due: Option<tokio::time::Instant>,
}

impl OutsideSupervisor {
    pub(in crate::supervisors) async fn watch_herdr(&mut self, access: &SupervisorAccess) -> Result<()> {
        let settings = &access.programs.settings;
        let now = tokio::time::Instant::now();
        let has_work = self.mirror.board.tasks_by_id.values().any(|card| card.state().is_open());
        if settings.herdr.is_none() || settings.host_task.is_some() || settings.reading().is_ledger || !has_work {
            return Ok(());
        }
        if self.watcher.due.is_none_or(|due| due <= now) {
            self.watcher.due = Some(now + POLL_INTERVAL);
            // No send is held up because Herdr is down.
            if let Err(error) = self.sync_herdr_questions(access).await {
                self.record_problem(&format!("{error:#}")).await;
            }
        }
        self.wake_in(self.watcher.due.map_or(POLL_INTERVAL, |due| due - now));
        Ok(())
    }

    async fn sync_herdr_questions(&mut self, access: &SupervisorAccess) -> Result<()> {
        let agents = list_agents(&access.programs).await?;
        let mut seen = HashSet::new();
        for (&id, card) in self.mirror.board.tasks_by_id.iter().filter(|(_, card)| card.state().is_open()) {
            let works_on_task = |agent: &&HerdrAgent| {
                agent.name.as_ref().is_some_and(|name| name.starts_with("t-") && name.parse::<TaskId>() == Ok(id))
            };
            let asked = card.asked.as_ref().filter(|asked| asked.question.source == Some(QuestionSource::Herdr));
            let noted = asked.and_then(|asked| Some((asked.question.id, asked.pane.as_ref()?.seq)));
            let emit = |kind: &str, text, key| EmitArguments {
                kind: kind.into(),
                text,
                task: Some(id),
                dedupe: Some(key),
                ..EmitArguments::default()
            };
            match (agents.iter().find(works_on_task).filter(|agent| agent.agent_status == BLOCKED), noted) {
                (Some(agent), noted) => {
                    let key = format!("herdr:{}:{}:{}", agent.pane_id, agent.terminal_id, agent.state_change_seq);
                    // A question with no count is a question that the worker wrote for this prompt itself.
                    if !self.watcher.seen.contains(&key) && noted.is_none_or(|(_, seq)| seq.is_some()) {
                        let screen =
                            access.programs.herdr(&["pane", "read", &agent.pane_id, "--source", "visible"]).await?;
                        let pane = Some(agent.pane_id.clone());
                        let seq = Some(agent.state_change_seq);
                        let question_entry =
                            emit(kind::QUESTION, text::tail(screen.trim(), PROMPT_BYTES).into(), key.clone());
                        access
                            .log
                            .add(WorkLogCommand::Emit(EmitArguments {
                                pane,
                                agent: agent.name.clone(),
                                seq,
                                ..question_entry
                            }))
                            .await?;
                    }
                    seen.insert(key);
                }
                (None, Some((question, Some(_)))) => {
                    let words = format!("The worker is no longer at the prompt of question {question}.");
                    access
                        .log
                        .add(WorkLogCommand::Emit(emit(
                            kind::QUESTION_CLEARED,
                            words,
                            format!("question-cleared:{question}"),
                        )))
                        .await?;
                }
                (None, _) => {}
            }
        }
        self.watcher.seen = seen;
        Ok(())
    }
}
