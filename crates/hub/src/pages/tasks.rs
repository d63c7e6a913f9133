//! The list of tasks, and the form for a new one.

use axum::{extract::Query, response::Response};
use maud::{Markup, html};
use serde::Deserialize;
use tieline_core::{Name, limits};
use tieline_store::hub::{DISCARDED, LANDING, Machine, REVIEW, TaskSearch};

use super::{
    choices::{self, Place},
    forms::NewTaskForm,
    frame::{ErrorPage, PageContext},
    parts::{all, empty, file_field, task_row},
};
use crate::{
    paths::url_encode,
    tasks::{
        machine_view,
        supervisors::{self, RequestTarget},
    },
};

pub(super) const OPEN_STATES: [&str; 5] = ["queued", "running", "waiting", "checking", LANDING];
pub(super) const ENDED_STATES: [&str; 4] = ["completed", "failed", "cancelled", DISCARDED];
const TASKS_PER_PAGE: i64 = 40;
const PRIORITIES: [(&str, &str); 4] = [("low", "Low"), ("normal", "Normal"), ("high", "High"), ("urgent", "Urgent")];
const FILTERS: [(&str, &str, &[&str]); 7] = [
    ("", "All", &[]),
    ("open", "In progress", &OPEN_STATES),
    ("waiting", "Waiting", &["waiting"]),
    (REVIEW, "To review", &[REVIEW]),
    ("failed", "Failed", &["failed"]),
    (DISCARDED, "Discarded", &[DISCARDED]),
    ("ended", "Ended", &ENDED_STATES),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TaskListQuery {
    q: String,
    show: String,
    machine: String,
    before: Option<i64>,
}

pub(super) async fn list(
    context: PageContext,
    Query(TaskListQuery { q, show, machine, before }): Query<TaskListQuery>,
) -> Result<Response, ErrorPage> {
    let (store, account) = context.store();
    let named = machine.parse::<Name>().ok();
    let (show, _, stages) = FILTERS.into_iter().find(|(key, ..)| *key == show).unwrap_or(FILTERS[0]);
    let search = TaskSearch { stages, machine: named.as_ref(), words: &q };
    let mut rows = store.search_tasks(account, &search, before.unwrap_or(i64::MAX), TASKS_PER_PAGE + 1).await?;
    let has_more = rows.split_off(rows.len().min(TASKS_PER_PAGE as usize)).pop().is_some();
    let machines = store.machines(account).await?;
    let is_narrowed = !q.trim().is_empty() || !show.is_empty() || named.is_some();
    let body = html! {
        header.top { h1 { "Tasks" } a.button.primary href="/new" { "New task" } }
        form.search action="/tasks" role="search" data-search {
            div.compose {
                input type="search" name="q" value=(q) aria-label="Search tasks"
                    placeholder="Search requests, results and ids";
                @if machines.len() > 1 {
                    select name="machine" aria-label="Machine" {
                        option value="" { "Any machine" }
                        @for known in &machines {
                            option selected[Some(&known.name) == named.as_ref()] { (known.name) }
                        }
                    }
                }
                noscript { button { "Search" } }
            }
            div.chips role="radiogroup" aria-label="Show" {
                @for (key, name, _) in FILTERS {
                    label { input type="radio" name="show" value=(key) checked[key == show]; (name) }
                }
            }
        }
        div #found data-live {
            @if q.split_whitespace().count() > TaskSearch::MOST_WORDS {
                p.quiet { "Only the first " (TaskSearch::MOST_WORDS) " words were searched for." }
            }
            @if rows.is_empty() {
                (empty(if is_narrowed { "No task matches." } else {
                    "No tasks yet. Hand one over here, or from your chat app."
                }))
            } @else {
                ul #rows .rows { (all(rows.iter().map(task_row))) }
            }
            @if let Some(last) = rows.last().filter(|_| has_more) {
                p.more {
                    @let filters = format!("q={}&show={show}&machine={}", url_encode(&q), url_encode(&machine));
                    a.button href={ "/tasks?" (filters) "&before=" (last.seq) } { "Older" }
                }
            }
        }
    };
    context.show("Tasks", "Tasks", body).await
}

#[derive(Deserialize)]
pub(super) struct NewTaskQuery {
    /// Set when the script only brings the page up to date, for which the machines are not asked again.
    #[serde(default)]
    refresh: bool,
}

pub(super) async fn new(
    context: PageContext,
    Query(NewTaskQuery { refresh }): Query<NewTaskQuery>,
) -> Result<Response, ErrorPage> {
    let (store, account) = context.store();
    let mut machines = store.machines(account).await?;
    if !refresh {
        let with_fresh_profile = async |machine: Machine| Machine {
            profile: machine_view(&context.call, machine.clone()).await.profile,
            ..machine
        };
        machines = futures::future::join_all(machines.into_iter().map(with_fresh_profile)).await;
    }
    let has_no_destination = machines.iter().all(|machine| machine.profile.repos.is_empty());
    let body = html! {
        header.top { h1 { "New task" } }
        div #away .stack data-live=(if has_no_destination { "/new" } else { "/new?refresh=true" }) {
            @for Machine { name, .. } in machines.iter().filter(|machine| !context.online.contains_key(&machine.name)) {
                p.banner { (name) " is offline. A task for it is kept until it is back." }
            }
        }
        div #new .card data-live[has_no_destination] { (form(&context, &machines)) }
    };
    context.show("Tasks", "New task", body).await
}

pub(super) fn form(context: &PageContext, machines: &[Machine]) -> Markup {
    // Each destination is a machine's name, and then a space and a repository's path if the machine has repositories.
    let mut destinations = Vec::new();
    let mut places = Vec::new();
    for Machine { name, profile, .. } in machines {
        match supervisors::request_target(profile) {
            RequestTarget::None => {}
            RequestTarget::EachRepository => {
                for repo in &profile.repos {
                    let value = format!("{name} {}", repo.path);
                    destinations.push((value.clone(), format!("{} on {name}", repo.name)));
                    places.push(Place { value, machine: profile, repo });
                }
            }
            RequestTarget::Named(target) => destinations.push((name.to_string(), format!("{target} on {name}"))),
        }
    }
    if destinations.is_empty() {
        return html! {
            p { "No machine has a repository to work in yet. " a href="/start" { "See the first steps." } }
        };
    }
    context.form_with_files::<NewTaskForm>(&[], html! {
        label {
            "What should be done?"
            textarea name="text" rows="5" placeholder="Add a test for the date parser"
                required {}
        }
        (file_field())
        div.pair {
            label {
                "Where" select name="place" { @for (value, name) in &destinations { option value=(value) { (name) } } }
            }
            label {
                "Priority" select name="priority" {
                    @for (value, name) in PRIORITIES {
                        option value=(value) selected[value == "normal"] { (name) }
                    }
                }
            }
            label {
                "Attempts" select name="attempts" {
                    option value="" { "One" }
                    @for count in 2..=limits::ATTEMPTS { option value=(count) { "A race of " (count) } }
                }
            }
            @if !places.is_empty() { (choices::start_fields(&places)) (choices::worker_fields(&places, "As usual")) }
        }
        div.buttons { button.primary { "Start" } }
    })
}
