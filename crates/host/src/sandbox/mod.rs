//! The sandbox in which all of a task's code runs. Files, variables and hosts are denied by default.
//!
//! A [`SandboxPlan`] says what is allowed, as data. A [`SandboxBackend`] turns it into a [`Sandbox`], which is the
//! start of a command line. The only way out to the network is the [`proxy`], which the [`bridge`] inside leads to.

mod backend;
pub mod bridge;
mod bubblewrap;
mod caches;
mod denials;
pub mod inbound;
mod plan;
pub(crate) mod proxy;
mod registries;
mod runtime;
mod system;
mod toolchains;
mod variables;

pub use self::backend::{check, check_for_desktop};
pub(crate) use self::caches::forget_unused_caches;
pub(crate) use self::{
    backend::SandboxBackend,
    plan::SandboxPlan,
    registries::read_settings,
    variables::{holds_credentials, is_listed, is_named_as_secret, own as own_variables, without_credentials},
};
pub(crate) use crate::process::Sandbox;
