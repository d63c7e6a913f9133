//! Removing what is old from the host store.

use jiff::Timestamp;
use tieline_core::TaskId;

use super::{HostStore, HostTx};
use crate::{Result, db::to_json};

impl HostStore {
    /// The ids of the events from before `time` that are below the id `below`, but for those of the tasks in `kept`.
    pub async fn old_events(&self, time: Timestamp, below: i64, kept: &[TaskId]) -> Result<Vec<i64>> {
        let query = sqlx::query_scalar(
            "SELECT id FROM events WHERE id < $1 AND unixepoch(doc ->> 'at') < $2
             AND COALESCE(doc ->> '$.task.id', '') NOT IN (SELECT value FROM json_each($3)) ORDER BY id",
        );
        Ok(query.bind(below).bind(time.as_second()).bind(to_json(&kept)).fetch_all(&self.db.readers).await?)
    }

    /// The ids of the attachments that the events after `event` name.
    pub async fn attachments_after(&self, event: i64) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT doc ->> '$.attachment.id' FROM events WHERE id > $1 AND doc ->> '$.attachment.id' IS NOT NULL",
        );
        Ok(query.bind(event).fetch_all(&self.db.readers).await?)
    }

    pub async fn last_event(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT COALESCE(MAX(id), 0) FROM events").fetch_one(&self.db.readers).await?)
    }
}

impl HostTx {
    pub async fn remove_events(&mut self, ids: &[i64]) -> Result<()> {
        let query = sqlx::query("DELETE FROM events WHERE id IN (SELECT value FROM json_each($1))");
        Ok(query.bind(to_json(&ids)).execute(self.tx.sql()).await.map(drop)?)
    }

    /// Removes what the workers of these tasks were told and asked, unless a task is open again.
    pub async fn remove_conversations(&mut self, tasks: &[TaskId]) -> Result<()> {
        let numbers = to_json(&tasks.iter().map(|task| task.0).collect::<Vec<_>>());
        for sql in [
            "DELETE FROM letters WHERE task IN (SELECT id FROM tasks WHERE is_open = 0 AND id IN (SELECT value FROM json_each($1)))",
            "DELETE FROM questions WHERE is_open = 0 AND task IN (SELECT value FROM json_each($1))",
        ] {
            sqlx::query(sql).bind(&numbers).execute(self.tx.sql()).await?;
        }
        Ok(())
    }
}
