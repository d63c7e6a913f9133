//! How a task, a question or an event from a supervisor's work log differs from one of tieline's own workers.

use tieline_core::{Event, EventKind, Question, QuestionSource, Task, text};
use tieline_store::hub::SendRecord;

use crate::{results::quoted, tasks::views::Update};

/// Whether the answer to a question is typed into a terminal. Only the owner can give it, and is shown its exact text.
pub(crate) fn is_answered_by_typing(question: &Question) -> bool {
    question.is_in_pane()
}

/// Whether approving a prompt from this source can take words to type.
pub(crate) fn takes_typed_words(source: Option<QuestionSource>) -> bool {
    source.is_some_and(QuestionSource::is_pane)
}

/// Whether a question from this source lists its options in its own text, as a work log's does.
pub(crate) fn has_options_in_text(source: Option<QuestionSource>) -> bool {
    source.is_some()
}

/// Whether the dashboard offers to cancel a task. A work log's task can be ended only by its supervisor.
pub(crate) fn can_be_cancelled(task: &Task) -> bool {
    task.state.is_open() && !task.is_from_work_log()
}

/// Whether a task can be discarded. The dashboard can only dismiss a work log's task from its inbox.
pub(crate) fn can_be_discarded(task: &Task) -> bool {
    !task.is_from_work_log()
}

/// Whether the owner hears of an event by other means. A work ledger's team has a channel of its own for that.
pub(crate) fn is_announced_elsewhere(event: &Event) -> bool {
    event.work_log_reference().is_some_and(|reference| reference.is_ledger)
}

/// Whether `event` is the machine's own record of `send`.
pub(crate) fn is_record_of(event: &Event, send: &SendRecord) -> bool {
    match event.work_log_reference() {
        Some(reference) => Some(reference.id) == send.receipt.event,
        None => event.receipt.as_ref().is_some_and(|receipt| receipt.send == send.receipt.send),
    }
}

/// Fills in the fields that only an update from a work log has.
pub(crate) fn add_details(update: &mut Update, event: &Event, budget: usize) {
    let Some(reference) = event.work_log_reference() else { return };
    let shorten = |words: &String| text::shorten(words, budget / 4).into();
    update.log_kind = Some(reference.kind.clone());
    update.result = reference.result.as_ref().map(shorten);
    update.pr = reference.pr.as_ref().map(shorten);
}

/// Whether [`add_details`] added anything to an update.
pub(crate) fn has_details(update: &Update) -> bool {
    update.log_kind.is_some()
}

/// Words an update from a work log. Returns `None` for any other update.
pub(crate) fn render_update(update: &Update, task: &str) -> Option<String> {
    let Update { kind, event, text, result, pr, .. } = update;
    let log_kind = update.log_kind.as_ref()?;
    let words: String = [text].into_iter().chain(result).chain(pr).map(|words| quoted(words)).collect();
    let caveat =
        if *kind == EventKind::Completed { "\n  This is the supervisor's word: tieline ran no check." } else { "" };
    Some(format!("{task} {kind} ({log_kind}, event {event}){words}{caveat}"))
}

/// A record that may have come from a supervisor's work log. A machine that keeps a work ledger also has the records of
/// what its own workers once did.
pub(crate) trait MirroredRecord {
    fn is_from_work_log(&self) -> bool;
}

impl MirroredRecord for Task {
    fn is_from_work_log(&self) -> bool {
        self.status.is_some()
    }
}

impl MirroredRecord for Question {
    fn is_from_work_log(&self) -> bool {
        self.source.is_some()
    }
}

impl MirroredRecord for Event {
    fn is_from_work_log(&self) -> bool {
        self.work_log_reference().is_some()
    }
}
