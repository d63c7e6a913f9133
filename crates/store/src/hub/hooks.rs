//! Inbound hooks, and what they have received. Their events share the order of the machines'.

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{Row, any::AnyRow};
use tieline_core::{AccountId, Name};

use super::{HubStore, events_topic, quotas, reserve};
use crate::{
    Result,
    db::{Columns, to_json},
};

pub struct HookRecord {
    pub id: String,
    pub account: AccountId,
    pub name: Name,
    /// The secret is stored as it is, since a signature cannot be checked against a hash.
    pub secret: String,
    /// Whether the hook's calls are kept from apps.
    pub is_private: bool,
}

fn read(row: &AnyRow) -> Result<HookRecord> {
    Ok(HookRecord {
        id: row.try_get("id")?,
        account: AccountId(row.try_get("account")?),
        name: row.parsed("name")?,
        secret: row.try_get("secret")?,
        is_private: row.try_get::<i64, _>("is_private")? == 1,
    })
}

impl HubStore {
    /// Adds a hook. Returns false when another hook has that name.
    pub async fn add_hook(&self, hook: &HookRecord) -> Result<bool> {
        let mut tx = self.begin(hook.account).await?;
        reserve(&mut tx, hook.account, 0).await?;
        quotas::HOOKS.require_room(&mut tx, hook.account).await?;
        let query = sqlx::query(
            "INSERT INTO hooks (id, account, name, secret, is_private) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
        );
        let added = query
            .bind(&hook.id)
            .bind(hook.account.0)
            .bind(hook.name.as_str())
            .bind(&hook.secret)
            .bind(i64::from(hook.is_private))
            .execute(tx.sql())
            .await?;
        tx.commit().await.map(|()| added.rows_affected() == 1)
    }

    pub async fn hook(&self, id: &str) -> Result<Option<HookRecord>> {
        let query = sqlx::query(
            "SELECT hooks.* FROM hooks JOIN accounts ON accounts.id = hooks.account WHERE hooks.id = $1 AND is_disabled = 0",
        );
        query.bind(id).fetch_optional(&self.db.readers).await?.as_ref().map(read).transpose()
    }

    pub async fn hooks(&self, account: AccountId) -> Result<Vec<HookRecord>> {
        let query = sqlx::query("SELECT * FROM hooks WHERE account = $1 ORDER BY name").bind(account.0);
        query.fetch_all(&self.db.readers).await?.iter().map(read).collect()
    }

    pub async fn remove_hook(&self, account: AccountId, name: &Name) -> Result<bool> {
        let mut tx = self.db.begin().await?;
        let query =
            sqlx::query("DELETE FROM hooks WHERE account = $1 AND name = $2").bind(account.0).bind(name.as_str());
        let removed = query.execute(tx.sql()).await?;
        tx.commit().await.map(|()| removed.rows_affected() == 1)
    }

    pub async fn has_hook_event(&self, hook: &HookRecord, identity: &str) -> Result<bool> {
        let query = sqlx::query("SELECT seq FROM hook_events WHERE hook = $1 AND identity = $2");
        Ok(query.bind(&hook.id).bind(identity).fetch_optional(&self.db.readers).await?.is_some())
    }

    /// Stores a hook's call. Returns false, with nothing stored, for a repeat.
    pub async fn add_hook_event(
        &self,
        hook: &HookRecord,
        identity: &str,
        event: &impl Serialize,
        now: Timestamp,
    ) -> Result<bool> {
        let mut tx = self.begin(hook.account).await?;
        let seq = reserve(&mut tx, hook.account, 1).await?;
        let query = sqlx::query(
            "INSERT INTO hook_events (account, seq, hook, identity, doc, received_at) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT DO NOTHING",
        );
        if query
            .bind(hook.account.0)
            .bind(seq)
            .bind(&hook.id)
            .bind(identity)
            .bind(to_json(&(!hook.is_private).then_some(event)))
            .bind(now.as_millisecond())
            .execute(tx.sql())
            .await?
            .rows_affected()
            == 0
        {
            return Ok(false);
        }
        tx.wake(events_topic(hook.account));
        tx.commit().await.map(|()| true)
    }

    /// Lists the hooks' calls, oldest first, each with its sequence number.
    pub async fn hook_events_after<T: DeserializeOwned>(
        &self,
        account: AccountId,
        after: i64,
        limit: i64,
    ) -> Result<Vec<(i64, T)>> {
        let query = sqlx::query(
            "SELECT seq, doc FROM hook_events WHERE account = $1 AND seq > $2 AND doc <> 'null' ORDER BY seq LIMIT $3",
        );
        let rows = query.bind(account.0).bind(after).bind(limit).fetch_all(&self.db.readers).await?;
        rows.iter().map(|row| Ok((row.try_get("seq")?, row.json("doc")?))).collect()
    }
}
