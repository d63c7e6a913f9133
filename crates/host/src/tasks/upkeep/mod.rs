//! Looks after tasks that have ended: notices merges, follows pull requests, and clears away what has landed or been discarded.
//!
//! The file system says when one of the owner's branches moves. A forge cannot reach this machine, so it is asked.

mod feedback;
mod merges;
pub(super) mod prune;
pub(super) mod relocation;

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use tieline_core::{EventBody, TaskId, limits};
use tieline_store::host::TaskRecord;
use tokio::sync::Notify;

use self::{merges::open_pull_request, prune::PruneOutcome};
use super::{
    reminders::{MergeWatch, UpkeepSchedule},
    workspace::TaskWorkspace,
};
use crate::{forge::RateLimited, git::BranchWatch, host::Host, journal::RETRY_DELAY};

/// A forge is asked often while a task is fresh, and then less and less.
const SHORTEST_PAUSE: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_mins(5);
/// For a forge that limits its answers and does not say for how long. GitHub asks for at least a minute.
const PAUSE_AT_A_LIMIT: SignedDuration = SignedDuration::from_mins(1);
/// The repository may be gone for good.
const LONGEST_PAUSE_AFTER_FAILURE: SignedDuration = SignedDuration::from_hours(1);
/// Timers stand still while a machine sleeps, so the wall clock is read again every so often.
const CLOCK_INTERVAL: Duration = Duration::from_secs(600);
const TASKS_AT_ONCE: usize = 4;

struct Upkeep {
    host: Host,
    refs_changed: Arc<Notify>,
    repos: HashMap<PathBuf, BranchWatch>,
    /// For each task, the tip of its base branch when that last lacked its work.
    last_tips: HashMap<TaskId, String>,
}

