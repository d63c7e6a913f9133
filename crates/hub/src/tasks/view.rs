//! Events as callers see them: cut to size, and put into words.

use std::fmt::Write;
use tieline_core::{
    Attachment, Choice, Event, EventKind, Evidence, Name, Question, QuestionId, QuestionKind, QuestionSource, Reader,
    TaskId, TaskState, ToolCall, text,
};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tieline_store::hub::Mirrored;

use super::{
    attachment,
    race::{self, Attempt},
};
use crate::{
    paths::{desktop_path, task_path},
    results::{json_size, quoted},
    state::Hub,
};

pub(super) const REVIEW_IT: &str = "Next: tell the user what changed. bridge__host_diff shows it, bridge__host_followup asks for \
                                    more, and bridge__host_land asks the owner to land it.";
const PASSED_CHECK_BYTES: usize = 400;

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
    pub settled: Option<Settled>,
    /// With a completion: what to do about it now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question_kind: Option<QuestionKind>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<QuestionSource>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<Choice>,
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
    /// With the kind tool: the call. A call that ends after its first update has a second one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<ToolCall>,
    /// With the last ending of a race: every attempt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Attempt>,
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
    pub lacks_nothing_of_note: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Settled {
    Answered,
    Allowed,
    Denied,
    Withdrawn,
}

impl Update {
    /// `budget` bounds the text; the files and the check's output get a share of the same size between them.
    pub(crate) fn new(hub: &Hub, mirrored: Mirrored<Event>, budget: usize) -> Self {
        let Mirrored { machine, value: event, .. } = mirrored;
        let words = event.words();
        let text = text::head(&words, budget).to_owned();
        let mut cut = text.len() < words.len();
        let tool = event.tool_call().cloned().map(|mut call| {
            call.title = text::shorten(&call.title, 200).into();
            call.shorten(budget / 4);
            call
        });
        let (number, logged) = (event.number(), event.work_log_reference());
        let short = |words: &Option<String>| words.as_ref().map(|words| text::shorten(words, budget / 4).into());
        let counts = |evidence: &Evidence| (evidence.files.len(), evidence.attachments.len());
        let (is_text_whole, whole_counts) = (!cut, event.evidence().map(counts));
        let evidence = event.evidence().cloned().map(|evidence| fit(evidence, budget, &mut cut));
        let has_passed =
            evidence.as_ref().and_then(|evidence| evidence.check.as_ref()).is_some_and(|check| check.passed);
        let asked = event.question.as_ref().filter(|_| event.kind() == EventKind::Question);
        Self {
            kind: event.kind(),
            task: event.task.as_ref().map(|task| task.id),
            state: event.task.as_ref().map(|task| task.state),
            link: asked.and_then(|question| desktop_link(hub, &machine, question)),
            approve_at: asked.and_then(|question| approval_link(hub, &machine, question)),
            lacks_nothing_of_note: has_passed && is_text_whole && whole_counts == evidence.as_ref().map(counts),
            attachment: event.attachment().cloned(),
            tool,
            settled: None,
            next: None,
            attempts: Vec::new(),
            racing: Vec::new(),
            machine,
            event: number,
            log_kind: logged.map(|logged| logged.kind.clone()),
            result: logged.and_then(|logged| short(&logged.result)),
            pr: logged.and_then(|logged| short(&logged.pr)),
            source: asked.and_then(|question| question.source),
            at: event.at,
            question: event.question.as_ref().map(|question| question.id),
            question_kind: asked.map(|question| question.kind),
            options: asked.map(|question| question.options.clone()).unwrap_or_default(),
            needs_owner: asked.is_some_and(Question::needs_owner),
            text,
            evidence,
            cut,
        }
    }

