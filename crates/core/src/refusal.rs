//! Why something was not done, and what the caller can do about it.
//!
//! A refusal keeps its [`Hint`] apart from its message. The surface that shows the refusal knows who reads it, and
//! calls [`Refusal::words`]: a person is told which command to run, and a model which tool to call.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Who reads a result or a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Model,
    Person,
}

impl Reader {
    pub fn pick<T>(self, for_model: T, for_person: T) -> T {
        match self {
            Self::Model => for_model,
            Self::Person => for_person,
        }
    }
}

/// The answer to a call that changed nothing. It displays as it is worded for a person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub struct Refusal {
    pub code: RefusalCode,
    /// What is wrong, without the hint.
    #[serde(rename = "error")]
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<Box<Hint>>,
}

/// The kinds of refusal that a client can act on differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalCode {
    /// The arguments are wrong in themselves.
    Invalid,
    NotFound,
    /// The credential or the machine's policy does not allow the call.
    Forbidden,
    /// The same call may work later.
    Unavailable,
    /// The arguments are fine, but things have moved on. A code from a newer version is read as this one.
    #[serde(other)]
    Conflict,
}

/// What to do after a refusal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hint {
    /// With a command, what the command is for, worded to follow "to". Without one, the whole advice.
    pub advice: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The MCP tool that does what the command does. Without one, a model has to leave the command to the owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
}

impl Hint {
    pub fn words(&self, reader: Reader) -> String {
        let advice = &self.advice;
        match (&self.command, &self.tool, reader) {
            (None, _, _) => advice.clone(),
            (Some(command), _, Reader::Person) => format!("to {advice}, run `{command}`"),
            (Some(command), None, Reader::Model) => format!("to {advice}, the owner can run `{command}`"),
            (Some(_), Some(tool), Reader::Model) => format!("to {advice}, call {tool}"),
        }
    }
}

impl Refusal {
    pub fn new(code: RefusalCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(RefusalCode::Invalid, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(RefusalCode::NotFound, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(RefusalCode::Forbidden, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(RefusalCode::Conflict, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(RefusalCode::Unavailable, message)
    }

    /// Adds advice that reads the same for a person and for a model.
    pub fn with_advice(self, advice: impl Into<String>) -> Self {
        self.with_hint(advice.into(), None, None)
    }

    /// Adds a command that has no tool. `purpose` is worded to follow "to".
    pub fn with_command(self, purpose: impl Into<String>, command: impl Into<String>) -> Self {
        self.with_hint(purpose.into(), Some(command.into()), None)
    }

    /// Adds a step that a person takes with `command`, and a model with `tool`. `purpose` is worded to follow "to".
    pub fn with_command_or_tool(
        self,
        purpose: impl Into<String>,
        command: impl Into<String>,
        tool: impl Into<String>,
    ) -> Self {
        self.with_hint(purpose.into(), Some(command.into()), Some(tool.into()))
    }

    fn with_hint(self, advice: String, command: Option<String>, tool: Option<String>) -> Self {
        Self { hint: Some(Box::new(Hint { advice, command, tool })), ..self }
    }

    /// The message, followed by the hint as `reader` can act on it.
    pub fn words(&self, reader: Reader) -> String {
        match &self.hint {
            Some(hint) => format!("{}; {}", self.message, hint.words(reader)),
            None => self.message.clone(),
        }
    }

    /// The refusal as a client gets it: a code, and one sentence that has the hint in it.
    pub fn worded_for(&self, reader: Reader) -> Self {
        Self::new(self.code, self.words(reader))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words(Reader::Person))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hint_names_a_command_to_a_person_and_a_tool_to_a_model() {
        let refusal = Refusal::not_found("no such task");
        let with_tool = refusal.clone().with_command_or_tool("list them", "tieline host status", "bridge__host_status");
        assert_eq!(with_tool.to_string(), "no such task; to list them, run `tieline host status`");
        assert_eq!(with_tool.words(Reader::Model), "no such task; to list them, call bridge__host_status");
        let without_tool = refusal.with_command("start one", "tieline up");
        assert_eq!(without_tool.words(Reader::Model), "no such task; to start one, the owner can run `tieline up`");
    }
}
