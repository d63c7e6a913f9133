//! One viewer's connection. Frames are binary, and all else is JSON with a `type`.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{
    extract::{
        State, WebSocketUpgrade,
        ws::{CloseFrame, Message, WebSocket},
    },
    response::Response,
};
use futures::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tieline_computer_interface::INPUT_BYTES;
use tieline_core::text;
use tokio::{
    sync::{Mutex, Semaphore, mpsc, watch},
    time::{sleep, timeout},
};

use super::{
    control::{self, ControlMessage},
    frames,
};
use crate::{Computer, server::TokenRole};

const MAX_VIEWERS: usize = 16;
const FRAMES_IN_FLIGHT: usize = 2;
/// How often a list or a job's output is sent while it keeps changing.
const UPDATE_INTERVAL: Duration = Duration::from_millis(100);
const OUTPUT_BYTES: u64 = 64 << 10;
/// The close code after which a page does not try again.
const WRONG_TOKEN: u16 = 4401;
const TRY_LATER: u16 = 1013;

pub struct ViewerSink(Mutex<SplitSink<WebSocket, Message>>);

/// What any viewer may ask for.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ViewerRequest {
    /// The viewer has drawn a frame.
    Ack,
    Follow {
        job: Option<String>,
    },
    Replay {
        call: u64,
    },
    Ping,
    /// Asks for the clipboard's text, which only the owner gets.
    Clipboard,
}

impl ViewerSink {
    pub async fn send(&self, message: Message) -> Result<()> {
        Ok(self.0.lock().await.send(message).await?)
    }

    pub async fn send_json(&self, message: Value) -> Result<()> {
        self.send(message.to_string().into()).await
    }
}

pub async fn upgrade(State(computer): State<Arc<Computer>>, socket: WebSocketUpgrade) -> Response {
    socket.read_buffer_size(4096).max_message_size(INPUT_BYTES).max_frame_size(INPUT_BYTES).on_upgrade(
        async move |mut socket| {
            let hello = timeout(Duration::from_secs(10), socket.recv()).await.ok().flatten().and_then(Result::ok);
            let hello: Value =
                hello.and_then(|message| serde_json::from_slice(&message.into_data()).ok()).unwrap_or_default();
            let (code, reason) = match hello["token"].as_str().and_then(|token| computer.tokens.role(token)) {
                None => (WRONG_TOKEN, "That token is not this computer's."),
                Some(_) if computer.lease.people.borrow().watching >= MAX_VIEWERS => {
                    (TRY_LATER, "Too many people are watching.")
                }
                Some(role) => {
                    computer.lease.people.send_modify(|people| people.watching += 1);
                    let _ = serve(&computer, role, socket).await;
                    return computer.lease.people.send_modify(|people| people.watching -= 1);
                }
            };
            let _ = socket.send(Message::Close(Some(CloseFrame { code, reason: reason.into() }))).await;
        },
    )
}

struct ViewerConnection<'a> {
    computer: &'a Arc<Computer>,
    id: u64,
    role: TokenRole,
    viewer_sink: ViewerSink,
    credit: Semaphore,
    followed: watch::Sender<Option<String>>,
}