    pub fn render(&self, reader: Reader) -> String {
        let task = self.task.map_or_else(|| self.machine.to_string(), |task| task.to_string());
        let mut out = match (self.question, self.question_kind) {
            (Some(id), _) if self.settled.is_some() => {
                let settled = self.settled.map(|settled| settled.to_string()).unwrap_or_default();
                format!(
                    "{task} had question {id}, which has been {settled} and needs nothing more{}",
                    quoted(&text::shorten(&self.text, 200))
                )
            }
            (Some(id), Some(kind)) => {
                let asked = Asked {
                    id,
                    task: &task,
                    kind,
                    options: &self.options,
                    needs_owner: self.needs_owner,
                    source: self.source,
                    link: self.link.as_deref(),
                    approve_at: self.approve_at.as_deref(),
                };
                asked.render(&self.text, reader)
            }
            (Some(id), None) => format!("{task} question {id} {}{}", self.kind, quoted(&self.text)),
            _ if self.kind == EventKind::Attached => {
                format!(
                    "{task} attached{}",
                    quoted(&self.attachment.iter().map(attachment::describe).collect::<String>())
                )
            }
            _ if self.log_kind.is_some() => {
                let (kind, event) = (self.log_kind.as_deref().unwrap_or_default(), self.event);
                let claim = if self.kind == EventKind::Completed {
                    "\n  This is the supervisor's word: tieline ran no check."
                } else {
                    ""
                };
                let words: String =
                    [&self.text].into_iter().chain(&self.result).chain(&self.pr).map(|it| quoted(it)).collect();
                format!("{task} {} ({kind}, event {event}){words}{claim}", self.kind)
            }
            _ if matches!(
                self.kind,
                EventKind::Step | EventKind::Progress | EventKind::Notice | EventKind::Landed | EventKind::Discarded
            ) =>
            {
                format!("{task} {}", self.text)
            }
            _ => {
                let summary = self.evidence.as_ref().filter(|_| self.kind == EventKind::Completed).map(summarize);
                let next = self.next.as_deref().map(|next| match (next, reader) {
                    (REVIEW_IT, Reader::Person) => {
                        format!("\n  Next: tieline host diff {task}, then tieline land {task}")
                    }
                    _ => format!("\n  {next}"),
                });
                format!(
                    "{task} {}{}{}{}",
                    self.kind,
                    summary.unwrap_or_default(),
                    next.unwrap_or_default(),
                    quoted(&self.text)
                )
            }
        };
        if let Some(evidence) = &self.evidence {
            out += &render_evidence(evidence);
        }
        if self.cut && !self.lacks_nothing_of_note {
            out += &rest(self.event, reader);
        }
        if !self.racing.is_empty() {
            let others: Vec<_> = self.racing.iter().map(TaskId::to_string).collect();
            let _ = write!(out, "\n  It races with {}. The last to end comes with a comparison.", others.join(", "));
        }
        if !self.attempts.is_empty() {
            let _ = write!(out, "\n{}", race::render(&self.attempts));
        }
        out
    }

    /// Whether the update has words from a worker or a repo, and not only tieline's own.
    pub(super) fn has_outside_content(&self) -> bool {
        let is_own_remark = self.log_kind.is_none()
            && matches!(
                self.kind,
                EventKind::Step | EventKind::Progress | EventKind::Notice | EventKind::Landed | EventKind::Discarded
            );
        let has_details =
            self.evidence.is_some() || self.attachment.is_some() || self.result.is_some() || self.pr.is_some();
        let has_text = !self.text.is_empty() && (!is_own_remark || self.question.is_some());
        has_text || has_details || !self.options.is_empty() || !self.attempts.is_empty()
    }

    pub(super) fn attachments(&self) -> impl DoubleEndedIterator<Item = &Attachment> {
        self.evidence.iter().flat_map(|evidence| &evidence.attachments).chain(&self.attachment)
    }
}

pub(super) fn desktop_link(hub: &Hub, machine: &Name, question: &Question) -> Option<String> {
    question.at_desktop.then(|| hub.url_of(&desktop_path(machine, question.task)))
}

pub(super) fn approval_link(hub: &Hub, machine: &Name, question: &Question) -> Option<String> {
    question.needs_owner().then(|| hub.url_of(&task_path(machine, question.task)))
}

/// Cuts evidence to about `budget` bytes. A check's last lines say the most, so those stay.
pub(super) fn fit(mut evidence: Evidence, budget: usize, cut: &mut bool) -> Evidence {
    evidence.changes = None;
    evidence.message = evidence.message.map(|message| text::shorten(&message, budget / 4).into());
    if let Some(new) = &mut evidence.since_review {
        let start = text::head(&new.diff, budget / 2);
        new.cut |= start.len() < new.diff.len();
        new.diff = start.into();
    }
    while json_size(&evidence.attachments) > budget / 2 && !evidence.attachments.is_empty() {
        evidence.attachments.remove(0);
        *cut = true;
    }
    let listed = evidence.files.len();
    let left = evidence.shorten_files(budget / 2);
    *cut |= evidence.files.len() < listed;
    if let Some(check) = &mut evidence.check {
        let output = text::tail(&check.output, budget / 2 + left);
        *cut |= output.len() < check.output.len();
        check.output = output.into();
        check.command = text::shorten(&check.command, 500).into();
    }
    evidence
}

pub(super) struct Asked<'a> {
    pub id: QuestionId,
    pub task: &'a str,
    pub kind: QuestionKind,
    pub options: &'a [Choice],
    pub needs_owner: bool,
    pub source: Option<QuestionSource>,
    pub link: Option<&'a str>,
    pub approve_at: Option<&'a str>,
}

