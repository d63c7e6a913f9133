//! The inbox's rows: the tasks and races that need the owner, each with what can be done about it.

use maud::{Markup, html};
use tieline_core::{Attention, Event, EventKind, Name, Refusal, Task, TaskId, TaskState, text};
use tieline_store::hub::{InboxEntry, Mirrored};

use super::{
    forms::{InboxForm, InboxTask},
    frame::PageContext,
    outbox::{WaitingSends, waiting_order},
    parts::{badge, counted, landing_problem, row_link, shown_ending, tasks_to_land},
};
use crate::{paths::task_path, tasks::supervisors};

/// The id of the form that the rows' checkboxes belong to.
const SELECTION_FORM: &str = "selection";

pub(super) struct InboxRow {
    pub is_for_review: bool,
    pub markup: Markup,
}

pub(super) async fn rows(context: &PageContext, waiting: &WaitingSends, limit: i64) -> Result<Vec<InboxRow>, Refusal> {
    let (store, account) = context.store();
    let entries = store.inbox(account, limit).await?;
    let ids: Vec<_> = entries.iter().map(|entry| entry.task).collect();
    let (mut tasks, results, commented) = tokio::try_join!(
        store.tasks_by_ids(account, &ids),
        store.results_by_ids(account, &ids),
        store.tasks_with_unsent_comments(account)
    )?;
    let attempts: Vec<_> = tasks.iter().flat_map(|task| attempts_of(&task.value)).collect();
    if !attempts.is_empty() {
        tasks.extend(store.tasks_by_ids(account, &attempts).await?);
    }
    let find = |machine: &Name, id: TaskId| {
        tasks.iter().find(|task| task.machine == *machine && task.value.id == id).map(|task| &task.value)
    };
    let row = |InboxEntry { machine, task, is_for_review }: &InboxEntry| {
        let task = find(machine, *task)?;
        let markup = if task.race.is_empty() {
            let is_its_own = |result: &&Mirrored<Event>| {
                result.machine == *machine && result.value.task.as_ref().is_some_and(|of| of.id == task.id)
            };
            let result = results.iter().find(is_its_own).map(|result| &result.value);
            task_row(context, waiting, machine, task, result, commented.contains(&(machine.clone(), task.id)))
        } else {
            let attempts: Vec<_> = attempts_of(task).filter_map(|id| find(machine, id)).collect();
            race_row(context, waiting, machine, task, &attempts)
        };
        Some(InboxRow { is_for_review: *is_for_review, markup })
    };
    Ok(entries.iter().filter_map(row).collect())
}

fn attempts_of(task: &Task) -> impl Iterator<Item = TaskId> {
    task.race.iter().copied().take(tieline_core::limits::ATTEMPTS.into())
}

fn checkbox(row: &InboxTask, label: &str) -> Markup {
    html! { label.pick { input type="checkbox" form=(SELECTION_FORM) name="tasks" value=(row) aria-label={ "Select " (label) }; } }
}

fn task_row(
    context: &PageContext,
    waiting: &WaitingSends,
    machine: &Name,
    task: &Task,
    result: Option<&Event>,
    has_unsent_comments: bool,
) -> Markup {
    let is_for_review = task.attention() == Some(Attention::Review);
    let path = task_path(machine, task.id) + if is_for_review { "/review" } else { "" };
    let id = task.id.to_string();
    let evidence = result.and_then(Event::evidence);
    let check = evidence.map(|evidence| evidence.check.as_ref());
    let tests = evidence.and_then(|evidence| evidence.tests.as_ref()).filter(|tests| !tests.changed.is_empty());
    let failure = result.filter(|result| task.state == TaskState::Failed && result.kind() == EventKind::Failed);
    html! {
        li.entry id={ "task-" (machine) "-" (id) } data-shows=[shown_ending(machine, task)] {
            (checkbox(&InboxTask::of(machine, task), &id))
            (row_link(machine, task, &path, &id, badge(task)))
            @if let Some(failure) = failure {
                p.quiet { bdi { (text::shorten(&text::plain(failure.words().lines().next().unwrap_or_default()), 160)) } }
            }
            @if let Some(work) = task.work.as_ref().filter(|_| is_for_review) {
                p.meta {
                    span { (counted(work.files, "file")) }
                    @match check {
                        Some(Some(run)) if run.flaky => span.badge.asks { "Flaky check" },
                        Some(Some(run)) if run.passed => span { "check passed" },
                        Some(None) => span.badge.asks { "Unchecked" },
                        _ => {}
                    }
                    @match tests.map(|tests| (tests.old_tests_pass, tests.new_tests_fail_on_base)) {
                        Some((Some(false), _)) => span.badge.asks { "Old tests fail" },
                        Some((None, _)) => span { "tests changed, with no proof" },
                        Some((Some(true), Some(true))) => { span { "old tests pass" } span { "new tests fail without it" } },
                        Some((Some(true), _)) => span { "old tests pass" },
                        None => {}
                    }
                    @if let Some(opinion) = evidence.and_then(|evidence| evidence.second_opinion.as_ref()) { span { (opinion.describe()) } }
                    @if !task.builds_on.is_empty() { span { "after " (TaskId::list(&task.builds_on)) } }
                    @if let Some(cost) = task.usage.as_ref().and_then(|usage| usage.cost.as_ref()) { span { (cost) } }
                    @if has_unsent_comments { span.badge.asks { "Comments not sent" } }
                }
                (landing_problem(task))
            }
            @match waiting.order_for(machine, task.id) {
                Some(send) => (waiting_order(context, machine, send)),
                None => (actions(context, machine, task)),
            }
        }
    }
}

