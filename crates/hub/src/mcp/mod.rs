//! MCP over streamable HTTP, with plain JSON answers, no session and no open stream.

mod clients;
mod code_mode;
mod computer;
mod events;
mod parked;
mod server;
mod tools;
mod transport;

pub use self::tools::result_schemas;
pub(crate) use self::transport::{handle, service};
