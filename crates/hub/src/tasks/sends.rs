//! The rules for sends: what counts as a repeat, and how long a caller waits to hear from the machine.

use std::time::Duration;

use jiff::Timestamp;
use tieline_core::{IdempotencyKey, Name, Order, Receipt, Refusal, SendState, limits};
use tieline_store::hub::{SendRecord, SendTerms, SendTx};
use tokio::time::{Instant, timeout_at};

use super::{repeats::repeated_send, supervisors};
use crate::operation::Call;

/// A send that was not refused.
pub(super) struct Sent {
    pub receipt: Receipt,
    pub machine: Name,
    pub repeat: bool,
    /// Why it is still queued, if it is, or else what a supervisor did with it.
    pub note: Option<String>,
}

impl Call {
    /// Stores an order for a machine, unless it repeats an earlier one, and waits for the machine's receipt.
    ///
    /// `route` is where a new send would go, or why it cannot. A retry by key gets its first result either way.
    pub(super) async fn submit(
        &self,
        order: Order,
        key: Option<&IdempotencyKey>,
        route: Result<Name, Refusal>,
    ) -> Result<Sent, Refusal> {
        let (send, repeat) = self.enqueue(order, key, route).await?;
        let receipt = self.await_receipt(&send, limits::CONFIRMATION, |state| state != SendState::Queued).await?;
        if let Some(refusal) = receipt.refusal {
            return Err(refusal);
        }
        let note = self.standing(&send.machine, &receipt).await;
        Ok(Sent { receipt, machine: send.machine, repeat, note })
    }

    /// The first half of [`Self::submit`]. Also returns whether the send is a repeat.
    pub(super) async fn enqueue(
        &self,
        order: Order,
        key: Option<&IdempotencyKey>,
        mut route: Result<Name, Refusal>,
    ) -> Result<(SendRecord, bool), Refusal> {
        order.validate()?;
        let is_held = if let Ok(machine) = &route { self.link(machine).await?.is_none() } else { false };
        // A cancellation is kept for the day that it joins again.
        if let (Ok(name), true) = (&route, is_held && !matches!(order, Order::Cancel { .. }))
            && !self.hub.store.machines(self.caller.account).await?.iter().any(|machine| machine.name == *name)
        {
            route = Err(Refusal::conflict(format!(
                "{name} was removed from this hub, so nothing was sent; it has to join again first"
            )));
        }
        let terms = supervisors::send_terms(self, is_held);
        record(self.hub.store.begin_send(&self.caller, Timestamp::now()).await?, &order, key, route, terms).await
    }

    /// Where a send stands, in words, when its state does not say all.
    pub(super) async fn standing(&self, machine: &Name, receipt: &Receipt) -> Option<String> {
        if receipt.state != SendState::Queued {
            return receipt.note.clone();
        }
        let why = match self.link(machine).await.ok().flatten() {
            None => {
                let seen = self.machine(Some(machine)).await.map(|it| format!(", and was last seen at {:.0}", it.seen));
                format!("is offline{}", seen.unwrap_or_default())
            }
            Some(link) => link.trouble.map_or("has not confirmed yet".into(), |why| format!("cannot store it ({why})")),
        };
        let id = &receipt.send;
        Some(format!(
            "{machine} {why}. The hub keeps this as {id} and will deliver it; there is no need to send it again."
        ))
    }

    /// The send's receipt once `enough` holds, or as it stands when waiting longer would not help.
    pub(super) async fn await_receipt(
        &self,
        send: &SendRecord,
        patience: Duration,
        enough: impl Fn(SendState) -> bool,
    ) -> Result<Receipt, Refusal> {
        let mut changes = self.hub.store.watch_events(self.caller.account);
        let deadline = Instant::now() + patience;
        let id = &send.receipt.send;
        loop {
            let receipt = self.send(id).await?.receipt;
            if enough(receipt.state) || self.link(&send.machine).await?.is_none_or(|link| link.trouble.is_some()) {
                return Ok(receipt);
            }
            if self.cancelled.run_until_cancelled(timeout_at(deadline, changes.changed())).await != Some(Ok(())) {
                return Ok(receipt);
            }
        }
    }
}

async fn record(
    mut tx: SendTx<'_>,
    order: &Order,
    key: Option<&IdempotencyKey>,
    route: Result<Name, Refusal>,
    terms: SendTerms,
) -> Result<(SendRecord, bool), Refusal> {
    let (now, fingerprint) = (tx.now(), order.fingerprint());
    // A refused send changed nothing, so it does not hold its key.
    let counts = |send: &SendRecord| send.receipt.state != SendState::Refused;

    if let Some(key) = key
        && let Some(first) = tx.by_key(key, now - limits::KEY_LIFETIME).await?.filter(counts)
    {
        if first.fingerprint != fingerprint || route.is_ok_and(|machine| machine != first.machine) {
            return Err(Refusal::conflict(format!(
                "the key {key} was already used for something else ({}), so nothing was sent. Use a new key for each \
                 send, and the same key only to retry it",
                first.receipt.send
            )));
        }
        return Ok((first, true));
    }

    let machine = route?;
    let earlier = repeated_send(&mut tx, order, key, &machine).await?;
    let repeat = earlier.is_some();
    let send = match earlier {
        Some(first) => first,
        None => {
            tx.add(&machine, order, key, &Receipt::bare(order.new_id(rand::random()), SendState::Queued), terms).await?
        }
    };
    if let Some(key) = key {
        tx.bind_key(key, &send.receipt.send).await?;
    }
    tx.commit().await?;
    Ok((send, repeat))
}
