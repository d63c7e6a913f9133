//! Confines a call to the machines that keep a work ledger. That is done for an agent computer's calls, and for
//! `bridge__ledger_append`.

use tieline_core::{Name, Refusal};
use tieline_store::hub::{Mirrored, SendTerms};

use super::records::MirroredRecord;
use crate::{operation::Call, results::PAGE_ROWS};

/// Returns the call, confined to the machines whose supervisor is the work ledger at this moment.
pub(crate) async fn confine(call: &Call) -> Result<Call, Refusal> {
    let machines = call.hub.store.machines(call.caller.account).await?;
    let views =
        futures::future::join_all(machines.into_iter().map(|machine| crate::tasks::machines::view(call, machine)))
            .await;
    let ledgers = views.into_iter().filter(|view| view.profile.is_ledger()).map(|view| view.name);
    Ok(Call { confined_to: Some(ledgers.collect()), ..call.clone() })
}

/// The terms for a send of this call. A confined call's send is refused by a machine that has stopped keeping a work
/// ledger.
pub(crate) fn send_terms(call: &Call, is_held: bool) -> SendTerms {
    SendTerms {
        is_held,
        request_id: call.request_id.as_ref().map(|id| id.as_str().into()),
        ledger_only: call.confined_to.is_some(),
    }
}

impl Call {
    pub(in crate::tasks) fn reaches(&self, machine: &Name) -> bool {
        self.confined_to.as_ref().is_none_or(|ledgers| ledgers.contains(machine))
    }

    pub(in crate::tasks) fn sees(&self, record: &Mirrored<impl MirroredRecord>) -> bool {
        self.confined_to.is_none() || (self.reaches(&record.machine) && record.value.is_from_work_log())
    }

    /// The refusal for a machine or a record that the call cannot reach. It names no machine, since an agent computer
    /// may not list them.
    pub(in crate::tasks) fn out_of_reach(&self) -> Refusal {
        let instead = match self.caller.scope {
            tieline_core::Scope::AgentVm => "an agent computer reaches no other: use a chat app",
            _ => "use the host tool itself, in code mode through bridge__execute_write",
        };
        Refusal::forbidden(
            "no work ledger has that, and this call reaches only those (`tieline agent supervisor \
            ledger`), so nothing was done",
        )
        .with_advice(instead)
    }

    /// Reads pages of one more than [`PAGE_ROWS`] from `cursor` on, until it has that many records that the caller may
    /// see.
    pub(in crate::tasks) async fn read_visible<
        T: MirroredRecord,
        PageFuture: Future<Output = tieline_store::Result<Vec<Mirrored<T>>>>,
    >(
        &self,
        mut cursor: i64,
        read: impl Fn(i64) -> PageFuture,
    ) -> Result<Vec<Mirrored<T>>, Refusal> {
        let mut found = Vec::new();
        loop {
            let page = read(cursor).await?;
            let is_full = page.len() as i64 > PAGE_ROWS;
            cursor = page.last().map_or(cursor, |last| last.seq);
            found.extend(page.into_iter().filter(|record| self.sees(record)));
            if !is_full || found.len() as i64 > PAGE_ROWS {
                return Ok(found);
            }
        }
    }
}
