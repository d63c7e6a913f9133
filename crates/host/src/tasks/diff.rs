//! A task's changes as a diff.

use std::{
    path::{Component, Path},
    sync::Arc,
};

use anyhow::{Result, bail};
use base64::{Engine, engine::general_purpose::STANDARD};
use tieline_core::{
    DiffSummary, Refusal, limits,
    link::{DiffPage, DiffQuery, PictureQuery},
    text,
};
use tieline_store::host::TaskRecord;

use super::workspace::TaskWorkspace;
use crate::{
    git::Git,
    host::Host,
    paged_diffs::{DiffKey, WholeDiff},
};

/// Small enough for every attempt of a race to fit in one result.
const EXCERPT_BYTES: usize = 2000;

/// Summarizes a change, to compare the attempts of a race or to show what is new since a review.
pub(crate) async fn summarize(host: &Host, git: &Git, base: &str, commit: &str) -> Result<DiffSummary> {
    let counts = git.run(&["diff-tree", "-r", "--numstat", base, commit]).await?;
    let sum = |column| counts.lines().filter_map(|line| line.split('\t').nth(column)?.parse::<usize>().ok()).sum();
    let whole = async { mask_diff(host, diff_between(git, &[base, commit], &[]).await?).await }.await.ok();
    let diff = text::head(whole.as_deref().unwrap_or_default(), EXCERPT_BYTES).to_owned();
    Ok(DiffSummary { added: sum(0), removed: sum(1), cut: whole.is_none_or(|whole| whole.len() > diff.len()), diff })
}

/// Masks a diff on a thread of its own, since megabytes take long to mask.
pub(crate) async fn mask_diff(host: &Host, diff: String) -> Result<String> {
    let masker = host.masker.clone();
    Ok(tokio::task::spawn_blocking(move || masker.mask_diff(&diff)).await?)
}

/// Returns one page of a task's diff. With `only_new`, it has only what the owner has yet to see or agree to.
pub(crate) async fn diff_page(host: &Host, query: &DiffQuery) -> Result<DiffPage> {
    let DiffQuery { task, ref path, offset, limit, only_new, ref review } = *query;
    for path in path.iter().chain(review.iter().flat_map(|review| &review.whole_files)) {
        check_path(path)?;
    }
    let record = host.journal.task(task).await?;
    let commit = record.completed_commit().map(String::from);
    let key = DiffKey { task, path: path.clone(), commit: commit.clone(), only_new, review: review.clone() };

    let mut unchecked_changes = None;
    let whole = match host.paged_diffs.get(&key).filter(|_| offset > 0) {
        Some(whole) => whole,
        None => {
            let workspace = open_workspace(host, &record).await?;
            let is_for_context = review.as_ref().is_some_and(|review| !review.whole_files.is_empty());
            let look_for_edits = async {
                let commit = commit.as_ref().filter(|_| offset == 0 && !is_for_context)?;
                // The folder may be on its way out, or damaged. A landing looks again, and reports that.
                workspace.changes_since(commit).await.ok().flatten()
            };
            let (edits, whole) = tokio::join!(look_for_edits, whole_diff(host, &workspace, &record, &key));
            unchecked_changes = edits;
            Arc::new(whole?)
        }
    };
    let (part, next_offset) = text::page(&whole.text, offset, limit.clamp(1000, limits::DIFF_BYTES));
    match next_offset {
        Some(_) => host.paged_diffs.keep(key, whole.clone()),
        None if offset > 0 => host.paged_diffs.forget(&key),
        None => {}
    }
    Ok(DiffPage {
        diff: part.into(),
        next_offset,
        commit,
        unchecked_changes: unchecked_changes.map(|words| host.masker.mask(&words)),
        only_new: whole.is_only_new,
        generated: whole.generated.clone(),
    })
}

/// Returns a picture from one side of a task's diff, in base64. Nothing else leaves this way, since it is not masked.
pub(crate) async fn picture(host: &Host, query: &PictureQuery) -> Result<String> {
    check_path(&query.path)?;
    let record = host.journal.task(query.task).await?;
    let workspace = open_workspace(host, &record).await?;
    let missing = || Refusal::not_found(format!("{} has no such picture", query.task));
    let mut folder = None;
    let sides = workspace
        .diff_sides(&record, query.only_new, query.since.as_deref(), &mut folder)
        .await?
        .ok_or_else(missing)?;
    // `:0` is the index.
    let side = if query.is_before { &sides.before } else { sides.after.as_deref().unwrap_or(":0") };
    let name = format!("{side}:{}", query.path);
    let bytes = sides.git().bytes_up_to(&["cat-file", "blob", &name], limits::ATTACHMENT_BYTES).await;
    let is_a_picture = |bytes: &Vec<u8>| str::from_utf8(bytes).is_err() && imagesize::blob_size(bytes).is_ok();
    let holds_no_secret = |bytes: &Vec<u8>| !host.masker.finds_stored(&String::from_utf8_lossy(bytes));
    Ok(STANDARD.encode(bytes.ok().flatten().filter(is_a_picture).filter(holds_no_secret).ok_or_else(missing)?))
}

fn check_path(path: &str) -> Result<(), Refusal> {
    let escapes_root =
        Path::new(path).components().any(|part| matches!(part, Component::ParentDir | Component::RootDir));
    if escapes_root || path.contains('\0') || path.len() > limits::PATH_CHARS {
        return Err(Refusal::invalid("`path` is relative to the repository's root and stays inside it"));
    }
    Ok(())
}

async fn open_workspace(host: &Host, record: &TaskRecord) -> Result<TaskWorkspace> {
    let repo = Path::new(&record.task.repo);
    TaskWorkspace::open(host, record.task.id, repo, host.policy()?.rules(repo)?.clone()).await
}

async fn whole_diff(host: &Host, workspace: &TaskWorkspace, record: &TaskRecord, key: &DiffKey) -> Result<WholeDiff> {
    let since = key.review.as_ref().and_then(|review| review.since.as_deref());
    let mut folder = None;
    let Some(sides) = workspace.diff_sides(record, key.only_new, since, &mut folder).await? else {
        return Ok(WholeDiff { text: String::new(), is_only_new: false, generated: Vec::new() });
    };
    let mut arguments = sides.revisions();
    let mut paths = Vec::from_iter(key.path.as_deref());
    if let Some(review) = &key.review {
        arguments.insert(0, if review.whole_files.is_empty() { "--unified=3" } else { "--unified=100000000" });
        arguments.insert(0, "--full-index");
        paths.extend(review.whole_files.iter().map(String::as_str));
    }
    let find_generated = async {
        if key.review.is_none() || !paths.is_empty() {
            return Ok(Vec::new());
        }
        workspace.generated_files(&sides).await
    };
    let (diff, generated) = tokio::try_join!(diff_between(sides.git(), &arguments, &paths), find_generated)?;
    Ok(WholeDiff { text: mask_diff(host, diff).await?, is_only_new: sides.is_only_new, generated })
}

pub(super) async fn diff_between(git: &Git, revisions: &[&str], paths: &[&str]) -> Result<String> {
    let options = [
        "diff",
        "--no-ext-diff",
        "--no-textconv",
        "--no-color",
        "--submodule=short",
        "--src-prefix=a/",
        "--dst-prefix=b/",
    ];
    let arguments = [&options[..], revisions, &["--"], paths].concat();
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
