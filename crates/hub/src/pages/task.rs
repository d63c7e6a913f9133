//! One task: where it stands, its timeline, and what the owner can say to it.

use axum::{
    extract::{Path, Query},
    response::Response,
};
use jiff::SignedDuration;
use maud::{Markup, html};
use serde::Deserialize;
use tieline_core::{
    EventKind, Name, Order, PermissionMode, QuestionId, Refusal, Task, TaskId, TaskOrRequest, TaskState, Usage, text,
};

use super::{
    choices::{self, Place},
    forms::FollowupForm,
    frame::{ErrorPage, HiddenField, PageContext},
    landing,
    outbox::{WaitingSends, waiting_order},
    parts::{LIST_BYTES, all, badge, chain_note, file_field, landing_problem, repository, shown_ending, time, within},
    questions::{CARD_BYTES, card},
    timeline,
};
use crate::{
    paths::{desktop_path, task_path},
    tasks::{CancelTask, StopTask, require_task_on_machine, supervisors},
};

const EVENTS_PER_PAGE: i64 = 80;
const QUEUED_SHOWN: i64 = 20;

#[derive(Deserialize)]
pub(super) struct TimelineQuery {
    before: Option<i64>,
}

#[derive(PartialEq)]
pub(super) enum TaskTab {
    Timeline,
    Changes,
    Attempts,
}

impl PageContext {
    pub(super) async fn task(&self, machine: &Name, id: TaskId) -> Result<Task, Refusal> {
        require_task_on_machine(&self.call, machine, id).await
    }

    /// Renders the task's title and state, and the tabs that lead to its timeline, its changes and its attempts.
    pub(super) fn heading(&self, machine: &Name, task: &Task, tab: TaskTab) -> Markup {
        let path = task_path(machine, task.id);
        let current = |other: TaskTab| (other == tab).then_some("page");
        html! {
            header #heading .heading data-shows=[shown_ending(machine, task)] {
                h1 { bdi { (text::shorten(&task.title, 300)) } }
                p.meta {
                    (badge(task))
                    span { (task.id) }
                    (repository(task))
                    span { (machine) @if !self.online.contains_key(machine) { " (offline)" } }
                    @if let Some(worker) = &task.worker { span { (worker) } }
                    @for choice in task.describe_choices() { bdi { (text::title(&choice)) } }
                    @if let Some(usage) = &task.usage { (usage_summary(usage, task.state)) }
                }
                @if let Some(pause) = &task.pause {
                    p.meta { span { "Paused because " (pause.reason) ". It goes on by itself:" } (time(pause.until)) }
                }
                (chain_note(machine, task))
                @if task.branch.is_some() || !task.race.is_empty() {
                    div.tabs {
                        a href=(path) aria-current=[current(TaskTab::Timeline)] { "Timeline" }
                        a href={ (path) "/review" } aria-current=[current(TaskTab::Changes)] { "Changes" }
                        @if !task.race.is_empty() {
                            a href={ (path) "/attempts" } aria-current=[current(TaskTab::Attempts)] { "Attempts" }
                        }
                    }
                }
            }
        }
    }
}

/// A running worker's time is counted only when it next reports, so it is left out.
fn usage_summary(Usage { seconds, tokens, token_limit, cost, unpriced }: &Usage, state: TaskState) -> Markup {
    let thousands =
        |count: u64| if count < 1000 { count.to_string() } else { format!("{:.0}k", count as f64 / 1000.0) };
    html! {
        @if state != TaskState::Running {
            span { "worked " (format!("{:#}", SignedDuration::from_secs((seconds.round() as i64).max(1)))) }
        }
        @if let Some((used, limit)) = tokens.zip(*token_limit) {
            span { (thousands(used)) " of " (thousands(limit)) " tokens" }
        }
        @if let Some(cost) = cost { span { (cost) } }
        @for agent in unpriced { span { (agent) " reports no cost" } }
    }
}

