//! Those who are told of events: apps' subscriptions and the owner's notifiers.

use serde::{Serialize, de::DeserializeOwned};
use sqlx::{Row, any::AnyRow};
use tieline_core::AccountId;

use super::{Credential, HubStore, ReplicaId, quotas, reserve};
use crate::{
    Result, Waiter,
    db::{Columns, Tx, to_json},
};

/// The topic for a change to the listeners of any account.
const TOPIC: &str = "listeners";

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ListenerId {
    pub account: AccountId,
    pub id: String,
    /// The subscriber's credential. A notifier has none.
    pub credential: Option<String>,
}

fn id_of(row: &AnyRow) -> Result<ListenerId> {
    Ok(ListenerId {
        account: AccountId(row.try_get("account")?),
        id: row.try_get("id")?,
        credential: row.try_get("credential")?,
    })
}

pub(super) fn wake(tx: &mut Tx, account: AccountId) {
    tx.wake(TOPIC.into());
    tx.wake(format!("{TOPIC}.{}", account.0));
}

fn progress_topic(account: AccountId) -> String {
    format!("progress.{}", account.0)
}

impl HubStore {
    /// Hears whenever a listener of the account comes, goes, gets new terms, or is switched on or off.
    pub fn watch_listeners(&self, account: AccountId) -> Waiter {
        self.db.wakers.subscribe(format!("{TOPIC}.{}", account.0))
    }

    pub fn watch_all_listeners(&self) -> Waiter {
        self.db.wakers.subscribe(TOPIC.into())
    }

