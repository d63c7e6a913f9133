//! The host store: one machine's own database, and the truth about its tasks.

mod documents;
mod records;
mod retention;
mod unattended;
mod work_log;

use std::path::Path;

use serde::de::DeserializeOwned;
use sqlx::{Any, Executor};
use tieline_core::{Event, QuestionId, SendId, TaskId};

pub use self::{
    documents::StoredDocument,
    records::{
        AgentSession, Checkout, CommitRange, LandedCommits, PromptSubject, Pushed, QuestionRecord, Rebase,
        RequestedBase, TaskRecord, WorkerInput, WorkerInputBody, WorkerInputStage,
    },
    unattended::{BudgetKind, ChainPlace, PullRequestFixes, Reviewing, Spending},
};
use crate::{
    DatabaseLocation, Result, Waiter,
    db::{Columns, Db, Tx, to_json},
};

const MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/host/0001_first.sql"),
    include_str!("../../migrations/host/0002_supervisors.sql"),
    include_str!("../../migrations/host/0003_typed_events.sql"),
];
const EVENTS_TOPIC: &str = "events";
const SETTINGS_TOPIC: &str = "settings";
const DOCUMENTS_TOPIC: &str = "shelves";
const TASK_BY_ID: &str = "SELECT doc FROM tasks WHERE id = $1";

#[derive(Clone)]
pub struct HostStore {
    db: Db,
}

/// The numbers that the host store hands out, each never twice.
#[derive(Clone, Copy)]
pub enum Counter {
    Event,
    Task,
    WorkerInput,
}

impl Counter {
    fn name(self) -> &'static str {
        match self {
            Self::Event => "event",
            Self::Task => "task",
            Self::WorkerInput => "letter",
        }
    }
}

impl HostStore {
    pub async fn open(path: &Path) -> Result<Self> {
        Ok(Self { db: Db::open(&DatabaseLocation::Sqlite(path.into()), MIGRATIONS).await? })
    }

    pub async fn close(&self) {
        self.db.close().await;
    }

    pub async fn begin(&self) -> Result<HostTx> {
        Ok(HostTx { tx: self.db.begin().await? })
    }

    /// Hears of new events, also those that another process adds and [announces](Self::announce).
    pub fn watch_events(&self) -> Result<Waiter> {
        self.db.wakers.subscribe_everywhere(EVENTS_TOPIC.into())
    }

    /// Hears when a document is stored or deleted, also by another process that [announces](Self::announce) it.
    pub fn watch_documents(&self) -> Result<Waiter> {
        self.db.wakers.subscribe_everywhere(DOCUMENTS_TOPIC.into())
    }

    /// Tells the other processes that this process has added events, or changed a document.
    pub fn announce(&self) {
        self.db.wakers.wake_others(EVENTS_TOPIC);
        self.db.wakers.wake_others(DOCUMENTS_TOPIC);
    }

    /// Hears when another process [says](Self::announce_settings) that it changed the machine's settings.
    pub fn watch_settings(&self) -> Result<Waiter> {
        self.db.wakers.subscribe_everywhere(SETTINGS_TOPIC.into())
    }

    pub fn announce_settings(&self) {
        self.db.wakers.wake_others(SETTINGS_TOPIC);
    }

    /// Hears when a task's inputs change.
    pub fn watch_inputs(&self, task: TaskId) -> Waiter {
        self.db.wakers.subscribe(task.to_string())
    }

    /// The events after an id, oldest first.
    pub async fn events_after(&self, id: i64, limit: i64) -> Result<Vec<Event>> {
        fetch_json(&self.db.readers, "SELECT doc FROM events WHERE id > $1 ORDER BY id LIMIT $2", &[id, limit]).await
    }

    pub async fn task(&self, id: TaskId) -> Result<Option<TaskRecord>> {
        Ok(fetch_json(&self.db.readers, TASK_BY_ID, &[id.0]).await?.pop())
    }

    pub async fn has_taken(&self, send: &SendId) -> Result<bool> {
        let query = sqlx::query("SELECT id FROM sends WHERE id = $1").bind(send.as_str());
        Ok(query.fetch_optional(&self.db.readers).await?.is_some())
    }

    pub async fn open_tasks(&self) -> Result<Vec<TaskRecord>> {
        fetch_json(&self.db.readers, "SELECT doc FROM tasks WHERE is_open = 1 ORDER BY id", &[]).await
    }

    pub async fn finished_tasks(&self) -> Result<Vec<TaskRecord>> {
        fetch_json(&self.db.readers, "SELECT doc FROM tasks WHERE is_open = 0 ORDER BY id", &[]).await
    }
}

/// A write to the host store. Dropping it rolls back.
pub struct HostTx {
    tx: Tx,
}

impl HostTx {
    pub async fn commit(self) -> Result<()> {
        self.tx.commit().await
    }

    pub async fn next(&mut self, counter: Counter) -> Result<i64> {
        let query = sqlx::query_scalar("UPDATE counters SET value = value + 1 WHERE name = $1 RETURNING value");
        Ok(query.bind(counter.name()).fetch_one(self.tx.sql()).await?)
    }

