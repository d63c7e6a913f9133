//! Decides which two sets of files a task's diff compares.

use anyhow::{Result, bail};
use tieline_core::Refusal;
use tieline_store::host::{CommitRange, TaskRecord};

use super::TaskWorkspace;
use crate::{
    git::{BorrowedRepo, Git, StagedIndex},
    layout::TaskFolder,
};

pub(crate) struct DiffSides<'a> {
    owners_git: Git,
    pub before: String,
    /// `None` for work that is not committed, which is in `staged`.
    pub after: Option<String>,
    staged: Option<StagedIndex<'a>>,
    pub is_only_new: bool,
}

impl DiffSides<'_> {
    pub fn git(&self) -> &Git {
        self.staged.as_ref().map_or(&self.owners_git, |staged| &staged.git)
    }

    pub fn revisions(&self) -> Vec<&str> {
        match &self.after {
            Some(after) => vec![&self.before, after],
            None => vec!["--cached", &self.before],
        }
    }
}

impl TaskWorkspace {
    /// Returns `None` for a task that has nothing to compare. `folder` holds the task's repository, if that has to be
    /// opened.
    pub async fn diff_sides<'a>(
        &self,
        record: &TaskRecord,
        only_new: bool,
        since: Option<&str>,
        folder: &'a mut Option<BorrowedRepo>,
    ) -> Result<Option<DiffSides<'a>>> {
        let Some(checkout) = &record.checkout else { return Ok(None) };
        let git = &self.source.git;
        let between = |before: &str, after: Option<&str>| DiffSides {
            owners_git: git.clone(),
            before: before.into(),
            after: after.map(Into::into),
            staged: None,
            is_only_new: false,
        };
        let Some(commit) = record.completed_commit() else {
            if !self.has_folder(checkout) {
                return Ok(git.tip(&checkout.branch).await?.map(|tip| between(&checkout.base, Some(&tip))));
            }
            let staged = folder.insert(self.repo(TaskFolder::Work)?).stage(&self.setup_files()?).await?;
            if !staged.is_whole {
                bail!(Refusal::invalid(format!("there is no diff to show. {}", staged.objections[0])));
            }
            return Ok(Some(DiffSides { staged: Some(staged), ..between(&checkout.base, None) }));
        };
        if let Some(landed) = self.landed_change(record, commit).await? {
            return Ok(Some(between(&landed.from, Some(&landed.to))));
        }
        let looked_at = record.rounds.iter().find(|round| Some(round.to.as_str()) == since && round.to != commit);
        let known = looked_at.or(record.reviewed.as_ref()).filter(|_| only_new);
        Ok(Some(match self.files_with(known, &checkout.base).await? {
            Some(tree) => DiffSides { is_only_new: true, ..between(&tree, Some(commit)) },
            None => between(&checkout.base, Some(commit)),
        }))
    }

    /// Returns the change that a task has landed, unless it has done more since.
    async fn landed_change<'a>(&self, record: &'a TaskRecord, commit: &str) -> Result<Option<&'a CommitRange>> {
        let has_nothing_new =
            record.task.work.as_ref().is_some_and(|work| work.files == 0 && work.landed_on().is_some());
        let merged = record.merged_change.as_ref().filter(|_| has_nothing_new);
        let landed_work = merged.map_or(commit, |merged| &merged.to);
        // Once its branch is gone, git may collect the task's own commit.
        if let Some(landed) = record.landed.as_ref().filter(|landed| landed.work == landed_work) {
            return Ok(Some(&landed.range));
        }
        let Some(merged) = merged else { return Ok(None) };
        Ok(self.source.git.commit_of(&merged.to).await?.map(|_| merged))
    }

    /// Returns the files of the task's present base with the change that the owner agreed to land.
    pub async fn reviewed_files(&self, record: &TaskRecord) -> Result<Option<String>> {
        let Some(checkout) = &record.checkout else { return Ok(None) };
        self.files_with(record.reviewed.as_ref(), &checkout.base).await
    }

    /// Returns the tree that results from applying an earlier change of the task's on `base`, with the markers of any
    /// conflict.
    async fn files_with(&self, change: Option<&CommitRange>, base: &str) -> Result<Option<String>> {
        let Some(change) = change else { return Ok(None) };
        let git = &self.source.git;
        if git.commit_of(&change.to).await?.is_none() {
            return Ok(None);
        }
        Ok(Some(git.apply_change(&change.from, &change.to, base).await?.tree))
    }

    /// The attributes are read in the owner's checkout, so that a worker cannot mark its own work to be folded away.
    pub async fn generated_files(&self, sides: &DiffSides<'_>) -> Result<Vec<String>> {
        let listing = [&["diff", "--name-only", "-z"][..], &sides.revisions(), &["--"]].concat();
        let attributes = self.source.git.attribute("linguist-generated", &sides.git().paths(&listing).await?).await?;
        let generated = attributes.into_iter().filter(|(_, value)| value == "set" || value == "true");
        Ok(generated.map(|(path, _)| path.display().to_string()).collect())
    }
}
