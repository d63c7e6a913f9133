//! The link: JSON messages over one WebSocket, which the host dials.
//!
//! The link needs no acknowledgements of its own. The hub resends every send that has no receipt, and the host resends
//! every event past the hub's cursor; both sides ignore what they already have.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Event, Name, Order, Question, Refusal, Retention, SendId, Sender, Task, TaskId};

pub const PATH: &str = "/v1/link";
/// Where a host dials again, for each viewer of a desktop. It names the [`AnyQuery::View`]'s ticket in [`TICKET_HEADER`].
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
    },
    /// The owner changed the machine's settings.
    Profile {
        profile: MachineProfile,
    },
    /// The ledger lacks events that the hub has, as after a restored backup. `open` are the tasks that it has as open.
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
    },
    /// The answer to [`HostMessage::Restored`].
    Known(HubSnapshot),
    Rejected {
        reason: String,
    },
    Send {
        id: SendId,
        order: Order,
        from: Sender,
    },
    /// What is safe to ask again, and so is neither stored nor repeated.
    Query {
        id: u64,
        query: AnyQuery,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum AnyQuery {
    /// Answered with a [`MachineProfile`].
    Profile,
    /// Answered with a [`DiffPage`].
    Diff {
        task: TaskId,
        path: Option<String>,
        offset: usize,
        limit: usize,
        #[serde(default)]
        only_new: bool,
    },
    /// The owner's own word. The machine stores it, and answers as for [`AnyQuery::LandingOutcome`].
    Land { task: TaskId, landing: crate::LandingApproval },
    /// Waits a while for a task's landing to end. Answered with a [`crate::Landed`].
    LandingOutcome { task: TaskId },
    /// Notes in the work ledger that the user was shown these entries. Answered with a [`DeliveryNote`] for each.
    Delivered { events: Vec<i64>, app: String, reference: Option<String> },
    /// Has the host dial [`RELAY_PATH`], and pass the messages of a task's viewer both ways.
    View { task: TaskId, ticket: String },
    /// Calls one of a computer's tools. Answered with its MCP result.
    Tool {
        computer: ComputerTarget,
        holder: String,
        tool: String,
        arguments: serde_json::Map<String, serde_json::Value>,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ComputerTarget {
    Task(TaskId),
    /// One that the owner shares with apps: this one, or else the only one.
    Shared(Option<Name>),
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

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeliveryNote {
    pub event: i64,
    /// True when the ledger already had a receipt for it.
    pub repeat: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct DiffPage {
    /// A unified diff from where the task started to where its work stands now.
    pub diff: String,
    /// Pass this as `offset` for the next part. Null on the last part.
    pub next_offset: Option<usize>,
    /// The commit that it leads to, once the task has completed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// Set if the owner has changed the task's folder or branch since that commit. The diff does not have those changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unchecked_changes: Option<String>,
    /// Whether this is only what is new since the owner agreed to land the task.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_new: bool,
}

/// What a machine tells the hub about itself. It is for display: the machine decides by its own policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MachineProfile {
    pub os: String,
    /// The version of tieline.
    pub version: String,
    pub repos: Vec<RepoProfile>,
    /// The coding agents found there.
    pub workers: Vec<Name>,
    /// Who does the work there. Null for a tieline from before supervisors, which is builtin.
    #[serde(default)]
    pub supervisor: Option<SupervisorProfile>,
}

impl MachineProfile {
    pub fn is_ledger(&self) -> bool {
        self.supervisor.as_ref().is_some_and(|supervisor| supervisor.kind == SupervisorKind::Ledger)
    }

    /// Whether the host would understand this send, and keep to its terms.
    pub fn takes(&self, order: &Order, from: &Sender) -> bool {
        self.supervisor.is_some() || !(from.ledger_only || matches!(order, Order::Context { .. } | Order::Land { .. }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SupervisorProfile {
    /// builtin: tieline runs the coding agents. openclaw: an OpenClaw agent does. ledger: a team works from the machine's
    /// work ledger. off: it takes no work.
    pub kind: SupervisorKind,
    pub label: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SupervisorKind {
    #[default]
    Builtin,
    Openclaw,
    Ledger,
    Off,
}

impl SupervisorKind {
    pub fn keeps_a_log(self) -> bool {
        matches!(self, Self::Openclaw | Self::Ledger)
    }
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
    /// Whether each task gets a Linux desktop with a browser.
    #[serde(default)]
    pub computer: bool,
}

impl RepoProfile {
    pub fn equipment(&self) -> String {
        let computer = if self.computer { ", a computer for each task" } else { "" };
        format!("{}{computer}", if self.checked { "has a check" } else { "no check" })
    }
}
