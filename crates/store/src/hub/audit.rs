//! The audit log. Rows are only ever added.

use serde::{Serialize, de::DeserializeOwned};
use sqlx::Row;
use tieline_core::AccountId;

use super::{HubStore, reserve};
use crate::{
    Result,
    db::{Columns, to_json},
};

impl HubStore {
    pub async fn add_to_audit(&self, account: AccountId, entry: &impl Serialize) -> Result<()> {
        let mut tx = self.begin(account).await?;
        reserve(&mut tx, account, 0).await?;
        let query = sqlx::query(
            "INSERT INTO audit (account, seq, doc) SELECT $1, COALESCE(MAX(seq), 0) + 1, $2 FROM audit WHERE account = $1",
        );
        query.bind(account.0).bind(to_json(entry)).execute(tx.sql()).await?;
        tx.commit().await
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
