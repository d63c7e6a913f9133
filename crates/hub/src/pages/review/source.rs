//! Asks a task's machine for the changes that a review shows, and records the owner's look at them.

use std::collections::{BTreeSet, HashMap};

use base64::{Engine, engine::general_purpose::STANDARD};
use tieline_core::{
    EventKind, Name, Refusal, Task, TaskId, TaskState, limits,
    link::{DiffPage, DiffQuery, PictureQuery, ReviewOptions},
};

use crate::{
    link::MachineLink,
    pages::{diff, frame::PageContext},
    reviews::{Review, ReviewComment},
    tasks::mask_diff_page,
};

/// The events that can come with a change to a task's files.
const WORK_KINDS: [EventKind; 6] = [
    EventKind::Message,
    EventKind::Tool,
    EventKind::Check,
    EventKind::Completed,
    EventKind::Failed,
    EventKind::Cancelled,
];

pub(super) struct DiffSource<'a> {
    context: &'a PageContext,
    machine: &'a Name,
    is_whole: bool,
    pub task: Task,
    pub review: Review,
    /// Names the task's changes as they are now: by its commit if it has completed, and otherwise by its last event.
    pub version: String,
}

impl<'a> DiffSource<'a> {
    pub async fn open(
        context: &'a PageContext,
        machine: &'a Name,
        id: TaskId,
        is_whole: bool,
    ) -> Result<Self, Refusal> {
        let (store, account) = context.store();
        let task = context.task(machine, id).await?;
        let version = match task.work.as_ref().filter(|_| task.state == TaskState::Completed) {
            Some(work) => work.commit.clone(),
            None => {
                let last = store.task_events_before(account, (machine, id), &WORK_KINDS, i64::MAX, 1).await?;
                format!("event-{}", last.first().map_or(0, |event| event.seq))
            }
        };
        Ok(Self { context, machine, is_whole, task, review: Review::load(&context.call, machine, id).await?, version })
    }

    /// Returns the commit that the owner had looked at before the task's present one.
    pub fn last_look(&self) -> Option<&str> {
        self.review.look_before(&self.version)
    }

    pub fn require_version(&self, version: &str) -> Result<(), Refusal> {
        if version == self.version {
            return Ok(());
        }
        Err(Refusal::conflict(format!("{} has changed since that was shown", self.task.id))
            .with_advice("load its changes again"))
    }

    async fn link(&self) -> Result<MachineLink, Refusal> {
        self.context
            .call
            .link(self.machine)
            .await?
            .ok_or_else(|| Refusal::unavailable(format!("{} is offline", self.machine)))
    }

    pub async fn read_diff(&self) -> Result<DiffPage, Refusal> {
        self.query(!self.is_whole, Vec::new()).await
    }

    pub async fn read_whole_files(&self, paths: Vec<String>) -> Result<DiffPage, Refusal> {
        self.query(!self.is_whole, paths).await
    }

    async fn query(&self, only_new: bool, whole_files: Vec<String>) -> Result<DiffPage, Refusal> {
        let review = Some(ReviewOptions { since: self.last_look().map(Into::into), whole_files });
        let query =
            DiffQuery { task: self.task.id, path: None, offset: 0, limit: limits::DIFF_BYTES, only_new, review };
        let page = self.link().await?.query(query).await?;
        if page.next_offset.is_some() {
            return Err(Refusal::invalid("they are over 32 MiB").with_advice("read the branch with git"));
        }
        mask_diff_page(&self.context.call.hub, page).await
    }

    pub async fn read_picture(&self, path: String, is_before: bool) -> Result<Vec<u8>, Refusal> {
        let since = self.last_look().map(Into::into);
        let query = PictureQuery { task: self.task.id, path, is_before, only_new: !self.is_whole, since };
        STANDARD
            .decode(self.link().await?.query(query).await?)
            .map_err(|_| Refusal::unavailable("the picture was damaged on its way"))
    }

    /// Records that the owner has opened `page`, and moves their comments to where their lines are in that version.
    pub async fn record_look(&mut self, page: &DiffPage, version: &str) -> Result<(), Refusal> {
        let mut outdated = self.review.comments.clone();
        outdated.retain(|comment| comment.anchor.version != version);
        if !outdated.is_empty() {
            follow_renames(&mut outdated, &page.diff);
        }
        let paths: BTreeSet<_> = outdated.iter().map(|comment| comment.anchor.path.clone()).collect();
        let new_commit = page.commit.as_ref().filter(|commit| !self.review.has_looked_at(commit));
        if paths.is_empty() && new_commit.is_none() {
            return Ok(());
        }
        // If the files cannot be had, the comments stay on their older version, and the page says so.
        let mut moved = HashMap::new();
        if !paths.is_empty()
            && let Ok(files) = self.query(false, paths.into_iter().collect()).await
            && files.commit == page.commit
        {
            let version = version.to_owned();
            let moving = tokio::task::spawn_blocking(move || {
                let lines_of = |file: diff::DiffFile| {
                    let rows = file.rows.iter().filter(|row| row.is_in_new_file());
                    (file.path, rows.map(|row| diff::displayed(row.text)).collect::<Vec<_>>())
                };
                let files: HashMap<_, _> = diff::parse(&files.diff).into_iter().map(lines_of).collect();
                let mut moved = HashMap::new();
                for mut comment in outdated {
                    comment.anchor.move_to(&version, files.get(&comment.anchor.path).map(Vec::as_slice));
                    moved.insert(comment.id, comment.anchor);
                }
                moved
            });
            moved = moving.await.unwrap_or_default();
        }
        let change = |review: &mut Review| {
            if let Some(commit) = new_commit {
                review.record_look(commit);
            }
            for comment in &mut review.comments {
                if let Some(anchor) = moved.remove(&comment.id) {
                    comment.anchor = anchor;
                }
            }
            Ok(())
        };
        self.review = Review::edit(&self.context.call, self.machine, self.task.id, change).await?;
        Ok(())
    }
}

fn follow_renames(comments: &mut [ReviewComment], diff: &str) {
    let renames: HashMap<_, _> =
        diff::parse(diff).into_iter().filter_map(|file| Some((file.old_path?, file.path))).collect();
    for comment in comments {
        if let Some(new_path) = renames.get(&comment.anchor.path) {
            comment.anchor.path.clone_from(new_path);
        }
    }
}
