//! Who may reach the hub and how the owner is told: agent control, apps, tokens, notifications, sign-ins and the audit log.

use axum::{extract::Query, response::Response};
use maud::{Markup, html};
use serde::Deserialize;
use tieline_core::{AccountId, Scope};

use super::{
    assets,
    forms::NotifierForm,
    frame::{ErrorPage, PageContext},
    parts::{csrf_field, empty, prose, time},
};
use crate::{
    accounts::{Disconnect, GetControl, GrantComputer, ListApps, ReadAuditLog, SetControl},
    auth::{
        CreateToken, DerivedTokenKind, EndSignIn, ListTokens, RevokeToken, passkeys::Passkey, sessions::SessionRecord,
    },
    events::{
        Watched,
        notify::{ListNotifiers, RemoveNotifier, TestNotifiers},
    },
    operation::Operation,
    paths::MCP_PATH,
    results::Cursor,
};

fn section(id: &str, title: &str, live: Markup, rest: Markup) -> Markup {
    html! { section { header { h2 { (title) } } div.card { div id=(id) data-live { (live) } (rest) } } }
}

pub(super) async fn show(visit: PageContext) -> Result<Response, ErrorPage> {
    let is_on = GetControl {}.run(&visit.call).await?.agent_control;
    let control = html! {
        ul.items { li {
            div { b { @if is_on { "On" } @else { "Off" } } span.quiet { "While it is off, no app can send work, read results or get events. Running tasks go on." } }
            (visit.form::<SetControl>(&[("on", &!is_on)], html! { button.primary[!is_on] { @if is_on { "Turn off" } @else { "Turn on" } } }))
        } }
    };
    let (apps, tokens) = access(&visit).await?;
    let account = visit.store().0.account(visit.call.caller.account).await?;
    let body = html! {
        header.top { h1 { "Settings" } @if account.id != AccountId::FIRST { span.badge { "Account " (account.name) } } }
        (section("switch", "Agent control", control, html! {}))
        (section("apps", "Connected apps", apps, html! {}))
        (section("tokens", "Tokens", tokens, new_token(&visit)))
        (notifications(&visit).await?)
        (sign_ins(&visit).await?)
        section { div.buttons {
            a.button href="/audit" { "Audit log" }
            a.button href="/start" { "Getting started" }
            form method="post" action="/sign-out" { (csrf_field(&visit.owner)) button { "Sign out" } }
        } }
        script type="module" src=(assets::path("passkeys.js")) {}
    };
    visit.show("Settings", "Settings", body).await
}

