//! Sends: what flows down from an app to a machine, and how a repeat of one is recognised.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    Attachment, Name, Priority, QuestionId, Refusal, Reply, SendId, TaskId, TaskOrRequest, WorkerChoices, json_as_text,
    lenient::{self, Fallback},
    limits,
    link::{self, HostCapability},
};

/// What a send asks the machine to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::EnumDiscriminants)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[strum_discriminants(name(SendKind), derive(strum::Display), strum(serialize_all = "snake_case"))]
pub enum Order {
    Request {
        text: String,
        repo: Option<String>,
        project: Option<String>,
        priority: Priority,
        /// How many workers race on it, if more than one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        attempts: Option<u8>,
        /// The choices of each attempt in turn. A single entry holds for all of them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        choices: Vec<WorkerChoices>,
        /// The branch, commit or pull request to start from, as the user named it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        base: Option<String>,
        /// The tasks to wait for, and to start from the work of.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        after: Vec<TaskOrRequest>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        files: Vec<Attachment>,
    },
    Followup {
        task: TaskOrRequest,
        text: String,
        #[serde(default, skip_serializing_if = "WorkerChoices::is_empty")]
        choices: WorkerChoices,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        files: Vec<Attachment>,
    },
    Answer {
        question: QuestionId,
        reply: Reply,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        files: Vec<Attachment>,
    },
    Cancel {
        task: TaskOrRequest,
    },
    /// Ends the worker's turn, and keeps the task open for the next follow-up.
    Stop {
        task: TaskOrRequest,
    },
    /// Asks the owner to land a task.
    Land {
        task: TaskId,
        pull_request: bool,
    },
    /// Checks a task again, with what the owner has changed in it.
    Check {
        task: TaskId,
    },
    /// Takes a task out of review, or with `undo` brings it back.
    Discard {
        task: TaskId,
        undo: bool,
    },
    /// What an inbound hook said about a task. It is data: nobody's request, answer or approval.
    Context {
        task: TaskId,
        hook: Name,
        text: String,
    },
    /// An order from a newer hub, which is refused so that the sends behind it go on.
    #[serde(other)]
    Unknown,
}

impl Fallback for Order {
    const FALLBACK: Self = Self::Unknown;
}

impl SendKind {
    /// The start of the id of a send of this kind. Only a request is told by its id; the rest are for people to read.
    pub(crate) fn id_prefix(self) -> &'static str {
        match self {
            Self::Request => "hr_",
            Self::Followup => "hf_",
            Self::Answer => "ha_",
            Self::Cancel | Self::Stop | Self::Check | Self::Context => "hc_",
            Self::Land => "hl_",
            Self::Discard => "hd_",
            Self::Unknown => "hu_",
        }
    }
}

/// Who a send is from, as the hub vouches for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sender {
    /// The app's name for itself, or else its token's.
    pub name: String,
    /// Whether the send may only become an entry in a work ledger.
    pub ledger_only: bool,
    /// The machine's last event when the hub took the send, which says what the ids in it meant.
    pub seen: i64,
    /// The id of the HTTP request that brought the send, for the logs.
    pub request_id: Option<String>,
}

impl Order {
    /// Whether the order names a task or a question by a number, which a machine can come to use again.
    pub fn names_a_number(&self) -> bool {
        match self {
            Self::Request { after, .. } => after.iter().any(|earlier| earlier.task().is_some()),
            Self::Unknown => false,
            Self::Followup { task, .. } | Self::Cancel { task } | Self::Stop { task } => task.task().is_some(),
            Self::Answer { .. }
            | Self::Land { .. }
            | Self::Check { .. }
            | Self::Discard { .. }
            | Self::Context { .. } => true,
        }
    }

