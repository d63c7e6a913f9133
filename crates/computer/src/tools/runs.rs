//! `shell run` and `shell ready`: a manifest's named commands, and waiting until one can be used.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::json;
use tokio::{net::TcpStream, time::Instant};

use super::{ComputerCall, capture, data};
use crate::{
    jobs::{Job, JobSpec, JobState, ReadinessSignal},
    workspace::{
        self, WorkspacePhase,
        manifest::{self, Manifest, RunKind},
        prepared::{PreparedWorkspace, read_manifest},
    },
};

/// Readiness is polled, because a port that opens sends no event and a busy screen sends too many.
const POLL_INTERVAL: Duration = Duration::from_millis(40);
/// This environment variable tells a run's processes from others.
const MARK_VARIABLE: &str = "TIELINE_RUN";
/// The longest wait for a run, which leaves the call enough time to take the picture.
pub const LONGEST_WAIT: Duration = Duration::from_secs(45);

/// Starts the manifest's run `name`. `given` has the caller's own arguments, which are added to the run's.
pub async fn run(call: &ComputerCall, name: &str, given: JobSpec, max_wait: Duration) -> Result<CallToolResult> {
    let computer = &call.computer;
    let began = Instant::now();
    let home = &computer.home;
    let identity = Some(json!([name, given]).to_string());
    let cwd = home.resolve_folder(given.cwd.as_deref().unwrap_or("".as_ref()))?;
    workspace::wait_for_packages(computer, Some(&cwd), LONGEST_WAIT).await?;
    let mut failure = None;
    for root in cwd.ancestors() {
        let progress =
            computer.workspaces.wait(root, LONGEST_WAIT.saturating_sub(began.elapsed()), WorkspacePhase::is_busy).await;
        ensure!(
            !progress.phase.is_busy(),
            "the workspace is still being set up, so run this again: {}",
            json!(progress)
        );
        if progress.phase != WorkspacePhase::Unprepared {
            failure = progress.error;
            break;
        }
    }
    let prepared = PreparedWorkspace::around(home, &cwd).with_context(|| {
        format!(
            "{} is in no prepared workspace; give one as `cwd`, after `state prepare`",
            home.path.join(&cwd).display()
        )
    })?;
    // Runs are taken from the file as it is now, since they need no preparing.
    let manifest = read_manifest(home, &prepared.root)?.map_or(prepared.manifest.clone(), |(_, manifest)| manifest);
    ensure!(
        manifest == Manifest { runs: manifest.runs.clone(), ..prepared.manifest.clone() },
        "the manifest has changed since it was prepared; call `state prepare` again"
    );
    let entry = manifest.runs.get(name).with_context(|| {
        format!("the `name` {name:?} {}; add it to the manifest's `runs`", manifest::not_among(&manifest.runs))
    })?;

    let root = prepared.path(home);
    let in_root = |text: &String| workspace::expand(text, "WORKSPACE", &root.to_string_lossy());
    let mut env: std::collections::BTreeMap<_, _> =
        entry.env.iter().map(|(name, value)| (name.0.clone(), in_root(value))).chain(given.env).collect();
    let awaited = match entry.kind {
        RunKind::Task => None,
        RunKind::Web => {
            let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
            let port = env.entry("PORT".into()).or_insert(free.to_string()).parse().context("PORT is not a port")?;
            let is_retry =
                given.request_id.is_some() && computer.jobs.list().iter().any(|job| job.request_id == given.request_id);
            ensure!(is_retry || !is_listening(port).await, "port {port} is taken; leave PORT out to get a free one");
            Some(ReadinessSignal::Port(port))
        }
        RunKind::Desktop => {
            let mark = format!("{:016x}", rand::random::<u64>());
            env.insert(MARK_VARIABLE.into(), mark.clone());
            let before = computer.desktop.display().await?.windows()?.into_iter().map(|window| window.id).collect();
            Some(ReadinessSignal::Window { mark, before })
        }
    };
    let with_port = |word: &String| env.get("PORT").map_or(word.clone(), |port| workspace::expand(word, "PORT", port));
    let words = entry.command.0.iter().chain(&given.args).map(|word| with_port(&in_root(word))).collect();
    let cwd = entry.cwd.as_ref().map_or(root.clone(), |folder| folder.of(&root));
    let label = given.label.or(entry.label.clone()).unwrap_or_else(|| format!("Run {name}"));
    let JobSpec { pty, timeout, request_id, .. } = given;
    let start =
        JobSpec { env, pty, timeout, request_id, identity, awaited, ..workspace::job_spec_for(words, cwd, label) };
    let job = computer.jobs.start(start, &call.holder)?;
    let answer = match entry.kind {
        RunKind::Task => data(job.wait(Duration::from_secs(4), |record| record.pid.is_some()).await),
        _ => ready(call, &job, max_wait.min(LONGEST_WAIT.saturating_sub(began.elapsed()))).await,
    };
    let Some(failure) = failure else { return answer };
    let warning = format!("The workspace's last prepare or setup failed: {failure}");
    let mut answer = answer.map_err(|error| anyhow!("{error:#}\n{warning}"))?;
    if let Some(data) = &mut answer.structured_content {
        data["warning"] = warning.clone().into();
    }
    answer.content[0] = ContentBlock::text(json!(answer.structured_content).to_string());
    Ok(answer)
}

