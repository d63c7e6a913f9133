//! Lands a completed task: merges it into the branch that it started from, or opens a pull request.

use anyhow::{Context, Result, ensure};
use tieline_core::{Kind, Landed, Landing, Refusal, State, TaskId};
use tieline_store::ledger::TaskRecord;

use crate::{Host, git::Git, layout};

/// The commit that a task would land, which is the one that was checked.
pub(super) fn landable(record: &TaskRecord) -> Result<&str> {
    let (task, state) = (record.task.id, record.task.state);
    let commit = record.result.as_deref().filter(|_| state == State::Completed);
    commit.with_context(|| {
        format!("{task} is {state}, and only a completed task can land; see `tieline host status {task}`")
    })
}

impl Host {
    /// Lands what the task last completed with, for an owner who is at the machine.
    pub async fn land(&self, task: TaskId, into: Option<String>, pull_request: bool) -> Result<Landed> {
        ensure!(self.ledger.log_task(task).await?.is_none(), "{task} is the supervisor's, which lands its own work");
        let commit = landable(&self.record(task).await?)?.into();
        self.land_exactly(task, &Landing { commit, pull_request }, into).await
    }

    /// The same, for an owner who speaks through the hub. It runs to its end even if the link does not.
    pub(crate) async fn land_for_owner(&self, task: TaskId, landing: &Landing) -> Result<Landed> {
        self.policy()?.rules(self.record(task).await?.task.repo.as_ref())?;
        let (host, landing) = (self.clone(), landing.clone());
        let landed = tokio::spawn(async move { host.land_exactly(task, &landing, None).await }).await?;
        landed.map_err(|error| match error.is::<tieline_store::Error>() {
            true => error,
            false => Refusal::conflict(self.masker.mask(&format!("{error:#}"))).into(),
        })
    }

    /// Doing it again changes nothing.
    async fn land_exactly(&self, task: TaskId, landing: &Landing, into: Option<String>) -> Result<Landed> {
        let _turn = layout::lock(self.layout.run_file("landing.lock")).await?;
        let record = self.record(task).await?;
        ensure!(
            landable(&record)? == landing.commit,
            "{task} has changed since that was shown, so nothing was landed; review it again"
        );
        let has_nothing = record.task.work.as_ref().is_some_and(|work| work.files == 0 && work.landed.is_none());
        ensure!(!has_nothing, "{task} changed no file, so there is nothing to land");
        let branch = into.or(record.checkout.as_ref().and_then(|checkout| checkout.base_branch.clone()));
        let branch = branch.with_context(|| {
            format!("{task} started on no branch; name one with `tieline land {task} --into BRANCH`")
        })?;
        let git = self.source(&record.task.repo).await?.git;
        let landed = match landing.pull_request {
            true => self.open_pull_request(&git, &record, &landing.commit, &branch).await?,
            false => self.merge(&git, &record, &landing.commit, branch).await?,
        };

        let (Landed::Merged { branch: place, .. } | Landed::PullRequest { url: place }) = &landed else {
            return Ok(landed);
        };
        let mut entry = self.entry(task).await?;
        let work = entry.record.task.work.as_mut().filter(|work| work.commit == landing.commit);
        if work.is_none_or(|work| work.landed.replace(place.clone()).as_ref() != Some(place)) {
            entry.emit(Kind::Landed, landed.to_string()).await?;
        }
        entry.withdraw(|open| open.question.landing.is_some(), "It has landed.").await?;
        entry.commit().await?;
        self.ledger.announce();
        Ok(landed)
    }

    /// The merge is worked out apart from any checkout, so whatever stops it leaves everything as it was.
    async fn merge(&self, git: &Git, record: &TaskRecord, work: &str, branch: String) -> Result<Landed> {
        let task = record.task.id;
        let tip = git
            .tip(&branch)
            .await?
            .with_context(|| format!("there is no branch {branch}; name one with --into BRANCH"))?;
        if git.is_ancestor(work, &tip).await? {
            return Ok(Landed::Merged { branch, tip: None });
        }

        let place = git.checked_out_at(&branch).await?.map(|folder| git.at(folder));
        if let Some(place) = &place {
            let folder = place.folder.display();
            ensure!(
                !place.is_dirty().await?,
                "{folder} has uncommitted changes, so nothing was changed; commit or stash them first"
            );
        }
        let commit = if git.is_ancestor(&tip, work).await? {
            work.into()
        } else {
            let tree = match git.merge(&tip, work).await? {
                Ok(tree) => tree,
                Err(files) => return Ok(Landed::Conflict { branch, files }),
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
        Ok(Landed::Merged { branch, tip: Some(commit) })
    }
}
