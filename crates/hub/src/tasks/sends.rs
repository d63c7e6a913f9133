//! The rules for sends: what counts as a repeat, and how long a caller waits to hear from the machine.

use std::time::Duration;

use jiff::Timestamp;
use tieline_core::{IdempotencyKey, Name, Order, Receipt, Refusal, SendState, limits};
use tieline_store::hub::{SendRecord, SendTerms, SendTx};
use tokio::time::{Instant, timeout_at};

use super::{repeats::repeated_send, supervisors};
use crate::operation::Call;

/// A send that was not refused.
pub(super) struct SubmittedSend {
    pub receipt: Receipt,
    pub machine: Name,
    pub repeat: bool,
    /// Why the send is still queued, if it is, or else the note on its receipt.
    pub note: Option<String>,
}

impl Call {
    /// Stores an order for a machine, unless it repeats an earlier one, and waits for the machine's receipt.
    ///
    /// `route` is the machine that a new send would go to, or why none was found. That refusal counts only for a new
    /// send, because a retry by key gets its first result even if its machine or task has since gone.
    pub(super) async fn submit(
        &self,
        order: Order,
        key: Option<&IdempotencyKey>,
        route: Result<Name, Refusal>,
    ) -> Result<SubmittedSend, Refusal> {
        let (send, repeat) = self.enqueue(order, key, route).await?;
        let receipt = self.await_receipt(&send, limits::CONFIRMATION, |state| state != SendState::Queued).await?;
        if let Some(refusal) = receipt.refusal {
            return Err(refusal);
        }
        let note = self.describe_send(&send.machine, &receipt).await;
        Ok(SubmittedSend { receipt, machine: send.machine, repeat, note })
    }

    /// Stores an order as [`Self::submit`] does, and does not wait. Also returns whether the send is a repeat.
    pub(super) async fn enqueue(
        &self,
        order: Order,
        key: Option<&IdempotencyKey>,
        mut route: Result<Name, Refusal>,
    ) -> Result<(SendRecord, bool), Refusal> {
        order.validate()?;
        let is_held = if let Ok(machine) = &route { self.link(machine).await?.is_none() } else { false };
        // Nothing is kept for a machine that was removed, except a cancellation, for the day that it joins again.
        if let Ok(name) = &route
            && is_held
            && !matches!(order, Order::Cancel { .. })
            && !self.hub.store.machines(self.caller.account).await?.iter().any(|machine| machine.name == *name)
        {
            route = Err(Refusal::conflict(format!("{name} was removed from this hub, so nothing was sent"))
                .with_advice("it has to join again first"));
        }
        let terms = supervisors::send_terms(self, is_held);
        store_send(self.hub.store.begin_send(&self.caller, Timestamp::now()).await?, &order, key, route, terms).await
    }

    /// Says where a send stands, when its state does not say all.
    pub(super) async fn describe_send(&self, machine: &Name, receipt: &Receipt) -> Option<String> {
        if receipt.state != SendState::Queued {
            return receipt.note.clone();
        }
        let why = match self.link(machine).await.ok().flatten() {
            None => {
                let seen =
                    self.machine(Some(machine)).await.map(|known| format!(", and was last seen at {:.0}", known.seen));
                format!("is offline{}", seen.unwrap_or_default())
            }
            Some(link) => link.trouble.map_or("has not confirmed yet".into(), |why| format!("cannot store it ({why})")),
        };
        let id = &receipt.send;
        Some(format!(
            "{machine} {why}. The hub keeps this as {id} and will deliver it; there is no need to send it again."
        ))
    }

    /// Returns the send's receipt once `is_settled` holds, or as it stands when waiting longer would not help.
    pub(super) async fn await_receipt(
        &self,
        send: &SendRecord,
        timeout: Duration,
        is_settled: impl Fn(SendState) -> bool,
    ) -> Result<Receipt, Refusal> {
        let mut changes = self.hub.store.watch_events(self.caller.account);
        let deadline = Instant::now() + timeout;
        let id = &send.receipt.send;
        loop {
            let receipt = self.send(id).await?.receipt;
            if is_settled(receipt.state) || self.link(&send.machine).await?.is_none_or(|link| link.trouble.is_some()) {
                return Ok(receipt);
            }
            if self.cancelled.run_until_cancelled(timeout_at(deadline, changes.changed())).await != Some(Ok(())) {
                return Ok(receipt);
            }
        }
    }
}

async fn store_send(
    mut tx: SendTx<'_>,
    order: &Order,
    key: Option<&IdempotencyKey>,
    route: Result<Name, Refusal>,
    terms: SendTerms,
) -> Result<(SendRecord, bool), Refusal> {
    let now = tx.now();
    let fingerprint = order.fingerprint();
    // A refused send changed nothing, so it does not hold its key.
    let holds_its_key = |send: &SendRecord| send.receipt.state != SendState::Refused;

    if let Some(key) = key
        && let Some(first) = tx.by_key(key, now - limits::KEY_LIFETIME).await?.filter(holds_its_key)
    {
        if first.fingerprint != fingerprint || route.is_ok_and(|machine| machine != first.machine) {
            return Err(Refusal::conflict(format!(
                "the key {key} was already used for something else ({}), so nothing was sent",
                first.receipt.send
            ))
            .with_advice("use a new key for each send, and the same key only to retry it"));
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
