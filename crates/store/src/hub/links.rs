//! Which replica each machine is linked to. Only a shared database has this.

use sqlx::Row;
use tieline_core::{AccountId, Name};

use super::{Credential, HubStore, ReplicaId, events_topic, outbox_topic};
use crate::{Result, db::Columns};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LinkId {
    pub replica: ReplicaId,
    /// When the link was dialled, in microseconds since 1970.
    pub dialled: i64,
}

pub struct LinkHolder {
    pub machine: Name,
    pub id: LinkId,
    pub trouble: Option<String>,
}

/// Whether a link may go on.
#[derive(Debug, PartialEq)]
pub enum LinkValidity {
    Good,
    /// A later link has replaced this link.
    Replaced,
    Ending(String),
    /// The machine's token is no longer good, or the link's row is gone. Dialling again shows which.
    Lapsed,
}

impl HubStore {
    /// Records a machine's link. Returns false when a link that was dialled later is there, on a replica that is alive.
    pub async fn open_link(&self, account: AccountId, machine: &Name, id: LinkId) -> Result<bool> {
        let query = sqlx::query(
            "INSERT INTO links (account, machine, replica, dialled_at) VALUES ($1, $2, $3, $4) ON CONFLICT (account, machine)
             DO UPDATE SET replica = $3, dialled_at = $4, trouble = NULL, ending = NULL
             WHERE links.dialled_at < $4 OR pg_try_advisory_xact_lock_shared(links.replica)",
        );
        let query = query.bind(account.0).bind(machine.as_str()).bind(id.replica.0).bind(id.dialled);
        let is_open = query.execute(&self.db.readers).await?.rows_affected() == 1;
        self.db.wakers.wake(outbox_topic(account, machine));
        Ok(is_open)
    }

    pub async fn close_link(&self, account: AccountId, machine: &Name, id: LinkId) -> Result<()> {
        let query =
            sqlx::query("DELETE FROM links WHERE account = $1 AND machine = $2 AND replica = $3 AND dialled_at = $4");
        let query = query.bind(account.0).bind(machine.as_str()).bind(id.replica.0).bind(id.dialled);
        query.execute(&self.db.readers).await?;
        self.db.wakers.wake(events_topic(account));
        Ok(())
    }

    pub async fn set_trouble(
        &self,
        account: AccountId,
        machine: &Name,
        id: LinkId,
        trouble: Option<&str>,
    ) -> Result<()> {
        let query = sqlx::query(
            "UPDATE links SET trouble = NULLIF($5, '') WHERE account = $1 AND machine = $2 AND replica = $3 AND dialled_at = $4
             AND COALESCE(trouble, '') <> $5",
        );
        let query = query.bind(account.0).bind(machine.as_str()).bind(id.replica.0).bind(id.dialled);
        Ok(query.bind(trouble.unwrap_or_default().replace('\0', " ")).execute(&self.db.readers).await.map(drop)?)
    }

    /// Tells a machine's link to end, wherever it is.
    pub async fn end_link(&self, account: AccountId, machine: &Name, reason: &str) -> Result<()> {
        let query = sqlx::query("UPDATE links SET ending = $3 WHERE account = $1 AND machine = $2");
        query.bind(account.0).bind(machine.as_str()).bind(reason).execute(&self.db.readers).await?;
        self.db.wakers.wake(outbox_topic(account, machine));
        Ok(())
    }

    pub async fn link_validity(&self, machine: &Credential, id: LinkId) -> Result<LinkValidity> {
        let query = sqlx::query_as::<_, (i64, i64, Option<String>, i64)>(
            "SELECT replica, dialled_at, ending, (SELECT COUNT(*) FROM credentials JOIN accounts ON accounts.id = credentials.account
               WHERE hash = $3 AND revoked_at IS NULL AND is_disabled = 0)
             FROM links WHERE account = $1 AND machine = $2",
        );
        let query = query.bind(machine.account.0).bind(machine.name.as_str()).bind(&machine.hash);
        Ok(match query.fetch_optional(&self.db.readers).await? {
            Some((replica, dialled, ..)) if (replica, dialled) != (id.replica.0, id.dialled) => LinkValidity::Replaced,
            Some((_, _, Some(reason), _)) => LinkValidity::Ending(reason),
            Some((.., 1)) => LinkValidity::Good,
            _ => LinkValidity::Lapsed,
        })
    }

    /// The account's links, or one machine's, that are open to replicas other than this.
    pub async fn links_elsewhere(
        &self,
        here: ReplicaId,
        account: AccountId,
        machine: Option<&Name>,
    ) -> Result<Vec<LinkHolder>> {
        if !self.is_shared() {
            return Ok(Vec::new());
        }
        let query = sqlx::query(
            "SELECT machine, replica, dialled_at, trouble FROM links WHERE account = $1 AND $2 IN (machine, '')
             AND replica <> $3 AND ending IS NULL AND NOT pg_try_advisory_xact_lock_shared(replica)",
        );
        let query = query.bind(account.0).bind(machine.map_or("", Name::as_str)).bind(here.0);
        let read = |row: &sqlx::any::AnyRow| {
            let id = LinkId { replica: ReplicaId(row.try_get("replica")?), dialled: row.try_get("dialled_at")? };
            Ok(LinkHolder { machine: row.parsed("machine")?, id, trouble: row.try_get("trouble")? })
        };
        query.fetch_all(&self.db.readers).await?.iter().map(read).collect()
    }
}
