//! Migrates an event that version 0.1.0 wrote, which has a `kind` and a `text` in place of a typed body.
//!
//! The migration runs as an event is read, so it covers both stores, backups and a 0.1.0 host's link alike. The
//! migrated event has exactly the words that were stored.

use serde::Deserialize;
use serde_json::Value;
use strum::VariantArray;

use super::{
    CompletionCaveat, EventBody, EventKind, PlanStep, PlanStepStatus, SupervisorEntry, ToolCall, ToolCallStatus,
    WorkLogReference,
};
use crate::{Attachment, Evidence};

#[derive(Deserialize)]
struct UntypedEvent {
    kind: EventKind,
    text: String,
    evidence: Option<Box<Evidence>>,
    logged: Option<WorkLogReference>,
    attachment: Option<Attachment>,
}

/// Returns `None` where the words do not give the data back, as for a landing. Such an event keeps its kind and its
/// words.
pub(super) fn migrate(fields: &Value) -> Option<EventBody> {
    let UntypedEvent { kind, text, evidence, logged, attachment } = UntypedEvent::deserialize(fields).ok()?;
    if let Some(reference) = logged {
        return Some(EventBody::SupervisorEntry(SupervisorEntry { shown_as: kind, text, reference }));
    }
    Some(match kind {
        EventKind::Requested => EventBody::Requested { text, files: Vec::new() },
        EventKind::Followup => EventBody::Followup { text, files: Vec::new() },
        EventKind::Question => EventBody::Question,
        EventKind::Answered => EventBody::Answered { text, files: Vec::new() },
        EventKind::Withdrawn => EventBody::Withdrawn { reason: text },
        EventKind::Context => {
            let (hook, said) = text.strip_prefix("From the hook ")?.split_once(":\n")?;
            EventBody::Context { hook: hook.into(), said: said.into() }
        }
        EventKind::Message => EventBody::Message { text, stream: None },
        EventKind::Tool => EventBody::Tool { call: tool_call(&text) },
        EventKind::Plan => EventBody::Plan { steps: plan_steps(&text)? },
        EventKind::Attached => EventBody::Attached { attachment: attachment? },
        EventKind::Step => EventBody::Step { text },
        EventKind::Progress => EventBody::Progress { text },
        EventKind::Notice => EventBody::notice(text),
        EventKind::Check => EventBody::Check { problem: text, retry: None, detail: String::new(), evidence },
        EventKind::Completed => {
            let (summary, caveat) = summary_and_caveat(&text);
            EventBody::Completed { summary: summary.into(), caveat, evidence }
        }
        EventKind::Failed => EventBody::Failed { reason: text, evidence },
        EventKind::Cancelled => EventBody::Cancelled,
        EventKind::Reset => EventBody::Reset,
        EventKind::Sync => EventBody::Sync,
        EventKind::Landed | EventKind::Discarded | EventKind::Thought => return None,
    })
}

/// Version 0.1.0 recorded that a call began, and again if it failed.
fn tool_call(text: &str) -> ToolCall {
    match text.strip_suffix(" (failed)") {
        Some(title) => ToolCall { title: title.into(), status: ToolCallStatus::Failed, ..ToolCall::default() },
        None => ToolCall { title: text.into(), ..ToolCall::default() },
    }
}

fn plan_steps(text: &str) -> Option<Vec<PlanStep>> {
    let mut steps: Vec<PlanStep> = Vec::new();
    for line in text.split('\n') {
        let (status, step) = match line.split_at_checked(4) {
            Some(("[x] ", step)) => (PlanStepStatus::Completed, step),
            Some(("[>] ", step)) => (PlanStepStatus::InProgress, step),
            Some(("[ ] ", step)) => (PlanStepStatus::Pending, step),
            _ => {
                steps.last_mut()?.text += &format!("\n{line}");
                continue;
            }
        };
        steps.push(PlanStep { text: step.into(), status });
    }
    Some(steps)
}

fn summary_and_caveat(text: &str) -> (&str, Option<CompletionCaveat>) {
    for caveat in CompletionCaveat::VARIANTS {
        match text.strip_suffix(&caveat.to_string()) {
            Some("") => return ("", Some(*caveat)),
            Some(start) if start.ends_with('\n') && !start.starts_with(char::is_whitespace) => {
                return (&start[..start.len() - 1], Some(*caveat));
            }
            _ => {}
        }
    }
    (text, None)
}