fn new_token(visit: &PageContext) -> Markup {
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
    html! { details.add { summary { "Add a token" } (visit.form::<CreateToken>(&[], fields)) } div #outcome {} }
}

/// The connected apps, and the tokens that are neither an app's nor a machine's.
async fn access(visit: &PageContext) -> Result<(Markup, Markup), ErrorPage> {
    let (apps, tokens) = (ListApps {}.run(&visit.call).await?.apps, ListTokens {}.run(&visit.call).await?.tokens);
    let connected: Vec<_> = apps.iter().filter_map(|app| Some((app, app.about.as_ref()?))).collect();
    let app_list = html! {
        @if connected.is_empty() { p.quiet { "None yet. Connect a chat app to " code { (visit.call.hub.addresses.best_origin()) (MCP_PATH) } "." } }
        ul.items { @for (app, about) in &connected { li {
            div { b { bdi { (about.client) } } span.meta { span { (about.destination) } span { "connected " (time(app.connected)) } } (subscriptions(&app.subscriptions))
                (visit.form::<GrantComputer>(&[("name", &app.name), ("on", &!app.computer)], html! {
                    @if app.computer { button.danger { "Stop it using computers" } }
                    @else { button.aside data-confirm="Let this app drive your tasks' computers, and those that you share, with their secrets?" { "Let it use computers" } }
                }))
            }
            (visit.form::<Disconnect>(&[("name", &app.name)], html! { button.danger data-confirm="Disconnect this app?" { "Disconnect" } }))
        } } }
    };
    let plain = tokens
        .iter()
        .filter(|token| token.scope != Scope::Machine && connected.iter().all(|(app, _)| app.name != token.name));
    let token_list = html! {
        ul.items { @for token in plain { li {
            div {
                b { (token.name) }
                span.meta { span { "scope " (token.scope) } span { "made " (time(token.created)) } @if let Some(end) = token.expires { span { "ends " (time(end)) } } }
                @for app in apps.iter().filter(|app| app.name == token.name) { (subscriptions(&app.subscriptions)) }
            }
            @if token.name != visit.call.caller.name {
                (visit.form::<RevokeToken>(&[("name", &token.name)], html! { button.danger data-confirm={ "Revoke " (token.name) "?" } aria-label={ "Revoke " (token.name) } { "Revoke" } }))
            }
        } } }
    };
    Ok((app_list, token_list))
}

fn subscriptions(watched: &[Watched]) -> Markup {
    html! {
        @for it in watched.iter().take(20) {
            details.subscription {
                summary {
                    code { (it.event) }
                    span.quiet { @for (field, value) in &it.filter { (field) "=" (value) " " } "to " (it.host) }
                    @if it.last_error.is_some() { span.badge.bad { "Failing" } }
                }
                @if it.recent.is_empty() { p.quiet { "Nothing has been delivered yet." } }
                @for (at, fault) in it.recent.iter().rev() {
                    p.meta { (time(*at)) span { @match fault { None => "Delivered", Some(fault) => { "Failed: " (serde_json::json!(fault).as_str().unwrap_or_default().replace('_', " ")) } } } }
                }
            }
        }
        @if watched.len() > 20 { p.quiet { (prose("`tieline apps list` shows the rest.")) } }
    }
}

async fn notifications(visit: &PageContext) -> Result<Markup, ErrorPage> {
    let notifiers = ListNotifiers {}.run(&visit.call).await?.notifiers;
    let list = html! {
        @if notifiers.is_empty() { p.quiet { "None yet. A notification says which task and what happened, and never its words." } }
        ul.items { @for it in &notifiers { li {
            div { b { (it.name) } span.meta { span { (it.to) } } @if let Some(error) = &it.last_error { span.problem { "Last failed: " (error) } } }
            (visit.form::<TestNotifiers>(&[("name", &it.name)], html! { button { "Test" } }))
            (visit.form::<RemoveNotifier>(&[("name", &it.name)], html! { button.danger aria-label={ "Remove " (it.name) } { "Remove" } }))
        } } }
    };
    let field = |label: &str, name: &str, kind: &str, example: &str| {
        html! { label { (label) input name=(name) type=(kind) placeholder=(example) required[!example.is_empty()] autocomplete="off" autocapitalize="none"; } }
    };
    let add = html! {
        details.add { summary { "Add ntfy" } (visit.form::<NotifierForm>(&[("name", &"ntfy"), ("kind", &"ntfy")], html! {
            (field("Topic's address", "url", "url", "https://ntfy.sh/a-long-random-topic")) (field("Access token, if it needs one", "token", "password", ""))
            div.buttons { button.primary { "Save" } }
        })) }
        details.add { summary { "Add email" } (visit.form::<NotifierForm>(&[("name", &"email"), ("kind", &"email")], html! {
            div.pair { (field("To", "to", "email", "me@example.com")) (field("From", "from", "email", "me@example.com")) }
            (field("Mail server", "smtp", "url", "smtps://mail.example.com"))
            div.pair { (field("User", "user", "text", "")) (field("Password", "password", "password", "")) }
            div.buttons { button.primary { "Save" } }
        })) }
    };
    Ok(section("notifiers", "Notifications", list, add))
}

async fn sign_ins(visit: &PageContext) -> Result<Markup, ErrorPage> {
    let (hub, account) = (&visit.call.hub, visit.call.caller.account);
    let (passkeys, sessions) = (
        DerivedTokenKind::PASSKEY.list::<Passkey>(hub, account).await?,
        DerivedTokenKind::SESSION.list::<SessionRecord>(hub, account).await?,
    );
    let list = html! {
        ul.items {
            @for (id, passkey) in &passkeys { li {
                div { b { "Passkey made in " (passkey.browser) } span.meta { span { (passkey.site) } (time(passkey.made)) } }
                (visit.form::<EndSignIn>(&[("id", id)], html! { button.danger data-confirm="Remove this passkey?" { "Remove passkey" } }))
            } }
            @for (id, session) in sessions.iter().take(30) { li {
                div { b { (session.browser) } span.meta { span { "signed in by " (session.method) } (time(session.since)) } }
                @if *id == visit.owner.id() { span.badge.good { "This browser" } } @else { (visit.form::<EndSignIn>(&[("id", id)], html! { button.danger { "End session" } })) }
            } }
        }
    };
    let add = html! { form #add-passkey { (csrf_field(&visit.owner)) div.buttons { button { "Add a passkey" } span.problem role="alert" {} } } };
    Ok(section("sessions", "Passkeys and sessions", list, add))
}

#[derive(Deserialize)]
pub(super) struct Paged {
    before: Option<i64>,
}

pub(super) async fn audit(visit: PageContext, Query(Paged { before }): Query<Paged>) -> Result<Response, ErrorPage> {
    let log = ReadAuditLog { cursor: before.map(Cursor) }.run(&visit.call).await?;
    let body = html! {
        header.top { h1 { "Audit log" } }
        div #log data-live {
            @if log.entries.is_empty() { (empty("Nothing has been done yet.")) }
            ul.items.card { @for deed in &log.entries { li {
                div {
                    span { b { (deed.who) } " " code { (deed.what) } @if let Some(about) = &deed.about { " " bdi { (about) } } }
                    span.meta { @if let Some(task) = &deed.task { span { (task) } } @if let Some(machine) = &deed.machine { span { (machine) } } (time(deed.at)) }
                }
                @if deed.refused.is_some() { span.badge.bad { "Refused" } }
            } } }
            @if let Some(cursor) = log.cursor { p.more { a.button href={ "/audit?before=" (cursor) } { "Older" } } }
        }
    };
    visit.show("Settings", "Audit log", body).await
}
