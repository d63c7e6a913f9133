//! The outbox, the keys that name its sends, and their receipts.

use jiff::Timestamp;
use sqlx::{Row, any::AnyRow};
use tieline_core::{
    AccountId, Event, EventBody, EventKind, IdempotencyKey, Name, Order, REQUEST_LOG_TARGET, Receipt, SendId,
    SendState, Sender, TaskId, limits,
};

use super::{Credential, HubStore, events_topic, mirror::kind_list, outbox_topic, quotas, reserve};
use crate::{
    Result,
    db::{Columns, Tx, to_json},
};

/// A send without its words.
#[derive(Clone, Debug, PartialEq)]
pub struct SendRecord {
    pub seq: i64,
    pub machine: Name,
    pub kind: String,
    pub key: Option<String>,
    pub fingerprint: String,
    pub created: Timestamp,
    pub receipt: Receipt,
}

/// A send that its machine has not confirmed.
#[derive(Debug, PartialEq)]
pub struct UnconfirmedSend {
    pub seq: i64,
    pub id: SendId,
    pub order: Order,
    pub from: Sender,
    pub is_held: bool,
}

/// How a send is taken.
#[derive(Default)]
pub struct SendTerms {
    /// Whether the send's machine is away, so that the send can be taken back until [`HubStore::release`].
    pub is_held: bool,
    pub ledger_only: bool,
    pub request_id: Option<String>,
}

/// Takes a send out of the outbox, if it is still there, and stores its receipt.
pub(super) async fn settle(tx: &mut Tx, account: AccountId, machine: &Name, receipt: &Receipt) -> Result<()> {
    let query = sqlx::query_scalar::<_, Option<String>>(
        "UPDATE sends SET outgoing = NULL, is_held = 0, receipt = $4 WHERE account = $1 AND id = $2 AND machine = $3
         RETURNING request_id",
    );
    let query = query.bind(account.0).bind(receipt.send.as_str()).bind(machine.as_str()).bind(to_json(receipt));
    if let Some(request_id) = query.fetch_optional(tx.sql()).await? {
        let send = &receipt.send;
        let state = &receipt.state;
        let task = receipt.task.map(|task| task.to_string());
        tracing::info!(target: REQUEST_LOG_TARGET, request_id, %send, %machine, %state, task, "receipt");
    }
    tx.wake(events_topic(account));
    Ok(())
}

/// Makes a notice for a refusal that comes after its sender was told that the send is queued, and so stopped listening.
pub(super) async fn late_refusal(
    tx: &mut Tx,
    account: AccountId,
    event: &Event,
    now: Timestamp,
) -> Result<Option<Event>> {
    let Some(Receipt { send, refusal: Some(refusal), .. }) = &event.receipt else { return Ok(None) };
    let query = sqlx::query_scalar(
        "SELECT ledger_only FROM sends WHERE account = $1 AND id = $2 AND outgoing IS NOT NULL AND (was_held = 1 OR created_at < $3)",
    );
    let query = query.bind(account.0).bind(send.as_str()).bind((now - limits::CONFIRMATION).as_millisecond());
    let Some(ledger_only): Option<i64> = query.fetch_optional(tx.sql()).await? else { return Ok(None) };
    let words = format!("refused {send}, which was queued: {refusal}.");
    let body = if ledger_only == 1 { EventBody::work_log_notice("refused", words) } else { EventBody::notice(words) };
    Ok(Some(Event::new(event.id, event.at, body)))
}

fn read(row: &AnyRow) -> Result<SendRecord> {
    Ok(SendRecord {
        seq: row.try_get("seq")?,
        machine: row.parsed("machine")?,
        kind: row.try_get("kind")?,
        key: row.try_get("send_key")?,
        fingerprint: row.try_get("fingerprint")?,
        created: row.time("created_at")?,
        receipt: row.json("receipt")?,
    })
}

