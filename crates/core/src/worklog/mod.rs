//! A work log: the record of tasks and events that an outside supervisor works from, in the form that `host-task`
//! prints.
//!
//! Others write to it, so it is read leniently: a field may be missing, null, empty, a number or a string.

mod board;
mod options;
mod source;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::{
    board::{Board, BoardOptions, BoardQuestion, BoardTask, EntryEffects, Pane, UnlinkedRequest},
    options::options,
    source::{SourceLanguage, SourceLine, imitates},
};
use crate::TaskId;

/// A task's fields, or an entry's data.
pub type Fields = Map<String, Value>;

/// The kinds of entry that tieline writes or gives a meaning to.
pub mod kind {
    pub const TASK_REQUESTED: &str = "task_requested";
    pub const TASK_UPDATED: &str = "task_updated";
    pub const TASK_COMPLETED: &str = "task_completed";
    pub const QUESTION: &str = "question_required";
    pub const QUESTION_CLEARED: &str = "question_cleared";
    pub const ANSWER_PENDING: &str = "answer_pending";
    pub const ANSWER_DELIVERED: &str = "answer_delivered";
    pub const ANSWER_UNCONFIRMED: &str = "answer_unconfirmed";
    pub const ANSWER_FORWARDED: &str = "answer_forwarded";
    pub const HANDOFF: &str = "primary_handoff";
    pub const DELIVERED: &str = "primary_delivered";
    pub const CONTEXT: &str = "context_received";
    pub const LINKED: &str = "request_linked";
    pub const REPLY: &str = "supervisor_reply";
    pub const ERROR: &str = "supervisor_error";
    /// The user's words, for a team to act on.
    pub const REQUEST: &str = "dev_request";
    pub const FOLLOWUP: &str = "user_followup";
    pub const DECISION: &str = "user_decision";
    /// The user's words, as a record of what went to an OpenClaw agent. A team that also watches the log must not act
    /// on them.
    pub const SENT_REQUEST: &str = "dots_request";
    pub const SENT_FOLLOWUP: &str = "dots_followup";
}

/// A task's field that names its current question.
pub const CURRENT_QUESTION: &str = "pending_question_event";
/// How the dedupe key of every entry with an app's words starts.
pub const OWN_KEY_PREFIX: &str = "dots-";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkLogEntry {
    pub id: i64,
    /// Seconds, with a fraction.
    pub at: f64,
    pub kind: String,
    pub task: Option<String>,
    #[serde(default)]
    pub data: Value,
    pub dedupe: Option<String>,
}

/// Returns a value as text, unless it is unset.
pub fn word(value: Option<&Value>) -> Option<String> {
    match value? {
        Value::Null => None,
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        other => Some(other.to_string()),
    }
}

/// A log's time, to the microsecond, which a number of seconds keeps through any JSON reader.
pub fn time(seconds: f64) -> Timestamp {
    let micros = SignedDuration::from_micros((seconds * 1e6).round() as i64);
    Timestamp::UNIX_EPOCH.checked_add(micros).unwrap_or(Timestamp::UNIX_EPOCH)
}

impl WorkLogEntry {
    pub fn time(&self) -> Timestamp {
        time(self.at)
    }

    pub fn task(&self) -> Option<TaskId> {
        self.task.as_ref()?.parse().ok()
    }

    pub fn get(&self, field: &str) -> Option<String> {
        word(self.data.get(field))
    }

    pub fn has_key(&self, start: &str) -> bool {
        self.dedupe.as_ref().is_some_and(|key| key.starts_with(start))
    }
}
