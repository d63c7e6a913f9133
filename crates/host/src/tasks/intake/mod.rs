//! Takes one send into the host store. The send's id, its effect and its receipt are one transaction, so it happens
//! once.

mod messages;
mod prepare;

use anyhow::{Result, bail};
use jiff::Timestamp;
use tieline_core::{
    CompletedWork, EventBody, Order, Receipt, Refusal, SendId, SendState, Task, TaskId, TaskOrRequest, TaskState,
    TaskTransition, text,
};
use tieline_store::host::{HostTx, RequestedBase, TaskRecord};

use self::messages::{add_context, answer, create_tasks, followup};
pub(crate) use self::prepare::PreparedOrder;
use super::{chains, endings, landing};
use crate::{
    host::Host,
    journal::TaskTransaction,
    policy::{Policy, repo_name},
};

/// Works out what a send comes to. Returns `None` if the send was taken before, or has now been refused.
pub(crate) async fn prepare(host: &Host, id: &SendId, order: &Order) -> Result<Option<PreparedOrder>> {
    if begin_send(host, id).await?.is_none() {
        return Ok(None);
    }
    match Box::pin(prepare::prepare(host, order)).await {
        Ok(prepared) => Ok(Some(prepared)),
        Err(error) => refuse(host, id, error).await.map(|()| None),
    }
}

/// Stores what a send asks for, and returns the tasks that have something new to do. An error means that nothing was
/// stored, and that the caller should try again.
pub(crate) async fn take(host: &Host, id: &SendId, order: &Order, prepared: PreparedOrder) -> Result<Vec<TaskId>> {
    let applied = async {
        let Some(tx) = begin_send(host, id).await? else { return Ok(None) };
        apply(host, tx, id, order, prepared).await.map(Some)
    };
    match applied.await {
        Ok(None) => Ok(Vec::new()),
        Ok(Some(transaction)) => {
            let Task { id, state, race, .. } = &transaction.record.task;
            let tasks = match order {
                Order::Request { .. } if !race.is_empty() => race.clone(),
                _ => state.is_open().then_some(*id).into_iter().collect(),
            };
            let has_landing_outcome = transaction.record.landing_outcome.is_some();
            transaction.commit().await?;
            if has_landing_outcome {
                // The send may have withdrawn a landing that `tieline land` is waiting for.
                host.store.announce();
            }
            Ok(tasks)
        }
        Err(error) => refuse(host, id, error).await.map(|()| Vec::new()),
    }
}

async fn refuse(host: &Host, id: &SendId, error: anyhow::Error) -> Result<()> {
    if error.is::<tieline_store::Error>() {
        return Err(error);
    }
    let refusal = error.downcast().unwrap_or_else(|error| Refusal::unavailable(format!("{error:#}")));
    host.journal.refuse_send(id, refusal).await
}

/// Begins a transaction that takes the send. Returns `None` if the send was taken before.
async fn begin_send(host: &Host, id: &SendId) -> Result<Option<HostTx>> {
    let mut tx = host.store.begin().await?;
    Ok(tx.take_send(id).await?.then_some(tx))
}

async fn find_task(tx: &mut HostTx, target: &TaskOrRequest) -> Result<Option<TaskRecord>> {
    let id = match target {
        TaskOrRequest::Task(id) => Some(*id),
        TaskOrRequest::Request(request) => tx.task_of(request).await?,
    };
    let Some(id) = id else { return Ok(None) };
    Ok(tx.task(id).await?)
}

async fn edit_task(host: &Host, mut tx: HostTx, target: &TaskOrRequest) -> Result<TaskTransaction> {
    let missing =
        || Refusal::not_found(format!("this machine has no task for {target}")).with_advice("send a new request");
    let record = find_task(&mut tx, target).await?.ok_or_else(missing)?;
    Ok(TaskTransaction::of(&host.journal, tx, record))
}

async fn apply(
    host: &Host,
    mut tx: HostTx,
    id: &SendId,
    order: &Order,
    prepared: PreparedOrder,
) -> Result<TaskTransaction> {
    let PreparedOrder { task_to_interrupt, mut choices, base, is_base_untrusted } = prepared;
    if let Some(task) = task_to_interrupt {
        let mut transaction = edit_task(host, tx, &TaskOrRequest::Task(task)).await?;
        endings::keep_cut_off_output(host, &mut transaction).await?;
        tx = transaction.finish().await?;
    }
    match order {
        Order::Request { text, repo, project, priority, .. } => {
            let policy = &host.policy()?;
            let earlier = chains::find_earlier_tasks(&mut tx, order.after()).await?;
            let repo = prepare::repo_of_request(policy, (repo, project), &earlier)?;
            // The text is masked before it is cut, since half a secret is no longer recognised as one.
            let title = text::title(&host.masker.mask(text));
            let task = Task {
                request: Some(id.clone()),
                repo: repo.display().to_string(),
                project: project.as_deref().map_or_else(|| repo_name(repo), text::title),
                priority: *priority,
                base: base.as_ref().map(|base| match base {
                    RequestedBase::Branch { name } | RequestedBase::Remote { name, .. } => name.clone(),
                    RequestedBase::Commit { commit } => format!("{commit:.10}"),
                }),
                ..Task::new(TaskId(0), title, Timestamp::now())
            };
            let mut template = TaskRecord { requested_base: base, is_base_untrusted, ..TaskRecord::new(task) };
            chains::join_chain(&mut template, &earlier)?;
            create_tasks(host, tx, template, text, order.files(), choices).await
        }
        Order::Followup { task, text, .. } => {
            let mut transaction = edit_task(host, tx, task).await?;
            if let Some(choices) = choices.pop() {
                endings::cut_off_turn(&mut transaction, "The worker's settings were changed.").await?;
                prepare::apply_choices(&mut transaction.record, choices);
            }
            followup(host, transaction, id, text, order.files()).await
        }
        Order::Answer { question, reply, files } => answer(host, tx, id, *question, reply, files).await,
        Order::Land { task, pull_request } => {
            landing::ask(edit_task(host, tx, &TaskOrRequest::Task(*task)).await?, id, *pull_request).await
        }
        Order::Cancel { task } => cancel(edit_task(host, tx, task).await?, id).await,
        Order::Stop { task } => stop(edit_task(host, tx, task).await?, id).await,
        Order::Check { task } => {
            check_again(edit_task(host, tx, &TaskOrRequest::Task(*task)).await?, &host.policy()?, id).await
        }
        Order::Discard { task, undo } => {
            discard(edit_task(host, tx, &TaskOrRequest::Task(*task)).await?, id, *undo).await
        }
        Order::Context { task, hook, text } => {
            add_context(edit_task(host, tx, &TaskOrRequest::Task(*task)).await?, id, hook, text).await
        }
        Order::Unknown => unreachable!("it is never valid"),
    }
}

