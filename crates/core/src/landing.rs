//! Landing: putting a completed task's work where the owner wants it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text;

/// What the owner agrees to. It names the commit, so that nothing which they have not seen can land.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Landing {
    pub commit: String,
    /// Whether to push and open a pull request, in place of a merge.
    pub pull_request: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Landed {
    /// `tip` is `None` if the branch already had the work.
    Merged {
        branch: String,
        tip: Option<String>,
    },
    PullRequest {
        url: String,
    },
    /// Nothing was changed.
    Conflict {
        branch: String,
        files: Vec<String>,
    },
}

impl Landed {
    /// The follow-up that hands a conflict to the worker.
    pub fn remedy(branch: &str) -> String {
        format!("Merge {branch} into your branch and resolve the conflicts")
    }
}

impl fmt::Display for Landed {
    /// Worded to follow the task's id.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Merged { branch, tip: Some(tip) } => write!(f, "landed on {branch} at {}", text::head(tip, 10)),
            Self::Merged { branch, tip: None } => write!(f, "is on {branch}, which already has all of it"),
            Self::PullRequest { url } => write!(f, "has the pull request {url}"),
            Self::Conflict { branch, files } => {
                write!(
                    f,
                    "conflicts with {branch} in {}, so nothing was changed",
                    text::shorten(&files.join(", "), 1000)
                )
            }
        }
    }
}
