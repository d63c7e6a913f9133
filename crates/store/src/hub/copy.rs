//! Copies one hub database into another, on either engine. A backup, a restore and a move to PostgreSQL are all this.
//!
//! The source is read as of one moment and the target is written in one transaction, so both may be in use meanwhile.

use futures::TryStreamExt;
use sqlx::{
    AnyConnection, AssertSqlSafe, Column, Executor, Row, SqlSafeStr, Statement,
    any::{AnyRow, AnyTypeInfoKind},
};

use super::HubStore;
use crate::{Result, Waiter, db::Tx};

/// The setting, and the topic, that change with each restore.
const RESTORED: &str = "restored";
const BATCH_ROWS: usize = 200;
const BATCH_BYTES: usize = 4 << 20;

/// What a restore must not turn back: numbers that were given out, tokens that were revoked, what was cancelled, and
/// the key that running replicas share. Each is read from the target before the copy, and written after it.
const PRESERVED_BY_RESTORE: [(&str, &str); 7] = [
    ("SELECT name, value FROM settings WHERE name = 'secret'", "UPDATE settings SET value = $2 WHERE name = $1"),
    ("SELECT id, last_seq FROM accounts", "UPDATE accounts SET last_seq = $2 WHERE id = $1 AND last_seq < $2"),
    (
        "SELECT account, last_message, last_reply FROM mailboxes",
        "INSERT INTO mailboxes (account, last_message, last_reply) SELECT id, $2, $3 FROM accounts WHERE id = $1
         ON CONFLICT (account) DO UPDATE SET last_message = $2, last_reply = $3
         WHERE mailboxes.last_message <= $2 AND mailboxes.last_reply <= $3",
    ),
    (
        "SELECT hash, revoked_at FROM credentials WHERE revoked_at IS NOT NULL",
        "UPDATE credentials SET revoked_at = $2 WHERE hash = $1 AND revoked_at IS NULL",
    ),
    (
        "SELECT id, name FROM accounts WHERE is_disabled = 1",
        "UPDATE accounts SET is_disabled = 1 WHERE id = $1 AND name = $2",
    ),
    (
        r#"SELECT account, id, receipt FROM sends WHERE outgoing IS NULL AND receipt LIKE '%"dropped"%'"#,
        "UPDATE sends SET outgoing = NULL, is_held = 0, receipt = $3 WHERE account = $1 AND id = $2 AND outgoing IS NOT NULL",
    ),
    (
        "SELECT account, id, seq, credential, machine, fingerprint, created_at, outgoing, receipt, seen FROM sends
         WHERE kind = 'cancel' AND outgoing IS NOT NULL",
        "INSERT INTO sends (account, id, seq, credential, machine, fingerprint, created_at, outgoing, receipt, seen, kind)
         SELECT id, $2, $3, $4, $5, $6, $7, $8, $9, $10, 'cancel' FROM accounts WHERE id = $1 ON CONFLICT DO NOTHING",
    ),
];

#[derive(Debug, PartialEq)]
pub struct CopiedRows {
    pub accounts: u64,
    pub tasks: u64,
    pub events: u64,
}

type AnySqlQuery<'a> = sqlx::query::Query<'a, sqlx::Any, sqlx::any::AnyArguments>;

/// Binds a row's values to a query. Every column is a whole number or text.
fn bind<'a>(mut query: AnySqlQuery<'a>, row: &AnyRow, are_text: &[bool]) -> Result<AnySqlQuery<'a>> {
    for (index, is_text) in are_text.iter().enumerate() {
        query = if *is_text {
            query.bind(row.try_get::<Option<String>, _>(index)?)
        } else {
            query.bind(row.try_get::<Option<i64>, _>(index)?)
        };
    }
    Ok(query)
}

/// The name of each column that a query returns, and whether it is text.
async fn columns(connection: &mut AnyConnection, query: &str) -> Result<(Vec<String>, Vec<bool>)> {
    let statement = connection.prepare(AssertSqlSafe(query).into_sql_str()).await?;
    let describe = |column: &<sqlx::Any as sqlx::Database>::Column| {
        (column.name().to_owned(), column.type_info().kind() == AnyTypeInfoKind::Text)
    };
    Ok(statement.columns().iter().map(describe).unzip())
}

