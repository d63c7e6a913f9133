//! The tasks that need their owner, and what the owner has been shown of them.

use sqlx::Row;
use tieline_core::{AccountId, Name, TaskId};

use super::{HubStore, events_topic};
use crate::{Result, db::Columns};

/// One row for each task, or race, that needs the owner. Nothing can be done about the tasks of a machine that was removed.
const ENTRIES: &str = "FROM tasks WHERE account = $1 AND attention <> '' AND is_dismissed = 0
    AND machine IN (SELECT name FROM credentials WHERE account = $1 AND revoked_at IS NULL) GROUP BY machine, first_attempt";

pub struct InboxEntry {
    pub machine: Name,
    /// The task, or the first attempt of a race.
    pub task: TaskId,
    /// Whether any of its attempts has work to review.
    pub is_for_review: bool,
}

impl HubStore {
    /// Lists the entries that have nothing to review, and then the others, each newest first.
    pub async fn inbox(&self, account: AccountId, limit: i64) -> Result<Vec<InboxEntry>> {
        let sql = format!(
            "SELECT machine, first_attempt, CAST(MAX(CASE WHEN attention = 'review' THEN 1 ELSE 0 END) AS BIGINT) AS is_for_review
             {ENTRIES} ORDER BY is_for_review, MAX(seq) DESC LIMIT $2"
        );
        let rows =
            sqlx::query(sqlx::AssertSqlSafe(sql)).bind(account.0).bind(limit).fetch_all(&self.db.readers).await?;
        let read = |row: &sqlx::any::AnyRow| {
            Ok(InboxEntry {
                machine: row.parsed("machine")?,
                task: TaskId(row.try_get("first_attempt")?),
                is_for_review: row.try_get::<i64, _>("is_for_review")? == 1,
            })
        };
        rows.iter().map(read).collect()
    }

    pub async fn count_inbox(&self, account: AccountId) -> Result<i64> {
        let sql = format!("SELECT COUNT(*) FROM (SELECT 1 AS one {ENTRIES}) AS entries");
        Ok(sqlx::query_scalar(sqlx::AssertSqlSafe(sql)).bind(account.0).fetch_one(&self.db.readers).await?)
    }

    /// Takes a task out of the inbox until it needs its owner for something else.
    pub async fn dismiss(&self, account: AccountId, machine: &Name, task: TaskId) -> Result<()> {
        let mut tx = self.begin(account).await?;
        let query = sqlx::query("UPDATE tasks SET is_dismissed = 1 WHERE account = $1 AND id = $2 AND machine = $3");
        query.bind(account.0).bind(task.0).bind(machine.as_str()).execute(tx.sql()).await?;
        tx.wake(events_topic(account));
        tx.commit().await
    }

    /// Records that a page has shown these tasks to the owner, as they were at the sequence number `seq`.
    pub async fn mark_shown(&self, account: AccountId, tasks: &[(Name, TaskId)], seq: i64) -> Result<()> {
        let mut tx = self.begin(account).await?;
        for (machine, task) in tasks {
            let query = sqlx::query(
                "UPDATE tasks SET shown_seq = $4 WHERE account = $1 AND id = $2 AND machine = $3 AND shown_seq < $4",
            );
            query.bind(account.0).bind(task.0).bind(machine.as_str()).bind(seq).execute(tx.sql()).await?;
        }
        tx.commit().await
    }

    /// Whether a page has shown a task to the owner since the event at `seq`.
    pub async fn was_shown(&self, account: AccountId, machine: &Name, task: TaskId, seq: i64) -> Result<bool> {
        let query =
            sqlx::query("SELECT id FROM tasks WHERE account = $1 AND id = $2 AND machine = $3 AND shown_seq >= $4");
        let query = query.bind(account.0).bind(task.0).bind(machine.as_str()).bind(seq);
        Ok(query.fetch_optional(&self.db.readers).await?.is_some())
    }
}
