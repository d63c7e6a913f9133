//! Writes of many mailbox rows at once: importing and pruning.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use sqlx::{AssertSqlSafe, Row};
use tieline_core::mail::{MailMessage, MailReply};

use super::{MailTx, messages_topic, replies_topic};
use crate::{
    Result,
    db::{Columns, to_json},
};

/// What came of adding records that have their ids already.
pub enum MailImportOutcome {
    /// How many were new. The rest were there, the very same, or were not wanted.
    Added(usize),
    /// This id is taken by a different record.
    Clash(i64),
}

/// Returns `count` copies of `row`, whose `?`s become parameters numbered from `first`.
fn placeholder_rows(row: &str, count: usize, first: usize) -> String {
    let template = vec![row; count].join(", ");
    let mut pieces = template.split('?');
    let start = pieces.next().unwrap_or_default().to_owned();
    (first..).zip(pieces).fold(start, |sql, (number, piece)| sql + &format!("${number}{piece}"))
}

impl MailTx {
    /// Adds messages that have their ids already. It takes from one to a few hundred at a time, which is within both
    /// engines' limits on parameters.
    pub async fn merge_messages(
        &mut self,
        sender: &str,
        messages: &[MailMessage],
        above: i64,
    ) -> Result<MailImportOutcome> {
        match self.missing_records("messages", messages, |message| message.id, above).await? {
            Ok(new) => self.insert_messages(sender, &new).await.map(|()| MailImportOutcome::Added(new.len())),
            Err(id) => Ok(MailImportOutcome::Clash(id)),
        }
    }

    pub async fn merge_replies(
        &mut self,
        sender: &str,
        replies: &[MailReply],
        above: i64,
        now: Timestamp,
    ) -> Result<MailImportOutcome> {
        match self.missing_records("replies", replies, |reply| reply.id, above).await? {
            Ok(new) => self.insert_replies(sender, &new, now).await.map(|()| MailImportOutcome::Added(new.len())),
            Err(id) => Ok(MailImportOutcome::Clash(id)),
        }
    }

    /// Returns the records with an id above `above` that `table` lacks, or the id of a record that it has differently.
    async fn missing_records<'a, T: Clone + PartialEq + DeserializeOwned>(
        &mut self,
        table: &'static str,
        records: &'a [T],
        id: fn(&T) -> i64,
        above: i64,
    ) -> Result<std::result::Result<Vec<&'a T>, i64>> {
        let sql = format!(
            "SELECT id, doc FROM {table} WHERE account = $1 AND id IN ({})",
            placeholder_rows("?", records.len(), 2)
        );
        let query = records
            .iter()
            .fold(sqlx::query(AssertSqlSafe(sql)).bind(self.account.0), |query, record| query.bind(id(record)));
        let stored = query.fetch_all(self.tx.sql()).await?;
        let mut known: HashMap<i64, T> =
            stored.iter().map(|row| Ok((row.try_get("id")?, row.json("doc")?))).collect::<Result<_>>()?;
        let mut new = Vec::new();
        for record in records {
            match known.insert(id(record), record.clone()) {
                None if id(record) <= above => {}
                None => new.push(record),
                Some(same) if same == *record => {}
                Some(_) => return Ok(Err(id(record))),
            }
        }
        Ok(Ok(new))
    }

    pub(super) async fn insert_messages(&mut self, sender: &str, messages: &[&MailMessage]) -> Result<()> {
        let Some(last) = messages.iter().map(|message| message.id).max() else { return Ok(()) };
        let values = placeholder_rows("($1, $2, 0, ?, ?, ?)", messages.len(), 3);
        let sql = format!("INSERT INTO messages (account, sender, is_answered, id, client_id, doc) VALUES {values}");
        let mut query = sqlx::query(AssertSqlSafe(sql)).bind(self.account.0).bind(sender);
        for message in messages {
            query = query.bind(message.id).bind(message.client_id.as_ref().map(to_json)).bind(to_json(message));
        }
        query.execute(self.tx.sql()).await?;
        self.last_message = self.last_message.max(last);
        self.tx.wake_everywhere(messages_topic(self.account));
        Ok(())
    }

    pub(super) async fn insert_replies(&mut self, sender: &str, replies: &[&MailReply], now: Timestamp) -> Result<()> {
        if replies.is_empty() {
            return Ok(());
        }
        let values = placeholder_rows("($1, $2, ?, ?, ?, ?)", replies.len(), 3);
        let sql = format!("INSERT INTO replies (account, sender, id, message, created_at, doc) VALUES {values}");
        let mut insert = sqlx::query(AssertSqlSafe(sql)).bind(self.account.0).bind(sender);
        let sql = format!(
            "UPDATE messages SET is_answered = 1 WHERE account = $1 AND id IN ({})",
            placeholder_rows("?", replies.len(), 2)
        );
        let mut answer = sqlx::query(AssertSqlSafe(sql)).bind(self.account.0);
        for reply in replies {
            let created = reply.ts.parse().unwrap_or(now).as_millisecond();
            insert = insert.bind(reply.id).bind(reply.to).bind(created).bind(to_json(reply));
            answer = answer.bind(reply.to);
            // A reply can outlive its message's line, and no new message may take the id that it answers.
            self.last_reply = self.last_reply.max(reply.id);
            self.last_message = self.last_message.max(reply.to);
        }
        insert.execute(self.tx.sql()).await?;
        answer.execute(self.tx.sql()).await?;
        self.tx.wake_everywhere(replies_topic(self.account));
        Ok(())
    }

    /// Removes up to `limit` replies from before a time and past an id, with their messages. Returns their ids.
    pub async fn prune(&mut self, before: Timestamp, after: i64, limit: i64) -> Result<Vec<i64>> {
        let query = sqlx::query_as::<_, (i64, i64)>(
            "DELETE FROM replies WHERE account = $1 AND id IN
             (SELECT id FROM replies WHERE account = $1 AND id > $2 AND created_at < $3 ORDER BY id LIMIT $4)
             RETURNING id, message",
        );
        let query = query.bind(self.account.0).bind(after).bind(before.as_millisecond()).bind(limit);
        let (replies, messages): (Vec<i64>, Vec<i64>) = query.fetch_all(self.tx.sql()).await?.into_iter().unzip();
        if !messages.is_empty() {
            let sql = format!(
                "DELETE FROM messages WHERE account = $1 AND id IN ({})",
                placeholder_rows("?", messages.len(), 2)
            );
            let query =
                messages.iter().fold(sqlx::query(AssertSqlSafe(sql)).bind(self.account.0), |query, id| query.bind(*id));
            query.execute(self.tx.sql()).await?;
        }
        Ok(replies)
    }
}
