//! Commits a worker's changes on its task's branch.

use anyhow::{Context, Result};
use tieline_core::{Evidence, TaskId, text};
use tieline_store::ledger::{Checkout, TaskRecord};

use super::{
    command::{Git, SHALLOW},
    furniture::Furniture,
};
use crate::{Host, sandbox::Place};

impl Host {
    /// The task's checkout and git in its worktree, if it has one that is ready.
    pub(super) fn worktree_of<'a>(&self, record: &'a TaskRecord) -> Option<(&'a Checkout, Git)> {
        let checkout = record.checkout.as_ref()?;
        let git = self.worktree_git(record.task.id, checkout.git_dir.as_ref()?);
        let (task, repo) = (record.task.id, std::path::Path::new(&record.task.repo));
        let rules = self.policy().unwrap_or_default().repos.remove(repo).unwrap_or_default();
        let sandbox = self.sandbox(&Place { task, repo, checkout }, &rules, None).ok().flatten();
        git.folder.exists().then_some((checkout, git.within(sandbox)))
    }

    /// Adds the worker's changes to the index that `git` uses.
    pub(super) async fn stage(&self, task: TaskId, git: &Git) -> Result<()> {
        // Not `git add --update`, which cannot be kept out of nested repositories.
        git.update_index(&git.paths(&["diff-files", "-z", "--name-only", SHALLOW]).await?).await?;
        git.update_index(&Furniture::load(&self.layout, task)?.new_work(git).await?).await
    }

    /// Commits whatever the worker has not, and returns what the branch now holds, with no check yet.
    pub(crate) async fn commit_work(&self, task: TaskId) -> Result<Evidence> {
        let record = self.record(task).await?;
        let (checkout, git) = self.worktree_of(&record).context("the worktree is gone")?;
        let branch = checkout.branch.clone();
        // A worker that wandered onto another branch still gets its files committed on this one.
        git.run(&["symbolic-ref", "HEAD", &format!("refs/heads/{branch}")]).await?;
        self.stage(task, &git).await?;
        let merging = git.commit_of("MERGE_HEAD").await?.is_some();
        if merging || !git.test(&["diff-index", "--cached", "--quiet", "HEAD", "--"]).await? {
            let message =
                format!("{}\n\n{}\n\nTask: {task}", record.task.title, text::shorten(record.summary.trim(), 4000));
            let message = text::plain(&self.masker.mask(&message)).into_owned();
            git.clone()
                .with_identity()
                .await?
                .run(&["commit", "--quiet", "--cleanup=whitespace", "--message", &message])
                .await?;
        }
        let commit = git.run(&["rev-parse", "HEAD"]).await?;

        // What has reached the base branch since, by a landing or by a merge from it, is no longer this task's change.
        let mut base = checkout.base.clone();
        if let Some(base_branch) = &checkout.base_branch
            && let Some(tip) = git.tip(base_branch).await?
            && let Some(fork) = git.ask(&["merge-base", &tip, &commit]).await?
            && fork != base
            && git.is_ancestor(&base, &fork).await?
        {
            base = fork;
            self.amend(task, |record| record.checkout = Some(Checkout { base: base.clone(), ..checkout.clone() }))
                .await?;
        }
        let files = git.paths(&["diff-tree", "-r", "-z", "--name-only", "--no-renames", &base, &commit]).await?;
        let files = files.iter().map(|path| path.display().to_string()).collect();
        let changes = match record.task.race.is_empty() {
            true => None,
            false => Some(self.changes(&git, &base, &commit).await?),
        };
        Ok(Evidence {
            branch,
            commit,
            files,
            more_files: 0,
            check: None,
            attachments: record.attachments.clone(),
            changes,
        })
    }

    /// Keeps what the check left in the worktree out of the next commit.
    pub(crate) async fn note_check_leftovers(&self, task: TaskId) -> Result<()> {
        let record = self.record(task).await?;
        let (_, git) = self.worktree_of(&record).context("the check removed the worktree")?;
        let mut furniture = Furniture::load(&self.layout, task)?;
        furniture.take_stock(&git).await?;
        furniture.save(&self.layout, task)
    }
}
