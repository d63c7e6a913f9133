//! Reads a work log, one entry at a time, into the tasks, questions and events that the hub knows.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CURRENT_QUESTION, Fields, OWN_KEY_PREFIX, WorkLogEntry, kind, options, time, word};
use crate::{
    Choice, Event, EventBody, EventKind, Name, Question, QuestionId, QuestionKind, QuestionSource, QuestionStatus,
    SendId, SupervisorEntry, Task, TaskId, TaskState, WorkLogReference, limits, text,
};

/// How a log is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BoardOptions {
    /// Whether a team stands between the workers and the user.
    pub is_ledger: bool,
    /// Whether an app may answer a prompt in a pane.
    pub app_may_approve: bool,
}

/// Where a log stands: its tasks, and the question that is open on each.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Board {
    pub reading: BoardOptions,
    pub tasks_by_id: BTreeMap<TaskId, BoardTask>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoardTask {
    pub fields: Fields,
    pub request: Option<SendId>,
    pub created: Timestamp,
    pub updated: Timestamp,
    pub asked: Option<BoardQuestion>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoardQuestion {
    pub question: Question,
    pub pane: Option<Pane>,
}

/// Where a worker is stopped at a prompt, and the name that it has there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pane {
    pub id: String,
    pub worker: String,
    /// Herdr's count of the worker's changes of state when it asked, if whoever saw it noted that.
    pub seq: Option<u64>,
}

/// What an entry comes to. The events have no ids yet.
#[derive(Debug, Default)]
pub struct EntryEffects {
    pub events: Vec<Event>,
    /// Whether tieline gives the entry's kind no meaning. It is passed on as text.
    pub is_unknown: bool,
}

/// A request that is in the work ledger and has no task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnlinkedRequest {
    pub request: SendId,
    /// The text of the request's entry, should the log be lost before a team takes it up.
    pub text: String,
    pub event: Option<i64>,
    /// Lines of other sends that name this request. A team that copies such a line has not taken the request up.
    pub echoes: Vec<String>,
}

impl UnlinkedRequest {
    /// Notes the lines of another send's `words` that name this request. Returns whether there were any.
    pub fn hear(&mut self, words: &str) -> bool {
        let id = self.request.as_str();
        let before = self.echoes.len();
        let lines = words.lines().map(str::trim).filter(|line| line.contains(id) && *line != id);
        self.echoes.extend(lines.map(String::from));
        self.echoes.len() > before
    }

    /// Whether this entry says which task the request became. An app's own words never do.
    pub fn is_taken_up_by(&self, entry: &WorkLogEntry) -> bool {
        let is_ours = entry.has_key(OWN_KEY_PREFIX) || [kind::CONTEXT, kind::DELIVERED].contains(&&*entry.kind);
        entry.task().is_some() && !is_ours && self.is_named_in(&entry.data)
    }

    fn is_named_in(&self, value: &Value) -> bool {
        let id = self.request.as_str();
        match value {
            Value::String(text) if text.contains(id) => {
                self.echoes.iter().fold(text.clone(), |text, echo| text.replace(echo, "")).contains(id)
            }
            Value::Array(items) => items.iter().any(|item| self.is_named_in(item)),
            Value::Object(fields) => fields.values().any(|field| self.is_named_in(field)),
            _ => false,
        }
    }
}

impl BoardTask {
    fn new(at: Timestamp) -> Self {
        Self { fields: Fields::new(), request: None, created: at, updated: at, asked: None }
    }

    pub fn get(&self, field: &str) -> Option<String> {
        word(self.fields.get(field))
    }

    fn status(&self) -> String {
        self.get("status").unwrap_or("requested".into())
    }

    pub fn state(&self) -> TaskState {
        match self.status().trim().to_lowercase().as_str() {
            "completed" => TaskState::Completed,
            "failed" => TaskState::Failed,
            "cancelled" | "canceled" => TaskState::Cancelled,
            _ if self.asked.is_some() => TaskState::Waiting,
            "requested" | "queued" => TaskState::Queued,
            _ => TaskState::Running,
        }
    }

    pub fn task(&self, id: TaskId) -> Task {
        // The line is long enough that a secret in it is still whole when it is masked.
        let line = |field| {
            let whole = self.get(field).unwrap_or_default();
            text::shorten(text::plain(&whole).trim().lines().next().unwrap_or_default(), 1000).into_owned()
        };
        Task {
            state: self.state(),
            status: Some(text::title(&self.status())),

            request: self.request.clone(),
            repo: line("repo"),
            project: line("project"),
            priority: line("priority").parse().unwrap_or_default(),
            worker: self.get("worker").or(self.get("agent")).map(|name| Name::nearest(&name)),
            updated: self.updated,
            ..Task::new(id, line("title"), self.created)
        }
    }

