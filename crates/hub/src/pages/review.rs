//! A task's changes, its check, and landing exactly what is shown.

use axum::{
    extract::{Path, Query},
    response::Response,
};
use maud::{Markup, html};
use serde::Deserialize;
use tieline_core::{
    EventKind, Name, Reader, Refusal, TaskId, limits,
    link::{self, DiffPage},
};

use super::{
    diff,
    forms::FollowupForm,
    frame::{ErrorPage, PageContext},
    landing::verdict,
    parts::{all, counted, empty, prose, within},
    questions::{CARD_BYTES, card},
    task::TaskTab,
};
use crate::{
    paths::{task_path, url_encode},
    tasks::{CheckTask, mask_diff_page},
};

const DIFF_ROWS_PER_PAGE: usize = 1500;
const FILE_LIST_BYTES: usize = 30_000;

#[derive(Deserialize)]
pub(super) struct ReviewQuery {
    #[serde(default)]
    from: u32,
    /// The commit on the reader's screen, or empty. If it is given, only the live parts are sent, and the diff stays as
    /// it is.
    shown: Option<String>,
    /// Whether to show all of a task that has come back from a landing, and not only what is new.
    #[serde(default)]
    whole: bool,
}

pub(super) async fn show(
    context: PageContext,
    Path((machine, id)): Path<(Name, TaskId)>,
    Query(ReviewQuery { from, shown, whole }): Query<ReviewQuery>,
) -> Result<Response, ErrorPage> {
    let path = format!("{}/review", task_path(&machine, id));
    let context = PageContext { page_path: path.clone(), ..context };
    let mut is_unread = false;
    let (commit, changes) = match shown {
        Some(commit) => (commit, html! {}),
        None => match read_diff(&context, &machine, id, !whole).await {
            Ok(page) => {
                let commit = page.commit.clone().unwrap_or_default();
                let path = path.clone();
                let notices = notices(&context, &machine, id, &page);
                let link = format!("{path}?{}from=", if whole { "whole=true&" } else { "" });
                let changes = tokio::task::spawn_blocking(move || changes(&page, from as usize, &link)).await;
                let changes = changes.map_err(|_| {
                    Refusal::unavailable("the diff could not be shown").with_command("read it", "tieline host diff")
                })?;
                (commit, html! { (notices) (changes) })
            }
            Err(refusal) => {
                is_unread = true;
                (
                    String::new(),
                    html! { p.banner { "The changes cannot be shown: " (prose(&refusal.words(Reader::Person))) "." } },
                )
            }
        },
    };
    let (store, account) = context.store();
    let task = context.task(&machine, id).await?;
    let checked = store
        .task_events_before(
            account,
            (&machine, id),
            &[EventKind::Completed, EventKind::Failed, EventKind::Check],
            i64::MAX,
            1,
        )
        .await?;
    let evidence = checked.into_iter().find_map(|row| row.value.evidence().cloned()).filter(|_| !task.state.is_open());
    let open = store.open_questions(account, Some(&machine), Some(id), 0, 3).await?;
    let prompt = open.iter().find(|open| open.value.landing.as_ref().is_some_and(|landing| landing.commit == commit));
    // A diff that could not be read is asked for again. A diff that is on the screen never changes under its reader.
    let live = if is_unread { path } else { format!("{path}?shown={}", url_encode(&commit)) };
    let body = html! {
        div #head data-live=(live) data-guard {
            (context.heading(&machine, &task, TaskTab::Changes))
            @if let Some(prompt) = prompt { (card(&context, &machine, &prompt.value, None, CARD_BYTES)) }
            @if !is_unread {
                section #verdict .card aria-label="Check and landing" {
                    (verdict(&context, &machine, &task, evidence.as_ref(), &commit))
                }
            }
        }
        div #outcome {}
        div #drafts {}
        div #diff data-live[is_unread] { (changes) }
        template #comment {
            (context.form::<FollowupForm>(&[("task", &id), ("machine", &machine), ("about", &"")], html! {
                textarea name="text" rows="2" aria-label="Comment" placeholder="What should the worker change here?"
                    required {}
                div.buttons { button.primary { "Send to the worker" } button type="reset" { "Remove comment" } }
            }))
        }
    };
    context.show("Tasks", &format!("Changes in {id}"), body).await
}

/// Says what the diff on the page leaves out.
fn notices(context: &PageContext, machine: &Name, task: TaskId, page: &DiffPage) -> Markup {
    html! {
        @if let Some(changes) = &page.unchecked_changes {
            div.banner {
                p { (prose(changes)) "." }
                (context.form::<CheckTask>(&[("task", &task), ("machine", machine)], html! {
                    button { "Check it with those changes" }
                }))
            }
        }
        @if page.only_new {
            p.banner {
                "This is only what is new since you approved it. " a href={ (context.page_path) "?whole=true" } {
                    "Show all of its changes"
                }
            }
        }
    }
}

async fn read_diff(context: &PageContext, machine: &Name, task: TaskId, only_new: bool) -> Result<DiffPage, Refusal> {
    let hub = &context.call.hub;
    let link =
        context.call.link(machine).await?.ok_or_else(|| Refusal::unavailable(format!("{machine} is offline")))?;
    let page: DiffPage =
        link.query(link::DiffQuery { task, path: None, offset: 0, limit: limits::DIFF_BYTES, only_new }).await?;
    if page.next_offset.is_some() {
        return Err(Refusal::invalid("they are over 32 MiB").with_advice("read the branch with git"));
    }
    mask_diff_page(hub, page).await
}

/// Renders one page of the diff. `link` leads to another page, once a row's number is added to it.
fn changes(page: &DiffPage, from: usize, link: &str) -> Markup {
    let files = diff::parse(&page.diff);
    let Some(total) = files.last().map(diff::DiffFile::end) else { return empty("No changes.") };
    let (rows, end) = diff::render(&files, from..from + DIFF_ROWS_PER_PAGE);
    let listed = files.iter().enumerate().map(|(index, file)| {
        let page = if (from..end).contains(&file.start) { String::new() } else { format!("{link}{}", file.start) };
        html! { li { a href={ (page) "#file-" (index) } { (diff::name(file)) } } }
    });
    let listed = within(FILE_LIST_BYTES, listed);
    let sum = |sign| files.iter().map(|file| file.count(sign)).sum::<usize>();
    html! {
        details.files {
            summary {
                b { (counted(files.len(), "changed file")) }
                span.tally { ins { "+" (sum(b'+')) } " " del { "−" (sum(b'-')) } }
            }
            @let unlisted = files.len() - listed.len();
            ul { (all(listed)) @if unlisted > 0 { li.quiet { "and " (unlisted) " more, on the pages that follow" } } }
        }
        p.quiet { "To comment on a line, tap its number." }
        (rows)
        @if from > 0 || end < total {
            p.more {
                @if from > 0 { a.button href={ (link) (from.saturating_sub(DIFF_ROWS_PER_PAGE)) } { "Previous" } }
                span.quiet { "Rows " (from + 1) " to " (end) " of " (total) }
                @if end < total { a.button href={ (link) (end) } { "Next" } }
            }
        }
    }
}
