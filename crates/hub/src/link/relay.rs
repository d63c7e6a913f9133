//! A viewer's way to a task's desktop: the hub asks over the link, and the host dials a second connection for it.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use axum::{
    Extension,
    extract::{State, WebSocketUpgrade, ws::WebSocket},
    http::HeaderMap,
    response::Response,
};
use tieline_core::{
    Refusal, Scope, TaskId,
    link::{self, Query},
};
use tieline_store::hub::Credential;
use tokio::sync::oneshot;

use super::Link;
use crate::{Hub, auth, http::Failure};

/// The connections that a machine has been asked for, by ticket.
#[derive(Default)]
pub(super) struct Awaited(Mutex<HashMap<String, oneshot::Sender<WebSocket>>>);

impl Link {
    /// A connection that carries the messages of the task's viewer.
    pub async fn view(&self, task: TaskId) -> Result<WebSocket, Refusal> {
        let (ticket, (sender, socket)) = (hex::encode(rand::random::<[u8; 16]>()), oneshot::channel());
        {
            let mut awaited = self.relays.0.lock().expect("no panic under the lock");
            awaited.retain(|_, waiter| !waiter.is_closed());
            awaited.insert(ticket.clone(), sender);
        }
        self.query::<()>(Query::View { task, ticket }).await?;
        let socket = tokio::time::timeout(Duration::from_secs(10), socket).await.ok().and_then(Result::ok);
        socket.ok_or_else(|| Refusal::unavailable("the machine did not connect its desktop"))
    }
}

pub(crate) async fn accept(
    State(hub): State<Hub>,
    Extension(machine): Extension<Credential>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Failure> {
    auth::require(&machine, Scope::Machine)?;
    let ticket = headers.get(link::TICKET_HEADER).and_then(|ticket| ticket.to_str().ok()).unwrap_or_default();
    let link = hub.links.get(machine.account, &machine.name);
    let waiter = link.and_then(|link| link.relays.0.lock().expect("no panic under the lock").remove(ticket));
    let waiter = waiter.ok_or_else(|| Refusal::not_found("no viewer is waiting on that ticket"))?;
    Ok(upgrade.read_buffer_size(16 << 10).on_upgrade(async move |socket| drop(waiter.send(socket))))
}
