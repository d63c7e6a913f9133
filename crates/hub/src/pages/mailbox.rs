//! The mailbox: what was sent to open coding sessions, and their replies.

use axum::{extract::Query, response::Response};
use maud::html;
use serde::Deserialize;
use tieline_core::text;

use super::{
    forms::MailboxForm,
    frame::{ErrorPage, PageContext},
    markdown,
    parts::{LIST_BYTES, all, empty, time, within},
};
use crate::mailbox::Mailbox;

const MESSAGES_PER_PAGE: i64 = 15;

#[derive(Deserialize)]
pub(super) struct MailboxQuery {
    up_to: Option<i64>,
}

pub(super) async fn show(
    context: PageContext,
    Query(MailboxQuery { up_to }): Query<MailboxQuery>,
) -> Result<Response, ErrorPage> {
    let hub = &context.call.hub;
    let history = Mailbox::of(hub, &context.call.caller).history(up_to.unwrap_or(i64::MAX), MESSAGES_PER_PAGE).await?;
    let cards = history.iter().map(|(pending, reply)| {
        let message = &pending.message;
        html! {
            article.card id={ "message-" (message.id) } {
                header {
                    @match (reply, &pending.claimed_by) {
                        (Some(_), _) => span.badge.good { "Answered" },
                        (None, Some(_)) => span.badge.busy { "A session has it" },
                        (None, None) => span.badge { "Unclaimed" },
                    }
                    span.meta {
                        span { "#" (message.id) }
                        @if !message.topic.is_empty() { bdi { (text::plain(&message.topic)) } }
                        @if let Ok(at) = message.ts.parse() { (time(at)) }
                    }
                }
                p.words dir="auto" { (text::plain(&hub.settings.masker.mask(&message.text))) }
                @if let Some(reply) = reply { div.reply { (markdown::render(&hub.settings.masker.mask(&reply.text))) } }
            }
        }
    });
    let cards = within(LIST_BYTES, cards);
    let older = cards.len().checked_sub(1).map(|last| history[last].0.message.id - 1).filter(|id| *id > 0);
    let body = html! {
        header.top { h1 { "Mailbox" } }
        (context.form::<MailboxForm>(&[("client_id", &format!("{:032x}", rand::random::<u128>()))], html! {
            div.compose {
                textarea name="text" rows="1" maxlength="8000" aria-label="Message"
                    placeholder="Message your open session" required {}
                button.primary { "Send" }
            }
        }))
        div #messages .stack data-live {
            @if cards.is_empty() {
                (empty("No messages. `tieline install-hook` connects your open Claude Code sessions to this mailbox."))
            }
            (all(cards))
            @if let Some(id) = older { p #older .more { a.button href={ "/mailbox?up_to=" (id) } { "Older" } } }
        }
    };
    context.show("Mailbox", "Mailbox", body).await
}
