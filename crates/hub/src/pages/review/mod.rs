//! A task's changes, the owner's comments on them, its check, and landing exactly what is shown.

mod comments;
mod source;

use axum::{
    extract::{Path, Query},
    http::header,
    response::{IntoResponse, Response},
};
use maud::{Markup, html};
use serde::Deserialize;
use tieline_core::{Attachment, EventKind, Evidence, Name, Reader, Refusal, Task, TaskId, link::DiffPage, text};

use self::source::DiffSource;
use super::{
    assets,
    diff::{self, DiffLinks, DiffView, LineGap, ROWS_AT_FIRST, ROWS_PER_PAGE},
    frame::{ErrorPage, PageContext},
    landing::{VerdictContext, verdict},
    outbox::{WaitingSends, waiting_order},
    parts::{counted, empty, prose},
    questions::{CARD_BYTES, card},
    second_opinion,
    task::TaskTab,
};
use crate::{
    operation::Operation,
    paths::{task_path, url_encode},
    reviews::{MarkSeen, Review},
    secrets::hash,
    tasks::{CheckTask, media_type_of},
};

#[derive(Clone, Deserialize)]
pub(super) struct ReviewQuery {
    /// The row to start at. A page that has it is a further part of the changes, and no new look at them.
    from: Option<u32>,
    /// Whether to show only the file that `from` is in.
    #[serde(default)]
    only: bool,
    /// Whether to show all of the task's changes, and not only what is new since the last look.
    #[serde(default)]
    whole: bool,
    /// The version on the reader's screen. If it is given, only the live parts are sent, and the diff stays as it is.
    shown: Option<String>,
    /// The version that a link inside the diff was made for.
    #[serde(default)]
    version: String,
}

/// The part of the page that never changes under its reader.
struct ShownChanges {
    version: String,
    markup: Markup,
}

pub(super) async fn show(
    context: PageContext,
    Path((machine, id)): Path<(Name, TaskId)>,
    Query(query): Query<ReviewQuery>,
) -> Result<Response, ErrorPage> {
    let path = format!("{}/review", task_path(&machine, id));
    let context = context.with_page_path(path.clone());
    let changes = match &query.shown {
        Some(version) => Ok(ShownChanges { version: version.clone(), markup: html! {} }),
        None => read_changes(&context, &machine, id, &query).await,
    };
    let source = DiffSource::open(&context, &machine, id, query.whole).await?;
    let DiffSource { task, review, .. } = &source;
    let version = changes.as_ref().ok().map(|changes| changes.version.as_str());
    let is_current = version == Some(&source.version);
    // A diff that could not be read is asked for again, and the script loads the page anew once it is there.
    let live = version.map_or(format!("{path}?from=0"), |version| format!("{path}?shown={}", url_encode(version)));
    let (store, account) = context.store();
    let kinds = [EventKind::Completed, EventKind::Failed, EventKind::Check];
    let checked = store.task_events_before(account, (&machine, id), &kinds, i64::MAX, 1).await?;
    let evidence = checked.first().and_then(|row| row.value.evidence()).filter(|_| !task.state.is_open());
    let unsent_count = review.unsent_comments().count();
    let body = html! {
        link rel="stylesheet" href=(assets::path("review.css"));
        div #head data-live=(live) data-guard {
            (context.heading(&machine, task, TaskTab::Changes))
            (decisions(&context, &machine, &source, evidence, is_current).await?)
        }
        div #stale .pinned data-live {
            @if let Err(refusal) = &changes {
                p #unread .banner { "The changes cannot be shown: " (prose(&refusal.words(Reader::Person))) "." }
            } @else {
                (staleness(task, is_current, &path))
            }
        }
        div #review data-live { (second_opinion::findings(evidence)) (comments::section(&context, &machine, task, review)) }
        (comments::template(&context, &machine, id))
        @if let Ok(changes) = changes { (changes.markup) }
        div #review-bar .bar data-live {
            @if unsent_count > 0 {
                span { (counted(unsent_count, "comment")) " to send" } a.button.primary href="#send-review" { "Finish the review" }
            }
        }
        script type="module" src=(assets::path("review.js")) {}
    };
    context.show("Tasks", &format!("Changes in {id}"), body).await
}

