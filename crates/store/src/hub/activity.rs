//! Which tasks something has happened to since a time, and how they stood before it.

use jiff::Timestamp;
use tieline_core::{AccountId, Event, Name, Task};

use super::{HubStore, Mirrored, mirror::read_all};
use crate::Result;

impl HubStore {
    /// Lists the tasks that have changed since `since`, the latest change first.
    pub async fn tasks_active_since(
        &self,
        account: AccountId,
        since: Timestamp,
        machine: Option<&Name>,
        limit: i64,
    ) -> Result<Vec<Mirrored<Task>>> {
        let query = sqlx::query(
            "SELECT seq, machine, doc FROM tasks WHERE account = $1 AND updated_at >= $2 AND machine = COALESCE($3, machine)
             ORDER BY updated_at DESC LIMIT $4",
        );
        let query = query.bind(account.0).bind(since.as_millisecond()).bind(machine.map(Name::as_str)).bind(limit);
        read_all(query.fetch_all(&self.db.readers).await?)
    }

    /// Returns a task as its last event before `time` had it.
    pub async fn task_before(
        &self,
        account: AccountId,
        task: &Mirrored<Task>,
        time: Timestamp,
    ) -> Result<Option<Task>> {
        let query = sqlx::query(
            "SELECT seq, machine, doc FROM events WHERE account = $1 AND task = $2 AND machine = $3 AND received_at + 0 < $4
             ORDER BY seq DESC LIMIT 1",
        );
        let query = query.bind(account.0).bind(task.value.id.0).bind(task.machine.as_str()).bind(time.as_millisecond());
        Ok(read_all::<Event>(query.fetch_all(&self.db.readers).await?)?.pop().and_then(|row| row.value.task))
    }
}
