//! The hub's copy of what the machines' host stores say: events, and the latest value of each task and question.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use sqlx::{Row, any::AnyRow};
use tieline_core::{AccountId, Event, EventKind, Name, Question, QuestionId, Receipt, SendState, Task, TaskId};

use super::{Credential, HubStore, events_topic, reserve, sends, task_index};
use crate::{
    Error, Result,
    db::{Columns, Tx, to_json},
};

/// A record, with the machine it came from and its place in the account's order.
#[derive(Clone, Debug)]
pub struct Mirrored<T> {
    pub seq: i64,
    pub machine: Name,
    pub value: T,
}

pub(super) fn read_all<T: DeserializeOwned>(rows: Vec<AnyRow>) -> Result<Vec<Mirrored<T>>> {
    let read = |row: &AnyRow| {
        Ok(Mirrored { seq: row.try_get("seq")?, machine: row.parsed("machine")?, value: row.json("doc")? })
    };
    rows.iter().map(read).collect()
}

pub struct EventFilter<'a> {
    pub kinds: &'a [EventKind],
    /// The machine to filter by, when there is no `task`.
    pub machine: Option<&'a Name>,
    pub task: Option<(&'a Name, TaskId)>,
}

/// Joins the kinds into one string to search, because `Any` cannot bind a list.
pub(super) fn kind_list(kinds: &[EventKind]) -> String {
    kinds.iter().map(|kind| format!(",{kind},")).collect()
}

/// Writes ids as an SQL list. No task has the id 0, which keeps the list from being empty.
fn id_list(ids: &[TaskId]) -> String {
    ids.iter().fold("0".into(), |list, id| format!("{list}, {}", id.0))
}

impl HubStore {
    /// Mirrors the events of a machine that follow the one with the id `after`. Those that it already has change
    /// nothing.
    pub async fn mirror(
        &self,
        account: AccountId,
        machine: &Name,
        after: i64,
        events: &[Event],
        now: Timestamp,
    ) -> Result<()> {
        let mut tx = self.begin(account).await?;
        let first = reserve(&mut tx, account, events.len() as i64).await?;
        let query = sqlx::query_scalar("SELECT last_event FROM machines WHERE account = $1 AND name = $2");
        let mut last: i64 = query.bind(account.0).bind(machine.as_str()).fetch_one(tx.sql()).await?;
        if last < after {
            return Err(Error::Restored);
        }
        let mut last_at = None;
        for (seq, event) in (first..).zip(events) {
            if event.id > last {
                apply_event(&mut tx, account, machine, seq, event, now).await?;
                last = event.id;
                last_at = Some(event.at.to_string());
            }
        }
        let query = sqlx::query(
            "UPDATE machines SET last_event = $3, last_event_at = COALESCE($4, last_event_at), seen_at = $5
             WHERE account = $1 AND name = $2",
        );
        let query = query.bind(account.0).bind(machine.as_str()).bind(last).bind(last_at);
        query.bind(now.as_millisecond()).execute(tx.sql()).await?;
        tx.wake(events_topic(account));
        tx.commit().await
    }

    /// The newest sequence number. Every event up to it can be read, and none will appear there later.
    pub async fn head(&self, account: AccountId) -> Result<i64> {
        let query = sqlx::query_scalar("SELECT last_seq FROM accounts WHERE id = $1").bind(account.0);
        Ok(query.fetch_one(&self.db.readers).await?)
    }

    /// The cursor that skips every event received before `time`.
    pub async fn cursor_at(&self, account: AccountId, time: Timestamp) -> Result<i64> {
        let query = sqlx::query_scalar(
            "SELECT seq FROM events WHERE account = $1 AND received_at < $2 ORDER BY received_at DESC, seq DESC LIMIT 1",
        );
        Ok(query.bind(account.0).bind(time.as_millisecond()).fetch_optional(&self.db.readers).await?.unwrap_or(0))
    }

    /// The events after a sequence number, oldest first.
    pub async fn events_after(
        &self,
        account: AccountId,
        filter: &EventFilter<'_>,
        after: i64,
        limit: i64,
    ) -> Result<Vec<Mirrored<Event>>> {
        let query = match filter.task {
            None => sqlx::query(
                "SELECT seq, machine, doc FROM events WHERE account = $1 AND seq > $2 AND $3 LIKE '%,' || kind || ',%'
                 AND machine = COALESCE($5, machine) ORDER BY seq LIMIT $4",
            ),
            Some(_) => sqlx::query(
                "SELECT seq, machine, doc FROM events WHERE account = $1 AND seq > $2 AND $3 LIKE '%,' || kind || ',%'
                 AND machine = $5 AND task = $6 ORDER BY seq LIMIT $4",
            ),
        };
        let query = query.bind(account.0).bind(after).bind(kind_list(filter.kinds)).bind(limit);
        let query = match filter.task {
            Some((machine, task)) => query.bind(machine.as_str()).bind(task.0),
            None => query.bind(filter.machine.map(Name::as_str)),
        };
        read_all(query.fetch_all(&self.db.readers).await?)
    }