/// Renders an app's request to land the task, and the card with its check and its landing.
async fn decisions(
    context: &PageContext,
    machine: &Name,
    source: &DiffSource<'_>,
    evidence: Option<&Evidence>,
    is_current: bool,
) -> Result<Markup, Refusal> {
    let (store, account) = context.store();
    let task = &source.task;
    let open = store.open_questions(account, Some(machine), Some(task.id), 0, 3).await?;
    let prompt = open.iter().find(|open| is_current && open.value.landing.is_some());
    let waiting = WaitingSends::load(context, &[machine]).await?;
    let machines = store.machines(account).await?;
    let repos = machines.iter().filter(|known| known.name == *machine).flat_map(|known| &known.profile.repos);
    let branches =
        repos.filter(|repo| repo.path == task.repo).map(|repo| &repo.branches[..]).next().unwrap_or_default();
    let page = VerdictContext { is_current, branches, unsent_comments: source.review.unsent_comments().count() };
    Ok(html! {
        @if let Some(prompt) = prompt { (card(context, &waiting, machine, &prompt.value, None, CARD_BYTES)) }
        section #verdict .card aria-label="Check and landing" {
            @match waiting.order_for(machine, task.id) {
                Some(send) => (waiting_order(context, machine, send)),
                None => (verdict(context, machine, task, evidence, &page)),
            }
        }
    })
}

/// Says so if the diff on the page is not, or may soon not be, what the task has.
fn staleness(task: &Task, is_current: bool, path: &str) -> Markup {
    html! {
        @if task.state.is_open() {
            p.banner { (task.id) " is not finished, and the changes below do not update. " a href=(path) { "Show the latest changes" } }
        } @else if !is_current {
            p.banner { (task.id) " has newer changes than this page shows. " a href=(path) { "Show the latest changes" } }
        }
    }
}

async fn read_changes(
    context: &PageContext,
    machine: &Name,
    id: TaskId,
    query: &ReviewQuery,
) -> Result<ShownChanges, Refusal> {
    let mut source = DiffSource::open(context, machine, id, query.whole).await?;
    let page = source.read_diff().await?;
    let version = page.commit.clone().unwrap_or(source.version.clone());
    let notices = notices(context, machine, &source, &page, query.whole);
    if query.from.is_none() {
        source.record_look(&page, &version).await?;
    }
    let links = links_of(machine, id, query.whole, &version);
    let digest = format!("{:.16}", hash(&page.diff));
    let review = source.review;
    let query = query.clone();
    let rendering = tokio::task::spawn_blocking(move || render_diff(&page, &review, &links, &query));
    let rendered = rendering.await.map_err(|_| {
        Refusal::unavailable("the diff could not be shown").with_command("read it", "tieline host diff")
    })?;
    let markup = html! {
        (notices)
        div #diff data-version=(version) data-digest=(digest) data-machine=(machine) data-task=(id)
            data-marks-seen={ "/do/" (MarkSeen::NAME) } { (rendered) }
    };
    Ok(ShownChanges { version, markup })
}

fn links_of(machine: &Name, task: TaskId, whole: bool, version: &str) -> DiffLinks {
    DiffLinks {
        path: format!("{}/review", task_path(machine, task)),
        query: format!("whole={whole}&version={}", url_encode(version)),
    }
}

/// Says what the diff on the page leaves out.
fn notices(context: &PageContext, machine: &Name, source: &DiffSource, page: &DiffPage, is_whole: bool) -> Markup {
    let path = &context.page_path;
    html! {
        @if let Some(changes) = &page.unchecked_changes {
            div.banner.stack {
                p { (prose(changes)) "." }
                (context.form::<CheckTask>(&[("task", &source.task.id), ("machine", machine)], html! {
                    button.aside { "Check it with those changes" }
                }))
            }
        }
        @if page.only_new {
            p #round .banner.news {
                "This is only what is new since you " @if source.last_look().is_some() { "last looked. " } @else { "approved it. " }
                @if page.diff.contains("\n-<<<<<<< ") {
                    "A conflict shows as removed lines, with the target branch's side first and the task's second. "
                }
                a href={ (path) "?whole=true" } { "Show all of its changes" }
            }
        } @else if is_whole && source.last_look().is_some() && source.task.awaits_review() {
            p #round .banner.news { "These are all of its changes. " a href=(path) { "Show only what is new" } }
        }
    }
}

