//! Ids. Each prints its kind where it can, so a pasted id says what it is.

use std::{fmt, str::FromStr};

use crate::{Refusal, text::quote};

/// Gives a type with `Display` and `FromStr` its JSON form: written as a string, read from a string or a whole number.
#[macro_export]
macro_rules! json_as_text {
    ($($name:ident),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                use serde::de::Error;
                match serde_json::Value::deserialize(deserializer)? {
                    serde_json::Value::String(text) => text.parse().map_err(D::Error::custom),
                    serde_json::Value::Number(number) => number.to_string().parse().map_err(D::Error::custom),
                    _ => Err(D::Error::custom("expected a string")),
                }
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string" })
            }
        }
    )+};
}

json_as_text!(TaskId, QuestionId, SendId, TaskOrRequest, Name);

/// Names the account that a row belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct AccountId(pub i64);

impl AccountId {
    /// The account that the first migration makes, for whoever runs the hub.
    pub const FIRST: Self = Self(1);
}

/// Names one task on its machine. Prints as `T-012`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub i64);

impl TaskId {
    /// Names tasks with commas between them.
    pub fn list(tasks: &[Self]) -> String {
        tasks.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "T-{:03}", self.0)
    }
}

impl FromStr for TaskId {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let trimmed = text.trim();
        let digits = trimmed.strip_prefix(['T', 't']).map_or(trimmed, |rest| rest.strip_prefix('-').unwrap_or(rest));
        parse_positive(digits).map(Self).ok_or_else(|| {
            Refusal::invalid(format!("{} is not a task id", quote(text))).with_advice("they look like T-012")
        })
    }
}

/// Names one question on its machine. It is the id of the event that asked it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QuestionId(pub i64);

impl fmt::Display for QuestionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for QuestionId {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        parse_positive(text.trim().trim_start_matches('#')).map(Self).ok_or_else(|| {
            Refusal::invalid(format!("{} is not a question id", quote(text)))
                .with_advice("they are numbers, and host questions lists them")
        })
    }
}

fn parse_positive(digits: &str) -> Option<i64> {
    digits.parse().ok().filter(|number| *number > 0 && !digits.starts_with('+'))
}

/// Names one send. Its prefix says the kind, such as `hr_` for a request.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SendId(String);

impl SendId {
    pub(crate) fn new(prefix: &str, random: u64) -> Self {
        const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
        let tail: String = (0..12).map(|index| char::from(ALPHABET[(random >> (5 * index)) as usize % 32])).collect();
        Self(format!("{prefix}{tail}"))
    }

    /// Names a call that wrote delivery receipts.
    pub fn of_delivery(random: u64) -> Self {
        Self::new("hd_", random)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_request(&self) -> bool {
        self.0.starts_with(crate::SendKind::Request.id_prefix())
    }
}

impl fmt::Display for SendId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for SendId {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let id = text.trim().to_ascii_lowercase();
        match id.as_bytes() {
            [b'h', b'a'..=b'z', b'_', tail @ ..]
                if (1..=32).contains(&tail.len()) && tail.iter().all(u8::is_ascii_alphanumeric) =>
            {
                Ok(Self(id))
            }
            _ => Err(Refusal::invalid(format!("{} is not the id of a send", quote(text)))
                .with_advice("a request's starts with hr_")),
        }
    }
}

/// A task, or the request that will become one: a request to an offline machine has no task id yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskOrRequest {
    Task(TaskId),
    Request(SendId),
}

impl TaskOrRequest {
    pub fn task(&self) -> Option<TaskId> {
        match self {
            Self::Task(id) => Some(*id),
            Self::Request(_) => None,
        }
    }
}

impl fmt::Display for TaskOrRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task(id) => id.fmt(f),
            Self::Request(id) => id.fmt(f),
        }
    }
}

impl FromStr for TaskOrRequest {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        match text.parse::<SendId>() {
            Ok(id) if id.is_request() => Ok(Self::Request(id)),
            _ => text.parse().map(Self::Task),
        }
    }
}

/// The name of a machine, a token or a worker. It is kept in lower case, so names match however they are typed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(String);

impl Name {
    const MAX_CHARS: usize = 64;

    /// Returns the nearest valid name to text that the user did not choose as one, such as a hostname.
    pub fn nearest(text: &str) -> Self {
        let kept: String = text
            .chars()
            .skip_while(|c| !c.is_alphanumeric())
            .filter(|c| Self::allows(*c))
            .take(Self::MAX_CHARS)
            .collect();
        kept.parse().unwrap_or_else(|_| Self("unnamed".into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn allows(c: char) -> bool {
        c.is_alphanumeric() || matches!(c, '.' | '_' | '-')
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Name {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let name = text.trim().to_lowercase();
        if name.starts_with(char::is_alphanumeric)
            && name.chars().all(Self::allows)
            && name.chars().count() <= Self::MAX_CHARS
        {
            return Ok(Self(name));
        }
        Err(Refusal::invalid(format!("{} is not a valid name", quote(text))).with_advice(format!(
            "use up to {} letters, digits and . _ -, starting with a letter or digit",
            Self::MAX_CHARS
        )))
    }
}
