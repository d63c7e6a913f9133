//! The card on a task's changes that says how its check went, and lands or discards it.

use maud::{Markup, html};
use tieline_core::{CompletedWork, Evidence, LandedIn, Name, PullRequest, Task, TaskState, text};

use super::{
    attachments::gallery,
    forms::{InboxForm, InboxTask},
    frame::{HiddenField, PageContext},
    parts::{check_outcome, counted, landing_problem, tasks_to_land, test_proof},
};
use crate::tasks::{CancelTask, DiscardTask, LandTask, supervisors};

/// What the card needs to know of the page that it is on.
pub(super) struct VerdictContext<'a> {
    /// Whether the diff on the page is the task's latest.
    pub is_current: bool,
    /// The branches that the machine has last named for the task's repository.
    pub branches: &'a [String],
    pub unsent_comments: usize,
}

pub(super) fn verdict(
    context: &PageContext,
    machine: &Name,
    task: &Task,
    evidence: Option<&Evidence>,
    page: &VerdictContext,
) -> Markup {
    let work = task.work.as_ref().filter(|_| task.state == TaskState::Completed);
    let about: [HiddenField; 2] = [("task", &task.id), ("machine", machine)];
    html! {
        @if let Some(evidence) = evidence {
            (check_outcome(evidence.file_count(), evidence.check.as_ref(), 12_000))
            (test_proof(evidence.tests.as_ref()))
            (super::second_opinion::outcome(evidence.second_opinion.as_ref()))
            (gallery(&evidence.attachments))
        }
        @if let Some(PullRequest { url, state, problem }) = task.work.as_ref().and_then(|work| work.pull_request.as_ref()) {
            p { "Its pull request is " (state) ": " (pull_request_link(url)) }
            @if let Some(problem) = problem { p.setback { "It " (text::plain(problem)) "." } }
        }
        (landing_problem(task))
        @match work {
            _ if task.discarded.is_some() => p { (task.id) " is discarded." },
            None => p.quiet { (task.id) " can land once it has completed." },
            Some(work) if work.is_landing => {
                p role="status" { (task.id) " is landing. You can leave this page." }
                (context.form::<CancelTask>(&about, html! { button.aside { "Stop landing" } }))
            },
            Some(work) => @match &work.landed {
                Some(LandedIn::Branch(branch)) => p {
                    "Landed on " code { (branch) } "." @if work.files == 0 { " Its last follow-up changed nothing." }
                },
                Some(LandedIn::PullRequest { url }) => @if work.pull_request.is_none() {
                    p { "It has a pull request: " (pull_request_link(url)) }
                },
                None if work.files == 0 => p.quiet { "There is nothing to land." },
                None if !page.is_current => p.quiet { "It can land once this page shows its latest changes." },
                None => (land_form(context, machine, task, work, evidence.and_then(|evidence| evidence.message.as_deref()), page)),
            },
        }
        (ways_out(context, machine, task))
    }
}

/// Renders the buttons that retry, discard or bring back a task that has ended and has not landed.
pub(super) fn ways_out(context: &PageContext, machine: &Name, task: &Task) -> Markup {
    let about: [HiddenField; 2] = [("task", &task.id), ("machine", machine)];
    let is_on_a_branch = |work: &CompletedWork| work.is_landing || work.landed_on().is_some();
    let has_landed = task.state == TaskState::Completed && task.work.as_ref().is_some_and(is_on_a_branch);
    html! {
        @if task.state.is_open() || has_landed || !supervisors::can_be_discarded(task) {
        } @else if task.discarded.is_some() {
            (context.form::<DiscardTask>(&about, html! { button.aside name="undo" value="true" { "Bring it back" } }))
        } @else {
            div.buttons {
                @if task.state != TaskState::Completed {
                    (context.form::<InboxForm>(&[("tasks", &InboxTask::of(machine, task))], html! {
                        button name="do" value="retry" { "Retry" }
                    }))
                }
                (context.form::<DiscardTask>(&about, html! { button.danger { "Discard task" } }))
            }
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
    page: &VerdictContext,
) -> Markup {
    let base = work.base.as_deref().unwrap_or_default();
    let warning = (page.unsent_comments > 0).then(|| {
        format!(
            "Your review has {} that the worker has not been sent. Go on?",
            counted(page.unsent_comments, "comment")
        )
    });
    context.form::<LandTask>(
        &[("task", &task.id), ("machine", machine), ("commit", &work.commit)],
        html! {
            details {
                summary { "Change the message or the branch" }
                div.stack {
                    @if let Some(message) = message {
                        label {
                            "Commit message"
                            textarea name="message" rows=(message.lines().count().clamp(2, 10)) required { (message) }
                        }
                    }
                    label.inline {
                        "Target branch"
                        input name="into" value=(base) list="branches" required autocomplete="off" autocapitalize="none" spellcheck="false";
                    }
                    p.quiet { "What lands is the work of " code { (text::head(&work.commit, 10)) } "." }
                }
            }
            datalist #branches { @for branch in page.branches { option value=(branch) {} } }
            @if !task.builds_on.is_empty() { p { "This decides on its whole chain: " (tasks_to_land(task)) "." } }
            @if work.brings_upstream {
                p.quiet { "It started from the upstream, so landing also brings " code { (base) } " up to that." }
            }
            div.buttons {
                button.primary data-confirm=[&warning] { "Land" span hidden data-needs-script { " on " span data-mirrors="into" {} } }
                button name="pull_request" value="true" data-confirm=[&warning] { "Open a pull request" }
            }
        },
    )
}