fn render_diff(page: &DiffPage, review: &Review, links: &DiffLinks, query: &ReviewQuery) -> Markup {
    let files = &diff::parse(&page.diff);
    if files.is_empty() {
        return empty(if page.only_new { "No line has changed since then." } else { "No changes." });
    }
    let generated = page.generated.iter().map(String::as_str).collect();
    let commented = review.comments.iter().map(|comment| comment.anchor.path.as_str()).collect();
    let view = DiffView { files, links, seen: &review.seen, generated, commented };
    let from = query.from.unwrap_or(0) as usize;
    if query.only {
        return html! { div #diff-files { (view.render_one(from)) } };
    }
    let (rows, end) = view.render(from, if query.from.is_none() { ROWS_AT_FIRST } else { ROWS_PER_PAGE });
    let total = view.total_rows();
    html! {
        (view.file_list(from..end))
        div #diff-files {
            div.tools hidden data-needs-script {
                span.quiet { "To comment on a line, tap its number." }
                button #columns type="button" { "Two columns" }
            }
            @if from > 0 { p.more { a.button href=(view.link_to_row(from.saturating_sub(ROWS_PER_PAGE))) { "Previous" } } }
            (rows)
            @if end < total {
                p.more data-loads {
                    span.quiet { "Rows " (from + 1) " to " (end) " of " (total) } a.button href=(view.link_to_row(end)) { "Next" }
                }
            } @else {
                p.more { a.button href="#head" { "Back to the top" } }
            }
        }
    }
}

/// Shows some of the unchanged lines that a file's diff leaves out.
pub(super) async fn more_lines(
    context: PageContext,
    Path((machine, id)): Path<(Name, TaskId)>,
    Query(query): Query<ReviewQuery>,
    Query(gap): Query<LineGap>,
) -> Result<Response, ErrorPage> {
    let source = DiffSource::open(&context, &machine, id, query.whole).await?;
    source.require_version(&query.version)?;
    let page = source.read_whole_files([&gap.path].into_iter().chain(&gap.old_path).cloned().collect()).await?;
    let links = links_of(&machine, id, query.whole, &query.version);
    let files = diff::parse(&page.diff);
    let rows = files.iter().find(|file| file.path == gap.path).map_or(&[][..], |file| &file.rows);
    let body = html! {
        link rel="stylesheet" href=(assets::path("review.css"));
        header.top { h1 { code { (text::visible(&gap.path)) } } a.button href=(links.path) { "Back to the changes" } }
        div #lines .file { (gap.open(rows, &links)) }
    };
    context.show("Tasks", &format!("Changes in {id}"), body).await
}

#[derive(Deserialize)]
pub(super) struct PictureSide {
    path: String,
    before: bool,
}

pub(super) async fn picture(
    context: PageContext,
    Path((machine, id)): Path<(Name, TaskId)>,
    Query(query): Query<ReviewQuery>,
    Query(side): Query<PictureSide>,
) -> Result<Response, ErrorPage> {
    let source = DiffSource::open(&context, &machine, id, query.whole).await?;
    source.require_version(&query.version)?;
    let bytes = source.read_picture(side.path, side.before).await?;
    let media_type = media_type_of(&bytes);
    if !Attachment::PICTURES.contains(&media_type) {
        return Err(Refusal::invalid("that file is not a picture that a browser can show").into());
    }
    let policy = "sandbox; default-src 'none'; img-src 'self'; style-src 'unsafe-inline'";
    Ok(([(header::CONTENT_TYPE, media_type), (header::CONTENT_SECURITY_POLICY, policy)], bytes).into_response())
}
