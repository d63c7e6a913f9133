//! Puts a new task in its chain.

use anyhow::{Result, bail, ensure};
use tieline_core::{Refusal, TaskId, TaskOrRequest, chain_too_long, limits};
use tieline_store::host::{ChainPlace, HostTx, RequestedBase, TaskRecord};

/// Finds the tasks that a request names in `after`.
pub(crate) async fn find_earlier_tasks(store: &mut HostTx, after: &[TaskOrRequest]) -> Result<Vec<TaskRecord>> {
    let mut found: Vec<TaskRecord> = Vec::new();
    for named in after {
        let id = match named {
            TaskOrRequest::Task(id) => Some(*id),
            TaskOrRequest::Request(request) => store.task_of(request).await?,
        };
        let record = match id {
            Some(id) => store.task(id).await?,
            None => None,
        };
        found.push(record.ok_or_else(|| {
            Refusal::not_found(format!("`after` names {named}, and this machine has no such task"))
                .with_advice("name only tasks that it already has")
        })?);
    }
    found.sort_by_key(|record| record.task.id);
    found.dedup_by_key(|record| record.task.id);
    Ok(found)
}

/// Makes a task that is about to be created build on the `earlier` ones, and on all that those build on.
pub(crate) fn join_chain(record: &mut TaskRecord, earlier: &[TaskRecord]) -> Result<()> {
    let Some(first) = earlier.first() else { return Ok(()) };
    let task = &mut record.task;
    let branch_of = |record: &TaskRecord| record.checkout.as_ref().and_then(|checkout| checkout.base_branch.clone());
    let asked_branch = match &record.requested_base {
        Some(RequestedBase::Branch { name } | RequestedBase::Remote { name, .. }) => Some(name.clone()),
        Some(RequestedBase::Commit { .. }) => {
            bail!(
                Refusal::invalid("a task with `after` starts from their work, and not from a commit")
                    .with_advice("leave `base` out")
            )
        }
        None => None,
    };
    let mut branch = asked_branch;
    for other in earlier {
        let id = other.task.id;
        ensure!(
            other.task.repo == task.repo,
            Refusal::invalid(format!("{id} is in {}, and a chain stays in one repository", other.task.repo))
                .with_advice("name tasks of the same repository in `after`")
        );
        if let Some(theirs) = branch_of(other).or(other.task.base.clone())
            && *branch.get_or_insert(theirs.clone()) != theirs
        {
            bail!(
                Refusal::invalid(format!("{id} is for the branch {theirs}, and a chain stays on one branch"))
                    .with_advice("leave `base` out, and name tasks of one branch in `after`")
            );
        }
        if let Some(rival) =
            earlier.iter().find(|rival| rival.task.id != id && other.task.race.contains(&rival.task.id))
        {
            bail!(
                Refusal::invalid(format!("{id} and {} are attempts at the same request", rival.task.id))
                    .with_advice("name one of them")
            );
        }
        task.after.push(id);
        task.builds_on.extend(other.task.builds_on.iter().chain([&id]));
    }
    task.builds_on.sort();
    task.builds_on.dedup();
    ensure!(task.builds_on.len() <= limits::CHAINED_TASKS, chain_too_long());
    record.requested_base = record.requested_base.take().or(first.requested_base.clone());
    record.is_base_untrusted |= earlier.iter().any(|other| other.is_base_untrusted && other.requested_base.is_some());
    let has_landed_part = earlier.iter().flat_map(|other| &other.chain).any(|chain| chain.has_landed_part);
    let merged_tip = earlier.iter().rev().find_map(|other| other.chain.as_ref()?.merged_tip.clone());
    record.chain = Some(ChainPlace { has_landed_part, merged_tip, ..ChainPlace::default() });
    Ok(())
}

/// Notes on each earlier task that these new tasks build on it.
pub(crate) async fn register_followers(store: &mut HostTx, earlier: &[TaskId], followers: &[TaskId]) -> Result<()> {
    for task in earlier {
        if let Some(mut record) = store.task(*task).await? {
            record.followers.extend(followers);
            store.put_task(&record).await?;
        }
    }
    Ok(())
}
