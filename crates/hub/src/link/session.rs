//! Serves one machine's link, from its greeting to its end.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    extract::{
        WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    response::Response,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use jiff::Timestamp;
use serde_json::Value;
use tieline_core::{
    Attachment, Event, REQUEST_LOG_TARGET, Receipt, Refusal, TaskId, limits,
    link::{self, HostCapability, HostMessage, HubCapability, HubMessage, HubSnapshot, MachineProfile},
};
use tieline_store::hub::{Credential, LinkId, LinkValidity, UnconfirmedSend};
use tokio::sync::{mpsc, oneshot};

use super::registry::{self, LinkCommand, Links, LocalLink};
use crate::{rate_limits::MemberLimits, results::json_size};

/// How many sends are read from the outbox at once.
const OUTBOX_PAGE: i64 = 32;
/// How often a quiet machine is recorded as seen, in case the hub is killed before the link ends.
const SEEN_INTERVAL_SECONDS: i64 = 5 * 60;

/// A multiple of three, so that each part of a file in base64 can be decoded by itself.
const FILE_PART_BYTES: usize = 3 << 16;

type PendingQueries = Mutex<HashMap<u64, oneshot::Sender<Result<Value, Refusal>>>>;

/// Why a link ended.
enum LinkEnd {
    Closed,
    /// The host is told this reason, and its owner has to act on it.
    Rejected(String),
    Store(tieline_store::Error),
}

impl From<tieline_store::Error> for LinkEnd {
    fn from(error: tieline_store::Error) -> Self {
        Self::Store(error)
    }
}

/// Takes a machine's WebSocket, and serves its link until that ends.
pub(crate) fn serve(links: Arc<Links>, machine: Credential, upgrade: WebSocketUpgrade) -> Response {
    let upgrade =
        upgrade.max_message_size(link::MESSAGE_BYTES).max_frame_size(link::MESSAGE_BYTES).read_buffer_size(8192);
    let id = LinkId { replica: links.replicas.own_id, dialled: Timestamp::now().as_microsecond() };
    upgrade.on_upgrade(async move |socket| {
        let (mut sink, mut stream) = socket.split();
        let queries = PendingQueries::default();
        let last_heard = Timestamp::now().into();
        let seen_offset = rand::random_range(0..SEEN_INTERVAL_SECONDS);
        let session = LinkSession { links: &links, machine: &machine, id, queries, last_heard, seen_offset };
        match links.stopping.run_until_cancelled(Box::pin(session.run(&mut sink, &mut stream))).await {
            Some(Err(LinkEnd::Rejected(reason))) => drop(write(&mut sink, &HubMessage::Rejected { reason }).await),
            Some(Err(LinkEnd::Store(error))) => tracing::warn!("dropped the link to {}: {error}", machine.name),
            Some(Ok(()) | Err(LinkEnd::Closed)) | None => {}
        }
        drop((sink, stream));
        links.stopping.run_until_cancelled(session.record_end()).await;
    })
}

struct LinkSession<'a> {
    links: &'a Links,
    machine: &'a Credential,
    id: LinkId,
    queries: PendingQueries,
    /// When the machine last said anything.
    last_heard: Mutex<Timestamp>,
    /// Seconds by which this link's turns to be recorded as seen are shifted, so that all links do not write at once.
    seen_offset: i64,
}

