//! Storage failures, worded for the person who has to fix them.

use std::io;

use tieline_core::Refusal;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the disk that holds tieline's data is full; free some space")]
    DiskFull,
    #[error(
        "this database was written by a newer tieline (format {found}; this one reads up to {known}); upgrade tieline"
    )]
    TooNew { found: i64, known: i64 },
    #[error("the database address must start with postgres:// or sqlite:")]
    UnknownEngine,
    #[error("the database's notifications do not arrive; if there is a pooler in between, put it in session mode")]
    NoNotifications,
    #[error("this account has reached its quota of {most} {what}; {remedy}, or ask the hub's operator for more")]
    OverQuota { what: &'static str, most: u32, remedy: &'static str },
    #[error("this account has too many changes under way")]
    Busy,
    #[error("the hub's data was restored from a backup")]
    Restored,
    #[error("the database does not answer, or is overloaded; wait for it to come back")]
    Unreachable,
    #[error("the database failed: {}", .0.as_database_error().map_or_else(|| .0.to_string(), |error| error.message().into()))]
    Database(sqlx::Error),
    #[error("a stored record cannot be read: {0}")]
    Damaged(String),
    #[error("tieline's data folder cannot be used: {0}")]
    Io(io::Error),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        // SQLite's SQLITE_FULL and SQLITE_IOERR_SHMSIZE, and PostgreSQL's disk_full.
        match error.as_database_error().and_then(|error| error.code()).as_deref() {
            Some("13" | "4874" | "53100") => Self::DiskFull,
            _ if matches!(error, sqlx::Error::PoolTimedOut) => Self::Unreachable,
            _ => Self::Database(error),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::StorageFull { Self::DiskFull } else { Self::Io(error) }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        if let Error::OverQuota { what, most, remedy } = error {
            return Self::conflict(format!("this account has reached its quota of {most} {what}"))
                .with_advice(format!("{remedy}, or ask the hub's operator for more"));
        }
        Self::unavailable(format!(
            "{error}. Then try again: a send repeated with the same key or client id is never doubled"
        ))
    }
}