    /// Returns what a host must be able to do, or it would refuse this order or ignore a part of it.
    pub fn required_capability(&self) -> Option<HostCapability> {
        match self {
            _ if !self.after().is_empty() => Some(HostCapability::Chains),
            _ if !self.files().is_empty() => Some(HostCapability::Files),
            _ if self.has_choices() => Some(HostCapability::Choices),
            Self::Check { .. } => Some(HostCapability::CheckAgain),
            Self::Discard { .. } => Some(HostCapability::Discard),
            Self::Stop { .. } => Some(HostCapability::Stop),
            Self::Request { .. }
            | Self::Followup { .. }
            | Self::Answer { .. }
            | Self::Cancel { .. }
            | Self::Land { .. }
            | Self::Context { .. }
            | Self::Unknown => None,
        }
    }

    /// Whether the order chooses a worker, a model, an effort, a mode or a base.
    pub fn has_choices(&self) -> bool {
        let has_base = matches!(self, Self::Request { base: Some(_), .. });
        has_base || self.choices().iter().any(|choices| !choices.is_empty())
    }

    /// The files that come with the order. Their bytes go down the link just ahead of it.
    pub fn files(&self) -> &[Attachment] {
        match self {
            Self::Request { files, .. } | Self::Followup { files, .. } | Self::Answer { files, .. } => files,
            _ => &[],
        }
    }

    pub fn after(&self) -> &[TaskOrRequest] {
        if let Self::Request { after, .. } = self { after } else { &[] }
    }

    fn choices(&self) -> &[WorkerChoices] {
        match self {
            Self::Request { choices, .. } => choices,
            Self::Followup { choices, .. } => std::slice::from_ref(choices),
            _ => &[],
        }
    }

    pub fn kind(&self) -> SendKind {
        self.into()
    }

    pub fn new_id(&self, random: u64) -> SendId {
        SendId::new(self.kind().id_prefix(), random)
    }

    /// Returns a digest that is equal for two orders that say the same thing: the words, spacing and case aside, and
    /// where they are aimed.
    pub fn fingerprint(&self) -> String {
        let normalize = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        let normalize_optional = |text: &Option<String>| text.as_deref().map(normalize);
        let parts = match self {
            Self::Request { text, repo, project, attempts, .. } => {
                serde_json::json!([normalize(text), repo, normalize_optional(project), attempts])
            }
            Self::Followup { task, text, .. } => serde_json::json!([normalize(text), task]),
            Self::Answer { question, reply, .. } => {
                serde_json::json!([
                    normalize_optional(&reply.text),
                    question,
                    normalize_optional(&reply.choice),
                    reply.task
                ])
            }
            Self::Cancel { task } | Self::Stop { task } => serde_json::json!([task]),
            Self::Context { task, hook, text } => serde_json::json!([task, hook, text]),
            Self::Land { task, pull_request } => serde_json::json!([task, pull_request]),
            Self::Check { task } => serde_json::json!([task]),
            Self::Discard { task, undo } => serde_json::json!([task, undo]),
            Self::Unknown => serde_json::Value::Null,
        };
        let mut whole = format!("{}{parts}", self.kind());
        if self.has_choices() {
            let base = if let Self::Request { base, .. } = self { base.as_deref() } else { None };
            whole += &serde_json::json!([self.choices(), base]).to_string();
        }
        whole.extend(self.after().iter().map(|earlier| format!(" after {earlier}")));
        whole.extend(self.files().iter().map(|file| file.id.as_str()));
        hex::encode(Sha256::digest(whole))
    }

