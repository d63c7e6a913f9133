//! The sign-in page, and the routes that sign a browser in and out.

use axum::{
    Form,
    extract::{FromRequestParts, Query, State},
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use maud::html;
use serde::Deserialize;
use tieline_core::AccountId;

use super::{
    assets,
    frame::{self, page},
};
use crate::{
    auth::{
        private_host,
        sessions::{self, BrowserSession, HandoverOutcome, SignedIn},
    },
    paths::{SIGN_IN_PATH, safe_return_path, url_encode},
    state::Hub,
    web::{HttpError, refuse_stranger, too_many_requests},
};

fn sign_in_page(hub: &Hub, headers: &HeaderMap, status: StatusCode, next: &str, problem: Option<&str>) -> Response {
    // The provider does not know the private name, and is not to learn it.
    let provider_origin =
        if private_host::is_reached(hub, headers) { hub.addresses.best_origin() } else { String::new() };
    let is_at_localhost = private_host::shared_host(hub, headers).is_some_and(|host| host == "localhost");
    let usual_origin = private_host::origin_with(hub, headers, "127.0.0.1").filter(|_| is_at_localhost);
    let body = html! {
        @if let Some(problem) = problem { p #refused .problem role="alert" { (problem) } }
        p { "This is a tieline hub. Sign in to go on." }
        @if let Some(usual) = usual_origin {
            p { "If this browser has signed in before, " a href={ (usual) (next) } { "go on at 127.0.0.1" } "." }
        }
        @if hub.settings.provider.is_some() {
            div.buttons {
                a.button.primary href={ (provider_origin) (super::sso::PATH) "?next=" (url_encode(next)) } {
                    "Sign in with your team's account"
                }
            }
        }
        form #use-passkey hidden { div.buttons { button { "Use a passkey" } span.problem role="alert" {} } }
        p { "For a link that signs you in, ask the hub's operator, or run this where the hub runs:" }
        pre { "tieline open" }
        form method="post" action=(SIGN_IN_PATH) {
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

/// As an extractor, a session shows the sign-in page to a browser that has none.
impl FromRequestParts<Hub> for BrowserSession {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, hub: &Hub) -> Result<Self, Response> {
        let session =
            Self::find(hub, &parts.headers).await.map_err(|refusal| HttpError::from(refusal).into_response())?;
        let session = session.ok_or_else(|| {
            let mut next = safe_return_path(&parts.uri.to_string());
            if let Some(host) = private_host::shared_host(hub, &parts.headers)
                .filter(|_| next.starts_with("/authorize?") && !next.contains("&reached_at="))
            {
                next += &format!("&reached_at={}", url_encode(&host));
            }
            sign_in_page(hub, &parts.headers, StatusCode::UNAUTHORIZED, &next, None)
        })?;
        // A member's browser counts against their account, as a token does. The operator is never locked out.
        if session.credential.account != AccountId::FIRST {
            let spent = hub.rate_limits.spend(session.credential.account, &session.credential.id).await;
            spent.map_err(|error| HttpError::from(error).into_response())?.map_err(too_many_requests)?;
        }
        Ok(session)
    }
}

#[derive(Deserialize)]
pub(super) struct OpenQuery {
    handover: Option<String>,
    /// Set by a page at the shared host name, which cannot know of a session, after it has refused a link.
    #[serde(default)]
    refused: bool,
    #[serde(default)]
    next: String,
}

/// Shows the sign-in page, or goes on with a handover to the private host name.
pub(super) async fn open(
    State(hub): State<Hub>,
    headers: HeaderMap,
    Query(OpenQuery { handover, next, refused }): Query<OpenQuery>,
) -> Result<Response, HttpError> {
    if refused {
        return refuse_link(&hub, &headers, &next).await;
    }
    let Some(token) = handover else { return Ok(welcome(&hub, &headers)) };
    Ok(match sessions::hand_over(&hub, &headers, &token, &next).await? {
        HandoverOutcome::GoOnTo(path) => handover_page(&hub, &headers, &path),
        HandoverOutcome::SignedIn(signed_in) => redirect_signed_in(signed_in),
        HandoverOutcome::Refused => refuse_link(&hub, &headers, &next).await?,
    })
}

pub(super) fn welcome(hub: &Hub, headers: &HeaderMap) -> Response {
    sign_in_page(hub, headers, StatusCode::OK, "/", None)
}

#[derive(Deserialize)]
pub(super) struct SignInForm {
    link: String,
    #[serde(default)]
    next: String,
}

pub(super) async fn sign_in(
    State(hub): State<Hub>,
    headers: HeaderMap,
    Form(SignInForm { link, next }): Form<SignInForm>,
) -> Result<Response, HttpError> {
    match sessions::sign_in_by_link(&hub, &headers, &link, &next).await? {
        Some(signed_in) => Ok(redirect_signed_in(signed_in)),
        None => refuse_link(&hub, &headers, &next).await,
    }
}

#[derive(Deserialize)]
pub(super) struct SignOutForm {
    #[serde(rename = "proof")]
    csrf_token: String,
}

pub(super) async fn sign_out(
    State(hub): State<Hub>,
    session: BrowserSession,
    Form(form): Form<SignOutForm>,
) -> Result<Redirect, HttpError> {
    session.check_csrf_token(&form.csrf_token)?;
    session.sign_out(&hub).await?;
    Ok(Redirect::to("/"))
}

pub(super) fn redirect_signed_in(SignedIn { cookies, next }: SignedIn) -> Response {
    (set_cookies(cookies), Redirect::to(&next)).into_response()
}

pub(super) fn set_cookies(cookies: Vec<String>) -> impl axum::response::IntoResponseParts {
    AppendHeaders(cookies.into_iter().map(|cookie| (header::SET_COOKIE, cookie)))
}

/// A browser that is signed in already has no need of the link, and goes on.
async fn refuse_link(hub: &Hub, headers: &HeaderMap, next: &str) -> Result<Response, HttpError> {
    if BrowserSession::find(hub, headers).await?.is_some() {
        return Ok(Redirect::to(&safe_return_path(next)).into_response());
    }
    let problem = "That link was used, is too old, or is not from this hub.";
    Ok(refuse_stranger(
        hub,
        sign_in_page(hub, headers, StatusCode::UNAUTHORIZED, &safe_return_path(next), Some(problem)),
    ))
}

/// The page that leads a browser on to `path` at the private host name. Only a browser that has signed in may see it.
fn handover_page(hub: &Hub, headers: &HeaderMap, path: &str) -> Response {
    let host_name = private_host::host_name(hub);
    let origin = private_host::origin_with(hub, headers, &host_name).unwrap_or_default();
    let body = html! {
        p { "Your session is kept at a name of its own, where other servers on this machine cannot get at it." }
        div #unreachable hidden {
            p.problem role="alert" {
                "This browser cannot open that name. Safari needs this line in /etc/hosts; then sign in again."
            }
            pre { "127.0.0.1 " (host_name) }
        }
        div.buttons { a #onward .button.primary href={ (origin) (path) } { "Continue" } }
        script type="module" src=(assets::path("handover.js")) {}
    };
    frame::page_with_pictures_from(&origin, StatusCode::OK, "Signing in", body)
}
