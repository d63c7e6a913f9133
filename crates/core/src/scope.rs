//! What a credential may do.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Refusal, text::quote};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive, parse_err_ty = Refusal, parse_err_fn = not_a_scope)]
pub enum Scope {
    /// dotline's routes, and only its own messages there.
    Mailbox,
    /// The MCP tools. Its words are requests, never approval.
    App,
    /// All that an app may, and the `computer__*` tools.
    Computer,
    /// The host commands, on machines that keep a work ledger, for [`Self::AGENT_VM_LIFETIME`].
    AgentVm,
    /// The link, as the machine that the credential is named after.
    Machine,
    /// `/metrics`, in the hub's first account.
    Metrics,
    Owner,
}

fn not_a_scope(text: &str) -> Refusal {
    Refusal::invalid(format!("{} is not a scope", quote(text)))
        .with_advice("use app, computer, agent-vm, mailbox, machine, metrics or owner")
}

impl Scope {
    pub const AGENT_VM_LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);

    /// Whether this scope may do what `needed` may. The owner is not a machine: a link needs a machine's name.
    pub fn covers(self, needed: Self) -> bool {
        self == needed
            || (self, needed) == (Self::Computer, Self::App)
            || (self == Self::Owner && needed != Self::Machine)
    }
}
