//! The attempts of a race, side by side.

use axum::{extract::Path, response::Response};
use maud::{Markup, html};
use tieline_core::{Name, Task, TaskId, text};

use super::{
    attachments::gallery,
    frame::{ErrorPage, PageContext},
    parts::{badge, check_outcome, counted, shown_ending, test_proof},
    task::TaskTab,
};
use crate::{
    paths::task_path,
    tasks::{RaceAttempt, race_attempts},
};

pub(super) async fn show(
    context: PageContext,
    Path((machine, id)): Path<(Name, TaskId)>,
) -> Result<Response, ErrorPage> {
    let task = context.task(&machine, id).await?;
    let mut columns = Vec::new();
    for attempt in race_attempts(&context.call, &machine, &task).await? {
        columns.push(column(&machine, &attempt, &context.task(&machine, attempt.task).await?));
    }
    let body = html! {
        div #head data-live { (context.heading(&machine, &task, TaskTab::Attempts)) (super::second_opinion::comparison(task.comparison.as_ref())) }
        div #attempts data-live { @for column in columns { (column) } }
    };
    context.show("Tasks", &format!("Attempts at {id}"), body).await
}

fn column(machine: &Name, attempt: &RaceAttempt, task: &Task) -> Markup {
    let path = task_path(machine, attempt.task);
    html! {
        article.card id={ "attempt-" (attempt.task) } data-shows=[shown_ending(machine, task)] {
            header {
                h2 { a href=(path) { (attempt.task) } }
                (badge(task)) @if let Some(worker) = &attempt.worker { span.meta { (worker) } }
            }
            @if !attempt.summary.is_empty() { p.words dir="auto" { (text::plain(&attempt.summary)) } }
            @if let Some(changes) = &attempt.changes {
                (check_outcome(attempt.files, attempt.check.as_ref(), 400))
                (test_proof(attempt.tests.as_ref()))
                (gallery(attempt.attachments.iter().filter(|attachment| attachment.is_picture())))
                p {
                    (counted(attempt.files, "changed file")) span.tally {
                        ins { "+" (changes.added) } " " del { "−" (changes.removed) }
                    }
                }
                @if attempt.files > 0 {
                    pre {
                        @let diff = text::visible(&changes.diff);
                        @for line in diff.split_inclusive('\n').filter(|line| !line.starts_with(['d', 'i'])) {
                            @match line.get(..1) {
                                Some("+") => ins { (line) }, Some("-") => del { (line) }, _ => (line)
                            }
                        }
                        @if changes.cut { "…" }
                    }
                    p { a.button href={ (path) "/review" } { "Review " (attempt.task) } }
                }
            }
        }
    }
}
