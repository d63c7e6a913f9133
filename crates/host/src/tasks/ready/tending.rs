//! Makes one ready folder in the background, and keeps it as it is wished until a task takes it.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::{Notify, watch};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};

use super::{ReadyFolder, ReadyFolders, warm_build, worker::ReadyWorker};
use crate::{host::Host, layout::TaskFolder, policy::Rules, worker_tools::WorkerToolListener};

pub(super) struct FolderOrder {
    pub repo: PathBuf,
    pub rules: Rules,
    pub which: TaskFolder,
    /// Another folder of the same repository, whose files this one may share blocks with.
    pub earlier_folder: Option<PathBuf>,
    pub listener: Arc<WorkerToolListener>,
}

#[derive(Clone, PartialEq)]
pub(super) struct FolderWish {
    pub commit: String,
    pub has_worker: bool,
}

enum Progress {
    BeingMade,
    Made(PathBuf),
    /// The owner's branch has moved to where the setup would do something else.
    Outdated,
    Failed,
}

/// Dropping this ends whatever runs in the folder, and removes the folder.
pub(super) struct TendedFolder {
    pub which: TaskFolder,
    pub rules: Rules,
    pub since: Timestamp,
    wish: watch::Sender<FolderWish>,
    progress: watch::Receiver<Progress>,
    is_taken: CancellationToken,
    tending: AbortOnDropHandle<Option<ReadyFolder>>,
}

struct Tending {
    host: Host,
    order: FolderOrder,
    wish: watch::Receiver<FolderWish>,
    progress: watch::Sender<Progress>,
    is_taken: CancellationToken,
    pool_changed: Arc<Notify>,
    background: TaskTracker,
}

impl TendedFolder {
    pub fn start(host: &Host, pool: &ReadyFolders, order: FolderOrder, wish: FolderWish) -> Self {
        let (wish, wish_receiver) = watch::channel(wish);
        let (progress_sender, progress) = watch::channel(Progress::BeingMade);
        let is_taken = CancellationToken::new();
        let (which, rules) = (order.which, order.rules.clone());
        let tending = Tending {
            host: host.clone(),
            order,
            wish: wish_receiver,
            progress: progress_sender,
            is_taken: is_taken.clone(),
            pool_changed: pool.changed.clone(),
            background: pool.background.clone(),
        };
        let tending = AbortOnDropHandle::new(pool.background.spawn(tending.run()));
        Self { which, rules, since: Timestamp::now(), wish, progress, is_taken, tending }
    }

    /// With no `commit`, the folder stays on the one that it has.
    pub fn wish(&self, commit: Option<&String>, has_worker: bool) {
        self.wish.send_if_modified(|wish| {
            let new = FolderWish { commit: commit.unwrap_or(&wish.commit).clone(), has_worker };
            std::mem::replace(wish, new) != *wish
        });
    }

    pub fn is_made(&self) -> bool {
        !matches!(*self.progress.borrow(), Progress::BeingMade)
    }

    pub fn path(&self) -> Option<PathBuf> {
        if let Progress::Made(path) = &*self.progress.borrow() { Some(path.clone()) } else { None }
    }

    pub fn has_failed(&self) -> bool {
        matches!(*self.progress.borrow(), Progress::Failed)
    }

    pub fn has_ended(&self) -> bool {
        self.has_failed() || matches!(*self.progress.borrow(), Progress::Outdated) || self.tending.is_finished()
    }

    /// Waits for whatever is under way that the task would have to do too.
    pub async fn take(self) -> Option<ReadyFolder> {
        self.is_taken.cancel();
        self.tending.await.ok().flatten()
    }
}

impl Tending {
    async fn run(mut self) -> Option<ReadyFolder> {
        let progress = match Box::pin(self.tend()).await {
            Ok(Some(folder)) => return Some(folder),
            Ok(None) => Progress::Outdated,
            Err(error) => {
                let problem = self.host.masker.mask(&format!("{error:#}"));
                tracing::warn!("no folder is kept ready for {}: {problem}", self.order.repo.display());
                Progress::Failed
            }
        };
        self.report(progress);
        None
    }

    fn report(&self, progress: Progress) {
        self.progress.send_replace(progress);
        self.pool_changed.notify_one();
    }

    /// Returns the folder once it is taken, or `None` once it is outdated.
    async fn tend(&mut self) -> Result<Option<ReadyFolder>> {
        let FolderOrder { repo, rules, which, earlier_folder, .. } = &self.order;
        let source = self.host.source(repo).await?;
        let commit = self.wish.borrow().commit.clone();
        let mut folder = ReadyFolder::check_out(&self.host, &self.background, source, rules, &commit).await?;
        folder.set_up(*which).await?;
        folder.settle(earlier_folder.clone(), &self.is_taken).await?;
        loop {
            let wish = self.wish.borrow_and_update().clone();
            if self.is_taken.is_cancelled() {
                return Ok(Some(folder));
            }
            if wish.commit != folder.commit || !wish.has_worker {
                // There is time to start a worker that has seen nothing of the earlier commit.
                folder.stop_worker().await;
            }
            if !folder.move_to(&wish.commit).await {
                return Ok(None);
            }
            if self.order.which == TaskFolder::Work && wish.has_worker && folder.worker.is_none() {
                // A worker that cannot start is left for a task to explain.
                folder.worker = Box::pin(ReadyWorker::start(&folder, &self.order.listener)).await.ok().flatten();
            }
            self.report(Progress::Made(folder.paths.folder.clone()));
            if self.order.which == TaskFolder::Check {
                Box::pin(warm_build::run(&mut folder, &self.is_taken)).await?;
            }
            let purpose = if self.order.which == TaskFolder::Work { "work" } else { "a check" };
            tracing::debug!("a folder is ready for {purpose} in {}", self.order.repo.display());
            tokio::select! {
                () = self.is_taken.cancelled() => {}
                changed = self.wish.changed() => changed?,
            }
        }
    }
}
