//! The list of a review's comments, and the forms that write and send them. The script also shows each under its line.

use maud::{Markup, html};
use serde_json::json;
use tieline_core::{Name, Task, TaskId, text};

use crate::{
    pages::{
        forms::CommentForm,
        frame::{HiddenField, PageContext},
        parts::{counted, time},
    },
    reviews::{RemoveComment, Review, ReviewComment, SendReview},
};

pub(super) fn section(context: &PageContext, machine: &Name, task: &Task, review: &Review) -> Markup {
    let about: [HiddenField; 2] = [("task", &task.id), ("machine", machine)];
    let (sent, unsent): (Vec<_>, Vec<_>) = review.comments.iter().partition(|comment| comment.sent.is_some());
    let changed_count = sent.iter().filter(|comment| comment.anchor.has_changed).count();
    html! {
        @if !sent.is_empty() {
            details #sent-comments .card {
                summary {
                    b { (counted(sent.len(), "comment")) " sent" }
                    @if changed_count > 0 { span.quiet { ", " (changed_count) " on lines that have changed" } }
                }
                div.stack { @for comment in sent { (render(context, about, comment)) } }
            }
        }
        details #send-review .card {
            summary { b { @if unsent.is_empty() { "Ask for changes" } @else { "Your review, with " (counted(unsent.len(), "comment")) } } }
            div.stack {
                (context.form::<SendReview>(&about, html! {
                    textarea name="text" rows="2" aria-label="On the whole change" placeholder="On the whole change"
                        required[unsent.is_empty()] {}
                    button.primary.aside { "Send to the worker" }
                }))
                @for comment in &unsent { (render(context, about, comment)) }
            }
        }
    }
}

fn render(context: &PageContext, [task, machine]: [HiddenField; 2], comment: &ReviewComment) -> Markup {
    let ReviewComment { id, anchor, text: words, sent } = comment;
    html! {
        article.comment id={ "comment-" (id) } data-id=(id) data-anchor=(json!(anchor)) {
            p.meta {
                span.place { code { (text::visible(&anchor.path)) } ", " (anchor.describe_lines()) }
                @if anchor.has_changed { span.badge.review { "The line has changed" } }
                @match sent { Some(at) => span { "sent " (time(*at)) }, None => span.badge.asks { "Not sent yet" } }
            }
            pre.was[anchor.has_changed] { @for row in &anchor.rows {
                @match row.split_at(1) {
                    ("-", line) => del { (line) "\n" },
                    (_, line) => { (line) "\n" },
                }
            } }
            p.words dir="auto" { (words) }
            (context.form::<RemoveComment>(&[task, machine, ("id", id)], html! {
                div.buttons {
                    @if sent.is_none() {
                        button type="button" hidden data-needs-script data-edits { "Edit" }
                        button data-confirm="Delete this comment?" { "Delete" }
                    } @else {
                        button { "Resolve" }
                    }
                }
            }))
        }
    }
}

/// The form that the script puts under a line.
pub(super) fn template(context: &PageContext, machine: &Name, task: TaskId) -> Markup {
    html! {
        div #placeless .stack {}
        template #comment {
            (context.form::<CommentForm>(&[("task", &task), ("machine", machine)], html! {
                input type="hidden" name="id";
                input type="hidden" name="anchor" data-drafted;
                p.meta {}
                textarea name="text" rows="2" aria-label="Comment" placeholder="What should the worker change here?" required {}
                div.buttons { button.primary { "Add to the review" } button type="button" data-cancels { "Cancel" } }
            }))
        }
    }
}
