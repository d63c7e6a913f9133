//! What a serving hub does unasked: deliveries, removing what is old, and starting afresh after a restore.

use std::time::Duration;

use jiff::Timestamp;
use tieline_core::{Retention, limits};
use tieline_store::Result;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::{events, results::PAGE_ROWS, state::Hub};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(60 * 60);

pub(crate) async fn run(hub: Hub) {
    let cleaning = async {
        loop {
            remove_old_records(&hub)
                .await
                .unwrap_or_else(|error| tracing::warn!("old records were not removed: {error}"));
            sleep(CLEANUP_INTERVAL).await;
        }
    };
    let delivering = async {
        loop {
            let _listeners = AbortOnDropHandle::new(tokio::spawn(events::run(hub.clone())));
            next_restore(&hub).await;
            tracing::info!("the data was restored from a backup, so the machines link again");
            // Each machine then sends all that it has past the restored cursor.
            hub.links.drop_all();
            hub.store.reread();
        }
    };
    tokio::join!(cleaning, delivering);
}

/// Waits until the database is restored from a backup.
async fn next_restore(hub: &Hub) {
    let Ok(mut changes) =
        hub.store.watch_restores().inspect_err(|error| tracing::warn!("restart after a restore: {error}"))
    else {
        return std::future::pending().await;
    };
    let mut known = None;
    loop {
        match hub.store.last_restore().await {
            Ok(last) if *known.get_or_insert(last.clone()) != last => return,
            Ok(_) => changes.changed().await,
            Err(_) => sleep(events::DATABASE_RETRY_DELAY).await,
        }
    }
}

async fn remove_old_records(hub: &Hub) -> Result<()> {
    let store = &hub.store;
    let Retention { events, attachments } = hub.settings.retention;
    let now = Timestamp::now();
    let mut after = 0;
    let mut removed_events = 0;
    let mut removed_attachments = 0;
    while let accounts @ [.., last] = &store.accounts(after, PAGE_ROWS).await?[..] {
        after = last.id.0;
        for account in accounts.iter().map(|account| account.id) {
            store.forget_keys(account, now - limits::KEY_LIFETIME).await?;
            if events > 0 {
                removed_events += store.forget_history(account, now - DAY * events.into()).await?;
            }
            if attachments > 0 {
                removed_attachments += store.forget_attachments(account, now - DAY * attachments.into()).await?;
            }
        }
    }
    if removed_events + removed_attachments > 0 {
        tracing::info!("removed {removed_events} old events and receipts, and {removed_attachments} old attachments");
    }
    Ok(())
}