pub(super) async fn show(
    context: PageContext,
    Path((machine, id)): Path<(Name, TaskId)>,
    Query(TimelineQuery { before }): Query<TimelineQuery>,
) -> Result<Response, ErrorPage> {
    let (store, account) = context.store();
    let task = context.task(&machine, id).await?;
    let path = task_path(&machine, id);
    let kinds: Vec<_> = EventKind::shown().collect();
    let rows = store
        .task_events_before(account, (&machine, id), &kinds, before.unwrap_or(i64::MAX), EVENTS_PER_PAGE + 1)
        .await?;
    let open = store.open_questions(account, Some(&machine), Some(id), 0, 3).await?;
    let open_questions: Vec<_> = open.iter().map(|open| open.value.id).collect();
    let newest_first: Vec<_> = rows.iter().take(EVENTS_PER_PAGE as usize).map(|row| &row.value).collect();
    let entries = within(LIST_BYTES, timeline::items(&newest_first, &open_questions, &path));
    let outbox = store.outbox(account, &machine, 0, QUEUED_SHOWN).await?;
    let queued = outbox.iter().filter_map(|send| match &send.order {
        Order::Followup { task: TaskOrRequest::Task(to), text, .. } if *to == id => {
            Some((&send.id, context.call.hub.settings.masker.mask(text)))
        }
        _ => None,
    });
    let queued = all(queued.map(|(send, words)| html! {
        li id=(send) .sent {
            p.meta { b { "Follow-up" } span { "waiting for " (machine) } } p.words dir="auto" { (text::title(&words)) }
        }
    }));
    let waiting = WaitingSends::load(&context, &[&machine]).await?;
    let waiting_order = waiting
        .order_for(&machine, id)
        .filter(|send| !matches!(send.order, Order::Followup { .. }))
        .map(|send| waiting_order(&context, &machine, send));
    let earlier = rows.get(entries.len()).map(|next| next.seq + 1);
    let about: [HiddenField; 2] = [("task", &id), ("machine", &machine)];
    let machines = store.machines(account).await?;
    let place = machines.iter().find(|known| known.name == machine).and_then(|known| {
        let repo = known.profile.repos.iter().find(|repo| repo.path == task.repo)?;
        Some(Place { value: String::new(), machine: &known.profile, repo })
    });
    let has_a_plan = task.state == TaskState::Completed && task.mode == Some(PermissionMode::Plan);
    let mode_after_plan = place.as_ref().map(|place| &place.repo.mode).filter(|mode| has_a_plan && *mode != "plan");
    let body = html! {
        div #head data-live { (context.heading(&machine, &task, TaskTab::Timeline)) }
        div #story data-live data-follow[before.is_none()] {
            @if let Some(before) = earlier {
                p #earlier .more { a.button href={ (path) "?before=" (before) } { "Earlier" } }
            }
            ol #timeline .timeline { (all(entries.into_iter().rev())) (queued) }
            @if before.is_some() { p #newest .more { a.button href=(path) { "Newest" } } }
        }
        @if before.is_none() { ol #transcript .timeline data-socket={ (path) "/live" } data-open[task.state.is_open()] {} }
        div #desktop data-live {
            @if task.desktop && context.online.contains_key(&machine) {
                iframe src=(desktop_path(&machine, id)) title="The task's desktop, live" tabindex="-1" inert {}
                a href=(desktop_path(&machine, id)) { span.badge.good { "Live" } span.button { "Open the desktop" } }
            }
        }
        div #needs .stack data-live data-guard {
            @for open in &open { (card(&context, &waiting, &machine, &open.value, None, CARD_BYTES)) }
            (landing_problem(&task))
        }
        (context.form_with_files::<FollowupForm>(&about, html! {
            div.compose {
                textarea name="text" rows="1" aria-label="Follow-up" placeholder="Send a follow-up" required {}
                button { "Send" }
            }
            div #go-ahead data-live {
                @if let Some(mode) = mode_after_plan {
                    button.primary.aside name="go_ahead" value=(mode) formnovalidate { "Go ahead with the plan" }
                }
            }
            @if let Some(place) = place {
                (file_field())
                details.add {
                    summary { "Change the worker, model or mode" }
                    div.pair { (choices::worker_fields(&[place], "As it is")) }
                }
            }
        }))
        div #cancel .buttons data-live data-guard {
            @if let Some(notice) = waiting_order {
                (notice)
            } @else if supervisors::can_be_cancelled(&task) {
                @if !task.stopped { (context.form::<StopTask>(&about, html! { button { "Stop" } })) }
                (context.form::<CancelTask>(&about, html! {
                    button.danger data-confirm={ "Cancel " (id) "? Its work so far is kept." } { "Cancel task" }
                }))
            } @else {
                (landing::ways_out(&context, &machine, &task))
            }
        }
    };
    context.show("Tasks", &format!("{id} {}", text::title(&task.title)), body).await
}

/// Shows the whole of one event, or its card if it is a question that is still open.
pub(super) async fn event(
    context: PageContext,
    Path((machine, id, number)): Path<(Name, TaskId, i64)>,
) -> Result<Response, ErrorPage> {
    let (store, account) = context.store();
    let task = context.task(&machine, id).await?;
    let asked = store
        .questions_by_id(account, QuestionId(number))
        .await?
        .into_iter()
        .find(|row| row.machine == machine && row.value.task == id);
    let event_row = store.events_by_id(account, number).await?.into_iter().find(|row| row.machine == machine);
    let whole = match (asked.filter(|row| row.value.is_open()), event_row) {
        (Some(open), _) => {
            card(&context, &WaitingSends::load(&context, &[&machine]).await?, &machine, &open.value, None, usize::MAX)
        }
        (None, Some(event_row)) => {
            html! { ol.timeline { (timeline::item(&event_row.value, &task_path(&machine, id), usize::MAX)) } }
        }
        (None, None) => return Err(Refusal::not_found(format!("{machine} has no event {number}")).into()),
    };
    let body = html! {
        div #whole data-live data-guard { (context.heading(&machine, &task, TaskTab::Timeline)) (whole) }
        p.more { a.button href=(task_path(&machine, id)) { "Back to " (id) } }
    };
    context.show("Tasks", &id.to_string(), body).await
}
