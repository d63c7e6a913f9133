//! Lets tasks follow a repository that the owner has moved.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use tieline_core::EventBody;
use tieline_store::host::TaskRecord;

use crate::{git::SourceRepo, host::Host, layout::TaskFolder, tasks::workspace::TaskWorkspace};

/// Lists the tasks of each folder that is gone and has turned up as `source`. A repository is recognised by having a
/// task's branch.
pub async fn stranded_tasks(host: &Host, source: &SourceRepo) -> Result<BTreeMap<PathBuf, Vec<TaskRecord>>> {
    let mut by_folder = BTreeMap::<PathBuf, Vec<TaskRecord>>::new();
    for record in [host.store.open_tasks().await?, host.store.finished_tasks().await?].concat() {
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

pub async fn relocate(host: &Host, record: &TaskRecord, source: &SourceRepo) -> Result<()> {
    let task = record.task.id;
    let folder = source.folder.display();
    let mut transaction = host.journal.edit(task).await?;
    transaction.record.task.repo = folder.to_string();
    transaction.emit(EventBody::step(format!("follows its repository to {folder}"))).await?;
    transaction.commit().await?;
    host.store.announce();
    if record.checkout.as_ref().is_some_and(|checkout| checkout.is_ready)
        && host.layout.folder(task, TaskFolder::Work).exists()
    {
        TaskWorkspace::of_any_task(host, task).await?.mend_repository().await?;
    }
    Ok(())
}

async fn has_a_branch_of(source: &SourceRepo, records: &[TaskRecord]) -> Result<bool> {
    for checkout in records.iter().rev().filter_map(|record| record.checkout.as_ref()) {
        if source.git.tip(&checkout.branch).await?.is_some() && source.git.commit_of(&checkout.base).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
