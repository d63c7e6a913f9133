//! Turns a worker's stream of updates into the events of a task's history.

use std::{collections::HashMap, path::PathBuf};

use agent_client_protocol::v1::schema::{
    MessageId, PlanEntry, PlanEntryStatus, SessionUpdate, ToolCall, ToolCallContent, ToolCallId, ToolCallStatus,
    ToolCallUpdate, ToolKind, UsageUpdate,
};
use tieline_core::{EventBody, PlanStep, PlanStepStatus, limits, mask::Masker, text};

use super::{
    live::{StreamSource, TurnStreams},
    tool_calls,
};
use crate::agents;

/// A message or a thought is kept whole until something else happens, so that masking sees a secret that came in
/// pieces.
const MESSAGE_BYTES: usize = 400_000;
/// What one turn may add to the host store.
const TURN_BYTES: usize = 16 << 20;
/// The least that an event counts as, which is about what the task's snapshot in it takes.
const SMALLEST_EVENT_BYTES: usize = 1000;
/// How much of the end of a call's output is searched for what the sandbox refused.
const OUTPUT_BYTES: usize = 64 << 10;
const OPEN_CALLS: usize = 256;
/// How many events are stored at once while the worker has more to say.
const EVENTS_PER_BATCH: usize = 32;

pub(crate) struct Timeline {
    /// The last whole message, which is the worker's summary if the turn ends here.
    pub summary: String,
    /// What the worker last said of its tokens, until that is stored.
    pub usage: Option<UsageUpdate>,
    /// The new text of the last Markdown file that the worker wrote, which in plan mode is its plan.
    pub last_markdown: Option<String>,
    /// The call by which the worker asked to carry out its plan. tieline declines it, which is no failure of the worker's.
    pub plan_call: Option<ToolCallId>,
    /// What the calls that have ended printed, until that has been searched for the sandbox's refusals.
    pub outputs: Vec<String>,
    message: String,
    message_id: Option<MessageId>,
    thought: String,
    open_calls: HashMap<ToolCallId, OpenCall>,
    unstored: Vec<EventBody>,
    spent_bytes: usize,
    masker: Masker,
    /// The task's folder, which paths are shown relative to.
    folder: PathBuf,
    pub(super) streams: TurnStreams,
}

struct OpenCall {
    state: ToolCall,
    is_reported: bool,
    /// The end of the output that has come in pieces, as Codex sends it.
    streamed_output: String,
}

impl Timeline {
    pub(super) fn new(masker: Masker, folder: PathBuf, streams: TurnStreams) -> Self {
        Self {
            summary: String::new(),
            usage: None,
            last_markdown: None,
            plan_call: None,
            outputs: Vec::new(),
            message: String::new(),
            message_id: None,
            thought: String::new(),
            open_calls: HashMap::new(),
            unstored: Vec::new(),
            spent_bytes: 0,
            masker,
            folder,
            streams,
        }
    }

