//! A task's live desktop. The page is the hub's own copy of the viewer, and only messages come from the computer.

use axum::{
    extract::{
        Path, WebSocketUpgrade,
        ws::{CloseFrame, Message, WebSocket},
    },
    http::{StatusCode, header},
    response::{Html, IntoResponse, Redirect, Response},
};
use futures::{SinkExt, StreamExt};
use serde::Deserialize;
use tieline_computer_interface::{INPUT_BYTES, PAGE, POLICY};
use tieline_core::{Name, Question, Refusal, TaskId, link};

use super::frame::{ErrorPage, PageContext};
use crate::{audit::AuditRecord, catalog, paths::task_path, tasks::AnswerQuestion};

/// Why the hub closes a viewer's socket. The page knows each by its close code, and shows its words.
#[derive(Clone, Copy)]
enum Closure {
    SignedOut = 4403,
    ComputerStopped = 4404,
    TaskEnded = 4410,
    MachineOffline = 4503,
}

impl Closure {
    fn frame(self) -> Message {
        let reason = match self {
            Self::SignedOut => "You are signed out.",
            Self::ComputerStopped => "This task's computer is not running. It shows here again when it starts.",
            Self::TaskEnded => "This task has ended, and its computer has stopped.",
            Self::MachineOffline => "This task's machine is offline.",
        };
        Message::Close(Some(CloseFrame { code: self as u16, reason: reason.into() }))
    }
}

/// What the hub needs to know of a person's input.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ViewerInput {
    Take,
    GiveBack { outcome: String, request: Option<String> },
}

pub(super) async fn show(
    context: PageContext,
    Path((machine, id)): Path<(Name, TaskId)>,
) -> Result<Response, ErrorPage> {
    if !context.task(&machine, id).await?.state.is_open() {
        return Ok(Redirect::to(&task_path(&machine, id)).into_response());
    }
    let headers = [
        (header::CONTENT_SECURITY_POLICY, format!("{POLICY}; frame-ancestors 'self'")),
        (header::REFERRER_POLICY, "same-origin".into()),
    ];
    let title = maud::html! { title { (id) "'s desktop on " (machine) } };
    let page = PAGE.replacen("<title>Computer</title>", &title.0, 1).replacen("<body>", "<body class=\"relayed\">", 1);
    Ok((headers, Html(page)).into_response())
}

pub(super) async fn back_to_task(Path((machine, id)): Path<(Name, TaskId)>) -> Redirect {
    Redirect::to(&task_path(&machine, id))
}

pub(super) async fn asset(Path((.., name)): Path<(String, String, String)>) -> Response {
    let found = tieline_computer_interface::asset(&name).ok_or(StatusCode::NOT_FOUND);
    found.map(|(kind, text)| ([(header::CONTENT_TYPE, kind)], text)).into_response()
}

pub(super) async fn upgrade(
    context: PageContext,
    Path((machine, id)): Path<(Name, TaskId)>,
    upgrade: WebSocketUpgrade,
) -> Response {
    let upgrade = upgrade.max_message_size(INPUT_BYTES).max_frame_size(INPUT_BYTES).read_buffer_size(4096);
    upgrade.on_upgrade(async move |mut page| {
        let relayed = context.call.cancelled.run_until_cancelled(relay(&context, &machine, id, &mut page)).await;
        let Some(Err(mut closure)) = relayed else { return };
        if !matches!(closure, Closure::SignedOut)
            && context.task(&machine, id).await.is_ok_and(|task| !task.state.is_open())
        {
            closure = Closure::TaskEnded;
        }
        let _ = page.send(closure.frame()).await;
    })
}

/// Passes messages between the page and the desktop.
async fn relay(context: &PageContext, machine: &Name, id: TaskId, page: &mut WebSocket) -> Result<(), Closure> {
    let hub = &context.call.hub;
    let (store, account) = context.store();
    // The page's first message is for a token, which the host gives in its place.
    let Ok(_) = tokio::time::timeout(link::HEARTBEAT, page.recv()).await else { return Ok(()) };
    let link = context.call.link(machine).await.ok().flatten().ok_or(Closure::MachineOffline)?;
    let desktop = link.view(id).await.map_err(|_| Closure::ComputerStopped)?;
    let (mut to_page, mut from_page) = page.split();
    let (mut to_desktop, mut from_desktop) = desktop.split();

    let to_viewer = async {
        while let Some(Ok(message)) = from_desktop.next().await {
            match message {
                Message::Text(_) | Message::Binary(_) | Message::Close(Some(_)) => to_page.send(message).await.ok()?,
                // This is the host's answer to the hub's ping. Passing it on finds out a page that has gone while the
                // screen is still.
                _ => to_page.send(Message::Ping(Default::default())).await.ok()?,
            }
        }
        Some(())
    };
    let from_viewer = async {
        let mut heartbeat = tokio::time::interval(hub.settings.heartbeat);
        loop {
            let message = tokio::select! {
                message = from_page.next() => message?.ok()?,
                _ = heartbeat.tick() => Message::Ping(Default::default()),
            };
            let input = match &message {
                Message::Text(text) => serde_json::from_str(text).ok(),
                Message::Ping(_) => None,
                _ => continue,
            };
            to_desktop.send(message).await.ok()?;
            match input {
                Some(ViewerInput::Take) => {
                    let record = AuditRecord::new(&context.call.caller, "desktop.take", None);
                    let record = AuditRecord {
                        task: Some(tieline_core::TaskOrRequest::Task(id)),
                        machine: Some(machine.clone()),
                        ..record
                    };
                    hub.audit(&context.call.caller, record).await;
                }
                Some(ViewerInput::GiveBack { outcome, request }) => {
                    let handed = hand_back(context, machine, id, &outcome, request).await;
                    handed.unwrap_or_else(|refusal| {
                        tracing::warn!("handing back {id}'s desktop answered nothing: {refusal}")
                    });
                }
                None => {}
            }
        }
    };
    let signed_in = async {
        // Signing out wakes the first waiter, and replacing the owner's token wakes the second.
        let mut events = store.watch_events(account);
        let mut listeners = store.watch_listeners(account);
        while context.session.is_signed_in(hub).await {
            tokio::select! { () = events.changed() => {}, () = listeners.changed() => {} }
        }
    };
    tokio::select! {
        _ = to_viewer => Err(Closure::ComputerStopped),
        None::<()> = from_viewer => Ok(()),
        () = link.closed() => Err(Closure::MachineOffline),
        () = signed_in => Err(Closure::SignedOut),
    }
}

/// Answers the task's request for a person, if it is open and is the one that the page showed.
async fn hand_back(
    context: &PageContext,
    machine: &Name,
    id: TaskId,
    outcome: &str,
    shown: Option<String>,
) -> Result<(), Refusal> {
    let (store, account) = context.store();
    let open = store.open_questions(account, Some(machine), Some(id), 0, 3).await?;
    let was_shown = |question: &Question| shown.as_ref().is_none_or(|shown| *shown == question.id.to_string());
    if let Some(asked) = open.iter().find(|open| open.value.at_desktop && was_shown(&open.value)) {
        let choice = Some(outcome.to_owned()).filter(|outcome| !outcome.is_empty());
        let answer = AnswerQuestion {
            files: Default::default(),
            question: asked.value.id,
            text: None,
            choice,
            task: None,
            machine: Some(machine.clone()),
            key: None,
        };
        catalog::run(&context.call, answer).await?;
    }
    Ok(())
}
