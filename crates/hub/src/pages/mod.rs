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
mod landing;
mod live;
mod machines;
mod mailbox;
mod markdown;
mod parts;
mod passkeys;
pub(crate) mod private_host;
mod questions;
mod race;
mod review;
pub mod session;
mod settings;
pub mod sso;
mod task;
mod tasks;

use axum::{
    response::Redirect,
    routing::{get, post},
};
use tieline_core::{Name, TaskId};

pub(crate) use self::frame::page;
use crate::http::Route;

pub(crate) fn routes() -> Vec<Route> {
    vec![
        ("/", get(home::front)),
        ("/start", get(home::start)),
        ("/tasks", get(tasks::list)),
        ("/tasks/{machine}", get(async || Redirect::to("/tasks"))),
        ("/new", get(tasks::new)),
        ("/tasks/{machine}/{task}", get(task::show)),
        ("/tasks/{machine}/{task}/review", get(review::show)),
        ("/tasks/{machine}/{task}/events/{event}", get(task::event)),
        ("/tasks/{machine}/{task}/attempts", get(race::show)),
        ("/tasks/{machine}/{task}/desktop/", get(desktop::show)),
        ("/tasks/{machine}/{task}/desktop/viewer/{name}", get(desktop::asset)),
        ("/tasks/{machine}/{task}/desktop/ws", get(desktop::upgrade)),
        ("/tasks/{machine}/{task}/", get(desktop::back)),
        ("/attachments/{id}/{name}", get(attachments::serve)),
        ("/mailbox", get(mailbox::show)),
        ("/machines", get(machines::show)),
        ("/settings", get(settings::show)),
        ("/audit", get(settings::audit)),
        ("/live", get(live::upgrade)),
        (session::PATH, get(session::opening).post(session::sign_in)),
        ("/sign-out", post(session::sign_out)),
        ("/passkeys/challenge", post(passkeys::challenge)),
        ("/passkeys/add", post(passkeys::add)),
        ("/passkeys/sign-in", post(passkeys::sign_in)),
        ("/assets/{name}", get(assets::serve)),
        (sso::PATH, get(sso::leave)),
        (sso::CALLBACK_PATH, get(sso::come_back)),
    ]
}

/// These read their own bodies, which may be long, and only once the owner is known.
pub(crate) fn action_routes() -> Vec<Route> {
    vec![("/do/{name}", post(actions::act))]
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
