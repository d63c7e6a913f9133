//! What the black-box tests and the benchmarks stand on: the real binaries in scratch homes, on free loopback ports.
//!
//! Every helper panics with what it saw, since its callers are tests.

mod app;
mod balancer;
mod fake_host;
pub mod faults;
mod gitea;
pub mod golden;
pub mod landing_storm;
mod owner;
mod postgres;
mod proxy;
mod repo;
mod server;
mod site;
mod tmux;

use std::{path::PathBuf, time::Duration};

pub use crate::{
    app::App,
    balancer::Balancer,
    fake_host::FakeHost,
    gitea::Gitea,
    owner::{Owner, field},
    postgres::{Postgres, postgres, postgres_program},
    proxy::Proxy,
    repo::Repo,
    server::Server,
    site::{CommandOutput, Site},
    tmux::Tmux,
};

/// How long a test waits for something that should happen. It only turns a hang into a failure.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(WAIT_TIMEOUT, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Waits for what nothing announces, such as a file that tieline removes in the background.
pub async fn eventually(what: &str, has_happened: impl Fn() -> bool) {
    let looking = async {
        while !has_happened() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    within(what, looking).await
}

/// One of the workspace's programs, from the same build as the caller.
pub fn program(name: &str) -> PathBuf {
    let caller = std::env::current_exe().unwrap();
    let found = caller.ancestors().skip(1).take(2).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; run scripts/test, or first `cargo build --workspace`"))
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
