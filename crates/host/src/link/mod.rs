//! The host's end of the link: dials the hub, takes sends, and uploads the host store's events.

mod queries;

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use serde_json::Value;
use tieline_core::{
    Event, Name, Reader, Refusal, Retention,
    link::{self, AnyQuery, HostCapability, HostMessage, HubCapability, HubMessage},
};
use tieline_store::host::Counter;
use tokio::{
    net::TcpStream,
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
};
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream,
    tungstenite::{self, Message, protocol::WebSocketConfig},
};

use crate::{
    attachments, dispatch::LinkInput, host::Host, hub_address::HubAddress, incoming::IncomingSend, restored, retention,
    sent_files, tasks,
};

const DIAL_TIMEOUT: Duration = Duration::from_secs(15);
const EVENTS_PER_MESSAGE: i64 = 32;
const EVENTS_MESSAGE_BYTES: usize = link::MESSAGE_BYTES / 8;
const QUERIES_AT_ONCE: usize = 64;
const WATCHERS_AT_ONCE: usize = 1000;
/// Timers stand still while a machine sleeps, so the wall clock is looked at this often.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(5);

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

/// The hub has rejected this machine. Dialling again will not help, so the owner has to act.
#[derive(Debug)]
pub struct RejectedByHub(String);

impl std::fmt::Display for RejectedByHub {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the hub turned this machine away: {}", self.0)
    }
}

/// Keeps the link up, dialling again whenever it drops. Returns only when the hub rejects this machine.
pub(crate) async fn stay_linked(
    host: &Host,
    hub: &HubAddress,
    inputs: mpsc::UnboundedSender<LinkInput>,
    trouble: watch::Receiver<Option<String>>,
    linked: oneshot::Sender<Name>,
) -> Result<()> {
    let backoff =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(50)).with_max_delay(Duration::from_secs(5));
    let backoff = backoff.with_jitter().without_max_times();
    let mut pauses = backoff.build();
    let mut linked = Some(linked);
    let mut last_problem = String::new();
    let mut last_cleanup = None;
    loop {
        let error = match dial(host, hub, &inputs).await {
            Err(error) if error.is::<RejectedByHub>() => error,
            Err(error) => {
                if linked.is_some() {
                    inputs.send(LinkInput::CarryOn)?;
                }
                error
            }
            Ok(OpenLink { socket, machine, cursor, silence, retention, capabilities }) => {
                match linked.take() {
                    Some(linked) => drop(linked.send(machine)),
                    None => tracing::info!("linked to the hub again"),
                }
                let since = tokio::time::Instant::now();
                let (mut sink, mut stream) = socket.split();
                let (queries, query_receiver) = mpsc::unbounded_channel();
                let Err(error) = tokio::select! {
                    ended = write_to_hub(
                        host, (hub, silence), &capabilities, &mut sink, cursor, trouble.clone(), query_receiver,
                    ) => ended,
                    ended = read_from_hub(host, &mut stream, silence, &inputs, queries) => ended,
                    ended = retention::sweep_daily(host, retention, cursor, &mut last_cleanup) => ended,
                };
                // A link that drops at once, as from a hub with a full disk, keeps backing off.
                if since.elapsed() > Duration::from_secs(1) {
                    pauses = backoff.build();
                    last_problem.clear();
                }
                error
            }
        };
        if error.is::<RejectedByHub>() {
            return Err(error);
        }
        let problem = format!("{error:#}");
        if problem != last_problem {
            tracing::warn!("no link to the hub at {}, and trying again: {problem}", hub.url);
            last_problem = problem;
        }
        tokio::time::sleep(pauses.next().expect("there is no limit on tries")).await;
    }
}

struct OpenLink {
    socket: Socket,
    machine: Name,
    cursor: i64,
    silence: Duration,
    retention: Option<Retention>,
    capabilities: Vec<HubCapability>,
}

