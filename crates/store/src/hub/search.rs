//! Finding and counting tasks, for the dashboard.

use std::collections::BTreeMap;

use sqlx::Row;
use tieline_core::{AccountId, Name, Task, TaskId};

use super::{HubStore, Mirrored, mirror::read_all, task_index::fold};
use crate::Result;

#[derive(Default)]
pub struct TaskSearch<'a> {
    /// An empty list matches every stage.
    pub stages: &'a [&'a str],
    pub machine: Option<&'a Name>,
    /// Each word must be in a task's id, project, worker, request, follow-ups, answers, results or changed files.
    pub words: &'a str,
}

impl TaskSearch<'_> {
    /// Words past this many are left out.
    pub const MOST_WORDS: usize = 12;

    /// Returns the patterns of SQL's `LIKE` that a task has to match.
    fn patterns(&self) -> Vec<String> {
        let searched = |word: &str| {
            let word = word.trim_matches(['"', '“', '”']);
            let id = word.parse::<TaskId>().ok().filter(|_| word.starts_with("t-"));
            id.map_or_else(|| word.chars().take(1000).collect(), |id| fold(&id.to_string()))
        };
        let words: Vec<String> = fold(self.words).split_whitespace().take(Self::MOST_WORDS).map(searched).collect();
        let pattern = |word: &str| format!("%{}%", word.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_"));
        words.iter().map(|word| from_rarest_letter(word)).chain(words.iter().map(String::as_str)).map(pattern).collect()
    }
}

/// `LIKE` stops to compare at each copy of a pattern's first letter. So the end of a word, from its rarest letter on, rules
/// most tasks out far sooner than the whole word does.
fn from_rarest_letter(word: &str) -> &str {
    const COMMONEST_FIRST: &str = "etaoinsrhldcumfpgwybvkxjqz";
    let rarest =
        word.char_indices().rev().max_by_key(|(_, letter)| COMMONEST_FIRST.find(*letter).unwrap_or(usize::MAX));
    &word[rarest.map_or(0, |(start, _)| start)..]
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
        let patterns = search.patterns();
        let mut found = Vec::new();
        // Each stage has a query of its own, so that its tasks are found by the index and not by a walk through every
        // task.
        for stage in search.stages.iter().map(Some).chain(search.stages.is_empty().then_some(None)) {
            // SQLite walks the first table of a cross join, and looks rows up in the second.
            let (tables, walked) = match stage {
                _ if patterns.is_empty() => ("tasks t WHERE", "t"),
                Some(_) => ("tasks t CROSS JOIN task_words w WHERE w.account = t.account AND w.seq = t.seq AND", "t"),
                None => ("task_words w CROSS JOIN tasks t WHERE t.account = w.account AND t.seq = w.seq AND", "w"),
            };
            let mut sql = format!(
                "SELECT t.seq, t.machine, t.doc FROM {tables} {walked}.account = $1 AND {walked}.seq < $2
                 AND t.machine = COALESCE($3, t.machine)"
            );
            sql.extend((0..patterns.len()).map(|index| format!(r" AND w.words LIKE ${} ESCAPE '\'", index + 5)));
            sql.extend(stage.map(|_| format!(" AND t.stage = ${}", patterns.len() + 5)));
            sql += &format!(" ORDER BY {walked}.seq DESC LIMIT $4");
            let mut query = sqlx::query(sqlx::AssertSqlSafe(sql)).bind(account.0).bind(before);
            query = query.bind(search.machine.map(Name::as_str)).bind(limit);
            for text in patterns.iter().map(String::as_str).chain(stage.copied()) {
                query = query.bind(text);
            }
            found.extend(read_all(query.fetch_all(&self.db.readers).await?)?);
        }
        found.sort_by_key(|task| std::cmp::Reverse(task.seq));
        found.truncate(limit as usize);
        Ok(found)
    }

    /// Counts the tasks at each stage. A stage is a task's state, [`super::REVIEW`], [`super::LANDING`] or [`super::DISCARDED`].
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