    /// Makes sure that a counter's next number is above `used`. Returns whether it had to move.
    pub async fn skip_past(&mut self, counter: Counter, used: i64) -> Result<bool> {
        let query = sqlx::query("UPDATE counters SET value = $2 WHERE name = $1 AND value < $2");
        Ok(query.bind(counter.name()).bind(used).execute(self.tx.sql()).await?.rows_affected() == 1)
    }

    /// The last number that a counter handed out.
    pub async fn last(&mut self, counter: Counter) -> Result<i64> {
        let query = sqlx::query_scalar("SELECT value FROM counters WHERE name = $1").bind(counter.name());
        Ok(query.fetch_one(self.tx.sql()).await?)
    }

    /// Records that a send was taken. Returns false if it had been before.
    pub async fn take_send(&mut self, id: &SendId) -> Result<bool> {
        let query = sqlx::query("INSERT INTO sends (id) VALUES ($1) ON CONFLICT DO NOTHING").bind(id.as_str());
        Ok(query.execute(self.tx.sql()).await?.rows_affected() == 1)
    }

    pub async fn append(&mut self, event: &Event) -> Result<()> {
        let query = sqlx::query("INSERT INTO events (id, doc) VALUES ($1, $2)").bind(event.id).bind(to_json(event));
        query.execute(self.tx.sql()).await?;
        self.tx.wake(EVENTS_TOPIC.into());
        Ok(())
    }

    pub async fn task(&mut self, id: TaskId) -> Result<Option<TaskRecord>> {
        Ok(fetch_json(self.tx.sql(), TASK_BY_ID, &[id.0]).await?.pop())
    }

    /// The task that a request became.
    pub async fn task_of(&mut self, request: &SendId) -> Result<Option<TaskId>> {
        let query = sqlx::query_scalar("SELECT id FROM tasks WHERE request = $1").bind(request.as_str());
        Ok(query.fetch_optional(self.tx.sql()).await?.map(TaskId))
    }

    pub async fn put_task(&mut self, record: &TaskRecord) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO tasks (id, request, is_open, doc) VALUES ($1, $2, $3, $4)
             ON CONFLICT (id) DO UPDATE SET is_open = $3, doc = $4",
        );
        let task = &record.task;
        // Of the tasks that race on a request, the first counts as the task that the request became.
        let request = task.request.as_ref().map(|request| match task.race.first() {
            Some(first) if *first != task.id => format!("{request} {}", task.id),
            _ => request.to_string(),
        });
        let query = query.bind(task.id.0).bind(request).bind(i64::from(task.state.is_open()));
        query.bind(to_json(record)).execute(self.tx.sql()).await?;
        Ok(())
    }

    pub async fn question(&mut self, id: QuestionId) -> Result<Option<QuestionRecord>> {
        Ok(fetch_json(self.tx.sql(), "SELECT doc FROM questions WHERE id = $1", &[id.0]).await?.pop())
    }

    /// A task's open questions, oldest first.
    pub async fn open_questions(&mut self, task: TaskId) -> Result<Vec<QuestionRecord>> {
        fetch_json(self.tx.sql(), "SELECT doc FROM questions WHERE task = $1 AND is_open = 1 ORDER BY id", &[task.0])
            .await
    }

    pub async fn put_question(&mut self, record: &QuestionRecord) -> Result<()> {
        let query = sqlx::query("INSERT OR REPLACE INTO questions (id, task, is_open, doc) VALUES ($1, $2, $3, $4)");
        let question = &record.question;
        let query = query.bind(question.id.0).bind(question.task.0).bind(i64::from(question.is_open()));
        query.bind(to_json(record)).execute(self.tx.sql()).await?;
        Ok(())
    }

    /// The inputs that a task's worker has yet to act on, oldest first. Inputs are stored in the table `letters`.
    pub async fn unread_inputs(&mut self, task: TaskId) -> Result<Vec<WorkerInput>> {
        fetch_json(self.tx.sql(), "SELECT doc FROM letters WHERE task = $1 AND is_read = 0 ORDER BY id", &[task.0])
            .await
    }

    /// The inputs that a task's worker has acted on, oldest first.
    pub async fn read_inputs(&mut self, task: TaskId) -> Result<Vec<WorkerInput>> {
        fetch_json(self.tx.sql(), "SELECT doc FROM letters WHERE task = $1 AND is_read = 1 ORDER BY id", &[task.0])
            .await
    }

    pub async fn put_input(&mut self, input: &WorkerInput) -> Result<()> {
        let query = sqlx::query("INSERT OR REPLACE INTO letters (id, task, is_read, doc) VALUES ($1, $2, $3, $4)");
        let query = query.bind(input.id).bind(input.task.0).bind(i64::from(input.stage == WorkerInputStage::Read));
        query.bind(to_json(input)).execute(self.tx.sql()).await?;
        self.tx.wake(input.task.to_string());
        Ok(())
    }

    pub async fn remove_input(&mut self, input: &WorkerInput) -> Result<()> {
        sqlx::query("DELETE FROM letters WHERE id = $1").bind(input.id).execute(self.tx.sql()).await?;
        Ok(())
    }
}

async fn fetch_json<T: DeserializeOwned>(
    sql: impl Executor<'_, Database = Any>,
    query: &'static str,
    numbers: &[i64],
) -> Result<Vec<T>> {
    let query = numbers.iter().fold(sqlx::query(query), |query, number| query.bind(*number));
    query.fetch_all(sql).await?.iter().map(|row| row.json("doc")).collect()
}
