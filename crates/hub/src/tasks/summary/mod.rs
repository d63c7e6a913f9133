//! `bridge__host_summary`: what is ready and with what proof, what needs the owner, what failed, and what it all cost.

mod entry;
mod words;

use std::collections::HashSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tieline_core::{Cost, Name, Refusal, Scope, Task, Usage, limits};
use tieline_store::hub::{Mirrored, REVIEW, TaskSearch};

pub(crate) use self::entry::{SummaryEntry, SummaryGroup, standing_of};
use super::receipts::parse_since;
use crate::{
    operation::{Call, Effect, Operation, ToolDeclaration},
    results::json_size,
};

/// How many tasks of each kind are read: those that changed, those in each open state, and those that need the owner.
const TASKS_READ: i64 = 200;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetSummary {
    /// How far back: a span ("12h") or an ISO time. 24 hours by default, 7 days at most. What still waits is listed however old.
    pub since: Option<String>,
    /// Only this machine's tasks.
    pub machine: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// Waiting for an answer or a decision.
    pub needs_you: Vec<SummaryEntry>,
    /// Completed, and waiting to be reviewed and landed. A chain is in its order.
    pub ready: Vec<SummaryEntry>,
    pub failed: Vec<SummaryEntry>,
    pub under_way: Vec<SummaryEntry>,
    /// Landed, in a pull request, completed with no change, cancelled or discarded.
    pub done: Vec<SummaryEntry>,
    /// Whether tasks were left out for lack of room. bridge__host_status lists them all.
    pub cut: bool,
    pub spending: Spending,
}

/// What agents have used since the summary's time.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Spending {
    /// How many tasks were worked on.
    pub tasks: usize,
    pub seconds: f64,
    /// What agents reported, with one amount for each currency.
    pub cost: Vec<Cost>,
    /// The agents that reported no cost, so that `cost` lacks theirs.
    pub unpriced: Vec<Name>,
    /// Whether only the 200 tasks that changed last are counted.
    pub is_partial: bool,
}

impl Operation for GetSummary {
    const NAME: &str = "host_summary";
    const SCOPE: Scope = Scope::App;
    const EFFECT: Effect = Effect::Reads;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "Sum up what happened",
        "For a user who comes back, as in the morning: what is ready and with what proof, what needs them, what failed \
         and why, and what it cost.",
    ));
    type Output = Summary;

    async fn run(self, call: &Call) -> Result<Summary, Refusal> {
        // A bare number would be minutes, where most people mean hours.
        let is_bare_number = self.since.as_ref().is_some_and(|text| text.trim().parse::<f64>().is_ok());
        let since = parse_since(&json!(self.since), Timestamp::now()).filter(|_| !is_bare_number).ok_or_else(|| {
            Refusal::invalid("`since` is not a time").with_advice("give a span such as 12h, or an ISO time")
        })?;
        let machine = self.machine.as_ref();
        call.check_machine(machine).await?;
        let (store, account) = (&call.hub.store, call.caller.account);
        let mut tasks = store.tasks_active_since(account, since, machine, TASKS_READ).await?;
        let spending = Spending::of(call, &tasks, since).await?;
        let mut cut = spending.is_partial;
        let search = TaskSearch { stages: &["queued", "running", "waiting", "checking", REVIEW], machine, words: "" };
        let pending = store.search_tasks(account, &search, i64::MAX, TASKS_READ).await?;
        cut |= pending.len() as i64 == TASKS_READ;
        tasks.extend(pending);
        let inbox = store.inbox(account, TASKS_READ).await?;
        let ids: Vec<_> = inbox.iter().filter(|entry| !entry.is_for_review).map(|entry| entry.task).collect();
        let is_in_inbox =
            |row: &Mirrored<Task>| inbox.iter().any(|entry| entry.machine == row.machine && entry.task == row.value.id);
        tasks.extend(store.tasks_by_ids(account, &ids).await?.into_iter().filter(is_in_inbox));
        let machines = store.machines(account).await?;
        let mut seen = HashSet::new();
        tasks.retain(|row| {
            machine.is_none_or(|name| row.machine == *name)
                && machines.iter().any(|known| known.name == row.machine)
                && seen.insert(row.seq)
        });
        tasks.sort_by_key(|row| row.seq);

        let mut entries = SummaryEntry::of_tasks(call, &tasks).await?;
        entries.sort_by_key(|(group, _)| *group);
        let mut summary = Summary {
            since,
            needs_you: vec![],
            ready: vec![],
            failed: vec![],
            under_way: vec![],
            done: vec![],
            cut,
            spending,
        };
        let mut room = limits::RESULT_BYTES - 2000;
        for (group, entry) in entries {
            let Some(rest) = room.checked_sub(json_size(&entry) + 1) else {
                summary.cut = true;
                break;
            };
            room = rest;
            match group {
                SummaryGroup::NeedsYou => summary.needs_you.push(entry),
                SummaryGroup::Failed => summary.failed.push(entry),
                SummaryGroup::Ready => summary.ready.push(entry),
                SummaryGroup::UnderWay => summary.under_way.push(entry),
                SummaryGroup::Done => summary.done.push(entry),
            }
        }
        Ok(summary)
    }
}

impl Spending {
    /// Returns the tasks that have changed in the last day, and what they have used in it.
    pub(crate) async fn of_last_day(call: &Call) -> Result<(Vec<Mirrored<Task>>, Self), Refusal> {
        let since = Timestamp::now() - jiff::SignedDuration::from_hours(24);
        let tasks = call.hub.store.tasks_active_since(call.caller.account, since, None, TASKS_READ).await?;
        let spending = Self::of(call, &tasks, since).await?;
        Ok((tasks, spending))
    }

    async fn of(call: &Call, tasks: &[Mirrored<Task>], since: Timestamp) -> Result<Self, Refusal> {
        let mut spending = Self { is_partial: tasks.len() as i64 == TASKS_READ, ..Self::default() };
        for row in tasks {
            let Some(usage) = &row.value.usage else { continue };
            let mut earlier = Usage::default();
            if row.value.created < since {
                let task = call.hub.store.task_before(call.caller.account, row, since).await?;
                earlier = task.and_then(|task| task.usage).unwrap_or_default();
            }
            spending.add(usage, &earlier);
        }
        Ok(spending)
    }

    fn add(&mut self, usage: &Usage, earlier: &Usage) {
        if usage.seconds <= earlier.seconds {
            return;
        }
        self.tasks += 1;
        self.seconds = ((self.seconds + usage.seconds - earlier.seconds) * 1000.0).round() / 1000.0;
        for agent in &usage.unpriced {
            self.unpriced.extend((!self.unpriced.contains(agent) && self.unpriced.len() < 10).then(|| agent.clone()));
        }
        let Some(Cost { amount, currency }) = &usage.cost else { return };
        let amount = amount - earlier.cost.as_ref().map_or(0.0, |cost| cost.amount);
        let has_room = self.cost.len() < 5;
        match self.cost.iter_mut().find(|total| total.currency == *currency) {
            Some(total) => total.amount = ((total.amount + amount) * 1e9).round() / 1e9,
            None => self.cost.extend(has_room.then(|| Cost { amount, currency: currency.clone() })),
        }
    }
}
