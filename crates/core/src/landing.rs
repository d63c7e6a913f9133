//! Landing: putting a completed task's work where the owner wants it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    TaskId,
    lenient::{self, Fallback},
    text,
};

/// What the owner agrees to. It names the commit, so that nothing which they have not seen can land.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LandingApproval {
    pub commit: String,
    /// Whether to push and open a pull request, in place of moving a branch on the machine.
    pub pull_request: bool,
    /// The owner's own commit message, in place of the worker's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The branch to land on, in place of the one that the task started from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub into: Option<String>,
}

/// What came of a landing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum LandingOutcome {
    /// `tip` is `None` if the branch already had the work.
    Merged {
        branch: String,
        tip: Option<String>,
    },
    PullRequest {
        url: String,
    },
    /// The forge merged the task's pull request into `branch`.
    PullRequestMerged {
        branch: String,
        url: String,
    },
    /// The remote is on no forge that tieline knows, so there is a branch and no pull request.
    Pushed {
        remote: String,
        branch: String,
    },
    Reverted {
        branch: String,
        tip: String,
    },
    /// The task has gone back to its worker.
    Conflict {
        branch: String,
        files: Vec<String>,
    },
    /// The task has gone back to its worker. `reason` is worded to follow "the check".
    CheckFailed {
        branch: String,
        reason: String,
    },
    /// The task is to get its pull request once those of the earlier tasks of its chain are merged. `task` is the first.
    AfterPullRequest {
        task: TaskId,
    },
    /// The caller has stopped waiting. The landing goes on.
    Queued,
}

impl LandingOutcome {
    /// Whether the work is now on a branch of the owner's, or in a pull request.
    pub fn has_delivered_the_work(&self) -> bool {
        matches!(self, Self::Merged { .. } | Self::PullRequest { .. } | Self::PullRequestMerged { .. })
    }

    pub fn went_back_to_worker(&self) -> bool {
        matches!(self, Self::Conflict { .. } | Self::CheckFailed { .. })
    }

    /// Says why the task went back to its worker, in words that follow its id and still hold once it has returned.
    pub fn reason_for_going_back(&self) -> Option<String> {
        let reason = match self {
            Self::Conflict { branch, files } => {
                format!("conflicted with {branch} in {}", text::shorten(&files.join(", "), 500))
            }
            Self::CheckFailed { branch, reason } => {
                format!("did not pass on top of {branch}, where the check {reason}")
            }
            _ => return None,
        };
        Some(format!("did not land and went back to its worker, because it {reason}"))
    }
}

impl fmt::Display for LandingOutcome {
    /// The text is worded to follow the task's id.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SENT_BACK: &str = "so nothing was changed. It has gone back to its worker, and then returns for review";
        match self {
            Self::Merged { branch, tip: Some(tip) } => write!(f, "landed on {branch} at {}", text::head(tip, 10)),
            Self::Merged { branch, tip: None } => write!(f, "is on {branch}, which already has all of it"),
            Self::PullRequest { url } => write!(f, "has the pull request {url}"),
            Self::PullRequestMerged { branch, url } => {
                write!(f, "landed on {branch}, since its pull request {url} was merged")
            }
            Self::Pushed { remote, branch } => write!(
                f,
                "was pushed to {remote} as {branch}. No pull request was opened, since tieline found no forge \
                 that it knows there; `tieline agent allow DIR --forge` names one"
            ),
            Self::Reverted { branch, tip } => write!(f, "was reverted on {branch} at {}", text::head(tip, 10)),
            Self::Conflict { branch, files } => {
                write!(f, "conflicts with {branch} in {}, {SENT_BACK}", text::shorten(&files.join(", "), 1000))
            }
            Self::CheckFailed { branch, reason } => {
                write!(f, "does not pass on top of {branch}, where the check {reason}, {SENT_BACK}")
            }
            Self::AfterPullRequest { task } => {
                write!(f, "gets its pull request once the tasks before it are merged. That of {task} comes first")
            }
            Self::Queued => write!(f, "is landing, and its status will say what comes of that"),
        }
    }
}

/// Where a task's work has gone. Tool results promise it as one string, the branch or the address, so that is its JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(from = "String", into = "String")]
pub enum LandedIn {
    #[strum(to_string = "{0}")]
    Branch(String),
    /// A pull request that has yet to be merged.
    #[strum(to_string = "{url}")]
    PullRequest { url: String },
}

impl From<LandedIn> for String {
    fn from(landed: LandedIn) -> Self {
        landed.to_string()
    }
}

impl From<String> for LandedIn {
    fn from(text: String) -> Self {
        // Git allows no colon in the name of a branch.
        if text.contains(':') { Self::PullRequest { url: text } } else { Self::Branch(text) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PullRequest {
    pub url: String,
    #[serde(deserialize_with = "lenient::or_fallback")]
    pub state: PullRequestState,
    /// What is wrong with it that tieline is not dealing with, worded to follow "its pull request".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PullRequestState {
    Open,
    Merged,
    Closed,
}

impl Fallback for PullRequestState {
    const FALLBACK: Self = Self::Open;
}
