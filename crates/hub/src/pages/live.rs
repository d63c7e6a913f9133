//! Tells an open page that something has changed. The socket says nothing else, so the page is only ever drawn one way.

use std::time::Duration;

use axum::{
    extract::{
        WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    response::Response,
};

use super::frame::PageContext;

/// Changes that come faster than this are sent as one message.
const COALESCE_INTERVAL: Duration = Duration::from_millis(200);

pub(super) async fn upgrade(context: PageContext, upgrade: WebSocketUpgrade) -> Response {
    upgrade.max_message_size(1024).read_buffer_size(1024).on_upgrade(async move |socket| {
        context.call.cancelled.run_until_cancelled(send_changes(&context, socket)).await;
    })
}

async fn send_changes(context: &PageContext, mut socket: WebSocket) -> Option<()> {
    let (store, account) = context.store();
    let hub = &context.call.hub;
    let mut topics = [
        store.watch_events(account),
        store.watch_listeners(account),
        store.watch_progress(account),
        store.watch_messages(account).ok()?,
        store.watch_replies(account).ok()?,
    ];
    // The first message is for whatever changed since the page was sent.
    let mut message = "changed";
    loop {
        socket.send(Message::text(message)).await.ok()?;
        tokio::time::sleep(COALESCE_INTERVAL).await;
        message = tokio::select! {
            _ = futures::future::select_all(topics.iter_mut().map(|topic| Box::pin(topic.changed()))) => "changed",
            // A phone that changes network is left with a socket that never closes, so the page listens for these
            // heartbeats.
            () = tokio::time::sleep(tieline_core::link::HEARTBEAT) => "alive",
            _ = socket.recv() => return None,
        };
        context.session.is_signed_in(hub).await.then_some(())?;
    }
}
