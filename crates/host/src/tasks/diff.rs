//! A task's changes as a diff.

use std::path::{Component, Path};

use anyhow::{Result, bail};
use tieline_core::{Changes, Refusal, State, TaskId, limits, link::DiffPage, text};

use super::place::Place;
use crate::{Host, git::Git, layout::Folder};

/// Small enough for every attempt of a race to fit in one result.
const EXCERPT_BYTES: usize = 2000;

impl Host {
    /// What an attempt is compared by.
    pub(super) async fn changes(&self, git: &Git, base: &str, commit: &str) -> Result<Changes> {
        let counts = git.run(&["diff-tree", "-r", "--numstat", base, commit]).await?;
        let sum = |column| counts.lines().filter_map(|line| line.split('\t').nth(column)?.parse::<usize>().ok()).sum();
        let whole = between(git, &[base, commit], None).await.map(|diff| self.masker.mask_diff(&diff)).ok();
        let diff = text::head(whole.as_deref().unwrap_or_default(), EXCERPT_BYTES).to_owned();
        Ok(Changes { added: sum(0), removed: sum(1), cut: whole.is_none_or(|whole| whole.len() > diff.len()), diff })
    }

    pub(crate) async fn diff(&self, task: TaskId, path: Option<&str>, offset: usize, limit: usize) -> Result<DiffPage> {
        let leaves = |path: &str| {
            Path::new(path).components().any(|part| matches!(part, Component::ParentDir | Component::RootDir))
        };
        if path.is_some_and(|path| leaves(path) || path.contains('\0') || path.len() > limits::PATH_CHARS) {
            bail!(Refusal::invalid("`path` is relative to the repository's root and stays inside it"));
        }
        let record = self.record(task).await?;
        let repo = Path::new(&record.task.repo);
        let place = Place::open(self, task, repo, self.policy()?.rules(repo)?.clone()).await?;
        let is_completed = record.task.state == State::Completed;

        let diff = match &record.checkout {
            Some(checkout) if !is_completed && checkout.is_ready && place.folder(Folder::Work).exists() => {
                let repo = place.repo(Folder::Work)?;
                let staged = repo.stage(&place.setup_files()?).await?;
                if !staged.is_whole {
                    bail!(Refusal::invalid(format!("there is no diff to show. {}", staged.objections[0])));
                }
                between(&staged.git, &["--cached", &checkout.base], path).await?
            }
            Some(checkout) => {
                let git = &place.source.git;
                match record.result.clone().filter(|_| is_completed).or(git.tip(&checkout.branch).await?) {
                    Some(end) => between(git, &[&checkout.base, &end], path).await?,
                    None => String::new(),
                }
            }
            None => String::new(),
        };
        // Masked whole, so that a secret cannot hide across two parts.
        let diff = self.masker.mask_diff(&diff);
        let (part, next_offset) = text::page(&diff, offset, limit.clamp(1000, limits::DIFF_BYTES));
        let commit = record.result.filter(|_| is_completed);
        Ok(DiffPage { diff: part.into(), next_offset, commit })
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
