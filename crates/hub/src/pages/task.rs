//! One task: where it stands, its timeline, and what the owner can say to it.

use axum::{
    extract::{Path, Query},
    response::Response,
};
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use serde::Deserialize;
use tieline_core::{
    Choice, Event, EventKind, Name, Order, QuestionId, QuestionKind, QuestionStatus, Refusal, Task, TaskId,
    TaskOrRequest, Usage, text,
};

use super::{
    attachments::gallery,
    forms::FollowupForm,
    frame::{ErrorPage, HiddenField, PageContext},
    markdown,
    parts::{LIST_BYTES, all, badge, check, check_outcome, time, within},
    questions::{CARD_BYTES, card},
};
use crate::{
    paths::{desktop_path, task_path},
    tasks::Cancel,
};

const EVENTS: i64 = 80;
const QUEUED: i64 = 20;
/// How much of one event the timeline shows.
const EVENT_BYTES: usize = 4000;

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
        @if let Some(cost) = cost { span { (text::title(cost)) } }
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
    let mut has_plan = false;
    let entries = rows.iter().take(EVENTS as usize).enumerate().map(|(index, row)| {
        let event = &row.value;
        // An open question has its card, a plan is replaced by the next, and a summary is said again by the completion.
        let is_said_again = index > 0
            && rows[..index]
                .iter()
                .any(|later| later.value.kind == EventKind::Completed && later.value.text.starts_with(&event.text));
        let is_hidden = match event.kind {
            EventKind::Question => open.iter().any(|open| open.value.id.0 == event.number()),
            EventKind::Plan => std::mem::replace(&mut has_plan, true),
            EventKind::Message => is_said_again,
            EventKind::Attached => rows[..index]
                .iter()
                .flat_map(|later| later.value.evidence.iter().filter(|_| later.value.kind != EventKind::Check))
                .any(|later| event.attachment.as_ref().is_some_and(|it| later.attachments.contains(it))),
            // The landing itself says that its prompt was allowed.
            EventKind::Withdrawn | EventKind::Answered => event.question.as_ref().is_some_and(|asked| {
                let is_denied =
                    matches!(&asked.standing, QuestionStatus::Answered { choice: Some(key), .. } if key == Choice::DENY);
                asked.landing.is_some() && !is_denied
            }),
            _ => false,
        };
        html! { @if !is_hidden { (entry(event, &path, EVENT_BYTES)) } }
    });
    let entries = within(LIST_BYTES, entries);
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
        (None, Some(told)) => html! { ol.timeline { (entry(&told.value, &task_path(&machine, id), usize::MAX)) } },
        (None, None) => return Err(Refusal::not_found(format!("{machine} has no event {number}")).into()),
    };
    let body = html! {
        div #whole data-live data-guard { (visit.heading(&machine, &task, Tab::Timeline)) (whole) }
        p.more { a.button href=(task_path(&machine, id)) { "Back to " (id) } }
    };
    visit.show("Tasks", &id.to_string(), body).await
}

fn entry(event: &Event, path: &str, budget: usize) -> Markup {
    let (words, number) = (text::head(event.words(), budget), event.number());
    let is_prompt = event.question.as_ref().is_some_and(|it| it.kind == QuestionKind::Permission || it.is_in_pane());
    let said = |class: &str, label: &str, at: Timestamp, body: Markup| {
        html! {
            li id={ "event-" (event.id) } class=(class) {
                p.meta { b { (label) } (time(at)) }
                (body)
                @if words.len() < event.words().len() { p { a href={ (path) "/events/" (number) } { "Show all of it" } } }
            }
        }
    };
    let plain = || html! { p.words dir="auto" { (text::plain(words)) } };
    let proof = html! { @if let Some(evidence) = &event.evidence { (check_outcome(evidence.file_count(), evidence.check.as_ref(), budget)) } };
    let attached = || gallery(event.evidence.iter().flat_map(|it| &it.attachments).chain(&event.attachment));
    match event.kind {
        EventKind::Attached => said("said", "Attached", event.at, attached()),
        EventKind::Requested => said("sent", "Request", event.at, plain()),
        EventKind::Followup => said("sent", "Follow-up", event.at, plain()),
        EventKind::Answered => said(
            "sent",
            "Answer",
            event.at,
            html! {
                @if let Some(asked) = &event.question { p.quiet { "To: " bdi { (text::title(&asked.text)) } } }
                (plain())
            },
        ),
        EventKind::Context => said("said", "Outside context", event.at, plain()),
        EventKind::Message => said("said", "Worker", event.at, markdown::render(words)),
        EventKind::Progress if event.logged.is_some() => said("said", "Team", event.at, markdown::render(words)),
        EventKind::Question if is_prompt => {
            said("said", "Asked permission", event.at, html! { pre { (text::visible(words)) } })
        }
        EventKind::Question => said("said", "Asked", event.at, markdown::render(words)),
        EventKind::Plan => said("said", "Plan", event.at, plan(words)),
        EventKind::Check => said("said", "Check", event.at, html! { (plain()) (proof) }),
        EventKind::Failed => said("card failed", "Failed", event.at, html! { (plain()) (proof) (attached()) }),
        EventKind::Completed => said(
            "card",
            "Completed",
            event.at,
            html! {
                (markdown::render(text::without_remark(words)))
                @for more in event.logged.iter().flat_map(|it| it.result.iter().chain(&it.pr)) { p.words { (text::shorten(more, budget)) } }
                @if event.logged.is_some() { (check(None, 0)) }
                (proof)
                (attached())
                @if event.evidence.as_ref().is_some_and(|it| !it.files.is_empty()) {
                    p { a.button.primary href={ (path) "/review" } { "Review the changes" } }
                }
            },
        ),
        kind => html! {
            li id={ "event-" (event.id) } .note .notice[kind == EventKind::Notice] {
                @match (kind, &event.logged, &event.task) {
                    (EventKind::Tool, ..) => code { (text::shorten(&text::plain(words), 300)) },
                    (EventKind::Cancelled, ..) => "Cancelled.",
                    (EventKind::Withdrawn, ..) => { "A question closed. " (words) },
                    (_, Some(logged), _) => { code { (logged.kind) } " " (text::shorten(&text::plain(words), 600)) },
                    (_, None, task) => { @if let Some(task) = task { (task.id) " " } (text::shorten(&text::plain(words), 600)) },
                }
            }
        },
    }
}

fn plan(words: &str) -> Markup {
    html! {
        ul.plan { @for line in words.lines() {
            @match line.split_at_checked(4) {
                Some(("[x] ", step)) => li.done { (step) span.unseen { " (done)" } },
                Some(("[>] ", step)) => li aria-current="step" { (step) },
                Some(("[ ] ", step)) => li { (step) },
                _ => li { (line) },
            }
        } }
    }
}