    /// One task's events of some kinds before a sequence number, newest first.
    pub async fn task_events_before(
        &self,
        account: AccountId,
        (machine, task): (&Name, TaskId),
        kinds: &[EventKind],
        before: i64,
        limit: i64,
    ) -> Result<Vec<Mirrored<Event>>> {
        let query = sqlx::query(
            "SELECT seq, machine, doc FROM events WHERE account = $1 AND task = $2 AND seq < $3 AND machine = $4
             AND $5 LIKE '%,' || kind || ',%' ORDER BY seq DESC LIMIT $6",
        );
        let query = query.bind(account.0).bind(task.0).bind(before).bind(machine.as_str());
        read_all(query.bind(kind_list(kinds)).bind(limit).fetch_all(&self.db.readers).await?)
    }

    /// The event that people know by this id, on every machine that has one.
    pub async fn events_by_id(&self, account: AccountId, id: i64) -> Result<Vec<Mirrored<Event>>> {
        let sql = "SELECT seq, machine, doc FROM events WHERE seq IN
                   (SELECT MAX(seq) FROM events WHERE account = $1 AND number = $2 GROUP BY machine) AND account = $1";
        self.by_id(sql, account, id).await
    }

    /// The task with this id, on every machine that has one.
    pub async fn tasks_by_id(&self, account: AccountId, id: TaskId) -> Result<Vec<Mirrored<Task>>> {
        self.by_id("SELECT seq, machine, doc FROM tasks WHERE account = $1 AND id = $2", account, id.0).await
    }

    /// The tasks with any of these ids, on every machine.
    pub async fn tasks_by_ids(&self, account: AccountId, ids: &[TaskId]) -> Result<Vec<Mirrored<Task>>> {
        let sql = format!("SELECT seq, machine, doc FROM tasks WHERE account = $1 AND id IN ({})", id_list(ids));
        read_all(sqlx::query(sqlx::AssertSqlSafe(sql)).bind(account.0).fetch_all(&self.db.readers).await?)
    }

    /// The last completion or failure of the tasks with any of these ids, on every machine.
    pub async fn results_by_ids(&self, account: AccountId, ids: &[TaskId]) -> Result<Vec<Mirrored<Event>>> {
        let sql = format!(
            "SELECT seq, machine, doc FROM events WHERE account = $1 AND seq IN (SELECT
               (SELECT seq FROM events e WHERE e.account = $1 AND e.task = t.id AND e.machine = t.machine
                AND e.kind IN ('completed', 'failed') ORDER BY e.seq DESC LIMIT 1)
             FROM tasks t WHERE t.account = $1 AND t.id IN ({}))",
            id_list(ids)
        );
        read_all(sqlx::query(sqlx::AssertSqlSafe(sql)).bind(account.0).fetch_all(&self.db.readers).await?)
    }

    /// The question with this id, on every machine that has one.
    pub async fn questions_by_id(&self, account: AccountId, id: QuestionId) -> Result<Vec<Mirrored<Question>>> {
        self.by_id("SELECT seq, machine, doc FROM questions WHERE account = $1 AND id = $2", account, id.0).await
    }

    async fn by_id<T: DeserializeOwned>(
        &self,
        sql: &'static str,
        account: AccountId,
        id: i64,
    ) -> Result<Vec<Mirrored<T>>> {
        read_all(sqlx::query(sql).bind(account.0).bind(id).fetch_all(&self.db.readers).await?)
    }

    /// Tasks before a sequence number, newest first.
    pub async fn tasks(
        &self,
        account: AccountId,
        machine: Option<&Name>,
        before: i64,
        limit: i64,
    ) -> Result<Vec<Mirrored<Task>>> {
        let query = sqlx::query(
            "SELECT seq, machine, doc FROM tasks WHERE account = $1 AND seq < $2 AND machine = COALESCE($3, machine)
             ORDER BY seq DESC LIMIT $4",
        );
        let query = query.bind(account.0).bind(before).bind(machine.map(Name::as_str)).bind(limit);
        read_all(query.fetch_all(&self.db.readers).await?)
    }

    /// Open questions after a sequence number, oldest first. Those of a machine that was removed cannot be answered.
    pub async fn open_questions(
        &self,
        account: AccountId,
        machine: Option<&Name>,
        task: Option<TaskId>,
        after: i64,
        limit: i64,
    ) -> Result<Vec<Mirrored<Question>>> {
        let query = sqlx::query(
            "SELECT seq, machine, doc FROM questions WHERE account = $1 AND is_open = 1 AND seq > $2
             AND machine = COALESCE($3, machine) AND task = COALESCE($4, task)
             AND machine IN (SELECT name FROM credentials WHERE account = $1 AND revoked_at IS NULL) ORDER BY seq LIMIT $5",
        );
        let query = query.bind(account.0).bind(after).bind(machine.map(Name::as_str)).bind(task.map(|task| task.0));
        read_all(query.bind(limit).fetch_all(&self.db.readers).await?)
    }

    /// How far a credential has read one feed.
    pub async fn bookmark(&self, reader: &Credential, feed: &str) -> Result<Option<i64>> {
        let query = sqlx::query_scalar("SELECT seq FROM bookmarks WHERE credential = $1 AND feed = $2");
        Ok(query.bind(&reader.id).bind(feed).fetch_optional(&self.db.readers).await?)
    }

    /// Moves a bookmark forward, never back.
    pub async fn advance_bookmark(&self, reader: &Credential, feed: &str, seq: i64) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO bookmarks (account, credential, feed, seq) VALUES ($1, $2, $3, $4)
             ON CONFLICT (credential, feed) DO UPDATE SET seq = $4 WHERE bookmarks.seq < $4",
        );
        query.bind(reader.account.0).bind(&reader.id).bind(feed).bind(seq).execute(&self.db.writers).await?;
        Ok(())
    }
}