    pub fn add_update(&mut self, update: SessionUpdate) {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => {
                self.end_thought();
                // Claude Code sends its own notices as messages, straight after the model's.
                let is_another = std::mem::replace(&mut self.message_id, chunk.message_id.clone()) != chunk.message_id;
                let gap = if is_another && !self.message.is_empty() { "\n\n" } else { "" };
                let text = format!("{gap}{}", agents::text_of(&chunk.content));
                self.message += &text;
                self.streams.add_text(StreamSource::Message, &text);
                if self.message.len() > MESSAGE_BYTES {
                    self.end_message();
                }
            }
            SessionUpdate::AgentThoughtChunk(chunk) => {
                self.thought += agents::text_of(&chunk.content);
                self.streams.add_text(StreamSource::Thought, agents::text_of(&chunk.content));
                if self.thought.len() > MESSAGE_BYTES {
                    self.end_thought();
                }
            }
            SessionUpdate::ToolCall(call) => self.add_call_update(call.into(), false),
            SessionUpdate::ToolCallUpdate(update) => {
                // Claude Code names a call only once its arguments are whole.
                let is_named = update.fields.title.is_some();
                self.add_call_update(update, is_named);
            }
            SessionUpdate::Plan(plan) => {
                self.end_message();
                self.push(EventBody::Plan { steps: plan_steps(&plan.entries) });
            }
            SessionUpdate::UsageUpdate(mut usage) => {
                usage.cost = usage.cost.or(self.usage.take().and_then(|earlier| earlier.cost));
                self.usage = Some(usage);
            }
            _ => {}
        }
    }

    fn add_call_update(&mut self, update: ToolCallUpdate, is_named: bool) {
        let mut piece = agents::streamed_output_of(&update).unwrap_or_default().to_owned();
        // A command in the background prints while the worker goes on speaking.
        if piece.is_empty() || update.fields.status.is_some() {
            self.end_message();
        }
        let mut state = self.whole_call(update);
        agents::forget_streamed_output(&mut state);
        if state.status == ToolCallStatus::Failed && self.plan_call.as_ref() == Some(&state.tool_call_id) {
            state.status = ToolCallStatus::Completed;
        }
        let earlier = self.open_calls.remove(&state.tool_call_id);
        let was_reported = earlier.as_ref().is_some_and(|call| call.is_reported);
        let mut streamed_output = earlier.map(|call| call.streamed_output).unwrap_or_default();
        let is_open = matches!(state.status, ToolCallStatus::Pending | ToolCallStatus::InProgress);
        if piece.is_empty() && state.status == ToolCallStatus::InProgress && was_reported {
            piece = tool_calls::output_after(&state, &streamed_output);
        }
        streamed_output += &piece;
        if streamed_output.len() > 2 * OUTPUT_BYTES {
            streamed_output.drain(..streamed_output.floor_char_boundary(streamed_output.len() - OUTPUT_BYTES));
        }
        let is_followed = !is_open || self.open_calls.len() < OPEN_CALLS;
        let id = text::shorten(&state.tool_call_id.to_string(), limits::LABEL_CHARS).into_owned();
        if !piece.is_empty() && is_followed {
            self.streams.add_output(id.clone(), &state.title, || tool_calls::command_of(&state), &piece);
        }
        if let [ToolCallContent::Diff(diff)] = &state.content[..]
            && diff.path.extension().is_some_and(|extension| extension == "md")
        {
            self.last_markdown = Some(text::head(&diff.new_text, MESSAGE_BYTES).into());
        }

        let has_begun = is_named || state.status != ToolCallStatus::Pending || !piece.is_empty();
        // Codex reports a command such as `cat` as a read, and streams its output all the same.
        let is_a_command = state.kind == ToolKind::Execute || !streamed_output.is_empty();
        let has_output = state.status == ToolCallStatus::Failed || (!is_open && is_a_command);
        let output = has_output.then(|| tool_calls::output_of(&state, &streamed_output));
        if let Some(output) =
            output.as_ref().filter(|_| state.kind == ToolKind::Execute || state.status == ToolCallStatus::Failed)
        {
            self.outputs.push(text::tail(&tool_calls::with_paths(&state, output), OUTPUT_BYTES).into());
        }
        if !is_open {
            self.streams.complete(&StreamSource::Call(id));
        }
        if !is_open || (has_begun && !was_reported) {
            let output = output.as_deref().map(|output| text::tail(output, OUTPUT_BYTES));
            self.push(EventBody::Tool { call: tool_calls::record(&state, output, &self.folder, &self.masker) });
        }
        if is_open && is_followed {
            let call = OpenCall { state, is_reported: was_reported || has_begun, streamed_output };
            self.open_calls.insert(call.state.tool_call_id.clone(), call);
        }
    }

    /// Returns a call with all that is known of it. An update, or a permission request, may give only what changed.
    pub fn whole_call(&self, update: ToolCallUpdate) -> ToolCall {
        let known = self.open_calls.get(&update.tool_call_id).map(|call| call.state.clone());
        let mut call = known.unwrap_or_else(|| ToolCall::new(update.tool_call_id, "A tool call"));
        call.update(update.fields);
        call.meta.get_or_insert_default().extend(update.meta.into_iter().flatten());
        call
    }

    /// Takes `words` as a whole message from the worker.
    pub fn add_message(&mut self, words: String) {
        self.end_message();
        self.message = words;
        self.end_message();
    }

    /// Records the message and the thought that have come in pieces so far.
    pub fn end_message(&mut self) {
        let message = std::mem::take(&mut self.message);
        let stream = self.streams.complete(&StreamSource::Message);
        if !message.trim().is_empty() {
            self.summary = text::head(message.trim(), MESSAGE_BYTES).into();
            self.push(EventBody::Message { text: self.summary.clone(), stream });
        }
        self.end_thought();
    }

    fn end_thought(&mut self) {
        let thought = std::mem::take(&mut self.thought);
        let stream = self.streams.complete(&StreamSource::Thought);
        if !thought.trim().is_empty() {
            self.push(EventBody::Thought { text: text::head(thought.trim(), MESSAGE_BYTES).into(), stream });
        }
    }

    /// Records a step that tieline took during the turn.
    pub fn add_step(&mut self, words: &str) {
        self.push(EventBody::step(text::shorten(words, MESSAGE_BYTES)));
    }

    pub fn add_notice(&mut self, words: &str) {
        self.push(EventBody::notice(words));
    }

    fn push(&mut self, body: EventBody) {
        if self.spent_bytes > TURN_BYTES {
            return;
        }
        self.spent_bytes += serde_json::to_vec(&body).map_or(0, |json| json.len()).max(SMALLEST_EVENT_BYTES);
        if self.spent_bytes <= TURN_BYTES {
            self.unstored.push(body);
        } else {
            self.unstored.push(EventBody::step("said too much for one turn, so the rest is not recorded"));
        }
    }

    pub fn has_events(&self) -> bool {
        !self.unstored.is_empty()
    }

    /// Whether there are enough events to store, or enough text to pass on, although the worker has more to say.
    pub fn is_backed_up(&self) -> bool {
        self.unstored.len() >= EVENTS_PER_BATCH || self.streams.unwritten_bytes() > OUTPUT_BYTES
    }

    /// Takes the events that have yet to be stored.
    pub fn take_events(&mut self) -> Vec<EventBody> {
        std::mem::take(&mut self.unstored)
    }
}

