//! What the black-box tests and the benchmarks stand on: the real binaries in scratch homes, on free loopback ports.
//!
//! Every helper panics with what it saw, since its callers are tests.

mod app;
mod owner;
mod proxy;
mod repo;
mod site;
mod tmux;

use std::{path::PathBuf, time::Duration};

use sqlx::{Connection, Executor, PgConnection};

pub use crate::{
    app::App,
    owner::{Owner, field},
    proxy::Proxy,
    repo::Repo,
    site::{Ran, Server, Site},
    tmux::Tmux,
};

/// How long a test waits for something that should happen. It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// One of the workspace's programs, from the same build as the caller.
pub fn program(name: &str) -> PathBuf {
    let caller = std::env::current_exe().unwrap();
    let found = caller.ancestors().skip(1).take(2).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; run scripts/test, or first `cargo build --workspace`"))
}

/// The address of a new, empty database on the PostgreSQL that `scripts/test` starts.
pub async fn postgres() -> String {
    let server =
        std::env::var("TIELINE_TEST_POSTGRES").expect("this test needs PostgreSQL; run it through scripts/test");
    let name = format!("test_{:016x}", rand::random::<u64>());
    let mut connection = PgConnection::connect(&server).await.unwrap();
    connection.execute(sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}"))).await.unwrap();
    let mut url = url::Url::parse(&server).unwrap();
    url.set_path(&name);
    url.into()
}

/// Whether a process is there and not a zombie.
pub fn is_alive(pid: &str) -> bool {
    let state = std::process::Command::new("ps").args(["-o", "stat=", "-p", pid.trim()]).output().unwrap().stdout;
    !state.is_empty() && !state.trim_ascii().starts_with(b"Z")
}

/// Asserts that `text` contains each of the parts.
#[macro_export]
macro_rules! assert_has {
    ($text:expr, $($part:expr),+ $(,)?) => {{
        let text = $text.to_string();
        $(assert!(text.contains(&*$part), "expected {:?} in:\n{text}", $part);)+
    }};
}
