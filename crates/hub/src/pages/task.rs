//! One task: where it stands, its timeline, and what the owner can say to it.

use super::{
    forms::FollowupForm,
    frame::{ErrorPage, HiddenField, PageContext},
    parts::{LIST_BYTES, all, badge, time, within},
    questions::{CARD_BYTES, card},
    timeline,
};
use axum::{
    extract::{Path, Query},
    response::Response,
};
use jiff::SignedDuration;
use maud::{Markup, html};
use serde::Deserialize;
use tieline_core::{EventKind, Name, Order, QuestionId, Refusal, Task, TaskId, TaskOrRequest, Usage, text};

use crate::{
    paths::{desktop_path, task_path},
    tasks::Cancel,
};

const EVENTS: i64 = 80;
const QUEUED: i64 = 20;

#[derive(Deserialize)]
pub(super) struct Paged {
    before: Option<i64>,
}

#[derive(PartialEq)]
pub(super) enum Tab {
    Timeline,
    Changes,
    Attempts,
}

impl PageContext {
    pub(super) async fn task(&self, machine: &Name, id: TaskId) -> Result<Task, Refusal> {
        let found =
            self.store().0.tasks_by_id(self.store().1, id).await?.into_iter().find(|task| task.machine == *machine);
        found.map(|task| task.value).ok_or_else(|| Refusal::not_found(format!("{machine} has no task {id}")))
    }

    /// The task's title and standing, and the way between its timeline and its changes.
    pub(super) fn heading(&self, machine: &Name, task: &Task, tab: Tab) -> Markup {
        let (path, current) = (task_path(machine, task.id), |it: Tab| (it == tab).then_some("page"));
        html! {
            header #heading .heading {
                h1 { bdi { (text::shorten(&task.title, 300)) } }
                p.meta {
                    (badge(task))
                    span { (task.id) }
                    @if !task.project.is_empty() { bdi { (text::title(&task.project)) } }
                    span { (machine) @if !self.online.contains_key(machine) { " (offline)" } }
                    @if let Some(worker) = &task.worker { span { (worker) } }
                    @if let Some(usage) = &task.usage { (spent(usage)) }
                }
                @if let Some(pause) = &task.pause { p.meta { span { "Paused because " (pause.reason) ". It goes on by itself:" } (time(pause.until)) } }
                @if task.branch.is_some() || !task.race.is_empty() {
                    div.tabs {
                        a href=(path) aria-current=[current(Tab::Timeline)] { "Timeline" }
                        a href={ (path) "/review" } aria-current=[current(Tab::Changes)] { "Changes" }
                        @if !task.race.is_empty() { a href={ (path) "/attempts" } aria-current=[current(Tab::Attempts)] { "Attempts" } }
                    }
                }
            }
        }
    }
}

fn spent(Usage { seconds, tokens, token_limit, cost }: &Usage) -> Markup {
    let thousands =
        |count: u64| if count < 1000 { count.to_string() } else { format!("{:.0}k", count as f64 / 1000.0) };
    html! {
        span { "worked " (format!("{:#}", SignedDuration::from_secs((seconds.round() as i64).max(1)))) }
        @if let Some((used, limit)) = tokens.zip(*token_limit) { span { (thousands(used)) " of " (thousands(limit)) " tokens" } }
        @if let Some(cost) = cost { span { (cost) } }
    }
}

