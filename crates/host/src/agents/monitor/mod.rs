//! Decides when a turn is over, and whether it went well.
//!
//! An agent's `end_turn` says neither. It also follows an error of the model, and it comes while a command that the
//! worker is waiting for still runs. And some agents never end a turn whose model keeps refusing. The monitor does no
//! I/O, and its caller keeps the time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
    time::Duration,
};

use agent_client_protocol::v1::schema::StopReason;
use jiff::{Timestamp, ZonedDateTime};
use regex::Regex;
use tieline_core::text;
use tokio::time::Instant;

use super::{
    model_error::{ModelError, ModelErrorCause},
    quirks::{AgentFamily, AgentSignal},
};

/// An agent is left to retry its model until this many calls in a row have failed.
const RETRIES: u32 = 3;
/// An agent is also stopped when it would sleep for longer than this, since a paused task holds no worker.
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(20);
/// How long a background command may run after the turn, before the worker is asked whether it is waiting for it. The
/// time doubles whenever the worker says that it is waiting.
const BACKGROUND_COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an agent that wakes by itself may take to do so.
const WAKE_TIMEOUT: Duration = Duration::from_secs(2);
const LAST_MESSAGE_BYTES: usize = 4000;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TurnEnd {
    /// The agent ended its turn, for the reason that it gives.
    Stopped(StopReason),
    /// The model could not be used. The agent may still be in its turn.
    ModelFailed(ModelError),
    /// The model's last reply was empty. `again` is true if the turn before ended so too.
    Silent { again: bool },
    /// These commands still run, and the worker may or may not be waiting for them.
    CommandsRunning(Vec<String>),
    /// The commands that outlasted the turn have ended, and the worker has yet to hear.
    CommandsEnded,
}

#[derive(Debug, PartialEq)]
pub(crate) enum TurnStatus {
    /// The caller asks again after the next signal, or at this time.
    UnderWay(Option<Instant>),
    Over(TurnEnd),
}

/// Follows one agent's process through all its turns.
pub(crate) struct TurnMonitor {
    family: AgentFamily,
    /// The commands that run in the background, by id.
    commands: BTreeMap<String, String>,
    /// The commands that the worker was asked about at the end of the last turn.
    asked_about: BTreeSet<String>,
    /// How many times in a row the worker has been asked.
    times_asked: u32,
    /// The commands that the worker is not waiting for, such as a dev server.
    released: BTreeSet<String>,
    was_silent: bool,
    turn: TurnState,
}

#[derive(Default)]
struct TurnState {
    /// What the worker has said since its last tool call.
    last_message: String,
    has_called_a_tool: bool,
    /// The calls to the model that have failed since the last one that did not.
    failed_calls: u32,
    /// The last failed call's error, and when to stop waiting for the agent's next try.
    retry: Option<(ModelError, Instant)>,
    is_failing: bool,
    usage_limit_ends: Option<Timestamp>,
    is_busy: bool,
    /// When a background command last began or ended, or the agent last woke or rested after one.
    background_changed: Option<Instant>,
    /// The response to the prompt, and when it came.
    stopped: Option<(StopReason, Instant)>,
    had_commands_at_stop: bool,
}

impl TurnMonitor {
    pub fn new(family: AgentFamily) -> Self {
        Self {
            family,
            commands: BTreeMap::new(),
            asked_about: BTreeSet::new(),
            times_asked: 0,
            released: BTreeSet::new(),
            was_silent: false,
            turn: TurnState::default(),
        }
    }

    pub fn start_turn(&mut self) {
        self.turn = TurnState::default();
    }

    /// Whether the model did some work in this turn, however it ended.
    pub fn has_made_progress(&self) -> bool {
        self.turn.has_called_a_tool
    }

    pub fn record(&mut self, signal: AgentSignal, now: Instant) {
        let turn = &mut self.turn;
        if matches!(signal, AgentSignal::Said(_) | AgentSignal::Thought | AgentSignal::CalledTool) {
            turn.failed_calls = 0;
            turn.retry = None;
        }
        match signal {
            AgentSignal::Said(words) => {
                turn.last_message += text::head(&words, LAST_MESSAGE_BYTES.saturating_sub(turn.last_message.len()));
            }
            AgentSignal::Thought => {}
            AgentSignal::CalledTool => {
                turn.last_message.clear();
                turn.has_called_a_tool = true;
            }
            AgentSignal::Retrying { model_error, .. }
                if matches!(model_error.cause, ModelErrorCause::Other | ModelErrorCause::ContextFull) =>
            {
                turn.last_message.clear();
            }
            AgentSignal::Retrying { model_error, delay } => {
                turn.failed_calls += 1;
                turn.retry = match delay {
                    Some(delay) if delay > LONGEST_RETRY_DELAY => {
                        let until = Timestamp::now().checked_add(delay).ok();
                        Some((ModelError { until, ..model_error }, now))
                    }
                    _ if turn.failed_calls >= RETRIES => Some((model_error, now)),
                    // The agent will report it if the next try fails too.
                    Some(_) => None,
                    None => Some((model_error, now + LONGEST_RETRY_DELAY)),
                };
            }
            AgentSignal::Failing => {
                turn.is_failing = true;
                if self.family != AgentFamily::Claude {
                    turn.last_message.clear();
                }
            }
            AgentSignal::UsageLimitEnds(time) => turn.usage_limit_ends = Some(time),
            AgentSignal::BackgroundCommands(commands) => {
                self.commands = commands;
                turn.background_changed = Some(now);
            }
            AgentSignal::CommandStarted { id, title } => drop(self.commands.insert(id, title)),
            AgentSignal::CommandEnded { id } => {
                self.commands.remove(&id);
                if self.family.wakes_by_itself() {
                    turn.background_changed = Some(now);
                }
            }
            AgentSignal::Busy(is_busy) => {
                turn.is_busy = is_busy;
                turn.background_changed = turn.background_changed.map(|_| now);
            }
        }
    }

