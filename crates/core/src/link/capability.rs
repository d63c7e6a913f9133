//! What each side of the link can do beyond the first release, as it says when the link opens.
//!
//! A new kind of send or query needs a capability here, and so does a new field that an older host would ignore. The
//! hub then refuses the call with the advice to upgrade, and the host never acts on half of it.

use serde::{Deserialize, Serialize};

use crate::{Name, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum HostCapability {
    #[strum(to_string = "check a task again")]
    CheckAgain,
    #[strum(to_string = "discard a task")]
    Discard,
    #[strum(to_string = "show only what is new since a review")]
    DiffSinceReview,
    #[strum(to_string = "land with another commit message")]
    LandingMessage,
    #[strum(to_string = "report on a landing")]
    LandingQueue,
    #[strum(to_string = "stop a turn")]
    Stop,
    #[strum(to_string = "take a choice of worker, model, effort, mode or base")]
    Choices,
    #[strum(to_string = "take files")]
    Files,
    #[strum(to_string = "show output as it is written")]
    LiveOutput,
    #[strum(to_string = "show more of a file than its changes")]
    WholeFiles,
    #[strum(to_string = "land on another branch from the dashboard")]
    LandingTarget,
    #[strum(to_string = "start a task after others")]
    Chains,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum HubCapability {
    /// The hub words a refusal's hint for its reader. For any other hub, the host puts the hint into the message.
    Hints,
}

impl HostCapability {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// The refusal of a call that needs this capability, for a machine that lacks it.
    pub fn refusal(self, machine: &Name) -> Refusal {
        Refusal::conflict(format!("the tieline on {machine} is too old to {self}")).with_advice("upgrade it there")
    }
}

/// The host's refusal of a send or a query that it does not know at all.
pub fn unknown_to_this_host() -> Refusal {
    Refusal::conflict("this machine's tieline is too old for that").with_advice("upgrade it there")
}

impl HubCapability {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
}
