//! Removes old events and attachments from the machine, by the hub's settings. Nothing is removed that the hub has yet
//! to get.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{Event, EventBody, Retention, Task};
use tieline_store::host::StoredDocument;

use crate::{host::Host, journal::unnumbered_event, supervisors};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// How many events one transaction removes, so that tasks are not kept waiting.
const EVENTS_AT_ONCE: usize = 1000;

/// The highest id among the events that were removed.
#[derive(Default, Serialize, Deserialize)]
struct LastRemoved(i64);

impl StoredDocument for LastRemoved {
    const COLLECTION: &str = "last_removed_event";
}

/// Runs beside one link, whose hub had the events up to `confirmed` when it began. `last_sweep` outlasts the link.
pub(crate) async fn sweep_daily(
    host: &Host,
    retention: Option<Retention>,
    mut confirmed: i64,
    last_sweep: &mut Option<Timestamp>,
) -> Result<Infallible> {
    loop {
        if let Some(retention) = retention.filter(|_| last_sweep.is_none_or(|last| last + DAY <= Timestamp::now())) {
            let swept = sweep(host, retention, confirmed).await;
            swept.unwrap_or_else(|error| {
                tracing::warn!("old records were not removed from the machine's database: {error:#}")
            });
            *last_sweep = Some(Timestamp::now());
        }
        // A link that is still up a day from now has carried the events up to here.
        confirmed = host.store.last_event().await?;
        tokio::time::sleep(DAY).await;
    }
}

async fn sweep(host: &Host, Retention { events, attachments }: Retention, confirmed: i64) -> Result<()> {
    let mut removed_events = 0;
    let mut removed_files = 0;
    if events > 0 {
        removed_events = remove_history(host, Timestamp::now() - DAY * events.into(), confirmed).await?;
    }
    if attachments > 0 {
        let unsent = host.store.attachments_after(confirmed).await?;
        let mut files = tokio::fs::read_dir(host.layout.attachments()).await?;
        while let Some(file) = files.next_entry().await? {
            let is_old = file
                .metadata()
                .await
                .and_then(|metadata| metadata.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > DAY * attachments.into()));
            if is_old && !unsent.iter().any(|id| file.file_name() == id.as_str()) {
                tokio::fs::remove_file(file.path()).await?;
                removed_files += 1;
            }
        }
    }
    if removed_events + removed_files > 0 {
        tracing::info!("removed {removed_events} old events and {removed_files} old attachments from this machine");
    }
    Ok(())
}

/// Removes old events, and returns how many. As on the hub, a task that is open, or whose work has yet to land, keeps
/// its events.
async fn remove_history(host: &Host, before: Timestamp, confirmed: i64) -> Result<usize> {
    if host.store.events_after(0, 1).await?.first().is_none_or(|oldest| oldest.at >= before) {
        return Ok(0);
    }
    let tasks = supervisors::tasks_known_to_hub(host).await?;
    let ids = |is_picked: &dyn Fn(&Task) -> bool| {
        tasks.iter().filter(|task| is_picked(task)).map(|task| task.id).collect::<Vec<_>>()
    };
    let kept = ids(&|task| task.state.is_open() || task.awaits_review());
    let long_gone = ids(&|task| task.updated < before && task.left_review_at().is_some());

    let old = host.store.old_events(before, confirmed, &kept).await?;
    for page in old.chunks(EVENTS_AT_ONCE) {
        let mut tx = host.store.begin().await?;
        tx.remove_events(page).await?;
        let LastRemoved(earlier) = tx.document("").await?.unwrap_or_default();
        tx.put_document(&LastRemoved(page.iter().copied().fold(earlier, i64::max))).await?;
        tx.commit().await?;
    }
    let mut tx = host.store.begin().await?;
    tx.remove_conversations(&long_gone).await?;
    tx.commit().await?;
    Ok(old.len())
}

/// Returns the highest id of any event that was removed, or 0.
pub(crate) async fn last_removed_event(host: &Host) -> Result<i64> {
    Ok(host.store.document::<LastRemoved>("").await?.unwrap_or_default().0)
}

/// Announces again every task that has ended, for a hub that has lost events which the machine has since removed.
pub(crate) async fn announce_ended_tasks(host: &Host) -> Result<()> {
    let mut tx = host.store.begin().await?;
    for task in supervisors::tasks_known_to_hub(host).await?.into_iter().filter(|task| !task.state.is_open()) {
        host.journal.append(&mut tx, Event { task: Some(task), ..unnumbered_event(EventBody::Sync) }).await?;
    }
    Ok(tx.commit().await?)
}
