//! The dashboard, and the owner's other pages. Every value in them is escaped, and they load nothing from elsewhere.
//!
//! A page is whole as the hub sends it, and every form works without a script. The script keeps what was typed,
//! and keeps a page current: a socket says that something has changed, and the parts marked `data-live` are fetched again.

mod assets;
mod attachments;
mod choices;
mod consent;
mod desktop;
mod device;
mod diff;
mod errors;
mod forms;
mod frame;
mod home;
mod inbox;
mod landing;
mod live;
mod machines;
mod mailbox;
mod markdown;
mod outbox;
mod parts;
mod passkeys;
mod posted_form;
mod push;
mod questions;
mod race;
mod review;
mod second_opinion;
mod settings;
mod sign_in;
mod sso;
mod submit;
mod task;
mod tasks;
mod timeline;
mod transcript;

use axum::{
    response::Redirect,
    routing::{get, post},
};

pub(crate) use self::errors::show_errors_as_pages;
use crate::{
    paths::{DEVICE_PAGE_PATH, SIGN_IN_PATH},
    state::Hub,
    web::Route,
};

pub(crate) fn routes(hub: &Hub) -> Vec<Route> {
    let mut routes = vec![
        ("/", get(home::front)),
        ("/start", get(home::start)),
        ("/tasks", get(tasks::list)),
        ("/tasks/{machine}", get(async || Redirect::to("/tasks"))),
        ("/new", get(tasks::new)),
        ("/tasks/{machine}/{task}", get(task::show)),
        ("/tasks/{machine}/{task}/review", get(review::show)),
        ("/tasks/{machine}/{task}/review/lines", get(review::more_lines)),
        ("/tasks/{machine}/{task}/review/picture", get(review::picture)),
        ("/tasks/{machine}/{task}/events/{event}", get(task::event)),
        ("/tasks/{machine}/{task}/live", get(transcript::upgrade)),
        ("/tasks/{machine}/{task}/attempts", get(race::show)),
        ("/tasks/{machine}/{task}/desktop/", get(desktop::show)),
        ("/tasks/{machine}/{task}/desktop/viewer/{name}", get(desktop::asset)),
        ("/tasks/{machine}/{task}/desktop/ws", get(desktop::upgrade)),
        ("/tasks/{machine}/{task}/", get(desktop::back_to_task)),
        ("/attachments/{id}/{name}", get(attachments::serve)),
        ("/mailbox", get(mailbox::show)),
        ("/machines", get(machines::show)),
        ("/settings", get(settings::show)),
        ("/audit", get(settings::audit)),
        ("/live", get(live::upgrade)),
        ("/authorize", get(consent::ask).post(consent::decide)),
        (DEVICE_PAGE_PATH, get(device::ask).post(device::decide)),
        (SIGN_IN_PATH, get(sign_in::open).post(sign_in::sign_in)),
        ("/sign-out", post(sign_in::sign_out)),
        ("/passkeys/challenge", post(passkeys::challenge)),
        ("/passkeys/add", post(passkeys::add)),
        ("/passkeys/sign-in", post(passkeys::sign_in)),
        ("/assets/{name}", get(assets::serve)),
        ("/service-worker.js", get(assets::serve_service_worker)),
    ];
    routes.extend(sso::routes(hub));
    routes
}

/// These routes read their own bodies, which may be long, and do so only once the owner is known.
pub(crate) fn form_routes() -> Vec<Route> {
    vec![("/do/{name}", post(submit::submit))]
}
