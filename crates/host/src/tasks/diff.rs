//! A task's changes as a diff.

use std::{
    path::{Component, Path},
    sync::Arc,
};

use anyhow::{Result, bail};
use tieline_core::{DiffSummary, Refusal, TaskId, TaskState, limits, link::DiffPage, text};
use tieline_store::host::TaskRecord;

use super::place::Place;
use crate::{
    Host,
    git::Git,
    layout::TaskFolder,
    paged_diffs::{DiffKey, WholeDiff},
};

/// Small enough for every attempt of a race to fit in one result.
const EXCERPT_BYTES: usize = 2000;

impl Host {
    /// A change in short: what an attempt is compared by, or what is new since a review.
    pub(super) async fn changes(&self, git: &Git, base: &str, commit: &str) -> Result<DiffSummary> {
        let counts = git.run(&["diff-tree", "-r", "--numstat", base, commit]).await?;
        let sum = |column| counts.lines().filter_map(|line| line.split('\t').nth(column)?.parse::<usize>().ok()).sum();
        let whole = async { self.mask_diff(between(git, &[base, commit], None).await?).await }.await.ok();
        let diff = text::head(whole.as_deref().unwrap_or_default(), EXCERPT_BYTES).to_owned();
        Ok(DiffSummary {
            added: sum(0),
            removed: sum(1),
            cut: whole.is_none_or(|whole| whole.len() > diff.len()),
            diff,
        })
    }

    /// Megabytes take long to mask, so it is done on a thread of its own.
    pub(super) async fn mask_diff(&self, diff: String) -> Result<String> {
        let masker = self.masker.clone();
        Ok(tokio::task::spawn_blocking(move || masker.mask_diff(&diff)).await?)
    }

    /// With `only_new`, a task that a landing sent back shows only what the owner has not agreed to yet.
    pub(crate) async fn diff(
        &self,
        task: TaskId,
        path: Option<&str>,
        (offset, limit): (usize, usize),
        only_new: bool,
    ) -> Result<DiffPage> {
        let leaves = |path: &str| {
            Path::new(path).components().any(|part| matches!(part, Component::ParentDir | Component::RootDir))
        };
        if path.is_some_and(|path| leaves(path) || path.contains('\0') || path.len() > limits::PATH_CHARS) {
            bail!(Refusal::invalid("`path` is relative to the repository's root and stays inside it"));
        }
        let record = self.record(task).await?;
        let repo = Path::new(&record.task.repo);
        let rules = self.policy()?.rules(repo)?.clone();
        let commit = record.result.clone().filter(|_| record.task.state == TaskState::Completed);
        let subject = DiffKey { task, path: path.map(Into::into), commit: commit.clone(), only_new };

        let mut unchecked_changes = None;
        let whole = match self.paged_diffs.get(&subject).filter(|_| offset > 0) {
            Some(whole) => whole,
            None => {
                let place = Place::open(self, task, repo, rules).await?;
                if let (Some(commit), 0) = (&commit, offset) {
                    // The folder may be on its way out, or damaged. A landing looks again, and reports that.
                    unchecked_changes = place.changes_since(commit).await.ok().flatten();
                }
                Arc::new(self.whole_diff(&place, &record, &subject).await?)
            }
        };
        let (part, next_offset) = text::page(&whole.text, offset, limit.clamp(1000, limits::DIFF_BYTES));
        match next_offset {
            Some(_) => self.paged_diffs.keep(subject, whole.clone()),
            None if offset > 0 => self.paged_diffs.forget(&subject),
            None => {}
        }
        let unchecked_changes = unchecked_changes.map(|words| self.masker.mask(&words));
        Ok(DiffPage { diff: part.into(), next_offset, commit, unchecked_changes, only_new: whole.is_only_new })
    }

    async fn whole_diff(&self, place: &Place, record: &TaskRecord, subject: &DiffKey) -> Result<WholeDiff> {
        let (git, commit, path) = (&place.source.git, &subject.commit, subject.path.as_deref());
        let reviewed = if subject.only_new && commit.is_some() { place.reviewed_files(record).await? } else { None };
        let landed = record.landed.as_ref().filter(|landed| Some(&landed.work) == commit.as_ref());

        let diff = match (&record.checkout, commit, landed) {
            (None, ..) => String::new(),
            // Once its branch is gone, git may collect the task's own commit.
            (_, _, Some(landed)) => between(git, &[&landed.range.from, &landed.range.to], path).await?,
            (Some(checkout), Some(commit), _) => {
                between(git, &[reviewed.as_ref().unwrap_or(&checkout.base), commit], path).await?
            }
            (Some(checkout), ..) if place.has_folder(checkout) => {
                let repo = place.repo(TaskFolder::Work)?;
                let staged = repo.stage(&place.setup_files()?).await?;
                if !staged.is_whole {
                    bail!(Refusal::invalid(format!("there is no diff to show. {}", staged.objections[0])));
                }
                between(&staged.git, &["--cached", &checkout.base], path).await?
            }
            (Some(checkout), ..) => match git.tip(&checkout.branch).await? {
                Some(tip) => between(git, &[&checkout.base, &tip], path).await?,
                None => String::new(),
            },
        };
        Ok(WholeDiff { text: self.mask_diff(diff).await?, is_only_new: reviewed.is_some() })
    }
}

impl Place {
    /// The tree that the change which the owner agreed to gives on the task's present base, with the markers of any conflict.
    pub async fn reviewed_files(&self, record: &TaskRecord) -> Result<Option<String>> {
        let (Some(reviewed), Some(checkout)) = (&record.reviewed, &record.checkout) else { return Ok(None) };
        let git = &self.source.git;
        if git.commit_of(&reviewed.to).await?.is_none() {
            return Ok(None);
        }
        Ok(Some(git.apply_change(&reviewed.from, &reviewed.to, &checkout.base).await?.tree))
    }
}

async fn between(git: &Git, range: &[&str], path: Option<&str>) -> Result<String> {
    let options = [
        "diff",
        "--no-ext-diff",
        "--no-textconv",
        "--no-color",
        "--submodule=short",
        "--src-prefix=a/",
        "--dst-prefix=b/",
    ];
    let arguments = [&options[..], range, &["--"], path.as_slice()].concat();
    let Some(diff) = git.bytes_up_to(&arguments, limits::DIFF_BYTES).await? else {
        let limit = limits::DIFF_BYTES >> 20;
        bail!(Refusal::invalid(format!(
            "the diff is over {limit} MiB; narrow it with `path`, or read the branch with git"
        )));
    };
    Ok(String::from_utf8_lossy(&diff).into())
}

#[cfg(test)]
mod tests {
    use tieline_core::mask::Masker;

    use crate::{Host, Layout};

    #[tokio::test]
    async fn a_diff_is_not_masked_on_the_runtimes_thread() {
        let (folder, runtimes_thread) = (tempfile::tempdir().unwrap(), std::thread::current().id());
        let masker = Masker::new(move || {
            assert_ne!(std::thread::current().id(), runtimes_thread);
            Default::default()
        });
        let host = Host { masker, ..Host::open(Layout::new(folder.path())).await.unwrap() };
        assert_eq!(host.mask_diff("+API_KEY=0123456789abcdef".into()).await.unwrap(), "+API_KEY=[masked]");
    }
}
