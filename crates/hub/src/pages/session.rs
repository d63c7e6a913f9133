//! Signing the owner in to a browser, by a link that works once.
//!
//! The link's word is in its fragment, so it is in no log, and a chat's preview of the link does not use it up.

use std::time::Duration;

use axum::{
    Form,
    extract::{FromRequestParts, Query, State},
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite};
use jiff::Timestamp;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use tieline_core::{AccountId, Refusal, Scope};
use tieline_store::hub::{Credential, DerivedToken, LiveDerivedToken};

use super::{assets, encoded, page, private_host, sso};
use crate::{
    Call, Hub, Operation, Reader, Render,
    audit::Deed,
    auth::{self, Kind},
    http::{self, Failure},
    results::Done,
};

pub const PATH: &str = "/open";
const COOKIE: &str = "tieline";

/// A browser that is signed in. As an extractor, it shows any other how to sign in.
pub(crate) struct Owner {
    pub credential: Credential,
    session: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Session {
    pub browser: String,
    /// How it signed in.
    pub by: String,
    pub since: Timestamp,
}

/// Enough for the owner to tell their browsers apart, and none of the header's own words.
pub(super) fn browser(headers: &HeaderMap) -> String {
    let agent = headers.get(header::USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
    let first =
        |known: &[(&str, &'static str)]| known.iter().find(|(mark, _)| agent.contains(mark)).map(|(_, name)| *name);
    let name = first(&[
        ("Firefox", "Firefox"),
        ("FxiOS", "Firefox"),
        ("Edg", "Edge"),
        ("Chrom", "Chrome"),
        ("CriOS", "Chrome"),
        ("Safari", "Safari"),
    ]);
    let system = first(&[
        ("iPhone", "iPhone"),
        ("iPad", "iPad"),
        ("Android", "Android"),
        ("Mac OS", "macOS"),
        ("Windows", "Windows"),
        ("Linux", "Linux"),
    ]);
    format!("{}{}", name.unwrap_or("A browser"), system.map(|system| format!(" on {system}")).unwrap_or_default())
}

/// A sign-in that has been checked, and is yet to be stored.
pub(super) struct Beginning {
    pub pass: DerivedToken,
    /// None while the browser is at a host name that must not get one.
    pub cookie: Option<(header::HeaderName, String)>,
    /// The path that the browser goes to.
    pub next: String,
}

pub(super) fn begin(hub: &Hub, headers: &HeaderMap, by: &str, next: &str) -> Beginning {
    let (session, next) =
        (Session { browser: browser(headers), by: by.into(), since: Timestamp::now() }, own_path(next));
    if private_host::shared_host(hub, headers).is_some() {
        let (word, pass) = Kind::HANDOVER.issue(session);
        return Beginning { pass, cookie: None, next: handover_path(&word, &next) };
    }
    let (word, pass) = Kind::SESSION.issue(session);
    let cookie = cookie(hub, headers, (COOKIE, word), Kind::SESSION.lifetime);
    Beginning { pass, cookie: Some((header::SET_COOKIE, cookie.to_string())), next }
}

fn handover_path(word: &str, next: &str) -> String {
    format!("{PATH}?handover={}&next={}", encoded(word), encoded(next))
}

impl Owner {
    pub(super) fn id(&self) -> String {
        auth::hash(&self.session)
    }

    pub(super) async fn is_signed_in(&self, hub: &Hub) -> bool {
        Kind::SESSION.find::<Session>(hub, &self.session).await.is_ok_and(|found| found.is_some())
    }

    /// Shows that a form came from a page of ours. Other ports of a host share its cookies, so the cookie alone does not.
    fn proof(&self) -> String {
        auth::hash(&format!("proof {}", self.session))
    }

    pub fn proof_field(&self) -> Markup {
        html! { input type="hidden" name="proof" value=(self.proof()); }
    }

    pub fn check_proof(&self, given: &str) -> Result<(), Refusal> {
        let is_ours = auth::hash(given) == auth::hash(&self.proof());
        is_ours
            .then_some(())
            .ok_or_else(|| Refusal::forbidden("that form is not from this sign-in; load its page again"))
    }
}

/// Over https the prefix keeps a neighbour under the tunnel's domain from setting it.
pub(super) fn cookie(
    hub: &Hub,
    headers: &HeaderMap,
    (name, value): (&str, String),
    lifetime: Duration,
) -> Cookie<'static> {
    let is_secure = http::origin(hub, headers).starts_with("https:");
    let cookie =
        Cookie::build((format!("{}{name}", if is_secure { "__Host-" } else { "" }), value)).path("/").secure(is_secure);
    cookie.http_only(true).same_site(SameSite::Lax).max_age(lifetime.try_into().unwrap_or_default()).build()
}

/// The value of one of our cookies.
pub(super) fn sent(hub: &Hub, headers: &HeaderMap, name: &str) -> Option<String> {
    let ours = cookie(hub, headers, (name, String::new()), Duration::ZERO);
    let lines =
        headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok()).collect::<Vec<_>>().join("; ");
    Cookie::split_parse(lines).flatten().find(|cookie| cookie.name() == ours.name()).map(|it| it.value().into())
}

pub(crate) async fn find(hub: &Hub, headers: &HeaderMap) -> Result<Option<Owner>, Refusal> {
    let Some(session) = sent(hub, headers, COOKIE) else { return Ok(None) };
    if private_host::shared_host(hub, headers).is_some() {
        // Every other port there has been able to read it.
        if Kind::SESSION.find::<Session>(hub, &session).await?.is_some() {
            hub.store.remove_pass(&auth::hash(&session)).await?;
        }
        return Ok(None);
    }
    Ok(Kind::SESSION.find::<Session>(hub, &session).await?.map(|found| Owner { credential: found.credential, session }))
}

fn form(hub: &Hub, headers: &HeaderMap, status: StatusCode, next: &str, problem: Option<&str>) -> Response {
    // The provider does not know the private name, and is not to learn it.
    let provider_at = if private_host::is_reached(hub, headers) { hub.best_origin() } else { String::new() };
    let is_at_localhost = private_host::shared_host(hub, headers).is_some_and(|host| host == "localhost");
    let usual_origin = private_host::origin_with(hub, headers, "127.0.0.1").filter(|_| is_at_localhost);
    let body = html! {
        @if let Some(problem) = problem { p.problem role="alert" { (problem) } }
        p { "This is a tieline hub. Sign in to go on." }
        @if let Some(usual) = usual_origin {
            p { "If this browser has signed in before, " a href={ (usual) (next) } { "go on at 127.0.0.1" } "." }
        }
        @if hub.settings.provider.is_some() {
            div.buttons { a.button.primary href={ (provider_at) (sso::PATH) "?next=" (encoded(next)) } { "Sign in with your team's account" } }
        }
        form #use-passkey hidden { div.buttons { button { "Use a passkey" } span.problem role="alert" {} } }
        p { "For a link that signs you in, ask the hub's operator, or run this where the hub runs:" }
        pre { "tieline open" }
        form method="post" action=(PATH) {
            input type="hidden" name="next" value=(next);
            label { "Paste the link that it prints" input name="link" type="password" autocomplete="off" required; }
            div.buttons { button.primary { "Sign in" } }
        }
        p.quiet { "Or open that link in this browser, and then " a href=(next) { "Continue" } "." }
        script type="module" src=(assets::path("open.js")) {}
        script type="module" src=(assets::path("passkeys.js")) {}
    };
    page(status, "Sign in", body)
}

impl FromRequestParts<Hub> for Owner {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, hub: &Hub) -> Result<Self, Response> {
        let owner = find(hub, &parts.headers).await.map_err(|refusal| Failure::from(refusal).into_response())?;
        let owner = owner.ok_or_else(|| {
            let mut next = own_path(&parts.uri.to_string());
            if let Some(host) = private_host::shared_host(hub, &parts.headers)
                .filter(|_| next.starts_with("/authorize?") && !next.contains("&reached_at="))
            {
                next += &format!("&reached_at={}", encoded(&host));
            }
            form(hub, &parts.headers, StatusCode::UNAUTHORIZED, &next, None)
        })?;
        // A member's browser counts against their account, as a token does. The operator is never locked out.
        if owner.credential.account != AccountId::FIRST {
            let spent = hub.spend(owner.credential.account, &owner.credential.id).await;
            spent.map_err(|error| Failure::from(error).into_response())?.map_err(http::too_many)?;
        }
        Ok(owner)
    }
}

/// Only a path on this hub, so that signing in cannot send the owner elsewhere.
pub(super) fn own_path(wanted: &str) -> String {
    let is_plain = wanted.bytes().all(|byte| byte.is_ascii_graphic());
    let pages = [
        "/authorize?",
        "/device",
        "/tasks",
        "/new",
        "/mailbox",
        "/machines",
        "/settings",
        "/audit",
        "/start",
        "/attachments/",
    ];
    if is_plain && pages.iter().any(|start| wanted.starts_with(start)) { wanted.into() } else { "/".into() }
}

#[derive(Deserialize)]
pub(super) struct Opening {
    handover: Option<String>,
    #[serde(default)]
    next: String,
}

pub(super) async fn opening(
    State(hub): State<Hub>,
    headers: HeaderMap,
    Query(Opening { handover, next }): Query<Opening>,
) -> Result<Response, Failure> {
    let Some(word) = handover else { return Ok(welcome(&hub, &headers)) };
    if let Some(LiveDerivedToken { credential, doc, is_used: false }) =
        Kind::HANDOVER.find::<Session>(&hub, &word).await?
    {
        if !private_host::is_reached(&hub, &headers) {
            return Ok(private_host::handover(&hub, &headers, &handover_path(&word, &next)));
        }
        let Beginning { pass, cookie, next } = begin(&hub, &headers, &doc.by, &next);
        if hub.store.exchange(&auth::hash(&word), &credential, &[pass], Timestamp::now()).await? {
            return Ok((AppendHeaders(cookie), Redirect::to(&next)).into_response());
        }
    }
    Ok(refuse_link(&hub, &headers, &next))
}

pub(super) fn welcome(hub: &Hub, headers: &HeaderMap) -> Response {
    form(hub, headers, StatusCode::OK, "/", None)
}

fn refuse_link(hub: &Hub, headers: &HeaderMap, next: &str) -> Response {
    let problem = "That link was used, is too old, or is not from this hub.";
    let show_form = |()| form(hub, headers, StatusCode::UNAUTHORIZED, &own_path(next), Some(problem));
    hub.rates.spend_as_stranger().map_or_else(http::too_many, show_form)
}

#[derive(Deserialize)]
pub(super) struct SignIn {
    link: String,
    #[serde(default)]
    next: String,
}

pub(super) async fn sign_in(
    State(hub): State<Hub>,
    headers: HeaderMap,
    Form(SignIn { link, next }): Form<SignIn>,
) -> Result<Response, Failure> {
    let (word, beginning) =
        (link.rsplit('#').next().unwrap_or_default().trim(), begin(&hub, &headers, "a link", &next));
    if let Some(LiveDerivedToken { credential, doc: (), .. }) = Kind::LINK.find(&hub, word).await?
        && hub.store.exchange(&auth::hash(word), &credential, &[beginning.pass], Timestamp::now()).await?
    {
        hub.audit(&credential, Deed::new(&credential, "browser.sign_in", None)).await;
        return Ok((AppendHeaders(beginning.cookie), Redirect::to(&beginning.next)).into_response());
    }
    Ok(refuse_link(&hub, &headers, &next))
}

#[derive(Deserialize)]
pub(super) struct SignOut {
    proof: String,
}

pub(super) async fn sign_out(
    State(hub): State<Hub>,
    owner: Owner,
    Form(form): Form<SignOut>,
) -> Result<Redirect, Failure> {
    owner.check_proof(&form.proof)?;
    hub.store.remove_pass(&owner.id()).await?;
    hub.store.nudge(owner.credential.account);
    Ok(Redirect::to("/"))
}

/// Ends a browser's session, or removes a passkey.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct EndSignIn {
    id: String,
}

