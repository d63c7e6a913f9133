//! Budgets: a task that reaches a limit on its time, its cost or the day's cost pauses, and asks its owner for more.

mod counting;

use std::time::Duration;

use anyhow::Result;
use jiff::SignedDuration;
use tieline_core::{Answer, Choice, Cost, EventBody, TaskTransition};
use tieline_store::host::{BudgetKind, PromptSubject, TaskRecord, WorkerInputBody};

use self::counting::DailySpending;
pub(crate) use self::counting::{add_cost, count_reported_total, note_missing_cost};
use super::reminders::StateChange;
use crate::{
    journal::{QuestionDraft, TaskTransaction},
    policy::{Limits, Money},
};

pub(crate) struct SpentBudget {
    pub kind: BudgetKind,
    /// What has been used and what the limit is, worded to follow the task's id.
    pub words: String,
}

/// Returns how much longer the task's agents may work, if there is a limit on that.
pub(crate) fn time_left(record: &TaskRecord, limits: &Limits) -> Option<Duration> {
    let used = record.task.usage.as_ref().map_or(0.0, |usage| usage.seconds) - record.spending.seconds_excused;
    Some(limits.task_time()?.duration().saturating_sub(Duration::try_from_secs_f64(used).unwrap_or_default()))
}

pub(crate) async fn spent_budget(transaction: &mut TaskTransaction, limits: &Limits) -> Result<Option<SpentBudget>> {
    let record = &transaction.record;
    let usage = record.task.usage.clone().unwrap_or_default();
    if let Some(limit) = limits.task_time().filter(|_| time_left(record, limits) == Some(Duration::ZERO)) {
        let worked = SignedDuration::from_secs(usage.seconds.round() as i64);
        let words = format!(
            "has worked for {worked:#}, and a task's limit is {limit}{}",
            since_approval(record.spending.seconds_excused)
        );
        return Ok(Some(SpentBudget { kind: BudgetKind::TaskTime, words }));
    }
    if let Some((limit, cost)) = limits.task_cost().zip(usage.cost)
        && cost.currency == limit.currency
        && cost.amount - record.spending.cost_excused >= limit.amount
    {
        let words = format!(
            "has cost {cost}, and a task's limit is {}{}",
            Money(limit.clone()),
            since_approval(record.spending.cost_excused)
        );
        return Ok(Some(SpentBudget { kind: BudgetKind::TaskCost, words }));
    }
    let Some(limit) = limits.daily_cost() else { return Ok(None) };
    let today = DailySpending::today(&mut transaction.store).await?;
    let spent = Cost { amount: today.spent_in(&limit.currency), currency: limit.currency.clone() };
    Ok((spent.amount - today.excused_in(&limit.currency) >= limit.amount).then(|| SpentBudget {
        kind: BudgetKind::DailyCost,
        words: format!(
            "finds that this machine's tasks have cost {spent} today, and a day's limit is {}{}",
            Money(limit.clone()),
            since_approval(today.excused_in(&limit.currency))
        ),
    }))
}

fn since_approval(excused: f64) -> &'static str {
    if excused > 0.0 { " more than when you last allowed it" } else { "" }
}

/// Asks the owner for more if a budget is spent, and takes the question back once none is. Returns whether the task has
/// to wait.
pub(crate) async fn ask_if_spent(transaction: &mut TaskTransaction, limits: &Limits) -> Result<bool> {
    let spent = spent_budget(transaction, limits).await?;
    let kind = spent.as_ref().map(|spent| spent.kind);
    let is_outdated = |asked: BudgetKind| Some(asked) != kind;
    if transaction
        .withdraw_questions(|open| open.budget().is_some_and(is_outdated), "There is room in that budget again.")
        .await?
        > 0
    {
        transaction.transition(TaskTransition::Wake)?;
    }
    let Some(SpentBudget { kind, words }) = spent else { return Ok(false) };
    if transaction.open_questions().await?.iter().any(|open| open.budget().is_some()) {
        return transaction.transition(TaskTransition::Wait).map(|()| true);
    }
    let effect = match kind {
        BudgetKind::DailyCost => {
            "Allowing lets all tasks spend that much again today. Unanswered, it goes on after midnight"
        }
        BudgetKind::TaskTime | BudgetKind::TaskCost => "Allowing gives it that much again",
    };
    let text =
        format!("{} {words}, so it has paused.\n{effect}. Denying stops it, and keeps its work.", transaction.id());
    let subject = Some(PromptSubject::Budget(kind));
    transaction
        .ask(QuestionDraft { options: Choice::for_a_budget(), subject, ..QuestionDraft::permission(text) })
        .await?;
    Ok(true)
}

/// Acts on the answer to a budget's question. The worker hears only of words that came with it.
pub(crate) async fn take_answer(transaction: &mut TaskTransaction, kind: BudgetKind, answer: &Answer) -> Result<()> {
    if let Some(text) = &answer.text {
        transaction.queue_input(WorkerInputBody::Followup { text: text.clone() }, None).await?;
    }
    transaction.store.put_document(&StateChange { task: transaction.id() }).await?;
    transaction.record.task.stopped = !answer.allows();
    if !answer.allows() {
        let words = "is stopped at its budget, and keeps its work and its conversation. A follow-up asks again.";
        return transaction.emit(EventBody::progress(words)).await;
    }
    let usage = transaction.record.task.usage.clone().unwrap_or_default();
    match kind {
        BudgetKind::TaskTime => transaction.record.spending.seconds_excused = usage.seconds,
        BudgetKind::TaskCost => transaction.record.spending.cost_excused = usage.cost.map_or(0.0, |cost| cost.amount),
        BudgetKind::DailyCost => DailySpending::excuse(&mut transaction.store).await?,
    }
    transaction.transition(TaskTransition::Wake)
}
