//! Adds up what agents say that they have cost, for each task and for the day.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::{ZonedDateTime, civil::Date};
use serde::{Deserialize, Serialize};
use tieline_core::{Cost, EventBody, Name, text};
use tieline_store::host::{HostTx, StoredDocument};

use crate::{journal::TaskTransaction, policy::Limits};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct DailySpending {
    day: Date,
    /// The amount in each currency.
    spent: BTreeMap<String, f64>,
    /// What had been spent when the owner last allowed more.
    excused: BTreeMap<String, f64>,
}

impl StoredDocument for DailySpending {
    const COLLECTION: &str = "daily_spending";
}

impl DailySpending {
    pub async fn today(store: &mut HostTx) -> Result<Self> {
        let day = ZonedDateTime::now().date();
        Ok(store
            .document::<Self>("")
            .await?
            .filter(|stored| stored.day == day)
            .unwrap_or(Self { day, ..Self::default() }))
    }

    pub async fn excuse(store: &mut HostTx) -> Result<()> {
        let today = Self::today(store).await?;
        Ok(store.put_document(&Self { excused: today.spent.clone(), ..today }).await?)
    }

    pub fn spent_in(&self, currency: &str) -> f64 {
        self.spent.get(currency).copied().unwrap_or(0.0)
    }

    pub fn excused_in(&self, currency: &str) -> f64 {
        self.excused.get(currency).copied().unwrap_or(0.0)
    }
}

/// Counts the running total that a worker reports for its conversation. A total that falls has started over.
pub(crate) async fn count_reported_total(transaction: &mut TaskTransaction, worker: &Name, total: Cost) -> Result<()> {
    if !total.amount.is_finite() || total.amount < 0.0 {
        return Ok(());
    }
    let record = &mut *transaction.record;
    let whole = record.task.usage.as_ref().and_then(|usage| usage.cost.as_ref()).map(|cost| cost.amount);
    let earlier =
        record.spending.reported_cost.replace(total.amount).or(whole).filter(|earlier| *earlier <= total.amount);
    add_cost(transaction, worker, Cost { amount: total.amount - earlier.unwrap_or(0.0), ..total }).await
}

pub(crate) async fn add_cost(
    transaction: &mut TaskTransaction,
    agent: &Name,
    Cost { amount, currency }: Cost,
) -> Result<()> {
    let currency = text::title(&currency).to_uppercase();
    let usage = transaction.record.task.usage.get_or_insert_default();
    let cost = usage.cost.get_or_insert(Cost { amount: 0.0, currency: currency.clone() });
    if cost.currency == currency {
        cost.amount = ((cost.amount + amount) * 1e9).round() / 1e9;
        usage.unpriced.retain(|other| other != agent);
    }
    if amount > 0.0 {
        let mut today = DailySpending::today(&mut transaction.store).await?;
        *today.spent.entry(currency).or_default() += amount;
        transaction.store.put_document(&today).await?;
    }
    Ok(())
}

/// Notes that an agent has ended its work without a cost that a limit can count. `currency` is what it reported in.
pub(crate) async fn note_missing_cost(
    transaction: &mut TaskTransaction,
    limits: &Limits,
    agent: &Name,
    currency: Option<&str>,
) -> Result<()> {
    let is_counted_by = |cost: &Cost| currency.is_some_and(|currency| currency.eq_ignore_ascii_case(&cost.currency));
    let missed_limit = limits.task_cost().into_iter().chain(limits.daily_cost()).find(|limit| !is_counted_by(limit));
    let usage = transaction.record.task.usage.get_or_insert_default();
    let is_in_total = usage.cost.as_ref().is_some_and(is_counted_by);
    if (is_in_total && missed_limit.is_none()) || usage.unpriced.contains(agent) {
        return Ok(());
    }
    usage.unpriced.push(agent.clone());
    let Some(Cost { currency, .. }) = missed_limit else { return Ok(()) };
    let words = format!(
        "is not held to its limit on cost, since {agent} reports no cost in {currency}. `tieline agent limits --task-time` holds for every agent"
    );
    transaction.emit(EventBody::notice(words)).await
}
