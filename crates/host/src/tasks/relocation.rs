//! Lets tasks follow a repository that the owner has moved.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use tieline_core::EventBody;
use tieline_store::host::TaskRecord;

use super::place::Place;
use crate::{Host, git::SourceRepo, layout::TaskFolder};

impl Host {
    /// The tasks of each folder that is gone and has turned up as `source`, which is known by having a task's branch.
    pub async fn stranded_tasks(&self, source: &SourceRepo) -> Result<BTreeMap<PathBuf, Vec<TaskRecord>>> {
        let mut by_folder = BTreeMap::<PathBuf, Vec<TaskRecord>>::new();
        for record in [self.store.open_tasks().await?, self.store.finished_tasks().await?].concat() {
            by_folder.entry(record.task.repo.clone().into()).or_default().push(record);
        }
        let mut stranded = BTreeMap::new();
        for (folder, records) in by_folder.into_iter().filter(|(folder, _)| !folder.exists()) {
            // Another folder of the same monorepo has the same branches.
            if folder.ends_with(&source.subfolder) && has_a_branch_of(source, &records).await? {
                stranded.insert(folder, records);
            }
        }
        Ok(stranded)
    }

    pub async fn relocate(&self, record: &TaskRecord, source: &SourceRepo) -> Result<()> {
        let (task, folder) = (record.task.id, source.folder.display());
        let mut entry = self.entry(task).await?;
        entry.record.task.repo = folder.to_string();
        entry.emit(EventBody::step(format!("follows its repository to {folder}"))).await?;
        entry.commit().await?;
        self.store.announce();
        if record.checkout.as_ref().is_some_and(|it| it.is_ready) && self.layout.folder(task, TaskFolder::Work).exists()
        {
            Place::of_any_task(self, task).await?.mend_repository().await?;
        }
        Ok(())
    }
}

async fn has_a_branch_of(source: &SourceRepo, records: &[TaskRecord]) -> Result<bool> {
    for checkout in records.iter().rev().filter_map(|record| record.checkout.as_ref()) {
        if source.git.tip(&checkout.branch).await?.is_some() && source.git.commit_of(&checkout.base).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
