//! Commits a worker's changes, and takes its commits onto the task's branch in the owner's repository.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tieline_core::{Evidence, text};
use tieline_store::host::{Checkout, TaskRecord};

use super::{TaskWorkspace, message};
use crate::{
    git::{BorrowedRepo, Git, Objection, Upstream},
    layout::TaskFolder,
    tasks::diff,
};

/// The files that a package manager keeps at the top of a monorepo for all the folders below.
const SHARED_LOCKFILES: &str = "package-lock.json npm-shrinkwrap.json pnpm-lock.yaml yarn.lock bun.lock bun.lockb \
    Cargo.lock uv.lock go.sum go.work.sum";

impl TaskWorkspace {
    /// Commits the worker's changes, and returns the objections to them. If there are any, both repositories' branches
    /// stay as they were.
    pub async fn commit_work(&self) -> Result<Vec<Objection>> {
        let record = self.host.journal.task(self.task).await?;
        let checkout = self.checkout().await?;
        let mut repo = self.repo(TaskFolder::Work)?;
        repo.git.keep_sandbox_open().await?;
        let owners_git = &self.source.git;
        let branch = &checkout.branch;
        let setup = self.settled_setup_files(&repo).await?;
        let (mut staged, owners_tip, known_tips) =
            tokio::try_join!(repo.stage(&setup), owners_git.tip(branch), self.known_tips(&checkout))?;
        if !staged.objections.is_empty() {
            return Ok(std::mem::take(&mut staged.objections));
        }
        let message = async |tree| self.message_for_turn(&record, &repo.git, &checkout, tree).await;
        let staged_commit = staged.commit(branch, message).await?;
        let commit = staged_commit.id.clone();
        if let Some(tip) = owners_tip.as_ref().filter(|tip| checkout.tip.as_ref() != Some(tip))
            && !repo.git.is_ancestor(tip, &commit).await?
        {
            return Ok(vec![Objection::OwnersCommit(tip.clone())]);
        }

        let base_tips = self.base_tips(&repo, &checkout, known_tips, &commit).await?;
        let lost_base = || Ok(vec![Objection::LostBase(checkout.base.clone())]);
        if owners_tip.as_ref() != Some(&commit) {
            let base = if staged_commit.made_on.as_ref() == Some(&checkout.base) {
                Some(checkout.base.clone())
            } else {
                fork_point(&repo.git, &checkout.base, &base_tips, &commit).await?
            };
            let Some(base) = base else { return lost_base() };
            let objections = repo.inspect(&self.source, &setup, &staged, (&base, &staged_commit)).await?;
            if !objections.is_empty() {
                return Ok(objections);
            }
            if let Some(objection) = repo.inspect_for_sign_ins(&self.host.secrets.sign_ins(), &base, &commit).await? {
                return Ok(vec![objection]);
            }
            let known: Vec<_> = owners_tip.iter().chain([&base]).map(String::as_str).collect();
            repo.send(&self.source, &commit, &known).await?;
        }
        // The base is found again in the owner's repository, since the worker decides what its own says of history.
        let Some(base) = fork_point(owners_git, &checkout.base, &base_tips, &commit).await? else { return lost_base() };
        if let Some(objection) = self.objection_to_paths(&base, &commit).await? {
            return Ok(vec![objection]);
        }
        // The task's repository moves first, so that after a crash the owner's branch is never ahead of it.
        repo.move_to(staged, branch, &commit).await?;
        self.move_branch(branch, owners_tip.as_deref(), &commit).await?;
        let is_base_from_upstream = if base == checkout.base {
            checkout.is_base_from_upstream
        } else {
            self.is_from_upstream(checkout.base_branch.as_deref(), &base).await?
        };
        self.change_checkout(|checkout| {
            checkout.base = base;
            checkout.tip = Some(commit);
            checkout.is_base_from_upstream = is_base_from_upstream;
        })
        .await?;
        Ok(Vec::new())
    }

    async fn message_for_turn(
        &self,
        record: &TaskRecord,
        git: &Git,
        checkout: &Checkout,
        tree: String,
    ) -> Result<String> {
        let message = match message::in_workers_words(record) {
            Some(message) => message,
            None => {
                let changes = git.changes_between(&checkout.base, &tree).await?;
                message::subject_from_paths(&changes.into_iter().map(|change| change.path).collect::<Vec<_>>())
            }
        };
        let message = message::with_trailers(&message, &record.task);
        Ok(text::plain(&self.host.masker.mask(&message)).into_owned())
    }

