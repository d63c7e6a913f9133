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

use super::{ComputerCall, LONGEST_WAIT, data, runs, seconds};
use crate::{
    jobs::{JobRecord, JobSpec, JobState},
    workspace,
};

pub const DESCRIPTION: &str = "\
Runs commands as jobs. `exec` waits for one and returns the end of its output. `start` and `launch` return at once, \
for servers, long work and desktop apps; then `read` from a `cursor`, `wait`, `write` to its input, or `cancel` it \
with all that it started. Give each a `label` in plain words: a person may be watching, and `show` puts a job before \
them. `run` starts the entry `name` of the workspace at `cwd`, and answers with a web run's URL or a desktop run's \
picture; `ready` waits longer for that.";

/// How long a job's start waits for its workspace's packages to come back from the cache.
const PACKAGES_WAIT: Duration = Duration::from_secs(20);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ShellArguments {
    action: ShellAction,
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
enum ShellAction {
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
pub async fn start_job(call: &ComputerCall, start: JobSpec) -> Result<JobRecord> {
    workspace::wait_for_packages(&call.computer, start.cwd.as_deref(), PACKAGES_WAIT).await?;
    Ok(call.computer.jobs.start(start, &call.holder)?.wait(Duration::from_secs(5), |record| record.pid.is_some()).await)
}

pub async fn run(call: &ComputerCall, arguments: ShellArguments) -> Result<CallToolResult> {
    let ShellArguments { action, timeout, name, job_id, text, eof, cursor, wait_ms, max_output, .. } = arguments;
    let jobs = &call.computer.jobs;
    let job = || jobs.get(job_id.as_deref().context("this action needs `job_id`")?);
    let start = JobSpec {
        command: arguments.command,
        args: arguments.args,
        cwd: arguments.cwd,
        env: arguments.env,
        label: arguments.label,
        pty: arguments.pty,
        timeout: timeout.map(seconds),
        request_id: arguments.request_id,
        ..JobSpec::default()
    };
    let began = Instant::now();
    let readiness = wait_ms.map_or(runs::LONGEST_WAIT, Duration::from_millis).min(runs::LONGEST_WAIT);
    if !matches!(
        action,
        ShellAction::List
            | ShellAction::Status
            | ShellAction::Read
            | ShellAction::Wait
            | ShellAction::Ready
            | ShellAction::Show
    ) {
        call.check_may_change()?;
    }
    match action {
        ShellAction::Exec => {
            // A command that arrives as the computer boots would find no display.
            call.computer.desktop.display().await.ok();
            workspace::wait_for_packages(&call.computer, start.cwd.as_deref(), PACKAGES_WAIT).await?;
            let job = jobs
                .start(JobSpec { timeout: Some(seconds(timeout.unwrap_or(30.0).min(45.0))), ..start }, &call.holder)?;
            // Nobody will type, so a command that reads its input ends rather than hangs.
            if !arguments.pty {
                let _ = job.write(String::new(), true).await;
            }
            let record = job.wait(LONGEST_WAIT.saturating_sub(began.elapsed()), |_| false).await;
            let [(stdout, out_cut), (stderr, err_cut)] = job.streams();
            data(json!({
                "stdout": stdout,
                "stderr": stderr,
                "exit_code": record.exit_code.unwrap_or(if record.state == JobState::TimedOut { 255 } else { -1 }),
                "duration_ms": record.finished_at.map(|end| end - record.started_at),
                "truncated": out_cut || err_cut,
                "job_id": record.id,
                "state": record.state,
                "signal": record.signal,
                "error": record.error,
            }))
        }
        ShellAction::Start | ShellAction::Launch => {
            call.computer.desktop.display().await.ok();
            data(start_job(call, start).await?)
        }
        ShellAction::Run => runs::run(call, &name, start, readiness).await,
        ShellAction::Ready => runs::ready(call, &*job()?, readiness).await,
        ShellAction::List => data(jobs.list()),
        ShellAction::Status => data(job()?.record()),
        ShellAction::Read => data(job()?.read(cursor, max_output.unwrap_or(32 << 10).min(1 << 20))),
        ShellAction::Wait => {
            data(job()?.wait(Duration::from_millis(wait_ms.unwrap_or(1000)).min(LONGEST_WAIT), |_| false).await)
        }
        ShellAction::Write => {
            job()?.write(text, eof).await?;
            data(job()?.record())
        }
        ShellAction::Show => {
            jobs.show(&*job()?);
            data(job()?.record())
        }
        ShellAction::Cancel => data(job()?.cancel().await?),
    }
}
