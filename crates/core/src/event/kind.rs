//! The kinds of event, by which apps filter and the hub indexes.

use serde::{Deserialize, Serialize};

/// The `kind` that tool results show. Several bodies can share one kind.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString, strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum EventKind {
    Question,
    Completed,
    Failed,
    Cancelled,
    /// A wait that the user should know about, such as a first download.
    Progress,
    /// Something went differently than usual and the work goes on.
    Notice,
    Requested,
    Followup,
    Answered,
    /// A question closed without an answer.
    Withdrawn,
    /// A step that tieline took: starting the worker, running the setup or the check.
    Step,
    /// The worker's own words.
    Message,
    /// The worker's reasoning, where its agent reports that.
    Thought,
    Tool,
    Plan,
    /// The worker attached a screenshot or a file.
    Attached,
    /// A failed check that went back to the worker.
    Check,
    Landed,
    Discarded,
    /// What an inbound hook or a forge said about a task.
    Context,
    /// The machine's task and question ids start over, so the ids that the hub has no longer name anything.
    Reset,
    /// Only brings the hub's copy of a task or a send up to date, and is shown nowhere. A kind from a newer host reads
    /// as `Sync`, so that its task and receipt still count.
    #[serde(other)]
    Sync,
}

impl EventKind {
    /// The kinds that an app hears about unless it asks for more.
    pub const NEWS: [Self; 6] =
        [Self::Question, Self::Completed, Self::Failed, Self::Cancelled, Self::Progress, Self::Notice];

    /// The kinds with which a task ends.
    pub const ENDINGS: [Self; 3] = [Self::Completed, Self::Failed, Self::Cancelled];

    /// Every kind that a person or an app can ask to see.
    pub fn shown() -> impl Iterator<Item = Self> {
        <Self as strum::VariantArray>::VARIANTS.iter().copied().filter(|kind| !matches!(kind, Self::Sync | Self::Reset))
    }
}