    /// Refuses what is empty or over a limit. The hub and the host both ask, since neither trusts the other's check.
    pub fn validate(&self) -> Result<(), Refusal> {
        let within = |name: &str, value: Option<&String>, max: usize| match value.map(|value| value.chars().count()) {
            Some(count) if count > max => {
                Err(Refusal::invalid(format!("`{name}` has {count} characters and the limit is {max}"))
                    .with_advice("shorten it, or put it in a file in the repo"))
            }
            _ => Ok(()),
        };
        let files = self.files();
        if files.len() > limits::SENT_FILES || !files.iter().all(|file| Attachment::is_an_id(&file.id)) {
            return Err(too_many_files());
        }
        if self.after().len() > limits::CHAINED_TASKS {
            return Err(chain_too_long());
        }
        for WorkerChoices { model, effort, .. } in self.choices() {
            within("model", model.as_ref(), limits::LABEL_CHARS)?;
            within("effort", effort.as_ref(), limits::LABEL_CHARS)?;
        }
        match self {
            Self::Request { text, .. } | Self::Followup { text, .. } if text.trim().is_empty() => {
                Err(Refusal::invalid("`text` is empty").with_advice("say what should be done"))
            }
            Self::Request { attempts: Some(count), .. } if !(1..=limits::ATTEMPTS).contains(count) => {
                Err(Refusal::invalid(format!("`attempts` is a number from 1 to {}", limits::ATTEMPTS)))
            }
            Self::Request { attempts, choices, .. } if choices.len() > usize::from(attempts.unwrap_or(1)) => {
                Err(Refusal::invalid(format!(
                    "{} workers or models are named, which is more than `attempts`",
                    choices.len()
                ))
                .with_advice("leave `attempts` out"))
            }
            Self::Request { text, repo, project, base, .. } => {
                within("base", base.as_ref(), limits::PATH_CHARS)?;
                within("text", Some(text), limits::TEXT_CHARS)?;
                within("repo", repo.as_ref(), limits::PATH_CHARS)?;
                within("project", project.as_ref(), limits::LABEL_CHARS)
            }
            Self::Followup { text, .. } | Self::Context { text, .. } => within("text", Some(text), limits::TEXT_CHARS),
            Self::Answer { reply, .. } => {
                within("text", reply.text.as_ref(), limits::TEXT_CHARS)?;
                within("choice", reply.choice.as_ref(), limits::LABEL_CHARS)
            }
            Self::Cancel { .. } | Self::Stop { .. } | Self::Land { .. } | Self::Check { .. } | Self::Discard { .. } => {
                Ok(())
            }
            Self::Unknown => Err(link::unknown_to_this_host()),
        }
    }
}

/// The refusal of a message whose files are over the limits in number or in size.
pub fn too_many_files() -> Refusal {
    let count = limits::SENT_FILES;
    let megabytes = limits::SENT_FILES_BYTES >> 20;
    Refusal::invalid(format!("a message takes at most {count} files, of {megabytes} MiB in all, so nothing was sent"))
        .with_advice("send the rest with a follow-up")
}

pub fn chain_too_long() -> Refusal {
    Refusal::invalid(format!("a task builds on at most {} that have yet to land", limits::CHAINED_TASKS))
        .with_advice("land some of them first")
}

/// An app's own id for one send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdempotencyKey(String);

json_as_text!(IdempotencyKey);

impl IdempotencyKey {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for IdempotencyKey {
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
    // An answer that went to the supervisor, to pass on.
    Forwarded,
    // It was cancelled, or given up on, before a worker got it.
    Dropped,
    Refused,
}

/// The machine has the send, whatever else a newer version says of it.
impl Fallback for SendState {
    const FALLBACK: Self = Self::Recorded;
}

/// A machine's word on one send. A later receipt for the same send replaces the earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub send: SendId,
    #[serde(deserialize_with = "lenient::or_fallback")]
    pub state: SendState,
    pub task: Option<TaskId>,
    pub refusal: Option<Refusal>,
    /// What a supervisor did with the send, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The send's entry in the work log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<i64>,
}

impl Receipt {
    pub fn new(send: SendId, state: SendState, task: TaskId) -> Self {
        Self { task: Some(task), ..Self::bare(send, state) }
    }

    pub fn bare(send: SendId, state: SendState) -> Self {
        Self { send, state, task: None, refusal: None, note: None, event: None }
    }

    pub fn noting(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    pub fn refused(send: SendId, refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..Self::bare(send, SendState::Refused) }
    }
}