fn plan_steps(entries: &[PlanEntry]) -> Vec<PlanStep> {
    let step = |entry: &PlanEntry| PlanStep {
        text: text::shorten(&entry.content, limits::TEXT_CHARS).into(),
        status: match entry.status {
            PlanEntryStatus::Completed => PlanStepStatus::Completed,
            PlanEntryStatus::InProgress => PlanStepStatus::InProgress,
            _ => PlanStepStatus::Pending,
        },
    };
    let mut spent_bytes = 0;
    let fits = |step: &PlanStep| {
        spent_bytes += text::json_length(&step.text) + 40;
        spent_bytes <= MESSAGE_BYTES
    };
    entries.iter().map(step).take_while(fits).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn timeline() -> Timeline {
        let masker = Masker::new(Default::default);
        let streams = TurnStreams::new(crate::live_output::LiveOutput::new(masker.clone()), tieline_core::TaskId(1));
        Timeline::new(masker, "/app".into(), streams)
    }

    fn events_of(updates: &[Value]) -> Value {
        let mut timeline = timeline();
        for update in updates {
            timeline.add_update(serde_json::from_value(update.clone()).unwrap());
        }
        timeline.end_message();
        let mut events = json!(timeline.take_events());
        for event in events.as_array_mut().unwrap() {
            event.as_object_mut().unwrap().shift_remove("stream");
        }
        events
    }

    fn chunk(kind: &str, text: &str) -> Value {
        json!({ "sessionUpdate": kind, "content": { "type": "text", "text": text } })
    }

    #[test]
    fn pieces_become_one_thought_and_one_message() {
        let events = events_of(&[
            chunk("agent_thought_chunk", "The parser "),
            chunk("agent_thought_chunk", "pads nothing."),
            chunk("agent_message_chunk", "I will "),
            chunk("agent_message_chunk", "fix it."),
        ]);
        let thought = json!({ "type": "thought", "text": "The parser pads nothing." });
        assert_eq!(events, json!([thought, { "type": "message", "text": "I will fix it." }]));
    }

    #[test]
    fn a_message_with_another_id_starts_a_paragraph() {
        let events = events_of(&[("1", "It is "), ("1", "done."), ("2", "Warning")].map(|(id, text)| {
            json!({ "sessionUpdate": "agent_message_chunk", "messageId": id, "content": { "type": "text", "text": text } })
        }));
        assert_eq!(events, json!([{ "type": "message", "text": "It is done.\n\nWarning" }]));
    }

    #[test]
    fn a_command_is_recorded_when_it_begins_and_again_with_its_output() {
        let piece = |data| {
            let meta = json!({ "terminal_output_delta": { "data": data } });
            json!({ "sessionUpdate": "tool_call_update", "toolCallId": "1", "_meta": meta })
        };
        let events = events_of(&[
            json!({
                "sessionUpdate": "tool_call", "toolCallId": "1", "title": "make", "kind": "execute",
                "status": "in_progress",
            }),
            piece("one\n"),
            piece("two\n"),
            json!({ "sessionUpdate": "tool_call_update", "toolCallId": "1", "status": "failed", "_meta": { "terminal_exit": { "exit_code": 2 } } }),
        ]);
        let begun = json!({ "id": "1", "title": "make", "kind": "execute", "status": "in_progress" });
        let ended = json!({ "id": "1", "title": "make", "kind": "execute", "status": "failed", "output": "one\ntwo", "exit_code": 2 });
        assert_eq!(events, json!([{ "type": "tool", "call": begun }, { "type": "tool", "call": ended }]));
    }

    #[test]
    fn an_edit_is_a_diff_that_shows_no_line_of_a_private_key() {
        let key =
            |last: &str| format!("-----BEGIN PRIVATE KEY-----\n{}{last}\n", "QUJDREVGR0hJSktMTU5PUFFS\n".repeat(9));
        let edit =
            json!({ "type": "diff", "path": "/app/key.pem", "oldText": key("-- old"), "newText": key("-- new") });
        let events = events_of(&[json!({
            "sessionUpdate": "tool_call", "toolCallId": "1", "title": "Edit", "kind": "edit", "status": "completed",
            "content": [edit],
        })]);
        assert_eq!(events[0]["call"]["files"], json!(["key.pem"]));
        let diff = events[0]["call"]["diff"].as_str().unwrap();
        assert!(diff.ends_with("\n--- old\n+-- new\n") && !diff.contains("QUJD"), "{diff}");
    }

    #[test]
    fn neither_an_edit_of_a_dot_env_nor_a_command_that_names_one_shows_its_values() {
        let call = |title: &str, kind: &str, content: Value| {
            json!({
                "sessionUpdate": "tool_call", "toolCallId": title, "title": title, "kind": kind, "status": "completed",
                "content": [content],
            })
        };
        let printed = json!({ "type": "content", "content": { "type": "text", "text": "NAME=orders" } });
        let events = events_of(&[
            call("Edit", "edit", json!({ "type": "diff", "path": "/app/.env", "newText": "NAME=orders\n" })),
            call("head -n 5 .env.local | sort", "execute", printed.clone()),
            call("cat settings.ini", "execute", printed),
        ]);
        assert!(events[0]["call"]["diff"].as_str().unwrap().ends_with("+NAME=[masked]\n"), "{events}");
        assert_eq!([&events[1]["call"]["output"], &events[2]["call"]["output"]], ["NAME=[masked]", "NAME=orders"]);
    }

    #[test]
    fn a_turn_is_recorded_up_to_16_mib_and_says_once_that_the_rest_is_not() {
        let mut timeline = timeline();
        for _ in 0..63 {
            timeline.add_message("x".repeat(1 << 18));
        }
        assert_eq!(timeline.take_events().len(), 63);
        timeline.add_message("x".repeat(1 << 18));
        timeline.add_message("Done".into());
        let events = timeline.take_events();
        assert!(matches!(&events[..], [EventBody::Step { text }] if text.contains("not recorded")), "{events:?}");
        assert_eq!(timeline.summary, "Done");
    }
}
