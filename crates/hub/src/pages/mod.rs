//! The dashboard, and the owner's other pages. Every value in them is escaped, and they load nothing from elsewhere.
//!
//! A page is whole as the hub sends it, and every form works without a script. The script only keeps a page current: a
//! socket says that something has changed, and the parts marked `data-live` are fetched again.

mod actions;
mod assets;
mod attachments;
mod desktop;
mod diff;
mod frame;
mod home;
mod live;
mod machines;
mod mailbox;
mod markdown;
mod parts;
mod passkeys;
mod questions;
mod race;
mod review;
pub mod session;
mod settings;
mod task;
mod tasks;

use axum::{
    Router,
    response::Redirect,
    routing::{get, post},
};
use tieline_core::{Name, TaskId};

pub(crate) use self::frame::page;
use crate::Hub;

pub(crate) fn routes() -> Router<Hub> {
    Router::new()
        .route("/", get(home::front))
        .route("/start", get(home::start))
        .route("/tasks", get(tasks::list))
        .route("/tasks/{machine}", get(async || Redirect::to("/tasks")))
        .route("/new", get(tasks::new))
        .route("/tasks/{machine}/{task}", get(task::show))
        .route("/tasks/{machine}/{task}/review", get(review::show))
        .route("/tasks/{machine}/{task}/events/{event}", get(task::event))
        .route("/tasks/{machine}/{task}/attempts", get(race::show))
        .route("/tasks/{machine}/{task}/desktop/", get(desktop::show))
        .route("/tasks/{machine}/{task}/desktop/viewer/{name}", get(desktop::asset))
        .route("/tasks/{machine}/{task}/desktop/ws", get(desktop::upgrade))
        .route("/tasks/{machine}/{task}/", get(desktop::back))
        .route("/attachments/{id}/{name}", get(attachments::serve))
        .route("/mailbox", get(mailbox::show))
        .route("/machines", get(machines::show))
        .route("/settings", get(settings::show))
        .route("/audit", get(settings::audit))
        .route("/live", get(live::upgrade))
        .route(session::PATH, get(session::opening).post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/passkeys/challenge", post(passkeys::challenge))
        .route("/passkeys/add", post(passkeys::add))
        .route("/passkeys/sign-in", post(passkeys::sign_in))
        .route("/assets/{name}", get(assets::serve))
}

/// These read their own bodies, which may be long, and only once the owner is known.
pub(crate) fn action_routes() -> Router<Hub> {
    Router::new().route("/do/{name}", post(actions::act))
}

pub(crate) fn task_path(machine: &Name, task: TaskId) -> String {
    format!("/tasks/{}/{task}", encoded(machine.as_str()))
}

/// It ends in a slash, since the viewer's page names its files and its socket relative to itself.
pub(crate) fn desktop_path(machine: &Name, task: TaskId) -> String {
    format!("{}/desktop/", task_path(machine, task))
}

fn encoded(word: &str) -> String {
    url::form_urlencoded::byte_serialize(word.as_bytes()).collect()
}
