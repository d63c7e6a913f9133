//! A task's changes as a diff.

use std::{
    path::{Component, Path},
    sync::Arc,
};

use anyhow::{Result, bail};
use tieline_core::{
    DiffSummary, Refusal, TaskState, limits,
    link::{DiffPage, DiffQuery},
    text,
};
use tieline_store::host::TaskRecord;

use super::workspace::TaskWorkspace;
use crate::{
    git::Git,
    host::Host,
    layout::TaskFolder,
    paged_diffs::{DiffKey, WholeDiff},
};

/// Small enough for every attempt of a race to fit in one result.
const EXCERPT_BYTES: usize = 2000;

/// Summarizes a change, to compare the attempts of a race or to show what is new since a review.
pub(crate) async fn summarize(host: &Host, git: &Git, base: &str, commit: &str) -> Result<DiffSummary> {
    let counts = git.run(&["diff-tree", "-r", "--numstat", base, commit]).await?;
    let sum = |column| counts.lines().filter_map(|line| line.split('\t').nth(column)?.parse::<usize>().ok()).sum();
    let whole = async { mask_diff(host, diff_between(git, &[base, commit], None).await?).await }.await.ok();
    let diff = text::head(whole.as_deref().unwrap_or_default(), EXCERPT_BYTES).to_owned();
    Ok(DiffSummary { added: sum(0), removed: sum(1), cut: whole.is_none_or(|whole| whole.len() > diff.len()), diff })
}

/// Masks a diff on a thread of its own, since megabytes take long to mask.
pub(crate) async fn mask_diff(host: &Host, diff: String) -> Result<String> {
    let masker = host.masker.clone();
    Ok(tokio::task::spawn_blocking(move || masker.mask_diff(&diff)).await?)
}

/// Returns one page of a task's diff. With `only_new`, a task that a landing sent back shows only what the owner has
/// not agreed to yet.
pub(crate) async fn diff_page(host: &Host, query: &DiffQuery) -> Result<DiffPage> {
    let DiffQuery { task, ref path, offset, limit, only_new } = *query;
    let path = path.as_deref();
    let escapes_root =
        |path: &str| Path::new(path).components().any(|part| matches!(part, Component::ParentDir | Component::RootDir));
    if path.is_some_and(|path| escapes_root(path) || path.contains('\0') || path.len() > limits::PATH_CHARS) {
        bail!(Refusal::invalid("`path` is relative to the repository's root and stays inside it"));
    }
    let record = host.journal.task(task).await?;
    let repo = Path::new(&record.task.repo);
    let rules = host.policy()?.rules(repo)?.clone();
    let commit = record.result.clone().filter(|_| record.task.state == TaskState::Completed);
    let key = DiffKey { task, path: path.map(Into::into), commit: commit.clone(), only_new };

    let mut unchecked_changes = None;
    let whole = match host.paged_diffs.get(&key).filter(|_| offset > 0) {
        Some(whole) => whole,
        None => {
            let workspace = TaskWorkspace::open(host, task, repo, rules).await?;
            if let (Some(commit), 0) = (&commit, offset) {
                // The folder may be on its way out, or damaged. A landing looks again, and reports that.
                unchecked_changes = workspace.changes_since(commit).await.ok().flatten();
            }
            Arc::new(whole_diff(host, &workspace, &record, &key).await?)
        }
    };
    let (part, next_offset) = text::page(&whole.text, offset, limit.clamp(1000, limits::DIFF_BYTES));
    match next_offset {
        Some(_) => host.paged_diffs.keep(key, whole.clone()),
        None if offset > 0 => host.paged_diffs.forget(&key),
        None => {}
    }
    let unchecked_changes = unchecked_changes.map(|words| host.masker.mask(&words));
    Ok(DiffPage { diff: part.into(), next_offset, commit, unchecked_changes, only_new: whole.is_only_new })
}

async fn whole_diff(host: &Host, workspace: &TaskWorkspace, record: &TaskRecord, key: &DiffKey) -> Result<WholeDiff> {
    let git = &workspace.source.git;
    let commit = &key.commit;
    let path = key.path.as_deref();
    let reviewed = if key.only_new && commit.is_some() { workspace.reviewed_files(record).await? } else { None };
    let landed = record.landed.as_ref().filter(|landed| Some(&landed.work) == commit.as_ref());

    let diff = match (&record.checkout, commit, landed) {
        (None, ..) => String::new(),
        // Once its branch is gone, git may collect the task's own commit.
        (_, _, Some(landed)) => diff_between(git, &[&landed.range.from, &landed.range.to], path).await?,
        (Some(checkout), Some(commit), _) => {
            diff_between(git, &[reviewed.as_ref().unwrap_or(&checkout.base), commit], path).await?
        }
        (Some(checkout), ..) if workspace.has_folder(checkout) => {
            let repo = workspace.repo(TaskFolder::Work)?;
            let staged = repo.stage(&workspace.setup_files()?).await?;
            if !staged.is_whole {
                bail!(Refusal::invalid(format!("there is no diff to show. {}", staged.objections[0])));
            }
            diff_between(&staged.git, &["--cached", &checkout.base], path).await?
        }
        (Some(checkout), ..) => match git.tip(&checkout.branch).await? {
            Some(tip) => diff_between(git, &[&checkout.base, &tip], path).await?,
            None => String::new(),
        },
    };
    Ok(WholeDiff { text: mask_diff(host, diff).await?, is_only_new: reviewed.is_some() })
}

impl TaskWorkspace {
    /// Returns the tree that results from applying the change which the owner agreed to on the task's present base,
    /// with the markers of any conflict.
    pub async fn reviewed_files(&self, record: &TaskRecord) -> Result<Option<String>> {
        let (Some(reviewed), Some(checkout)) = (&record.reviewed, &record.checkout) else { return Ok(None) };
        let git = &self.source.git;
        if git.commit_of(&reviewed.to).await?.is_none() {
            return Ok(None);
        }
        Ok(Some(git.apply_change(&reviewed.from, &reviewed.to, &checkout.base).await?.tree))
    }
}

async fn diff_between(git: &Git, range: &[&str], path: Option<&str>) -> Result<String> {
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
        bail!(
            Refusal::invalid(format!("the diff is over {limit} MiB"))
                .with_advice("narrow it with `path`, or read the branch with git")
        );
    };
    Ok(String::from_utf8_lossy(&diff).into())
}

#[cfg(test)]
mod tests {
    use tieline_core::mask::Masker;

    use crate::{host::Host, layout::Layout};

    #[tokio::test]
    async fn a_diff_is_not_masked_on_the_runtimes_thread() {
        let folder = tempfile::tempdir().unwrap();
        let runtimes_thread = std::thread::current().id();
        let masker = Masker::new(move || {
            assert_ne!(std::thread::current().id(), runtimes_thread);
            Default::default()
        });
        let host = Host { masker, ..Host::open(Layout::new(folder.path())).await.unwrap() };
        assert_eq!(super::mask_diff(&host, "+API_KEY=0123456789abcdef".into()).await.unwrap(), "+API_KEY=[masked]");
    }
}
