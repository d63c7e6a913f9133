//! The token of an agent's own computer. It lasts seven days, and is confined to the machines that keep a work ledger.

use tieline_core::{Refusal, Scope};
use tieline_store::hub::Credential;

pub(crate) const CONFINED_SCOPE: Scope = Scope::AgentVm;
/// What the holder of such a token is called.
pub(crate) const CONFINED_HOLDER: &str = "an agent computer";
/// What the owner is told before they give out such a token.
pub(crate) const CONFINED_RIGHTS: [&str; 2] = [
    "For seven days it can add requests, follow-ups and answers to your work ledgers, and read what their teams say.",
    "It cannot reach any other machine, start or steer a coding agent, or get a secret.",
];

/// Whether every call of this caller has to go through [`super::confine`].
pub(crate) fn is_confined(caller: &Credential) -> bool {
    caller.scope == CONFINED_SCOPE
}

/// The refusal for a confined caller that asks for an operation which is not open to it.
pub(crate) fn confined_scope_refusal() -> Refusal {
    Refusal::forbidden(
        "an agent computer's token has the scope agent-vm: it may only use host request, followup, answer, status, \
         questions, updates and receipts, on a machine that keeps a work ledger",
    )
}

/// Says how to replace a token that has expired. Only an agent computer's token ever does.
pub(crate) fn expired_token_message(expired: &Credential) -> String {
    format!("this token's seven days are over; run `tieline setup --agent-vm --name {}` again", expired.name)
}