async fn dial(host: &Host, hub: &HubAddress, inputs: &mpsc::UnboundedSender<LinkInput>) -> Result<OpenLink> {
    let request = hub.request(link::PATH)?;
    let config = WebSocketConfig::default().read_buffer_size(8192);
    let dialling = tokio_tungstenite::connect_async_with_config(request, Some(config), true);
    let mut socket = match tokio::time::timeout(DIAL_TIMEOUT, dialling).await.context("it did not answer")? {
        Ok((socket, _)) => socket,
        Err(tungstenite::Error::Http(response)) if matches!(response.status().as_u16(), 401 | 403) => {
            let body: Value =
                serde_json::from_slice(response.body().as_deref().unwrap_or_default()).unwrap_or_default();
            bail!(RejectedByHub(body["error"].as_str().unwrap_or("its token is not a live machine token").into()));
        }
        Err(error) => bail!("{error}"),
    };

    // A policy that cannot be read is reported with each send that needs it.
    let profile = tasks::profile(host, &host.policy().unwrap_or_default());
    socket
        .send(encode(&HostMessage::Hello { version: link::VERSION, profile, capabilities: HostCapability::ALL.into() }))
        .await?;
    let HubMessage::Welcome { machine, cursor, cursor_at, last_task, heartbeat, retention, capabilities } =
        read(&mut socket, DIAL_TIMEOUT).await?
    else {
        bail!("it sent no welcome")
    };
    let silence = link::silence(heartbeat);

    // A host store that was lost or replaced must not reuse numbers that the hub already has.
    let mut tx = host.store.begin().await?;
    tx.skip_past(Counter::Event, cursor).await?;
    tx.skip_past(Counter::Task, last_task).await?;
    tx.commit().await?;
    if !restored::has_event(host, cursor, cursor_at).await? {
        tracing::warn!("the hub knows of work that the machine's database does not, as after a restored backup");
        socket.send(encode(&HostMessage::Restored { open: host.open_tasks().await? })).await?;
        let mut early = Vec::new();
        let (done, reconciled) = oneshot::channel();
        let known = loop {
            match read(&mut socket, silence).await? {
                HubMessage::Known(known) => break known,
                HubMessage::FilePart { id, offset, data } => store_file_part(host, &id, offset, &data),
                HubMessage::Send { id, order, from } => {
                    early.push(LinkInput::Send(IncomingSend { id, order, from }.into()))
                }
                _ => {}
            }
        };
        inputs.send(LinkInput::Restored(known, done))?;
        for input in early {
            inputs.send(input)?;
        }
        reconciled.await?;
    }
    if cursor < retention::last_removed_event(host).await? {
        retention::announce_ended_tasks(host).await?;
    }
    inputs.send(LinkInput::CarryOn)?;
    Ok(OpenLink { socket, machine, cursor, silence, retention, capabilities })
}

async fn write_to_hub(
    host: &Host,
    (hub, silence): (&HubAddress, Duration),
    capabilities: &[HubCapability],
    sink: &mut SplitSink<Socket, Message>,
    mut cursor: i64,
    mut trouble: watch::Receiver<Option<String>>,
    mut query_receiver: mpsc::UnboundedReceiver<(u64, AnyQuery)>,
) -> Result<std::convert::Infallible> {
    let mut changes = host.store.watch_events()?;
    let mut settings = host.store.watch_settings()?;
    let mut answering = JoinSet::new();
    // These mostly wait, so they are counted apart and keep no other query from being answered.
    let mut watching = JoinSet::new();
    let mut live_answers = Vec::new();
    trouble.mark_changed();
    let mut behind = true;
    let takes_hints = capabilities.contains(&HubCapability::Hints);
    let for_hub = move |refusal: Refusal| if takes_hints { refusal } else { refusal.worded_for(Reader::Person) };
    loop {
        while behind {
            let mut events = host.store.events_after(cursor, EVENTS_PER_MESSAGE).await?;
            // The host store can hold an event from before there was a limit, which would keep the link down for good.
            for event in &mut events {
                event.shorten();
                if let Some(receipt) = &mut event.receipt {
                    receipt.refusal = receipt.refusal.take().map(for_hub);
                }
            }
            behind = events.len() as i64 == EVENTS_PER_MESSAGE;
            if let Some(last) = events.last() {
                cursor = last.id;
                for attached in events.iter().filter_map(Event::attachment) {
                    if let Some(data) = attachments::read_base64(host, &attached.id).await {
                        sink.send(encode(&HostMessage::Attachment { media_type: attached.media_type.clone(), data }))
                            .await?;
                    }
                }
                for message in encode_events(&events) {
                    sink.send(message).await?;
                }
            }
        }
        for answer in live_answers.drain(..) {
            sink.send(answer).await?;
        }
        tokio::select! {
            () = changes.changed() => behind = true,
            () = settings.changed() => if let Ok(policy) = host.policy() {
                sink.send(encode(&HostMessage::Profile { profile: tasks::profile(host, &policy) })).await?;
            },
            Ok(()) = trouble.changed() => {
                let message = trouble.borrow_and_update().clone();
                sink.send(encode(&HostMessage::Trouble { message })).await?;
            }
            Some((id, query)) = query_receiver.recv(), if answering.len() < QUERIES_AT_ONCE => {
                let host = host.clone();
                let hub = hub.clone();
                let is_watcher = matches!(query, AnyQuery::Live(_)) && watching.len() < WATCHERS_AT_ONCE;
                let running = if is_watcher { &mut watching } else { &mut answering };
                running.spawn(async move {
                    let result = queries::answer(&host, &hub, silence, query).await;
                    HostMessage::Result { id, result: result.map_err(for_hub) }
                });
            }
            Some(result) = watching.join_next() => {
                // The events that came before the live output go first.
                behind = true;
                live_answers.push(encode(&result?));
            }
            Some(result) = answering.join_next() => sink.send(encode(&result?)).await?,
        }
    }
}

