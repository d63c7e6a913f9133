//! How a task, a question or an event from a supervisor's work log differs from one of tieline's own workers.

use tieline_core::Question;

/// Whether the answer to a question is typed into a terminal. Only the owner can give it, and is shown its exact text.
pub(crate) fn is_answered_by_typing(question: &Question) -> bool {
    question.is_in_pane()
}
