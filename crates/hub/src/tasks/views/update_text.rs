//! Puts an update into words.

use std::fmt::Write;

use serde_json::json;
use tieline_core::{EventKind, QuestionId, Reader, TaskId, ToolCallStatus, text};

use super::{
    evidence::{render_evidence, summarize_evidence},
    question::QuestionText,
    update::{CompletionAdvice, Update},
};
use crate::{
    results::quoted,
    tasks::{attachment, race, supervisors},
};

impl Update {
    pub fn render(&self, reader: Reader) -> String {
        let mut out = self.render_headline(reader);
        for file in &self.files {
            let _ = write!(out, "\n  with {}", attachment::describe(file));
        }
        if let Some(evidence) = &self.evidence {
            out += &render_evidence(evidence);
        }
        if self.cut && !self.cut_is_harmless {
            out += &cut_note(self.event, reader);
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

    /// Whether the update has content from a worker or a repo, and not only tieline's own words.
    pub(crate) fn has_outside_content(&self) -> bool {
        let has_text = !self.text.is_empty() && !self.is_own_remark();
        let has_details = self.evidence.is_some() || self.attachment.is_some() || self.tool.is_some();
        has_text
            || has_details
            || !self.options.is_empty()
            || !self.attempts.is_empty()
            || supervisors::has_details(self)
    }

    /// Whether tieline wrote the update's text itself, so that it needs no quoting.
    fn is_own_remark(&self) -> bool {
        let is_remark = matches!(
            self.kind,
            EventKind::Step | EventKind::Progress | EventKind::Notice | EventKind::Landed | EventKind::Discarded
        );
        is_remark && self.question.is_none() && !supervisors::has_details(self)
    }

    /// Says what happened, with the update's own text.
    fn render_headline(&self, reader: Reader) -> String {
        let task = self.task.map_or_else(|| self.machine.to_string(), |task| task.to_string());
        if let Some(id) = self.question {
            return self.render_question(id, &task, reader);
        }
        if self.kind == EventKind::Attached {
            return format!(
                "{task} attached{}",
                quoted(&self.attachment.iter().map(attachment::describe).collect::<String>())
            );
        }
        if let Some(call) = &self.tool {
            let done = match (call.status, call.exit_code) {
                (ToolCallStatus::Completed, Some(0)) => " (exit code 0)",
                (ToolCallStatus::Completed, _) => " (done)",
                _ => "",
            };
            let output = call.output.as_ref().map(|output| format!("\n  output{}", quoted(output))).unwrap_or_default();
            let diff = call.diff.as_ref().map(|diff| format!("\n  diff{}", quoted(diff))).unwrap_or_default();
            return format!("{task} tool{done}{}{output}{diff}", quoted(&self.text));
        }
        if let Some(words) = supervisors::render_update(self, &task) {
            return words;
        }
        if self.is_own_remark() {
            return format!("{task} {}", self.text);
        }
        let summary = self.evidence.as_ref().filter(|_| self.kind == EventKind::Completed).map(summarize_evidence);
        let next = self.next.as_ref().map(|next| format!("\n  {}", next.render(&task, reader)));
        format!("{task} {}{}{}{}", self.kind, summary.unwrap_or_default(), next.unwrap_or_default(), quoted(&self.text))
    }

    /// Words an update that asks, answers or withdraws a question.
    fn render_question(&self, id: QuestionId, task: &str, reader: Reader) -> String {
        if let Some(outcome) = self.settled {
            let start = quoted(&text::shorten(&self.text, 200));
            return format!("{task} had question {id}, which has been {outcome} and needs nothing more{start}");
        }
        let Some(kind) = self.question_kind else {
            return format!("{task} question {id} {}{}", self.kind, quoted(&self.text));
        };
        let question = QuestionText {
            id,
            task,
            kind,
            options: &self.options,
            takes_several: self.takes_several,
            needs_owner: self.needs_owner,
            source: self.source,
            link: self.link.as_deref(),
            approve_at: self.approve_at.as_deref(),
        };
        question.render(&self.text, reader)
    }
}

impl CompletionAdvice {
    fn render(&self, task: &str, reader: Reader) -> String {
        match (self, reader) {
            (Self::Review, Reader::Person) => format!("Next: tieline host diff {task}, then tieline land {task}"),
            (Self::GoAhead, Reader::Person) => format!("Next: tieline host followup {task} \"go ahead\" --mode edit"),
            _ => json!(self).as_str().unwrap_or_default().into(),
        }
    }
}

/// The line that says how to read the whole of an event that was cut.
pub(crate) fn cut_note(event: i64, reader: Reader) -> String {
    reader.pick(
        format!("\n  This was cut. bridge__host_status with event {event} gives all of it."),
        format!("\n  Cut. For all of it: tieline host status --event {event}"),
    )
}
