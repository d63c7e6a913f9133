//! Who may reach the hub and how the owner is told: agent control, apps, tokens, notifications, sign-ins and the audit
//! log.

use axum::{extract::Query, response::Response};
use maud::{Markup, html};
use serde::Deserialize;
use tieline_core::{AccountId, Scope};

use super::{
    assets,
    forms::NotifierForm,
    frame::{ErrorPage, PageContext},
    parts::{csrf_field, empty, prose, time},
    push,
};
use crate::{
    accounts::{DisconnectApp, GetControl, GrantComputer, ListApps, ReadAuditLog, SetControl},
    auth::{
        CreateToken, DerivedTokenKind, EndSignIn, ListTokens, RevokeToken, passkeys::Passkey, sessions::SessionRecord,
    },
    events::{
        SubscriptionView,
        notify::{ListNotifiers, Notifier, RemoveNotifier, TestNotifiers},
    },
    operation::Operation,
    paths::MCP_PATH,
    results::Cursor,
};

fn section(id: &str, title: &str, live: Markup, rest: Markup) -> Markup {
    html! { section { header { h2 { (title) } } div.card { div id=(id) data-live { (live) } (rest) } } }
}

pub(super) async fn show(context: PageContext) -> Result<Response, ErrorPage> {
    let is_on = GetControl {}.run(&context.call).await?.agent_control;
    let control = html! {
        ul.items { li {
            div {
                b { @if is_on { "On" } @else { "Off" } }
                span.quiet { "While it is off, no app can send work, read results or get events. Running tasks go on." }
            }
            (context.form::<SetControl>(&[("on", &!is_on)], html! {
                button.primary[!is_on] { @if is_on { "Turn off" } @else { "Turn on" } }
            }))
        } }
    };
    let (apps, tokens) = apps_and_tokens(&context).await?;
    let account = context.store().0.account(context.call.caller.account).await?;
    let body = html! {
        header.top { h1 { "Settings" } @if account.id != AccountId::FIRST { span.badge { "Account " (account.name) } } }
        (section("switch", "Agent control", control, html! {}))
        (section("apps", "Connected apps", apps, html! {}))
        (section("tokens", "Tokens", tokens, new_token(&context)))
        (notifications(&context).await?)
        (sign_ins(&context).await?)
        section { div.buttons {
            a.button href="/audit" { "Audit log" }
            a.button href="/start" { "Getting started" }
            form #sign-out method="post" action="/sign-out" { (csrf_field(&context.session)) button { "Sign out" } }
        } }
        script type="module" src=(assets::path("passkeys.js")) {}
    };
    context.show("Settings", "Settings", body).await
}

fn new_token(context: &PageContext) -> Markup {
    let scopes = [
        (Scope::App, "app: Claude Code, Codex and scripts"),
        (Scope::Computer, "computer: an app that may also use computers"),
        (Scope::Owner, "owner: everything, for the tieline command"),
    ];
    let fields = html! {
        div.pair {
            label { "Name" input name="name" placeholder="laptop" required autocomplete="off" autocapitalize="none"; }
            label { "Scope" select name="scope" { @for (scope, words) in scopes { option value=(scope) { (words) } } } }
        }
        div.buttons { button.primary { "Make token" } }
    };
    html! { details.add { summary { "Add a token" } (context.form::<CreateToken>(&[], fields)) } }
}

