//! Tells others what happens: MCP events for apps, and notifications for the owner.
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

pub use self::subscribe::SubscriptionView;
pub(crate) use self::{
    feed::catalog as event_types,
    hook_calls::HookCall,
    subscribe::{SubscribeError, subscribe, subscriptions_of, unsubscribe},
};
use crate::state::Hub;

/// The pause after the database has failed.
pub(crate) const DATABASE_RETRY_DELAY: Duration = Duration::from_secs(2);

/// Keeps a task going for each listener that this replica has. The task of a listener that was removed is dropped,
/// which also cuts off a delivery under way.
pub(crate) async fn run(hub: Hub) {
    let mut changes = hub.store.watch_all_listeners();
    let mut running = HashMap::<ListenerId, AbortOnDropHandle<()>>::new();
    let mut replicas = hub.replicas.watch();
    loop {
        let Ok(active) = hub.store.claim_listeners(hub.replicas.own_id).await else {
            sleep(DATABASE_RETRY_DELAY).await;
            continue;
        };
        let keep_or_start = |id: ListenerId| {
            let task = running
                .remove(&id)
                .unwrap_or_else(|| AbortOnDropHandle::new(tokio::spawn(run_listener(hub.clone(), id.clone()))));
            (id, task)
        };
        running = active.into_iter().map(keep_or_start).collect();
        tokio::select! { () = changes.changed() => {}, _ = replicas.changed() => {} }
    }
}

/// What a listener's task does after a step.
enum ListenerStep {
    Again,
    /// The task sleeps until there is news, or at most for this long.
    Rest(Option<Duration>),
}

async fn run_listener(hub: Hub, id: ListenerId) {
    let mut events = hub.store.watch_events(id.account);
    let mut terms = hub.store.watch_listeners(id.account);
    let mut scanned_up_to = 0;
    loop {
        let step = match id.credential {
            Some(_) => courier::step(&hub, &id, &mut scanned_up_to).await,
            None => notify::step(&hub, &id, &mut scanned_up_to).await,
        };
        match step {
            Ok(ListenerStep::Again) => {}
            Ok(ListenerStep::Rest(longest)) => tokio::select! {
                () = events.changed() => {}
                // The listener may have been made anew, with an earlier cursor.
                () = terms.changed() => scanned_up_to = 0,
                () = sleep(longest.unwrap_or(Duration::MAX)) => {}
            },
            Err(error) => {
                tracing::warn!("{} is held up: {error}", id.id);
                sleep(DATABASE_RETRY_DELAY).await;
            }
        }
    }
}
