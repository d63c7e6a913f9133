//! The machines, what each allows, and what is waiting for it.

use axum::response::Response;
use maud::{Markup, html};
use tieline_core::{Order, text};
use tieline_store::hub::{Machine, UnconfirmedSend};

use super::{
    frame::{ErrorPage, PageContext},
    parts::{all, prose, time},
};
use crate::{
    auth::RevokeToken,
    tasks::{CancelTask, supervisors},
};

const SENDS_SHOWN: i64 = 10;

pub(super) async fn show(context: PageContext) -> Result<Response, ErrorPage> {
    let (store, account) = context.store();
    let mut cards = Vec::new();
    for machine in store.machines(account).await? {
        cards.push(card(&context, &machine, &store.outbox(account, &machine.name, 0, SENDS_SHOWN).await?));
    }
    let body = html! {
        header.top { h1 { "Machines" } }
        div #machines .stack data-live { (all(cards)) }
        section {
            header { h2 { "Add a machine" } }
            div.card {
                p { "Run this on it, and enter the code that it shows." }
                pre { "tieline agent on --hub " (context.call.hub.addresses.best_origin()) }
                p { a.button href="/device" { "Enter a code" } }
            }
        }
    };
    context.show("Machines", "Machines", body).await
}

fn card(context: &PageContext, Machine { name, seen, profile, .. }: &Machine, waiting: &[UnconfirmedSend]) -> Markup {
    let link = context.online.get(name);
    let outside = supervisors::outside_supervisor(profile);
    html! {
        article.card id={ "machine-" (name) } {
            header {
                h2 { (name) }
                @if link.is_some() { span.badge.good { "Online" } } @else { span.badge { "Offline" } }
                span.meta {
                    span { (text::title(&profile.os)) }
                    span { "tieline " (text::title(&profile.version)) }
                    @if link.is_none() { span { "last seen " (time(*seen)) } }
                }
            }
            @if let Some(trouble) = link.and_then(Option::as_ref) {
                p.problem { "It cannot take work: " (prose(trouble)) }
            }
            @if let Some(supervisor) = outside {
                p {
                    "Supervisor: " b { (supervisor.kind) }
                    @if let Some(label) = &supervisor.label { " (" bdi { (label) } ")" }
                }
            } @else {
                p {
                    "Coding agents: " @if profile.workers.is_empty() { "none found" }
                    @for (index, worker) in profile.workers.iter().enumerate() { @if index > 0 { ", " } b { (worker) } }
                }
                @if profile.repos.is_empty() {
                    p.quiet { (prose("No repository is allowed. Run `tieline agent allow DIR` on it.")) }
                }
            }
            ul.items {
                @for repo in &profile.repos {
                    li {
                        div {
                            b { bdi { (repo.name) } }
                            span.meta {
                                bdi { (repo.path) }
                                span { "mode " (repo.mode) }
                                span { "approvals by the " (repo.approvals) }
                                span { (repo.describe_check_and_computer()) }
                            }
                        }
                    }
                }
                @for send in waiting {
                    li {
                        div {
                            @match &send.order {
                                Order::Request { text: words, .. }
                                | Order::Followup { text: words, .. } => b {
                                    bdi { (text::title(&context.call.hub.settings.masker.mask(words))) }
                                },
                                order => b { (order.kind()) },
                            }
                            span.meta {
                                span { "Waiting to be delivered" }
                                @if let Order::Followup { task, .. } = &send.order { span { "to " (task) } }
                                span { (send.id) }
                            }
                        }
                        @if send.is_held {
                            (context.form::<CancelTask>(&[("send", &send.id)], html! { button { "Take back" } }))
                        }
                    }
                }
            }
            (context.form::<RevokeToken>(&[("name", name)], html! {
                button.danger data-confirm={ "Remove " (name) "? It has to join again to take work. The hub's own \
                    machine does so when tieline up next starts." } {
                    "Remove machine"
                }
            }))
        }
    }
}
