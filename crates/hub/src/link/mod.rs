//! The hub's end of the link: sends go down from the outbox, and events come up into the mirror.

mod reach;
mod registry;
mod relay;
mod session;

pub(crate) use self::{
    reach::{MachineLink, OnlineMachines},
    registry::Links,
    session::serve,
};
