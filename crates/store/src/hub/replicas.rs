//! The replicas that share a PostgreSQL database, and the rate limits that they share.
//!
//! A replica is alive while it holds an advisory lock. The server lets go of that the moment the process dies, and when
//! the replica has been silent for [`SET_IDLE_TIMEOUT`], so no clocks are compared.

use std::{num::NonZeroU32, time::Duration};

use sqlx::{Connection, Executor, PgConnection};

use super::HubStore;
use crate::{Result, Waiter};

const TOPIC: &str = "replicas";
const SET_IDLE_TIMEOUT: &str = "SET idle_session_timeout = '10s'";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReplicaId(pub i64);

impl ReplicaId {
    pub fn random() -> Self {
        Self(rand::random_range(1..i64::MAX))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Replica {
    pub id: ReplicaId,
    /// Where the other replicas reach this replica.
    pub address: String,
}

/// A replica's sign of life. It has to [`beat`](Self::beat) every [`Self::BEAT`].
pub struct ReplicaLease {
    id: ReplicaId,
    connection: PgConnection,
    store: HubStore,
}

impl ReplicaLease {
    pub const BEAT: Duration = Duration::from_secs(2);

    /// Returns the living replicas, this one included.
    pub async fn beat(&mut self) -> Result<Vec<Replica>> {
        // A session can always take the lock that it holds, so it leaves itself out.
        let query = sqlx::query_as(
            "WITH dead AS (DELETE FROM replicas WHERE id <> $1 AND pg_try_advisory_xact_lock_shared(id) RETURNING id)
             SELECT id, address FROM replicas WHERE id NOT IN (SELECT id FROM dead) ORDER BY id",
        );
        let rows = query.bind(self.id.0).fetch_all(&mut self.connection).await?;
        Ok(rows.into_iter().map(|(id, address)| Replica { id: ReplicaId(id), address }).collect())
    }

    /// Hands this replica's work to the others at once.
    pub async fn leave(mut self) {
        let _ = self.connection.execute("SELECT pg_advisory_unlock_all()").await;
        self.store.db.wakers.wake(TOPIC.into());
    }
}

impl HubStore {
    pub fn watch_replicas(&self) -> Waiter {
        self.db.wakers.subscribe(TOPIC.into())
    }

    /// The address that the database sees this process at, unless they meet at a Unix socket.
    pub async fn own_address(&self) -> Result<Option<String>> {
        Ok(sqlx::query_scalar("SELECT host(inet_client_addr())").fetch_one(&self.db.readers).await?)
    }

    /// Registers a replica, which is alive for as long as it keeps the lease. Only a shared database has replicas.
    pub async fn join(&self, replica: &Replica) -> Result<ReplicaLease> {
        let mut connection = PgConnection::connect(self.shared.as_deref().unwrap_or_default()).await?;
        connection.execute(SET_IDLE_TIMEOUT).await?;
        sqlx::query("SELECT pg_advisory_lock($1)").bind(replica.id.0).execute(&mut connection).await?;
        let query = sqlx::query("INSERT INTO replicas (id, address) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        query.bind(replica.id.0).bind(&replica.address).execute(&mut connection).await?;
        self.db.wakers.wake(TOPIC.into());
        Ok(ReplicaLease { id: replica.id, connection, store: self.clone() })
    }

    pub async fn address_of(&self, replica: ReplicaId) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT address FROM replicas WHERE id = $1").bind(replica.0);
        Ok(query.fetch_optional(&self.db.readers).await?)
    }

    /// Takes one call from a budget that holds `burst` and gets one back each `interval`. Returns false when the budget
    /// is empty.
    pub async fn spend(&self, budget: &str, interval: Duration, burst: NonZeroU32) -> Result<bool> {
        // The generic cell rate algorithm, on the database's clock.
        let query = sqlx::query(
            "WITH clock AS (SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now)
             INSERT INTO budgets (name, whole_at) SELECT $1, now + $2 FROM clock ON CONFLICT (name)
             DO UPDATE SET whole_at = GREATEST(budgets.whole_at + $2, excluded.whole_at)
             WHERE budgets.whole_at - excluded.whole_at <= $2 * ($3 - 2)",
        );
        let query = query.bind(budget).bind(interval.as_micros() as i64).bind(i64::from(burst.get()));
        Ok(query.execute(&self.db.readers).await?.rows_affected() == 1)
    }
}
