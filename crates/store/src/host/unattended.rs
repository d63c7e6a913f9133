//! The parts of a task's record by which it goes on while its owner is away.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{SecondOpinion, TaskId};

/// What a task has taken from the earlier tasks of its chain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChainPlace {
    /// The commits of the earlier tasks that its base has, unless those have landed.
    pub stacked_on: Vec<(TaskId, String)>,
    /// The commit that has their work. With `None` the task starts from the branch.
    pub base: Option<String>,
    /// The branch that the earlier tasks land on.
    pub branch: Option<String>,
    /// Whether an earlier task has landed, so that the branch has work which the others may lack.
    pub has_landed_part: bool,
    /// The commit that a forge had once it had merged an earlier task's pull request.
    pub merged_tip: Option<String>,
    /// The task's commit that the owner wants a pull request for, once the earlier tasks are merged.
    pub pull_request_due: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BudgetKind {
    TaskTime,
    TaskCost,
    DailyCost,
}

/// What a task's budgets are counted from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spending {
    /// The running total that the worker last reported for its conversation. With `None`, it is the task's whole cost.
    pub reported_cost: Option<f64>,
    /// The task's time and cost when the owner last allowed it more.
    pub seconds_excused: f64,
    pub cost_excused: f64,
}

/// Where a task stands with the repository's reviewer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reviewing {
    /// How many times findings have gone back to the worker since the user last spoke.
    pub rounds: u32,
    /// The last opinion, with a digest of what the reviewer was given.
    pub last: Option<(String, SecondOpinion)>,
    /// On the first attempt of a race: the commits that were last compared.
    pub compared: Vec<String>,
}

/// What has been done about the checks and the reviews of a task's pull request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PullRequestFixes {
    /// The keys of the failures, conflicts and reviews that have been dealt with.
    pub known: Vec<String>,
    /// How many times they have gone to the worker since the user's last follow-up.
    pub rounds: u32,
    /// When the worker was given those that it is fixing now.
    pub begun_at: Option<Timestamp>,
    /// Whether the pull request's `problem` is only that the forge did not answer.
    pub is_forge_silent: bool,
}
