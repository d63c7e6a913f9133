//! What a serving hub does unasked: deliveries, removing what is old, and starting afresh after a restore.

use std::time::Duration;

use jiff::Timestamp;
use tieline_core::{Retention, limits};
use tieline_store::Result;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::{events, results::ROWS, state::Hub};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const SWEEP: Duration = Duration::from_secs(60 * 60);

pub(crate) async fn run(hub: Hub) {
    let sweeping = async {
        loop {
            sweep(&hub).await.unwrap_or_else(|error| tracing::warn!("old records were not removed: {error}"));
            sleep(SWEEP).await;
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
    tokio::join!(sweeping, delivering);
}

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
            Err(_) => sleep(events::RESPITE).await,
        }
    }
}

async fn sweep(hub: &Hub) -> Result<()> {
    let (store, Retention { events, attachments }, now) = (&hub.store, hub.settings.retention, Timestamp::now());
    let (mut after, mut removed) = (0, [0; 2]);
    while let accounts @ [.., last] = &store.accounts(after, ROWS).await?[..] {
        after = last.id.0;
        for account in accounts.iter().map(|account| account.id) {
            store.forget_keys(account, now - limits::KEY_LIFETIME).await?;
            if events > 0 {
                removed[0] += store.forget_history(account, now - DAY * events.into()).await?;
            }
            if attachments > 0 {
                removed[1] += store.forget_attachments(account, now - DAY * attachments.into()).await?;
            }
        }
    }
    if removed != [0; 2] {
        tracing::info!("removed {} old events and receipts, and {} old attachments", removed[0], removed[1]);
    }
    Ok(())
}