async fn cancel(mut transaction: TaskTransaction, id: &SendId) -> Result<TaskTransaction> {
    let was_landing = landing::withdraw(&mut transaction, "it was cancelled").await?;
    endings::cancel(&mut transaction).await?;
    let mut receipt = Receipt::new(id.clone(), SendState::Recorded, transaction.id());
    receipt.note = was_landing.then(|| "its landing was stopped.".into());
    transaction.emit_with(EventBody::Sync, |event| event.receipt = Some(receipt)).await?;
    Ok(transaction)
}

async fn stop(mut transaction: TaskTransaction, id: &SendId) -> Result<TaskTransaction> {
    let note = endings::stop(&mut transaction).await?;
    let receipt = Receipt::new(id.clone(), SendState::Recorded, transaction.id()).noting(note);
    transaction.emit_with(EventBody::Sync, |event| event.receipt = Some(receipt)).await?;
    Ok(transaction)
}

async fn discard(mut transaction: TaskTransaction, id: &SendId, undo: bool) -> Result<TaskTransaction> {
    let task = transaction.id();
    if undo {
        endings::undo_discard(&mut transaction).await?;
    } else {
        landing::withdraw(&mut transaction, "it was discarded").await?;
        let has_landed = |work: &CompletedWork| work.is_landing || work.landed_on().is_some();
        if transaction.record.task.state == TaskState::Completed
            && transaction.record.task.work.as_ref().is_some_and(has_landed)
        {
            bail!(
                Refusal::conflict(format!("{task} has landed"))
                    .with_command("revert that on its machine", format!("tieline land {task} --undo"))
            );
        }
        endings::discard(&mut transaction, "").await?;
    }
    transaction.confirm_send(id.clone(), SendState::Recorded).await?;
    Ok(transaction)
}

/// Has a task that has ended or is stopped checked as it is. Any other task is going to be checked anyway.
async fn check_again(mut transaction: TaskTransaction, policy: &Policy, id: &SendId) -> Result<TaskTransaction> {
    policy.rules(transaction.record.task.repo.as_ref())?;
    let task = transaction.id();
    let was_stopped = std::mem::take(&mut transaction.record.task.stopped);
    if was_stopped || !transaction.record.task.state.is_open() {
        transaction.mark_sent_inputs_read().await?;
        let has_folder = transaction.record.checkout.as_ref().is_some_and(|checkout| checkout.is_ready);
        let has_landed = transaction.record.task.work.as_ref().is_some_and(|work| work.landed_on().is_some());
        if transaction.record.task.discarded.is_some() {
            bail!(endings::refusal_of_discarded(task, format!("{task} is discarded")));
        } else if has_landed && !has_folder {
            bail!(Refusal::conflict(format!("{task} has landed, so there is nothing left to check")));
        } else if transaction.record.checkout.is_none() || !transaction.unread_inputs().await?.is_empty() {
            bail!(
                Refusal::conflict(format!("the worker on {task} has yet to get all its messages"))
                    .with_advice("send it a follow-up")
            );
        }
        reopen(&mut transaction).await?;
        transaction.withdraw_questions(|_| was_stopped, "The task is being checked as it is.").await?;
        transaction.transition(if was_stopped { TaskTransition::Claim } else { TaskTransition::Recheck })?;
        transaction.emit(EventBody::step("is being checked again, as its folder and its branch now are")).await?;
    }
    transaction.confirm_send(id.clone(), SendState::Recorded).await?;
    Ok(transaction)
}

/// Reopens a task. The owner may have mended whatever stood in the way, so the task goes on at once and with all its
/// tries.
pub(super) async fn reopen(transaction: &mut TaskTransaction) -> Result<()> {
    transaction.record.failed_checks = 0;
    transaction.record.reviewing.rounds = 0;
    transaction.record.pull_request_fixes.rounds = 0;
    transaction.record.pauses = 0;
    transaction.record.task.pause = None;
    transaction.record.task.discarded = None;
    transaction.record.user_spoke_at = Some(Timestamp::now());
    landing::withdraw(transaction, "it was reopened").await?;
    landing::set_landing_problem(transaction, None);
    transaction.withdraw_questions(|open| open.question.landing.is_some(), "The task was reopened.").await.map(drop)
}