async fn serve(computer: &Arc<Computer>, role: TokenRole, socket: WebSocket) -> Result<()> {
    let (sink, stream) = socket.split();
    let id = rand::random();
    let viewer_sink = ViewerSink(Mutex::new(sink));
    let credit = Semaphore::new(FRAMES_IN_FLIGHT);
    let connection = ViewerConnection { computer, id, role, viewer_sink, credit, followed: watch::Sender::default() };
    let (control_messages, control_receiver) = mpsc::channel(64);
    let (notices, notice_receiver) = mpsc::channel(4);
    let (requests, request_receiver) = mpsc::channel(4);
    if role == TokenRole::Owner {
        let runtime = tokio::runtime::Handle::current();
        let driving = control::drive(computer.clone(), id, control_receiver, notices.clone());
        tokio::task::spawn_blocking(move || runtime.block_on(driving));
    } else {
        drop(control_receiver);
    }
    let now = jiff::ZonedDateTime::now();
    let hello = json!({
        "type": "hello",
        "may_drive": role == TokenRole::Owner,
        "now": jiff::Timestamp::now().as_millisecond(),
        "utc_offset": now.offset().seconds(),
    });
    connection.viewer_sink.send_json(hello).await?;
    tokio::select! {
        ended = connection.listen(stream, control_messages, notices, requests) => ended,
        ended = frames::stream(computer, &connection.viewer_sink, &connection.credit) => ended,
        ended = connection.send_notices(notice_receiver) => ended,
        ended = connection.answer(request_receiver) => ended,
        ended = connection.people() => ended,
        ended = connection.windows() => ended,
        ended = connection.activity() => ended,
        ended = connection.jobs() => ended,
        ended = connection.clipboard() => ended,
    }
}

