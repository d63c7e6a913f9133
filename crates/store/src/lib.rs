//! All of tieline's SQL, migrations and wake-ups. No other crate knows which engine is underneath.
//!
//! [`HubStore`] runs on SQLite or PostgreSQL, with each query written once through sqlx's `Any` driver. A [`HostStore`]
//! is always a SQLite file on its own machine. Neither decides policy: they offer transactions and the caller decides.

mod db;
mod error;
pub mod host;
pub mod hub;
mod migrate;
mod pooler;
mod wake;

pub use db::DatabaseLocation;
pub use error::{Error, Result};
pub use host::HostStore;
pub use hub::HubStore;
pub use wake::Waiter;
