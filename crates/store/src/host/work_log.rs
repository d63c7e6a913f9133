//! The work log that `tieline task` keeps.

use tieline_core::{
    TaskId,
    worklog::{Fields, WorkLogEntry},
};

use super::{HostStore, HostTx, fetch_json};
use crate::{Result, Waiter, db::to_json};

const WORK_LOG_TOPIC: &str = "log";
const ENTRIES_AFTER_ID: &str = "SELECT doc FROM log_entries WHERE id > $1 ORDER BY id LIMIT $2";
const TASK_BY_ID: &str = "SELECT doc FROM log_tasks WHERE id = $1";

impl HostStore {
    /// Hears of new entries, whichever process adds them.
    pub fn watch_log(&self) -> Result<Waiter> {
        self.db.wakers.subscribe_everywhere(WORK_LOG_TOPIC.into())
    }

    pub async fn log_after(&self, id: i64, limit: i64) -> Result<Vec<WorkLogEntry>> {
        fetch_json(&self.db.readers, ENTRIES_AFTER_ID, &[id, limit]).await
    }

    pub async fn log_tasks(&self) -> Result<Vec<Fields>> {
        fetch_json(&self.db.readers, "SELECT doc FROM log_tasks ORDER BY id", &[]).await
    }

    pub async fn log_task(&self, id: TaskId) -> Result<Option<Fields>> {
        Ok(fetch_json(&self.db.readers, TASK_BY_ID, &[id.0]).await?.pop())
    }
}

impl HostTx {
    pub async fn log_task(&mut self, id: TaskId) -> Result<Option<Fields>> {
        Ok(fetch_json(self.tx.sql(), TASK_BY_ID, &[id.0]).await?.pop())
    }

    pub async fn put_log_task(&mut self, id: TaskId, fields: &Fields) -> Result<()> {
        let query = sqlx::query("INSERT OR REPLACE INTO log_tasks (id, doc) VALUES ($1, $2)");
        query.bind(id.0).bind(to_json(fields)).execute(self.tx.sql()).await?;
        Ok(())
    }

    pub async fn log_entry(&mut self, id: i64) -> Result<Option<WorkLogEntry>> {
        Ok(fetch_json(self.tx.sql(), "SELECT doc FROM log_entries WHERE id = $1", &[id]).await?.pop())
    }

    pub async fn log_has_key(&mut self, dedupe: &str) -> Result<bool> {
        let query = sqlx::query("SELECT id FROM log_entries WHERE dedupe = $1").bind(dedupe);
        Ok(query.fetch_optional(self.tx.sql()).await?.is_some())
    }

    pub async fn add_to_log(&mut self, entry: &WorkLogEntry) -> Result<()> {
        let query = sqlx::query("INSERT INTO log_entries (id, dedupe, doc) VALUES ($1, $2, $3)");
        query.bind(entry.id).bind(&entry.dedupe).bind(to_json(entry)).execute(self.tx.sql()).await?;
        self.tx.wake_everywhere(WORK_LOG_TOPIC.into());
        Ok(())
    }
}