    /// An event that only brings the hub's copy of the task and its open question up to date.
    pub fn sync(&self, id: TaskId) -> Event {
        let question = self.asked.as_ref().map(|asked| asked.question.clone());
        Event { task: Some(self.task(id)), question, ..Event::new(0, self.updated, EventBody::Sync) }
    }

    /// Closes the open question, if `is_over`.
    pub fn close(&mut self, id: TaskId, is_over: impl FnOnce(&Question) -> bool) -> Option<Event> {
        let question = self.asked.take_if(|asked| is_over(&asked.question))?.question;
        Some(Event { question: Some(Question { status: QuestionStatus::Closed, ..question }), ..self.sync(id) })
    }

    /// A prompt lasts only while it is the task's current question. A question that was written down is taken off the
    /// task whenever its worker is not blocked, and still wants its answer.
    fn close_stale(&mut self, id: TaskId) -> Option<Event> {
        let has_ended = !self.state().is_open();
        let current = self.get(CURRENT_QUESTION);
        self.close(id, |question| has_ended || (question.is_in_pane() && current != Some(question.id.to_string())))
    }
}

impl Board {
    /// Takes a task as the log now has it, which can change with no entry.
    pub fn refresh(&mut self, id: TaskId, fields: Fields, now: Timestamp) -> Option<Event> {
        let updated = fields.get("updated").and_then(Value::as_f64).map_or(now, time);
        let before = self.tasks_by_id.get(&id).map(|board_task| board_task.task(id));
        let board_task = self.tasks_by_id.entry(id).or_insert_with(|| BoardTask::new(updated));
        board_task.fields = fields;
        board_task.close_stale(id).or_else(|| (before != Some(board_task.task(id))).then(|| board_task.sync(id)))
    }

    pub fn read(&mut self, entry: &WorkLogEntry) -> EntryEffects {
        let known_kind = self.kind_of(entry);
        let mut report = SupervisorEntry {
            shown_as: known_kind.unwrap_or(if entry.task().is_some() { EventKind::Step } else { EventKind::Notice }),
            text: text::shorten(&entry.get("text").unwrap_or_default(), 3 * limits::TEXT_CHARS).into(),
            reference: WorkLogReference {
                id: entry.id,
                kind: text::title(&entry.kind),
                is_ledger: self.reading.is_ledger,
                ..WorkLogReference::default()
            },
        };
        let mut events = Vec::new();
        let mut task = None;
        let mut question = None;
        if let Some(id) = entry.task() {
            let board_task = self.tasks_by_id.entry(id).or_insert_with(|| BoardTask::new(entry.time()));
            board_task.updated = entry.time();
            events.extend(apply_entry(board_task, id, entry, &mut report, self.reading));
            task = Some(board_task.task(id));
            let asked = board_task.asked.as_ref().filter(|_| report.shown_as == EventKind::Question);
            question = asked.map(|asked| asked.question.clone());
        }
        if report.text.is_empty() && matches!(report.shown_as, EventKind::Step | EventKind::Notice) {
            report.text = entry.data.as_object().map(describe_fields).unwrap_or_default();
        }
        if report.shown_as != EventKind::Sync || task.is_some() {
            events.push(Event { task, question, ..Event::new(0, entry.time(), EventBody::SupervisorEntry(report)) });
        }
        EntryEffects { events, is_unknown: known_kind.is_none() }
    }

    fn kind_of(&self, entry: &WorkLogEntry) -> Option<EventKind> {
        let has_task = entry.task().is_some();
        Some(match entry.kind.as_str() {
            kind::REQUEST | kind::SENT_REQUEST => EventKind::Requested,
            kind::FOLLOWUP | kind::SENT_FOLLOWUP => EventKind::Followup,
            kind::DECISION | kind::ANSWER_PENDING => EventKind::Answered,
            kind::CONTEXT => EventKind::Context,
            kind::REPLY => EventKind::Message,
            kind::ERROR | kind::ANSWER_UNCONFIRMED => EventKind::Notice,
            kind::DELIVERED => EventKind::Sync,
            kind::QUESTION if self.reading.is_ledger => EventKind::Sync,
            kind::QUESTION | kind::HANDOFF if !has_task => EventKind::Notice,
            kind::QUESTION => EventKind::Question,
            kind::HANDOFF if options(&entry.get("text").unwrap_or_default()).is_empty() => EventKind::Progress,
            kind::HANDOFF => EventKind::Question,
            kind::TASK_COMPLETED if has_task => EventKind::Completed,
            kind::TASK_UPDATED if has_task => {
                match entry.get("status").map(|status| status.trim().to_lowercase()).as_deref() {
                    Some("failed") => EventKind::Failed,
                    Some("cancelled" | "canceled") => EventKind::Cancelled,
                    _ => EventKind::Step,
                }
            }
            kind::TASK_REQUESTED | kind::LINKED | kind::QUESTION_CLEARED => EventKind::Step,
            kind::ANSWER_DELIVERED | kind::ANSWER_FORWARDED => EventKind::Step,
            _ => return None,
        })
    }
}