pub(crate) async fn run(host: Host) {
    let mut upkeep = Upkeep { host, refs_changed: Arc::default(), repos: HashMap::new(), last_tips: HashMap::new() };
    loop {
        let Err(error) = upkeep.serve().await;
        tracing::warn!("finished tasks are not being looked after: {error:#}");
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

impl Upkeep {
    async fn serve(&mut self) -> Result<std::convert::Infallible> {
        let mut changes = self.host.store.watch_documents()?;
        loop {
            let all = self.host.store.documents::<UpkeepSchedule>().await?;
            let maybe_merged = self.find_maybe_merged(&all).await;
            let now = Timestamp::now();
            let next_due = all.iter().filter_map(|schedule| schedule.due).min();
            let is_due = |schedule: &UpkeepSchedule| {
                schedule.due.is_some_and(|due| due <= now) || maybe_merged.contains(&schedule.task)
            };
            let due: Vec<_> = all.into_iter().filter(is_due).collect();
            let upkeeps = futures::stream::iter(due).map(|schedule| upkeep_and_reschedule(self.host.clone(), schedule));
            for result in upkeeps.buffer_unordered(TASKS_AT_ONCE).collect::<Vec<_>>().await {
                result?;
            }

            let left = next_due.map(|due| due.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO));
            tokio::select! {
                () = changes.changed() => {}
                () = self.refs_changed.notified() => {}
                () = tokio::time::sleep(left.unwrap_or_default().min(CLOCK_INTERVAL)), if left.is_some() => {}
            }
        }
    }

    /// Finds the tasks whose base branch has new commits that could be their work. It takes one look for each branch,
    /// however many tasks are in review.
    async fn find_maybe_merged(&mut self, all: &[UpkeepSchedule]) -> HashSet<TaskId> {
        let mut tips = HashMap::new();
        let mut changed_files = HashMap::new();
        let mut found = HashSet::new();
        let in_review = all.iter().filter(|schedule| !schedule.has_left_review);
        let mut last_tips = std::mem::take(&mut self.last_tips);
        for (task, MergeWatch { repo, branch, base, file }) in
            in_review.filter_map(|schedule| Some((schedule.task, schedule.merge.as_ref()?)))
        {
            if let Entry::Vacant(unknown) = tips.entry((repo, branch)) {
                // A repository that has moved or gone has no merges to notice.
                unknown.insert(self.tip_of(repo, branch).await.ok().flatten());
            }
            let Some(tip) = tips[&(repo, branch)].clone() else { continue };
            let range = (last_tips.remove(&task).unwrap_or(base.clone()), tip.clone());
            self.last_tips.insert(task, tip);
            if range.0 == range.1 {
                continue;
            }
            if !changed_files.contains_key(&range) {
                let changes = self.repos[repo].source.git.changes_between(&range.0, &range.1).await;
                let paths = changes.into_iter().flatten().map(|change| change.path.display().to_string());
                changed_files.insert(range.clone(), paths.collect::<HashSet<_>>());
            }
            found.extend(changed_files[&range].contains(file).then_some(task));
        }
        self.repos.retain(|repo, _| tips.keys().any(|(watched_repo, _)| *watched_repo == repo));
        found
    }

    async fn tip_of(&mut self, repo: &PathBuf, branch: &str) -> Result<Option<String>> {
        if !self.repos.contains_key(repo) {
            let source = self.host.source(repo).await?;
            self.repos.insert(repo.clone(), BranchWatch::start(source, None, self.refs_changed.clone())?);
        }
        self.repos[repo].source.git.tip(branch).await
    }
}

/// Does what is due for a task, and stores when to look at it next.
async fn upkeep_and_reschedule(host: Host, schedule: UpkeepSchedule) -> Result<()> {
    let task = schedule.task;
    let now = Timestamp::now();
    let next = match Box::pin(do_upkeep(&host, task)).await {
        Ok(next) => next,
        Err(error) if error.is::<tieline_store::Error>() => return Err(error),
        Err(error) => {
            tracing::warn!("{task} could not be looked after: {error:#}");
            let age = now.duration_since(host.journal.task(task).await?.task.updated);
            let asked_for =
                error.downcast_ref().map(|RateLimited { retry_after }| retry_after.unwrap_or(PAUSE_AT_A_LIMIT));
            NextUpkeep::At(
                now + (age / 10).max(asked_for.unwrap_or_default()).clamp(SHORTEST_PAUSE, LONGEST_PAUSE_AFTER_FAILURE),
            )
        }
    };
    let mut tx = host.store.begin().await?;
    // Whoever has changed the record meanwhile knows better.
    if tx.document::<UpkeepSchedule>(&task.to_string()).await?.as_ref() != Some(&schedule) {
        return Ok(());
    }
    match next {
        NextUpkeep::Never => tx.delete_document::<UpkeepSchedule>(&task.to_string()).await?,
        NextUpkeep::OnMerge => tx.put_document(&UpkeepSchedule { due: None, ..schedule }).await?,
        NextUpkeep::AtExpiry(due) => {
            tx.put_document(&UpkeepSchedule { due: Some(due), has_left_review: true, ..schedule }).await?
        }
        NextUpkeep::At(due) => tx.put_document(&UpkeepSchedule { due: Some(due), ..schedule }).await?,
    }
    Ok(tx.commit().await?)
}

enum NextUpkeep {
    Never,
    OnMerge,
    At(Timestamp),
    AtExpiry(Timestamp),
}

async fn do_upkeep(host: &Host, task: TaskId) -> Result<NextUpkeep> {
    let Some(_folder_lock) = prune::lock_finished_task(host, task).await? else {
        // A task that completes again asks for upkeep by itself.
        let is_open = host.journal.task(task).await?.task.state.is_open();
        return Ok(if is_open { NextUpkeep::OnMerge } else { NextUpkeep::At(Timestamp::now() + SHORTEST_PAUSE) });
    };
    if host.journal.task(task).await?.checkout.is_none() {
        return Ok(NextUpkeep::Never);
    }
    let workspace = TaskWorkspace::of_any_task(host, task).await?;
    if host.journal.task(task).await?.task.discarded.is_none() {
        workspace.notice_merge_by_hand().await?;
        Box::pin(workspace.follow_pull_request()).await?;
    }
    let record = host.journal.task(task).await?;
    let now = Timestamp::now();
    let Some(left_review_at) = record.task.left_review_at() else {
        let pause = (now.duration_since(record.task.updated) / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        return Ok(if open_pull_request(&record).is_some() {
            NextUpkeep::At(now + pause)
        } else {
            NextUpkeep::OnMerge
        });
    };

    let is_discarded = record.task.discarded.is_some();
    if prune::has_any_folder(host, task) {
        if let PruneOutcome::Kept(reason) = workspace.clear_folders(&record.task, is_discarded).await? {
            if prune::is_back_in_use(&record.task, &host.journal.task(task).await?.task) {
                return Ok(NextUpkeep::OnMerge);
            }
            host.journal.add_event(task, EventBody::notice(format!("keeps its folder, because {reason}"))).await?;
            return Ok(NextUpkeep::Never);
        }
        host.journal.add_event(task, EventBody::step("has given up its folder. A follow-up makes a new one")).await?;
    } else if !is_discarded {
        // Its folder went earlier, and its branch may have stayed.
        workspace.clear_folders(&record.task, false).await?;
    }
    let expiry = left_review_at + limits::KEPT_AFTER_REVIEW;
    if expiry > now {
        return Ok(NextUpkeep::AtExpiry(expiry));
    }
    if is_discarded {
        workspace.delete_discarded_work(&record).await?;
    }
    prune::forget_conversation(host, task).await.map(|()| NextUpkeep::Never)
}

impl TaskWorkspace {
    /// Deletes a discarded task's branch, unless it has anything of the owner's on it.
    async fn delete_discarded_work(&self, record: &TaskRecord) -> Result<()> {
        let checkout = self.checkout().await?;
        let workers_tip = record.completed_commit().map(String::from).or(checkout.tip);
        let Some(tip) = self.source.git.tip(&checkout.branch).await? else { return Ok(()) };
        let words = if Some(&tip) == workers_tip.as_ref() && self.delete_branch(&checkout.branch, &tip).await? {
            "was discarded 30 days ago, so its work has been removed".into()
        } else {
            format!("keeps its branch {}, which you have worked on", checkout.branch)
        };
        self.host.journal.add_event(self.task, EventBody::step(words)).await
    }
}
