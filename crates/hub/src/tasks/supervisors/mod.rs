//! All that the hub knows of outside supervisors: a team's work ledger, OpenClaw, and agents in terminal panes.
//!
//! The rest of the hub names none of them. It asks this module a neutral question, such as whether a caller is confined
//! to some machines, or whether an event is told to the owner by other means.

mod agent_vm;
mod append;
mod confinement;
mod delivered;
mod profiles;
mod records;

pub use self::delivered::RecordDelivery;
pub(crate) use self::{
    agent_vm::{
        CONFINED_HOLDER, CONFINED_RIGHTS, CONFINED_SCOPE, confined_scope_refusal, expired_token_message, is_confined,
    },
    append::{AppendToLedger, alternative_tool, has_use_for_optional_tools},
    confinement::{confine, send_terms},
    profiles::{RequestTarget, needs_no_setup, outside_supervisor, request_target},
    records::{
        MirroredRecord, add_details, can_be_cancelled, can_be_discarded, has_details, has_options_in_text,
        is_announced_elsewhere, is_answered_by_typing, is_record_of, render_update, takes_typed_words,
    },
};
