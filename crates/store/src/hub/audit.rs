//! The audit log. Rows are only ever added.

use serde::{Serialize, de::DeserializeOwned};
use sqlx::Row;
use tieline_core::AccountId;

use super::{HubStore, reserve};
use crate::{
    Result, Waiter,
    db::{Columns, to_json},
};

fn audit_topic(account: AccountId) -> String {
    format!("audit.{}", account.0)
}

impl HubStore {
    pub async fn add_to_audit(&self, account: AccountId, entry: &impl Serialize) -> Result<()> {
        let mut tx = self.begin(account).await?;
        reserve(&mut tx, account, 0).await?;
        let query = sqlx::query(
            "INSERT INTO audit (account, seq, doc) SELECT $1, COALESCE(MAX(seq), 0) + 1, $2 FROM audit WHERE account = $1",
        );
        query.bind(account.0).bind(to_json(entry)).execute(tx.sql()).await?;
        tx.wake(audit_topic(account));
        tx.commit().await
    }

    /// Hears of each new record, and so of every operation that writes.
    pub fn watch_audit(&self, account: AccountId) -> Waiter {
        self.db.wakers.subscribe(audit_topic(account))
    }

    /// Lists the audit records, newest first, each with its number.
    pub async fn audit<T: DeserializeOwned>(
        &self,
        account: AccountId,
        before: i64,
        limit: i64,
    ) -> Result<Vec<(i64, T)>> {
        let query =
            sqlx::query("SELECT seq, doc FROM audit WHERE account = $1 AND seq < $2 ORDER BY seq DESC LIMIT $3");
        let rows = query.bind(account.0).bind(before).bind(limit).fetch_all(&self.db.readers).await?;
        rows.iter().map(|row| Ok((row.try_get("seq")?, row.json("doc")?))).collect()
    }
}
