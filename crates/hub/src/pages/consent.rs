//! `/authorize`: the page where the owner connects an app.
//!
//! Until the owner is signed in, nothing is fetched, stored or redirected, so a stranger can make the hub do none of
//! that.

use axum::{
    Form,
    extract::{Query, State, rejection::QueryRejection},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
};
use maud::html;
use serde::Deserialize;

use super::{frame::page, parts::csrf_field};
use crate::{
    auth::{
        oauth::authorize::{AuthorizeError, AuthorizeRequest, ValidAuthorizeRequest},
        sessions::BrowserSession,
    },
    state::Hub,
    web::HttpError,
};

pub(super) async fn ask(
    State(hub): State<Hub>,
    headers: HeaderMap,
    session: Result<BrowserSession, Response>,
    query: Result<Query<AuthorizeRequest>, QueryRejection>,
) -> Result<Response, Response> {
    let Query(request) = query.map_err(|_| refusal_page("it needs a `client_id`, and each parameter only once"))?;
    request.check_registered_client().map_err(|error| refusal_page(&error.description))?;
    let session = session?;
    let valid = request.validate(&hub, &headers).await.map_err(IntoResponse::into_response)?;
    Ok(consent_page(&session, &valid))
}

#[derive(Deserialize)]
pub(super) struct ConsentForm {
    #[serde(rename = "proof")]
    csrf_token: String,
    allow: bool,
}

pub(super) async fn decide(
    State(hub): State<Hub>,
    headers: HeaderMap,
    session: BrowserSession,
    Query(request): Query<AuthorizeRequest>,
    Form(form): Form<ConsentForm>,
) -> Result<Redirect, Response> {
    session.check_csrf_token(&form.csrf_token).map_err(|refusal| HttpError::from(refusal).into_response())?;
    let valid = request.validate(&hub, &headers).await.map_err(IntoResponse::into_response)?;
    let redirect = if form.allow { valid.allow(&hub, &session.credential).await } else { valid.deny() };
    Ok(Redirect::to(redirect.as_str()))
}

impl IntoResponse for AuthorizeError {
    fn into_response(self) -> Response {
        match self {
            Self::UntrustedRedirect(error) => refusal_page(&error.description),
            Self::Redirect(url) => Redirect::to(url.as_str()).into_response(),
        }
    }
}

fn refusal_page(reason: &str) -> Response {
    let body = html! { p.problem { "Its request was refused: " (reason.replace('`', "")) "." } };
    page(StatusCode::BAD_REQUEST, "This app cannot be connected", body)
}

fn consent_page(session: &BrowserSession, request: &ValidAuthorizeRequest) -> Response {
    let client = &request.client;
    let body = html! {
        p {
            "An app that calls itself " strong { bdi { (client.name) } } " asks to use your machines. "
            @if let Some(publisher) = &client.publisher { "It is published by " strong { (publisher) } ". " }
            "If you allow it, access goes to " strong { (request.destination()) } "."
        }
        ul {
            li {
                "It can start coding agents in the repositories that you have allowed, and they run code there: in a \
                 sandbox, unless you have turned that off."
            }
            li { "It can read every task, answer questions, and message your open coding sessions." }
            li {
                "It cannot approve a permission prompt unless you set a repository so, and cannot land work or change \
                 what is allowed."
            }
        }
        p { "Allow it only if you have just started connecting this app yourself." }
        form method="post" {
            (csrf_field(session))
            button.primary name="allow" value="true" { "Allow" }
            button name="allow" value="false" { "Deny" }
        }
        p.quiet { code { "tieline apps disconnect" } " ends it at any time." }
    };
    page(StatusCode::OK, "Connect this app?", body)
}
