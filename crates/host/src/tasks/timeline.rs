//! Turns a worker's stream of updates into lines of a task's history.

use std::collections::HashMap;

use agent_client_protocol::v1::schema::{
    ContentBlock, PlanEntryStatus, SessionUpdate, ToolCall, ToolCallContent, ToolCallId, ToolCallStatus,
    ToolCallUpdate, ToolKind, UsageUpdate,
};
use serde_json::Value;
use tieline_core::{EventKind, text};

use super::permission;

/// A message is kept whole until something else happens, so that masking sees a secret that came in pieces.
const MESSAGE_BYTES: usize = 400_000;
/// What one turn may add to the ledger. Each line counts as at least a kilobyte, which is about what its event takes.
const TURN_BYTES: usize = 16 << 20;
/// How much of the end of a call's output is looked through for what the sandbox refused.
const OUTPUT_BYTES: usize = 64 << 10;
const OPEN_CALLS: usize = 256;

#[derive(Default)]
pub(super) struct Timeline {
    message: String,
    /// The last whole message, which is the worker's summary if the turn ends here.
    pub summary: String,
    /// What the worker last said of its tokens, until that is stored.
    pub usage: Option<UsageUpdate>,
    /// The new text of the last Markdown file that the worker wrote, which in plan mode is its plan.
    pub last_written: Option<String>,
    /// What the calls that have ended printed, until that has been looked through.
    pub outputs: Vec<String>,
    calls: HashMap<ToolCallId, Call>,
    lines: Vec<(EventKind, String)>,
    spent: usize,
}

struct Call {
    state: ToolCall,
    told: bool,
    /// The end of the output that has come in pieces, as Codex sends it.
    printed: String,
}

impl Timeline {
    pub fn hear(&mut self, update: SessionUpdate) {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => {
                if let ContentBlock::Text(piece) = chunk.content {
                    self.message += &piece.text;
                }
                if self.message.len() > MESSAGE_BYTES {
                    self.end_message();
                }
            }
            SessionUpdate::ToolCall(call) => self.hear_call(call.into(), false),
            SessionUpdate::ToolCallUpdate(update) => {
                // Claude Code names a call only once its arguments are whole.
                let named = update.fields.title.is_some();
                self.hear_call(update, named);
            }
            SessionUpdate::Plan(plan) => {
                self.end_message();
                let mark = |status: &PlanEntryStatus| match status {
                    PlanEntryStatus::Completed => 'x',
                    PlanEntryStatus::InProgress => '>',
                    _ => ' ',
                };
                let steps: Vec<_> =
                    plan.entries.iter().map(|step| format!("[{}] {}", mark(&step.status), step.content)).collect();
                self.push(EventKind::Plan, steps.join("\n"));
            }
            SessionUpdate::UsageUpdate(usage) => self.usage = Some(usage),
            _ => {}
        }
    }

    fn hear_call(&mut self, update: ToolCallUpdate, named: bool) {
        self.end_message();
        let told = self.calls.get(&update.tool_call_id).is_some_and(|call| call.told);
        let piece =
            update.meta.as_ref().and_then(|meta| meta.get("terminal_output_delta")?["data"].as_str()).map(String::from);
        let state = self.whole_call(update);
        let earlier = self.calls.remove(&state.tool_call_id).map(|call| call.printed).unwrap_or_default();
        let printed = text::tail(&(earlier + &piece.unwrap_or_default()), OUTPUT_BYTES).to_owned();
        if let [ToolCallContent::Diff(diff)] = &state.content[..]
            && diff.path.extension().is_some_and(|extension| extension == "md")
        {
            self.last_written = Some(text::head(&diff.new_text, MESSAGE_BYTES).into());
        }
        let tell = !told && (named || state.status != ToolCallStatus::Pending);
        if state.status == ToolCallStatus::Failed
            || (state.status, state.kind) == (ToolCallStatus::Completed, ToolKind::Execute)
        {
            let output = output_of(&state);
            // Claude Code says that a file does not exist, and not which.
            let in_short = text::head(&output, 200).replace('\n', " ");
            let named: String =
                state.locations.iter().map(|it| format!("\n{in_short} '{}'", it.path.display())).collect();
            self.outputs.push(text::tail(&format!("{printed}\n{output}{named}"), OUTPUT_BYTES).into());
        }
        if state.status == ToolCallStatus::Failed {
            self.push(EventKind::Tool, format!("{} (failed)", state.title));
        } else if tell {
            self.push(EventKind::Tool, state.title.clone());
        }
        if matches!(state.status, ToolCallStatus::Pending | ToolCallStatus::InProgress) && self.calls.len() < OPEN_CALLS
        {
            self.calls.insert(state.tool_call_id.clone(), Call { state, told: told || tell, printed });
        }
    }

    /// A call with all that is known of it: an update, or a permission request, may give only what changed.
    pub fn whole_call(&self, update: ToolCallUpdate) -> ToolCall {
        let known = self.calls.get(&update.tool_call_id).map(|call| call.state.clone());
        let mut call = known.unwrap_or_else(|| ToolCall::new(update.tool_call_id, "A tool call"));
        call.update(update.fields);
        call.meta.get_or_insert_default().extend(update.meta.into_iter().flatten());
        call
    }

    /// Takes `words` as a message from the worker.
    pub fn say(&mut self, words: String) {
        self.end_message();
        self.message = words;
        self.end_message();
    }

    pub fn end_message(&mut self) {
        let message = std::mem::take(&mut self.message);
        if !message.trim().is_empty() {
            self.summary = text::head(message.trim(), MESSAGE_BYTES).into();
            self.push(EventKind::Message, self.summary.clone());
        }
    }

    pub fn push(&mut self, kind: EventKind, line: String) {
        let line = text::shorten(&line, MESSAGE_BYTES).into_owned();
        let before = self.spent;
        self.spent += line.len().max(1000);
        match (before <= TURN_BYTES, self.spent <= TURN_BYTES) {
            (_, true) => self.lines.push((kind, line)),
            (true, false) => {
                self.lines.push((EventKind::Step, "said too much for one turn, so the rest is not recorded".into()))
            }
            (false, false) => {}
        }
    }

    pub fn has_lines(&self) -> bool {
        !self.lines.is_empty()
    }

    /// Whether there are enough lines to store although the worker has more to say.
    pub fn is_backed_up(&self) -> bool {
        self.lines.len() >= 32
    }

    /// The lines that have yet to be stored.
    pub fn take_lines(&mut self) -> Vec<(EventKind, String)> {
        std::mem::take(&mut self.lines)
    }
}

/// Agents give it as content, or in a field of their own choosing.
fn output_of(call: &ToolCall) -> String {
    let raw =
        call.raw_output.iter().flat_map(|raw| raw.as_object().into_iter().flat_map(|it| it.values()).chain([raw]));
    raw.filter_map(Value::as_str).fold(permission::words(call), |all, more| all + "\n" + more)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_is_recorded_up_to_16_mib_and_says_once_that_the_rest_is_not() {
        let mut timeline = Timeline::default();
        (0..64).for_each(|_| timeline.say("x".repeat(1 << 18)));
        assert_eq!(timeline.take_lines().iter().map(|(_, line)| line.len()).sum::<usize>(), 16 << 20);
        timeline.say("One more".into());
        timeline.say("Done".into());
        let lines = timeline.take_lines();
        assert!(matches!(&lines[..], [(EventKind::Step, line)] if line.contains("not recorded")), "{lines:?}");
        assert_eq!(timeline.summary, "Done");
    }
}
