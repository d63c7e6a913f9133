//! Browser sessions, and signing in to one by a link that works once.
//!
//! The link's token is in its fragment, so it is in no log, and a chat's preview of the link does not use it up.

use axum::http::{HeaderMap, header};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{Reader, Refusal, Scope};
use tieline_store::hub::{Credential, DerivedToken, LiveDerivedToken};

use super::{cookies, derived_tokens::DerivedTokenKind, private_host};
use crate::{
    audit::AuditRecord,
    operation::{Call, Effect, Operation},
    paths::{SIGN_IN_PATH, safe_return_path, url_encode},
    results::{Done, Render},
    secrets::hash,
    state::Hub,
};

const SESSION_COOKIE: &str = "tieline";

/// A browser that is signed in.
pub(crate) struct BrowserSession {
    /// The credential that the browser acts as.
    pub credential: Credential,
    pub record: SessionRecord,
    token: String,
}

/// What is stored of a session, for the owner to tell it from their others.
#[derive(Serialize, Deserialize)]
pub(crate) struct SessionRecord {
    pub browser: String,
    /// How the browser signed in, worded to follow "by".
    #[serde(rename = "by")]
    pub method: String,
    pub since: Timestamp,
}

/// What a browser is told once it has signed in.
pub(crate) struct SignedIn {
    /// The values of `Set-Cookie` headers. The session's is missing while the browser is at a shared host name.
    pub cookies: Vec<String>,
    /// The path that the browser goes to.
    pub next: String,
}

/// What came of a request that carries a handover token. See [`super::private_host`].
pub(crate) enum HandoverOutcome {
    /// The browser has yet to reach the private host name, and goes on to this path there.
    GoOnTo(String),
    SignedIn(SignedIn),
    Refused,
}

impl BrowserSession {
    /// Returns the session that a request's cookie names, if it is live.
    pub async fn find(hub: &Hub, headers: &HeaderMap) -> Result<Option<Self>, Refusal> {
        let Some(token) = cookies::read(hub, headers, SESSION_COOKIE) else { return Ok(None) };
        let Some(found) = DerivedTokenKind::SESSION.find::<SessionRecord>(hub, &token).await? else { return Ok(None) };
        if private_host::shared_host(hub, headers).is_some() {
            // Every other port of that host has been able to read the cookie.
            hub.store.remove_derived_token(&hash(&token)).await?;
            return Ok(None);
        }
        Ok(Some(Self { credential: found.credential, record: found.doc, token }))
    }

    pub fn id(&self) -> String {
        hash(&self.token)
    }

    pub async fn is_signed_in(&self, hub: &Hub) -> bool {
        DerivedTokenKind::SESSION.find::<SessionRecord>(hub, &self.token).await.is_ok_and(|found| found.is_some())
    }

    /// Shows that a form came from one of the hub's pages. The cookie alone does not, since a host's other ports share
    /// it.
    pub fn csrf_token(&self) -> String {
        hash(&format!("proof {}", self.token))
    }

    pub fn check_csrf_token(&self, given: &str) -> Result<(), Refusal> {
        // Comparing hashes leaks nothing through timing.
        if hash(given) == hash(&self.csrf_token()) {
            return Ok(());
        }
        Err(Refusal::forbidden("that form is not from this sign-in").with_advice("load its page again"))
    }

    pub async fn sign_out(&self, hub: &Hub) -> Result<(), Refusal> {
        hub.store.remove_derived_token(&self.id()).await?;
        hub.store.wake_waiters(self.credential.account);
        Ok(())
    }
}

/// Makes a session for the caller to store. A browser at a shared host name gets a handover token in its place.
pub(super) fn new_session(hub: &Hub, headers: &HeaderMap, method: &str, next: &str) -> (DerivedToken, SignedIn) {
    let record = SessionRecord { browser: browser_name(headers), method: method.into(), since: Timestamp::now() };
    let next = safe_return_path(next);
    if private_host::shared_host(hub, headers).is_some() {
        let (token, stored) = DerivedTokenKind::HANDOVER.issue(record);
        return (stored, SignedIn { cookies: Vec::new(), next: handover_path(&token, &next) });
    }
    let (token, stored) = DerivedTokenKind::SESSION.issue(record);
    let cookie = cookies::set(hub, headers, SESSION_COOKIE, &token, DerivedTokenKind::SESSION.lifetime);
    (stored, SignedIn { cookies: vec![cookie], next })
}

