//! Merges a completed task into the branch that it started from.

use anyhow::{Context, Result, bail, ensure};
use tieline_core::{Kind, State, TaskId, text};

use crate::Host;

pub struct Landed {
    task: TaskId,
    branch: String,
    /// The branch's new tip, or `None` if it already had the work.
    commit: Option<String>,
}

impl std::fmt::Display for Landed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { task, branch, commit } = self;
        match commit {
            Some(commit) => write!(f, "Landed {task} on {branch} at {}.", text::head(commit, 10)),
            None => write!(f, "{branch} already has all of {task}."),
        }
    }
}

impl Host {
    /// Lands exactly the commit that was checked. The merge is worked out apart from any checkout, so whatever stops it
    /// leaves everything as it was.
    pub async fn land(&self, task: TaskId, into: Option<String>) -> Result<Landed> {
        let record = self.record(task).await?;
        let (State::Completed, Some(work), Some(checkout)) = (record.task.state, &record.result, record.checkout)
        else {
            bail!(
                "{task} is {}, and only a completed task can land; see `tieline host status {task}`",
                record.task.state
            );
        };
        let branch = into.or(checkout.base_branch);
        let branch = branch.with_context(|| format!("{task} started on no branch; name one with --into BRANCH"))?;
        let git = self.git(self.inspect(record.task.repo.as_ref()).await?.root);
        let tip = git
            .tip(&branch)
            .await?
            .with_context(|| format!("there is no branch {branch}; name one with --into BRANCH"))?;
        if git.is_ancestor(work, &tip).await? {
            return Ok(Landed { task, branch, commit: None });
        }

        let place = git.checked_out_at(&branch).await?.map(|folder| self.git(folder));
        if let Some(place) = &place {
            let folder = place.folder.display();
            ensure!(
                !place.is_dirty().await?,
                "{folder} has uncommitted changes, so nothing was changed; commit or stash them first"
            );
        }
        let commit = if git.is_ancestor(&tip, work).await? {
            work.clone()
        } else {
            let tree = match git.merge(&tip, work).await? {
                Ok(tree) => tree,
                Err(files) => bail!(
                    "{task} conflicts with {branch} in {}, so nothing was changed. To have the worker sort it out:\n  \
                     tieline host followup {task} \"Merge {branch} into your branch and resolve the conflicts\"",
                    text::shorten(&files.join(", "), 1000)
                ),
            };
            let message = format!("Merge {task}: {}", self.masker.mask(&record.task.title));
            git.clone()
                .with_identity()
                .await?
                .run(&["commit-tree", &tree, "-p", &tip, "-p", work, "-m", &message])
                .await?
        };
        let moved = match place {
            Some(place) => place.run(&["merge", "--ff-only", "--quiet", "--no-overwrite-ignore", &commit]).await,
            None => git.run(&["update-ref", &format!("refs/heads/{branch}"), &commit, &tip]).await,
        };
        moved.context("nothing was changed")?;

        self.note(task, Kind::Landed, format!("landed on {branch} at {}", text::head(&commit, 10))).await?;
        self.ledger.announce();
        Ok(Landed { task, branch, commit: Some(commit) })
    }
}
