//! Works out which of a task's changes are to tests, and the two mixtures of old and new files that are to be checked.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{
    conventions::{Conventions, FileRole},
    mixed_files::{ChangedPart, changed_part, may_be_mixed},
};
use crate::{
    git::{ChangedPath, Git, TreeEntry},
    tasks::workspace::TaskWorkspace,
};

/// How many changed source files are searched for tests. Any further ones count as if they might have some.
const FILES_SEARCHED: usize = 1000;

pub(crate) struct TestChanges {
    changes: Vec<(ChangedPath, ChangedPart)>,
    /// Whether tieline can find the project's tests, so that no change to them means something.
    pub are_tests_found: bool,
}

/// A commit in which the tests are from one side of the change, and the code from the other.
pub(super) struct Mixture {
    pub commit: String,
    /// Whether some tests could not be put in, so that a pass proves nothing.
    pub lacks_tests: bool,
}

impl TestChanges {
    pub async fn between(workspace: &TaskWorkspace, base: &str, commit: &str) -> Result<Self> {
        let git = &workspace.source.git;
        let conventions = Conventions::new(&workspace.rules, &workspace.source.subfolder);
        let mut changes = Vec::new();
        let mut mixed = Vec::new();
        for change in git.changes_between(base, commit).await? {
            match conventions.role_of(&change.path) {
                FileRole::Test | FileRole::CheckSettings => changes.push((change, ChangedPart::Tests)),
                FileRole::RunByTheCheck => changes.push((change, ChangedPart::Inseparable)),
                FileRole::Unnamed if may_be_mixed(&change.path) && !change.is_or_was_gitlink() => mixed.push(change),
                FileRole::Unnamed | FileRole::Code => {}
            }
        }
        // A new file has no old test to weaken, so those are the first to go unread.
        mixed.sort_by_key(ChangedPath::is_addition);
        let unread =
            mixed.split_off(mixed.len().min(FILES_SEARCHED)).into_iter().filter(|change| !change.is_addition());
        changes.extend(unread.map(|change| (change, ChangedPart::Inseparable)));
        let objects: Vec<_> = mixed.iter().flat_map(|change| [&*change.old_object, &*change.new_object]).collect();
        let texts = git.read_texts(&objects).await?;
        for (change, sides) in mixed.into_iter().zip(texts.chunks_exact(2)) {
            let part = changed_part(&change.path, &sides[0], &sides[1]);
            changes.extend((part != ChangedPart::Code).then_some((change, part)));
        }
        changes.sort_by(|(first, _), (second, _)| first.path.cmp(&second.path));
        let are_tests_found =
            !changes.is_empty() || has_tests(git, &conventions, &workspace.source.subfolder, commit).await?;
        Ok(Self { changes, are_tests_found })
    }

    pub(super) fn paths(&self) -> Vec<&Path> {
        self.changes.iter().map(|(change, _)| change.path.as_path()).collect()
    }

    pub(super) fn inseparable_paths(&self) -> Vec<&Path> {
        let inseparable = self.changes.iter().filter(|(_, part)| *part == ChangedPart::Inseparable);
        inseparable.map(|(change, _)| change.path.as_path()).collect()
    }

    pub(super) fn are_all_inseparable(&self) -> bool {
        self.changes.iter().all(|(_, part)| *part == ChangedPart::Inseparable)
    }

    pub(super) fn removal_count(&self) -> usize {
        self.changes.iter().filter(|(change, _)| change.is_removal()).count()
    }

    /// Puts the base's tests on the task's `commit`.
    pub(super) async fn old_tests_on(&self, git: &Git, commit: &str) -> Result<Mixture> {
        let lacks_tests =
            self.changes.iter().any(|(change, part)| *part == ChangedPart::Inseparable && !change.is_addition());
        let mut entries = Vec::new();
        for (change, part) in &self.changes {
            let entry = match part {
                // A file that stays as the worker left it may need the new test files.
                ChangedPart::Tests if lacks_tests && change.is_addition() => continue,
                ChangedPart::Tests => change.old_entry(),
                ChangedPart::Both { old_tests_on_new_code, .. } => {
                    TreeEntry { object: git.write_text(old_tests_on_new_code).await?, ..change.new_entry() }
                }
                ChangedPart::Inseparable | ChangedPart::Code => continue,
            };
            entries.push((change.path.as_path(), entry));
        }
        Ok(Mixture { commit: git.with_entries(commit, &entries).await?, lacks_tests })
    }

    /// Puts the task's tests on its `base`.
    pub(super) async fn new_tests_on(&self, git: &Git, base: &str) -> Result<Mixture> {
        let mut entries = Vec::new();
        for (change, part) in &self.changes {
            let entry = match part {
                ChangedPart::Tests => change.new_entry(),
                ChangedPart::Both { new_tests_on_old_code, .. } => {
                    TreeEntry { object: git.write_text(new_tests_on_old_code).await?, ..change.old_entry() }
                }
                ChangedPart::Inseparable | ChangedPart::Code => continue,
            };
            entries.push((change.path.as_path(), entry));
        }
        Ok(Mixture { commit: git.with_entries(base, &entries).await?, lacks_tests: entries.len() < self.changes.len() })
    }
}

/// Returns whether a commit has tests where tieline looks for them. Most projects show that in their top folder.
async fn has_tests(git: &Git, conventions: &Conventions<'_>, subfolder: &Path, commit: &str) -> Result<bool> {
    let tree = format!("{commit}:{}", subfolder.display());
    let is_test = |path: PathBuf| conventions.role_of(&subfolder.join(path)) == FileRole::Test;
    let list = async |options: &[&str]| {
        git.paths(&[&["ls-tree", "-z", "--name-only", "--full-tree"], options, &[&tree]].concat()).await
    };
    // The allowed folder may not be in the commit.
    let top = list(&[]).await.unwrap_or_default();
    let shows_tests =
        |name: &PathBuf| name.ends_with("Cargo.toml") || is_test(name.clone()) || is_test(name.join("file"));
    Ok(top.iter().any(shows_tests) || (!top.is_empty() && list(&["-r"]).await?.into_iter().any(is_test)))
}
