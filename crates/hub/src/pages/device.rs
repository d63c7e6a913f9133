//! `/device`: the page where the owner lets a computer join.

use axum::{
    Form,
    extract::{Query, State},
    http::StatusCode,
    response::Response,
};
use maud::html;
use serde::Deserialize;
use tieline_core::{Reader, Refusal, Scope};
use tieline_store::hub::JoinRequest;

use super::{frame::page, parts::csrf_field};
use crate::{
    auth::{
        oauth::{DecideJoin, device},
        sessions::BrowserSession,
    },
    catalog,
    operation::Call,
    paths::DEVICE_PAGE_PATH,
    state::Hub,
    tasks::supervisors,
    web::HttpError,
};

#[derive(Deserialize)]
pub(super) struct CodeQuery {
    user_code: Option<String>,
}

fn code_form(status: StatusCode, problem: Option<Refusal>) -> Response {
    let body = html! {
        @if let Some(problem) = problem {
            p.problem role="alert" { "That did not work: " (problem.words(Reader::Person).replace('`', "")) "." }
        }
        form action=(DEVICE_PAGE_PATH) {
            label {
                "The code that the computer shows"
                input name="user_code" autocomplete="off" autocapitalize="characters"
                    required;
            }
            button.primary { "Continue" }
        }
    };
    page(status, "Let a computer join", body)
}

pub(super) async fn ask(
    State(hub): State<Hub>,
    session: BrowserSession,
    Query(CodeQuery { user_code }): Query<CodeQuery>,
) -> Response {
    let Some(typed) = user_code else { return code_form(StatusCode::OK, None) };
    let (JoinRequest { name, scope, code, .. }, replaces) =
        match device::find_join(&hub, &session.credential, &typed).await {
            Ok(found) => found,
            Err(refusal) => return code_form(StatusCode::NOT_FOUND, Some(refusal)),
        };
    let body = html! {
        p {
            "A computer that calls itself " strong { bdi { (name) } }
            " asks to join as " (device::describe_joiner(scope)) ". Check that it shows this code:"
        }
        pre { (code) }
        ul {
            @if scope == Scope::Machine {
                li { "Your apps can send it work, and it gets their words. It cannot read other machines' tasks." }
            } @else {
                @for right in supervisors::CONFINED_RIGHTS { li { (right) } }
            }
            @match &replaces {
                Ok(true) => li.problem {
                    "It takes the place of the earlier " bdi { (name) } ", whose token stops working."
                },
                Ok(false) => {},
                Err(refusal) => li.problem {
                    "It cannot be allowed: " (refusal.words(Reader::Person).replace('`', "")) "."
                },
            }
        }
        p { "Allow it only if you have just started this yourself." }
        form method="post" action=(DEVICE_PAGE_PATH) {
            (csrf_field(&session))
            input type="hidden" name="user_code" value=(code);
            @if replaces.is_ok() { button.primary name="allow" value="true" { "Allow" } }
            button name="allow" value="false" { "Deny" }
        }
    };
    page(StatusCode::OK, "Let this computer join?", body)
}

#[derive(Deserialize)]
pub(super) struct JoinDecisionForm {
    #[serde(rename = "proof")]
    csrf_token: String,
    user_code: String,
    allow: bool,
}

pub(super) async fn decide(
    State(hub): State<Hub>,
    session: BrowserSession,
    Form(form): Form<JoinDecisionForm>,
) -> Result<Response, HttpError> {
    session.check_csrf_token(&form.csrf_token)?;
    let call = Call::new(&hub, session.credential, Reader::Person);
    Ok(match catalog::run(&call, DecideJoin { code: form.user_code, allow: form.allow }).await {
        Ok(done) => {
            let title = if form.allow { "Allowed" } else { "Denied" };
            page(StatusCode::OK, title, html! { p { (done.message.replace('`', "")) } })
        }
        Err(refusal) => code_form(StatusCode::CONFLICT, Some(refusal)),
    })
}
