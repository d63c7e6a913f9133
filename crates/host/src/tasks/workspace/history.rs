//! Works out the commits that put a task's own change on top of another commit.

use anyhow::Result;
use tieline_store::host::CommitRange;

use crate::{
    git::{Git, NewCommit},
    policy::History,
};

pub(crate) enum AppliedChange {
    AlreadyThere,
    Conflict(Vec<String>),
    Commits(NewHistory),
}

/// One commit or more, oldest first, that have yet to be written.
#[derive(Clone)]
pub(crate) struct NewHistory {
    pub onto: String,
    pub commits: Vec<NewCommit>,
    ends_in_merge: bool,
}

/// Applies a change on `onto`. `message` describes the whole change. Commits that cannot be replayed one by one to the
/// same files are squashed.
pub(crate) async fn apply(
    git: &Git,
    history: History,
    change: &CommitRange,
    onto: &str,
    message: &str,
) -> Result<AppliedChange> {
    let (merged, old_tree) = tokio::try_join!(git.apply_change(&change.from, &change.to, onto), git.tree_of(onto))?;
    if let Some(files) = merged.conflicts {
        return Ok(AppliedChange::Conflict(files));
    }
    if merged.tree == old_tree {
        return Ok(AppliedChange::AlreadyThere);
    }
    let whole = NewCommit::new(merged.tree, message.into());
    let replayed = if history == History::Squash { None } else { git.replay(&change.from, &change.to, onto).await? };
    let is_the_same_in_steps =
        |steps: &Vec<NewCommit>| steps.len() > 1 && steps.last().is_some_and(|last| last.tree == whole.tree);
    let mut commits = replayed.filter(is_the_same_in_steps).unwrap_or_else(|| vec![whole.clone()]);
    let ends_in_merge = history == History::Merge;
    if ends_in_merge {
        commits.push(whole);
    }
    Ok(AppliedChange::Commits(NewHistory { onto: onto.into(), commits, ends_in_merge }))
}

/// Returns whether `tip` has all of a change, be it by a merge, a rebase or a squash.
pub(crate) async fn is_contained(git: &Git, change: &CommitRange, tip: &str) -> Result<bool> {
    Ok(git.is_ancestor(&change.to, tip).await?
        || matches!(apply(git, History::Squash, change, tip, "").await?, AppliedChange::AlreadyThere))
}

impl AppliedChange {
    /// Returns whether what was found out about this change holds for `other`, although they may be on different
    /// commits.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::AlreadyThere, Self::AlreadyThere) | (Self::Conflict(_), Self::Conflict(_)) => true,
            (Self::Commits(ours), Self::Commits(theirs)) => {
                ours.commits.iter().map(|commit| &commit.tree).eq(theirs.commits.iter().map(|commit| &commit.tree))
            }
            _ => false,
        }
    }
}

impl NewHistory {
    /// Writes the commits, and returns the last.
    pub async fn write(&self, git: &Git, is_signed: bool) -> Result<String> {
        let mut tip = self.onto.clone();
        for (index, commit) in self.commits.iter().enumerate() {
            let is_merge = self.ends_in_merge && index + 1 == self.commits.len();
            let parents: &[&str] = if is_merge { &[&self.onto, &tip] } else { &[&tip] };
            tip = git.write_commit(commit, parents, is_signed).await?;
        }
        Ok(tip)
    }

    pub fn change_messages(&mut self, change: impl Fn(&str) -> String) {
        for commit in &mut self.commits {
            commit.message = change(&commit.message);
        }
    }
}
