//! `/do/NAME`: takes one of the dashboard's forms, and answers the script with JSON or the browser with a page.

use axum::{
    Json,
    body::Body,
    extract::Path,
    http::{HeaderMap, header},
    response::{IntoResponse, Redirect, Response},
};
use maud::html;
use serde_json::{Value, json};
use tieline_core::{Reader, Refusal};

use super::{
    forms::{FORMS, FormOutcome},
    frame::{PageContext, page, problem_page},
    posted_form::PostedForm,
};
use crate::{paths::safe_return_path, web::HttpError};

pub(super) async fn submit(context: PageContext, Path(name): Path<String>, headers: HeaderMap, body: Body) -> Response {
    let form = match PostedForm::read(&context, &headers, body).await {
        Ok(form) => form,
        Err(error) => return error.into_response(),
    };
    let outcome = run_form(&context, &name, &form).await;
    if headers.get(header::ACCEPT).is_some_and(|wanted| wanted == "application/json") {
        outcome.map(as_json).map_err(HttpError::from).into_response()
    } else {
        match outcome {
            Ok(outcome) => as_page(outcome, &safe_return_path(&form.return_path)),
            Err(refusal) => {
                let typed = html! { @if let Some(text) = form.typed_text() { p { "You wrote:" } pre { (text) } } };
                let words = refusal.words(Reader::Person);
                problem_page(HttpError::from(refusal).status(), &words, typed)
            }
        }
    }
}

async fn run_form(context: &PageContext, name: &str, form: &PostedForm) -> Result<FormOutcome, Refusal> {
    context.session.check_csrf_token(&form.csrf_token)?;
    let handler =
        FORMS.iter().find(|handler| handler.name == name).ok_or_else(|| Refusal::not_found("no form does that"))?;
    (handler.parse_and_submit)(context, &form.encoded_fields()).await
}

/// The answer that `sends.js` reads.
fn as_json(outcome: FormOutcome) -> Json<Value> {
    Json(match outcome {
        FormOutcome::Message(message) => json!({ "message": message, "go": null, "offer": null }),
        FormOutcome::GoTo { path, message } => json!({ "message": message, "go": path, "offer": null }),
        FormOutcome::Card { card, .. } => json!({ "message": "", "go": null, "offer": card.into_string() }),
    })
}

fn as_page(outcome: FormOutcome, return_path: &str) -> Response {
    match outcome {
        FormOutcome::Message(_) => Redirect::to(return_path).into_response(),
        FormOutcome::GoTo { path, .. } => Redirect::to(&path).into_response(),
        FormOutcome::Card { card, status, title } => {
            page(status, title, html! { (card) p { a href=(return_path) { "Back" } } })
        }
    }
}
