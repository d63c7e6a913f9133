//! The side of tieline that runs on a dev machine: its store, tasks' repositories, workers and checks.
//!
//! The host never listens on the network: it dials the hub. It takes nothing from the hub on trust but the owner's
//! approvals; which repos, modes, checks and programs may be used is in its own [`policy`].
//!
//! Imports run one way, in the order of the table in `crates/tieline/tests/it/layers.rs`.

pub mod agents;
mod attachments;
mod awake;
pub mod computer;
mod dispatch;
mod forge;
pub mod git;
mod host;
mod hub_address;
mod incoming;
mod journal;
mod layout;
mod link;
mod live_output;
pub mod npm;
pub mod os;
mod paged_diffs;
pub mod policy;
pub mod process;
mod restored;
mod retention;
mod run;
pub mod sandbox;
pub mod secrets;
mod sent_files;
pub mod supervisors;
mod system;
pub mod tasks;
pub mod worker_tools;

pub use crate::{
    host::Host,
    hub_address::HubAddress,
    layout::{Layout, expand_tilde, lock, replace_file},
    link::RejectedByHub,
    run::run,
};
