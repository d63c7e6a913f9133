//! Decides what the earlier tasks of a chain mean for a later one.

use anyhow::Result;
use tieline_core::{Attention, TaskId, TaskState};
use tieline_store::host::{CommitRange, HostTx, TaskRecord};

#[derive(Debug, PartialEq)]
pub(crate) enum ChainStanding {
    /// The earlier tasks have completed, with these changes that have yet to land, in order.
    Ready(Vec<(TaskId, CommitRange)>),
    /// An earlier task is still under way. The words follow the later task's id.
    Waiting(String),
    /// Nothing goes on until the owner acts.
    Stuck(String),
}

pub(crate) async fn standing_of(store: &mut HostTx, record: &TaskRecord) -> Result<ChainStanding> {
    let mut earlier = Vec::new();
    for task in &record.task.builds_on {
        earlier.extend(store.task(*task).await?);
    }
    Ok(judge(&earlier))
}

/// Whether a task's base has exactly these changes of the earlier tasks. One that has landed since no longer counts.
pub(super) fn is_stacked_on(record: &TaskRecord, changes: &[(TaskId, CommitRange)]) -> bool {
    let stacked_on = record.chain.iter().flat_map(|chain| &chain.stacked_on);
    stacked_on.map(|(task, commit)| (task, commit)).eq(changes.iter().map(|(task, change)| (task, &change.to)))
}

fn judge(earlier: &[TaskRecord]) -> ChainStanding {
    let mut changes: Vec<(TaskId, CommitRange)> = Vec::new();
    let mut under_way = None;
    let mut first_branch = None;
    for record in earlier.iter().filter(|record| record.task.landed_on().is_none()) {
        let task = &record.task;
        let id = task.id;
        let work = task.work.as_ref().filter(|_| task.state == TaskState::Completed);
        let stuck = |how: &str, remedy: &str| ChainStanding::Stuck(format!("waits for {id}, which {how}. {remedy}"));
        let carry_on = format!("A follow-up on {id} sets the chain going again");
        match task.state {
            _ if task.attention() == Some(Attention::Plan) => return stuck("has only made a plan", &carry_on),
            _ if work.is_some_and(|work| work.files == 0) => continue,
            _ if task.discarded.is_some() => {
                return stuck("was discarded", &format!("`tieline host discard {id} --undo` brings it back"));
            }
            _ if task.stopped => return stuck("is stopped", &carry_on),
            TaskState::Failed => return stuck("has failed", &carry_on),
            TaskState::Cancelled => return stuck("was cancelled", &carry_on),
            _ => {}
        }
        // A task that has completed on an outdated base is about to follow its own earlier tasks.
        let is_current = |(other, commit): &(TaskId, String)| {
            let is_landed = |record: &TaskRecord| record.task.id == *other && record.task.landed_on().is_some();
            earlier.iter().any(is_landed) || changes.iter().any(|(task, change)| task == other && change.to == *commit)
        };
        let has_current_base = record.chain.iter().flat_map(|chain| &chain.stacked_on).all(is_current);
        let Some((work, checkout)) = work.filter(|_| has_current_base).zip(record.checkout.as_ref()) else {
            under_way = Some(id);
            continue;
        };
        if *first_branch.get_or_insert(&work.base) != &work.base {
            return stuck(
                "is for another branch than the tasks before it",
                "Cancel this task, and ask again after the tasks of one branch",
            );
        }
        changes.push((id, CommitRange { from: checkout.base.clone(), to: work.commit.clone() }));
    }
    under_way.map_or(ChainStanding::Ready(changes), |id| ChainStanding::Waiting(format!("waits for {id} to complete")))
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
    use serde_json::json;
    use strum::VariantArray;
    use tieline_core::Task;

    use super::*;

    #[test]
    fn a_task_goes_on_only_from_work_that_has_completed_and_is_still_wanted() {
        let mut random = StdRng::seed_from_u64(26);
        let mut ready_count = 0;
        for _ in 0..3000 {
            let make = |id| {
                let mut record = TaskRecord::new(Task::new(TaskId(id), String::new(), jiff::Timestamp::UNIX_EPOCH));
                let landed = random.random_bool(0.3).then_some("main");
                let work = json!({ "commit": format!("c{id}"), "files": random.random_range(0..3), "base": "main", "landed": landed });
                record.task.work = serde_json::from_value(work).unwrap();
                record.checkout =
                    serde_json::from_value(json!({ "branch": "b", "base": "b0", "base_branch": "main" })).unwrap();
                record.task.state = if random.random_bool(0.7) {
                    TaskState::Completed
                } else {
                    *TaskState::VARIANTS.choose(&mut random).unwrap()
                };
                record.task.discarded = random.random_bool(0.1).then_some(jiff::Timestamp::UNIX_EPOCH);
                record
            };
            let earlier: Vec<_> = (1..=3).map(make).collect();
            let is_settled = |task: &Task| {
                task.landed_on().is_some()
                    || (task.state == TaskState::Completed && task.work.as_ref().unwrap().files == 0)
            };
            let unsettled: Vec<_> =
                earlier.iter().map(|record| &record.task).filter(|task| !is_settled(task)).collect();
            let needs_owner = |task: &&Task| {
                task.discarded.is_some() || matches!(task.state, TaskState::Failed | TaskState::Cancelled)
            };
            match judge(&earlier) {
                ChainStanding::Ready(changes) => {
                    ready_count += 1;
                    assert!(unsettled.iter().all(|task| task.awaits_review()));
                    assert!(changes.iter().map(|(task, _)| *task).eq(unsettled.iter().map(|task| task.id)));
                }
                ChainStanding::Waiting(_) => {
                    assert!(unsettled.iter().any(|task| task.state.is_open()) && !unsettled.iter().any(needs_owner));
                }
                ChainStanding::Stuck(_) => assert!(unsettled.iter().any(needs_owner)),
            }
        }
        assert!(ready_count > 500);
    }
}
