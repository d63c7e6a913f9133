//! The front page, which starts with what needs the owner, and the steps of a first run.

use std::collections::BTreeMap;

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use maud::{Markup, html};
use tieline_core::link::MachineProfile;
use tieline_store::hub::{Machine, REVIEW, TaskSearch};

use super::{
    frame::{ErrorPage, PageContext},
    parts::{LIST_BYTES, all, prose, task_row, within},
    questions::{CARD_BYTES, card},
    sign_in,
    tasks::{self, OPEN_STATES},
};
use crate::{
    paths::MCP_PATH,
    state::Hub,
    tasks::{supervisors, task_on_machine},
};

const QUESTIONS_SHOWN: i64 = 20;
const TASKS_PER_GROUP: i64 = 6;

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
    let mut cards = Vec::new();
    for open in store.open_questions(account, None, None, 0, QUESTIONS_SHOWN).await? {
        let task = task_on_machine(&context.call, &open.machine, open.value.task).await?;
        cards.push(card(&context, &open.machine, &open.value, task.as_ref(), CARD_BYTES));
    }
    let cards = within(LIST_BYTES, cards.into_iter());
    let counts = store.count_tasks_by_stage(account).await?;
    let unshown = store.count_open_questions(account).await? - cards.len() as i64;
    let mut lists = Vec::new();
    let groups = [
        ("To review", REVIEW, &[REVIEW][..]),
        ("In progress", "open", &OPEN_STATES),
        ("Lately", "ended", &tasks::ENDED_STATES),
    ];
    for (title, show, stages) in groups {
        let rows = store
            .search_tasks(account, &TaskSearch { stages, ..TaskSearch::default() }, i64::MAX, TASKS_PER_GROUP)
            .await?;
        let count: i64 = stages.iter().filter_map(|stage| counts.get(*stage)).sum();
        lists.push(html! { @if !rows.is_empty() {
            section id=(show) {
                header {
                    h2 { (title) } @if count > TASKS_PER_GROUP { a href={ "/tasks?show=" (show) } { "All " (count) } }
                }
                ul.rows { (all(rows.iter().map(task_row))) }
            }
        } });
    }
    let machines = store.machines(account).await?;
    let mut offline_with_sends = Vec::new();
    for machine in &machines {
        if !context.online.contains_key(&machine.name) && !store.outbox(account, &machine.name, 0, 1).await?.is_empty()
        {
            offline_with_sends.push(&machine.name);
        }
    }
    let steps = (!has_finished_a_task(&counts)).then(|| steps(&context, &machines, &counts));
    let body = html! {
        header.top { h1 { "Needs you" } a.button href="/new" { "New task" } }
        div #offline_with_sends .stack data-live {
            @for name in offline_with_sends {
                p.banner { (name) " is offline. " a href="/machines" { "What you sent" } " is kept until it is back." }
            }
        }
        div #needs .stack data-live data-guard {
            @if cards.is_empty() { p #calm .empty { "Nothing is waiting on you." } }
            (all(cards))
            @if unshown > 0 { p #unshown .empty { (unshown) " more will show as you answer these." } }
        }
        div #lists data-live {
            (all(lists))
            @if let Some(steps) = steps { section #first { header { h2 { "Your first task" } } (steps) } }
        }
    };
    context.show("Home", "Needs you", body).await
}

pub(super) async fn start(context: PageContext) -> Result<Response, ErrorPage> {
    let (store, account) = context.store();
    let steps = steps(&context, &store.machines(account).await?, &store.count_tasks_by_stage(account).await?);
    let body = html! { header.top { h1 { "Getting started" } } div #steps data-live { (steps) } };
    context.show("Settings", "Getting started", body).await
}

fn has_finished_a_task(counts: &BTreeMap<String, i64>) -> bool {
    counts.contains_key("completed") || counts.contains_key(REVIEW)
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
