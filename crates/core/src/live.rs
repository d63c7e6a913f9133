//! Live output: what a worker, a setup or a check is writing now. It is relayed to whoever watches, and never stored.
//!
//! A stream is one message, one thought or one command's output. Once it has ended, the task's history has an event for
//! it, which names the stream.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LiveKind {
    Message,
    Thought,
    #[serde(other)]
    Command,
}

/// What one stream has gained since a cursor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LivePiece {
    /// The same in each piece of one text, and in the update that has it whole.
    pub stream: String,
    pub kind: LiveKind,
    /// For a command: what it is.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub title: String,
    pub text: String,
    /// Whether some of the text is left out before this, because it came faster than it was read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skipped: bool,
    /// Whether the stream has no more text. That can be said more than once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ended: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LivePage {
    /// In the order in which the streams began.
    pub pieces: Vec<LivePiece>,
    /// The streams that are under way, whether or not they have anything new.
    pub open: Vec<String>,
    /// Asking again with this gives each later byte once.
    pub cursor: i64,
}
