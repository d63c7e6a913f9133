//! The front page, which is an inbox of all that needs the owner, and the steps of a first run.

use std::collections::{BTreeMap, HashSet};

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use maud::{Markup, html};
use tieline_core::{Refusal, Task, TaskState, link::MachineProfile, text};
use tieline_store::hub::{DISCARDED, LANDING, Machine, Mirrored, REVIEW, TaskSearch};

use super::{
    frame::{ErrorPage, PageContext},
    inbox,
    outbox::WaitingSends,
    parts::{LIST_BYTES, all, prose, task_row, within},
    questions::{CARD_BYTES, card},
    sign_in,
    tasks::{self, ENDED_STATES, OPEN_STATES},
};
use crate::{
    paths::{MCP_PATH, task_path},
    state::Hub,
    tasks::{Spending, SummaryGroup, standing_of, supervisors},
};

const QUESTIONS_SHOWN: i64 = 20;
const ROWS_SHOWN: i64 = 40;
const TASKS_PER_GROUP: usize = 6;

pub(super) async fn front(
    State(hub): State<Hub>,
    headers: HeaderMap,
    context: Result<PageContext, Response>,
) -> Result<Response, ErrorPage> {
    let context = match context {
        Ok(context) => context,
        Err(refusal) if refusal.status() == StatusCode::UNAUTHORIZED => return Ok(sign_in::welcome(&hub, &headers)),
        Err(refusal) => return Ok(refusal),
    };
    let (store, account) = context.store();
    let machines = store.machines(account).await?;
    let names: Vec<_> = machines.iter().map(|machine| &machine.name).collect();
    let waiting = WaitingSends::load(&context, &names).await?;
    let (cards, rows, counts, waiting_count, last_day) = tokio::try_join!(
        question_cards(&context, &waiting),
        inbox::rows(&context, &waiting, ROWS_SHOWN),
        async { Ok(store.count_tasks_by_stage(account).await?) },
        context.count_waiting(),
        last_day(&context),
    )?;
    let unshown = waiting_count - (cards.len() + rows.len()) as i64;
    let (to_review, stuck): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.is_for_review);
    let is_empty = cards.is_empty() && to_review.is_empty() && stuck.is_empty();
    let in_progress = other_tasks(&context, "In progress", "open", &OPEN_STATES, &counts).await?;
    let lately = other_tasks(&context, "Lately", "ended", &ENDED_STATES, &counts).await?;
    let steps = (!has_finished_a_task(&counts)).then(|| steps(&context, &machines, &counts));
    let body = html! {
        header.top { h1 { "Needs you" } a.button href="/new" { "New task" } }
        div #offline_with_sends .stack data-live {
            @for Machine { name, .. } in machines.iter().filter(|machine| waiting.has_any_for(&machine.name)) {
                @let why = if context.online.contains_key(name) { "cannot take work" } else { "is offline" };
                p.banner { (name) " " (why) ". " a href="/machines" { "What you sent" } " is kept until it is back." }
            }
        }
        div #last-day .stack data-live { (last_day) }
        div #needs .stack data-live data-guard {
            @if is_empty { p #calm .empty { "Nothing is waiting on you." } }
            (all(cards))
            @for (id, title, rows) in [("stuck", "To decide", stuck), (REVIEW, "To review", to_review)] {
                @if !rows.is_empty() {
                    section id=(id) {
                        header { h2 { (title) } label.all hidden data-needs-script { input type="checkbox" data-ticks-all; "Tick all" } }
                        ul.rows { (all(rows.into_iter().map(|row| row.markup))) }
                    }
                }
            }
            @if unshown > 0 { p #unshown .empty { (unshown) " more will show as you deal with these." } }
        }
        (inbox::selection_bar(&context))
        div #lists data-live {
            (in_progress) (lately)
            @if let Some(steps) = steps { section #first { header { h2 { "Your first task" } } (steps) } }
        }
    };
    context.show_with_count("Home", "Needs you", waiting_count, body).await
}

/// Renders what has come of the last day's tasks and what they cost, and the pull requests that are left to the owner.
async fn last_day(context: &PageContext) -> Result<Markup, Refusal> {
    let (tasks, spending) = Spending::of_last_day(&context.call).await?;
    let group_of =
        |task: &Task| if task.state == TaskState::Waiting { SummaryGroup::NeedsYou } else { standing_of(task, None).0 };
    let groups = [
        (SummaryGroup::Ready, "review", "ready"),
        (SummaryGroup::NeedsYou, "asks", "waiting on you"),
        (SummaryGroup::Failed, "bad", "failed"),
        (SummaryGroup::UnderWay, "busy", "under way"),
        (SummaryGroup::Done, "good", "done"),
    ];
    let has_problem = |task: &Task| {
        let pull_request = task.work.as_ref().and_then(|work| work.pull_request.as_ref());
        task.state == TaskState::Completed
            && task.discarded.is_none()
            && pull_request.is_some_and(|open| open.problem.is_some())
    };
    Ok(html! { @if spending.tasks > 0 {
        section.card aria-label="The last day" {
            p.meta {
                @for (group, tone, words) in groups {
                    @let count = tasks.iter().filter(|row| group_of(&row.value) == group).count();
                    @if count > 0 { span class={ "badge " (tone) } { (count) " " (words) } }
                }
            }
            p.quiet { "In the last day, " (spending.describe()) }
            @for Mirrored { machine, value: task, .. } in tasks.iter().filter(|row| has_problem(&row.value)).take(TASKS_PER_GROUP) {
                p.setback {
                    a href={ (task_path(machine, task.id)) "/review" } { (task.id) }
                    " " (text::shorten(&text::plain(&standing_of(task, None).1), 400)) "."
                }
            }
        }
    } })
}

