//! The machines that have ever linked.

use jiff::Timestamp;
use sqlx::{Row, any::AnyRow};
use tieline_core::{AccountId, Name, link::MachineProfile};

use super::HubStore;
use crate::{
    Result,
    db::{Columns, to_json},
};

#[derive(Clone, Debug)]
pub struct Machine {
    pub name: Name,
    /// The id of the last event mirrored from its host store.
    pub last_event: i64,
    pub last_event_at: Option<Timestamp>,
    pub seen: Timestamp,
    pub profile: MachineProfile,
}

fn read(row: &AnyRow) -> Result<Machine> {
    Ok(Machine {
        name: row.parsed("name")?,
        last_event: row.try_get("last_event")?,
        last_event_at: row.try_get::<Option<String>, _>("last_event_at")?.and_then(|time| time.parse().ok()),
        seen: row.time("seen_at")?,
        profile: row.json("profile")?,
    })
}

impl HubStore {
    /// The machines whose credential is live.
    pub async fn machines(&self, account: AccountId) -> Result<Vec<Machine>> {
        let query = sqlx::query(
            "SELECT m.* FROM machines m
             JOIN credentials c ON c.account = m.account AND c.name = m.name AND c.revoked_at IS NULL
             WHERE m.account = $1 AND c.scope = 'machine' ORDER BY m.name",
        );
        query.bind(account.0).fetch_all(&self.db.readers).await?.iter().map(read).collect()
    }

    /// Records that a machine was heard from, adding it if it is new.
    pub async fn see_machine(
        &self,
        account: AccountId,
        name: &Name,
        profile: &MachineProfile,
        now: Timestamp,
    ) -> Result<Machine> {
        let mut tx = self.db.begin().await?;
        let query = sqlx::query(
            "INSERT INTO machines (account, name, last_event, seen_at, profile) VALUES ($1, $2, 0, $3, $4)
             ON CONFLICT (account, name) DO UPDATE SET seen_at = $3, profile = $4 RETURNING *",
        );
        let query = query.bind(account.0).bind(name.as_str()).bind(now.as_millisecond()).bind(to_json(profile));
        let machine = read(&query.fetch_one(tx.sql()).await?)?;
        tx.commit().await?;
        Ok(machine)
    }

    pub async fn heard_from(&self, account: AccountId, name: &Name, at: Timestamp) -> Result<()> {
        let query = sqlx::query("UPDATE machines SET seen_at = $3 WHERE account = $1 AND name = $2 AND seen_at < $3");
        query.bind(account.0).bind(name.as_str()).bind(at.as_millisecond()).execute(&self.db.writers).await?;
        Ok(())
    }

    /// The highest task number seen from a machine, or 0.
    pub async fn last_task(&self, account: AccountId, machine: &Name) -> Result<i64> {
        let query =
            sqlx::query_scalar("SELECT id FROM tasks WHERE account = $1 AND machine = $2 ORDER BY id DESC LIMIT 1");
        Ok(query.bind(account.0).bind(machine.as_str()).fetch_optional(&self.db.readers).await?.unwrap_or(0))
    }
}
