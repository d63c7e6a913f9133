//! Sends: what flows down from an app to a machine, and how a repeat of one is recognised.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Priority, QuestionId, Refusal, Reply, SendId, Target, TaskId, json_as_text, limits};

/// What a send asks the machine to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Order {
    Request { text: String, repo: Option<String>, project: Option<String>, priority: Priority },
    Followup { task: Target, text: String },
    Answer { question: QuestionId, reply: Reply },
    Cancel { task: Target },
}

impl Order {
    pub fn kind(&self) -> &'static str {
        self.into()
    }

    pub fn new_id(&self, random: u64) -> SendId {
        SendId::new(self.kind().as_bytes()[0].into(), random)
    }

    /// Equal for two orders that say the same thing: the words, spacing and case aside, and where they are aimed.
    pub fn fingerprint(&self) -> String {
        let fold = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        let fold_some = |text: &Option<String>| text.as_deref().map(fold);
        let parts = match self {
            Self::Request { text, repo, project, .. } => serde_json::json!([fold(text), repo, fold_some(project)]),
            Self::Followup { task, text } => serde_json::json!([fold(text), task]),
            Self::Answer { question, reply } => {
                serde_json::json!([fold_some(&reply.text), question, fold_some(&reply.choice), reply.task])
            }
            Self::Cancel { task } => serde_json::json!([task]),
        };
        hex::encode(Sha256::digest(format!("{}{parts}", self.kind())))
    }

    /// Whether saying this again within minutes, with no key to go by, is taken as a retry.
    pub fn repeats_by_words(&self) -> bool {
        matches!(self, Self::Request { .. } | Self::Followup { .. })
    }

    /// Refuses what is empty or over a limit. The hub and the host both ask, since neither trusts the other's check.
    pub fn validate(&self) -> Result<(), Refusal> {
        let within = |name: &str, value: Option<&String>, max: usize| match value.map(|value| value.chars().count()) {
            Some(count) if count > max => Err(Refusal::invalid(format!(
                "`{name}` has {count} characters and the limit is {max}; shorten it, or put it in a file in the repo"
            ))),
            _ => Ok(()),
        };
        match self {
            Self::Request { text, .. } | Self::Followup { text, .. } if text.trim().is_empty() => {
                Err(Refusal::invalid("`text` is empty; say what should be done"))
            }
            Self::Request { text, repo, project, .. } => {
                within("text", Some(text), limits::TEXT_CHARS)?;
                within("repo", repo.as_ref(), limits::PATH_CHARS)?;
                within("project", project.as_ref(), limits::LABEL_CHARS)
            }
            Self::Followup { text, .. } => within("text", Some(text), limits::TEXT_CHARS),
            Self::Answer { reply, .. } => {
                within("text", reply.text.as_ref(), limits::TEXT_CHARS)?;
                within("choice", reply.choice.as_ref(), limits::LABEL_CHARS)
            }
            Self::Cancel { .. } => Ok(()),
        }
    }
}

/// An app's own id for one send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key(String);

json_as_text!(Key);

impl Key {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Key {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._:@/+=-".contains(&byte);
        if (1..=limits::KEY_CHARS).contains(&text.len()) && text.bytes().all(allowed) {
            return Ok(Self(text.into()));
        }
        Err(Refusal::invalid(format!("a key is 1 to {} letters, digits and . _ : @ / + = -", limits::KEY_CHARS)))
    }
}

/// Where a send stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SendState {
    // The hub has it and the machine has not confirmed.
    Queued,
    // The machine has it, and it needs nothing from a worker.
    Recorded,
    // A request that has its task.
    TakenUp,
    // In line for the worker.
    Pending,
    Delivered,
    // The task was cancelled before the worker got it.
    Dropped,
    Refused,
}

/// A machine's word on one send. A later receipt for the same send replaces the earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub send: SendId,
    pub state: SendState,
    pub task: Option<TaskId>,
    pub refusal: Option<Refusal>,
}

impl Receipt {
    pub fn new(send: SendId, state: SendState, task: TaskId) -> Self {
        Self { send, state, task: Some(task), refusal: None }
    }

    pub fn refused(send: SendId, refusal: Refusal) -> Self {
        Self { send, state: SendState::Refused, task: None, refusal: Some(refusal) }
    }
}
