//! The forms that act on one task, and carry no words for its worker.

use tieline_core::{Reader, Refusal};

use super::{DashboardForm, FormOutcome, operation_as_form};
use crate::{
    catalog,
    operation::Operation,
    pages::frame::PageContext,
    results::Render,
    reviews::{MarkSeen, RemoveComment},
    tasks::{CancelTask, CheckTask, DiscardTask, DiscardedTask, LandTask, StopTask},
};

operation_as_form!(StopTask, |stopped| stopped.note);
operation_as_form!(CancelTask, |cancelled| cancelled.render(Reader::Person));
operation_as_form!(CheckTask, |checked| checked.note.unwrap_or(format!("{} is {}.", checked.task, checked.state)));
operation_as_form!(DiscardTask, |task| describe_discard(task));
operation_as_form!(RemoveComment, |done| done.message);
operation_as_form!(MarkSeen, |done| done.message);

pub(super) fn describe_discard(DiscardedTask { task, discarded, pull_request, note }: DiscardedTask) -> String {
    match (note, pull_request) {
        (Some(note), _) => note,
        _ if !discarded => format!("{task} is back."),
        (None, Some(_)) => format!("{task} is discarded. Its pull request stays open until you close it."),
        (None, None) => format!("{task} is discarded. You can bring it back for 30 days."),
    }
}

impl DashboardForm for LandTask {
    const NAME: &str = <Self as Operation>::NAME;
    const PASSING_FIELDS: &[&str] = &["commit"];

    async fn submit(self, context: &PageContext) -> Result<FormOutcome, Refusal> {
        let task = self.task;
        let outcome = catalog::run(&context.call, self).await?;
        let message = format!("{task} {outcome}.");
        if outcome.went_back_to_worker() {
            return Ok(FormOutcome::failure("Nothing was changed", &[message]));
        }
        Ok(FormOutcome::Message(message))
    }
}
