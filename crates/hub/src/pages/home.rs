//! The front page, which starts with what needs the owner, and the steps of a first run.

use std::collections::BTreeMap;

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use maud::{Markup, html};
use tieline_core::link::SupervisorKind;
use tieline_store::hub::{Machine, REVIEW, TaskSearch};

use super::{
    frame::{ErrorPage, PageContext},
    parts::{LIST_BYTES, all, prose, task_row, within},
    questions::{CARD_BYTES, card},
    sign_in,
    tasks::{self, OPEN},
};
use crate::{paths::MCP_PATH, state::Hub};

const QUESTIONS: i64 = 20;
const ROWS: i64 = 6;

pub(super) async fn front(
    State(hub): State<Hub>,
    headers: HeaderMap,
    visit: Result<PageContext, Response>,
) -> Result<Response, ErrorPage> {
    let visit = match visit {
        Ok(visit) => visit,
        Err(refusal) if refusal.status() == StatusCode::UNAUTHORIZED => return Ok(sign_in::welcome(&hub, &headers)),
        Err(refusal) => return Ok(refusal),
    };
    let (store, account) = visit.store();
    let mut cards = Vec::new();
    for open in store.open_questions(account, None, None, 0, QUESTIONS).await? {
        let task =
            store.tasks_by_id(account, open.value.task).await?.into_iter().find(|task| task.machine == open.machine);
        cards.push(card(&visit, &open.machine, &open.value, task.as_ref().map(|task| &task.value), CARD_BYTES));
    }
    let (cards, counts) = (within(LIST_BYTES, cards.into_iter()), store.count_tasks(account).await?);
    let unshown = store.count_open_questions(account).await? - cards.len() as i64;
    let mut lists = Vec::new();
    let groups =
        [("To review", REVIEW, &[REVIEW][..]), ("In progress", "open", &OPEN), ("Lately", "ended", &tasks::ENDED)];
    for (title, show, stages) in groups {
        let rows = store.search_tasks(account, &TaskSearch { stages, ..TaskSearch::default() }, i64::MAX, ROWS).await?;
        let count: i64 = stages.iter().filter_map(|stage| counts.get(*stage)).sum();
        lists.push(html! { @if !rows.is_empty() {
            section id=(show) {
                header { h2 { (title) } @if count > ROWS { a href={ "/tasks?show=" (show) } { "All " (count) } } }
                ul.rows { (all(rows.iter().map(task_row))) }
            }
        } });
    }
    let (machines, mut away) = (store.machines(account).await?, Vec::new());
    for machine in &machines {
        if !visit.online.contains_key(&machine.name) && !store.outbox(account, &machine.name, 0, 1).await?.is_empty() {
            away.push(&machine.name);
        }
    }
    let steps = (!has_finished_one(&counts)).then(|| steps(&visit, &machines, &counts));
    let body = html! {
        header.top { h1 { "Needs you" } a.button href="/new" { "New task" } }
        div #away .stack data-live {
            @for name in away { p.banner { (name) " is offline. " a href="/machines" { "What you sent" } " is kept until it is back." } }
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
    visit.show("Home", "Needs you", body).await
}

pub(super) async fn start(visit: PageContext) -> Result<Response, ErrorPage> {
    let (store, account) = visit.store();
    let steps = steps(&visit, &store.machines(account).await?, &store.count_tasks(account).await?);
    let body = html! { header.top { h1 { "Getting started" } } div #steps data-live { (steps) } };
    visit.show("Settings", "Getting started", body).await
}

fn has_finished_one(counts: &BTreeMap<String, i64>) -> bool {
    counts.contains_key("completed") || counts.contains_key(REVIEW)
}

/// Each step is ticked by what the hub sees, and the first that is not says what to do.
fn steps(visit: &PageContext, machines: &[Machine], counts: &BTreeMap<String, i64>) -> Markup {
    let origin = visit.call.hub.addresses.best_origin();
    let is_outside = |profile: &tieline_core::link::MachineProfile| {
        profile.supervisor.as_ref().is_some_and(|it| SupervisorKind::keeps_a_log(it.kind))
    };
    let any = |has: fn(&tieline_core::link::MachineProfile) -> bool| {
        machines.iter().any(|it| has(&it.profile) || is_outside(&it.profile))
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
                "Work goes only where you allow it, and counts as done only when your check passes. On the machine, run:",
                "tieline agent allow ~/code/app",
            ),
        ),
        (
            "Have a coding agent",
            any(|profile| !profile.workers.is_empty()),
            with_command(
                "Install Claude Code, Codex or Gemini CLI on the machine, sign in to it, and start tieline again. Any other that speaks ACP is added with:",
                "tieline agent worker add NAME -- COMMAND",
            ),
        ),
        ("Hand over some work", !counts.is_empty(), tasks::form(visit, machines)),
        (
            "See it through",
            has_finished_one(counts),
            html! { p { "Its questions show at the top of the Home page. When your check has passed, review the changes and land them." } },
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
