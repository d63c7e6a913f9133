//! Finds out what a task's change does to the tests, since a worker can also pass the check by weakening it.
//!
//! The check is run on two more commits: the task's with the base's tests, and the base with the task's tests. A changed
//! test can be right, so the outcome only informs.

mod changes;
mod conventions;
mod mixed_files;

use anyhow::Result;
use tieline_core::{TestProof, text};

use self::changes::Mixture;
pub(super) use self::changes::TestChanges;
use super::verdict::CheckPurpose;
use crate::{
    git::name_list,
    tasks::{runner::Runner, workspace::TaskWorkspace},
};

/// Whether the check passed, or else why that is not known, worded to follow "since".
type Outcome = Result<bool, String>;

impl Runner {
    /// Returns the proof for a `commit` that has passed the check.
    pub(super) async fn prove_tests(
        &mut self,
        workspace: &TaskWorkspace,
        changes: &TestChanges,
        (base, commit): (&str, &str),
    ) -> Result<TestProof> {
        let changed: Vec<_> = changes.paths().iter().map(|path| path.display().to_string()).collect();
        if changed.is_empty() {
            let summary = if changes.are_tests_found {
                "No test file changed."
            } else {
                "tieline does not know whether tests changed, since it finds none by their names (--tests names them)."
            };
            return Ok(TestProof {
                changed,
                old_tests_pass: None,
                new_tests_fail_on_base: None,
                summary: summary.into(),
            });
        }
        let git = &workspace.source.git;
        let old_tests = changes.old_tests_on(git, commit).await?;
        let old_pass = self.outcome_of(workspace, changes, (base, old_tests), CheckPurpose::OldTests).await?;
        let mut new_pass = Err("it only removes tests".into());
        if changes.removal_count() < changed.len() {
            let new_tests = changes.new_tests_on(git, base).await?;
            new_pass = self.outcome_of(workspace, changes, (base, new_tests), CheckPurpose::NewTests).await?;
        }
        if new_pass == Ok(false)
            && self.verdict_on(workspace, base, base, CheckPurpose::Base).await?.0.failure.is_some()
        {
            new_pass = Err("the check fails there without them too".into());
        }
        let summary = summarize(changes, &old_pass, &new_pass);
        Ok(TestProof {
            changed,
            old_tests_pass: old_pass.ok(),
            new_tests_fail_on_base: new_pass.ok().map(|passed| !passed),
            summary,
        })
    }

    async fn outcome_of(
        &mut self,
        workspace: &TaskWorkspace,
        changes: &TestChanges,
        (base, Mixture { commit, lacks_tests }): (&str, Mixture),
        purpose: CheckPurpose,
    ) -> Result<Outcome> {
        let names = name_list(&changes.inseparable_paths()).replace('\t', " ");
        let unknown = format!("tests cannot be told from code in {}", text::shorten(&names, 200));
        if lacks_tests && changes.are_all_inseparable() {
            return Ok(Err(unknown));
        }
        let (verdict, _) = self.verdict_on(workspace, base, &commit, purpose).await?;
        Ok(match verdict.failure {
            Some(_) if verdict.is_of_setup => Err("the setup fails with them".into()),
            Some(_) if !verdict.finished => Err("the check does not end with them".into()),
            Some(_) => Ok(false),
            None if lacks_tests => Err(unknown),
            None => Ok(true),
        })
    }
}

fn summarize(changes: &TestChanges, old_pass: &Outcome, new_pass: &Outcome) -> String {
    let (changed_count, removal_count) = (changes.paths().len(), changes.removal_count());
    let changed = if changes.are_all_inseparable() { "may have changed" } else { "changed" };
    let removed = if removal_count > 0 { format!(" ({removal_count} REMOVED)") } else { String::new() };
    let files = format!(
        "Tests or their settings {changed} in {changed_count} file{}{removed}",
        if changed_count == 1 { "" } else { "s" }
    );
    let old = match old_pass {
        Ok(true) => "The old tests still pass".into(),
        Ok(false) => "The old tests FAIL on the new code".into(),
        Err(why) if old_pass == new_pass => {
            return format!(
                "{files}. tieline does not know whether the old tests still pass, or the new ones fail without the change, since {why}."
            );
        }
        Err(why) => format!("tieline does not know whether the old tests still pass, since {why}"),
    };
    let new = match new_pass {
        Ok(false) => "the new ones fail without the change".into(),
        Ok(true) => "the new ones pass without the change too".into(),
        Err(why) => format!("it is not known whether new ones fail without the change, since {why}"),
    };
    format!("{files}. {old}, and {new}.")
}
