//! `bridge__host_updates`: returns the events after a cursor, and waits if there are none yet.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tieline_core::{Event, EventKind, Name, Reader, Refusal, Scope, TaskOrRequest, text::quote};
use tieline_store::hub::{EventFilter, Mirrored};
use tokio::time::Instant;

use super::{
    attachment,
    race::{RaceAttempt, race_attempts},
    views::{Update, current_update},
};
use crate::{
    operation::{Call, Callers, Effect, Operation, ToolDeclaration, list_or_commas, wait_duration},
    results::{self, Cursor, PAGE_ROWS, Render},
};

/// How far back a credential's very first call looks.
const FIRST_CALL_WINDOW: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetUpdates {
    /// The `cursor` of the last result. Without it you get what is new since your last call; "0" is the very start.
    pub cursor: Option<Cursor>,
    /// Seconds to wait if there is nothing new, up to 50. The call returns the moment there is. 20 is a good choice.
    pub wait: Option<f64>,
    /// Only these kinds. The default is question, completed, failed, cancelled, progress and notice. "all" adds every
    /// step and message of the work.
    #[serde(default, deserialize_with = "list_or_commas")]
    pub kinds: Vec<String>,
    /// Only this task's updates.
    pub task: Option<TaskOrRequest>,
    /// Only this machine's. With `task`, needed when two machines share its id.
    pub machine: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UpdateList {
    /// Oldest first.
    pub updates: Vec<Update>,
    /// Pass this to the next call.
    pub cursor: Cursor,
    /// Whether more are ready now.
    pub more: bool,
}

impl Operation for GetUpdates {
    const NAME: &str = "host_updates";
    const SCOPE: Scope = Scope::App;
    const CALLERS: Callers = Callers::WithScopeOrConfined;
    const EFFECT: Effect = Effect::Reads;
    const TOOL: Option<ToolDeclaration> = Some(ToolDeclaration::new::<Self>(
        "Hear back from tasks",
        "Returns what is new: workers' questions, and tasks that completed or failed. Call it with `wait` after a \
         request or an answer, and again with the `cursor` it returns; each update comes once. A completion has the \
         changed files, the result of the owner's check, which tieline ran itself, and any pictures. If no check ran, \
         tell the user that it is unchecked.",
    ));
    type Output = UpdateList;

    async fn run(self, call: &Call) -> Result<UpdateList, Refusal> {
        let store = &call.hub.store;
        let account = call.caller.account;
        let deadline = Instant::now() + wait_duration(self.wait)?;
        let kinds = parse_kinds(&self.kinds)?;
        let task = match self.task {
            Some(target) => Some(call.task_of(target, self.machine.as_ref()).await?),
            None => None,
        };
        let machine = self.machine.as_ref().filter(|_| task.is_none());
        call.check_machine(machine).await?;
        let filter =
            EventFilter { kinds: &kinds, machine, task: task.as_ref().map(|task| (&task.machine, task.value.id)) };
        // Each way of narrowing has its own bookmark, so reading one never skips what another has yet to show.
        let feed = machine.map_or_else(|| json!([kinds, filter.task]), |machine| json!([kinds, machine])).to_string();

        let start = match self.cursor {
            Some(cursor) => cursor.0,
            None => match store.bookmark(&call.caller, &feed).await? {
                Some(seq) => seq,
                None => store.cursor_at(account, Timestamp::now() - FIRST_CALL_WINDOW).await?,
            },
        };
        let list = wait_for_updates(call, &filter, start, deadline).await?;

        if !list.updates.is_empty() && !call.cancelled.is_cancelled() {
            let store = store.clone();
            let caller = call.caller.clone();
            let seq = list.cursor.0;
            let advance = async move { store.advance_bookmark(&caller, &feed, seq).await };
            match self.cursor {
                // With a full disk the news still gets out, and comes again next time.
                None => drop(advance.await),
                // A caller that keeps its own cursor does not wait for its bookmark to reach the disk.
                Some(_) if task.is_none() => drop(tokio::spawn(advance)),
                Some(_) => {}
            }
        }
        Ok(list)
    }
}

async fn wait_for_updates(
    call: &Call,
    filter: &EventFilter<'_>,
    mut after: i64,
    deadline: Instant,
) -> Result<UpdateList, Refusal> {
    let store = &call.hub.store;
    let account = call.caller.account;
    let mut changes = store.watch_events(account);
    loop {
        // The head is read first: whatever commits after it is either in the rows or past the cursor.
        let head = store.head(account).await?;
        if after > head {
            return Err(Refusal::invalid(format!("the cursor {after} is not from this hub"))
                .with_advice("call again without one"));
        }
        let mut rows = Vec::new();
        if after < head {
            rows = call.read_visible(after, |after| store.events_after(account, filter, after, PAGE_ROWS + 1)).await?;
        }
        after = rows.last().map_or(head, |row| row.seq.max(head));
        if !rows.is_empty() || !call.wait_until(deadline, changes.changed()).await? {
            let mut updates = Vec::new();
            for row in rows {
                updates.push((row.seq, update_with_race(call, row, 8000).await?));
            }
            let page = results::fill_page(updates, PAGE_ROWS, 0);
            return Ok(UpdateList {
                updates: page.items,
                cursor: page.next.unwrap_or(Cursor(after)),
                more: page.next.is_some(),
            });
        }
    }
}

/// Makes an update of an event. The last ending of a race also gets the comparison of its attempts.
pub(super) async fn update_with_race(call: &Call, row: Mirrored<Event>, budget: usize) -> Result<Update, Refusal> {
    let is_ending = EventKind::ENDINGS.contains(&row.value.kind());
    let Some(task) = row.value.task.as_ref().filter(|task| is_ending && !task.race.is_empty()) else {
        return current_update(call, row, budget).await;
    };
    let attempts = race_attempts(call, &row.machine, task).await?;
    let seq = row.seq;
    let is_later = |attempt: &&RaceAttempt| attempt.task != task.id && (attempt.state.is_open() || attempt.ended > seq);
    let racing: Vec<_> = attempts.iter().filter(is_later).map(|attempt| attempt.task).collect();
    let attempts = if racing.is_empty() { attempts } else { Vec::new() };
    Ok(Update { attempts, racing, ..current_update(call, row, 2000).await? })
}

/// Returns the named kinds, in one fixed order.
fn parse_kinds(names: &[String]) -> Result<Vec<EventKind>, Refusal> {
    let mut named = Vec::new();
    for name in names {
        match name.parse() {
            Ok(kind) if EventKind::shown().any(|shown| shown == kind) => named.push(kind),
            _ if name.eq_ignore_ascii_case("all") => named.extend(EventKind::shown()),
            _ => {
                let known = EventKind::shown().map(|kind| kind.to_string()).collect::<Vec<_>>().join(", ");
                return Err(Refusal::invalid(format!("{} is not a kind of update", quote(name)))
                    .with_advice(format!("use all, or any of: {known}")));
            }
        }
    }
    let wanted = if named.is_empty() { &EventKind::NEWS[..] } else { &named };
    Ok(EventKind::shown().filter(|kind| wanted.contains(kind)).collect())
}

impl Render for UpdateList {
    fn render(&self, reader: Reader) -> String {
        let cursor = self.cursor;
        // For a person the last line is the cursor and nothing else, so that a script can keep it.
        let last = match (reader, self.updates.is_empty(), self.more) {
            (Reader::Person, ..) => cursor.to_string(),
            (_, true, _) => format!("Nothing new. Next cursor: \"{cursor}\"."),
            (_, _, true) => format!("There are more: call again with cursor \"{cursor}\"."),
            _ => format!("Next cursor: \"{cursor}\"."),
        };
        results::join_with_warning(self, reader, self.updates.iter().map(|update| update.render(reader)).chain([last]))
    }

    fn has_outside_content(&self) -> bool {
        self.updates.iter().any(Update::has_outside_content)
    }

    fn pictures(&self) -> Vec<String> {
        attachment::unasked(self.updates.iter().flat_map(Update::attachments))
    }
}
