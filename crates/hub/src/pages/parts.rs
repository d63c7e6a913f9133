//! The small pieces that pages share.

use jiff::Timestamp;
use maud::{Markup, PreEscaped, html};
use tieline_core::{Attention, CheckRun, Name, Task, TaskId, TaskState, TestProof, limits, text};
use tieline_store::hub::Mirrored;

use crate::{auth::sessions::BrowserSession, paths::task_path};

/// How many bytes a page's longest list may take. With the frame and its files, that keeps a page under 100 KB.
pub(super) const LIST_BYTES: usize = 45_000;

/// Renders a time, which the script then shows in the reader's own zone and format.
pub(super) fn time(at: Timestamp) -> Markup {
    html! { time datetime=(format!("{at:.0}")) { (at.strftime("%b %-d, %H:%M UTC")) } }
}

/// Renders one of tieline's own messages, whose commands are between backticks.
pub(super) fn prose(message: &str) -> Markup {
    html! {
        @for (index, part) in message.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } }
    }
}

/// Renders the field that adds pictures and files to a message. The script also puts there what is pasted or dropped.
pub(super) fn file_field() -> Markup {
    html! { input type="file" name="files" multiple aria-label="Pictures and files" data-most-bytes=(limits::SENT_FILE_BYTES); }
}

pub(super) fn counted(count: usize, what: &str) -> String {
    format!("{count} {what}{}", if count == 1 { "" } else { "s" })
}

/// Takes as many items as fit in `budget` bytes, and always the first.
pub(super) fn within(budget: usize, items: impl Iterator<Item = Markup>) -> Vec<Markup> {
    let mut used = 0;
    let fits = |item: &Markup| {
        used += item.0.len();
        used <= budget || used == item.0.len()
    };
    items.take_while(fits).collect()
}

pub(super) fn all(items: impl IntoIterator<Item = Markup>) -> Markup {
    PreEscaped(items.into_iter().map(Markup::into_string).collect())
}

pub(super) fn badge(task: &Task) -> Markup {
    let work = task.work.as_ref();
    let (tone, words) = match task.state {
        _ if task.discarded.is_some() => ("", "Discarded"),
        _ if work.is_some_and(|work| work.is_landing) => ("busy", "Landing"),
        _ if task.stopped => ("asks", "Stopped"),
        _ if task.attention() == Some(Attention::Plan) => ("asks", "Plan"),
        _ if task.awaits_review() => ("review", "To review"),
        TaskState::Completed if work.is_some_and(|work| work.landed_on().is_some()) => ("good", "Landed"),
        TaskState::Completed if work.is_some_and(|work| work.landed.is_some()) => ("busy", "Pull request"),
        TaskState::Completed if work.is_some_and(|work| work.files == 0) => ("", "No changes"),
        TaskState::Completed => ("good", "Completed"),
        TaskState::Queued => ("", "Queued"),
        TaskState::Running => ("busy", "Running"),
        TaskState::Checking => ("busy", "Checking"),
        TaskState::Waiting => ("asks", "Waiting"),
        TaskState::Failed => ("bad", "Failed"),
        TaskState::Cancelled => ("", "Cancelled"),
    };
    html! { span class={ "badge " (tone) } { (words) } }
}

/// Renders where a task works: its repository, and its project if that has another name.
pub(super) fn repository(task: &Task) -> Markup {
    let name = task.repo.rsplit(['/', '\\']).next().unwrap_or_default();
    html! {
        @if !name.is_empty() { bdi title=(text::plain(&task.repo)) { (text::title(name)) } }
        @if !task.project.is_empty() && task.project != name { bdi { (text::title(&task.project)) } }
    }
}

/// The value of a `data-shows` attribute. The script tells the hub once that the owner has seen each such value, and the
/// hub then sends no notification of it. `state` differs for each thing that the task has to show.
pub(super) fn shown_mark(machine: &Name, task: TaskId, state: impl std::fmt::Display) -> String {
    format!("{machine}/{task}/{state}")
}

pub(super) fn shown_ending(machine: &Name, task: &Task) -> Option<String> {
    (!task.state.is_open()).then(|| shown_mark(machine, task.id, task.updated.as_millisecond()))
}