    /// Records the response to the prompt.
    pub fn record_stop(&mut self, reason: StopReason, now: Instant) {
        let asked_about = std::mem::take(&mut self.asked_about);
        if asked_about.is_empty() || !says_it_is_waiting(&self.turn.last_message) {
            self.released.extend(asked_about);
            self.times_asked = 0;
        }
        self.turn.retry = None;
        self.turn.had_commands_at_stop = self.awaited_commands().count() > 0;
        self.turn.stopped = Some((reason, now));
    }

    /// Classifies an error of the model, given all else that was recorded in this turn.
    pub fn model_error(&self, words: &str, details: &str) -> ModelError {
        let model_error = ModelError::read(words, details, &ZonedDateTime::now());
        let limit_ends = self.turn.usage_limit_ends.filter(|_| model_error.cause == ModelErrorCause::UsageLimit);
        ModelError { until: limit_ends.or(model_error.until), ..model_error }
    }

    /// Says whether the turn is over. `is_claim` is false if the task goes on after this turn anyway, as with a
    /// question open or a follow-up waiting.
    pub fn status(&mut self, now: Instant, is_claim: bool) -> TurnStatus {
        match &self.turn.retry {
            Some((model_error, deadline)) if *deadline <= now => {
                return TurnStatus::Over(TurnEnd::ModelFailed(model_error.clone()));
            }
            Some((_, deadline)) => return TurnStatus::UnderWay(Some(*deadline)),
            None => {}
        }
        let Some((reason, stopped_at)) = self.turn.stopped else { return TurnStatus::UnderWay(None) };
        if self.turn.is_failing {
            return TurnStatus::Over(TurnEnd::ModelFailed(self.model_error(&self.turn.last_message, "")));
        }
        if reason == StopReason::MaxTokens && self.family == AgentFamily::Gemini {
            return TurnStatus::Over(TurnEnd::ModelFailed(self.model_error("The context window is full", "")));
        }
        if reason != StopReason::EndTurn || !is_claim {
            return TurnStatus::Over(TurnEnd::Stopped(reason));
        }
        if let Some(status) = self.background_status(stopped_at, now) {
            return status;
        }
        let is_silent = self.family.fails_silently() && self.turn.last_message.trim().is_empty();
        let again = std::mem::replace(&mut self.was_silent, is_silent);
        TurnStatus::Over(if is_silent { TurnEnd::Silent { again } } else { TurnEnd::Stopped(reason) })
    }

    /// Returns `None` once no background command keeps the turn from being a claim.
    fn background_status(&mut self, stopped_at: Instant, now: Instant) -> Option<TurnStatus> {
        let may_wake = self.family.wakes_by_itself() && self.turn.background_changed.is_some();
        if may_wake && self.turn.is_busy {
            return Some(TurnStatus::UnderWay(None));
        }
        let quiet_since = self.turn.background_changed.map_or(stopped_at, |changed| changed.max(stopped_at));
        let (ids, titles): (BTreeSet<_>, Vec<_>) =
            self.awaited_commands().map(|(id, title)| (id.clone(), title.clone())).unzip();
        if !ids.is_empty() {
            let deadline = quiet_since + BACKGROUND_COMMAND_TIMEOUT * 2u32.pow(self.times_asked.min(16));
            if now < deadline {
                return Some(TurnStatus::UnderWay(Some(deadline)));
            }
            self.asked_about = ids;
            self.times_asked += 1;
            return Some(TurnStatus::Over(TurnEnd::CommandsRunning(titles)));
        }
        if self.family.wakes_by_itself() {
            let deadline = quiet_since + WAKE_TIMEOUT;
            return (may_wake && now < deadline).then_some(TurnStatus::UnderWay(Some(deadline)));
        }
        self.turn.had_commands_at_stop.then_some(TurnStatus::Over(TurnEnd::CommandsEnded))
    }

    fn awaited_commands(&self) -> impl Iterator<Item = (&String, &String)> {
        self.commands.iter().filter(|(id, _)| !self.released.contains(*id))
    }
}

/// The worker is asked to reply "waiting", and may put it in its own words.
fn says_it_is_waiting(message: &str) -> bool {
    static WAITING: LazyLock<Regex> = LazyLock::new(|| {
        let source = r"(?i)\bwaiting\b|(will|'ll) (wait|go on|carry on|continue|resume)";
        Regex::new(source).expect("the pattern is valid")
    });
    // A long message is a summary, which can use those words for anything.
    message.len() < 300 && WAITING.is_match(message) && !message.to_lowercase().contains("not waiting")
}

#[cfg(test)]
mod tests;
