//! Coding agents, spoken to over the Agent Client Protocol.

mod adapter;
mod catalog;
mod connection;
mod modes;
mod session;

pub use self::catalog::{KNOWN, Known, Spec, choose, found};
pub(crate) use self::{
    connection::{Connection, Incoming},
    session::{Opened, Worker},
};
