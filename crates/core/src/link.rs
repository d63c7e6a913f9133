//! The link: JSON messages over one WebSocket, which the host dials.
//!
//! The link needs no acknowledgements of its own. The hub resends every send that has no receipt, and the host resends
//! every event past the hub's cursor; both sides ignore what they already have.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Event, Name, Order, Refusal, SendId, TaskId};

pub const PATH: &str = "/v1/link";
/// Rises only when a side could not go on by ignoring what it does not know.
pub const VERSION: u32 = 1;
/// How often the hub pings.
pub const HEARTBEAT: Duration = Duration::from_secs(25);
/// How long either side goes without hearing from the other before it hangs up.
pub const SILENCE: Duration = Duration::from_secs(60);
pub const MESSAGE_BYTES: usize = 64 << 20;

/// From the host to the hub.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Up {
    Hello {
        version: u32,
        profile: Profile,
    },
    /// The next events, in order.
    Events {
        events: Vec<Event>,
    },
    Result {
        id: u64,
        result: Result<serde_json::Value, Refusal>,
    },
    /// Why the host cannot store what it is sent, or `None` once it can again. It cannot be an event, for that reason.
    Trouble {
        message: Option<String>,
    },
    #[serde(other)]
    Unknown,
}

/// From the hub to the host.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Down {
    /// `cursor` is the last event that the hub has, and `last_task` the highest task number.
    Welcome {
        machine: Name,
        cursor: i64,
        last_task: i64,
    },
    Rejected {
        reason: String,
    },
    Send {
        id: SendId,
        order: Order,
    },
    /// A read that changes nothing, so it is neither stored nor repeated.
    Query {
        id: u64,
        query: Query,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Query {
    /// Answered with a [`Profile`].
    Profile,
    /// Answered with a [`DiffPage`].
    Diff { task: TaskId, path: Option<String>, offset: usize, limit: usize },
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct DiffPage {
    /// A unified diff from where the task started to where its work stands now.
    pub diff: String,
    /// Pass this as `offset` for the next part. Null on the last part.
    pub next_offset: Option<usize>,
}

/// What a machine tells the hub about itself. It is for display: the machine decides by its own policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Profile {
    pub os: String,
    /// The version of tieline.
    pub version: String,
    pub repos: Vec<RepoProfile>,
    /// The coding agents found there.
    pub workers: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RepoProfile {
    /// What to pass as `repo`.
    pub name: String,
    pub path: String,
    /// plan, edit or auto.
    pub mode: String,
    /// Who may approve a permission prompt: owner or app.
    pub approvals: String,
    /// Whether the owner declared a check.
    pub checked: bool,
}
