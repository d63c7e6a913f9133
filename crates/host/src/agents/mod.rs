//! Coding agents, spoken to over the Agent Client Protocol.

mod catalog;
mod connection;
mod home;
mod modes;
mod monitor;
mod quirks;
mod session;
mod sign_in;
mod trouble;

pub use self::{
    catalog::{KNOWN, Known, Spec, choose, found},
    home::provider_variables,
};
pub(crate) use self::{
    connection::{Connection, Incoming},
    home::Home,
    monitor::{Ending, Standing},
    quirks::{Family, is_local, leaves_plan_mode, sign_in_files},
    session::{Launch, Opened, Worker},
    sign_in::SignInFile,
    trouble::{Cause, Trouble},
};
