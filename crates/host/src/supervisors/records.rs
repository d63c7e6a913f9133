//! What the host remembers of an outside supervisor, so that it can be killed at any moment and carry on.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{
    Answer, Question, Receipt, SendId, SendState, TaskId,
    worklog::{BoardOptions, BoardQuestion, BoardTask, UnlinkedRequest},
};
use tieline_store::host::StoredDocument;

macro_rules! kept {
    ($($record:ident on $shelf:literal $(by |$it:ident| $name:expr)?;)+) => {$(
        impl StoredDocument for $record {
            const COLLECTION: &str = $shelf;
            $(fn name(&self) -> String {
                let $it = self;
                $name.to_string()
            })?
        }
    )+};
}

kept! {
    Place on "place";
    Epoch on "epoch";
    Health on "health";
    Filed on "card" by |it| it.id;
    Posed on "question" by |it| it.question.id;
    Untaken on "waiting" by |it| it.0.request;
    Taken on "taken" by |it| it.request;
    Attempt on "attempt" by |it| it.send;
    Note on "note" by |it| it.key;
    Message on "message" by |it| it.send;
    Typing on "typing" by |it| it.send;
}

/// How far the log has been read.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Place {
    pub cursor: i64,
    /// The time of that entry. A log that was reset has another under its id, or none.
    pub at: Option<Timestamp>,
    pub reading: BoardOptions,
    pub is_in_ledger: bool,
    /// Which setting-up of the supervisor this is.
    pub since: Option<Timestamp>,
}

/// The event with which the machine's ids last started over.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Epoch(pub i64);

/// What `supervisor status` reports.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Health {
    pub last_error: Option<Problem>,
    /// How many entries of each kind that tieline gives no meaning to have come.
    pub unknown_kinds: BTreeMap<String, u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Problem {
    pub at: Timestamp,
    pub text: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Filed {
    pub id: TaskId,
    pub card: BoardTask,
}

/// A question that the hub was told of, open or not.
#[derive(Serialize, Deserialize)]
pub(super) struct Posed {
    pub question: Question,
    pub answer: Option<Answer>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Untaken(pub UnlinkedRequest);

/// The task that a request became.
#[derive(Serialize, Deserialize)]
pub(super) struct Taken {
    pub request: SendId,
    pub task: TaskId,
}

/// A send that may or may not be in the log yet. It is stored first, so that a second try writes the very same.
#[derive(Serialize, Deserialize)]
pub(super) struct Attempt {
    pub send: SendId,
    pub at: Timestamp,
    /// Where the log ended before the first try.
    pub since: i64,
    /// An answer as it was judged. Its own entry closes the question, so it cannot be judged again.
    pub accepted: Option<(BoardQuestion, Answer)>,
}

/// An entry that is still to be written, and the receipt that follows once it is.
#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    pub key: String,
    pub kind: String,
    pub task: Option<TaskId>,
    pub text: String,
    pub receipt: Option<Receipt>,
}

/// A message that OpenClaw has yet to answer.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Message {
    pub send: SendId,
    pub task: TaskId,
    pub text: String,
    /// What the send's receipt says once the agent has it. `None` leaves it as it is.
    pub then: Option<SendState>,
    /// Stored before each try: after a crash or a failure, the agent may or may not have it.
    pub was_tried: bool,
    pub failures: usize,
    pub not_before: Timestamp,
}

/// An answer on its way into a pane.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Typing {
    pub send: SendId,
    pub asked: BoardQuestion,
    pub answer: Answer,
    /// Stored before the first key. From then on the pane is only watched.
    pub typed: Option<Timestamp>,
    /// How the worker looked just before the last key, by which its moving on is known.
    pub before: Option<String>,
}

impl Note {
    pub fn new(kind: &str, about: impl std::fmt::Display, task: TaskId, text: impl Into<String>) -> Self {
        let key = format!("{}:{about}", kind.replace('_', "-"));
        Self { key, kind: kind.into(), task: Some(task), text: text.into(), receipt: None }
    }

    pub fn then(self, receipt: Receipt) -> Self {
        Self { receipt: Some(receipt), ..self }
    }
}
