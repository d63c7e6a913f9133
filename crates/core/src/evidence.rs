//! The evidence that comes with a task's ending: what tieline itself saw of the work.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Attachment, SecondOpinion, text};

/// What tieline itself saw, as opposed to what the worker claims.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub branch: String,
    /// The commit that was checked.
    pub commit: String,
    /// The changed files, tests included.
    pub files: Vec<String>,
    /// How many more files changed than `files` has room for.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub more_files: usize,
    /// The owner's check. Null means that the work is unchecked, or that no file changed.
    pub check: Option<CheckRun>,
    /// What the change does to the tests. Set once the check has passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<TestProof>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second_opinion: Option<SecondOpinion>,
    /// What the worker attached. It chose them, so unlike the rest they are its own word.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// For one of several attempts. Results have it only where they compare them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub changes: Option<DiffSummary>,
    /// The commit message that it would land with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// For a task that went back to its worker from a landing: what is new since the owner agreed to that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since_review: Option<DiffSummary>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Evidence {
    pub fn file_count(&self) -> usize {
        self.files.len() + self.more_files
    }

    /// Lists only as many files as fit in `budget` bytes of JSON, and counts the rest. Returns the bytes left over.
    pub fn shorten_files(&mut self, mut budget: usize) -> usize {
        let fits = |file: &&String| budget.checked_sub(text::json_length(file) + 3).map(|rest| budget = rest).is_some();
        let listed = self.files.iter().take_while(fits).count();
        self.more_files += self.files.drain(listed..).count();
        budget
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DiffSummary {
    /// Lines.
    pub added: usize,
    pub removed: usize,
    /// The start of the diff. bridge__host_diff gives all of it.
    pub diff: String,
    pub cut: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckRun {
    pub command: String,
    pub passed: bool,
    /// Standard output and standard error, in the order they were written.
    pub output: String,
    /// For a failure: whether the check passes on the commit that the task started from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_passed: Option<bool>,
    /// For a pass: whether the check had failed on the very same files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flaky: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TestProof {
    /// The changed tests, and the changed files that configure the check.
    pub changed: Vec<String>,
    /// Whether the check passes on the new code with the base's tests. Null if none changed, or it is not known.
    pub old_tests_pass: Option<bool>,
    /// Whether the check fails on the base's code with the new tests. Null if none changed, or it is not known.
    pub new_tests_fail_on_base: Option<bool>,
    /// The same in one line, with the reason for a null.
    pub summary: String,
}

impl TestProof {
    /// Lists only as many files as fit in `budget` bytes of JSON. The summary has their number.
    pub fn shorten(&mut self, mut budget: usize) {
        let fits = |file: &&String| budget.checked_sub(text::json_length(file) + 3).map(|rest| budget = rest).is_some();
        self.changed.truncate(self.changed.iter().take_while(fits).count());
    }
}
