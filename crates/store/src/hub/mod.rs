//! The hub's data: credentials, machines, the outbox of sends, the mirror of each machine's events, the mailbox, and
//! those who listen.

mod attachments;
mod audit;
mod credentials;
mod hooks;
mod joins;
mod listeners;
mod machines;
mod mail;
mod mirror;
mod passes;
mod search;
mod sends;

use tieline_core::{AccountId, Name};

pub use self::{
    credentials::Credential,
    hooks::Hook,
    joins::Join,
    listeners::ListenerId,
    machines::Machine,
    mail::{MailTx, Merged, Stored},
    mirror::{EventFilter, Mirrored},
    passes::{Found, Pass},
    search::{REVIEW, Search},
    sends::{Outgoing, Send, SendTx, Terms},
};
use crate::{
    Location, Result, Waiter,
    db::{Db, Tx},
};

const MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/hub/0001_first.sql"),
    include_str!("../../migrations/hub/0002_mailbox.sql"),
    include_str!("../../migrations/hub/0003_apps.sql"),
    include_str!("../../migrations/hub/0004_machines.sql"),
    include_str!("../../migrations/hub/0005_dashboard.sql"),
    include_str!("../../migrations/hub/0006_attachments.sql"),
];

#[derive(Clone)]
pub struct HubStore {
    db: Db,
}

impl HubStore {
    /// Opens the database, making or upgrading its tables as needed.
    pub async fn open(location: &Location) -> Result<Self> {
        Ok(Self { db: Db::open(location, MIGRATIONS).await? })
    }

    pub async fn close(&self) {
        self.db.close().await;
    }

    /// Hears of every event and receipt that the account gets from now on.
    pub fn watch_events(&self, account: AccountId) -> Waiter {
        self.db.wakers.subscribe(events_topic(account))
    }

    /// Hears whenever a machine's outbox changes.
    pub fn watch_outbox(&self, account: AccountId, machine: &Name) -> Waiter {
        self.db.wakers.subscribe(outbox_topic(account, machine))
    }

    /// Wakes the account's waiters for a change that is not stored, such as a machine going away.
    pub fn nudge(&self, account: AccountId) {
        self.db.wakers.wake(events_topic(account));
    }
}

fn events_topic(account: AccountId) -> String {
    format!("events.{}", account.0)
}

fn outbox_topic(account: AccountId, machine: &Name) -> String {
    format!("outbox.{}.{machine}", account.0)
}

/// Takes the account's next `count` sequence numbers and returns the first. Until the transaction ends, the account's
/// other writers wait here, so numbers become visible in order and what was read stays true.
async fn reserve(tx: &mut Tx, account: AccountId, count: i64) -> Result<i64> {
    let update = sqlx::query_scalar("UPDATE accounts SET last_seq = last_seq + $2 WHERE id = $1 RETURNING last_seq");
    let last: i64 = update.bind(account.0).bind(count).fetch_one(tx.sql()).await?;
    Ok(last - count + 1)
}
