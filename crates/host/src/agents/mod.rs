//! Coding agents, spoken to over the Agent Client Protocol.

mod adapter;
mod catalog;
mod connection;
mod modes;
mod monitor;
mod quirks;
mod session;
mod trouble;

pub use self::catalog::{KNOWN, Known, Spec, choose, found};
pub(crate) use self::{
    connection::{Connection, Incoming},
    monitor::{Ending, Standing},
    quirks::{Family, leaves_plan_mode},
    session::{Opened, Worker},
    trouble::{Cause, Trouble},
};
