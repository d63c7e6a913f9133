//! Events: the facts in a machine's history, which flow up to the hub.
//!
//! An event's [`EventBody`] is data. Whoever shows an event makes its words: a tool result with [`Event::words`], and
//! the dashboard with markup of its own.

mod body;
mod first_release;
mod json;
mod kind;
mod masking;
mod tool_call;
mod words;

use jiff::Timestamp;

pub use self::{
    body::{CheckRetry, CompletionCaveat, EventBody, PlanStep, PlanStepStatus, SupervisorEntry, WorkLogReference},
    kind::EventKind,
    tool_call::{SeenToolCalls, ToolCall, ToolCallKind, ToolCallStatus},
};
use crate::{Attachment, Evidence, Question, Receipt, Task};

/// One fact. An event carries the new value of everything that it changed, so the hub mirrors it with a few upserts.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// The id rises within one host store.
    pub id: i64,
    pub at: Timestamp,
    pub body: EventBody,
    pub task: Option<Task>,
    pub question: Option<Question>,
    pub receipt: Option<Receipt>,
}

impl Event {
    pub fn new(id: i64, at: Timestamp, body: EventBody) -> Self {
        Self { id, at, body, task: None, question: None, receipt: None }
    }

    pub fn kind(&self) -> EventKind {
        self.body.kind()
    }

    /// The id by which people and apps know this event.
    pub fn number(&self) -> i64 {
        self.work_log_reference().map_or(self.id, |reference| reference.id)
    }

    pub fn evidence(&self) -> Option<&Evidence> {
        match &self.body {
            EventBody::Check { evidence, .. }
            | EventBody::Completed { evidence, .. }
            | EventBody::Failed { evidence, .. } => evidence.as_deref(),
            _ => None,
        }
    }

    pub fn attachment(&self) -> Option<&Attachment> {
        match &self.body {
            EventBody::Attached { attachment } => Some(attachment),
            _ => None,
        }
    }

    /// The files that came with the user's message.
    pub fn sent_files(&self) -> &[Attachment] {
        match &self.body {
            EventBody::Requested { files, .. }
            | EventBody::Followup { files, .. }
            | EventBody::Answered { files, .. } => files,
            _ => &[],
        }
    }

    /// Returns the id of the live stream that this event has the text of.
    pub fn stream(&self) -> Option<&str> {
        match &self.body {
            EventBody::Message { stream, .. } | EventBody::Thought { stream, .. } => stream.as_deref(),
            EventBody::Tool { call } => Some(&call.id),
            _ => None,
        }
    }

    pub fn tool_call(&self) -> Option<&ToolCall> {
        match &self.body {
            EventBody::Tool { call } => Some(call),
            _ => None,
        }
    }

    /// Returns the entry of an outside supervisor's work log that this event reports, if it reports one.
    pub fn work_log_reference(&self) -> Option<&WorkLogReference> {
        match &self.body {
            EventBody::SupervisorEntry(entry) => Some(&entry.reference),
            _ => None,
        }
    }
}