/// Renders the connected apps, and the tokens that are neither an app's nor a machine's.
async fn apps_and_tokens(context: &PageContext) -> Result<(Markup, Markup), ErrorPage> {
    let apps = ListApps {}.run(&context.call).await?.apps;
    let tokens = ListTokens {}.run(&context.call).await?.tokens;
    let connected: Vec<_> = apps.iter().filter_map(|app| Some((app, app.about.as_ref()?))).collect();
    let app_list = html! {
        @if connected.is_empty() {
            p.quiet {
                "None yet. Connect a chat app to " code { (context.call.hub.addresses.best_origin()) (MCP_PATH) } "."
            }
        }
        ul.items { @for (app, about) in &connected { li {
            div {
                b { bdi { (about.client) } }
                span.meta { span { (about.destination) } span { "connected " (time(app.connected)) } }
                (subscriptions(&app.subscriptions))
                (context.form::<GrantComputer>(&[("name", &app.name), ("on", &!app.computer)], html! {
                    @if app.computer { button.danger { "Stop it using computers" } }
                    @else {
                        button.aside data-confirm="Let this app drive your tasks' computers, and those that you \
                            share, with their secrets?" {
                            "Let it use computers"
                        }
                    }
                }))
            }
            (context.form::<DisconnectApp>(&[("name", &app.name)], html! {
                button.danger data-confirm="Disconnect this app?" { "Disconnect" }
            }))
        } } }
    };
    let plain = tokens
        .iter()
        .filter(|token| token.scope != Scope::Machine && connected.iter().all(|(app, _)| app.name != token.name));
    let token_list = html! {
        ul.items { @for token in plain { li {
            div {
                b { (token.name) }
                span.meta {
                    span { "scope " (token.scope) }
                    span { "made " (time(token.created)) }
                    @if let Some(end) = token.expires { span { "ends " (time(end)) } }
                }
                @for app in apps.iter().filter(|app| app.name == token.name) { (subscriptions(&app.subscriptions)) }
            }
            @if token.name != context.call.caller.name {
                (context.form::<RevokeToken>(&[("name", &token.name)], html! {
                    button.danger data-confirm={ "Revoke " (token.name) "?" }
                        aria-label={ "Revoke " (token.name) } { "Revoke" }
                }))
            }
        } } }
    };
    Ok((app_list, token_list))
}

fn subscriptions(watched: &[SubscriptionView]) -> Markup {
    html! {
        @for subscription in watched.iter().take(20) {
            details.subscription {
                summary {
                    code { (subscription.event) }
                    span.quiet {
                        @for (field, value) in &subscription.filter { (field) "=" (value) " " }
                        "to " (subscription.host)
                    }
                    @if subscription.last_error.is_some() { span.badge.bad { "Failing" } }
                }
                @if subscription.recent.is_empty() { p.quiet { "Nothing has been delivered yet." } }
                @for (at, fault) in subscription.recent.iter().rev() {
                    p.meta {
                        (time(*at)) span {
                            @match fault { None => "Delivered", Some(fault) => { "Failed: " (fault.words()) } }
                        }
                    }
                }
            }
        }
        @if watched.len() > 20 { p.quiet { (prose("`tieline apps list` shows the rest.")) } }
    }
}