/// One sender's write to the outbox. No other send of the account is looked up or added until it ends.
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
    pub async fn by_key(&mut self, key: &IdempotencyKey, since: Timestamp) -> Result<Option<SendRecord>> {
        let query = sqlx::query(
            "SELECT s.* FROM send_keys k JOIN sends s ON s.account = k.account AND s.id = k.send
             WHERE k.credential = $1 AND k.send_key = $2 AND k.created_at > $3",
        );
        let query = query.bind(&self.sender.id).bind(key.as_str()).bind(since.as_millisecond());
        query.fetch_optional(self.tx.sql()).await?.as_ref().map(read).transpose()
    }

    /// This sender's newest send with these words to this machine, if it was after `since`.
    pub async fn by_words(
        &mut self,
        fingerprint: &str,
        machine: &Name,
        since: Timestamp,
    ) -> Result<Option<SendRecord>> {
        let query = sqlx::query(
            "SELECT * FROM sends WHERE credential = $1 AND fingerprint = $2 AND created_at > $3 AND machine = $4
             ORDER BY created_at DESC, seq DESC LIMIT 1",
        );
        let query = query.bind(&self.sender.id).bind(fingerprint).bind(since.as_millisecond()).bind(machine.as_str());
        query.fetch_optional(self.tx.sql()).await?.as_ref().map(read).transpose()
    }

    /// The orders that anyone sent to the same machine after `send`, and that it has not confirmed.
    pub async fn unconfirmed_after(&mut self, send: &SendRecord) -> Result<Vec<Order>> {
        let query = sqlx::query(
            "SELECT outgoing FROM sends WHERE account = $1 AND machine = $2 AND seq > $3 AND outgoing IS NOT NULL",
        );
        let query = query.bind(self.sender.account.0).bind(send.machine.as_str()).bind(send.seq);
        query.fetch_all(self.tx.sql()).await?.iter().map(|row| row.json("outgoing")).collect()
    }

    /// The newest event of one of `kinds` that came for a task of the same machine after `send`.
    pub async fn latest_event_after(
        &mut self,
        send: &SendRecord,
        task: TaskId,
        kinds: &[EventKind],
    ) -> Result<Option<Event>> {
        let query = sqlx::query(
            "SELECT doc FROM events WHERE account = $1 AND task = $2 AND seq > $3 AND machine = $4
             AND $5 LIKE '%,' || kind || ',%' ORDER BY seq DESC LIMIT 1",
        );
        let query = query.bind(self.sender.account.0).bind(task.0).bind(send.seq).bind(send.machine.as_str());
        query.bind(kind_list(kinds)).fetch_optional(self.tx.sql()).await?.map(|row| row.json("doc")).transpose()
    }

    /// Puts an order at the end of a machine's outbox, under the id in `receipt`.
    pub async fn add(
        &mut self,
        machine: &Name,
        order: &Order,
        key: Option<&IdempotencyKey>,
        receipt: &Receipt,
        terms: SendTerms,
    ) -> Result<SendRecord> {
        // A cancellation is taken even over the quota.
        if !matches!(order, Order::Cancel { .. }) {
            quotas::QUEUED.require_room(&mut self.tx, self.sender.account).await?;
        }
        let send = SendRecord {
            seq: self.seq,
            machine: machine.clone(),
            kind: order.kind().to_string(),
            key: key.map(IdempotencyKey::to_string),
            fingerprint: order.fingerprint(),
            created: self.now,
            receipt: receipt.clone(),
        };
        sqlx::query(
            "INSERT INTO sends
             (account, id, seq, credential, machine, kind, send_key, fingerprint, created_at, outgoing, receipt,
              is_held, ledger_only, request_id, seen)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14,
                     COALESCE((SELECT last_event FROM machines WHERE account = $1 AND name = $5), 0))",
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
        .bind(i64::from(terms.is_held))
        .bind(i64::from(terms.ledger_only))
        .bind(terms.request_id)
        .execute(self.tx.sql())
        .await?;
        self.tx.wake(outbox_topic(self.sender.account, machine));
        Ok(send)
    }

    /// Makes `key` name `send` from now on.
    pub async fn bind_key(&mut self, key: &IdempotencyKey, send: &SendId) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO send_keys (account, credential, send_key, send, created_at) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (credential, send_key) DO UPDATE SET send = $4, created_at = $5",
        );
        let query = query.bind(self.sender.account.0).bind(&self.sender.id).bind(key.as_str()).bind(send.as_str());
        query.bind(self.now.as_millisecond()).execute(self.tx.sql()).await?;
        Ok(())
    }

    /// The sends to a machine that have never left the hub, oldest first.
    pub async fn held(&mut self, machine: &Name) -> Result<Vec<(SendId, Order)>> {
        let query = sqlx::query(
            "SELECT id, outgoing FROM sends WHERE account = $1 AND machine = $2 AND outgoing IS NOT NULL AND is_held = 1
             ORDER BY seq",
        );
        let rows = query.bind(self.sender.account.0).bind(machine.as_str()).fetch_all(self.tx.sql()).await?;
        rows.iter().map(|row| Ok((row.parsed("id")?, row.json("outgoing")?))).collect()
    }

    /// Ends a send at the hub, with a receipt of the hub's own.
    pub async fn settle(&mut self, machine: &Name, receipt: &Receipt) -> Result<()> {
        settle(&mut self.tx, self.sender.account, machine, receipt).await
    }

    pub async fn commit(self) -> Result<()> {
        self.tx.commit().await
    }
}

