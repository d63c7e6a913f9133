//! The card on a task's changes that says how its check went, and lands or discards it.

use maud::{Markup, html};
use tieline_core::{CompletedWork, Evidence, LandedIn, Name, PullRequest, Task, TaskState, text};

use super::{
    attachments::gallery,
    frame::{HiddenField, PageContext},
    parts::check_outcome,
};
use crate::tasks::{CancelTask, DiscardTask, LandTask};

/// Renders the card. `shown_commit` is the commit whose diff is on the page, or empty.
pub(super) fn verdict(
    context: &PageContext,
    machine: &Name,
    task: &Task,
    evidence: Option<&Evidence>,
    shown_commit: &str,
) -> Markup {
    let work = task.work.as_ref().filter(|_| task.state == TaskState::Completed);
    let about: [HiddenField; 2] = [("task", &task.id), ("machine", machine)];
    let discard = context.form::<DiscardTask>(&about, html! { button.danger { "Discard task" } });
    html! {
        @if let Some(evidence) = evidence {
            (check_outcome(evidence.file_count(), evidence.check.as_ref(), 12_000)) (gallery(&evidence.attachments))
        }
        @if let Some(PullRequest { url, state }) = task.work.as_ref().and_then(|work| work.pull_request.as_ref()) {
            p { "Its pull request is " (state) ": " (pull_request_link(url)) }
        }
        @match work {
            _ if task.discarded.is_some() => {
                p { (task.id) " is discarded." }
                (context.form::<DiscardTask>(&about, html! { button name="undo" value="true" { "Bring it back" } }))
            },
            None => {
                p.quiet { (task.id) " can land once it has completed." }
                @if !task.state.is_open() { (discard) }
            },
            Some(work) if work.is_landing => {
                p role="status" { (task.id) " is landing. You can leave this page." }
                (context.form::<CancelTask>(&about, html! { button { "Stop landing" } }))
            },
            Some(work) if work.commit != shown_commit => {
                p { (task.id) " has newer changes than this page shows." }
                p { a.button.primary href=(context.page_path) { "Show the latest changes" } }
            },
            Some(work) => @match &work.landed {
                Some(LandedIn::Branch(branch)) => p { "Landed on " code { (branch) } "." },
                Some(LandedIn::PullRequest { url }) => @if work.pull_request.is_none() {
                    p { "It has a pull request: " (pull_request_link(url)) }
                },
                None if work.files == 0 => p.quiet { "There is nothing to land." },
                None => {
                    (land_form(context, machine, task, work, evidence.and_then(|evidence| evidence.message.as_deref())))
                    (discard)
                },
            },
        }
    }
}

/// Only a web address becomes a link, since the address is only the machine's word.
fn pull_request_link(url: &str) -> Markup {
    html! {
        @if url.starts_with("https://") || url.starts_with("http://") {
            a href=(url) rel="noreferrer" { (url) }
        } @else { (url) }
    }
}

fn land_form(
    context: &PageContext,
    machine: &Name,
    task: &Task,
    work: &CompletedWork,
    message: Option<&str>,
) -> Markup {
    let base = work.base.as_deref().map(text::title);
    context.form::<LandTask>(
        &[("task", &task.id), ("machine", machine), ("commit", &work.commit)],
        html! {
            @if let Some(message) = message {
                label {
                    "Commit message"
                    textarea name="message" rows=(message.lines().count().clamp(2, 10))
                        required { (message) }
                }
            }
            @if let Some(base) = base.as_ref().filter(|_| work.brings_upstream) {
                p.quiet { "It started from the upstream, so landing also brings " code { (base) } " up to that." }
            }
            div.buttons {
                button.primary { "Land" @if let Some(base) = &base { " on " (base) } }
                button name="pull_request" value="true" { "Open a pull request" }
                span.quiet { "Commit " code { (text::head(&work.commit, 10)) } }
            }
        },
    )
}
