//! Counts what a turn costs, and ends the turn when a budget is spent.

use std::time::Duration;

use anyhow::Result;
use tieline_core::{Cost, Name};
use tieline_store::host::BudgetKind;
use tokio::time::Instant;

use super::steering::Steering;
use crate::{agents::Worker, journal::TaskTransaction, policy::Limits, tasks::budgets};

/// Some agents report their cost only as a turn ends. Work that is done goes to its check, which costs nothing.
const TIME_TO_FINISH: Duration = Duration::from_secs(3);
/// An agent that is told to stop reports its last cost, so it gets this long to do that.
const TIME_TO_STOP: Duration = Duration::from_secs(5);

pub(super) struct TurnBudget<'a> {
    limits: &'a Limits,
    worker: Name,
    /// The currency of the cost that the worker has reported in this turn.
    currency: Option<String>,
    /// When to cut the turn off, or to stop waiting for the agent after that.
    pub deadline: Option<Instant>,
    pub has_cut_off: bool,
    is_cost_spent: bool,
}

impl<'a> TurnBudget<'a> {
    pub fn new(limits: &'a Limits, worker: Name) -> Self {
        Self { limits, worker, currency: None, deadline: None, has_cut_off: false, is_cost_spent: false }
    }

    pub async fn count(&mut self, transaction: &mut TaskTransaction, total: Cost) -> Result<()> {
        self.currency = Some(total.currency.clone());
        budgets::count_reported_total(transaction, &self.worker, total).await
    }

    pub async fn note_missing_cost(&self, transaction: &mut TaskTransaction) -> Result<()> {
        budgets::note_missing_cost(transaction, self.limits, &self.worker, self.currency.as_deref()).await
    }

    /// Sets the deadline by what the task has used so far.
    pub async fn follow(&mut self, transaction: &mut TaskTransaction) -> Result<()> {
        if self.has_cut_off || self.is_cost_spent {
            return Ok(());
        }
        let spent = budgets::spent_budget(transaction, self.limits).await?;
        self.is_cost_spent = spent.is_some_and(|spent| spent.kind != BudgetKind::TaskTime);
        let left = if self.is_cost_spent {
            Some(TIME_TO_FINISH)
        } else {
            budgets::time_left(&transaction.record, self.limits)
        };
        self.deadline = left.and_then(|left| Instant::now().checked_add(left));
        Ok(())
    }

    /// Tells the agent to stop. Returns false if it has been told before, and so is not to be waited for.
    pub fn cut_off(&mut self, steering: &mut Steering, worker: &Worker) -> bool {
        steering.cancel_turn(worker);
        self.deadline = Some(Instant::now() + TIME_TO_STOP);
        !std::mem::replace(&mut self.has_cut_off, true)
    }
}
