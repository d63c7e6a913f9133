//! The DevTools protocol over a pipe: JSON messages, each ended by a NUL. No port is ever opened.

use std::{
    collections::HashMap,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::{Result, anyhow};
use regex::bytes::Regex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    sync::{mpsc, oneshot},
};

const MAX_MESSAGE_BYTES: u64 = 64 << 20;
/// The browser's own session.
pub const BROWSER_SESSION: &str = "";

/// Matches an escaped surrogate. JavaScript's strings can hold half of a surrogate pair, and Rust's cannot.
static SURROGATE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i-u)\\ud[89a-f][0-9a-f]{2}").expect("a valid pattern"));
static ID: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"^\{"id":([0-9]+)"#).expect("a valid pattern"));

/// Each call that has no answer yet, with its session. The map is `None` once the pipe has closed.
type PendingCalls = Option<HashMap<u64, (String, oneshot::Sender<Result<Value>>)>>;

pub struct CdpClient {
    outgoing: mpsc::UnboundedSender<Vec<u8>>,
    pending: Mutex<PendingCalls>,
    count: AtomicU64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CdpMessage {
    id: Option<u64>,
    result: Value,
    error: Value,
    pub method: String,
    pub params: Value,
    pub session_id: String,
}

/// Returns a JSON string's text, or "" for any other value.
pub fn str_or_empty(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl CdpClient {
    /// Returns the client, and a channel of the bytes that have to be written to the browser.
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Vec<u8>>) {
        let (outgoing, bytes) = mpsc::unbounded_channel();
        (Self { outgoing, pending: Mutex::new(Some(HashMap::new())), count: AtomicU64::new(1) }, bytes)
    }

    fn pending(&self) -> std::sync::MutexGuard<'_, PendingCalls> {
        self.pending.lock().expect("no panic under the lock")
    }

    /// Sends the call at once, so several calls can be on their way, in order, before any is awaited.
    pub fn call(&self, session: &str, method: &str, params: Value) -> impl Future<Output = Result<Value>> + use<> {
        let id = self.count.fetch_add(1, Ordering::Relaxed);
        let (sender, reply) = oneshot::channel();
        if let Some(pending) = self.pending().as_mut() {
            pending.insert(id, (session.into(), sender));
        }
        let mut message = json!({ "id": id, "method": method, "params": params });
        if session != BROWSER_SESSION {
            message["sessionId"] = session.into();
        }
        let _ = self.outgoing.send(format!("{message}\0").into());
        async { reply.await.unwrap_or_else(|_| Err(anyhow!("the page or the browser closed meanwhile; try again"))) }
    }

    /// Sends a call without waiting for its answer.
    pub fn send(&self, session: &str, method: &str, params: Value) {
        drop(self.call(session, method, params));
    }

    /// Fails the calls of a session that has ended, which the browser never answers.
    pub fn abandon(&self, session: &str) {
        if let Some(pending) = self.pending().as_mut() {
            pending.retain(|_, (call_session, _)| call_session != session);
        }
    }

    pub fn close(&self) {
        *self.pending() = None;
    }

    /// Reads the pipe until it closes. Each event is handled before any later answer, so a caller sees all that its
    /// call caused.
    pub async fn listen(&self, pipe: impl AsyncRead + Unpin, mut on_event: impl FnMut(CdpMessage)) {
        let mut pipe = BufReader::with_capacity(64 << 10, pipe);
        loop {
            let mut bytes = Vec::new();
            let Ok(1..) = (&mut pipe).take(MAX_MESSAGE_BYTES).read_until(0, &mut bytes).await else { return };
            bytes.pop();
            let parsed = serde_json::from_slice(&bytes)
                .or_else(|_| serde_json::from_slice(&SURROGATE.replace_all(&bytes, &br"\ufffd"[..])));
            let message: CdpMessage = parsed.unwrap_or_else(|_| CdpMessage {
                id: ID.captures(&bytes).and_then(|found| str::from_utf8(&found[1]).ok()?.parse().ok()),
                error: json!({ "message": "the answer is over 64 MiB or nested too deeply; ask for less" }),
                ..CdpMessage::default()
            });
            let Some(id) = message.id else {
                on_event(message);
                continue;
            };
            if let Some((_, sender)) = self.pending().as_mut().and_then(|pending| pending.remove(&id)) {
                let problem = message.error["message"].as_str().map(|problem| anyhow!("{problem}"));
                let _ = sender.send(problem.map_or(Ok(message.result), Err));
            }
        }
    }
}
