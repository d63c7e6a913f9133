//! Passes a turn's text on to whoever watches, in an order that agrees with the task's history.
//!
//! A stream's text is all there before its event is stored, and the stream ends only after that. A new stream's text
//! waits until the events before it are stored. So a watcher can join the two with no gap and no repeat.

use std::collections::HashMap;

use tieline_core::{LiveKind, TaskId};

use crate::live_output::{LiveOutput, LiveWriter};

pub(super) struct TurnStreams {
    output: LiveOutput,
    task: TaskId,
    open: HashMap<StreamSource, OpenStream>,
    /// The streams whose events have yet to be stored.
    completed: Vec<LiveWriter>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum StreamSource {
    Message,
    Thought,
    Call(String),
}

struct OpenStream {
    writer: LiveWriter,
    unwritten: String,
}

impl TurnStreams {
    pub fn new(output: LiveOutput, task: TaskId) -> Self {
        Self { output, task, open: HashMap::new(), completed: Vec::new() }
    }

    pub fn add_text(&mut self, source: StreamSource, words: &str) {
        let kind = if source == StreamSource::Thought { LiveKind::Thought } else { LiveKind::Message };
        let begin = || OpenStream { writer: self.output.begin_text(self.task, kind), unwritten: String::new() };
        self.open.entry(source).or_insert_with(begin).unwritten += words;
    }

    pub fn add_output(&mut self, call_id: String, title: &str, command: impl FnOnce() -> String, output: &str) {
        let source = StreamSource::Call(call_id.clone());
        let begin = || OpenStream {
            writer: self.output.begin_command(self.task, call_id, title, &command()),
            unwritten: String::new(),
        };
        self.open.entry(source).or_insert_with(begin).unwritten += output;
    }

    /// Takes a stream as whole, just before its event is made. Returns its id, if there is such a stream.
    pub fn complete(&mut self, source: &StreamSource) -> Option<String> {
        let OpenStream { writer, unwritten } = self.open.remove(source)?;
        writer.write(unwritten.as_bytes());
        writer.complete();
        let id = writer.id.clone();
        self.completed.push(writer);
        Some(id)
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.open.values().map(|stream| stream.unwritten.len()).sum()
    }

    /// Lets watchers have the new text. The caller has stored all of the turn's events so far.
    pub fn publish(&mut self) {
        self.completed.clear();
        for OpenStream { writer, unwritten } in self.open.values_mut().filter(|stream| !stream.unwritten.is_empty()) {
            writer.write(std::mem::take(unwritten).as_bytes());
        }
    }
}
