//! Tells an open page that something has changed. It says nothing else, so the page is only ever drawn one way.

use std::time::Duration;

use axum::{
    extract::{
        WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    response::Response,
};

use super::frame::PageContext;

/// Changes that come faster than this are told as one.
const PACE: Duration = Duration::from_millis(200);

pub(super) async fn upgrade(visit: PageContext, upgrade: WebSocketUpgrade) -> Response {
    upgrade.max_message_size(1024).read_buffer_size(1024).on_upgrade(async move |socket| {
        visit.call.cancelled.run_until_cancelled(tell(&visit, socket)).await;
    })
}

async fn tell(visit: &PageContext, mut socket: WebSocket) -> Option<()> {
    let ((store, account), hub) = (visit.store(), &visit.call.hub);
    let mut topics = [
        store.watch_events(account),
        store.watch_listeners(account),
        store.watch_progress(account),
        store.watch_messages(account).ok()?,
        store.watch_replies(account).ok()?,
    ];
    // The first is for whatever changed since the page was sent.
    let mut word = "changed";
    loop {
        socket.send(Message::text(word)).await.ok()?;
        tokio::time::sleep(PACE).await;
        word = tokio::select! {
            _ = futures::future::select_all(topics.iter_mut().map(|topic| Box::pin(topic.changed()))) => "changed",
            // A phone that changes network is left with a socket that never closes, so the page listens for these.
            () = tokio::time::sleep(tieline_core::link::HEARTBEAT) => "alive",
            _ = socket.recv() => return None,
        };
        visit.owner.is_signed_in(hub).await.then_some(())?;
    }
}