pub(super) async fn show(
    visit: PageContext,
    Path((machine, id)): Path<(Name, TaskId)>,
    Query(Paged { before }): Query<Paged>,
) -> Result<Response, ErrorPage> {
    let ((store, account), task, path) = (visit.store(), visit.task(&machine, id).await?, task_path(&machine, id));
    let kinds: Vec<_> = EventKind::shown().collect();
    let rows =
        store.task_events_before(account, (&machine, id), &kinds, before.unwrap_or(i64::MAX), EVENTS + 1).await?;
    let open = store.open_questions(account, Some(&machine), Some(id), 0, 3).await?;
    let open_questions: Vec<_> = open.iter().map(|open| open.value.id).collect();
    let newest_first: Vec<_> = rows.iter().take(EVENTS as usize).map(|row| &row.value).collect();
    let entries = within(LIST_BYTES, timeline::items(&newest_first, &open_questions, &path));
    let outbox = store.outbox(account, &machine, 0, QUEUED).await?;
    let queued = outbox.iter().filter_map(|send| match &send.order {
        Order::Followup { task: TaskOrRequest::Task(to), text } if *to == id => {
            Some((&send.id, visit.call.hub.settings.masker.mask(text)))
        }
        _ => None,
    });
    let queued = all(queued.map(|(send, words)| html! {
        li id=(send) .sent { p.meta { b { "Follow-up" } span { "waiting for " (machine) } } p.words dir="auto" { (text::title(&words)) } }
    }));
    let earlier = rows.get(entries.len()).map(|next| next.seq + 1);
    let about: [HiddenField; 2] = [("task", &id), ("machine", &machine)];
    let body = html! {
        div #head data-live { (visit.heading(&machine, &task, Tab::Timeline)) }
        div #story data-live data-follow {
            @if let Some(before) = earlier { p #earlier .more { a.button href={ (path) "?before=" (before) } { "Earlier" } } }
            ol #timeline .timeline { (all(entries.into_iter().rev())) (queued) }
            @if before.is_some() { p #newest .more { a.button href=(path) { "Newest" } } }
        }
        div #desktop data-live {
            @if task.desktop && visit.online.contains_key(&machine) {
                iframe src=(desktop_path(&machine, id)) title="The task's desktop, live" tabindex="-1" inert {}
                a href=(desktop_path(&machine, id)) { span.badge.good { "Live" } span.button { "Open the desktop" } }
            }
        }
        div #needs .stack data-live data-guard { @for open in &open { (card(&visit, &machine, &open.value, None, CARD_BYTES)) } }
        (visit.form::<FollowupForm>(&about, html! {
            div.compose { textarea name="text" rows="1" aria-label="Follow-up" placeholder="Send a follow-up" required {} button { "Send" } }
        }))
        div #cancel data-live {
            @if task.state.is_open() && task.status.is_none() {
                (visit.form::<Cancel>(&about, html! { button.danger data-confirm={ "Cancel " (id) "? Its work so far is kept." } { "Cancel task" } }))
            }
        }
    };
    visit.show("Tasks", &format!("{id} {}", text::title(&task.title)), body).await
}

/// One event whole, and its card if it is a question that is still open.
pub(super) async fn event(
    visit: PageContext,
    Path((machine, id, number)): Path<(Name, TaskId, i64)>,
) -> Result<Response, ErrorPage> {
    let ((store, account), task) = (visit.store(), visit.task(&machine, id).await?);
    let asked = store
        .questions_by_id(account, QuestionId(number))
        .await?
        .into_iter()
        .find(|it| it.machine == machine && it.value.task == id);
    let told = store.events_by_id(account, number).await?.into_iter().find(|it| it.machine == machine);
    let whole = match (asked.filter(|it| it.value.is_open()), told) {
        (Some(open), _) => card(&visit, &machine, &open.value, None, usize::MAX),
        (None, Some(told)) => {
            html! { ol.timeline { (timeline::item(&told.value, &task_path(&machine, id), usize::MAX)) } }
        }
        (None, None) => return Err(Refusal::not_found(format!("{machine} has no event {number}")).into()),
    };
    let body = html! {
        div #whole data-live data-guard { (visit.heading(&machine, &task, Tab::Timeline)) (whole) }
        p.more { a.button href=(task_path(&machine, id)) { "Back to " (id) } }
    };
    visit.show("Tasks", &id.to_string(), body).await
}
