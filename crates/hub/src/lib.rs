//! The side of tieline that faces apps and the owner: MCP, HTTP, credentials and the machines' links.
//!
//! The hub never starts a worker or touches a repo. Whatever it can do is an [`Operation`], which the MCP tool, the
//! HTTP route, the dashboard's form and the command line all reach.
//!
//! The modules are in layers, and each uses only those below it. `tests/it/layers.rs` has the exact order.
//!
//! 1. The surfaces speak a protocol: `http`, `pages` and `mcp`, with `web` for what they share.
//! 2. `catalog` lists the operations, and checks and audits each call.
//! 3. The features hold the operations: `accounts`, `events`, `mailbox`, `auth`, `tasks` and `reviews`.
//! 4. The base is `operation`, `state` (the [`Hub`]) and the parts that a hub is made of, such as `link`.

pub mod accounts;
mod address;
mod agent_control;
mod audit;
pub mod auth;
mod catalog;
mod credentials;
pub mod events;
mod http;
mod link;
pub mod mailbox;
mod mcp;
mod metrics;
mod operation;
mod outbound;
mod pages;
mod paths;
mod rate_limits;
mod replicas;
mod results;
mod reviews;
mod schema;
mod secrets;
mod server;
mod settings;
mod state;
pub mod tasks;
mod upkeep;
mod web;

pub use crate::{
    address::INSTANCE_HEADER,
    catalog::call_as_owner,
    http::routes_and_operations,
    mcp::result_schemas,
    operation::Operation,
    outbound::is_local,
    paths::{CALL_PATH, CODE_MODE_PATH, MCP_PATH},
    replicas::Peering,
    results::{Cursor, Render, as_data},
    server::serve,
    settings::{OidcProvider, Settings},
    state::Hub,
};
