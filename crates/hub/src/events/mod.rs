//! Telling others what happens: MCP events for apps, and notifications for the owner.
//!
//! Each listener is a cursor into the account's events, with a task of its own. So nothing is queued twice, a restart
//! takes up where it stopped, and one slow receiver delays no other.

mod courier;
mod feed;
mod hook_calls;
pub mod hooks;
pub mod notify;
mod payloads;
mod progress;
mod signature;
mod subscribe;

use std::{collections::HashMap, time::Duration};

use tieline_store::hub::ListenerId;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

pub use self::subscribe::Watched;
pub(crate) use self::{
    feed::catalog as event_types,
    hook_calls::HookCall,
    subscribe::{SubscribeError, subscribe, unsubscribe, watched_by},
};
use crate::state::Hub;

/// The pause after the database has failed.
pub(crate) const RESPITE: Duration = Duration::from_secs(2);

/// Keeps a task going for each listener that is this replica's. Dropping one that was removed also cuts off a delivery under way.
pub(crate) async fn run(hub: Hub) {
    let (mut changes, mut running) =
        (hub.store.watch_all_listeners(), HashMap::<ListenerId, AbortOnDropHandle<()>>::new());
    let mut replicas = hub.replicas.watch();
    loop {
        let Ok(active) = hub.store.claim_listeners(hub.replicas.own_id).await else {
            sleep(RESPITE).await;
            continue;
        };
        let take_over = |id: ListenerId| {
            let task = running
                .remove(&id)
                .unwrap_or_else(|| AbortOnDropHandle::new(tokio::spawn(serve(hub.clone(), id.clone()))));
            (id, task)
        };
        running = active.into_iter().map(take_over).collect();
        tokio::select! { () = changes.changed() => {}, _ = replicas.changed() => {} }
    }
}

/// What a listener's task does after a step.
enum Next {
    Again,
    /// It sleeps until there is news, or at most for this long.
    Rest(Option<Duration>),
}

async fn serve(hub: Hub, id: ListenerId) {
    let (mut events, mut terms, mut scanned) =
        (hub.store.watch_events(id.account), hub.store.watch_listeners(id.account), 0);
    loop {
        let step = match id.credential {
            Some(_) => courier::step(&hub, &id, &mut scanned).await,
            None => notify::step(&hub, &id).await,
        };
        match step {
            Ok(Next::Again) => {}
            Ok(Next::Rest(longest)) => tokio::select! {
                () = events.changed() => {}
                // It may have been made anew, with an earlier cursor.
                () = terms.changed() => scanned = 0,
                () = sleep(longest.unwrap_or(Duration::MAX)) => {}
            },
            Err(error) => {
                tracing::warn!("{} is held up: {error}", id.id);
                sleep(RESPITE).await;
            }
        }
    }
}
