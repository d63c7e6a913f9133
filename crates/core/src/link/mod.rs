//! The link: JSON messages over one WebSocket, which the host dials.
//!
//! The link needs no acknowledgements of its own. The hub resends every send that has no receipt, and the host resends
//! every event past the hub's cursor; both sides ignore what they already have.
//!
//! The two sides may run different versions. Each lists its capabilities in its first message, and reads the other's
//! messages leniently, so that nothing unknown ends the link.

mod capability;
mod profile;
mod query;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

pub use self::{
    capability::{HostCapability, HubCapability, unknown_to_this_host},
    profile::{MachineProfile, RepoProfile, SupervisorKind, SupervisorProfile, WorkerModels},
    query::{
        AnyQuery, ChoicesQuery, ComputerTarget, ComputerToolQuery, DeliveredQuery, DeliveryNote, DiffPage, DiffQuery,
        LandQuery, LandingOutcomeQuery, LiveQuery, PictureQuery, ProfileQuery, Query, ReviewOptions, ViewQuery,
    },
};
use crate::{Event, Name, Order, Question, Refusal, Retention, SendId, Sender, Task, TaskId, lenient};

pub const PATH: &str = "/v1/link";
/// Where a host dials again, for each viewer of a desktop. It names the [`ViewQuery`]'s ticket in [`TICKET_HEADER`].
pub const RELAY_PATH: &str = "/v1/link/relay";
pub const TICKET_HEADER: &str = "tieline-ticket";
/// Rises only when a side could not go on by ignoring what it does not know.
pub const VERSION: u32 = 1;
/// How often the hub pings, unless its owner says otherwise.
pub const HEARTBEAT: Duration = Duration::from_secs(25);
pub const MESSAGE_BYTES: usize = 64 << 20;

/// How long either side goes without hearing from the other before it hangs up: two pings, and time to spare.
pub fn silence(heartbeat: Duration) -> Duration {
    heartbeat * 12 / 5
}

/// From the host to the hub.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum HostMessage {
    Hello {
        version: u32,
        profile: MachineProfile,
        #[serde(default, deserialize_with = "lenient::readable_items")]
        capabilities: Vec<HostCapability>,
    },
    /// The owner changed the machine's settings.
    Profile {
        profile: MachineProfile,
    },
    /// The host store lacks events that the hub has, as after a restored backup. `open` lists its open tasks.
    Restored {
        open: Vec<TaskId>,
    },
    /// An attachment's bytes in base64, ahead of the event that names it.
    Attachment {
        media_type: String,
        data: String,
    },
    /// The next events, in order.
    Events {
        #[serde(serialize_with = "write_events")]
        events: Vec<Event>,
    },
    Result {
        id: u64,
        result: Result<serde_json::Value, Refusal>,
    },
    /// Why the host cannot store what it is sent, or `None` once it can again. An event could not be stored either.
    Trouble {
        message: Option<String>,
    },
    #[serde(other)]
    Unknown,
}

/// From the hub to the host.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum HubMessage {
    /// `cursor` is the last event that the hub has, `cursor_at` that event's time, and `last_task` the highest task number.
    Welcome {
        machine: Name,
        cursor: i64,
        cursor_at: Option<Timestamp>,
        last_task: i64,
        heartbeat: Duration,
        #[serde(default)]
        retention: Option<Retention>,
        #[serde(default, deserialize_with = "lenient::readable_items")]
        capabilities: Vec<HubCapability>,
    },
    /// The answer to [`HostMessage::Restored`].
    Known(HubSnapshot),
    Rejected {
        reason: String,
    },
    Send {
        id: SendId,
        #[serde(deserialize_with = "lenient::or_fallback")]
        order: Order,
        from: Sender,
    },
    /// A part of a file that the next send names, in base64. A file comes in parts so that a slow link is never silent.
    FilePart {
        id: String,
        offset: u64,
        data: String,
    },
    Query {
        id: u64,
        #[serde(deserialize_with = "lenient::or_fallback")]
        query: AnyQuery,
    },
    #[serde(other)]
    Unknown,
}

/// What the hub has of a machine's tasks: those that either side has as open, and the open questions.
#[derive(Debug, Serialize, Deserialize)]
pub struct HubSnapshot {
    pub tasks: Vec<Task>,
    pub questions: Vec<Question>,
    /// The requests that a work log took, and that have no task yet.
    #[serde(default)]
    pub waiting: Vec<SendId>,
}

fn write_events<S: Serializer>(events: &[Event], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(events.iter().map(Event::to_link_json))
}
