//! What a task's events carry. The names are those that apps know from 0bridge.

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
struct About {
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
pub(super) struct Asked {
    #[serde(flatten)]
    about: About,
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
    /// worker: it wrote the question down. herdr or tmux: it is stopped at a prompt there. devlead: a ledger's team asks.
    source: QuestionSource,
    options: Vec<Choice>,
    #[schemars(with = "String")]
    asked_at: Timestamp,
}

#[derive(Serialize, JsonSchema)]
struct Choice {
    key: String,
    label: String,
    detail: Option<String>,
    recommended: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Completed {
    #[serde(flatten)]
    about: About,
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
pub(super) struct Failed {
    #[serde(flatten)]
    about: About,
    reason: String,
    proof: Option<Evidence>,
    #[schemars(with = "String")]
    failed_at: Timestamp,
}

/// `row` is a question, a completion or a failure of `task`.
pub(super) fn of(hub: &Hub, task: Task, row: Mirrored<Event>) -> Value {
    let Update { kind, machine, event, at, text, cut, evidence: proof, result, pr, link, .. } =
        Update::new(hub, row.clone(), 8000);
    let about = About { machine, task: task.id, title: task.title, project: task.project, event, cut };
    match (kind, row.value.question) {
        (EventKind::Question, Some(asked)) => {
            let option = |it: tieline_core::Choice| Choice {
                key: it.key,
                label: it.label,
                detail: it.detail,
                recommended: it.recommended,
            };
            json!(Asked {
                about,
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
            json!(Completed { about, evidence, proof, result, pr, completed_at: at })
        }
        _ => json!(Failed { about, reason: text, proof, failed_at: at }),
    }
}
