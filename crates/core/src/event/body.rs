//! What an event says.

use serde::{Deserialize, Serialize};

use super::{EventKind, ToolCall};
use crate::{Attachment, Evidence, LandingOutcome};

/// The data of one event. A variant or a field that has been released is never renamed, because events are stored as JSON.
///
/// The `text` of a step, a progress report, a notice or a discard is tieline's own, and is worded to follow the task's id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum EventBody {
    Requested {
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        files: Vec<Attachment>,
    },
    Followup {
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        files: Vec<Attachment>,
    },
    /// A question was asked. The question itself is in the event's `question`.
    Question,
    Answered {
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        files: Vec<Attachment>,
    },
    /// A question was closed without an answer.
    Withdrawn {
        reason: String,
    },
    /// An inbound hook said something about the task.
    Context {
        hook: String,
        said: String,
    },

    /// What a forge said about the task's pull request, as it went to the worker.
    PullRequestFeedback {
        said: String,
    },
    /// The worker's own words.
    Message {
        text: String,
        /// The live stream that had it while it was being written.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stream: Option<String>,
    },
    Thought {
        text: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stream: Option<String>,
    },
    /// A tool call began or ended. A call that ends after it was reported has a second event with the same id.
    Tool {
        call: ToolCall,
    },
    /// The worker's whole plan, which replaces the plan before it.
    Plan {
        steps: Vec<PlanStep>,
    },
    Attached {
        attachment: Attachment,
    },

    Step {
        text: String,
    },
    Progress {
        text: String,
    },
    Notice {
        text: String,
        /// Whether the task goes no further until its owner acts.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        needs_owner: bool,
    },
    /// The work did not pass, and went back to the worker.
    Check {
        /// What went wrong, as a whole sentence.
        problem: String,
        /// `None` in an event from 0.1.0, where `problem` says it all.
        retry: Option<CheckRetry>,
        detail: String,
        evidence: Option<Box<Evidence>>,
    },

    Completed {
        /// The worker's last message.
        summary: String,
        caveat: Option<CompletionCaveat>,
        evidence: Option<Box<Evidence>>,
    },
    Failed {
        reason: String,
        evidence: Option<Box<Evidence>>,
    },
    Cancelled,
    /// A landing ended, whether or not the work is now on a branch.
    Landing {
        outcome: LandingOutcome,
    },
    Discarded {
        text: String,
    },

    SupervisorEntry(SupervisorEntry),
    /// The machine's task and question ids start over.
    Reset,
    /// Says nothing of its own, and only carries a task, a question or a receipt to the hub.
    Sync,
    /// An event from another version, of which this version knows only the kind and the words.
    Unknown {
        shown_as: EventKind,
        text: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanStep {
    pub text: String,
    pub status: PlanStepStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanStepStatus {
    Completed,
    InProgress,
    #[serde(other)]
    Pending,
}

/// How many times the work has gone back to the worker, and how many times it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckRetry {
    pub number: u32,
    pub limit: u32,
}

/// Why a completion is less than work that passed the owner's check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum CompletionCaveat {
    #[strum(to_string = "(unchecked)")]
    Unchecked,
    #[strum(to_string = "(no files changed)")]
    NoFilesChanged,
}

/// An entry of an outside supervisor's work log, or a word from tieline about that log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SupervisorEntry {
    /// The nearest of tieline's own kinds.
    pub shown_as: EventKind,
    pub text: String,
    #[serde(rename = "logged")]
    pub reference: WorkLogReference,
}

/// What a work log itself calls one of its entries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkLogReference {
    /// The log's own id for the entry, which is the id that people see. It is 0 for a word about the log itself.
    pub id: i64,
    pub kind: String,
    /// Whether the log was a team's ledger.
    pub is_ledger: bool,
    /// For a completion, what the supervisor wrote besides its evidence.
    pub result: Option<String>,
    pub pr: Option<String>,
}

impl EventBody {
    pub fn step(text: impl Into<String>) -> Self {
        Self::Step { text: text.into() }
    }

    pub fn progress(text: impl Into<String>) -> Self {
        Self::Progress { text: text.into() }
    }

    pub fn notice(text: impl Into<String>) -> Self {
        Self::Notice { text: text.into(), needs_owner: false }
    }

    /// A notice of which the owner is notified, since the task waits for them although it has asked nothing.
    pub fn notice_for_owner(text: impl Into<String>) -> Self {
        Self::Notice { text: text.into(), needs_owner: true }
    }

    pub fn failed(reason: impl Into<String>, evidence: Option<Evidence>) -> Self {
        Self::Failed { reason: reason.into(), evidence: evidence.map(Box::new) }
    }

    /// A notice about a work log, which the log's own readers see under `log_kind`.
    pub fn work_log_notice(log_kind: &str, text: String) -> Self {
        let reference = WorkLogReference { kind: log_kind.into(), ..WorkLogReference::default() };
        Self::SupervisorEntry(SupervisorEntry { shown_as: EventKind::Notice, text, reference })
    }

    pub fn kind(&self) -> EventKind {
        match self {
            Self::Requested { .. } => EventKind::Requested,
            Self::Followup { .. } => EventKind::Followup,
            Self::Question => EventKind::Question,
            Self::Answered { .. } => EventKind::Answered,
            Self::Withdrawn { .. } => EventKind::Withdrawn,
            Self::Context { .. } | Self::PullRequestFeedback { .. } => EventKind::Context,
            Self::Message { .. } => EventKind::Message,
            Self::Thought { .. } => EventKind::Thought,
            Self::Tool { .. } => EventKind::Tool,
            Self::Plan { .. } => EventKind::Plan,
            Self::Attached { .. } => EventKind::Attached,
            Self::Step { .. } => EventKind::Step,
            Self::Progress { .. } => EventKind::Progress,
            Self::Notice { .. } => EventKind::Notice,
            Self::Check { .. } => EventKind::Check,
            Self::Completed { .. } => EventKind::Completed,
            Self::Failed { .. } => EventKind::Failed,
            Self::Cancelled => EventKind::Cancelled,
            Self::Landing { outcome } if outcome.has_delivered_the_work() => EventKind::Landed,
            Self::Landing { .. } => EventKind::Notice,
            Self::Discarded { .. } => EventKind::Discarded,
            Self::Reset => EventKind::Reset,
            Self::Sync => EventKind::Sync,
            Self::SupervisorEntry(SupervisorEntry { shown_as, .. }) | Self::Unknown { shown_as, .. } => *shown_as,
        }
    }
}