fn actions(context: &PageContext, machine: &Name, task: &Task) -> Markup {
    let id = task.id;
    let base = task
        .work
        .as_ref()
        .filter(|_| task.awaits_review() && task.waiting.is_none())
        .and_then(|work| work.base.as_ref());
    context.form::<InboxForm>(&[("tasks", &InboxTask::of(machine, task))], html! {
        div.buttons {
            @if let Some(base) = base {
                button name="do" value="land" aria-label={ "Land " (id) } data-confirm={ "Land " (tasks_to_land(task)) " on " (text::title(base)) "?" } {
                    @if task.builds_on.is_empty() { "Land" } @else { "Land the chain" }
                }
            }
            @if task.attention() == Some(Attention::Plan) { a.button href=(task_path(machine, id)) { "Read the plan" } }
            @if task.stopped {
                button name="do" value="retry" aria-label={ "Carry on with " (id) } { "Carry on" }
            } @else if task.state == TaskState::Failed {
                button name="do" value="retry" aria-label={ "Retry " (id) } { "Retry" }
            }
            @let word = if supervisors::can_be_discarded(task) { "Discard" } else { "Dismiss" };
            button.danger name="do" value="discard" aria-label={ (word) " " (id) } { (word) }
        }
    })
}

fn race_row(context: &PageContext, waiting: &WaitingSends, machine: &Name, first: &Task, attempts: &[&Task]) -> Markup {
    let row = InboxTask::of_race(machine, first);
    let ids = attempts.iter().map(|attempt| attempt.id.to_string()).collect::<Vec<_>>().join(", ");
    let path = format!("{}/attempts", task_path(machine, first.id));
    let endings: Vec<_> = attempts.iter().filter_map(|attempt| shown_ending(machine, attempt)).collect();
    let has_failed = attempts.iter().any(|attempt| attempt.attention() == Some(Attention::Failed));
    html! {
        li.entry id={ "task-" (machine) "-" (first.id) } data-shows=(endings.join(" ")) {
            (checkbox(&row, &ids))
            (row_link(machine, first, &path, &ids, html! { span.badge { "Race of " (attempts.len()) } }))
            p.meta { @for attempt in attempts { (badge(attempt)) } }
            @match attempts.iter().find_map(|attempt| waiting.order_for(machine, attempt.id)) {
                Some(send) => (waiting_order(context, machine, send)),
                None => (context.form::<InboxForm>(&[("tasks", &row)], html! {
                    div.buttons {
                        a.button href=(path) { "Compare" }
                        @if has_failed { button name="do" value="retry" aria-label={ "Retry the race of " (first.id) } { "Retry" } }
                        button.danger name="do" value="discard" aria-label={ "Discard the race of " (first.id) }
                            data-confirm="Discard all its attempts?" { "Discard" }
                    }
                })),
            }
        }
    }
}

/// Renders the buttons that act on all the ticked rows. The style sheet shows them once a row is ticked.
pub(super) fn selection_bar(context: &PageContext) -> Markup {
    let form = context.form_with_id::<InboxForm>(
        SELECTION_FORM,
        html! {
            div.buttons {
                button name="do" value="land" data-names-tasks="Land" { "Land these" }
                button name="do" value="retry" { "Retry these" }
                button.danger name="do" value="discard" data-names-tasks="Discard" { "Discard these" }
            }
        },
    );
    html! { div #selection-bar .bar role="group" aria-label="The ticked tasks" { (form) } }
}
