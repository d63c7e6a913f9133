//! Removing what is old, a page at a time, so that writers are not kept waiting.

use jiff::Timestamp;
use tieline_core::AccountId;

use super::HubStore;
use crate::Result;

/// A task that is open, or whose work has yet to land, keeps its events.
const HISTORY: [&str; 3] = [
    "DELETE FROM events WHERE account = $1 AND seq IN (SELECT seq FROM events WHERE account = $1 AND received_at < $2
       AND NOT EXISTS (SELECT 1 FROM tasks WHERE tasks.account = $1 AND tasks.id = events.task AND tasks.machine = events.machine
         AND stage NOT IN ('completed', 'failed', 'cancelled')) LIMIT 1000)",
    "DELETE FROM hook_events WHERE account = $1 AND seq IN
       (SELECT seq FROM hook_events WHERE account = $1 AND received_at < $2 LIMIT 1000)",
    "DELETE FROM sends WHERE account = $1 AND id IN
       (SELECT id FROM sends WHERE account = $1 AND created_at < $2 AND outgoing IS NULL LIMIT 1000)",
];
const ATTACHMENTS: &str = "DELETE FROM attachments WHERE account = $1 AND id IN
    (SELECT id FROM attachments WHERE account = $1 AND received_at < $2 LIMIT 20)";
const KEYS: &str = "DELETE FROM send_keys WHERE (credential, send_key) IN
    (SELECT credential, send_key FROM send_keys WHERE account = $1 AND created_at < $2 LIMIT 1000) AND created_at < $2";

impl HubStore {
    /// Removes events, hooks' calls and receipts. Returns how many.
    pub async fn forget_history(&self, account: AccountId, before: Timestamp) -> Result<u64> {
        let mut removed = 0;
        for sql in HISTORY {
            removed += self.forget(sql, account, before).await?;
        }
        Ok(removed)
    }

    pub async fn forget_attachments(&self, account: AccountId, before: Timestamp) -> Result<u64> {
        self.forget(ATTACHMENTS, account, before).await
    }

    pub async fn forget_keys(&self, account: AccountId, before: Timestamp) -> Result<u64> {
        self.forget(KEYS, account, before).await
    }

    async fn forget(&self, sql: &'static str, account: AccountId, before: Timestamp) -> Result<u64> {
        let mut removed = 0;
        loop {
            let mut tx = self.begin(account).await?;
            let page = sqlx::query(sql).bind(account.0).bind(before.as_millisecond()).execute(tx.sql()).await?;
            tx.commit().await?;
            match page.rows_affected() {
                0 => return Ok(removed),
                count => removed += count,
            }
        }
    }
}