/// Exchanges a sign-in link, or only its token, for a session. Returns `None` for a link that is wrong, used or too
/// old.
pub(crate) async fn sign_in_by_link(
    hub: &Hub,
    headers: &HeaderMap,
    link: &str,
    next: &str,
) -> Result<Option<SignedIn>, Refusal> {
    let token = link.rsplit('#').next().unwrap_or_default().trim();
    let Some(LiveDerivedToken { credential, .. }) = DerivedTokenKind::LINK.find::<()>(hub, token).await? else {
        return Ok(None);
    };
    let (session, signed_in) = new_session(hub, headers, "a link", next);
    if !hub.store.exchange_derived_token(&hash(token), &credential, &[session], Timestamp::now()).await? {
        return Ok(None);
    }
    hub.audit(&credential, AuditRecord::new(&credential, "browser.sign_in", None)).await;
    Ok(Some(signed_in))
}

/// Exchanges a handover token for a session, once the browser has reached the private host name.
pub(crate) async fn hand_over(
    hub: &Hub,
    headers: &HeaderMap,
    token: &str,
    next: &str,
) -> Result<HandoverOutcome, Refusal> {
    let found = DerivedTokenKind::HANDOVER.find::<SessionRecord>(hub, token).await?;
    let Some(LiveDerivedToken { credential, doc: record, is_used: false }) = found else {
        return Ok(HandoverOutcome::Refused);
    };
    if !private_host::is_reached(hub, headers) {
        return Ok(HandoverOutcome::GoOnTo(handover_path(token, next)));
    }
    let (session, signed_in) = new_session(hub, headers, &record.method, next);
    let is_exchanged =
        hub.store.exchange_derived_token(&hash(token), &credential, &[session], Timestamp::now()).await?;
    Ok(if is_exchanged { HandoverOutcome::SignedIn(signed_in) } else { HandoverOutcome::Refused })
}

fn handover_path(token: &str, next: &str) -> String {
    format!("{SIGN_IN_PATH}?handover={}&next={}", url_encode(token), url_encode(next))
}

/// Names a browser well enough for the owner to tell theirs apart, with none of the header's own words.
pub(super) fn browser_name(headers: &HeaderMap) -> String {
    let agent = headers.get(header::USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
    let first_match =
        |known: &[(&str, &'static str)]| known.iter().find(|(mark, _)| agent.contains(mark)).map(|(_, name)| *name);
    let name = first_match(&[
        ("Firefox", "Firefox"),
        ("FxiOS", "Firefox"),
        ("Edg", "Edge"),
        ("Chrom", "Chrome"),
        ("CriOS", "Chrome"),
        ("Safari", "Safari"),
    ]);
    let system = first_match(&[
        ("iPhone", "iPhone"),
        ("iPad", "iPad"),
        ("Android", "Android"),
        ("Mac OS", "macOS"),
        ("Windows", "Windows"),
        ("Linux", "Linux"),
    ]);
    format!("{}{}", name.unwrap_or("A browser"), system.map(|system| format!(" on {system}")).unwrap_or_default())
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
    const EFFECT: Effect = Effect::Changes;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        for kind in [DerivedTokenKind::SESSION, DerivedTokenKind::PASSKEY] {
            let tokens = kind.list::<serde::de::IgnoredAny>(&call.hub, call.caller.account).await?;
            if tokens.iter().any(|(id, _)| *id == self.id) {
                call.hub.store.remove_derived_token(&self.id).await?;
            }
        }
        call.hub.store.wake_waiters(call.caller.account);
        Ok(Done::new("It can no longer sign in.".into()))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CreateLink {
    /// Whether the link is to the hub's own address, even if the hub has a public one.
    #[serde(default)]
    pub local: bool,
}

#[derive(Serialize, Deserialize)]
pub struct SignInLink {
    pub url: String,
}

impl Operation for CreateLink {
    const NAME: &str = "link_create";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Adds;
    type Output = SignInLink;

    async fn run(self, call: &Call) -> Result<SignInLink, Refusal> {
        let (token, stored) = DerivedTokenKind::LINK.issue(());
        call.hub.store.add_derived_token(&call.caller, stored, Timestamp::now()).await?;
        let origin = if self.local { call.hub.addresses.local_origin() } else { call.hub.addresses.best_origin() };
        Ok(SignInLink { url: format!("{origin}{SIGN_IN_PATH}#{token}") })
    }
}

impl Render for SignInLink {
    fn render(&self, _: Reader) -> String {
        self.url.clone()
    }
}
