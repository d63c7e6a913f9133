//! The part of taking a send that comes before its transaction. It may have to ask a remote or start a worker, and the
//! host store is not held meanwhile.

use std::path::Path;

use anyhow::Result;
use futures::future::try_join_all;
use tieline_core::{Order, TaskId, TaskOrRequest, WorkerChoices};
use tieline_store::host::{RequestedBase, TaskRecord};

use super::find_task;
use crate::{
    agents,
    host::Host,
    policy::Policy,
    sent_files,
    tasks::{chains, choices},
};

/// What an order comes to on this machine.
#[derive(Default)]
pub(crate) struct PreparedOrder {
    /// The open task whose runner has to end before the order is stored.
    pub task_to_interrupt: Option<TaskId>,
    /// The choices of each new task in turn, or the new choices of a task that is followed up.
    pub(super) choices: Vec<WorkerChoices>,
    pub(super) base: Option<RequestedBase>,
    pub(super) is_base_untrusted: bool,
}

pub(super) async fn prepare(host: &Host, order: &Order) -> Result<PreparedOrder> {
    order.validate()?;
    sent_files::check_arrived(&host.layout, order.files()).await?;
    let interrupting = |record: Option<TaskRecord>| PreparedOrder {
        task_to_interrupt: record.filter(|record| record.task.state.is_open()).map(|record| record.task.id),
        ..PreparedOrder::default()
    };
    Ok(match order {
        Order::Request { repo, project, attempts, choices, base, .. } => {
            let policy = &host.policy()?;
            let earlier = chains::find_earlier_tasks(&mut host.store.begin().await?, order.after()).await?;
            let repo = repo_of_request(policy, (repo, project), &earlier)?;
            let choices = choices_of_attempts(host, policy, repo, attempts.unwrap_or(1), choices).await?;
            let Some(base) = base else { return Ok(PreparedOrder { choices, ..PreparedOrder::default() }) };
            let source = host.source(repo).await?;
            let base = source.find_base(base).await?;
            let checked_out = source.git.branch().await?.map(|name| RequestedBase::Branch { name });
            let is_base_untrusted = Some(&base) != checked_out.as_ref();
            PreparedOrder { task_to_interrupt: None, choices, base: Some(base), is_base_untrusted }
        }
        Order::Followup { task, choices: asked, .. } if !asked.is_empty() => {
            let Some(record) = stored_task(host, task).await? else { return Ok(PreparedOrder::default()) };
            let policy = &host.policy()?;
            let rules = policy.rules(record.task.repo.as_ref())?;
            let mut current = choices_of(&record);
            current.worker = current.worker.or_else(|| agents::choose(policy, rules.workers().first()).ok());
            let settled = choices::settle(host, policy, rules, &current, asked).await?;
            let in_force = |choices: &WorkerChoices| WorkerChoices {
                mode: Some(rules.narrowed_to(choices.mode).mode()),
                ..choices.clone()
            };
            if in_force(&settled) == in_force(&current) {
                return Ok(PreparedOrder::default());
            }
            PreparedOrder { choices: vec![settled], ..interrupting(Some(record)) }
        }
        Order::Cancel { task } | Order::Stop { task } => interrupting(stored_task(host, task).await?),
        Order::Discard { task, undo: false } => interrupting(stored_task(host, &TaskOrRequest::Task(*task)).await?),
        _ => PreparedOrder::default(),
    })
}

/// A request that names no repository is for that of the tasks which it comes after.
pub(super) fn repo_of_request<'a>(
    policy: &'a Policy,
    (repo, project): (&Option<String>, &Option<String>),
    earlier: &[TaskRecord],
) -> Result<&'a Path> {
    let of_earlier = earlier.first().map(|record| record.task.repo.as_str());
    Ok(policy.resolve(repo.as_deref().or(of_earlier), project.as_deref())?)
}

async fn stored_task(host: &Host, target: &TaskOrRequest) -> Result<Option<TaskRecord>> {
    find_task(&mut host.store.begin().await?, target).await
}

async fn choices_of_attempts(
    host: &Host,
    policy: &Policy,
    repo: &Path,
    attempts: u8,
    asked: &[WorkerChoices],
) -> Result<Vec<WorkerChoices>> {
    let rules = policy.rules(repo)?;
    let none = WorkerChoices::default();
    let settling = asked.iter().map(|asked| choices::settle(host, policy, rules, &none, asked));
    let mut settled = try_join_all(settling).await?.into_iter().cycle();
    // Attempts that name no worker take the repository's in turn.
    let racers = if rules.workers().is_empty() { agents::found(policy) } else { rules.workers().into() };
    let mut racers = racers.into_iter().filter(|_| attempts > 1).cycle();
    let next_attempt = |_| {
        let choices = settled.next().unwrap_or_default();
        WorkerChoices { worker: choices.worker.or_else(|| racers.next()), ..choices }
    };
    Ok((0..attempts).map(next_attempt).collect())
}

fn choices_of(TaskRecord { task, chosen_worker, .. }: &TaskRecord) -> WorkerChoices {
    WorkerChoices {
        worker: chosen_worker.clone().or(task.worker.clone()),
        model: task.model.clone(),
        effort: task.effort.clone(),
        mode: task.mode,
    }
}

pub(super) fn apply_choices(record: &mut TaskRecord, WorkerChoices { worker, model, effort, mode }: WorkerChoices) {
    if record.session.is_none() {
        record.task.worker.clone_from(&worker);
    }
    record.chosen_worker = worker;
    record.task.model = model;
    record.task.effort = effort;
    record.task.mode = mode;
}
