//! A machine that is only its link, so that one process can be thousands of them.

use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream,
    tungstenite::{ClientRequestBuilder, Message, Result, protocol::WebSocketConfig},
};

const TIME: &str = "2026-01-01T00:00:00Z";

pub struct FakeHost {
    socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    /// The id of its last event.
    pub cursor: i64,
}

impl FakeHost {
    /// Opens a link. Returns `None` if the hub does not welcome the host.
    pub async fn dial(url: &str, token: &str) -> Option<Self> {
        let request = ClientRequestBuilder::new(format!("{}/v1/link", url.replacen("http", "ws", 1)).parse().unwrap());
        let request = request.with_header("Authorization", format!("Bearer {token}"));
        let config = WebSocketConfig::default().read_buffer_size(1024);
        let (socket, _) = tokio_tungstenite::connect_async_with_config(request, Some(config), true).await.ok()?;
        let mut fake_host = Self { socket, cursor: 0 };
        let profile = json!({ "os": "linux", "version": "0", "repos": [], "workers": [], "supervisor": { "kind": "builtin", "label": null } });
        fake_host.send(json!({ "type": "hello", "version": 1, "profile": profile })).await.ok()?;
        fake_host.cursor = fake_host.next().await?["cursor"].as_i64()?;
        Some(fake_host)
    }

    pub async fn send(&mut self, message: Value) -> Result<()> {
        self.socket.send(Message::text(message.to_string())).await
    }

    /// Returns the next message, or `None` once the link has ended. Pings are answered meanwhile.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            if let Message::Text(text) = self.socket.next().await?.ok()? {
                return serde_json::from_str(&text).ok();
            }
        }
    }

    /// Sends events of these kinds about the task with this number. A question has its event's id.
    pub async fn tell(&mut self, task: i64, kinds: &[&str], text: &str) {
        let id = format!("T-{task:03}");
        let event = |(kind, number): (&&str, i64)| {
            let state = if *kind == "completed" { "completed" } else { "running" };
            let task = json!({ "id": id, "state": state, "title": format!("{text:.100}"), "repo": "/app", "project": "app", "priority": "normal", "created": TIME, "updated": TIME });
            let question = json!({
                "id": number.to_string(), "task": id, "kind": "question", "text": text, "options": [], "options_only": false,
                "app_may_approve": false, "asked": TIME, "standing": "open",
            });
            json!({ "id": number, "at": TIME, "kind": kind, "text": text, "task": task, "question": (*kind == "question").then_some(question) })
        };
        let events: Vec<_> = kinds.iter().zip(self.cursor + 1..).map(event).collect();
        self.cursor += events.len() as i64;
        self.send(json!({ "type": "events", "events": events })).await.unwrap();
    }
}