/// Renders the link that makes up a task's row. `status` stands where the badge does.
pub(super) fn row_link(machine: &Name, task: &Task, path: &str, ids: &str, status: Markup) -> Markup {
    html! {
        a.row href=(path) {
            span.title { bdi { (text::title(&task.title)) } }
            (status)
            span.meta { span { (ids) } (repository(task)) span { (machine) } (time(task.updated)) }
            @if let Some(why) = &task.waiting { span.meta { "It " (text::shorten(&text::plain(why), 300)) "." } }
        }
    }
}

pub(super) fn task_row(Mirrored { machine, value: task, .. }: &Mirrored<Task>) -> Markup {
    let path = task_path(machine, task.id) + if task.awaits_review() { "/review" } else { "" };
    html! {
        li id={ "task-" (machine) "-" (task.id) } data-shows=[shown_ending(machine, task)] {
            (row_link(machine, task, &path, &task.id.to_string(), badge(task)))
        }
    }
}

/// Links to the changes of the tasks that a task builds on, in the order in which they land, and says why it waits.
pub(super) fn chain_note(machine: &Name, task: &Task) -> Markup {
    html! {
        @if !task.builds_on.is_empty() {
            p.meta {
                span { "Builds on" }
                @for earlier in task.builds_on.iter().take(limits::CHAINED_TASKS) {
                    a href={ (task_path(machine, *earlier)) "/review" } { (earlier) }
                }
            }
        }
        @if let Some(why) = &task.waiting { p.setback { (task.id) " " (prose(&text::plain(why))) "." } }
    }
}

/// Names what landing a task lands.
pub(super) fn tasks_to_land(task: &Task) -> String {
    match &task.builds_on[..] {
        [] => task.id.to_string(),
        earlier => format!("{} and then {}", TaskId::list(earlier), task.id),
    }
}

/// Says why a task's last landing came to nothing, if it did.
pub(super) fn landing_problem(task: &Task) -> Markup {
    let problem =
        task.work.as_ref().and_then(|work| work.landing_problem.as_ref()).filter(|_| task.discarded.is_none());
    html! { @if let Some(words) = problem { p.setback { (task.id) " " (prose(&text::plain(words))) } } }
}

/// Renders what became of the check, for work that changed this many files.
pub(super) fn check_outcome(file_count: usize, run: Option<&CheckRun>, budget: usize) -> Markup {
    match (file_count, run) {
        (0, None) => html! { p.check { span.badge { "No changes" } span { "No file changed, so no check was run." } } },
        _ => check(run, budget),
    }
}

/// Renders a check's verdict, with the end of its output behind it.
pub(super) fn check(run: Option<&CheckRun>, budget: usize) -> Markup {
    html! {
        @match run {
            None => p.check {
                span.badge.asks { "Unchecked" } span { "No check was run, so this is only the worker's claim." }
            },
            Some(run) => details.check open[!run.passed] {
                summary {
                    @if run.passed { span.badge.good { "Check passed" } } @else { span.badge.bad { "Check failed" } }
                    @if run.flaky { span.badge.asks title="It failed on these same files before" { "Flaky" } }
                code { (text::shorten(&run.command, 300)) }
                }
                @let end = text::tail(&run.output, budget);
                pre {
                    @if end.len() < run.output.len() { "…" }
                    @if end.trim().is_empty() { "It printed nothing." } @else { (end.trim_end()) }
                }
            },
        }
    }
}

/// Renders what a change does to the tests. A change that the old tests fail on stands out, and names its test files.
pub(super) fn test_proof(proof: Option<&TestProof>) -> Markup {
    html! {
        @if let Some(proof) = proof {
            p.check {
                @if proof.old_tests_pass == Some(false) { span.badge.asks { "Old tests fail" } }
                span { (text::shorten(&text::plain(&proof.summary), 600)) }
                @for path in proof.changed.iter().take(5) { " " code { (text::shorten(&text::visible(path), 200)) } }
            }
        }
    }
}

pub(super) fn empty(words: &str) -> Markup {
    html! { p.empty { (prose(words)) } }
}

/// The hidden field that every form of a signed-in browser has to send back.
pub(super) fn csrf_field(session: &BrowserSession) -> Markup {
    html! { input type="hidden" name="proof" value=(session.csrf_token()); }
}
