//! Removing what is old, a page at a time, so that writers are not kept waiting.

use jiff::Timestamp;
use tieline_core::AccountId;

use super::HubStore;
use crate::Result;

/// A task that is open, or whose work has yet to land, keeps its events.
const DELETE_OLD_HISTORY: [&str; 3] = [
    "DELETE FROM events WHERE account = $1 AND seq IN (SELECT seq FROM events WHERE account = $1 AND received_at < $2
       AND NOT EXISTS (SELECT 1 FROM tasks WHERE tasks.account = $1 AND tasks.id = events.task AND tasks.machine = events.machine
         AND stage NOT IN ('completed', 'failed', 'cancelled', 'discarded')) LIMIT 1000)",
    "DELETE FROM hook_events WHERE account = $1 AND seq IN
       (SELECT seq FROM hook_events WHERE account = $1 AND received_at < $2 LIMIT 1000)",
    "DELETE FROM sends WHERE account = $1 AND id IN
       (SELECT id FROM sends WHERE account = $1 AND created_at < $2 AND outgoing IS NULL LIMIT 1000)",
];
/// A task's review, and the words that a search finds it by, go when its events do.
const FORGET_OLD_WORDS: [&str; 2] = [
    "DELETE FROM reviews WHERE account = $1 AND changed_at < $2
       AND NOT EXISTS (SELECT 1 FROM events WHERE events.account = $1 AND events.task = reviews.task AND events.machine = reviews.machine)",
    "UPDATE task_words SET words = labels WHERE account = $1 AND seq IN
       (SELECT w.seq FROM task_words w JOIN tasks t ON t.account = w.account AND t.seq = w.seq WHERE w.account = $1
          AND changed_at < $2 AND words <> labels AND stage IN ('completed', 'failed', 'cancelled', 'discarded') LIMIT 1000)",
];
const DELETE_OLD_ATTACHMENTS: &str = "DELETE FROM attachments WHERE account = $1 AND id IN
    (SELECT id FROM attachments WHERE account = $1 AND received_at < $2 LIMIT 20)";
const DELETE_OLD_KEYS: &str = "DELETE FROM send_keys WHERE (credential, send_key) IN
    (SELECT credential, send_key FROM send_keys WHERE account = $1 AND created_at < $2 LIMIT 1000) AND created_at < $2";

/// What tasks, their words and reviews, and open questions take, which is never removed to make room.
const LASTING_BYTES: &str = "SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM
    (SELECT OCTET_LENGTH(doc) AS size FROM tasks WHERE account = $1
     UNION ALL SELECT OCTET_LENGTH(words) FROM task_words WHERE account = $1
     UNION ALL SELECT OCTET_LENGTH(doc) FROM reviews WHERE account = $1
     UNION ALL SELECT OCTET_LENGTH(doc) FROM questions WHERE account = $1 AND is_open = 1) AS sizes";
/// The newest sequence number that does not fit in `$2` bytes along with all that is newer.
const LAST_THAT_DOES_NOT_FIT: &str = "SELECT seq FROM (SELECT seq, SUM(size) OVER (ORDER BY seq DESC) AS total FROM
    (SELECT seq, OCTET_LENGTH(doc) AS size FROM events WHERE account = $1
     UNION ALL SELECT seq, OCTET_LENGTH(doc) FROM questions WHERE account = $1 AND is_open = 0) AS sizes) AS totals
    WHERE total > $2 ORDER BY seq DESC LIMIT 1";
const DELETE_UP_TO_SEQ: [&str; 2] = [
    "DELETE FROM events WHERE account = $1 AND seq IN (SELECT seq FROM events WHERE account = $1 AND seq <= $2 LIMIT 1000)",
    "DELETE FROM questions WHERE account = $1 AND is_open = 0 AND seq <= $2",
];

impl HubStore {
    /// Removes the oldest events and settled questions until the account's take no more than `bytes`. Returns false,
    /// with nothing removed, if its tasks and open questions alone take more.
    pub async fn trim_events(&self, account: AccountId, bytes: u64) -> Result<bool> {
        let lasting: i64 = sqlx::query_scalar(LASTING_BYTES).bind(account.0).fetch_one(&self.db.readers).await?;
        let room = bytes as i64 - lasting;
        let query = sqlx::query_scalar(LAST_THAT_DOES_NOT_FIT).bind(account.0).bind(room);
        if let Some(seq) = query.fetch_optional(&self.db.readers).await?.filter(|_| room >= 0) {
            for sql in DELETE_UP_TO_SEQ {
                self.delete_in_pages(sql, account, seq).await?;
            }
        }
        Ok(room >= 0)
    }

    /// Removes events, hooks' calls and receipts. Returns how many.
    pub async fn forget_history(&self, account: AccountId, before: Timestamp) -> Result<u64> {
        let mut removed = 0;
        for sql in DELETE_OLD_HISTORY {
            removed += self.delete_in_pages(sql, account, before.as_millisecond()).await?;
        }
        for sql in FORGET_OLD_WORDS {
            self.delete_in_pages(sql, account, before.as_millisecond()).await?;
        }
        Ok(removed)
    }

    pub async fn forget_attachments(&self, account: AccountId, before: Timestamp) -> Result<u64> {
        self.delete_in_pages(DELETE_OLD_ATTACHMENTS, account, before.as_millisecond()).await
    }

    pub async fn forget_keys(&self, account: AccountId, before: Timestamp) -> Result<u64> {
        self.delete_in_pages(DELETE_OLD_KEYS, account, before.as_millisecond()).await
    }

    async fn delete_in_pages(&self, sql: &'static str, account: AccountId, bound: i64) -> Result<u64> {
        let mut removed = 0;
        loop {
            let mut tx = self.begin(account).await?;
            let page = sqlx::query(sql).bind(account.0).bind(bound).execute(tx.sql()).await?;
            tx.commit().await?;
            match page.rows_affected() {
                0 => return Ok(removed),
                count => removed += count,
            }
        }
    }
}
