//! A viewer's way to a task's desktop: the hub asks over the link, and the host dials a second connection for it.
//!
//! That connection may reach any replica, so its ticket starts with the id of the replica that has the viewer.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use axum::{
    extract::{FromRequest, Request, WebSocketUpgrade, ws::WebSocket},
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use tieline_core::{
    AccountId, Name, Refusal, TaskId,
    link::{self, ViewQuery},
};
use tieline_store::hub::{Credential, ReplicaId};
use tokio::sync::oneshot;

use super::{reach::MachineLink, registry::Links};

type Ticket = (AccountId, Name, String);

/// The connections that machines have been asked for.
#[derive(Default)]
pub(super) struct AwaitedRelays(Mutex<HashMap<Ticket, oneshot::Sender<WebSocket>>>);

fn ticket_in(headers: &HeaderMap) -> &str {
    headers.get(link::TICKET_HEADER).and_then(|ticket| ticket.to_str().ok()).unwrap_or_default()
}

impl MachineLink {
    /// Returns a connection that carries the messages of the task's viewer.
    pub async fn view(&self, task: TaskId) -> Result<WebSocket, Refusal> {
        let ticket = format!("{}.{:032x}", self.links.replicas.own_id.0, rand::random::<u128>());
        let (sender, socket) = oneshot::channel();
        {
            let mut awaited = self.links.relays.0.lock().expect("no panic under the lock");
            awaited.retain(|_, waiter| !waiter.is_closed());
            awaited.insert((self.account, self.machine.clone(), ticket.clone()), sender);
        }
        self.query(ViewQuery { task, ticket }).await?;
        let socket = tokio::time::timeout(Duration::from_secs(10), socket).await.ok().and_then(Result::ok);
        socket.ok_or_else(|| Refusal::unavailable("the machine did not connect its desktop"))
    }
}

impl Links {
    /// Takes the connection that a machine has dialled for a viewer, and passes it to whichever replica has that
    /// viewer.
    pub async fn accept_relay(&self, machine: &Credential, request: Request) -> Result<Response, Refusal> {
        let headers = request.headers().clone();
        let replica = ticket_in(&headers).split_once('.').and_then(|(id, _)| id.parse().ok()).map(ReplicaId);
        if let Some(replica) = replica.filter(|replica| *replica != self.replicas.own_id && self.store.is_shared()) {
            return self.replicas.pass_relay_on(replica, (machine.account, &machine.name), request).await;
        }
        match WebSocketUpgrade::from_request(request, &()).await {
            Ok(upgrade) => self.hand_to_viewer(machine.account, &machine.name, &headers, upgrade),
            Err(rejection) => Ok(rejection.into_response()),
        }
    }

    pub fn hand_to_viewer(
        &self,
        account: AccountId,
        machine: &Name,
        headers: &HeaderMap,
        upgrade: WebSocketUpgrade,
    ) -> Result<Response, Refusal> {
        let ticket = (account, machine.clone(), ticket_in(headers).to_owned());
        let waiter = self.relays.0.lock().expect("no panic under the lock").remove(&ticket);
        let waiter = waiter.ok_or_else(|| Refusal::not_found("no viewer is waiting on that ticket"))?;
        Ok(upgrade.read_buffer_size(16 << 10).on_upgrade(async move |socket| drop(waiter.send(socket))))
    }
}
