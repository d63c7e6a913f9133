//! Tells an open page that something has changed, and hears from it which tasks it has shown to the owner.
//!
//! The socket says nothing of what changed, so the page is only ever drawn one way.

use std::time::Duration;

use axum::{
    extract::{
        WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    response::Response,
};
use serde::Deserialize;
use tieline_core::{Name, TaskId, link::HEARTBEAT};
use tokio::time::Instant;

use super::frame::PageContext;

/// Changes that come faster than this are sent as one message.
const COALESCE_INTERVAL: Duration = Duration::from_millis(200);
/// Room for every task that one page can show.
const REPORT_BYTES: usize = 32 << 10;

/// What a page says once it has been in front of an owner who is using it.
#[derive(Deserialize)]
struct ShownReport {
    tasks: Vec<(Name, TaskId)>,
    /// The page's cursor.
    cursor: i64,
}

pub(super) async fn upgrade(context: PageContext, upgrade: WebSocketUpgrade) -> Response {
    upgrade.max_message_size(REPORT_BYTES).read_buffer_size(1024).on_upgrade(async move |socket| {
        context.call.cancelled.run_until_cancelled(send_changes(&context, socket)).await;
    })
}

async fn send_changes(context: &PageContext, mut socket: WebSocket) -> Option<()> {
    let (store, account) = context.store();
    let hub = &context.call.hub;
    let mut topics = [
        store.watch_events(account),
        store.watch_audit(account),
        store.watch_listeners(account),
        store.watch_progress(account),
        store.watch_messages(account).ok()?,
        store.watch_claims(account).ok()?,
        store.watch_replies(account).ok()?,
    ];
    loop {
        // The first message is for whatever changed since the page was sent.
        socket.send(Message::text("changed")).await.ok()?;
        // A phone that changes network is left with a socket that never closes, so the page listens for a heartbeat. That
        // also has it catch up with what nothing announces, such as a claim that runs out.
        let next_heartbeat = Instant::now() + HEARTBEAT;
        loop {
            tokio::time::sleep(COALESCE_INTERVAL).await;
            let message = tokio::select! {
                _ = futures::future::select_all(topics.iter_mut().map(|topic| Box::pin(topic.changed()))) => break,
                () = tokio::time::sleep_until(next_heartbeat) => break,
                message = socket.recv() => message?.ok()?,
            };
            let ShownReport { tasks, cursor } = serde_json::from_slice(&message.into_data()).ok()?;
            store.mark_shown(account, &tasks, cursor.min(store.head(account).await.ok()?)).await.ok()?;
        }
        context.session.is_signed_in(hub).await.then_some(())?;
    }
}