    /// Takes over the listeners that no living replica has, and returns all of this replica's listeners that may be
    /// told of anything.
    pub async fn claim_listeners(&self, replica: ReplicaId) -> Result<Vec<ListenerId>> {
        if self.is_shared() {
            let claim = sqlx::query(
                "UPDATE listeners SET replica = $1 WHERE (account, id) IN (SELECT account, id FROM listeners
                 WHERE replica IS NULL OR (replica <> $1 AND pg_try_advisory_xact_lock_shared(replica)) FOR UPDATE)",
            );
            claim.bind(replica.0).execute(&self.db.readers).await?;
        }
        let query = sqlx::query(
            "SELECT account, listeners.id, credential FROM listeners JOIN accounts ON accounts.id = listeners.account
             WHERE (credential IS NULL OR agent_control = 1) AND is_disabled = 0 AND COALESCE(replica, $1) = $1",
        );
        query.bind(replica.0).fetch_all(&self.db.readers).await?.iter().map(id_of).collect()
    }

    /// A credential's subscriptions, or with none the account's notifiers: each one's id, terms and progress.
    pub async fn listeners<T: DeserializeOwned, P: DeserializeOwned>(
        &self,
        account: AccountId,
        credential: Option<&str>,
    ) -> Result<Vec<(String, T, P)>> {
        let query =
            sqlx::query("SELECT * FROM listeners WHERE account = $1 AND COALESCE(credential, '') = $2 ORDER BY id");
        let rows = query.bind(account.0).bind(credential.unwrap_or_default()).fetch_all(&self.db.readers).await?;
        rows.iter().map(|row| Ok((row.try_get("id")?, row.json("terms")?, row.json("progress")?))).collect()
    }

    /// Returns a listener's terms and progress, while it is there, switched on and this replica's.
    pub async fn listener<T: DeserializeOwned, P: DeserializeOwned>(
        &self,
        replica: ReplicaId,
        listener: &ListenerId,
    ) -> Result<Option<(T, P)>> {
        let query = sqlx::query(
            "SELECT terms, progress FROM listeners JOIN accounts ON accounts.id = listeners.account
             WHERE account = $1 AND listeners.id = $2 AND (credential IS NULL OR agent_control = 1)
             AND is_disabled = 0 AND COALESCE(replica, $3) = $3",
        );
        let row =
            query.bind(listener.account.0).bind(&listener.id).bind(replica.0).fetch_optional(&self.db.readers).await?;
        row.map(|row| Ok((row.json("terms")?, row.json("progress")?))).transpose()
    }

    /// Sets a listener's terms. `progress` counts only for a new listener. Nothing is stored if `caller` was revoked
    /// meanwhile.
    pub async fn put_listener(
        &self,
        caller: &Credential,
        listener: &ListenerId,
        terms: &impl Serialize,
        progress: &impl Serialize,
    ) -> Result<()> {
        let mut tx = self.begin(listener.account).await?;
        reserve(&mut tx, listener.account, 0).await?;
        let query = sqlx::query(
            "INSERT INTO listeners (account, id, credential, terms, progress) SELECT $1, $2, NULLIF($3, ''), $4, $5
             WHERE $3 = '' OR EXISTS (SELECT 1 FROM credentials WHERE id = $3 AND hash = $6 AND revoked_at IS NULL)
             ON CONFLICT (account, id) DO UPDATE SET terms = $4",
        );
        let query =
            query.bind(listener.account.0).bind(&listener.id).bind(listener.credential.as_deref().unwrap_or_default());
        query.bind(to_json(terms)).bind(to_json(progress)).bind(&caller.hash).execute(tx.sql()).await?;
        quotas::LISTENERS.require_within(&mut tx, listener.account).await?;
        wake(&mut tx, listener.account);
        tx.commit().await
    }

    /// Stores a listener's progress. Returns false, with nothing stored, if the listener has gone or passed to another
    /// replica.
    pub async fn put_progress(
        &self,
        replica: ReplicaId,
        listener: &ListenerId,
        progress: &impl Serialize,
    ) -> Result<bool> {
        let mut tx = self.db.begin().await?;
        let query = sqlx::query(
            "UPDATE listeners SET progress = $3 WHERE account = $1 AND id = $2 AND COALESCE(replica, $4) = $4",
        );
        let query = query.bind(listener.account.0).bind(&listener.id).bind(to_json(progress)).bind(replica.0);
        let stored = query.execute(tx.sql()).await?;
        tx.wake(progress_topic(listener.account));
        tx.commit().await.map(|()| stored.rows_affected() == 1)
    }

    /// Hears of each attempt at a delivery.
    pub fn watch_progress(&self, account: AccountId) -> Waiter {
        self.db.wakers.subscribe(progress_topic(account))
    }

    /// Removes a listener. With `terms`, it goes only if it still has those terms, so that a renewal is never lost to
    /// an expiry. Returns false if nothing was removed.
    pub async fn remove_listener(&self, listener: &ListenerId, terms: Option<&impl Serialize>) -> Result<bool> {
        let mut tx = self.db.begin().await?;
        let query = sqlx::query("DELETE FROM listeners WHERE account = $1 AND id = $2 AND terms = COALESCE($3, terms)");
        let removed =
            query.bind(listener.account.0).bind(&listener.id).bind(terms.map(to_json)).execute(tx.sql()).await?;
        wake(&mut tx, listener.account);
        tx.commit().await.map(|()| removed.rows_affected() == 1)
    }

    /// Whether apps may use the account's machines at all.
    pub async fn agent_control(&self, account: AccountId) -> Result<bool> {
        let query = sqlx::query_scalar::<_, i64>("SELECT agent_control FROM accounts WHERE id = $1").bind(account.0);
        Ok(query.fetch_one(&self.db.readers).await? == 1)
    }

    pub async fn set_agent_control(&self, account: AccountId, is_on: bool) -> Result<()> {
        let mut tx = self.db.begin().await?;
        let query = sqlx::query("UPDATE accounts SET agent_control = $2 WHERE id = $1");
        query.bind(account.0).bind(i64::from(is_on)).execute(tx.sql()).await?;
        wake(&mut tx, account);
        tx.wake(super::events_topic(account));
        tx.commit().await
    }
}
