//! Starts and drops ready folders to meet the demand, and has them follow the owner's branch.

use std::{
    collections::{HashMap, hash_map::Entry},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures::future::OptionFuture;
use jiff::Timestamp;
use tieline_core::link::SupervisorKind;

use super::{
    ReadyFolders,
    demand::{self, Allowance, FOLDER_LIFETIME, RepoDemand},
    pool::RepoInUse,
    tending::{FolderOrder, FolderWish, TendedFolder},
};
use crate::{git::BranchWatch, host::Host, layout::TaskFolder, policy::Policy, worker_tools::WorkerToolListener};

/// Timers stand still while a machine sleeps, so the wall clock is read again every so often.
const CLOCK_INTERVAL: Duration = Duration::from_secs(600);
/// With less free space than this, the disk is left to the tasks.
const LEAST_FREE_BYTES: u64 = 2 << 30;

struct Stocking {
    host: Host,
    pool: ReadyFolders,
    listener: Arc<WorkerToolListener>,
    watched: HashMap<(PathBuf, String), BranchWatch>,
}

/// Runs until it is dropped. The programs of an earlier host must be gone.
pub(crate) async fn keep_stocked(host: Host, pool: ReadyFolders, listener: Arc<WorkerToolListener>) {
    let Ok(mut settings) = host.store.watch_settings() else { return };
    let mut stocking = Stocking { host, pool, listener, watched: HashMap::new() };
    loop {
        let mut policy = stocking.host.policy().unwrap_or_default();
        let is_builtin = policy.supervisor.kind == SupervisorKind::Builtin;
        policy.repos.retain(|_, rules| is_builtin && rules.computer().is_none());
        let commits = stocking.newest_commits(&policy).await;
        stocking.restock(&policy, &commits);
        let time_left = |used: &RepoInUse| demand::active_time_left(used.last_used, &policy.limits, Timestamp::now());
        let next_look = stocking
            .pool
            .repos()
            .values()
            .map(|used| time_left(used).unwrap_or(CLOCK_INTERVAL).min(CLOCK_INTERVAL))
            .min();
        tokio::select! {
            () = stocking.pool.changed.notified() => {}
            () = settings.changed() => {}
            Some(()) = OptionFuture::from(next_look.map(tokio::time::sleep)) => {}
        }
    }
}

impl Stocking {
    /// Returns the commit that each active repository's next task is likely to start from.
    async fn newest_commits(&mut self, policy: &Policy) -> HashMap<PathBuf, String> {
        let is_active = |used: &RepoInUse| {
            policy.limits.ready_folders() > 0
                && demand::active_time_left(used.last_used, &policy.limits, Timestamp::now()).is_some()
        };
        let starts: Vec<_> = (self.pool.repos().iter())
            .filter(|(_, used)| is_active(used))
            .filter_map(|(repo, used)| Some((repo.clone(), used.start.clone()?)))
            .collect();
        self.watched.retain(|(repo, watched), _| {
            starts.iter().any(|(active, (branch, _))| active == repo && branch.as_ref() == Some(watched))
        });
        let mut commits = HashMap::new();
        for (repo, (branch, last_start)) in starts {
            let newest = match branch {
                Some(branch) => self.newest_on(&repo, branch, last_start).await.ok().flatten(),
                None => Some(last_start),
            };
            commits.extend(newest.map(|commit| (repo, commit)));
        }
        commits
    }

    /// The last task may have started from the upstream, ahead of the owner's branch. No fetch is made here, since one
    /// can ask for the owner's key.
    async fn newest_on(&mut self, repo: &Path, branch: String, last_start: String) -> Result<Option<String>> {
        let BranchWatch { source, .. } = match self.watched.entry((repo.into(), branch.clone())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let source = self.host.source(repo).await?;
                unknown.insert(BranchWatch::start(source, Some(&branch), self.pool.changed.clone())?)
            }
        };
        let Some(tip) = source.git.tip(&branch).await? else { return Ok(None) };
        let is_behind = tip != last_start
            && source.git.is_ancestor(&tip, &last_start).await?
            && source.upstream_of(&branch).await?.is_some();
        Ok(Some(if is_behind { last_start } else { tip }))
    }

    /// Drops what is no longer wanted, and starts the next folder that is missing.
    fn restock(&self, policy: &Policy, commits: &HashMap<PathBuf, String>) {
        let now = Timestamp::now();
        let mut repos = self.pool.repos();
        repos.retain(|repo, used| policy.repos.contains_key(repo) && used.last_used + FOLDER_LIFETIME > now);
        let demand_of = |(repo, used): (&PathBuf, &RepoInUse)| RepoDemand {
            last_used: used.last_used,
            burst: used.burst.0,
            has_check: policy.repos[repo].check().is_some(),
            awaited_checks: used.tasks.values().filter(|task| !task.has_check_folder).count(),
        };
        let demands: Vec<_> = repos.iter().map(demand_of).collect();
        let allowances = demand::share_out(&demands, &policy.limits, now);

        let mut missing = Vec::new();
        for (((repo, used), demand), allowance) in repos.iter_mut().zip(demands).zip(allowances) {
            used.has_failed |= used.folders.iter().any(TendedFolder::has_failed);
            used.last_folder = used.folders.iter().rev().find_map(TendedFolder::path).or(used.last_folder.take());
            used.folders.retain(|folder| {
                !folder.has_ended() && folder.rules == policy.repos[repo] && folder.since + FOLDER_LIFETIME > now
            });
            keep_allowed(used, allowance, commits.get(repo));
            let which = next_missing(used, allowance, demand.awaited_checks);
            let may_start = !used.has_failed && !used.tasks.values().any(|task| task.is_starting);
            if let Some((which, commit)) = which.zip(commits.get(repo)).filter(|_| allowance.is_active && may_start) {
                let has_worker = used.count_of(TaskFolder::Work) < allowance.workers;
                let wish = FolderWish { commit: commit.clone(), has_worker };
                missing.push((used.last_used, repo.clone(), which, wish));
            }
        }

        // Folders are made one at a time, so that they take at most one share of the machine.
        let is_busy = repos.values().flat_map(|used| &used.folders).any(|folder| !folder.is_made());
        if let Some((_, repo, which, wish)) = missing.into_iter().max_by_key(|(last_used, ..)| *last_used)
            && !is_busy
            && self.has_room(policy)
            && let Some(used) = repos.get_mut(&repo)
        {
            let order = FolderOrder {
                rules: policy.repos[&repo].clone(),
                repo,
                which,
                earlier_folder: used.last_folder.clone(),
                listener: self.listener.clone(),
            };
            used.folders.push(TendedFolder::start(&self.host, &self.pool, order, wish));
        }
    }

    fn has_room(&self, policy: &Policy) -> bool {
        let layout = &self.host.layout;
        let place = layout.place_of_folders(policy.folder.as_deref()).unwrap_or(layout.home().into());
        fs4::available_space(place).is_ok_and(|bytes| bytes >= LEAST_FREE_BYTES)
    }
}

/// Drops the folders past the allowance, and tells the others their commit and whether to have a worker.
fn keep_allowed(used: &mut RepoInUse, allowance: Allowance, commit: Option<&String>) {
    let (mut work, mut checks) = (0, 0);
    used.folders.retain(|folder| {
        let is_for_work = folder.which == TaskFolder::Work;
        *(if is_for_work { &mut work } else { &mut checks }) += 1;
        folder.wish(commit, is_for_work && work <= allowance.workers);
        if is_for_work { work <= allowance.work_folders } else { checks <= allowance.check_folders }
    });
}

/// Returns which kind of folder a repository should get next, if it lacks any.
fn next_missing(used: &RepoInUse, allowance: Allowance, awaited_checks: usize) -> Option<TaskFolder> {
    let checks = used.count_of(TaskFolder::Check);
    // A task that is at work needs its check's folder sooner than any new request needs a folder.
    if checks < allowance.check_folders.min(awaited_checks) {
        Some(TaskFolder::Check)
    } else if used.count_of(TaskFolder::Work) < allowance.work_folders {
        Some(TaskFolder::Work)
    } else {
        (checks < allowance.check_folders).then_some(TaskFolder::Check)
    }
}
