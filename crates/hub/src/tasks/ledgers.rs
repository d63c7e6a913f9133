//! Calls that may reach only the machines that keep a work ledger: an agent computer's, and `bridge__ledger_append`.

use tieline_core::{Event, Name, Question, Refusal, Task};
use tieline_store::hub::Mirrored;

use crate::{Call, results::ROWS};

/// A record that may have come from a supervisor's log. A ledger machine also has what its own workers once did.
pub(super) trait Logged {
    fn is_logged(&self) -> bool;
}

impl Logged for Task {
    fn is_logged(&self) -> bool {
        self.status.is_some()
    }
}

impl Logged for Question {
    fn is_logged(&self) -> bool {
        self.source.is_some()
    }
}

impl Logged for Event {
    fn is_logged(&self) -> bool {
        self.logged.is_some()
    }
}

impl Call {
    /// This call, kept to the machines whose supervisor is the work ledger at this moment.
    pub(crate) async fn on_ledgers(&self) -> Result<Self, Refusal> {
        let machines = self.hub.store.machines(self.caller.account).await?;
        let views =
            futures::future::join_all(machines.into_iter().map(|machine| super::machines::view(self, machine))).await;
        let ledgers = views.into_iter().filter(|view| view.profile.is_ledger()).map(|view| view.name);
        Ok(Self { ledgers: Some(ledgers.collect()), ..self.clone() })
    }

    pub(super) fn reaches(&self, machine: &Name) -> bool {
        self.ledgers.as_ref().is_none_or(|ledgers| ledgers.contains(machine))
    }

    pub(super) fn sees(&self, record: &Mirrored<impl Logged>) -> bool {
        self.ledgers.is_none() || (self.reaches(&record.machine) && record.value.is_logged())
    }

    /// It names no machine, since an agent computer may not list them.
    pub(super) fn not_a_ledger(&self) -> Refusal {
        let instead = match self.caller.scope {
            tieline_core::Scope::AgentVm => "An agent computer reaches no other: use a chat app",
            _ => "Use the host tool itself, in code mode through bridge__execute_write",
        };
        Refusal::forbidden(format!(
            "no work ledger has that, and this call reaches only those (`tieline agent supervisor ledger`), so nothing \
             was done. {instead}"
        ))
    }

    /// Reads pages of one more than [`ROWS`], from `place` on, until that many that the caller may see are found.
    pub(super) async fn visible<T: Logged, Page: Future<Output = tieline_store::Result<Vec<Mirrored<T>>>>>(
        &self,
        mut place: i64,
        read: impl Fn(i64) -> Page,
    ) -> Result<Vec<Mirrored<T>>, Refusal> {
        let mut found = Vec::new();
        loop {
            let page = read(place).await?;
            let is_full = page.len() as i64 > ROWS;
            place = page.last().map_or(place, |last| last.seq);
            found.extend(page.into_iter().filter(|record| self.sees(record)));
            if !is_full || found.len() as i64 > ROWS {
                return Ok(found);
            }
        }
    }
}
