//! The mailbox: messages, their claims and their replies.

mod bulk;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use sqlx::{Row, any::AnyRow};
use tieline_core::{
    AccountId,
    mail::{self, MailClaim, MailDraft, MailMessage, MailReply},
};

pub use self::bulk::MailImportOutcome;
use super::HubStore;
use crate::{
    Result, Waiter,
    db::{Columns, Tx, to_json},
};

/// A message and where it stands.
#[derive(Clone, Debug)]
pub struct StoredMail {
    pub message: MailMessage,
    pub sender: String,
    pub is_answered: bool,
    /// The last claim, which may have lapsed.
    pub claim: Option<MailClaim>,
}

fn read(row: &AnyRow) -> Result<StoredMail> {
    Ok(StoredMail {
        message: row.json("doc")?,
        sender: row.try_get("sender")?,
        is_answered: row.try_get::<i64, _>("is_answered")? == 1,
        claim: row.try_get::<Option<String>, _>("claim")?.as_deref().map(serde_json::from_str).transpose()?,
    })
}

fn docs<T: DeserializeOwned>(rows: Vec<AnyRow>) -> Result<Vec<T>> {
    rows.iter().map(|row| row.json("doc")).collect()
}

const MESSAGE_BY_ID: &str = "SELECT * FROM messages WHERE account = $1 AND id = $2";

/// A write to one account's mailbox. Its other writers, in any process, wait until it ends.
pub struct MailTx {
    tx: Tx,
    account: AccountId,
    last_message: i64,
    last_reply: i64,
}

impl MailTx {
    /// The last message id and the last reply id that were given out.
    pub fn last_ids(&self) -> (i64, i64) {
        (self.last_message, self.last_reply)
    }

    pub async fn message(&mut self, id: i64) -> Result<Option<StoredMail>> {
        sqlx::query(MESSAGE_BY_ID)
            .bind(self.account.0)
            .bind(id)
            .fetch_optional(self.tx.sql())
            .await?
            .as_ref()
            .map(read)
            .transpose()
    }

    pub async fn by_client_id(&mut self, sender: &str, client_id: &str) -> Result<Option<MailMessage>> {
        let query = sqlx::query(
            "SELECT doc FROM messages WHERE account = $1 AND sender = $2 AND client_id = $3 ORDER BY id LIMIT 1",
        );
        Ok(docs(query.bind(self.account.0).bind(sender).bind(to_json(&client_id)).fetch_all(self.tx.sql()).await?)?
            .pop())
    }

    pub async fn add_message(&mut self, sender: &str, draft: MailDraft, now: Timestamp) -> Result<MailMessage> {
        let MailDraft { text, topic, client_id } = draft;
        let message = MailMessage { id: self.last_message + 1, ts: mail::stamp(now), text, topic, client_id };
        self.insert_messages(sender, &[&message]).await?;
        Ok(message)
    }

    pub async fn set_claim(&mut self, id: i64, claim: &MailClaim) -> Result<()> {
        let query = sqlx::query("UPDATE messages SET claim = $3 WHERE account = $1 AND id = $2");
        query.bind(self.account.0).bind(id).bind(to_json(claim)).execute(self.tx.sql()).await?;
        self.tx.wake_everywhere(claims_topic(self.account));
        Ok(())
    }

    pub async fn add_reply(&mut self, to: &StoredMail, text: String, now: Timestamp) -> Result<MailReply> {
        let reply = MailReply { id: self.last_reply + 1, ts: mail::stamp(now), to: to.message.id, text };
        self.insert_replies(&to.sender, &[&reply], now).await?;
        Ok(reply)
    }

    pub async fn commit(mut self) -> Result<()> {
        let query = sqlx::query("UPDATE mailboxes SET last_message = $2, last_reply = $3 WHERE account = $1");
        query.bind(self.account.0).bind(self.last_message).bind(self.last_reply).execute(self.tx.sql()).await?;
        self.tx.commit().await
    }
}

fn messages_topic(account: AccountId) -> String {
    format!("messages.{}", account.0)
}

fn claims_topic(account: AccountId) -> String {
    format!("claims.{}", account.0)
}

fn replies_topic(account: AccountId) -> String {
    format!("replies.{}", account.0)
}

