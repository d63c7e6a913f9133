//! Takes one send into the host store. The send's id, its effect and its receipt are one transaction, so it happens
//! once.

mod prepare;

use anyhow::{Result, bail};
use jiff::Timestamp;
use tieline_core::{
    Attachment, CompletedWork, EventBody, Name, Order, QuestionId, QuestionKind, QuestionStatus, Receipt, Refusal,
    Reply, ReplyVerdict, SendId, SendState, Task, TaskId, TaskOrRequest, TaskState, TaskTransition, WorkerChoices,
    text,
};
use tieline_store::host::{Counter, HostTx, RequestedBase, TaskRecord, WorkerInputBody};

pub(crate) use self::prepare::PreparedOrder;
use super::{endings, landing};
use crate::{
    host::Host,
    journal::TaskTransaction,
    policy::{Approvals, Policy, repo_name},
    sent_files,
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
    tx: HostTx,
    id: &SendId,
    order: &Order,
    prepared: PreparedOrder,
) -> Result<TaskTransaction> {
    let PreparedOrder { mut choices, base, is_base_untrusted, .. } = prepared;
    match order {
        Order::Request { text, repo, project, priority, .. } => {
            let policy = &host.policy()?;
            let repo = policy.resolve(repo.as_deref(), project.as_deref())?;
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
            let template = TaskRecord { requested_base: base, is_base_untrusted, ..TaskRecord::new(task) };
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

/// Makes a task like `template` for each attempt.
async fn create_tasks(
    host: &Host,
    mut tx: HostTx,
    template: TaskRecord,
    words: &str,
    files: &[Attachment],
    mut attempts: Vec<WorkerChoices>,
) -> Result<TaskTransaction> {
    let mut ids = Vec::new();
    for _ in &attempts {
        ids.push(TaskId(tx.next(Counter::Task).await?));
    }
    let race = if attempts.len() > 1 { ids.clone() } else { Vec::new() };

    loop {
        let mut record = template.clone();
        record.task.id = ids.remove(0);
        record.task.race.clone_from(&race);
        prepare::apply_choices(&mut record, attempts.remove(0));
        let task = &record.task;
        // The receipt comes last, so that whoever has it finds every attempt.
        let first = race.first().copied().unwrap_or(task.id);
        let receipt =
            task.request.clone().filter(|_| ids.is_empty()).map(|id| Receipt::new(id, SendState::TakenUp, first));
        let mut transaction = TaskTransaction::of_new_task(&host.journal, tx, record);
        queue_message(host, &mut transaction, WorkerInputBody::Request { text: words.into() }, files, None).await?;
        transaction
            .emit_with(EventBody::Requested { text: words.into(), files: files.into() }, |event| {
                event.receipt = receipt
            })
            .await?;
        if ids.is_empty() {
            return Ok(transaction);
        }
        tx = transaction.finish().await?;
    }
}

/// Queues one of the user's messages for the worker, and gives the task the files that came with it.
async fn queue_message(
    host: &Host,
    transaction: &mut TaskTransaction,
    body: WorkerInputBody,
    files: &[Attachment],
    send: Option<&SendId>,
) -> Result<()> {
    sent_files::give_to_task(&host.layout, transaction.id(), files).await?;
    transaction.queue_input_with_files(body, files.into(), send.cloned()).await
}

async fn followup(
    host: &Host,
    mut transaction: TaskTransaction,
    id: &SendId,
    words: &str,
    files: &[Attachment],
) -> Result<TaskTransaction> {
    host.policy()?.rules(transaction.record.task.repo.as_ref())?;
    reopen(&mut transaction).await?;
    queue_message(host, &mut transaction, WorkerInputBody::Followup { text: words.into() }, files, Some(id)).await?;
    wake(&mut transaction).await?;
    let task = transaction.id();
    let mut receipt = Receipt::new(id.clone(), SendState::Pending, task);
    if let Some(prompt) = transaction.open_questions().await?.iter().find(|open| open.blocking) {
        let question = prompt.question.id;
        receipt = receipt.noting(format!(
            "Recorded on {task}. Its worker is blocked on question {question}, and gets this once that is answered."
        ));
    }
    transaction
        .emit_with(EventBody::Followup { text: words.into(), files: files.into() }, |event| {
            event.receipt = Some(receipt)
        })
        .await?;
    Ok(transaction)
}

async fn answer(
    host: &Host,
    mut tx: HostTx,
    id: &SendId,
    question: QuestionId,
    reply: &Reply,
    files: &[Attachment],
) -> Result<TaskTransaction> {
    let policy = &host.policy()?;
    let missing = || {
        Refusal::not_found(format!("this machine has no question {question}")).with_command_or_tool(
            "list the open ones",
            "tieline host questions",
            "bridge__host_questions",
        )
    };
    let mut asked = tx.question(question).await?.ok_or_else(missing)?;
    let mut transaction = edit_task(host, tx, &TaskOrRequest::Task(asked.question.task)).await?;
    let current = transaction.open_questions().await?.last().map(|open| open.question.id);
    // The policy as it is now decides, not as it was when the worker asked.
    let rules = policy.rules(transaction.record.task.repo.as_ref());
    asked.question.app_may_approve =
        asked.question.landing.is_none() && rules.is_ok_and(|rules| rules.approvals() == Approvals::App);

    let ReplyVerdict::Accept(answer) = asked.question.judge(reply, current)? else {
        transaction.confirm_send(id.clone(), SendState::Recorded).await?;
        return Ok(transaction);
    };
    asked.question.status =
        QuestionStatus::Answered { send: id.clone(), choice: answer.choice.as_ref().map(|choice| choice.key.clone()) };
    transaction.store.put_question(&asked).await?;
    let words = answer.words();
    let task = transaction.id();
    let receipt = if let Some(agreed) = asked.question.landing.clone() {
        let receipt = Receipt::new(id.clone(), SendState::Recorded, task);
        if answer.allows() {
            landing::queue_order(&mut transaction, policy, agreed.into()).await?;
            receipt
        } else {
            receipt.noting(format!("{task} was not landed."))
        }
    } else {
        if asked.question.kind == QuestionKind::Question {
            transaction.record.user_spoke_at = Some(Timestamp::now());
        }
        match asked.subject.clone() {
            Some(host) if asked.is_for_a_host() && answer.denies() => transaction.record.denied.push(host),
            Some(subject) if asked.is_for_a_host() || answer.allows_for_task() => {
                transaction.record.allowed.push(subject)
            }
            _ => {}
        }
        queue_message(host, &mut transaction, WorkerInputBody::Answer { question, answer }, files, Some(id)).await?;
        wake(&mut transaction).await?;
        Receipt::new(id.clone(), SendState::Pending, task)
    };
    transaction
        .emit_with(EventBody::Answered { text: words, files: files.into() }, |event| {
            event.question = Some(asked.question);
            event.receipt = Some(receipt);
        })
        .await?;
    Ok(transaction)
}

/// Stores a webhook's text for a task. Outside text starts nothing, so a task that has ended only keeps it.
async fn add_context(
    mut transaction: TaskTransaction,
    id: &SendId,
    hook: &Name,
    words: &str,
) -> Result<TaskTransaction> {
    let is_open = transaction.record.task.state.is_open();
    if is_open {
        transaction.queue_input(WorkerInputBody::Note { text: text::as_data(hook, words) }, Some(id.clone())).await?;
        if !transaction.record.task.stopped {
            wake(&mut transaction).await?;
        }
    }
    let receipt =
        Receipt::new(id.clone(), if is_open { SendState::Pending } else { SendState::Recorded }, transaction.id());
    transaction
        .emit_with(EventBody::Context { hook: hook.to_string(), said: words.into() }, |event| {
            event.receipt = Some(receipt)
        })
        .await?;
    Ok(transaction)
}

/// Puts the task back in the queue, unless its worker is still blocked on a prompt.
async fn wake(transaction: &mut TaskTransaction) -> Result<()> {
    transaction.record.task.stopped = false;
    if !transaction.open_questions().await?.iter().any(|open| open.blocking) {
        transaction.transition(TaskTransition::Wake)?;
    }
    Ok(())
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
    transaction.record.pauses = 0;
    transaction.record.task.pause = None;
    transaction.record.task.discarded = None;
    transaction.record.user_spoke_at = Some(Timestamp::now());
    landing::withdraw(transaction, "it was reopened").await?;
    transaction.withdraw_questions(|open| open.question.landing.is_some(), "The task was reopened.").await.map(drop)
}
