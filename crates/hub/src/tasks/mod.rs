//! Handing work to machines and hearing back: the `bridge__host_*` tools.

mod answer;

mod attachment;
mod cancel;
mod check;
mod computer;
mod context;

mod diff;
mod discard;
mod find;
mod followup;
mod land;
mod machines;
mod present;
mod questions;
mod race;
mod receipts;
mod repeats;
mod request;
mod sends;
mod status;
pub mod supervisors;
mod updates;
mod view;

pub use self::{
    answer::{Answer, Decide},
    attachment::GetAttachment,
    cancel::Cancel,
    check::Check,
    diff::Diff,
    discard::Discard,
    followup::Followup,
    land::{AskToLand, Land},
    machines::{Machines, Presence, Present},
    questions::Questions,
    receipts::Receipts,
    request::Request,
    status::Status,
    updates::Updates,
    view::Update,
};
pub(crate) use self::{
    attachment::read_attachment,
    computer::UseComputer,
    context::OutsideContext,
    diff::mask_diff_page,
    find::task_on_machine,
    race::{Attempt, race_attempts},
    view::render_evidence,
};