async fn copy_table(from: &mut AnyConnection, to: &mut Tx, table: &str) -> Result<u64> {
    let (names, are_text) = columns(to.sql(), &format!("SELECT * FROM {table}")).await?;
    let names = names.join(", ");
    let mut rows = sqlx::query(AssertSqlSafe(format!("SELECT {names} FROM {table}"))).fetch(from);
    let mut count = 0;
    loop {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while batch.len() < BATCH_ROWS
            && bytes < BATCH_BYTES
            && let Some(row) = rows.try_next().await?
        {
            bytes += (0..row.len()).filter_map(|index| row.try_get::<&str, _>(index).ok()).map(str::len).sum::<usize>();
            batch.push(row);
        }
        if batch.is_empty() {
            return Ok(count);
        }
        let width = are_text.len();
        let placeholders =
            |row: usize| (1..=width).map(|at| format!("${}", row * width + at)).collect::<Vec<_>>().join(", ");
        let values = (0..batch.len()).map(placeholders).collect::<Vec<_>>().join("), (");
        let insert = sqlx::query(AssertSqlSafe(format!("INSERT INTO {table} ({names}) VALUES ({values})")));
        batch.iter().try_fold(insert, |insert, row| bind(insert, row, &are_text))?.execute(to.sql()).await?;
        count += batch.len() as u64;
    }
}

impl HubStore {
    /// Every table but `migrations` and the replicas' own. A table comes after those that it refers to.
    pub const TABLES: [&str; 23] = [
        "accounts",
        "settings",
        "credentials",
        "machines",
        "sends",
        "send_keys",
        "tasks",
        "task_words",
        "reviews",
        "questions",
        "events",
        "bookmarks",
        "mailboxes",
        "messages",
        "replies",
        "passes",
        "apps",
        "listeners",
        "hooks",
        "hook_events",
        "audit",
        "joins",
        "attachments",
    ];

    /// Whether the database holds anything that a person made: a task, a send, a message or a second account.
    pub async fn is_used(&self) -> Result<bool> {
        let query = sqlx::query(
            "SELECT 1 AS used FROM accounts WHERE id > 1 OR last_seq > 0 UNION ALL SELECT 1 FROM mailboxes WHERE last_message > 0
             UNION ALL SELECT 1 FROM apps LIMIT 1",
        );
        Ok(query.fetch_optional(&self.db.readers).await?.is_some())
    }

    /// The id of each send that has yet to reach its machine, with that machine's name.
    pub async fn waiting_sends(&self) -> Result<Vec<(String, String)>> {
        let query = sqlx::query_as(
            "SELECT id, machine FROM sends WHERE outgoing IS NOT NULL AND kind <> 'cancel' ORDER BY account, seq",
        );
        Ok(query.fetch_all(&self.db.readers).await?)
    }

    /// Replaces all that this database holds with what `source` holds.
    pub async fn replace_with(&self, source: &Self) -> Result<CopiedRows> {
        const LONG_IDLE_TIMEOUT: &str = "SET LOCAL idle_in_transaction_session_timeout = '10min'";
        let snapshot = if source.is_shared() { "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" } else { "BEGIN" };
        let mut from = source.db.readers.begin_with(snapshot).await?;
        let mut tx = self.db.begin().await?;
        if source.is_shared() {
            from.execute(LONG_IDLE_TIMEOUT).await?;
        }
        if self.is_shared() {
            tx.sql().execute(LONG_IDLE_TIMEOUT).await?;
            // Readers go on, and see the old rows until the commit.
            tx.sql().execute(AssertSqlSafe(format!("LOCK {} IN EXCLUSIVE MODE", Self::TABLES.join(", ")))).await?;
        }
        let mut preserved = Vec::new();
        for (read, write) in PRESERVED_BY_RESTORE {
            preserved.push((write, columns(tx.sql(), read).await?.1, tx.sql().fetch_all(read).await?));
        }
        for table in Self::TABLES.iter().rev() {
            tx.sql().execute(AssertSqlSafe(format!("DELETE FROM {table}"))).await?;
        }
        let mut counts = std::collections::HashMap::new();
        for table in Self::TABLES {
            counts.insert(table, copy_table(&mut from, &mut tx, table).await?);
        }
        for (write, are_text, rows) in preserved {
            for row in rows {
                bind(sqlx::query(write), &row, &are_text)?.execute(tx.sql()).await?;
            }
        }
        tx.sql().execute("UPDATE listeners SET replica = NULL").await?;
        let mark = sqlx::query(
            "INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2",
        );
        mark.bind(RESTORED).bind(rand::random::<u64>().to_string()).execute(tx.sql()).await?;
        tx.wake_everywhere(RESTORED.into());
        tx.commit().await?;
        let [accounts, tasks, events] = ["accounts", "tasks", "events"].map(|table| counts[table]);
        Ok(CopiedRows { accounts, tasks, events })
    }

    /// Makes a SQLite file whole by itself, and closes it.
    pub async fn seal(self) -> Result<()> {
        self.db.seal().await
    }

    pub fn watch_restores(&self) -> Result<Waiter> {
        self.db.wakers.subscribe_everywhere(RESTORED.into())
    }

    /// Returns a random value that changes with each restore.
    pub async fn last_restore(&self) -> Result<Option<String>> {
        self.setting(RESTORED).await
    }
}