pub async fn ready(call: &ComputerCall, job: &Job, max_wait: Duration) -> Result<CallToolResult> {
    let desktop = &call.computer.desktop;
    let deadline = Instant::now() + max_wait;
    let answer = |more: serde_json::Value| {
        let mut answer = json!(job.record());
        answer["job_id"] = answer["id"].clone();
        for (name, value) in more.as_object().into_iter().flatten() {
            answer[name] = value.clone();
        }
        data(answer)
    };
    let awaited = job.record().awaited.context("that job is not a web or desktop run; use `wait` for it")?;
    let mut screen = desktop.watch();
    let mut jobs = call.computer.jobs.watch();
    loop {
        // A launcher may end well and leave the real program running.
        let record = job.record();
        if job.is_gone() || !matches!(record.state, JobState::Running | JobState::Exited) {
            let before =
                if let ReadinessSignal::Port(_) = awaited { "it listened on $PORT" } else { "it had a window" };
            let how = json!({ "state": record.state, "exit_code": record.exit_code });
            bail!("job {} ended before {before}: {how}. Its last output:\n{}", record.id, job.tail());
        }
        match &awaited {
            ReadinessSignal::Port(port) if is_listening(*port).await => {
                return answer(json!({ "ready": true, "url": format!("http://localhost:{port}") }));
            }
            ReadinessSignal::Port(_) => {}
            ReadinessSignal::Window { mark, before } => {
                let windows = desktop.connect()?.windows()?;
                let mut new = windows.iter().filter(|window| !before.contains(&window.id));
                if let Some(window) = new.find(|window| window.pid.is_none_or(|pid| descends_from(pid, mark))) {
                    let mut result = answer(json!({ "ready": true, "window": window }))?;
                    result.content.extend(capture::settled_picture(call).await?);
                    return Ok(result);
                }
            }
        }
        if Instant::now() >= deadline {
            let next = "`ready` with this `job_id` waits again";
            return answer(json!({ "ready": false, "still_starting": true, "output_tail": job.tail(), "next": next }));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        if let ReadinessSignal::Window { .. } = awaited {
            let change = async {
                tokio::select! { _ = screen.changed() => {}, _ = jobs.changed() => {}, () = job.gone() => {} }
            };
            let _ = tokio::time::timeout_at(deadline, change).await;
        }
    }
}

async fn is_listening(port: u16) -> bool {
    let connect = async |address: IpAddr| {
        tokio::time::timeout(Duration::from_millis(500), TcpStream::connect((address, port)))
            .await
            .is_ok_and(|connected| connected.is_ok())
    };
    connect(Ipv4Addr::LOCALHOST.into()).await || connect(Ipv6Addr::LOCALHOST.into()).await
}

/// Returns whether a process or one of its ancestors has `mark` in its environment. Some programs write over their own
/// environment, but their keeper is always above them and has the mark too.
fn descends_from(pid: u32, mark: &str) -> bool {
    let read = |pid: u32, file: &str| {
        std::fs::read(format!("/proc/{pid}/{file}")).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).ok()
    };
    let parent = |pid: &u32| read(*pid, "stat")?.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok();
    std::iter::successors(Some(pid), parent)
        .take(64)
        .any(|pid| read(pid, "environ").is_some_and(|environment| environment.contains(mark)))
}
