//! Finding and counting tasks, for the dashboard.

use std::collections::BTreeMap;

use sqlx::Row;
use tieline_core::{AccountId, Name, Task};

use super::{HubStore, Mirrored, mirror::read_all};
use crate::Result;

/// The stage of a completed task whose work has yet to land. Any other task's is its state.
pub const REVIEW: &str = "review";

#[derive(Default)]
pub struct TaskSearch<'a> {
    /// An empty list matches every stage.
    pub stages: &'a [&'a str],
    pub machine: Option<&'a Name>,
    /// The first four words must each be in a task's id, title, project or worker.
    pub words: &'a str,
}

pub(super) fn stage(task: &Task) -> String {
    if task.awaits_review() { REVIEW.into() } else { task.state.to_string() }
}

pub(super) fn words(task: &Task) -> String {
    let worker = task.worker.as_ref().map_or("", Name::as_str);
    fold(&format!("{} {} {} {worker}", task.id, task.title, task.project))
}

/// Puts text in the form that is searched. PostgreSQL's text cannot hold a NUL.
fn fold(text: &str) -> String {
    text.to_lowercase().replace('\0', " ")
}

impl HubStore {
    /// Lists the matching tasks, newest first, from before a sequence number.
    pub async fn search_tasks(
        &self,
        account: AccountId,
        search: &TaskSearch<'_>,
        before: i64,
        limit: i64,
    ) -> Result<Vec<Mirrored<Task>>> {
        let folded = fold(search.words);
        let mut found = Vec::new();
        let pattern = |word: &str| format!("%{}%", word.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_"));
        // Each stage has a query of its own, so that its tasks are found by the index and not by a walk through every
        // task.
        for stage in search.stages.iter().map(Some).chain(search.stages.is_empty().then_some(None)) {
            let sql = format!(
                r"SELECT seq, machine, doc FROM tasks WHERE account = $1 AND seq < $2 AND machine = COALESCE($3, machine)
                  AND words LIKE $5 ESCAPE '\' AND words LIKE $6 ESCAPE '\' AND words LIKE $7 ESCAPE '\' AND words LIKE $8 ESCAPE '\'
                  {} ORDER BY seq DESC LIMIT $4",
                if stage.is_some() { "AND stage = $9" } else { "" }
            );
            let query = sqlx::query(sqlx::AssertSqlSafe(sql))
                .bind(account.0)
                .bind(before)
                .bind(search.machine.map(Name::as_str))
                .bind(limit);
            let words = folded.split_whitespace().chain([""; 4]).take(4).map(pattern);
            let query = words.chain(stage.map(|stage| stage.to_string())).fold(query, |query, word| query.bind(word));
            found.extend(read_all(query.fetch_all(&self.db.readers).await?)?);
        }
        found.sort_by_key(|task| std::cmp::Reverse(task.seq));
        found.truncate(limit as usize);
        Ok(found)
    }

    /// Counts the tasks at each stage. A stage is a task's state, or [`REVIEW`] for completed work that has yet to land.
    pub async fn count_tasks_by_stage(&self, account: AccountId) -> Result<BTreeMap<String, i64>> {
        let query = sqlx::query("SELECT stage, COUNT(*) AS count FROM tasks WHERE account = $1 GROUP BY stage");
        let rows = query.bind(account.0).fetch_all(&self.db.readers).await?;
        rows.iter().map(|row| Ok((row.try_get("stage")?, row.try_get("count")?))).collect()
    }

    pub async fn count_open_questions(&self, account: AccountId) -> Result<i64> {
        let query = sqlx::query_scalar(
            "SELECT COUNT(*) FROM questions WHERE account = $1 AND is_open = 1
             AND machine IN (SELECT name FROM credentials WHERE account = $1 AND revoked_at IS NULL)",
        );
        Ok(query.bind(account.0).fetch_one(&self.db.readers).await?)
    }
}