impl HubStore {
    pub async fn begin_mail(&self, account: AccountId) -> Result<MailTx> {
        let mut tx = self.begin(account).await?;
        let lock = sqlx::query_as(
            "INSERT INTO mailboxes (account, last_message, last_reply) VALUES ($1, 0, 0)
             ON CONFLICT (account) DO UPDATE SET last_reply = mailboxes.last_reply RETURNING last_message, last_reply",
        );
        let (last_message, last_reply) = lock.bind(account.0).fetch_one(tx.sql()).await?;
        Ok(MailTx { tx, account, last_message, last_reply })
    }

    /// Hears of new messages, from any process.
    pub fn watch_messages(&self, account: AccountId) -> Result<Waiter> {
        self.db.wakers.subscribe_everywhere(messages_topic(account))
    }

    /// Hears of each claim on a message, from any process.
    pub fn watch_claims(&self, account: AccountId) -> Result<Waiter> {
        self.db.wakers.subscribe_everywhere(claims_topic(account))
    }

    /// Hears of new replies, from any process.
    pub fn watch_replies(&self, account: AccountId) -> Result<Waiter> {
        self.db.wakers.subscribe_everywhere(replies_topic(account))
    }

    pub async fn last_message(&self, account: AccountId) -> Result<i64> {
        let query = sqlx::query_scalar("SELECT last_message FROM mailboxes WHERE account = $1").bind(account.0);
        Ok(query.fetch_optional(&self.db.readers).await?.unwrap_or(0))
    }

    pub async fn message(&self, account: AccountId, id: i64) -> Result<Option<StoredMail>> {
        sqlx::query(MESSAGE_BY_ID)
            .bind(account.0)
            .bind(id)
            .fetch_optional(&self.db.readers)
            .await?
            .as_ref()
            .map(read)
            .transpose()
    }

    /// One sender's messages after an id, or everyone's, oldest first.
    pub async fn messages(
        &self,
        account: AccountId,
        sender: Option<&str>,
        after: i64,
        limit: i64,
    ) -> Result<Vec<MailMessage>> {
        let query = sqlx::query(match sender {
            Some(_) => "SELECT doc FROM messages WHERE account = $1 AND id > $2 AND sender = $4 ORDER BY id LIMIT $3",
            None => "SELECT doc FROM messages WHERE account = $1 AND id > $2 ORDER BY id LIMIT $3",
        });
        let query =
            sender.into_iter().fold(query.bind(account.0).bind(after).bind(limit), |query, sender| query.bind(sender));
        docs(query.fetch_all(&self.db.readers).await?)
    }

    /// The unanswered messages after an id, oldest first.
    pub async fn pending(
        &self,
        account: AccountId,
        sender: Option<&str>,
        after: i64,
        limit: i64,
    ) -> Result<Vec<StoredMail>> {
        let query = sqlx::query(
            "SELECT * FROM messages WHERE account = $1 AND is_answered = 0 AND id > $2 AND sender = COALESCE($3, sender)
             ORDER BY id LIMIT $4",
        );
        query
            .bind(account.0)
            .bind(after)
            .bind(sender)
            .bind(limit)
            .fetch_all(&self.db.readers)
            .await?
            .iter()
            .map(read)
            .collect()
    }

    pub async fn count_pending(&self, account: AccountId, sender: Option<&str>) -> Result<i64> {
        let query = sqlx::query_scalar(
            "SELECT COUNT(*) FROM messages WHERE account = $1 AND is_answered = 0 AND sender = COALESCE($2, sender)",
        );
        Ok(query.bind(account.0).bind(sender).fetch_one(&self.db.readers).await?)
    }

    /// The replies to one sender after an id, oldest first: all of them, or those to one message.
    pub async fn replies(
        &self,
        account: AccountId,
        sender: &str,
        to: Option<i64>,
        after: i64,
        limit: i64,
    ) -> Result<Vec<MailReply>> {
        let query = sqlx::query(match to {
            // The `|| ''` keeps the planner off the sender's index, which would walk all of their replies.
            Some(_) => {
                "SELECT doc FROM replies WHERE account = $1 AND sender || '' = $2 AND id > $3 AND message = $5 ORDER BY id LIMIT $4"
            }
            None => "SELECT doc FROM replies WHERE account = $1 AND sender = $2 AND id > $3 ORDER BY id LIMIT $4",
        });
        let query =
            to.into_iter().fold(query.bind(account.0).bind(sender).bind(after).bind(limit), |query, to| query.bind(to));
        docs(query.fetch_all(&self.db.readers).await?)
    }
}