async fn question_cards(context: &PageContext, waiting: &WaitingSends) -> Result<Vec<Markup>, Refusal> {
    let (store, account) = context.store();
    let questions = store.open_questions(account, None, None, 0, QUESTIONS_SHOWN).await?;
    let tasks = store.tasks_by_ids(account, &questions.iter().map(|open| open.value.task).collect::<Vec<_>>()).await?;
    let cards = questions.iter().map(|open| {
        let task = tasks.iter().find(|task| task.machine == open.machine && task.value.id == open.value.task);
        card(context, waiting, &open.machine, &open.value, task.map(|task| &task.value), CARD_BYTES)
    });
    Ok(within(LIST_BYTES, cards))
}

/// Renders the newest tasks of some stages that are not in the inbox, with one row for a race.
async fn other_tasks(
    context: &PageContext,
    title: &str,
    filter: &str,
    stages: &[&str],
    counts: &BTreeMap<String, i64>,
) -> Result<Markup, Refusal> {
    let (store, account) = context.store();
    let stages: Vec<_> = stages.iter().copied().filter(|stage| counts.contains_key(*stage)).collect();
    if stages.is_empty() {
        return Ok(html! {});
    }
    let search = TaskSearch { stages: &stages, ..TaskSearch::default() };
    let mut rows = store.search_tasks(account, &search, i64::MAX, 2 * TASKS_PER_GROUP as i64).await?;
    rows.retain(|row| row.value.attention().is_none());
    // The attempt that was chosen stands for its race.
    rows.sort_by_key(|row| row.value.discarded.is_some() && !row.value.race.is_empty());
    let mut races = HashSet::new();
    rows.retain(|row| races.insert((row.machine.clone(), row.value.first_attempt())));
    rows.sort_by_key(|row| std::cmp::Reverse(row.seq));
    rows.truncate(TASKS_PER_GROUP);
    let count: i64 = stages.iter().map(|stage| counts[*stage]).sum();
    Ok(html! { @if !rows.is_empty() {
        section id=(filter) {
            header { h2 { (title) } @if count > rows.len() as i64 { a href={ "/tasks?show=" (filter) } { "All " (count) } } }
            ul.rows { (all(rows.iter().map(task_row))) }
        }
    } })
}

pub(super) async fn start(context: PageContext) -> Result<Response, ErrorPage> {
    let (store, account) = context.store();
    let steps = steps(&context, &store.machines(account).await?, &store.count_tasks_by_stage(account).await?);
    let body = html! { header.top { h1 { "Getting started" } } div #steps data-live { (steps) } };
    context.show("Settings", "Getting started", body).await
}

fn has_finished_a_task(counts: &BTreeMap<String, i64>) -> bool {
    ["completed", REVIEW, LANDING, DISCARDED].iter().any(|stage| counts.contains_key(*stage))
}

/// Renders the first steps. Each is ticked by what the hub sees, and the first that is not done says what to do.
fn steps(context: &PageContext, machines: &[Machine], counts: &BTreeMap<String, i64>) -> Markup {
    let origin = context.call.hub.addresses.best_origin();
    let any = |has: fn(&MachineProfile) -> bool| {
        machines.iter().any(|machine| has(&machine.profile) || supervisors::needs_no_setup(&machine.profile))
    };
    let with_command = |words: &str, command: &str| html! { p { (prose(words)) } pre { (command) } };
    let steps = [
        (
            "Link a machine",
            !machines.is_empty(),
            with_command("On the machine that has your code, run:", &format!("tieline agent on --hub {origin}")),
        ),
        (
            "Allow a repository",
            any(|profile| !profile.repos.is_empty()),
            with_command(
                "Work goes only where you allow it, and counts as done only when your check passes. On the machine, \
                 run:",
                "tieline agent allow ~/code/app",
            ),
        ),
        (
            "Have a coding agent",
            any(|profile| !profile.workers.is_empty()),
            with_command(
                "Install an agent such as Claude Code or Codex on the machine, sign in to it, and start tieline again. \
                 Any other that speaks ACP is added with:",
                "tieline agent worker add NAME -- COMMAND",
            ),
        ),
        ("Hand over some work", !counts.is_empty(), tasks::form(context, machines)),
        (
            "See it through",
            has_finished_a_task(counts),
            html! {
                p {
                    "Its questions show at the top of the Home page. When your check has passed, review the changes \
                     and land them."
                }
            },
        ),
    ];
    let next = steps.iter().position(|(_, is_done, _)| !is_done);
    html! {
        ol.steps.card {
            @for (index, (title, is_done, how)) in steps.into_iter().enumerate() {
                li id={ "step-" (index) } .done[is_done] aria-current=[(Some(index) == next).then_some("step")] {
                    b { (title) @if is_done { span.unseen { " (done)" } } }
                    @if Some(index) == next { (how) }
                }
            }
        }
        p #then .quiet {
            "Then connect your chat app to " code { (origin) (MCP_PATH) } ", and add a passkey and notifications in "
            a href="/settings" { "Settings" } ". On a phone, add this page to your home screen."
        }
    }
}
