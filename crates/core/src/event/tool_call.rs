//! A worker's call to one of its tools, in the terms of the Agent Client Protocol.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    /// The same in every update about this call. Empty in history from version 0.1.0.
    pub id: String,
    pub title: String,
    pub kind: ToolCallKind,
    pub status: ToolCallStatus,
    /// The files that the call reads or changes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// The end of what a command or a failed call printed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// How a command ended, where its agent says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i64>,
    /// The start of an edit, as a unified diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolCallKind {
    Read,
    Edit,
    Delete,
    Move,
    Search,
    Execute,
    Think,
    Fetch,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolCallStatus {
    Completed,
    Failed,
    #[default]
    #[serde(other)]
    InProgress,
}

impl ToolCall {
    pub fn has_ended(&self) -> bool {
        self.status != ToolCallStatus::InProgress
    }
}

/// Picks one event for each call out of a list, for a reader who needs only one line about it.
#[derive(Default)]
pub struct SeenToolCalls(HashSet<String>);

impl SeenToolCalls {
    /// Returns false for a call that was passed in before, and true for any other event.
    pub fn is_first(&mut self, call: Option<&ToolCall>) -> bool {
        call.is_none_or(|call| call.id.is_empty() || self.0.insert(call.id.clone()))
    }
}
