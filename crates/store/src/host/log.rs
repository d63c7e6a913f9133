//! The work log that `tieline task` keeps.

use tieline_core::{
    TaskId,
    worklog::{Fields, WorkLogEntry},
};

use super::{HostStore, HostTx, docs};
use crate::{Result, Waiter, db::to_json};

const LOG: &str = "log";
const ENTRIES: &str = "SELECT doc FROM log_entries WHERE id > $1 ORDER BY id LIMIT $2";
const TASK: &str = "SELECT doc FROM log_tasks WHERE id = $1";

impl HostStore {
    /// Hears of new entries, whichever process adds them.
    pub fn watch_log(&self) -> Result<Waiter> {
        self.db.wakers.subscribe_everywhere(LOG.into())
    }

    pub async fn log_after(&self, id: i64, limit: i64) -> Result<Vec<WorkLogEntry>> {
        docs(&self.db.readers, ENTRIES, &[id, limit]).await
    }

    pub async fn log_tasks(&self) -> Result<Vec<Fields>> {
        docs(&self.db.readers, "SELECT doc FROM log_tasks ORDER BY id", &[]).await
    }

    pub async fn log_task(&self, id: TaskId) -> Result<Option<Fields>> {
        Ok(docs(&self.db.readers, TASK, &[id.0]).await?.pop())
    }
}

impl HostTx {
    pub async fn log_task(&mut self, id: TaskId) -> Result<Option<Fields>> {
        Ok(docs(self.tx.sql(), TASK, &[id.0]).await?.pop())
    }

    pub async fn put_log_task(&mut self, id: TaskId, fields: &Fields) -> Result<()> {
        let query = sqlx::query("INSERT OR REPLACE INTO log_tasks (id, doc) VALUES ($1, $2)");
        query.bind(id.0).bind(to_json(fields)).execute(self.tx.sql()).await?;
        Ok(())
    }

    pub async fn log_entry(&mut self, id: i64) -> Result<Option<WorkLogEntry>> {
        Ok(docs(self.tx.sql(), "SELECT doc FROM log_entries WHERE id = $1", &[id]).await?.pop())
    }

    pub async fn log_has_key(&mut self, dedupe: &str) -> Result<bool> {
        let query = sqlx::query("SELECT id FROM log_entries WHERE dedupe = $1").bind(dedupe);
        Ok(query.fetch_optional(self.tx.sql()).await?.is_some())
    }

    pub async fn add_to_log(&mut self, entry: &WorkLogEntry) -> Result<()> {
        let query = sqlx::query("INSERT INTO log_entries (id, dedupe, doc) VALUES ($1, $2, $3)");
        query.bind(entry.id).bind(&entry.dedupe).bind(to_json(entry)).execute(self.tx.sql()).await?;
        self.tx.wake_everywhere(LOG.into());
        Ok(())
    }
}
