//! What the host remembers of an outside supervisor, so that it can be killed at any moment and carry on.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{
    Answer, Question, Receipt, SendId, SendState, TaskId,
    worklog::{BoardOptions, BoardQuestion, BoardTask, UnlinkedRequest},
};
use tieline_store::host::StoredDocument;

/// Implements [`StoredDocument`] for each record, with its collection and the field that names it there.
macro_rules! stored_documents {
    ($($record:ident on $collection:literal $(by |$this:ident| $name:expr)?;)+) => {$(
        impl StoredDocument for $record {
            const COLLECTION: &str = $collection;
            $(fn name(&self) -> String {
                let $this = self;
                $name.to_string()
            })?
        }
    )+};
}

stored_documents! {
    LogPosition on "place";
    IdEpoch on "epoch";
    SupervisorHealth on "health";
    StoredBoardTask on "card" by |record| record.id;
    StoredQuestion on "question" by |record| record.question.id;
    StoredUnlinkedRequest on "waiting" by |record| record.0.request;
    LinkedRequest on "taken" by |record| record.request;
    SendAttempt on "attempt" by |record| record.send;
    PendingLogEntry on "note" by |record| record.key;
    OpenClawMessage on "message" by |record| record.send;
    PaneAnswer on "typing" by |record| record.send;
}

/// How far the log has been read.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LogPosition {
    pub cursor: i64,
    /// The time of the entry at the cursor. A log that was reset has another entry under that id, or none.
    pub at: Option<Timestamp>,
    pub reading: BoardOptions,
    #[serde(rename = "is_in_ledger")]
    pub is_in_host_store: bool,
    /// When the supervisor was set up, which tells one set-up from the next.
    pub since: Option<Timestamp>,
}

/// The event with which the machine's ids last started over.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct IdEpoch(pub i64);

/// What `supervisor status` reports.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SupervisorHealth {
    pub last_error: Option<SupervisorProblem>,
    /// How many entries have come of each kind that tieline does not know.
    pub unknown_kinds: BTreeMap<String, u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SupervisorProblem {
    pub at: Timestamp,
    pub text: String,
}

/// A task of the log's, as tieline last read it.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredBoardTask {
    pub id: TaskId,
    pub card: BoardTask,
}

/// A question that the hub was told of, open or not.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredQuestion {
    pub question: Question,
    pub answer: Option<Answer>,
}

/// A request that a team has yet to give a task id.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredUnlinkedRequest(pub UnlinkedRequest);

/// The task that a request became.
#[derive(Serialize, Deserialize)]
pub(super) struct LinkedRequest {
    pub request: SendId,
    pub task: TaskId,
}

/// A send that may or may not be in the log yet. The record is stored first, so that a second try writes the same
/// entry.
#[derive(Serialize, Deserialize)]
pub(super) struct SendAttempt {
    pub send: SendId,
    pub at: Timestamp,
    /// Where the log ended before the first try.
    pub since: i64,
    /// The answer as it was judged. The answer's own entry closes the question, so a second try cannot judge it again.
    pub accepted: Option<(BoardQuestion, Answer)>,
}

/// An entry that is still to be written, and the receipt that follows once it is.
#[derive(Serialize, Deserialize)]
pub(super) struct PendingLogEntry {
    pub key: String,
    pub kind: String,
    pub task: Option<TaskId>,
    pub text: String,
    pub receipt: Option<Receipt>,
}

/// A message that OpenClaw has yet to answer.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OpenClawMessage {
    pub send: SendId,
    pub task: TaskId,
    pub text: String,
    /// The state of the send's receipt once the agent has the message. `None` leaves the receipt as it is.
    pub then: Option<SendState>,
    /// Set before each try, because after a crash or a failure the agent may or may not have the message.
    pub was_tried: bool,
    pub failures: usize,
    pub not_before: Timestamp,
}

/// An answer on its way into a pane.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PaneAnswer {
    pub send: SendId,
    pub asked: BoardQuestion,
    pub answer: Answer,
    /// Set before the first key is typed. From then on the pane is only watched.
    pub typed: Option<Timestamp>,
    /// How the worker looked just before the last key. A change from this shows that the worker has moved on.
    pub before: Option<String>,
}

impl PendingLogEntry {
    pub fn new(kind: &str, about: impl std::fmt::Display, task: TaskId, text: impl Into<String>) -> Self {
        let key = format!("{}:{about}", kind.replace('_', "-"));
        Self { key, kind: kind.into(), task: Some(task), text: text.into(), receipt: None }
    }

    pub fn then(self, receipt: Receipt) -> Self {
        Self { receipt: Some(receipt), ..self }
    }
}