impl LinkSession<'_> {
    async fn run(
        &self,
        sink: &mut SplitSink<WebSocket, Message>,
        stream: &mut SplitStream<WebSocket>,
    ) -> Result<(), LinkEnd> {
        let store = &self.links.store;
        let Credential { account, name, .. } = self.machine;
        let (profile, host_capabilities) = self.read_hello(stream).await?;
        let permit = self.links.setup_permits.acquire().await;
        let (link, commands) = self.links.open(*account, name, self.id).ok_or(LinkEnd::Closed)?;
        let linked = async {
            if store.is_shared() && !store.open_link(*account, name, self.id).await? {
                return Err(LinkEnd::Closed);
            }
            let known = store.see_machine(*account, name, &profile, Timestamp::now()).await?;
            let last_task = store.last_task(*account, name).await?;
            let heartbeat = self.links.settings.heartbeat;
            let cursor = known.last_event;
            let cursor_at = known.last_event_at;
            drop(permit);
            let retention = Some(self.links.settings.retention);
            write(
                sink,
                &HubMessage::Welcome {
                    machine: name.clone(),
                    cursor,
                    cursor_at,
                    last_task,
                    heartbeat,
                    retention,
                    capabilities: HubCapability::ALL.into(),
                },
            )
            .await?;
            // Reading and writing run side by side, so neither end can block the other with a full socket.
            tokio::select! {
                ended = self.send_down(sink, &host_capabilities, commands) => ended,
                ended = self.receive_up(stream, &link, cursor) => ended,
            }
        };
        let ended = linked.await;
        self.links.close(*account, name, self.id);
        store.wake_waiters(*account);
        ended
    }

    /// Records that the link has ended. Until that is stored, other replicas take the machine to be online.
    async fn record_end(&self) {
        let store = &self.links.store;
        let Credential { account, name, .. } = self.machine;
        let last_heard = *self.last_heard.lock().expect("no panic under the lock");
        loop {
            let permit = self.links.setup_permits.acquire().await;
            let _ = store.heard_from(*account, name, last_heard).await;
            if !store.is_shared() || store.close_link(*account, name, self.id).await.is_ok() {
                return;
            }
            drop(permit);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Ends the link if another replica has taken a later link from the machine, or has revoked its token.
    async fn check_still_valid(&self) -> Result<(), LinkEnd> {
        if !self.links.store.is_shared() {
            return Ok(());
        }
        match self.links.store.link_validity(self.machine, self.id).await? {
            LinkValidity::Good => Ok(()),
            LinkValidity::Replaced => Err(LinkEnd::Rejected(registry::REPLACED.into())),
            LinkValidity::Ending(reason) => Err(LinkEnd::Rejected(reason)),
            LinkValidity::Lapsed => Err(LinkEnd::Closed),
        }
    }

    /// Writes to the machine: the sends in its outbox, queries, and pings.
    async fn send_down(
        &self,
        sink: &mut SplitSink<WebSocket, Message>,
        capabilities: &[HostCapability],
        mut commands: mpsc::UnboundedReceiver<LinkCommand>,
    ) -> Result<(), LinkEnd> {
        let store = &self.links.store;
        let Credential { account, name, .. } = self.machine;
        let refusal_without = |required: Option<HostCapability>| {
            required.filter(|required| !capabilities.contains(required)).map(|missing| missing.refusal(name))
        };
        let mut outbox = store.watch_outbox(*account, name);
        let mut heartbeat = tokio::time::interval(self.links.settings.heartbeat);
        let mut last_sent = 0;
        let mut is_behind = true;
        let mut query_ids = 0..;
        loop {
            while is_behind {
                self.check_still_valid().await?;
                let page = store.outbox(*account, name, last_sent, OUTBOX_PAGE).await?;
                if page.iter().any(|send| send.is_held) {
                    // A held send could be taken back until now, so the page is read again.
                    store.release(*account, name).await?;
                    continue;
                }
                is_behind = page.len() as i64 == OUTBOX_PAGE;
                for UnconfirmedSend { seq, id, order, from, .. } in page {
                    if let Some(refusal) = refusal_without(order.required_capability()) {
                        let mut tx = store.begin_send(self.machine, Timestamp::now()).await?;
                        tx.settle(name, &Receipt::refused(id, refusal)).await?;
                        tx.commit().await?;
                    } else {
                        let request_id = &from.request_id;
                        tracing::info!(target: REQUEST_LOG_TARGET, request_id, send = %id, machine = %name, "sent");
                        for file in order.files() {
                            self.send_file(sink, &file.id).await?;
                        }
                        write(sink, &HubMessage::Send { id, order, from }).await?;
                    }
                    last_sent = seq;
                }
            }
            tokio::select! {
                () = outbox.changed() => is_behind = true,
                _ = heartbeat.tick() =>
                    sink.send(Message::Ping(Default::default())).await.map_err(|_| LinkEnd::Closed)?,
                command = commands.recv() => match command.ok_or(LinkEnd::Closed)? {
                    LinkCommand::HangUp(None) => return Err(LinkEnd::Closed),
                    LinkCommand::HangUp(Some(reason)) => return Err(LinkEnd::Rejected(reason.into())),
                    LinkCommand::Tell(message) => write(sink, &message).await?,
                    LinkCommand::Query(query, result) => {
                        if let Some(refusal) = refusal_without(query.required_capability()) {
                            let _ = result.send(Err(refusal));
                            continue;
                        }
                        let id = query_ids.next().expect("the range has no end");
                        self.queries.lock().expect("no panic under the lock").insert(id, result);
                        write(sink, &HubMessage::Query { id, query }).await?;
                    }
                },
            }
        }
    }

    /// Writes a file in parts. If the hub no longer has the file, the machine refuses the send that names it.
    async fn send_file(&self, sink: &mut SplitSink<WebSocket, Message>, id: &str) -> Result<(), LinkEnd> {
        let Some((_, data)) = self.links.store.attachment(self.machine.account, id).await? else { return Ok(()) };
        for (index, part) in data.as_bytes().chunks(FILE_PART_BYTES / 3 * 4).enumerate() {
            let offset = (index * FILE_PART_BYTES) as u64;
            write(sink, &HubMessage::FilePart { id: id.into(), offset, data: String::from_utf8_lossy(part).into() })
                .await?;
            // The machine's answers to these are all that the hub hears of it meanwhile.
            sink.send(Message::Ping(Default::default())).await.map_err(|_| LinkEnd::Closed)?;
        }
        Ok(())
    }

    /// Reads from the machine, and stores the events and attachments that it sends.
    async fn receive_up(
        &self,
        stream: &mut SplitStream<WebSocket>,
        link: &LocalLink,
        mut cursor: i64,
    ) -> Result<(), LinkEnd> {
        let store = &self.links.store;
        let Credential { account, name, .. } = self.machine;
        loop {
            let message = self.read(stream).await?;
            let member = self.links.rate_limits.pace_upload(*account).await?;
            match message {
                HostMessage::Events { mut events } => {
                    for event in &mut events {
                        event.mask(&self.links.settings.masker);
                    }
                    self.enforce_event_quota(member.as_deref(), &[]).await?;
                    store.mirror(*account, name, cursor, &events, Timestamp::now()).await?;
                    self.enforce_event_quota(member.as_deref(), &events).await?;
                    cursor = events.iter().map(|event| event.id).fold(cursor, i64::max);
                    self.links.metrics.events.inc_by(events.len() as u64);
                }
                HostMessage::Attachment { media_type, data } => {
                    // The hub names an attachment by its own bytes, so no machine can replace what another attached.
                    if let Some(bytes) =
                        STANDARD.decode(&data).ok().filter(|bytes| bytes.len() <= 2 * limits::ATTACHMENT_BYTES)
                    {
                        store
                            .add_attachment(
                                *account,
                                &Attachment::id_of(&bytes),
                                (&media_type, &data),
                                Timestamp::now(),
                            )
                            .await?;
                    }
                }
                HostMessage::Result { id, result } => {
                    if let Some(waiter) = self.queries.lock().expect("no panic under the lock").remove(&id) {
                        let _ = waiter.send(result);
                    }
                }
                HostMessage::Trouble { message } => {
                    if store.is_shared() && message != link.trouble() {
                        store.set_trouble(*account, name, self.id, message.as_deref()).await?;
                    }
                    link.set_trouble(message);
                    store.wake_waiters(*account);
                }
                HostMessage::Profile { profile } => {
                    store.see_machine(*account, name, &profile, Timestamp::now()).await?;
                    store.wake_waiters(*account);
                }
                HostMessage::Restored { open } => {
                    link.command(LinkCommand::Tell(HubMessage::Known(self.snapshot(&open).await?)))
                }
                HostMessage::Hello { .. } | HostMessage::Unknown => {}
            }
        }
    }

    /// Holds a member's account to its quota for events, now that the events in `added` have been stored.
    async fn enforce_event_quota(&self, member: Option<&MemberLimits>, added: &[Event]) -> Result<(), LinkEnd> {
        let Some(member) = member.filter(|member| member.is_due_for_trimming(json_size(&added))) else { return Ok(()) };
        if !self.links.store.trim_events(self.machine.account, member.event_bytes()).await? {
            return Err(LinkEnd::Rejected(
                "its account's tasks alone fill its quota for events; ask the hub's operator for more".into(),
            ));
        }
        member.note_trimmed();
        Ok(())
    }

    /// Returns what the hub knows of a machine's work, for a host whose store was restored.
    async fn snapshot(&self, open: &[TaskId]) -> Result<HubSnapshot, LinkEnd> {
        let store = &self.links.store;
        let Credential { account, name, .. } = self.machine;
        let tasks = store.tasks(*account, Some(name), i64::MAX, i64::MAX).await?.into_iter().map(|task| task.value);
        let questions = store.open_questions(*account, Some(name), None, 0, i64::MAX).await?;
        Ok(HubSnapshot {
            tasks: tasks.filter(|task| task.state.is_open() || open.contains(&task.id)).collect(),
            questions: questions.into_iter().map(|question| question.value).collect(),
            waiting: store.untaken_requests(*account, name).await?,
        })
    }

    async fn read_hello(
        &self,
        stream: &mut SplitStream<WebSocket>,
    ) -> Result<(MachineProfile, Vec<HostCapability>), LinkEnd> {
        match self.read(stream).await? {
            HostMessage::Hello { version: link::VERSION, profile, capabilities } => Ok((profile, capabilities)),
            HostMessage::Hello { version, .. } => Err(LinkEnd::Rejected(format!(
                "this hub speaks version {} of the link and the host version {version}; upgrade tieline on the {}",
                link::VERSION,
                if version > link::VERSION { "hub" } else { "machine" }
            ))),
            _ => Err(LinkEnd::Rejected("the hub cannot read this host's greeting; upgrade the hub".into())),
        }
    }

    async fn read(&self, stream: &mut SplitStream<WebSocket>) -> Result<HostMessage, LinkEnd> {
        loop {
            let Ok(Some(Ok(message))) =
                tokio::time::timeout(link::silence(self.links.settings.heartbeat), stream.next()).await
            else {
                return Err(LinkEnd::Closed);
            };
            let now = Timestamp::now();
            let before = std::mem::replace(&mut *self.last_heard.lock().expect("no panic under the lock"), now);
            if [before, now]
                .map(|time| (time.as_second() + self.seen_offset) / SEEN_INTERVAL_SECONDS)
                .is_sorted_by(|a, b| a < b)
            {
                self.links.store.heard_from(self.machine.account, &self.machine.name, now).await?;
            }
            match message {
                Message::Text(text) => {
                    return Ok(serde_json::from_str(&text).unwrap_or_else(|error| {
                        tracing::warn!("{} sent a message that this version cannot read: {error}", self.machine.name);
                        HostMessage::Unknown
                    }));
                }
                Message::Close(_) => return Err(LinkEnd::Closed),
                _ => {}
            }
        }
    }
}

async fn write(sink: &mut SplitSink<WebSocket, Message>, message: &HubMessage) -> Result<(), LinkEnd> {
    sink.send(Message::text(serde_json::to_string(message).expect("messages are plain data")))
        .await
        .map_err(|_| LinkEnd::Closed)
}