impl Asked<'_> {
    pub fn render(&self, text: &str, reader: Reader) -> String {
        let Self { id, task, .. } = self;
        if self.kind == QuestionKind::Permission {
            let words = if self.source.is_some_and(QuestionSource::is_pane) { " [WORDS TO TYPE]" } else { "" };
            let next = match (reader, self.needs_owner) {
                (Reader::Person, _) if self.options.iter().any(|option| option.key == Choice::ALLOW_FOR_TASK) => {
                    format!("tieline approve {id} [--task], or tieline deny {id}")
                }
                (Reader::Person, _) => format!("tieline approve {id}{words}, or tieline deny {id}"),
                (_, true) => {
                    let page = self.approve_at.map(|link| format!(" ({link})")).unwrap_or_default();
                    format!(
                        "Only the owner can allow this, on the dashboard{page} or by running `tieline approve {id}{words}`. You may deny it."
                    )
                }
                (_, false) => "Ask the user, then answer with the choice \"allow\" or \"deny\".".into(),
            };
            return format!("{task} asks permission (question {id}){}\n  {next}", quoted(text));
        }
        let mut words = text.trim_end().to_owned();
        // A log's question has its options in its text.
        for Choice { key, label, detail, .. } in self.options.iter().filter(|_| self.source.is_none()) {
            let _ = write!(
                words,
                "\n{key}) {label}{}",
                detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default()
            );
        }
        let or_pick = self.options.first().map(|first| format!(", or --choice {}", first.key)).unwrap_or_default();
        let next = reader.pick(String::new(), format!("\n  tieline host answer {id} \"…\"{or_pick}"));
        let link = self.link.map(|link| {
            let lead = reader.pick("Give the user this link, where they take", "Take");
            format!("\n  {lead} control of its desktop; handing back answers this: {link}")
        });
        format!("{task} asks (question {id}){}{}{next}", quoted(&words), link.unwrap_or_default())
    }
}

/// The end of a check that passed has its totals. The rest is the names of passing tests.
fn last_lines(output: &str) -> String {
    let end = text::tail(output, PASSED_CHECK_BYTES);
    if end.len() == output.len() {
        return output.into();
    }
    let whole_lines = end.split_once('\n').map(|(_, rest)| rest).filter(|rest| !rest.trim().is_empty());
    format!("…\n{}", whole_lines.unwrap_or(end))
}

/// What follows "completed" on a completion's first line.
fn summarize(evidence: &Evidence) -> String {
    let files = match evidence.file_count() {
        0 => return String::new(),
        1 => "1 file".into(),
        count => format!("{count} files"),
    };
    let verdict = match &evidence.check {
        None => "no check was run",
        Some(check) if check.passed => "the check passed",
        Some(_) => "the check FAILED",
    };
    format!(": {files} changed, and {verdict}")
}

pub(crate) fn render_evidence(evidence: &Evidence) -> String {
    let Evidence { branch, commit, files, more_files, check, attachments, message, since_review, .. } = evidence;
    let mut out = format!("\n  branch {branch} at {}", text::head(commit, 10));
    let _ = match (evidence.file_count(), more_files) {
        (0, _) => write!(out, "\n  no files changed, so there is nothing to check or to land"),
        (_, 0) => write!(out, "\n  changed files{}", quoted(&files.join("\n"))),
        (count, _) => write!(out, "\n  {count} changed files, which start with{}", quoted(&files.join("\n"))),
    };
    let _ = match since_review {
        None => Ok(()),
        Some(new) if new.diff.is_empty() && !new.cut => write!(out, "\n  nothing is new since it was approved"),
        Some(new) => {
            let rest = if new.cut { "; all of that is in its diff with --new, or `only_new`" } else { "" };
            write!(
                out,
                "\n  new since it was approved (lines +{} -{}{rest}){}",
                new.added,
                new.removed,
                quoted(&new.diff)
            )
        }
    };
    if let Some(message) = message {
        let _ = write!(out, "\n  commit message{}", quoted(message));
    }
    match check {
        None if evidence.file_count() == 0 => {}
        None => out += "\n  unchecked: no check was run, so this is only the worker's claim",
        Some(check) => {
            let verdict = if check.passed { "passed" } else { "FAILED" };
            let output = if check.passed { last_lines(&check.output) } else { check.output.clone() };
            let _ = write!(out, "\n  check {verdict}: {}{}", check.command, quoted(&output));
        }
    }
    if !attachments.is_empty() {
        let lines: Vec<_> = attachments.iter().map(attachment::describe).collect();
        let _ = write!(out, "\n  attached by the worker{}", quoted(&lines.join("\n")));
    }
    out
}

pub(super) fn rest(event: i64, reader: Reader) -> String {
    reader.pick(
        format!("\n  This was cut. bridge__host_status with event {event} gives all of it."),
        format!("\n  Cut. For all of it: tieline host status --event {event}"),
    )
}
