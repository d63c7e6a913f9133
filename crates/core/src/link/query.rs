//! Queries: what the hub asks a host and waits for. A query is safe to ask again, so it is neither stored nor repeated.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{HostCapability, MachineProfile};
use crate::{LandingApproval, LandingOutcome, LivePage, Name, TaskId, lenient::Fallback};

/// One thing that the hub can ask, with the type of its answer.
pub trait Query: Into<AnyQuery> {
    type Answer: Serialize + DeserializeOwned;

    /// Encodes the host's answer. The link carries any answer as JSON, and this is where its type is checked.
    fn reply(&self, answer: Self::Answer) -> Value {
        serde_json::json!(answer)
    }
}

/// Declares each query once: its name on the link, its arguments and its answer.
macro_rules! queries {
    ($($variant:ident($query:ident) -> $answer:ty;)+) => {
        /// A query as it travels on the link.
        #[derive(Debug, Serialize, Deserialize)]
        #[serde(tag = "kind", rename_all = "snake_case")]
        pub enum AnyQuery {
            $($variant($query),)+
            /// A query from a newer hub, which the host refuses.
            #[serde(other)]
            Unknown,
        }

        $(
            impl Query for $query {
                type Answer = $answer;
            }

            impl From<$query> for AnyQuery {
                fn from(query: $query) -> Self {
                    Self::$variant(query)
                }
            }
        )+
    };
}

queries! {
    Profile(ProfileQuery) -> MachineProfile;
    Choices(ChoicesQuery) -> MachineProfile;
    Live(LiveQuery) -> LivePage;
    Diff(DiffQuery) -> DiffPage;
    Picture(PictureQuery) -> String;
    Land(LandQuery) -> LandingOutcome;
    LandingOutcome(LandingOutcomeQuery) -> LandingOutcome;
    Delivered(DeliveredQuery) -> Vec<DeliveryNote>;
    View(ViewQuery) -> ();
    Tool(ComputerToolQuery) -> Value;
}

impl Fallback for AnyQuery {
    const FALLBACK: Self = Self::Unknown;
}

impl AnyQuery {
    /// Returns what a host must be able to do, or it would refuse this query or ignore a part of it.
    pub fn required_capability(&self) -> Option<HostCapability> {
        match self {
            Self::Diff(DiffQuery { review: Some(review), .. }) => {
                (!review.whole_files.is_empty()).then_some(HostCapability::WholeFiles)
            }
            Self::Diff(query) => query.only_new.then_some(HostCapability::DiffSinceReview),
            Self::Picture(_) => Some(HostCapability::WholeFiles),
            Self::Land(query) if query.landing.into.is_some() => Some(HostCapability::LandingTarget),
            Self::Land(query) => query.landing.message.is_some().then_some(HostCapability::LandingMessage),
            Self::Live(_) => Some(HostCapability::LiveOutput),
            Self::Choices(_) => Some(HostCapability::Choices),
            Self::LandingOutcome(_) => Some(HostCapability::LandingQueue),
            Self::Profile(_) | Self::Delivered(_) | Self::View(_) | Self::Tool(_) | Self::Unknown => None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ProfileQuery {}

/// Asks for the profile with each repository's branches, and with the models of workers that have yet to be asked for
/// theirs. That can take some seconds.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChoicesQuery {}

/// Asks what a task's live streams have gained since `cursor`. The host sends its newest events ahead of the answer, so
/// the hub has every event that came before what it is told.
#[derive(Debug, Serialize, Deserialize)]
pub struct LiveQuery {
    pub task: TaskId,
    /// With 0, the answer has only the streams that are under way.
    pub cursor: i64,
    /// Whether to wait some seconds if there is nothing new. The wait also ends at the machine's next event.
    pub waits: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DiffQuery {
    pub task: TaskId,
    pub path: Option<String>,
    pub offset: usize,
    pub limit: usize,
    #[serde(default)]
    pub only_new: bool,
    /// Set for the dashboard's review. An older host ignores it and gives the whole diff, as its answer then says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review: Option<ReviewOptions>,
}

/// What a review asks of a diff. Its `index` lines have whole object ids, and its answer names the generated files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReviewOptions {
    /// With `only_new`, the commit that the owner last looked at.
    pub since: Option<String>,
    /// If there are any, the diff has only these files, with all their lines.
    pub whole_files: Vec<String>,
}

/// Asks for a picture as it is on one side of a task's diff. The answer is its bytes in base64.
#[derive(Debug, Serialize, Deserialize)]
pub struct PictureQuery {
    pub task: TaskId,
    pub path: String,
    pub is_before: bool,
    /// These two say which diff is meant, as they do in a [`DiffQuery`].
    pub only_new: bool,
    pub since: Option<String>,
}

/// The owner's own order to land. The machine stores the order, and then waits as for a [`LandingOutcomeQuery`].
#[derive(Debug, Serialize, Deserialize)]
pub struct LandQuery {
    pub task: TaskId,
    pub landing: LandingApproval,
}

/// Waits a while for a task's landing to end.
#[derive(Debug, Serialize, Deserialize)]
pub struct LandingOutcomeQuery {
    pub task: TaskId,
}

/// Notes in the work ledger that the user was shown these entries.
#[derive(Debug, Serialize, Deserialize)]
pub struct DeliveredQuery {
    pub events: Vec<i64>,
    pub app: String,
    pub reference: Option<String>,
}

/// Has the host dial [`RELAY_PATH`](super::RELAY_PATH), and pass the messages of a task's viewer both ways.
#[derive(Debug, Serialize, Deserialize)]
pub struct ViewQuery {
    pub task: TaskId,
    pub ticket: String,
}

/// Calls one of a computer's tools. The answer is the tool's MCP result, which the hub passes on.
#[derive(Debug, Serialize, Deserialize)]
pub struct ComputerToolQuery {
    pub computer: ComputerTarget,
    pub holder: String,
    pub tool: String,
    pub arguments: Map<String, Value>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ComputerTarget {
    Task(TaskId),
    /// A computer that the owner shares with apps. Without a name, it is the only shared computer.
    Shared(Option<Name>),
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
    /// For a review: the changed files that the owner's `.gitattributes` marks as generated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub generated: Vec<String>,
}
