//! A task and the states it moves through.

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    LandedIn, Name, PermissionMode, PullRequest, RaceComparison, Refusal, SendId, TaskId, Usage, json_as_text,
    lenient::{self, Fallback},
    text::quote,
};

/// What everyone may know about a task. Every event carries the latest one, so the hub needs no rules of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Task {
    pub id: TaskId,
    #[serde(deserialize_with = "lenient::or_fallback")]
    pub state: TaskState,
    /// The supervisor's own word for the state, for a task in its work log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<String>,
    /// The first line of the request.
    pub title: String,
    /// The request that made it. Null for a task that a supervisor made by itself.
    pub request: Option<SendId>,
    /// The repository's path on its machine.
    pub repo: String,
    pub project: String,
    #[serde(deserialize_with = "lenient::or_fallback")]
    pub priority: Priority,
    /// The coding agent, once one has been chosen.
    pub worker: Option<Name>,
    /// The model, the effort and the mode that were asked for, if any were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "lenient::or_none")]
    pub mode: Option<PermissionMode>,
    /// The branch or the commit that it was asked to start from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// The git branch that holds the work, once it exists.
    pub branch: Option<String>,
    /// The path that leads to its files on its machine, while it has a folder there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// What it last completed with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<CompletedWork>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// Whether it has a computer that is running now.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub desktop: bool,
    /// Set while it is queued because its model cannot be used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// Whether the user has stopped it. It is waiting then, and a follow-up carries on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
    /// All the tasks that race on its request, itself among them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub race: Vec<TaskId>,
    /// Set once the reviewer has compared the attempts of its race.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<RaceComparison>,
    /// The tasks that it was asked to come after.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<TaskId>,
    /// The earlier tasks of its chain that have yet to land, in order. Landing it lands their work first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub builds_on: Vec<TaskId>,
    /// What it waits for in its chain, worded to follow its id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    /// Whether that wait ends only when the user does something.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_stuck: bool,
    /// When it was taken out of review, if it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub discarded: Option<Timestamp>,
    #[schemars(with = "String")]
    pub created: Timestamp,
    #[schemars(with = "String")]
    pub updated: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pause {
    /// When the task goes on by itself.
    #[schemars(with = "String")]
    pub until: Timestamp,
    pub reason: String,
}

impl fmt::Display for Pause {
    /// The text is worded to follow the task's id.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "waits until {:.0}, because {}", self.until, self.reason)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CompletedWork {
    pub commit: String,
    /// How many files it changes.
    pub files: usize,
    /// The branch that it lands on.
    pub base: Option<String>,
    /// The branch or the pull request that has it. Null until it has landed.
    #[schemars(with = "Option<String>")]
    pub landed: Option<LandedIn>,
    /// Whether a landing, or the undoing of one, is under way.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_landing: bool,
    /// Why its last landing came to nothing, worded to follow the task's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landing_problem: Option<String>,
    /// Whether it started from commits of the upstream's that `base` lacks, so that landing brings those too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub brings_upstream: bool,
    /// The task's latest pull request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullRequest>,
}

impl CompletedWork {
    /// The branch that has the work. A pull request that has yet to be merged does not count.
    pub fn landed_on(&self) -> Option<&str> {
        match &self.landed {
            Some(LandedIn::Branch(branch)) => Some(branch),
            Some(LandedIn::PullRequest { .. }) | None => None,
        }
    }
}

impl Task {
    /// Returns a queued task of which nothing else is known yet.
    pub fn new(id: TaskId, title: String, created: Timestamp) -> Self {
        Self {
            id,
            state: TaskState::Queued,
            status: None,
            title,
            request: None,
            repo: String::new(),
            project: String::new(),
            priority: Priority::default(),
            worker: None,
            model: None,
            effort: None,
            mode: None,
            base: None,
            branch: None,
            folder: None,
            work: None,
            usage: None,
            desktop: false,
            pause: None,
            stopped: false,
            race: Vec::new(),
            comparison: None,
            after: Vec::new(),
            builds_on: Vec::new(),
            waiting: None,
            is_stuck: false,
            discarded: None,
            created,
            updated: created,
        }
    }

    /// Lists what was asked for besides the worker, as in "model opus".
    pub fn describe_choices(&self) -> Vec<String> {
        let mode = self.mode.map(|mode| mode.to_string());
        let after = (!self.after.is_empty()).then(|| TaskId::list(&self.after));
        let choices = [
            ("model", &self.model),
            ("effort", &self.effort),
            ("mode", &mode),
            ("from", &self.base),
            ("after", &after),
        ];
        choices.into_iter().filter_map(|(what, value)| Some(format!("{what} {}", value.as_ref()?))).collect()
    }

