//! Stores what a worker is to be told: a request, a follow-up, an answer, or the text of a webhook.

use anyhow::Result;
use jiff::Timestamp;
use tieline_core::{
    Attachment, EventBody, Name, PermissionMode, QuestionId, QuestionKind, QuestionStatus, Receipt, Refusal, Reply,
    ReplyVerdict, SendId, SendState, TaskId, TaskOrRequest, TaskTransition, WorkerChoices, text,
};
use tieline_store::host::{Counter, HostTx, TaskRecord, WorkerInputBody};

use super::{edit_task, prepare, reopen};
use crate::{
    host::Host,
    journal::TaskTransaction,
    policy::Approvals,
    sent_files,
    tasks::{budgets, chains, landing},
};

/// Makes a task like `template` for each attempt.
pub(super) async fn create_tasks(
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
    chains::register_followers(&mut tx, &template.task.builds_on, &ids).await?;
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
        chains::follow_earlier_tasks(&mut transaction).await?;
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

pub(super) async fn followup(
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
    } else if transaction.record.task.mode == Some(PermissionMode::Plan) {
        receipt = receipt.noting(format!(
            "Recorded on {task}, which is in plan mode and changes nothing. To have the work done, send a follow-up with \
             the mode edit (--mode edit)."
        ));
    }
    transaction
        .emit_with(EventBody::Followup { text: words.into(), files: files.into() }, |event| {
            event.receipt = Some(receipt)
        })
        .await?;
    Ok(transaction)
}

pub(super) async fn answer(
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
    asked.question.app_may_approve = asked.question.landing.is_none()
        && asked.budget().is_none()
        && rules.is_ok_and(|rules| rules.approvals() == Approvals::App);

    let ReplyVerdict::Accept(answer) = asked.question.judge(reply, current)? else {
        transaction.confirm_send(id.clone(), SendState::Recorded).await?;
        return Ok(transaction);
    };
    asked.question.status = QuestionStatus::Answered { send: id.clone(), choice: answer.keys() };
    transaction.store.put_question(&asked).await?;
    let words = answer.words();
    let task = transaction.id();
    let receipt = if let Some(agreed) = asked.question.landing.clone() {
        let receipt = Receipt::new(id.clone(), SendState::Recorded, task);
        if answer.allows() {
            landing::queue_orders(&mut transaction, policy, agreed.into()).await?;
            receipt
        } else {
            receipt.noting(format!("{task} was not landed."))
        }
    } else if let Some(budget) = asked.budget() {
        budgets::take_answer(&mut transaction, budget, &answer).await?;
        let effect = if answer.allows() { "goes on" } else { "is stopped, and keeps its work" };
        Receipt::new(id.clone(), SendState::Recorded, task).noting(format!("{task} {effect}."))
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
pub(super) async fn add_context(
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
