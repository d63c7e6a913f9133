//! Sends a task's open page the text that is being written now. The page's timeline has it once it is whole.

use std::time::Duration;

use axum::{
    extract::{
        Path, Query, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    response::Response,
};
use serde::Deserialize;
use serde_json::json;
use tieline_core::{Name, TaskId, link::HEARTBEAT};

use super::frame::{ErrorPage, PageContext};
use crate::tasks::read_live_output;

/// Text that comes faster than a screen is drawn is sent as one message.
const FRAME_INTERVAL: Duration = Duration::from_millis(15);

#[derive(Deserialize)]
pub(super) struct TranscriptQuery {
    /// Where the page had got to when it lost its last socket.
    #[serde(default)]
    cursor: i64,
}

pub(super) async fn upgrade(
    context: PageContext,
    Path((machine, task)): Path<(Name, TaskId)>,
    Query(TranscriptQuery { cursor }): Query<TranscriptQuery>,
    upgrade: WebSocketUpgrade,
) -> Result<Response, ErrorPage> {
    context.task(&machine, task).await?;
    Ok(upgrade.max_message_size(1024).read_buffer_size(1024).on_upgrade(async move |socket| {
        context.call.cancelled.run_until_cancelled(send_live_output(&context, &machine, task, cursor, socket)).await;
    }))
}

/// The machine is asked for more only once the page has taken the last message, so a slow page delays only itself.
async fn send_live_output(
    context: &PageContext,
    machine: &Name,
    task: TaskId,
    mut cursor: i64,
    mut socket: WebSocket,
) -> Option<()> {
    let (store, account) = context.store();
    let mut changes = store.watch_events(account);
    let mut waits = false;
    loop {
        let page = async {
            let page = read_live_output(&context.call, machine, task, cursor, waits).await;
            if page.is_none() {
                // A machine's new link is announced as a change.
                let _ = tokio::time::timeout(HEARTBEAT, changes.changed()).await;
            }
            page
        };
        let page = tokio::select! {
            page = page => page,
            _ = socket.recv() => return None,
        };
        context.session.is_signed_in(&context.call.hub).await.then_some(())?;
        waits = true;
        cursor = page.as_ref().map_or(cursor, |page| page.cursor);
        // The page also takes each message as a sign that the socket is alive.
        let (pieces, open) = page.map(|page| (page.pieces, page.open)).unzip();
        let message = json!({ "pieces": pieces.unwrap_or_default(), "open": open, "cursor": cursor.to_string() });
        socket.send(Message::text(message.to_string())).await.ok()?;
        tokio::time::sleep(FRAME_INTERVAL).await;
    }
}