    /// Returns the newest commits of the base branch that the owner's repository has, and that branch's upstream.
    async fn known_tips(&self, checkout: &Checkout) -> Result<(Vec<String>, Option<Upstream>)> {
        let (Some(base_branch), owners_git) = (&checkout.base_branch, &self.source.git) else {
            return Ok((Vec::new(), None));
        };
        let mut tips = Vec::from_iter(owners_git.tip(base_branch).await?);
        let upstream = self.source.upstream_of(base_branch).await?;
        if let Some(upstream) = &upstream {
            tips.extend(owners_git.commit_of(&upstream.tracking_ref).await?);
        }
        Ok((tips, upstream))
    }

    /// Returns the newest commits of the base branch, here and upstream. What those hold is not this task's change.
    async fn base_tips(
        &self,
        repo: &BorrowedRepo,
        checkout: &Checkout,
        (mut tips, upstream): (Vec<String>, Option<Upstream>),
        commit: &str,
    ) -> Result<Vec<String>> {
        let Some(upstream) = upstream else { return Ok(tips) };
        // The worker may have fetched and merged more than the owner has. The upstream itself says whether that is so.
        if let Some(fetched) = repo.git.commit_of(&upstream.tracking_ref).await?
            && fetched != checkout.base
            && !tips.contains(&fetched)
            && repo.git.is_ancestor(&fetched, commit).await?
        {
            tips.extend(self.source.fetch(&upstream).await.ok());
        }
        Ok(tips)
    }

    async fn objection_to_paths(&self, base: &str, commit: &str) -> Result<Option<Objection>> {
        let folder = &self.source.subfolder;
        if folder.as_os_str().is_empty() {
            return Ok(None);
        }
        let is_shared_lockfile = |path: &Path| {
            folder.ancestors().any(|above| SHARED_LOCKFILES.split(' ').any(|name| above.join(name) == path))
        };
        let mut paths = self.changed_paths(base, commit).await?;
        paths.retain(|path| !path.starts_with(folder) && !is_shared_lockfile(path));
        Ok((!paths.is_empty()).then(|| Objection::OutsideAllowedFolder { folder: folder.clone(), paths }))
    }

    pub async fn changed_paths(&self, base: &str, commit: &str) -> Result<Vec<PathBuf>> {
        let changes = self.source.git.changes_between(base, commit).await?;
        Ok(changes.into_iter().map(|change| change.path).collect())
    }

    /// Describes what tieline last put on the branch, with no check yet.
    pub async fn evidence(&self) -> Result<Evidence> {
        let record = self.host.journal.task(self.task).await?;
        let Checkout { branch, base, tip, .. } = self.checkout().await?;
        let commit = tip.unwrap_or(base.clone());
        let files: Vec<_> =
            self.changed_paths(&base, &commit).await?.iter().map(|path| path.display().to_string()).collect();
        let changes = if record.task.race.is_empty() {
            None
        } else {
            Some(diff::summarize(&self.host, &self.source.git, &base, &commit).await?)
        };
        let message = if files.is_empty() { None } else { Some(self.commit_message(&base, &commit).await?) };
        let since_review = match self.reviewed_files(&record).await? {
            Some(reviewed) => Some(diff::summarize(&self.host, &self.source.git, &reviewed, &commit).await?),
            None => None,
        };
        let attachments = record.attachments;
        Ok(Evidence {
            branch,
            commit,
            files,
            more_files: 0,
            check: None,
            tests: None,
            second_opinion: None,
            attachments,
            changes,
            message,
            since_review,
        })
    }
}

/// Finds the newest of the owner's commits that `commit` builds on: the task's `base`, or a later one that came with a
/// landing, a merge or a rebase.
async fn fork_point(git: &Git, base: &str, base_tips: &[String], commit: &str) -> Result<Option<String>> {
    let mut newest = (base == commit || git.is_ancestor(base, commit).await?).then(|| base.to_owned());
    let is_on_base = newest.is_some();
    for tip in base_tips.iter().filter(|tip| !is_on_base || *tip != base) {
        let Some(fork) = git.ask(&["merge-base", tip, commit]).await? else { continue };
        match &newest {
            Some(known) if *known == fork || !git.is_ancestor(known, &fork).await? => {}
            _ => newest = Some(fork),
        }
    }
    Ok(newest)
}