    /// Returns when the task was discarded, or landed on its branch.
    pub fn left_review_at(&self) -> Option<Timestamp> {
        self.discarded.or(self.landed_on().map(|_| self.updated))
    }

    /// Whether the task has completed with changes that have yet to land.
    pub fn awaits_review(&self) -> bool {
        let has_yet_to_land = |work: &CompletedWork| work.files > 0 && work.landed.is_none();
        self.state == TaskState::Completed
            && self.discarded.is_none()
            && self.work.as_ref().is_some_and(has_yet_to_land)
    }

    /// Returns why the task cannot go on without its owner. An open question is not counted here.
    pub fn attention(&self) -> Option<Attention> {
        match self.state {
            _ if self.discarded.is_some() => None,
            _ if self.stopped => Some(Attention::Stopped),
            TaskState::Failed => Some(Attention::Failed),
            TaskState::Completed if self.work.as_ref().is_some_and(|work| work.is_landing) => None,
            TaskState::Completed if self.mode == Some(PermissionMode::Plan) => Some(Attention::Plan),
            _ => self.awaits_review().then_some(Attention::Review),
        }
    }

    /// Returns the branch that has the task's work, unless the task has been reopened since.
    pub fn landed_on(&self) -> Option<&str> {
        self.work.as_ref().filter(|_| self.state == TaskState::Completed)?.landed_on()
    }

    pub fn stop_waiting(&mut self) {
        self.waiting = None;
        self.is_stuck = false;
    }

    /// Returns the first attempt of the task's race, or the task itself if it is in no race.
    pub fn first_attempt(&self) -> TaskId {
        self.race.first().copied().unwrap_or(self.id)
    }
}

/// What a task needs its owner for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Attention {
    Failed,
    Stopped,
    /// The worker has made a plan, and waits to be told to go ahead.
    Plan,
    Review,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TaskState {
    Queued,
    Running,
    Waiting,
    Checking,
    Completed,
    Failed,
    Cancelled,
}

/// A task in a state from a newer version has not ended, as far as this version can tell.
impl Fallback for TaskState {
    const FALLBACK: Self = Self::Running;
}

/// What can happen to a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum TaskTransition {
    /// A follow-up or an answer arrived for the worker.
    Wake,
    /// The worker has a slot and something to do.
    Start,
    /// The worker needs an answer.
    Wait,
    /// The worker ended its turn with nothing open.
    Claim,
    /// The user wants a task that has ended checked as it now is.
    Recheck,
    /// The check passed, or there is none.
    Pass,
    /// The host stopped under a running worker.
    Interrupt,
    /// The user has ended the turn, or the check.
    Stop,
    Fail,
    Cancel,
}

impl TaskState {
    pub fn is_open(self) -> bool {
        !matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }

    /// Returns the state after a transition. This only decides: the caller stores the new state and its event in one
    /// transaction. `None` means out of order.
    pub fn after(self, step: TaskTransition) -> Option<Self> {
        Some(match (self, step) {
            (Self::Running | Self::Checking, TaskTransition::Wake) => self,
            (_, TaskTransition::Wake) => Self::Queued,
            (_, TaskTransition::Recheck) => return (!self.is_open()).then_some(Self::Checking),
            _ if !self.is_open() => return None,
            (_, TaskTransition::Start) => Self::Running,
            (Self::Checking, TaskTransition::Wait | TaskTransition::Claim) => return None,
            (_, TaskTransition::Wait | TaskTransition::Stop) => Self::Waiting,
            (_, TaskTransition::Claim) => Self::Checking,
            (Self::Checking, TaskTransition::Pass) => Self::Completed,
            (_, TaskTransition::Pass) => return None,
            (Self::Running, TaskTransition::Interrupt) => Self::Queued,
            (_, TaskTransition::Interrupt) => self,
            (_, TaskTransition::Fail) => Self::Failed,
            (_, TaskTransition::Cancel) => Self::Cancelled,
        })
    }
}

/// Decides which queued task gets the next free worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Priority {
    Low,
    #[default]
    Normal,
    High,
    Urgent,
}

json_as_text!(Priority);

impl Fallback for Priority {
    const FALLBACK: Self = Self::Normal;
}

impl FromStr for Priority {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        match text.trim().to_ascii_lowercase().as_str() {
            "low" | "p3" => Ok(Self::Low),
            "normal" | "medium" | "p2" => Ok(Self::Normal),
            "high" | "p1" => Ok(Self::High),
            "urgent" | "p0" => Ok(Self::Urgent),
            _ => Err(Refusal::invalid(format!("{} is not a priority", quote(text)))
                .with_advice("use low, normal, high or urgent")),
        }
    }
}
