//! The ready folders of a machine, and what is known of how its repositories are used.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;
use tieline_core::{EventBody, TaskId};
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

use super::{ReadyFolder, demand::BURST_WINDOW, tending::TendedFolder};
use crate::{git::StartPoint, layout::TaskFolder, policy::Limits, tasks::workspace::TaskWorkspace};

/// How long a host that is stopping waits for its ready folders to be removed. The next host removes the rest.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(crate) struct ReadyFolders {
    repos: Arc<Mutex<HashMap<PathBuf, RepoInUse>>>,
    /// Notified when the folders may no longer match the demand.
    pub(super) changed: Arc<Notify>,
    /// The tending and the removal of folders.
    pub(super) background: TaskTracker,
}

#[derive(Default)]
pub(super) struct RepoInUse {
    pub last_used: Timestamp,
    /// The most tasks that have lately started together, and when they did.
    pub burst: (usize, Timestamp),
    /// The branch and the commit that the last task started from. Folders follow no other branch, since the owner may
    /// check out a stranger's code, and the setup runs outside the sandbox.
    pub start: Option<(Option<String>, String)>,
    /// Whether a folder could not be made. The next request shows the owner why, and only then is it tried again.
    pub has_failed: bool,
    pub tasks: HashMap<TaskId, TaskAtWork>,
    /// The oldest comes first.
    pub folders: Vec<TendedFolder>,
    /// The folder that was made last, whose files the next may share blocks with.
    pub last_folder: Option<PathBuf>,
}

pub(super) struct TaskAtWork {
    since: Timestamp,
    /// Whether the task has yet to hear from its model. Until then it gets the processor to itself.
    pub is_starting: bool,
    pub has_check_folder: bool,
}

/// Says that a new task is at work in a repository, until this is dropped.
pub(crate) struct RepoUse {
    pool: ReadyFolders,
    repo: PathBuf,
    task: TaskId,
}

impl RepoInUse {
    pub fn count_of(&self, which: TaskFolder) -> usize {
        self.folders.iter().filter(|folder| folder.which == which).count()
    }
}

impl ReadyFolders {
    pub(super) fn repos(&self) -> MutexGuard<'_, HashMap<PathBuf, RepoInUse>> {
        self.repos.lock().expect("no panic under the lock")
    }

    pub fn begin_use(&self, repo: &Path, task: TaskId, limits: &Limits) -> RepoUse {
        let now = Timestamp::now();
        let mut repos = self.repos();
        let used = repos.entry(repo.into()).or_default();
        used.last_used = now;
        used.tasks.insert(task, TaskAtWork { since: now, is_starting: true, has_check_folder: false });
        let burst = used.tasks.values().filter(|other| other.since + BURST_WINDOW > now).count();
        let (earlier_burst, earlier) = used.burst;
        if burst >= earlier_burst || now.duration_since(earlier).unsigned_abs() > limits.ready_timeout().duration() {
            used.burst = (burst, now);
        }
        RepoUse { pool: self.clone(), repo: repo.into(), task }
    }

    /// Counts any turn or check as use, so that the next request finds a folder after a long task too.
    pub fn prolong_use(&self, repo: &Path) {
        if let Some(used) = self.repos().get_mut(repo) {
            used.last_used = Timestamp::now();
        }
    }

    /// Takes a folder for a task, if there is one. One that is still being made is waited for, since it is ahead of any
    /// that could be begun now.
    pub async fn take(&self, workspace: &TaskWorkspace, which: TaskFolder) -> Result<Option<ReadyFolder>> {
        let Some(tended) = self.remove_best(workspace, which) else { return Ok(None) };
        if !tended.is_made() {
            let setup = workspace.rules.setup().map(|command| format!(": {command}")).unwrap_or_default();
            let words = format!("is waiting for a folder that was already being set up{setup}");
            workspace.host.journal.add_event(workspace.task, EventBody::step(words)).await?;
        }
        Ok(tended.take().await)
    }

    /// Checks out a folder that is not set up, for a task that has yet to learn its commit.
    pub async fn check_out_ahead(&self, workspace: &TaskWorkspace, commit: &str) -> Result<ReadyFolder> {
        let TaskWorkspace { host, source, rules, .. } = workspace;
        ReadyFolder::check_out(host, &self.background, source.clone(), rules, commit).await
    }

    fn remove_best(&self, workspace: &TaskWorkspace, which: TaskFolder) -> Option<TendedFolder> {
        let mut repos = self.repos();
        let used = repos.get_mut(&workspace.source.folder)?;
        if let Some(task) = used.tasks.get_mut(&workspace.task) {
            task.has_check_folder |= which == TaskFolder::Check;
        }
        let fits = |folder: &TendedFolder| folder.which == which && folder.rules.setup() == workspace.rules.setup();
        let position = used.folders.iter().position(|folder| fits(folder) && !folder.has_ended())?;
        Some(used.folders.remove(position))
    }

    /// Ends every ready worker, and removes every folder that no task has taken.
    pub async fn release_all(&self) {
        let repos = std::mem::take(&mut *self.repos());
        drop(repos);
        self.background.close();
        let _ = tokio::time::timeout(REMOVAL_TIMEOUT, self.background.wait()).await;
    }
}

impl RepoUse {
    pub fn record_start(&self, start: &StartPoint) {
        if let Some(used) = self.pool.repos().get_mut(&self.repo) {
            used.start = Some((start.branch.clone(), start.commit.clone()));
        }
    }

    /// Lets the next folders be made, now that this task is under way.
    pub fn record_first_response(&self) {
        if let Some(used) = self.pool.repos().get_mut(&self.repo)
            && used.tasks.get_mut(&self.task).is_some_and(|task| std::mem::take(&mut task.is_starting))
        {
            used.has_failed = false;
            self.pool.changed.notify_one();
        }
    }
}

impl Drop for RepoUse {
    fn drop(&mut self) {
        if let Some(used) = self.pool.repos().get_mut(&self.repo) {
            // What kept this task from starting would stop a ready folder or its worker too.
            used.has_failed |= used.tasks.remove(&self.task).is_some_and(|task| task.is_starting);
        }
        self.pool.changed.notify_one();
    }
}