async fn read_from_hub(
    host: &Host,
    stream: &mut SplitStream<Socket>,
    silence: Duration,
    inputs: &mpsc::UnboundedSender<LinkInput>,
    queries: mpsc::UnboundedSender<(u64, AnyQuery)>,
) -> Result<std::convert::Infallible> {
    loop {
        match read(stream, silence).await? {
            HubMessage::Send { id, order, from } => {
                inputs.send(LinkInput::Send(IncomingSend { id, order, from }.into()))?
            }
            HubMessage::FilePart { id, offset, data } => store_file_part(host, &id, offset, &data),
            HubMessage::Query { id, query } => queries.send((id, query))?,
            _ => {}
        }
    }
}

/// A part that cannot be stored gets its send refused, and the link goes on.
fn store_file_part(host: &Host, id: &str, offset: u64, data: &str) {
    if let Err(error) = sent_files::store_part(&host.layout, id, offset, data) {
        tracing::warn!("a part of a file from the hub was not stored: {error:#}");
    }
}

async fn read(
    stream: &mut (impl futures::Stream<Item = tungstenite::Result<Message>> + Unpin),
    silence: Duration,
) -> Result<HubMessage> {
    let mut heard = SystemTime::now();
    loop {
        let Ok(next) = tokio::time::timeout(CLOCK_CHECK_INTERVAL.min(silence), stream.next()).await else {
            ensure!(heard.elapsed().is_ok_and(|quiet| quiet < silence), "it went silent");
            continue;
        };
        heard = SystemTime::now();
        match next {
            Some(Ok(Message::Text(text))) => {
                return match serde_json::from_str(&text) {
                    Ok(HubMessage::Rejected { reason }) => Err(anyhow!(RejectedByHub(reason))),
                    Ok(message) => Ok(message),
                    Err(error) => {
                        tracing::warn!("the hub sent a message that this version cannot read: {error}");
                        Ok(HubMessage::Unknown)
                    }
                };
            }
            Some(Ok(Message::Close(_)) | Err(_)) | None => bail!("the connection closed"),
            Some(Ok(_)) => {}
        }
    }
}

/// Encodes the events as one message if that fits on the link, and otherwise as one message for each event.
fn encode_events(events: &[Event]) -> Vec<Message> {
    let encode_batch = |batch: &[Event]| encode(&HostMessage::Events { events: batch.to_vec() });
    match encode_batch(events) {
        whole if whole.len() <= EVENTS_MESSAGE_BYTES => vec![whole],
        _ => events.chunks(1).map(encode_batch).collect(),
    }
}

fn encode(message: &HostMessage) -> Message {
    Message::text(serde_json::to_string(message).expect("messages are plain data"))
}
