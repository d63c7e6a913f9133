//! Connections and transactions, and the only differences between the two engines.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs::File,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{
    Any, AnyConnection, AnyPool, Connection, Executor, Row,
    any::{AnyPoolOptions, AnyRow},
};
use tokio::sync::OwnedMutexGuard;

use crate::{Error, Result, migrate, wake::Wakers};

/// Where a database is.
#[derive(Clone, PartialEq)]
pub enum DatabaseLocation {
    Sqlite(PathBuf),
    /// A connection URL, which may hold a password and so is never printed.
    Postgres(String),
}

impl std::fmt::Display for DatabaseLocation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(_) => f.write_str("the database at TIELINE_DATABASE_URL"),
        }
    }
}

impl FromStr for DatabaseLocation {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        match url.trim().split_once(':') {
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(url.trim().into())),
            Some(("sqlite", path)) => Ok(Self::Sqlite(path.strip_prefix("//").unwrap_or(path).into())),
            _ => Err(Error::UnknownEngine),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Db {
    pub readers: AnyPool,
    /// On SQLite this is a single connection, so writers queue here instead of spinning on the file's lock.
    pub writers: AnyPool,
    pub is_postgres: bool,
    pub wakers: Arc<Wakers>,
}

impl Db {
    pub async fn open(location: &DatabaseLocation, migrations: &[&'static str]) -> Result<Self> {
        sqlx::any::install_default_drivers();
        match location {
            DatabaseLocation::Sqlite(path) => Self::open_sqlite(&std::path::absolute(path)?, migrations).await,
            DatabaseLocation::Postgres(url) => {
                let options = AnyPoolOptions::new().max_connections(16).acquire_timeout(Duration::from_secs(5));
                let options = options.test_before_acquire(false).before_acquire(|connection, about| {
                    // A ping costs a round trip, and a connection that was in use a moment ago has just made one.
                    let is_stale = about.idle_for > Duration::from_millis(250);
                    Box::pin(async move { if is_stale { connection.ping().await } else { Ok(()) }.map(|()| true) })
                });
                let options = options.after_connect(|connection, _| {
                    // A replica whose node has died must not keep an account's row locked.
                    let limit = "SET idle_in_transaction_session_timeout = '15s'";
                    Box::pin(async move { connection.execute(limit).await.map(drop) })
                });
                let pool = options.connect_lazy(url)?;
                let wakers = Wakers::on_postgres(url).await?;
                let db = Self { readers: pool.clone(), writers: pool, is_postgres: true, wakers };
                migrate::run(&db, migrations).await?;
                Ok(db)
            }
        }
    }

    async fn open_sqlite(path: &Path, migrations: &[&'static str]) -> Result<Self> {
        // Switching a new file to WAL does not wait for other processes, so those that start together take turns.
        let file_lock = File::create(path.with_extension("lock"))?;
        let _file_lock = tokio::task::spawn_blocking(|| file_lock.lock().map(|()| file_lock))
            .await
            .map_err(std::io::Error::from)??;

        let file = url::Url::from_file_path(path).expect("the path is absolute");
        let url = format!("sqlite://{}?mode=rwc", file.path());
        let pool = |size: u32| {
            let options = AnyPoolOptions::new().max_connections(size).idle_timeout(None).max_lifetime(None);
            options.test_before_acquire(false).after_connect(|connection, _| {
                let pragmas = "PRAGMA busy_timeout = 20000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
                               PRAGMA fullfsync = ON; PRAGMA cache_size = -512; PRAGMA journal_size_limit = 8388608";
                Box::pin(async move {
                    match connection.execute(pragmas).await {
                        // The file is damaged. The pool would try again until its time is up, whereas the next
                        // statement says what is wrong.
                        Err(sqlx::Error::Database(error)) if matches!(error.code().as_deref(), Some("11" | "26")) => {
                            Ok(())
                        }
                        set => set.map(drop),
                    }
                })
            })
        };
        let db = Self {
            writers: pool(1).connect(&url).await?,
            readers: pool(2).connect_lazy(&url)?,
            is_postgres: false,
            wakers: Wakers::in_folder(path.with_extension("wake"))?,
        };
        migrate::run(&db, migrations).await?;
        Ok(db)
    }

    pub async fn begin(&self) -> Result<Tx> {
        let begin = if self.is_postgres { "BEGIN" } else { "BEGIN IMMEDIATE" };
        let inner = self.writers.begin_with(begin).await?;
        Ok(Tx { inner, wakers: self.wakers.clone(), topics: BTreeMap::new(), account_lock: None })
    }

    /// Waits for the PostgreSQL server to answer, or the file to be read.
    pub async fn ping(&self) -> Result<()> {
        Ok(self.readers.execute("SELECT 1 FROM migrations LIMIT 1").await.map(drop)?)
    }

    /// Moves what SQLite's log holds into the file.
    pub async fn seal(&self) -> Result<()> {
        self.readers.close().await;
        self.writers.execute("PRAGMA journal_mode = DELETE").await?;
        self.writers.close().await;
        Ok(())
    }

    pub async fn close(&self) {
        self.wakers.flush().await;
        self.readers.close().await;
        self.writers.close().await;
    }
}

/// A write transaction. Dropping it rolls back.
pub(crate) struct Tx {
    inner: sqlx::Transaction<'static, Any>,
    wakers: Arc<Wakers>,
    /// Each topic, and whether other processes wait on it.
    topics: BTreeMap<String, bool>,
    /// The account's in-process write lock, which is released when the transaction ends.
    pub account_lock: Option<OwnedMutexGuard<()>>,
}

impl Tx {
    pub fn sql(&mut self) -> &mut AnyConnection {
        &mut self.inner
    }

    /// Wakes those who wait on `topic`, once the transaction has committed.
    pub fn wake(&mut self, topic: String) {
        self.topics.entry(topic).or_insert(false);
    }

    /// Works like [`Self::wake`], for a topic that other processes on a SQLite file wait on too.
    pub fn wake_everywhere(&mut self, topic: String) {
        self.topics.insert(topic, true);
    }

    /// Runs to its end even if the caller is dropped, so a commit is never left without its wake-ups.
    pub async fn commit(self) -> Result<()> {
        let committing = tokio::spawn(async move {
            self.inner.commit().await?;
            drop(self.account_lock);
            for (topic, everywhere) in self.topics {
                if everywhere {
                    self.wakers.wake_others(&topic);
                }
                self.wakers.wake(topic);
            }
            Ok(())
        });
        committing.await.map_err(std::io::Error::from)?
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("records are plain data")
}

/// Reads the column types that `Any` does not know.
pub(crate) trait Columns {
    fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T>;
    fn parsed<T: FromStr<Err: Display>>(&self, column: &str) -> Result<T>;
    fn time(&self, column: &str) -> Result<Timestamp>;
}

impl Columns for AnyRow {
    fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T> {
        Ok(serde_json::from_str(&self.try_get::<String, _>(column)?)?)
    }

    fn parsed<T: FromStr<Err: Display>>(&self, column: &str) -> Result<T> {
        self.try_get::<String, _>(column)?.parse().map_err(|error| Error::Damaged(format!("{column}: {error}")))
    }

    fn time(&self, column: &str) -> Result<Timestamp> {
        Timestamp::from_millisecond(self.try_get(column)?).map_err(|error| Error::Damaged(format!("{column}: {error}")))
    }
}