async fn notifications(context: &PageContext) -> Result<Markup, ErrorPage> {
    let notifiers = ListNotifiers {}.run(&context.call).await?.notifiers;
    let this_session = context.session.id();
    let is_this_browser =
        |notifier: &&Notifier| notifier.browser.as_ref().is_some_and(|(session, _)| *session == this_session);
    let shows_words = notifiers.iter().find(is_this_browser).and_then(|own| Some(own.browser.as_ref()?.1));
    let list = html! {
        @if notifiers.is_empty() {
            p.quiet { "None yet. A notification says which task and what happened, and not its words." }
        }
        ul.items { @for notifier in &notifiers { li {
            div {
                @if notifier.browser.is_some() {
                    b { (notifier.to) }
                    @if is_this_browser(&notifier) { span.meta { "This browser" } }
                } @else {
                    b { (notifier.name) }
                    span.meta { span { (notifier.to) } }
                }
                @if let Some(error) = &notifier.last_error { span.problem { "Last failed: " (error) } }
            }
            (context.form::<TestNotifiers>(&[("name", &notifier.name)], html! { button { "Test" } }))
            (context.form::<RemoveNotifier>(&[("name", &notifier.name)], html! {
                button.danger aria-label={ "Remove " (notifier.name) } { "Remove" }
            }))
        } } }
        (push::form(context, shows_words).await?)
    };
    let field = |label: &str, name: &str, kind: &str, example: &str| {
        html! {
            label {
                (label)
                input name=(name) type=(kind) placeholder=(example) required[!example.is_empty()]
                    autocomplete="off" autocapitalize="none";
            }
        }
    };
    let add = html! {
        details.add { summary { "Add ntfy" }
        (context.form::<NotifierForm>(&[("name", &"ntfy"), ("kind", &"ntfy")], html! {
            (field("Topic's address", "url", "url", "https://ntfy.sh/a-long-random-topic"))
            (field("Access token, if it needs one", "token", "password", ""))
            div.buttons { button.primary { "Save" } }
        })) }
        details.add { summary { "Add email" }
        (context.form::<NotifierForm>(&[("name", &"email"), ("kind", &"email")], html! {
            div.pair {
                (field("To", "to", "email", "me@example.com")) (field("From", "from", "email", "me@example.com"))
            }
            (field("Mail server", "smtp", "url", "smtps://mail.example.com"))
            div.pair { (field("User", "user", "text", "")) (field("Password", "password", "password", "")) }
            div.buttons { button.primary { "Save" } }
        })) }
    };
    Ok(section("notifiers", "Notifications", list, add))
}

async fn sign_ins(context: &PageContext) -> Result<Markup, ErrorPage> {
    let hub = &context.call.hub;
    let account = context.call.caller.account;
    let passkeys = DerivedTokenKind::PASSKEY.list::<Passkey>(hub, account).await?;
    let sessions = DerivedTokenKind::SESSION.list::<SessionRecord>(hub, account).await?;
    let list = html! {
        ul.items {
            @for (id, passkey) in &passkeys { li {
                div {
                    b { "Passkey made in " (passkey.browser) }
                    span.meta { span { (passkey.site) } (time(passkey.made)) }
                }
                (context.form::<EndSignIn>(&[("id", id)], html! {
                    button.danger data-confirm="Remove this passkey?" { "Remove passkey" }
                }))
            } }
            @for (id, session) in sessions.iter().take(30) { li {
                div {
                    b { (session.browser) }
                    span.meta { span { "signed in by " (session.method) } (time(session.since)) }
                }
                @if *id == context.session.id() { span.badge.good { "This browser" } } @else {
                    (context.form::<EndSignIn>(&[("id", id)], html! { button.danger { "End session" } }))
                }
            } }
        }
    };
    let add = html! {
        form #add-passkey {
            (csrf_field(&context.session)) div.buttons { button { "Add a passkey" } span.problem role="alert" {} }
        }
    };
    Ok(section("sessions", "Passkeys and sessions", list, add))
}

#[derive(Deserialize)]
pub(super) struct AuditQuery {
    before: Option<i64>,
}

pub(super) async fn audit(
    context: PageContext,
    Query(AuditQuery { before }): Query<AuditQuery>,
) -> Result<Response, ErrorPage> {
    let log = ReadAuditLog { cursor: before.map(Cursor) }.run(&context.call).await?;
    let body = html! {
        header.top { h1 { "Audit log" } }
        div #log data-live {
            @if log.entries.is_empty() { (empty("Nothing has been done yet.")) }
            ul.items.card { @for record in &log.entries { li {
                div {
                    span {
                        b { (record.who) }
                        " " code { (record.what) }
                        @if let Some(about) = &record.about { " " bdi { (about) } }
                    }
                    span.meta {
                        @if let Some(task) = &record.task { span { (task) } }
                        @if let Some(machine) = &record.machine { span { (machine) } }
                        (time(record.at))
                    }
                }
                @if record.refused.is_some() { span.badge.bad { "Refused" } }
            } } }
            @if let Some(cursor) = log.cursor { p.more { a.button href={ "/audit?before=" (cursor) } { "Older" } } }
        }
    };
    context.show("Settings", "Audit log", body).await
}