impl HubStore {
    pub async fn begin_send<'a>(&self, sender: &'a Credential, now: Timestamp) -> Result<SendTx<'a>> {
        let mut tx = self.begin(sender.account).await?;
        let seq = reserve(&mut tx, sender.account, 1).await?;
        Ok(SendTx { tx, sender, seq, now })
    }

    pub async fn send(&self, account: AccountId, id: &SendId) -> Result<Option<SendRecord>> {
        let query = sqlx::query("SELECT * FROM sends WHERE account = $1 AND id = $2").bind(account.0).bind(id.as_str());
        query.fetch_optional(&self.db.readers).await?.as_ref().map(read).transpose()
    }

    /// One sender's sends since a time and before a sequence number, newest first.
    pub async fn sends_by(
        &self,
        sender: &Credential,
        since: Timestamp,
        before: i64,
        limit: i64,
    ) -> Result<Vec<SendRecord>> {
        let query = sqlx::query("SELECT * FROM sends WHERE credential = $1 AND seq < $2 ORDER BY seq DESC LIMIT $3");
        let rows = query.bind(&sender.id).bind(before).bind(limit).fetch_all(&self.db.readers).await?;
        // The list is cut here and not in SQL, which would walk all the sender's older sends to fill the page.
        let sends = rows.iter().map(read).collect::<Result<Vec<_>>>()?;
        Ok(sends.into_iter().take_while(|send| send.created >= since).collect())
    }

    /// The requests that a machine wrote to its work log, and that no task has taken up.
    pub async fn untaken_requests(&self, account: AccountId, machine: &Name) -> Result<Vec<SendId>> {
        let query = sqlx::query("SELECT receipt FROM sends WHERE account = $1 AND machine = $2 AND kind = 'request'");
        let rows = query.bind(account.0).bind(machine.as_str()).fetch_all(&self.db.readers).await?;
        let receipts = rows.iter().map(|row| row.json("receipt")).collect::<Result<Vec<Receipt>>>()?;
        let is_untaken = |receipt: &Receipt| {
            receipt.state == SendState::Recorded && receipt.task.is_none() && receipt.event.is_some()
        };
        Ok(receipts.into_iter().filter(is_untaken).map(|receipt| receipt.send).collect())
    }

    /// The sends after sequence number `after` that the machine has not confirmed, oldest first.
    pub async fn outbox(
        &self,
        account: AccountId,
        machine: &Name,
        after: i64,
        limit: i64,
    ) -> Result<Vec<UnconfirmedSend>> {
        let query = sqlx::query(
            "SELECT seq, s.id, outgoing, is_held, ledger_only, seen, request_id,
             COALESCE(c.name, '') AS name, COALESCE(a.doc, '{}') AS app
             FROM sends s LEFT JOIN credentials c ON c.id = s.credential LEFT JOIN apps a ON a.credential = s.credential
             WHERE s.account = $1 AND machine = $2 AND seq > $3 AND outgoing IS NOT NULL ORDER BY seq LIMIT $4",
        );
        let rows =
            query.bind(account.0).bind(machine.as_str()).bind(after).bind(limit).fetch_all(&self.db.readers).await?;
        let read = |row: &AnyRow| {
            let is = |column: &str| Result::Ok(row.try_get::<i64, _>(column)? == 1);
            let app: serde_json::Value = row.json("app")?;
            let name = app["client"].as_str().map_or(row.try_get("name")?, String::from);
            let seen = row.try_get("seen")?;
            let request_id = row.try_get("request_id")?;
            let from = Sender { name, ledger_only: is("ledger_only")?, seen, request_id };
            let seq = row.try_get("seq")?;
            let id = row.parsed("id")?;
            let order = row.json("outgoing")?;
            Ok(UnconfirmedSend { seq, id, order, from, is_held: is("is_held")? })
        };
        rows.iter().map(read).collect()
    }

    /// Lets a machine's held sends leave the hub.
    pub async fn release(&self, account: AccountId, machine: &Name) -> Result<()> {
        let mut tx = self.begin(account).await?;
        reserve(&mut tx, account, 0).await?;
        let query = sqlx::query(
            "UPDATE sends SET is_held = 0, was_held = 1 WHERE account = $1 AND machine = $2 AND outgoing IS NOT NULL AND is_held = 1",
        );
        query.bind(account.0).bind(machine.as_str()).execute(tx.sql()).await?;
        tx.commit().await
    }
}
