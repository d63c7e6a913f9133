//! The `shell` tool, which starts and follows jobs.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rmcp::model::CallToolResult;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Call, LONGEST_WAIT, data, runs, seconds};
use crate::{
    jobs::{Record, Start, State},
    workspace,
};

pub const DESCRIPTION: &str = "\
Runs commands as jobs. `exec` waits for one and returns the end of its output. `start` and `launch` return at once, for \
servers, long work and desktop apps; then `read` from a `cursor`, `wait`, `write` to its input, or `cancel` it with all \
that it started. Give each a `label` in plain words: a person may be watching, and `show` puts a job before them. \
`run` starts the entry `name` of the workspace at `cwd`, and answers with a web run's URL or a desktop run's picture; \
`ready` waits longer for that.";

/// How long a job's start waits for its workspace's packages to come back from the cache.
const PACKAGES_WAIT: Duration = Duration::from_secs(20);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Arguments {
    action: Action,
    /// A bash line, or with `args` a program.
    command: String,
    args: Vec<String>,
    cwd: Option<PathBuf>,
    env: BTreeMap<String, String>,
    label: Option<String>,
    /// Run it on a terminal.
    pty: bool,
    /// Seconds until it is ended. For exec 30 by default and 45 at most; otherwise none.
    timeout: Option<f64>,
    /// Starting again with the same one returns the same job.
    request_id: Option<String>,
    /// For run: one of the manifest's `runs`.
    name: String,
    job_id: Option<String>,
    /// For write.
    text: String,
    /// For write: end the job's input.
    eof: bool,
    /// For read: the last `next_cursor`.
    cursor: u64,
    /// For wait: 1000 by default, 50000 at most. For run and ready: 45000.
    wait_ms: Option<u64>,
    /// For read: bytes, 32768 by default.
    max_output: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    #[default]
    Exec,
    Start,
    Launch,
    Run,
    Ready,
    List,
    Status,
    Read,
    Wait,
    Write,
    Cancel,
    Show,
}

/// Starts a job, and returns its record once it has a pid or has failed to get one.
pub async fn started(call: &Call, start: Start) -> Result<Record> {
    workspace::wait_for_packages(&call.computer, start.cwd.as_deref(), PACKAGES_WAIT).await?;
    Ok(call.computer.jobs.start(start, &call.holder)?.wait(Duration::from_secs(5), |record| record.pid.is_some()).await)
}

pub async fn run(call: &Call, arguments: Arguments) -> Result<CallToolResult> {
    let Arguments { action, timeout, name, job_id, text, eof, cursor, wait_ms, max_output, .. } = arguments;
    let jobs = &call.computer.jobs;
    let job = || jobs.get(job_id.as_deref().context("this action needs `job_id`")?);
    let start = Start {
        command: arguments.command,
        args: arguments.args,
        cwd: arguments.cwd,
        env: arguments.env,
        label: arguments.label,
        pty: arguments.pty,
        timeout: timeout.map(seconds),
        request_id: arguments.request_id,
        ..Start::default()
    };
    let began = Instant::now();
    let readiness = wait_ms.map_or(runs::LONGEST_WAIT, Duration::from_millis).min(runs::LONGEST_WAIT);
    if !matches!(action, Action::List | Action::Status | Action::Read | Action::Wait | Action::Ready | Action::Show) {
        call.may_change()?;
    }
    match action {
        Action::Exec => {
            // A command that arrives as the computer boots would find no display.
            call.computer.desktop.x().await.ok();
            workspace::wait_for_packages(&call.computer, start.cwd.as_deref(), PACKAGES_WAIT).await?;
            let job =
                jobs.start(Start { timeout: Some(seconds(timeout.unwrap_or(30.0).min(45.0))), ..start }, &call.holder)?;
            // Nobody will type, so a command that reads its input ends rather than hangs.
            if !arguments.pty {
                let _ = job.write(String::new(), true).await;
            }
            let record = job.wait(LONGEST_WAIT.saturating_sub(began.elapsed()), |_| false).await;
            let [(stdout, out_cut), (stderr, err_cut)] = job.streams();
            data(json!({
                "stdout": stdout,
                "stderr": stderr,
                "exit_code": record.exit_code.unwrap_or(if record.state == State::TimedOut { 255 } else { -1 }),
                "duration_ms": record.finished_at.map(|end| end - record.started_at),
                "truncated": out_cut || err_cut,
                "job_id": record.id,
                "state": record.state,
                "signal": record.signal,
                "error": record.error,
            }))
        }
        Action::Start | Action::Launch => {
            call.computer.desktop.x().await.ok();
            data(started(call, start).await?)
        }
        Action::Run => runs::run(call, &name, start, readiness).await,
        Action::Ready => runs::ready(call, &*job()?, readiness).await,
        Action::List => data(jobs.list()),
        Action::Status => data(job()?.record()),
        Action::Read => data(job()?.read(cursor, max_output.unwrap_or(32 << 10).min(1 << 20))),
        Action::Wait => {
            data(job()?.wait(Duration::from_millis(wait_ms.unwrap_or(1000)).min(LONGEST_WAIT), |_| false).await)
        }
        Action::Write => {
            job()?.write(text, eof).await?;
            data(job()?.record())
        }
        Action::Show => {
            jobs.show(&*job()?);
            data(job()?.record())
        }
        Action::Cancel => data(job()?.cancel().await?),
    }
}
