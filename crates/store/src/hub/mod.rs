//! The hub's data: credentials, machines, the outbox of sends, the mirror of each machine's events, the mailbox, and
//! those who listen.

mod accounts;
mod activity;
mod attachments;
mod audit;
mod copy;
mod credentials;
mod derived_tokens;
mod hooks;
mod inbox;
mod joins;
mod links;
mod listeners;
mod machines;
mod mail;
mod mirror;
mod quotas;
mod replicas;
mod retention;
mod reviews;
mod search;
mod sends;
mod task_index;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tieline_core::{AccountId, Name};

pub use self::{
    accounts::Account,
    copy::CopiedRows,
    credentials::Credential,
    derived_tokens::{DerivedToken, LiveDerivedToken},
    hooks::HookRecord,
    inbox::InboxEntry,
    joins::JoinRequest,
    links::{LinkHolder, LinkId, LinkValidity},
    listeners::ListenerId,
    machines::Machine,
    mail::{MailImportOutcome, MailTx, StoredMail},
    mirror::{EventFilter, Mirrored},
    replicas::{Replica, ReplicaId, ReplicaLease},
    reviews::ReviewTx,
    search::TaskSearch,
    sends::{SendRecord, SendTerms, SendTx, UnconfirmedSend},
    task_index::{DISCARDED, LANDING, REVIEW},
};
use crate::{
    DatabaseLocation, Error, Result, Waiter,
    db::{Db, Tx},
};

const MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/hub/0001_first.sql"),
    include_str!("../../migrations/hub/0002_mailbox.sql"),
    include_str!("../../migrations/hub/0003_apps.sql"),
    include_str!("../../migrations/hub/0004_machines.sql"),
    include_str!("../../migrations/hub/0005_dashboard.sql"),
    include_str!("../../migrations/hub/0006_attachments.sql"),
    include_str!("../../migrations/hub/0007_accounts.sql"),
    include_str!("../../migrations/hub/0008_replicas.sql"),
    include_str!("../../migrations/hub/0009_private_hooks.sql"),
    include_str!("../../migrations/hub/0010_repeated_refreshes.sql"),
    include_str!("../../migrations/hub/0011_review.sql"),
    include_str!("../../migrations/hub/0012_activity.sql"),
];
/// How long a write waits behind the others of its account.
const ACCOUNT_LOCK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct HubStore {
    db: Db,
    /// Where the database is, if replicas can share it.
    shared: Option<Arc<str>>,
    account_locks: Arc<Mutex<HashMap<AccountId, Arc<tokio::sync::Mutex<()>>>>>,
}

impl HubStore {
    /// Opens the database, making or upgrading its tables as needed.
    pub async fn open(location: &DatabaseLocation) -> Result<Self> {
        let location = &match location {
            // Also because a pool tries again until its time is up, and then no longer says why it failed.
            DatabaseLocation::Postgres(address) => {
                DatabaseLocation::Postgres(crate::pooler::working_address(address).await?)
            }
            file => file.clone(),
        };
        let shared = if let DatabaseLocation::Postgres(url) = location { Some(url.as_str().into()) } else { None };
        let store = Self { db: Db::open(location, MIGRATIONS).await?, shared, account_locks: Arc::default() };
        store.index_old_tasks().await?;
        Ok(store)
    }

    /// Whether other replicas may be using the database too.
    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    pub async fn ping(&self) -> Result<()> {
        self.db.ping().await
    }

    /// How many connections to the database are in use.
    pub fn connections_in_use(&self) -> usize {
        (self.db.readers.size() as usize).saturating_sub(self.db.readers.num_idle())
    }

    /// Has every waiter in this process look again, for when wake-ups may have been lost.
    pub fn reread(&self) {
        self.db.wakers.reread();
    }

    /// Begins a write that will lock the account's row. The write queues here first, so that an account's writers hold
    /// one connection between them, and leave the rest to other accounts.
    async fn begin(&self, account: AccountId) -> Result<Tx> {
        if !self.is_shared() {
            return self.db.begin().await;
        }
        let queue = self.account_locks.lock().expect("no panic under the lock").entry(account).or_default().clone();
        let account_lock =
            tokio::time::timeout(ACCOUNT_LOCK_TIMEOUT, queue.lock_owned()).await.map_err(|_| Error::Busy)?;
        let mut tx = self.db.begin().await?;
        tx.account_lock = Some(account_lock);
        Ok(tx)
    }

    /// Returns a setting that all of the hub's processes share. The first to ask for it gives its value.
    pub async fn agree_on(&self, name: &str, proposal: &str) -> Result<String> {
        if let Some(value) = self.setting(name).await? {
            return Ok(value);
        }
        let mut tx = self.db.begin().await?;
        let query = sqlx::query_scalar(
            "INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET name = $1 RETURNING value",
        );
        let value = query.bind(name).bind(proposal).fetch_one(tx.sql()).await?;
        tx.commit().await.map(|()| value)
    }

    async fn setting(&self, name: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT value FROM settings WHERE name = $1").bind(name);
        Ok(query.fetch_optional(&self.db.readers).await?)
    }

    /// Returns once other processes have been told of all that was committed.
    pub async fn flush(&self) {
        self.db.wakers.flush().await;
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
    pub fn wake_waiters(&self, account: AccountId) {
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