/// Changes a task as an entry says, and fills in the entry's report. Returns the closing of a question, if it closed
/// one.
fn apply_entry(
    board_task: &mut BoardTask,
    id: TaskId,
    entry: &WorkLogEntry,
    report: &mut SupervisorEntry,
    reading: BoardOptions,
) -> Option<Event> {
    match entry.kind.as_str() {
        kind::TASK_REQUESTED | kind::TASK_UPDATED | kind::TASK_COMPLETED => {
            board_task.fields.extend(entry.data.as_object().cloned().unwrap_or_default());
            if report.shown_as == EventKind::Completed {
                board_task.fields.insert("status".into(), "completed".into());
                report.text = board_task.get("evidence").unwrap_or_default();
                report.reference.result = board_task.get("result");
                report.reference.pr = board_task.get("pr");
            } else if report.shown_as == EventKind::Failed {
                let said = ["reason", "error", "result", "evidence", "text"].iter().find_map(|field| entry.get(field));
                report.text = said.unwrap_or_default();
            }
            board_task.close_stale(id)
        }
        _ if report.shown_as == EventKind::Question => {
            let replaced = board_task.close(id, |_| true);
            let asked = question_from_entry(entry, id, std::mem::take(&mut report.text), reading);
            if entry.kind == kind::QUESTION {
                board_task.fields.insert(CURRENT_QUESTION.into(), entry.id.into());
            }
            board_task.asked = Some(asked);
            replaced
        }
        kind::ANSWER_PENDING | kind::ANSWER_FORWARDED => board_task
            .close(id, |open| entry.dedupe.as_ref().is_some_and(|key| key.ends_with(&format!(":{}", open.id)))),
        // A decision that names a question, by its key or as a button does, is about no other.
        kind::DECISION => board_task.close(id, |open| {
            match entry.dedupe.as_ref().and_then(|key| key.strip_prefix("dots-decision:")) {
                Some(named) => named == open.id.to_string(),
                None => !report.text.starts_with("choice: ") || report.text.contains(&format!("|e{}|", open.id)),
            }
        }),
        kind::QUESTION_CLEARED => board_task.close(id, |_| true),
        _ => None,
    }
}

fn question_from_entry(entry: &WorkLogEntry, task: TaskId, text: String, reading: BoardOptions) -> BoardQuestion {
    let worker = entry.get("agent").filter(|_| entry.kind == kind::QUESTION);
    let seq = entry.get("seq").and_then(|seq| seq.parse().ok());
    let pane = worker.map(|worker| Pane { id: entry.get("pane").unwrap_or_default(), worker, seq });
    let source = match &pane {
        Some(pane) if pane.id.starts_with('%') => QuestionSource::Tmux,
        Some(_) => QuestionSource::Herdr,
        None if entry.kind == kind::HANDOFF => QuestionSource::Devlead,
        None => QuestionSource::Worker,
    };
    let is_owners = source.is_pane() && !reading.app_may_approve;
    let question = Question {
        id: QuestionId(entry.id),
        task,
        kind: if is_owners { QuestionKind::Permission } else { QuestionKind::Question },
        options: if is_owners { Choice::permission() } else { options(&text) },
        text: if is_owners { text::visible(&text) } else { text },
        options_only: false,
        takes_several: false,
        app_may_approve: reading.app_may_approve,
        asked: entry.time(),
        status: QuestionStatus::Open,
        source: Some(source),
        landing: None,
        at_desktop: false,
    };
    BoardQuestion { question, pane }
}

/// Puts an entry's data in words, for an entry that has no text.
fn describe_fields(fields: &Fields) -> String {
    let said = fields.iter().filter(|(name, _)| !["task_id", "updated", "delivery"].contains(&name.as_str()));
    let lines: Vec<_> = said.filter_map(|(name, value)| Some(format!("{name}: {}", word(Some(value))?))).collect();
    text::shorten(&lines.join("\n"), limits::TEXT_CHARS).into()
}
