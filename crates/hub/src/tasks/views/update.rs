//! An event as callers see it, cut to size.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_core::{
    Attachment, Choice, Event, EventKind, Evidence, Name, Question, QuestionId, QuestionKind, QuestionSource, TaskId,
    TaskState, ToolCall, text,
};
use tieline_store::hub::Mirrored;

use super::{
    evidence::shorten_evidence,
    question::{approval_link, desktop_link},
};
use crate::{
    state::Hub,
    tasks::{race::RaceAttempt, supervisors},
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Update {
    /// question, completed, failed, cancelled, progress or notice; in a task's history also requested, followup,
    /// answered, withdrawn, step, message, thought, tool, plan, attached, check, context, landed and discarded.
    #[schemars(with = "String")]
    pub kind: EventKind,
    /// The work log's own kind for it, on a machine with an outside supervisor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_kind: Option<String>,
    pub task: Option<TaskId>,
    /// The task's state right after this. For a question that is settled, its state now.
    pub state: Option<TaskState>,
    pub machine: Name,
    /// This event's id on its machine.
    pub event: i64,
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// The id of the question that this asks, answers or withdraws.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<QuestionId>,
    /// Set when this asks a question that no longer waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settled: Option<QuestionOutcome>,
    /// With a completion: what to do about it now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub next: Option<CompletionAdvice>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question_kind: Option<QuestionKind>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<QuestionSource>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<Choice>,
    /// Whether `choice` may have several keys, with commas between them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_several: bool,
    /// Whether only the owner can allow this permission prompt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_owner: bool,
    /// The page where the owner can.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approve_at: Option<String>,
    /// Set when the worker needs the user's own hands: where they take control of its desktop. Handing back answers it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attachment: Option<Attachment>,
    /// For a message or a thought: the live stream that had it while it was being written. A call's stream has its id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stream: Option<String>,
    /// The files that came with the user's message.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Attachment>,
    /// With the kind tool: the call. A call that ends after its first update has a second one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<ToolCall>,
    /// With the last ending of a race: every attempt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<RaceAttempt>,
    /// With any other ending in a race: the attempts that the comparison waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub racing: Vec<TaskId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
    /// What an outside supervisor wrote besides its evidence, which is the text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pr: Option<String>,
    /// Whether the text, the files or the check's output were cut. Status with `event` gives them whole.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
    /// Whether all that was cut is the start of a check that passed, which a model has no need to fetch.
    #[serde(skip)]
    pub cut_is_harmless: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum QuestionOutcome {
    Answered,
    Allowed,
    Denied,
    Withdrawn,
}

/// What to do about a completion. It is sent as its words for a model.
#[derive(Serialize, Deserialize)]
pub enum CompletionAdvice {
    /// The work waits for review. A person is told the commands for that instead.
    #[serde(rename = "Next: tell the user what changed. bridge__host_diff shows it, bridge__host_followup asks for \
                      more, and bridge__host_land asks the owner to land it.")]
    Review,
    /// The task was asked only to plan.
    #[serde(rename = "Next: tell the user the plan. To go ahead with it, call bridge__host_followup with `mode` edit.")]
    GoAhead,
    /// Nothing needs doing, and this says what has happened since.
    #[serde(untagged)]
    Nothing(String),
}

impl Update {
    /// Makes an update of an event. `budget` bounds the text, and the files and the check's output share as much again.
    pub(crate) fn new(hub: &Hub, mirrored: Mirrored<Event>, budget: usize) -> Self {
        let Mirrored { machine, value: event, .. } = mirrored;
        let words = event.words();
        let text = text::head(&words, budget).to_owned();
        let mut cut = text.len() < words.len();
        let tool = event.tool_call().cloned().map(|mut call| {
            call.shorten(budget / 4);
            cut |= Some(&call) != event.tool_call();
            call.title = text::shorten(&call.title, 200).into();
            call
        });
        let counts =
            |evidence: &Evidence| (evidence.files.len(), evidence.attachments.len(), evidence.second_opinion.clone());
        let is_text_whole = !cut;
        let whole_counts = event.evidence().map(counts);
        let evidence = event.evidence().cloned().map(|evidence| shorten_evidence(evidence, budget, &mut cut));
        let has_passed =
            evidence.as_ref().and_then(|evidence| evidence.check.as_ref()).is_some_and(|check| check.passed);
        let asked = event.question.as_ref().filter(|_| event.kind() == EventKind::Question);
        let mut update = Self {
            kind: event.kind(),
            task: event.task.as_ref().map(|task| task.id),
            state: event.task.as_ref().map(|task| task.state),
            link: asked.and_then(|question| desktop_link(hub, &machine, question)),
            approve_at: asked.and_then(|question| approval_link(hub, &machine, question)),
            cut_is_harmless: has_passed && is_text_whole && whole_counts == evidence.as_ref().map(counts),
            attachment: event.attachment().cloned(),
            files: event.sent_files().into(),
            stream: event.stream().filter(|_| tool.is_none()).map(Into::into),
            tool,
            settled: None,
            next: None,
            attempts: Vec::new(),
            racing: Vec::new(),
            machine,
            event: event.number(),
            log_kind: None,
            result: None,
            pr: None,
            source: asked.and_then(|question| question.source),
            at: event.at,
            question: event.question.as_ref().map(|question| question.id),
            question_kind: asked.map(|question| question.kind),
            options: asked.map(|question| question.options.clone()).unwrap_or_default(),
            takes_several: asked.is_some_and(|question| question.takes_several),
            needs_owner: asked.is_some_and(Question::needs_owner),
            text,
            evidence,
            cut,
        };
        supervisors::add_details(&mut update, &event, budget);
        update
    }

    pub(crate) fn attachments(&self) -> impl DoubleEndedIterator<Item = &Attachment> {
        self.evidence.iter().flat_map(|evidence| &evidence.attachments).chain(&self.attachment)
    }
}
