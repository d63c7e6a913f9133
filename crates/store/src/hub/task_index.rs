//! Stores a task with what lists and searches select it by: its stage, what it needs its owner for, and its words.

use std::collections::HashSet;

use jiff::Timestamp;
use tieline_core::{AccountId, Event, EventKind, Name, Task};

use super::{
    HubStore,
    mirror::{kind_list, read_all},
    reserve,
};
use crate::{
    Result,
    db::{Columns, Tx, to_json},
};

/// The stage of a completed task whose work has yet to land.
pub const REVIEW: &str = "review";
/// The stage of a completed task whose work is being landed.
pub const LANDING: &str = "landing";
/// The stage of a discarded task. The stage of a task that is at none of these is its state.
pub const DISCARDED: &str = "discarded";

/// The events whose words a search finds their task by.
const SEARCHED_KINDS: [EventKind; 5] =
    [EventKind::Requested, EventKind::Followup, EventKind::Answered, EventKind::Completed, EventKind::Failed];
/// Room for the longest request and a long result.
const WORDS_BYTES: usize = 500_000;

fn stage(task: &Task) -> String {
    match task.state {
        _ if task.discarded.is_some() => DISCARDED.into(),
        _ if task.awaits_review() && task.attention().is_none() => LANDING.into(),
        _ if task.awaits_review() => REVIEW.into(),
        state => state.to_string(),
    }
}

fn searched_text(event: &Event) -> String {
    let files = event.evidence().map(|evidence| evidence.files.join(" ")).unwrap_or_default();
    format!("{} {files}", event.words())
}

/// Puts text in the form that is searched. PostgreSQL's text cannot hold a NUL.
pub(super) fn fold(text: &str) -> String {
    text.to_lowercase().replace('\0', " ")
}

/// Stores a task's latest value. `seq` becomes its place in the account's order if it is new. Returns its place.
async fn put_task(tx: &mut Tx, account: AccountId, machine: &Name, seq: i64, task: &Task) -> Result<i64> {
    let upsert = sqlx::query_scalar(
        "INSERT INTO tasks (account, machine, id, seq, doc, stage, attention, first_attempt, updated_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
         ON CONFLICT (account, id, machine) DO UPDATE SET doc = $5, stage = $6, attention = $7, first_attempt = $8, updated_at = $9,
           is_dismissed = CASE WHEN tasks.attention = $7 THEN tasks.is_dismissed ELSE 0 END
         RETURNING seq",
    );
    let attention = task.attention().map(|attention| attention.to_string()).unwrap_or_default();
    let query = upsert.bind(account.0).bind(machine.as_str()).bind(task.id.0).bind(seq).bind(to_json(task));
    let query = query.bind(stage(task)).bind(attention).bind(task.first_attempt().0);
    Ok(query.bind(task.updated.as_millisecond()).fetch_one(tx.sql()).await?)
}

/// Stores the task that an event carries, if it carries one.
pub(super) async fn apply_event(
    tx: &mut Tx,
    account: AccountId,
    machine: &Name,
    seq: i64,
    event: &Event,
    now: Timestamp,
) -> Result<()> {
    let Some(task) = &event.task else { return Ok(()) };
    let place = put_task(tx, account, machine, seq, task).await?;
    if SEARCHED_KINDS.contains(&event.kind()) {
        add_words(tx, account, place, task, &searched_text(event), now).await?;
    } else if place == seq || event.kind() == EventKind::Step {
        // A step is what first names the task's worker.
        add_words(tx, account, place, task, "", now).await?;
    }
    Ok(())
}

async fn add_words(tx: &mut Tx, account: AccountId, seq: i64, task: &Task, text: &str, now: Timestamp) -> Result<()> {
    let worker = task.worker.as_ref().map_or("", Name::as_str);
    let labels = fold(&format!("{} {} {} {worker}", task.id, task.title, task.project));
    let query = sqlx::query_scalar("SELECT words FROM task_words WHERE account = $1 AND seq = $2");
    let known: String = query.bind(account.0).bind(seq).fetch_optional(tx.sql()).await?.unwrap_or_default();
    let words = with_new_words(&known, &format!("{labels} {}", fold(text)));
    if words != known {
        let upsert = sqlx::query(
            "INSERT INTO task_words (account, seq, changed_at, words, labels) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (account, seq) DO UPDATE SET changed_at = $3, words = $4, labels = $5",
        );
        upsert.bind(account.0).bind(seq).bind(now.as_millisecond()).bind(words).bind(labels).execute(tx.sql()).await?;
    }
    Ok(())
}

/// A search's term has no space in it, so a word that is there once finds all that its repeats would.
fn with_new_words(known: &str, text: &str) -> String {
    let mut seen: HashSet<_> = known.split_whitespace().collect();
    let mut words = known.to_owned();
    for word in text.split_whitespace() {
        if words.len() + word.len() < WORDS_BYTES && seen.insert(word) {
            words.push(' ');
            words.push_str(word);
        }
    }
    words
}

impl HubStore {
    /// Indexes the tasks that an older version stored, a page at a time.
    pub(super) async fn index_old_tasks(&self) -> Result<()> {
        let next_account = "SELECT account FROM tasks WHERE first_attempt IS NULL LIMIT 1";
        while let Some(account) = sqlx::query_scalar(next_account).fetch_optional(&self.db.readers).await? {
            let account = AccountId(account);
            let mut tx = self.begin(account).await?;
            reserve(&mut tx, account, 0).await?;
            let page = sqlx::query(
                "SELECT seq, machine, doc FROM tasks WHERE account = $1 AND first_attempt IS NULL LIMIT 200",
            );
            for old in read_all::<Task>(page.bind(account.0).fetch_all(tx.sql()).await?)? {
                let query = sqlx::query(
                    "SELECT doc FROM events WHERE account = $1 AND task = $2 AND machine = $3
                     AND $4 LIKE '%,' || kind || ',%' ORDER BY seq",
                );
                let query = query.bind(account.0).bind(old.value.id.0).bind(old.machine.as_str());
                let mut text = String::new();
                for row in query.bind(kind_list(&SEARCHED_KINDS)).fetch_all(tx.sql()).await? {
                    text += &searched_text(&row.json("doc")?);
                    text.push(' ');
                }
                put_task(&mut tx, account, &old.machine, old.seq, &old.value).await?;
                add_words(&mut tx, account, old.seq, &old.value, &text, old.value.updated).await?;
            }
            tx.commit().await?;
        }
        Ok(())
    }
}
