//! The owner's review of each task, as one document.

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use sqlx::Row;
use tieline_core::{AccountId, Name, TaskId};

use super::{HubStore, reserve};
use crate::{
    Result,
    db::{Columns, Tx, to_json},
};

const SELECT: &str = "SELECT doc FROM reviews WHERE account = $1 AND task = $2 AND machine = $3";

/// A write to one review. No other write to it can begin until this one ends.
pub struct ReviewTx {
    tx: Tx,
    account: AccountId,
    machine: Name,
    task: TaskId,
}

impl HubStore {
    pub async fn review<T: DeserializeOwned + Default>(
        &self,
        account: AccountId,
        machine: &Name,
        task: TaskId,
    ) -> Result<T> {
        let query = sqlx::query(SELECT).bind(account.0).bind(task.0).bind(machine.as_str());
        query.fetch_optional(&self.db.readers).await?.map_or(Ok(T::default()), |row| row.json("doc"))
    }

    /// Lists the tasks whose reviews have comments that the worker has not been sent.
    pub async fn tasks_with_unsent_comments(&self, account: AccountId) -> Result<Vec<(Name, TaskId)>> {
        let query = sqlx::query("SELECT machine, task FROM reviews WHERE account = $1 AND unsent_comments > 0");
        let rows = query.bind(account.0).fetch_all(&self.db.readers).await?;
        rows.iter().map(|row| Ok((row.parsed("machine")?, TaskId(row.try_get("task")?)))).collect()
    }

    pub async fn begin_review(&self, account: AccountId, machine: &Name, task: TaskId) -> Result<ReviewTx> {
        let mut tx = self.begin(account).await?;
        reserve(&mut tx, account, 0).await?;
        Ok(ReviewTx { tx, account, machine: machine.clone(), task })
    }
}

impl ReviewTx {
    pub async fn read<T: DeserializeOwned + Default>(&mut self) -> Result<T> {
        let query = sqlx::query(SELECT).bind(self.account.0).bind(self.task.0).bind(self.machine.as_str());
        query.fetch_optional(self.tx.sql()).await?.map_or(Ok(T::default()), |row| row.json("doc"))
    }

    pub async fn commit(mut self, review: &impl Serialize, unsent_comments: usize, now: Timestamp) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO reviews (account, task, machine, changed_at, doc, unsent_comments) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (account, task, machine) DO UPDATE SET changed_at = $4, doc = $5, unsent_comments = $6",
        );
        let query = query.bind(self.account.0).bind(self.task.0).bind(self.machine.as_str());
        query
            .bind(now.as_millisecond())
            .bind(to_json(review))
            .bind(unsent_comments as i64)
            .execute(self.tx.sql())
            .await?;
        self.tx.commit().await
    }
}
