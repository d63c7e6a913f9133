//! Applies migrations, which are append-only: a released one never changes.
//!
//! They run in one write transaction, so processes that start together apply each once and a crash applies none. sqlx's
//! own migrator takes no lock on SQLite, which is why this is here.

use sqlx::Executor;

use crate::{Error, Result, db::Db};

pub(crate) async fn run(db: &Db, migrations: &[&'static str]) -> Result<()> {
    let mut tx = db.begin().await?;
    if db.is_postgres {
        // The key spells "tieline" in ASCII.
        tx.sql().execute("DO $$ BEGIN PERFORM pg_advisory_xact_lock(32766981546503781); END $$").await?;
    }
    tx.sql().execute("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)").await?;
    let found: i64 = sqlx::query_scalar("SELECT COUNT(*) FROM migrations").fetch_one(tx.sql()).await?;
    let known = migrations.len() as i64;
    if found > known {
        return Err(Error::TooNew { found, known });
    }
    for (version, migration) in (1_i64..).zip(migrations).skip(found as usize) {
        if db.is_postgres || !migration.starts_with("-- PostgreSQL only.") {
            tx.sql().execute(*migration).await?;
        }
        sqlx::query("INSERT INTO migrations (version) VALUES ($1)").bind(version).execute(tx.sql()).await?;
    }
    tx.commit().await
}
