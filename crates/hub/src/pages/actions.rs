//! The dashboard's forms. Each runs an operation, as a route or a command would, so it is checked and audited the same.
//!
//! Every one is safe to send twice: an answer, a landing and a cancellation by what they name, a token by its name,
//! and words by being the same.

use axum::{
    Json,
    body::Body,
    extract::Path,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tieline_core::{LandingOutcome, Name, Refusal, TaskId, limits};

use super::{
    frame::{Problem, Visit, page},
    session::own_path,
    task_path,
};
use crate::{http, operation::Entry};

/// Each operation, and what to say when it has no words of its own.
const ACTIONS: [(&str, &str); 18] = [
    ("host_request", "Started."),
    ("host_followup", "Sent."),
    ("host_answer", "Answered."),
    ("host_cancel", "Cancelled."),
    ("host_check", "It is being checked again."),
    ("host_discard", "Discarded. You can bring it back for 30 days."),
    ("decide", "Done."),
    ("land", ""),
    ("mailbox_send", "Sent."),
    ("control_set", "Saved."),
    ("apps_disconnect", "Disconnected."),
    ("apps_computer", ""),
    ("token_create", ""),
    ("token_revoke", "Revoked."),
    ("notify_add", ""),
    ("notify_test", ""),
    ("notify_remove", ""),
    ("sign_in_end", ""),
];
const SWITCHES: [&str; 5] = ["allow", "for_task", "on", "pull_request", "undo"];

/// What the owner is told, and where they go or what they are offered next.
#[derive(Default)]
struct Outcome {
    message: String,
    go: Option<String>,
    offer: Option<Markup>,
}

pub(super) async fn act(visit: Visit, Path(name): Path<String>, headers: HeaderMap, body: Body) -> Response {
    let body = match http::read_body(body, limits::BODY_BYTES).await {
        Ok(body) => body,
        Err(failure) => return failure.into_response(),
    };
    // A browser sends every line end in a field as CRLF.
    let mut fields: Map<_, _> = url::form_urlencoded::parse(&body)
        .map(|(name, value)| (name.into(), value.replace("\r\n", "\n").into()))
        .collect();
    let mut take =
        |name: &str| fields.remove(name).and_then(|value| value.as_str().map(String::from)).unwrap_or_default();
    let (proof, visit) = (take("proof"), Visit { here: own_path(&take("back")), ..visit });
    let outcome = async {
        visit.owner.check_proof(&proof)?;
        run(&visit, &name, fields).await
    };
    match (outcome.await, headers.get(header::ACCEPT).is_some_and(|wanted| wanted == "application/json")) {
        (Ok(Outcome { message, go, offer }), true) => {
            Json(json!({ "message": message, "go": go, "offer": offer.map(Markup::into_string) })).into_response()
        }
        (Ok(Outcome { offer: Some(offer), .. }), false) => {
            let (status, title) = if name == "token_create" {
                (StatusCode::OK, "Your new token")
            } else {
                (StatusCode::CONFLICT, "Nothing was changed")
            };
            page(status, title, html! { (offer) p { a href=(visit.here) { "Back" } } })
        }
        (Ok(Outcome { go, .. }), false) => Redirect::to(&go.unwrap_or(visit.here)).into_response(),
        (Err(refusal), true) => http::Failure::from(refusal).into_response(),
        (Err(refusal), false) => Problem(refusal).into_response(),
    }
}

async fn run(visit: &Visit, name: &str, fields: Map<String, Value>) -> Result<Outcome, Refusal> {
    let (name, usual) =
        ACTIONS.into_iter().find(|(known, _)| *known == name).ok_or_else(|| Refusal::not_found("no form does that"))?;
    let (arguments, entry) = (arguments(fields), Entry::named(name).expect("every action is an operation"));
    let data = entry.call(&visit.call, arguments.clone()).await?.data;
    let task_in = |said: &Value| Name::deserialize(&said["machine"]).ok().zip(TaskId::deserialize(&said["task"]).ok());
    let message = match (data["note"].as_str().or(data["message"].as_str()), name) {
        (Some(words), _) => words.into(),
        _ if data["repeat"] == true => "That had already been sent, so nothing new was.".into(),
        (None, "decide") if arguments["allow"] == true => "Approved.".into(),
        (None, "decide") => "Denied.".into(),
        (None, "host_discard") if data["discarded"] == false => "Brought back.".into(),
        _ => usual.into(),
    };
    Ok(match (name, LandingOutcome::deserialize(&data), task_in(&arguments.into())) {
        ("host_request", ..) => {
            let go = task_in(&data).map_or("/machines".into(), |(machine, task)| task_path(&machine, task));
            Outcome { message, go: Some(go), offer: None }
        }
        ("land", Ok(landed), Some((_, task))) if landed.went_back_to_worker() => Outcome {
            offer: Some(html! { div.card.failed role="alert" { p { (task) " " (landed) "." } } }),
            ..Outcome::default()
        },
        ("token_create", ..) => {
            let token = data["token"].as_str().unwrap_or_default();
            let offer =
                html! { div.card role="status" { p { "Copy it now. It cannot be shown again." } pre { (token) } } };
            Outcome { offer: Some(offer), ..Outcome::default() }
        }
        ("land", Ok(landed), Some((_, task))) => Outcome { message: format!("{task} {landed}."), ..Outcome::default() },
        _ => Outcome { message, ..Outcome::default() },
    })
}

/// A form has only text, and some of its fields stand for more than one argument.
fn arguments(mut fields: Map<String, Value>) -> Map<String, Value> {
    fields.retain(|_, value| value != "");
    let mut take = |name: &str| fields.remove(name).and_then(|value| value.as_str().map(String::from));
    let (place, about) = (take("place"), take("about"));
    if let Some(place) = place {
        let (machine, repo) = place.split_once(' ').map_or((&*place, None), |(machine, repo)| (machine, Some(repo)));
        fields.extend([("machine".into(), machine.into()), ("repo".into(), repo.into())]);
    }
    if let Some((about, Value::String(text))) = about.zip(fields.get_mut("text")) {
        *text = format!("{about}\n\n{text}");
    }
    let mut arguments = Map::new();
    for (name, value) in fields {
        match name.strip_prefix("channel.") {
            Some(inner) => drop(
                arguments
                    .entry("channel")
                    .or_insert(json!({}))
                    .as_object_mut()
                    .map(|channel| channel.insert(inner.into(), value)),
            ),
            None if SWITCHES.contains(&&*name) => drop(arguments.insert(name, (value == "true").into())),
            None if name == "attempts" => {
                drop(arguments.insert(name, json!(value.as_str().and_then(|it| it.parse::<u8>().ok()))))
            }
            None => drop(arguments.insert(name, value)),
        }
    }
    arguments
}
