//! What another agent makes of a task's work. It is a model's word, and is always shown as that.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, TaskId, text};

/// A model's review, and not something that tieline saw.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecondOpinion {
    pub reviewer: Name,
    pub summary: String,
    /// What it still objects to.
    pub findings: Vec<Finding>,
    /// How many more findings there are than `findings` has room for.
    pub more_findings: usize,
    /// How many times its findings went back to the worker.
    pub rounds: u32,
    /// Why there is no review, so that no findings does not mean approval. Any findings are then an earlier commit's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub path: Option<String>,
    /// The line's number in the task's version of the file.
    pub line: Option<usize>,
    pub text: String,
}

impl Finding {
    pub fn describe(&self) -> String {
        match (&self.path, self.line) {
            (Some(path), Some(line)) => format!("{path}:{line}: {}", self.text),
            (Some(path), None) => format!("{path}: {}", self.text),
            (None, _) => self.text.clone(),
        }
    }
}

impl SecondOpinion {
    /// Says in one line, which has none of the model's own words, what came of the review.
    pub fn describe(&self) -> String {
        let outcome = match (&self.problem, self.findings.len() + self.more_findings) {
            (Some(_), 0) if self.summary.is_empty() => "gave no review".into(),
            (Some(_), 0) => "answered with no list of findings".into(),
            (Some(_), count) => format!("did not review this commit, and had findings on an earlier one ({count})"),
            (None, 0) => "has no findings".into(),
            (None, 1) => "has 1 finding".into(),
            (None, count) => format!("has {count} findings"),
        };
        let rounds = match self.rounds {
            0 => String::new(),
            1 => ", after 1 round of fixes".into(),
            count => format!(", after {count} rounds of fixes"),
        };
        format!("{} (a model) {outcome}{rounds}", self.reviewer)
    }

    /// Keeps about `budget` bytes. Returns whether anything was cut.
    pub fn shorten(&mut self, budget: usize) -> bool {
        let whole = self.clone();
        for words in self.problem.iter_mut().chain([&mut self.summary]) {
            *words = text::shorten(words, budget / 4).into();
        }
        let mut left = budget / 2;
        let fits = |finding: &&Finding| {
            left.checked_sub(text::json_length(&finding.describe()) + 40).map(|rest| left = rest).is_some()
        };
        let listed = self.findings.iter().take_while(fits).count();
        self.more_findings += self.findings.drain(listed..).count();
        *self != whole
    }
}

/// A model's comparison of a race's attempts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RaceComparison {
    pub reviewer: Name,
    /// The attempt that it would land. Null if it named none.
    pub best: Option<TaskId>,
    /// Its reasons, or why it gave none.
    pub text: String,
}

impl RaceComparison {
    pub fn describe(&self) -> String {
        let choice = self.best.map_or("no attempt".into(), |task| task.to_string());
        format!("{} (a model) prefers {choice}", self.reviewer)
    }
}
