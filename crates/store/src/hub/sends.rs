//! The outbox, the keys that name its sends, and their receipts.

use jiff::Timestamp;
use sqlx::{Row, any::AnyRow};
use tieline_core::{AccountId, Key, Name, Order, Receipt, SendId};

use super::{Credential, HubStore, outbox_topic, reserve};
use crate::{
    Result,
    db::{Columns, Tx, to_json},
};

/// A send without its words.
#[derive(Clone, Debug, PartialEq)]
pub struct Send {
    pub seq: i64,
    pub machine: Name,
    pub kind: String,
    pub key: Option<String>,
    pub fingerprint: String,
    pub created: Timestamp,
    pub receipt: Receipt,
}

fn read(row: &AnyRow) -> Result<Send> {
    Ok(Send {
        seq: row.try_get("seq")?,
        machine: row.parsed("machine")?,
        kind: row.try_get("kind")?,
        key: row.try_get("send_key")?,
        fingerprint: row.try_get("fingerprint")?,
        created: row.time("created_at")?,
        receipt: row.json("receipt")?,
    })
}

/// One sender's turn at the outbox. No other send of the account is looked up or added until it ends.
pub struct SendTx<'a> {
    tx: Tx,
    sender: &'a Credential,
    seq: i64,
    now: Timestamp,
}

impl SendTx<'_> {
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// The send that this sender last gave `key` to, if that was after `since`.
    pub async fn by_key(&mut self, key: &Key, since: Timestamp) -> Result<Option<Send>> {
        let query = sqlx::query(
            "SELECT s.* FROM send_keys k JOIN sends s ON s.account = k.account AND s.id = k.send
             WHERE k.credential = $1 AND k.send_key = $2 AND k.created_at > $3",
        );
        let query = query.bind(&self.sender.id).bind(key.as_str()).bind(since.as_millisecond());
        query.fetch_optional(self.tx.sql()).await?.as_ref().map(read).transpose()
    }

    /// This sender's newest send with these words to this machine, if it was after `since`.
    pub async fn by_words(&mut self, fingerprint: &str, machine: &Name, since: Timestamp) -> Result<Option<Send>> {
        let query = sqlx::query(
            "SELECT * FROM sends WHERE credential = $1 AND fingerprint = $2 AND created_at > $3 AND machine = $4
             ORDER BY created_at DESC, seq DESC LIMIT 1",
        );
        let query = query.bind(&self.sender.id).bind(fingerprint).bind(since.as_millisecond()).bind(machine.as_str());
        query.fetch_optional(self.tx.sql()).await?.as_ref().map(read).transpose()
    }

    /// Puts an order at the end of a machine's outbox, under the id in `receipt`.
    pub async fn add(&mut self, machine: &Name, order: &Order, key: Option<&Key>, receipt: &Receipt) -> Result<Send> {
        let send = Send {
            seq: self.seq,
            machine: machine.clone(),
            kind: order.kind().into(),
            key: key.map(Key::to_string),
            fingerprint: order.fingerprint(),
            created: self.now,
            receipt: receipt.clone(),
        };
        sqlx::query(
            "INSERT INTO sends
             (account, id, seq, credential, machine, kind, send_key, fingerprint, created_at, outgoing, receipt)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
        )
        .bind(self.sender.account.0)
        .bind(receipt.send.as_str())
        .bind(send.seq)
        .bind(&self.sender.id)
        .bind(machine.as_str())
        .bind(&send.kind)
        .bind(&send.key)
        .bind(&send.fingerprint)
        .bind(self.now.as_millisecond())
        .bind(to_json(order))
        .bind(to_json(receipt))
        .execute(self.tx.sql())
        .await?;
        self.tx.wake(outbox_topic(self.sender.account, machine));
        Ok(send)
    }

    /// Makes `key` name `send` from now on.
    pub async fn bind_key(&mut self, key: &Key, send: &SendId) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO send_keys (account, credential, send_key, send, created_at) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (credential, send_key) DO UPDATE SET send = $4, created_at = $5",
        );
        let query = query.bind(self.sender.account.0).bind(&self.sender.id).bind(key.as_str()).bind(send.as_str());
        query.bind(self.now.as_millisecond()).execute(self.tx.sql()).await?;
        Ok(())
    }

    pub async fn commit(self) -> Result<()> {
        self.tx.commit().await
    }
}

impl HubStore {
    pub async fn begin_send<'a>(&self, sender: &'a Credential, now: Timestamp) -> Result<SendTx<'a>> {
        let mut tx = self.db.begin().await?;
        let seq = reserve(&mut tx, sender.account, 1).await?;
        Ok(SendTx { tx, sender, seq, now })
    }

    pub async fn send(&self, account: AccountId, id: &SendId) -> Result<Option<Send>> {
        let query = sqlx::query("SELECT * FROM sends WHERE account = $1 AND id = $2").bind(account.0).bind(id.as_str());
        query.fetch_optional(&self.db.readers).await?.as_ref().map(read).transpose()
    }

    /// One sender's sends since a time and before a sequence number, newest first.
    pub async fn sends_by(&self, sender: &Credential, since: Timestamp, before: i64, limit: i64) -> Result<Vec<Send>> {
        let query = sqlx::query("SELECT * FROM sends WHERE credential = $1 AND seq < $2 ORDER BY seq DESC LIMIT $3");
        let rows = query.bind(&sender.id).bind(before).bind(limit).fetch_all(&self.db.readers).await?;
        // Cut here and not in SQL, which would walk all the sender's older sends to fill the page.
        let sends = rows.iter().map(read).collect::<Result<Vec<_>>>()?;
        Ok(sends.into_iter().take_while(|send| send.created >= since).collect())
    }

    /// The orders after sequence number `after` that the machine has not confirmed, oldest first.
    pub async fn outbox(
        &self,
        account: AccountId,
        machine: &Name,
        after: i64,
        limit: i64,
    ) -> Result<Vec<(i64, SendId, Order)>> {
        let query = sqlx::query(
            "SELECT seq, id, outgoing FROM sends WHERE account = $1 AND machine = $2 AND seq > $3 AND outgoing IS NOT NULL
             ORDER BY seq LIMIT $4",
        );
        let rows =
            query.bind(account.0).bind(machine.as_str()).bind(after).bind(limit).fetch_all(&self.db.readers).await?;
        rows.iter().map(|row| Ok((row.try_get("seq")?, row.parsed("id")?, row.json("outgoing")?))).collect()
    }
}