impl ViewerConnection<'_> {
    /// Reads the viewer's messages. It never waits to send, so that a viewer who cannot keep up can still let go of the
    /// keys.
    async fn listen(
        &self,
        mut stream: SplitStream<WebSocket>,
        control_messages: mpsc::Sender<ControlMessage>,
        notices: mpsc::Sender<Value>,
        requests: mpsc::Sender<ViewerRequest>,
    ) -> Result<()> {
        while let Some(message) = stream.next().await {
            let Message::Text(message) = message? else { continue };
            match serde_json::from_str(&message) {
                Ok(ViewerRequest::Ack) => {
                    self.credit.add_permits(usize::from(self.credit.available_permits() < FRAMES_IN_FLIGHT))
                }
                Ok(ViewerRequest::Follow { job }) => drop(self.followed.send_replace(job)),
                Ok(ViewerRequest::Ping) => drop(notices.try_send(json!({ "type": "pong" }))),
                Ok(request) => drop(requests.try_send(request)),
                Err(_) => {
                    let sent = async {
                        control_messages
                            .send(serde_json::from_str(&message)?)
                            .await
                            .ok()
                            .context("This link can only watch.")
                    };
                    if let Err(error) = sent.await {
                        let _ = notices
                            .try_send(json!({ "type": "notice", "text": text::shorten(&error.to_string(), 200) }));
                    }
                }
            }
        }
        Ok(())
    }

    async fn send_notices(&self, mut notices: mpsc::Receiver<Value>) -> Result<()> {
        while let Some(notice) = notices.recv().await {
            self.viewer_sink.send_json(notice).await?;
        }
        Ok(())
    }

    async fn answer(&self, mut requests: mpsc::Receiver<ViewerRequest>) -> Result<()> {
        while let Some(request) = requests.recv().await {
            match request {
                ViewerRequest::Replay { call } => match self.computer.activity.replay(call).await {
                    Some(picture) => self.viewer_sink.send(picture.into()).await?,
                    None => self.viewer_sink.send_json(json!({ "type": "no_picture" })).await?,
                },
                ViewerRequest::Clipboard if self.role == TokenRole::Owner => self.send_clipboard(false).await?,
                _ => {}
            }
        }
        Ok(())
    }

    async fn people(&self) -> Result<()> {
        let mut changes = self.computer.lease.people.subscribe();
        loop {
            let people = changes.borrow_and_update().clone();
            let driver = people.driver.map(|driver| if driver == self.id { "you" } else { "other" });
            let request = people.open_request();
            let message = json!({
                "type": "people",
                "driver": driver,
                "watching": people.watching,
                "ask": request.map(|request| &request.text),
                "ask_id": request.map(|request| &request.id),
            });
            self.viewer_sink.send_json(message).await?;
            changes.changed().await?;
        }
    }

    /// Says whether any window is open, since an empty desktop looks like a screen that does not work.
    async fn windows(&self) -> Result<()> {
        loop {
            let display = self.computer.desktop.display().await?;
            let mut has_windows = !display.windows().unwrap_or_default().is_empty();
            loop {
                self.viewer_sink.send_json(json!({ "type": "windows", "has_windows": has_windows })).await?;
                has_windows = !has_windows;
                if !display.wait_until_has_windows(has_windows).await {
                    break;
                }
            }
        }
    }

    async fn activity(&self) -> Result<()> {
        let mut log = self.computer.activity.0.subscribe();
        let mut sent = 0;
        loop {
            let calls;
            (calls, sent) = log.wait_for(|log| log.version > sent).await.map(|log| {
                (json!(log.entries.iter().filter(|entry| entry.version > sent).collect::<Vec<_>>()), log.version)
            })?;
            self.viewer_sink.send_json(json!({ "type": "activity", "calls": calls })).await?;
            sleep(UPDATE_INTERVAL).await;
        }
    }

    /// Sends the list of jobs, and the output of the job that the viewer follows. A flood of output is skipped to its
    /// end.
    async fn jobs(&self) -> Result<()> {
        let jobs = &self.computer.jobs;
        let mut changes = jobs.watch();
        let mut followed = self.followed.subscribe();
        let mut listed = Value::Null;
        let mut cursor = 0;
        let mut shown = changes.borrow().clone();
        loop {
            let describe = |job: crate::jobs::JobRecord| {
                json!({
                    "id": job.id, "label": job.label, "state": job.state, "exit_code": job.exit_code,
                    "started_at": job.started_at, "finished_at": job.finished_at,
                })
            };
            let mut list = jobs.list().into_iter().map(describe).collect();
            self.computer.secrets.redactor().value(&mut list);
            if list != listed {
                self.viewer_sink.send_json(json!({ "type": "jobs", "jobs": list })).await?;
                listed = list;
            }
            let to_show = changes.borrow().clone();
            if std::mem::replace(&mut shown, to_show) != shown {
                self.viewer_sink.send_json(json!({ "type": "show", "job": shown.1 })).await?;
            }
            let job = followed.borrow().as_ref().and_then(|id| jobs.get(id).ok());
            if let Some((job, total)) =
                job.map(|job| (job.clone(), job.record().output_bytes)).filter(|(_, total)| *total > cursor)
            {
                let mut read = job.read(cursor.max(total.saturating_sub(OUTPUT_BYTES)), OUTPUT_BYTES as usize);
                self.computer.secrets.redactor().value(&mut read["output"]);
                let output = json!({
                    "type": "output",
                    "job": read["job"]["id"],
                    "text": read["output"],
                    "is_first": cursor == 0,
                    "has_gap": read["cursor"] != cursor,
                });
                cursor = read["next_cursor"].as_u64().unwrap_or(total);
                self.viewer_sink.send_json(output).await?;
            }
            tokio::select! {
                biased;
                _ = followed.changed() => cursor = 0,
                _ = changes.changed() => sleep(UPDATE_INTERVAL).await,
            }
        }
    }

    /// Sends what the person copies on the desktop to their own clipboard.
    async fn clipboard(&self) -> Result<()> {
        loop {
            self.computer.desktop.display().await?.wait_for_copy().await;
            if self.computer.lease.people.borrow().driver == Some(self.id) {
                self.send_clipboard(true).await?;
            }
        }
    }

    async fn send_clipboard(&self, is_copied: bool) -> Result<()> {
        let read = async { self.computer.desktop.display().await?.read_clipboard().await };
        let mut message = match read.await {
            Ok(text) => json!({ "type": "clipboard", "text": text, "is_copied": is_copied }),
            Err(error) => json!({ "type": "notice", "text": error.to_string() }),
        };
        self.computer.secrets.redactor().value(&mut message["text"]);
        self.viewer_sink.send_json(message).await
    }
}
