//! The payloads of a task's events. Their field names are those that apps know from 0bridge.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use tieline_core::{Event, EventKind, Evidence, Name, QuestionId, QuestionKind, QuestionSource, Task, TaskId};
use tieline_store::hub::Mirrored;

use crate::{
    state::Hub,
    tasks::{Update, render_evidence},
};

#[derive(Serialize, JsonSchema)]
struct TaskEventHeader {
    machine: Name,
    task: TaskId,
    /// The first line of the task's request.
    title: String,
    project: String,
    /// When `cut` is true, bridge__host_status with this `event` gives the whole text.
    event: i64,
    cut: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct QuestionPayload {
    #[serde(flatten)]
    header: TaskEventHeader,
    /// What to pass to bridge__host_answer.
    question_id: QuestionId,
    question: String,
    kind: QuestionKind,
    /// Whether only the owner can allow it, outside the chat.
    needs_owner: bool,
    /// Set when the worker needs the user's own hands: where they take control of its desktop.
    #[serde(skip_serializing_if = "Option::is_none")]
    link: Option<String>,
    worker: Option<Name>,
    /// worker: it wrote the question down. herdr or tmux: it is stopped at a prompt there. devlead: a ledger's team
    /// asks.
    source: QuestionSource,
    options: Vec<ChoicePayload>,
    #[schemars(with = "String")]
    asked_at: Timestamp,
}

#[derive(Serialize, JsonSchema)]
struct ChoicePayload {
    key: String,
    label: String,
    detail: Option<String>,
    recommended: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct CompletedPayload {
    #[serde(flatten)]
    header: TaskEventHeader,
    evidence: String,
    /// The evidence as data. Null when it is only an outside supervisor's word.
    proof: Option<Evidence>,
    result: Option<String>,
    pr: Option<String>,
    #[schemars(with = "String")]
    completed_at: Timestamp,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct FailedPayload {
    #[serde(flatten)]
    header: TaskEventHeader,
    reason: String,
    proof: Option<Evidence>,
    #[schemars(with = "String")]
    failed_at: Timestamp,
}

/// Returns the payload for `row`, which is a question, a completion or a failure of `task`.
pub(super) fn task_event_payload(hub: &Hub, task: Task, row: Mirrored<Event>) -> Value {
    let Update { kind, machine, event, at, text, cut, evidence: proof, result, pr, link, .. } =
        Update::new(hub, row.clone(), 8000);
    let header = TaskEventHeader { machine, task: task.id, title: task.title, project: task.project, event, cut };
    match (kind, row.value.question) {
        (EventKind::Question, Some(asked)) => {
            let option = |choice: tieline_core::Choice| ChoicePayload {
                key: choice.key,
                label: choice.label,
                detail: choice.detail,
                recommended: choice.recommended,
            };
            json!(QuestionPayload {
                header,
                question_id: asked.id,
                question: text,
                kind: asked.kind,
                needs_owner: asked.needs_owner(),
                link,
                worker: task.worker,
                source: asked.source.unwrap_or(QuestionSource::Worker),
                options: asked.options.into_iter().map(option).collect(),
                asked_at: at,
            })
        }
        (EventKind::Completed, _) => {
            let (evidence, result) = match &proof {
                Some(proof) => (render_evidence(proof).trim().into(), Some(text)),
                None => (text, result),
            };
            json!(CompletedPayload { header, evidence, proof, result, pr, completed_at: at })
        }
        _ => json!(FailedPayload { header, reason: text, proof, failed_at: at }),
    }
}
