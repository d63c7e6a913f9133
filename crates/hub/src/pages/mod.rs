//! The owner's pages. Every value in them is escaped, and they load nothing from elsewhere.

pub mod session;

use axum::{
    Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode, header},
    response::{Html, IntoResponse, Response},
    routing::{get, post},
};
use maud::{DOCTYPE, Markup, html};
use tieline_core::{Kind, Name, TaskId};

use self::session::Owner;
use crate::{Hub, MCP_PATH, Reader, http, http::Failure, work::Update};

/// It has no `form-action`, which browsers also apply to the redirect that follows a consent.
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; base-uri 'none'; frame-ancestors 'none'";
const SHOWN_EVENTS: i64 = 20;

pub(crate) fn routes() -> Router<Hub> {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(front))
        .route("/tasks/{machine}/{task}", get(task))
        .route(session::PATH, get(session::opening).post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/assets/style.css", asset("text/css", include_str!("style.css")))
        .route("/assets/open.js", asset("text/javascript", include_str!("open.js")))
}

pub(crate) fn task_path(machine: &Name, task: TaskId) -> String {
    format!("/tasks/{}/{task}", url::form_urlencoded::byte_serialize(machine.as_str().as_bytes()).collect::<String>())
}

pub(crate) fn page(status: StatusCode, title: &str, body: Markup) -> Response {
    let whole = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · tieline" }
                link rel="stylesheet" href="/assets/style.css";
            }
            body { main { p.brand { "tieline" } h1 { (title) } (body) } }
        }
    };
    // With no referrer at all, a browser would post our own forms with the origin "null".
    (
        status,
        [(header::CONTENT_SECURITY_POLICY, POLICY), (header::REFERRER_POLICY, "same-origin")],
        Html(whole.into_string()),
    )
        .into_response()
}

async fn front(State(hub): State<Hub>, headers: HeaderMap) -> Result<Response, Failure> {
    let (mcp, owner) = (format!("{}{MCP_PATH}", http::origin(&hub, &headers)), session::find(&hub, &headers).await?);
    let body = html! {
        p { "Connect a chat app or any MCP client to " code { (mcp) } "." }
        @if let Some(owner) = &owner {
            p { "You can now approve an app in this browser. If one is waiting in another tab, go back to it and press Continue." }
            form method="post" action="/sign-out" { (owner.proof_field()) button { "Sign out" } }
        } @else {
            p { "The owner signs in with the link that " code { "tieline open" } " prints." }
        }
    };
    Ok(page(StatusCode::OK, if owner.is_some() { "You are signed in" } else { "This is a tieline hub" }, body))
}

/// Where a notification leads.
async fn task(
    State(hub): State<Hub>,
    Owner { credential, .. }: Owner,
    Path((machine, id)): Path<(Name, TaskId)>,
) -> Result<Response, Failure> {
    let tasks = hub.store.tasks_by_id(credential.account, id).await?;
    let Some(task) = tasks.iter().find(|task| task.machine == machine).map(|task| &task.value) else {
        return Ok(page(StatusCode::NOT_FOUND, "No such task", html! { p { (machine) " has no task " (id) "." } }));
    };
    let kinds =
        [&Kind::NEWS[..], &[Kind::Requested, Kind::Followup, Kind::Answered, Kind::Withdrawn, Kind::Landed]].concat();
    let events =
        hub.store.task_events_before(credential.account, (&machine, id), &kinds, i64::MAX, SHOWN_EVENTS).await?;
    let body = html! {
        p { (task.title) }
        p.quiet { "On " (machine) ", in " (task.repo) ". The newest comes first." }
        @for event in events { pre { (Update::new(event, 8000).render(Reader::Person)) } }
    };
    Ok(page(StatusCode::OK, &format!("{id}: {}", task.state), body))
}
