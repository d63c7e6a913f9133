//! The hub's end of the link: sends go down from the outbox, and events come up into the mirror.

mod registry;

use std::{collections::HashMap, sync::Mutex};

use axum::{
    Extension,
    extract::{
        State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    response::Response,
};
use futures::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use jiff::Timestamp;
use serde_json::Value;
use tieline_core::{
    Refusal, Scope,
    link::{self, Down, Profile, Up},
};
use tieline_store::hub::Credential;
use tokio::sync::{mpsc, oneshot};

use self::registry::Command;
pub(crate) use self::registry::{Link, Links};
use crate::{Hub, auth, http::Failure};

/// How many sends are read from the outbox at once.
const PAGE: i64 = 32;

type Queries = Mutex<HashMap<u64, oneshot::Sender<Result<Value, Refusal>>>>;

/// Why a link ended.
enum End {
    Closed,
    /// The host is told this, and its owner has to act.
    Rejected(String),
    Store(tieline_store::Error),
}

impl From<tieline_store::Error> for End {
    fn from(error: tieline_store::Error) -> Self {
        Self::Store(error)
    }
}

pub(crate) async fn upgrade(
    State(hub): State<Hub>,
    Extension(machine): Extension<Credential>,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Failure> {
    auth::require(&machine, Scope::Machine)?;
    let upgrade =
        upgrade.max_message_size(link::MESSAGE_BYTES).max_frame_size(link::MESSAGE_BYTES).read_buffer_size(8192);
    Ok(upgrade.on_upgrade(async move |socket| {
        let (mut sink, mut stream) = socket.split();
        let session = Session { hub: &hub, machine: &machine, queries: Queries::default() };
        match hub.stopping.run_until_cancelled(session.run(&mut sink, &mut stream)).await {
            Some(Err(End::Rejected(reason))) => drop(write(&mut sink, &Down::Rejected { reason }).await),
            Some(Err(End::Store(error))) => tracing::warn!("dropped the link to {}: {error}", machine.name),
            Some(Ok(()) | Err(End::Closed)) | None => {}
        }
    }))
}

struct Session<'a> {
    hub: &'a Hub,
    machine: &'a Credential,
    queries: Queries,
}

impl Session<'_> {
    async fn run(
        &self,
        sink: &mut SplitSink<WebSocket, Message>,
        stream: &mut SplitStream<WebSocket>,
    ) -> Result<(), End> {
        let (store, Credential { account, name, .. }) = (&self.hub.store, self.machine);
        let profile = hello(stream).await?;
        let cursor = store.see_machine(*account, name, &profile, Timestamp::now()).await?.last_event;
        let welcome =
            Down::Welcome { machine: name.clone(), cursor, last_task: store.last_task(*account, name).await? };

        let (link, commands) = self.hub.links.open(*account, name);
        // Reading and writing run side by side, so neither end can block the other with a full socket.
        let ended = tokio::select! {
            ended = self.send_down(sink, welcome, commands) => ended,
            ended = self.take_up(stream, &link) => ended,
        };
        self.hub.links.close(*account, name, &link);
        store.nudge(*account);
        store.see_machine(*account, name, &profile, Timestamp::now()).await?;
        ended
    }

    async fn send_down(
        &self,
        sink: &mut SplitSink<WebSocket, Message>,
        welcome: Down,
        mut commands: mpsc::UnboundedReceiver<Command>,
    ) -> Result<(), End> {
        let (store, Credential { account, name, .. }) = (&self.hub.store, self.machine);
        write(sink, &welcome).await?;
        let mut outbox = store.watch_outbox(*account, name);
        let mut heartbeat = tokio::time::interval(link::HEARTBEAT);
        let (mut sent, mut behind, mut query_ids) = (0, true, 0..);
        loop {
            while behind {
                let page = store.outbox(*account, name, sent, PAGE).await?;
                behind = page.len() as i64 == PAGE;
                for (seq, id, order) in page {
                    write(sink, &Down::Send { id, order }).await?;
                    sent = seq;
                }
            }
            tokio::select! {
                () = outbox.changed() => behind = true,
                _ = heartbeat.tick() => sink.send(Message::Ping(Default::default())).await.map_err(|_| End::Closed)?,
                command = commands.recv() => match command.ok_or(End::Closed)? {
                    Command::HangUp(reason) => return Err(End::Rejected(reason.into())),
                    Command::Query(query, result) => {
                        let id = query_ids.next().expect("the range has no end");
                        self.queries.lock().expect("no panic under the lock").insert(id, result);
                        write(sink, &Down::Query { id, query }).await?;
                    }
                },
            }
        }
    }

    async fn take_up(&self, stream: &mut SplitStream<WebSocket>, link: &Link) -> Result<(), End> {
        let (store, Credential { account, name, .. }) = (&self.hub.store, self.machine);
        loop {
            match read(stream).await? {
                Up::Events { mut events } => {
                    events.iter_mut().for_each(|event| event.mask(&self.hub.settings.masker));
                    store.mirror(*account, name, &events, Timestamp::now()).await?;
                }
                Up::Result { id, result } => {
                    if let Some(asker) = self.queries.lock().expect("no panic under the lock").remove(&id) {
                        let _ = asker.send(result);
                    }
                }
                Up::Trouble { message } => {
                    link.set_trouble(message);
                    store.nudge(*account);
                }
                Up::Hello { .. } | Up::Unknown => {}
            }
        }
    }
}

async fn hello(stream: &mut SplitStream<WebSocket>) -> Result<Profile, End> {
    match read(stream).await? {
        Up::Hello { version: link::VERSION, profile } => Ok(profile),
        _ => Err(End::Rejected(format!(
            "this hub speaks version {} of the link and the host does not; upgrade the older of the two",
            link::VERSION
        ))),
    }
}

async fn read(stream: &mut SplitStream<WebSocket>) -> Result<Up, End> {
    loop {
        match tokio::time::timeout(link::SILENCE, stream.next()).await {
            Ok(Some(Ok(Message::Text(text)))) => {
                let unreadable = |_| End::Rejected("the hub cannot read this host's messages; upgrade the hub".into());
                return serde_json::from_str(&text).map_err(unreadable);
            }
            Ok(Some(Ok(Message::Close(_)) | Err(_)) | None) | Err(_) => return Err(End::Closed),
            Ok(Some(Ok(_))) => {}
        }
    }
}

async fn write(sink: &mut SplitSink<WebSocket, Message>, message: &Down) -> Result<(), End> {
    sink.send(Message::text(serde_json::to_string(message).expect("messages are plain data")))
        .await
        .map_err(|_| End::Closed)
}