impl Operation for EndSignIn {
    const NAME: &str = "sign_in_end";
    const SCOPE: Scope = Scope::Owner;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        for kind in [Kind::SESSION, Kind::PASSKEY] {
            if kind
                .all::<serde::de::IgnoredAny>(&call.hub, call.caller.account)
                .await?
                .iter()
                .any(|(id, _)| *id == self.id)
            {
                call.hub.store.remove_pass(&self.id).await?;
            }
        }
        call.hub.store.nudge(call.caller.account);
        Ok(Done::new("It can no longer sign in.".into()))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CreateLink {
    /// For the hub's own address, though it has a public one.
    #[serde(default)]
    pub local: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Link {
    pub url: String,
}

impl Operation for CreateLink {
    const NAME: &str = "link_create";
    const SCOPE: Scope = Scope::Owner;
    type Output = Link;

    async fn run(self, call: &Call) -> Result<Link, Refusal> {
        let (hub, (word, pass)) = (&call.hub, Kind::LINK.issue(()));
        hub.store.add_pass(&call.caller, pass, Timestamp::now()).await?;
        Ok(Link { url: format!("{}{PATH}#{word}", if self.local { hub.local_origin() } else { hub.best_origin() }) })
    }
}

impl Render for Link {
    fn render(&self, _: Reader) -> String {
        self.url.clone()
    }
}