async fn apply_event(
    tx: &mut Tx,
    account: AccountId,
    machine: &Name,
    seq: i64,
    event: &Event,
    now: Timestamp,
) -> Result<()> {
    let row = |sql: &'static str, id: i64| sqlx::query(sql).bind(account.0).bind(machine.as_str()).bind(id).bind(seq);
    let notice = sends::late_refusal(tx, account, event, now).await?;
    let receipt = &event.receipt;
    let event = notice.as_ref().unwrap_or(event);
    if event.kind() == EventKind::Reset {
        return reset_machine_ids(tx, account, machine).await;
    }
    task_index::apply_event(tx, account, machine, seq, event, now).await?;
    if let Some(question) = &event.question {
        let upsert =
            "INSERT INTO questions (account, machine, id, seq, task, is_open, doc) VALUES ($1, $2, $3, $4, $5, $6, $7)
                      ON CONFLICT (account, id, machine) DO UPDATE SET task = $5, is_open = $6, doc = $7";
        let query = row(upsert, question.id.0).bind(question.task.0).bind(i64::from(question.is_open()));
        query.bind(to_json(question)).execute(tx.sql()).await?;
    }
    if event.kind() != EventKind::Sync && !is_already_mirrored(tx, account, machine, event).await? {
        let insert = "INSERT INTO events (account, machine, id, seq, task, kind, received_at, doc, number)
                      VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)";
        let query =
            row(insert, event.id).bind(event.task.as_ref().map(|task| task.id.0)).bind(event.kind().to_string());
        query.bind(now.as_millisecond()).bind(to_json(event)).bind(event.number()).execute(tx.sql()).await?;
    }
    if let Some(receipt) = receipt {
        sends::settle(tx, account, machine, receipt).await?;
    }
    Ok(())
}

/// Whether this entry of a work log came before. A host whose store was restored reads its log again from further back.
async fn is_already_mirrored(tx: &mut Tx, account: AccountId, machine: &Name, event: &Event) -> Result<bool> {
    let Some(logged) = event.work_log_reference() else { return Ok(false) };
    let query = sqlx::query("SELECT seq, machine, doc FROM events WHERE account = $1 AND number = $2 AND machine = $3");
    let earlier =
        read_all::<Event>(query.bind(account.0).bind(logged.id).bind(machine.as_str()).fetch_all(tx.sql()).await?)?;
    Ok(earlier.iter().any(|earlier| earlier.value.at == event.at))
}

/// Frees a machine's ids for its new tasks and questions. Its old events stay in the account's order.
async fn reset_machine_ids(tx: &mut Tx, account: AccountId, machine: &Name) -> Result<()> {
    for sql in [
        "DELETE FROM task_words WHERE account = $1 AND seq IN (SELECT seq FROM tasks WHERE account = $1 AND machine = $2)",
        "DELETE FROM reviews WHERE account = $1 AND machine = $2",
        "DELETE FROM tasks WHERE account = $1 AND machine = $2",
        "DELETE FROM questions WHERE account = $1 AND machine = $2",
        "UPDATE events SET task = NULL, number = NULL WHERE account = $1 AND machine = $2 AND number IS NOT NULL",
    ] {
        sqlx::query(sql).bind(account.0).bind(machine.as_str()).execute(tx.sql()).await?;
    }
    let query = sqlx::query("SELECT receipt FROM sends WHERE account = $1 AND machine = $2 AND outgoing IS NULL");
    for row in query.bind(account.0).bind(machine.as_str()).fetch_all(tx.sql()).await? {
        if let Receipt { send, task: Some(task), .. } = row.json("receipt")? {
            let note = format!("It was on {task}, and the machine's ids have since started over.");
            sends::settle(tx, account, machine, &Receipt::bare(send, SendState::Recorded).noting(note)).await?;
        }
    }
    Ok(())
}
