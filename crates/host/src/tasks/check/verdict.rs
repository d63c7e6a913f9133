//! What the check said of one tree. It is stored, so that no tree is checked twice without a reason.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use tieline_core::{EventBody, text};
use tieline_store::host::PromptSubject;

use crate::{
    git::Includes,
    host::Host,
    layout,
    policy::Rules,
    process::ShellResult,
    tasks::{runner::Runner, workspace::TaskWorkspace},
};

/// The machine's tools and the registries' packages change, and a verdict knows of neither.
const VERDICT_LIFETIME: Duration = Duration::from_hours(7 * 24);

#[derive(Serialize, Deserialize)]
pub(crate) struct CheckVerdict {
    at: Timestamp,
    /// What went wrong, worded to follow "it". `None` for a pass.
    pub failure: Option<String>,
    /// Whether the command ended by itself, rather than being stopped at a limit.
    pub finished: bool,
    pub exit_code: Option<i32>,
    pub output: String,
    /// Whether it was the setup that failed, so that the check did not run.
    pub is_of_setup: bool,
    pub had_own_network: bool,
    #[serde(default)]
    pub refusals: Vec<String>,
    /// For a pass: whether the check had failed on these files, under the same rules.
    #[serde(default)]
    pub is_flaky: bool,
    /// For a failure: whether the check had failed on these files before.
    #[serde(default)]
    pub is_confirmed: bool,
}

/// Why a commit is checked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CheckPurpose {
    Work,
    /// The work has failed once and the worker has left it as it is, so the check may be flaky.
    SecondTry,
    Base,
    OldTests,
    NewTests,
}

impl CheckPurpose {
    fn describe(self) -> &'static str {
        match self {
            Self::Work => "the check",
            Self::SecondTry => "the check once more on the same files",
            Self::Base => "the check on the commit that it started from",
            Self::OldTests => "the old tests on the new code",
            Self::NewTests => "the new tests on the old code",
        }
    }
}

impl CheckVerdict {
    pub fn of_check(
        ShellResult { failure, finished, exit_code, output, refusals }: ShellResult,
        had_own_network: bool,
    ) -> Self {
        Self {
            at: Timestamp::now(),
            failure,
            finished,
            exit_code,
            output,
            is_of_setup: false,
            had_own_network,
            refusals,
            is_flaky: false,
            is_confirmed: false,
        }
    }

    pub fn of_failed_setup(mut result: ShellResult, command: &str) -> Self {
        result.failure =
            result.failure.map(|failure| format!("could not run, because the setup `{command}` {failure}"));
        Self { is_of_setup: true, ..Self::of_check(result, false) }
    }
}

/// Returns a key that changes with all that the setup and the check are given, but for the commit.
pub(crate) fn conditions(workspace: &TaskWorkspace, includes: &Includes) -> String {
    let Rules { image, secrets, writable, readable, env, .. } = &workspace.rules;
    let source = &workspace.source;
    let surroundings =
        json!([workspace.rules.computer(), image, secrets, workspace.rules.is_sandboxed(), writable, readable, env]);
    json!([source.folder, source.common_dir, workspace.rules.setup(), includes.fingerprint(), surroundings]).to_string()
}

impl Runner {
    /// Returns the verdict on `commit`, and whether it is a stored one. `base` is a commit of the owner's own.
    pub(crate) async fn verdict_on(
        &mut self,
        workspace: &TaskWorkspace,
        base: &str,
        commit: &str,
        purpose: CheckPurpose,
    ) -> Result<(CheckVerdict, bool)> {
        let host = &workspace.host;
        let task = workspace.task;
        let rules = &workspace.rules;
        let (tree, includes) = tokio::try_join!(workspace.source.git.tree_of(commit), Includes::of(&workspace.source))?;
        let record = host.journal.task(task).await?;
        let hosts: Vec<_> = record.allowed.iter().filter(|subject| matches!(subject, PromptSubject::Host(_))).collect();
        let key = json!([tree, conditions(workspace, &includes), rules.check(), rules.network, hosts, rules.timeout])
            .to_string();
        let file = host.layout.verdicts().join(format!("{}.json", hex::encode(Sha256::digest(key))));
        // Whoever asks again after a failure may have mended something that is in no commit, such as a database.
        let last_asked = record.user_spoke_at.unwrap_or(record.task.created);
        let stored =
            layout::load_json(&file).filter(|verdict: &CheckVerdict| verdict.at + VERDICT_LIFETIME > Timestamp::now());
        let has_failed = stored.as_ref().is_some_and(|verdict| verdict.failure.is_some() && !verdict.is_of_setup);
        let is_valid = |verdict: &CheckVerdict| {
            verdict.failure.is_none() || (verdict.at > last_asked && purpose != CheckPurpose::SecondTry)
        };
        if let Some(verdict) = stored.filter(is_valid) {
            if purpose == CheckPurpose::Work && commit != base {
                let words = format!(
                    "needs no new check of {}, since the same files have been checked before",
                    text::head(commit, 10)
                );
                host.journal.add_event(task, EventBody::step(words)).await?;
            }
            return Ok((verdict, true));
        }

        let what = purpose.describe();
        host.journal
            .add_event(task, EventBody::step(format!("is running {what}: {}", rules.check().unwrap_or_default())))
            .await?;
        let mut verdict = Box::pin(self.run_check(workspace, &includes, base, commit)).await?;
        host.masker.mask_in_place(&mut verdict.output);
        verdict.is_flaky = has_failed && verdict.failure.is_none();
        verdict.is_confirmed = has_failed && verdict.failure.is_some();
        layout::save_json(&file, &verdict)?;
        Ok((verdict, false))
    }
}

pub(crate) fn forget_old_verdicts(host: &Host) {
    for file in std::fs::read_dir(host.layout.verdicts()).into_iter().flatten().flatten() {
        if layout::is_older_than(&file.path(), VERDICT_LIFETIME) {
            let _ = std::fs::remove_file(file.path());
        }
    }
}
