//! Handing work to machines and hearing back: the `bridge__host_*` tools.

mod answer;
mod cancel;
mod diff;
mod find;
mod followup;
mod machines;
mod questions;
mod receipts;
mod request;
mod sends;
mod status;
mod updates;
mod view;

pub use self::{
    answer::{Answer, Decide},
    cancel::Cancel,
    diff::Diff,
    followup::Followup,
    machines::Machines,
    questions::Questions,
    receipts::Receipts,
    request::Request,
    status::Status,
    updates::Updates,
    view::Update,
};
