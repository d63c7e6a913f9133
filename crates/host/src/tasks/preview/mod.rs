//! Runs a project's dev server from a task's commit, and serves it on the owner's loopback.
//!
//! A preview has a folder of its own and writes nothing to the host store, so it holds up no turn, check or landing.

mod folder;
mod front;

use std::{
    ffi::OsString,
    net::Ipv4Addr,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use tieline_core::{TaskId, text};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    net::TcpListener,
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use self::folder::PreviewFolder;
use super::workspace::TaskWorkspace;
use crate::{
    host::Host,
    os,
    process::{Process, Spawner, StdinSource},
    sandbox::{
        SandboxPlan,
        inbound::{self, ANY_PORT, InboundLines},
    },
};

/// A server cannot report that it listens, so it is tried this often.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// How long a server that listens has to print its address, before its lowest port is taken.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(2);
/// After this long with no port, the owner is told how to name one.
const ADVICE_DELAY: Duration = Duration::from_secs(30);
const LINE_BYTES: u64 = 16 << 10;

pub struct PreviewRequest {
    pub task: TaskId,
    /// The server's program and arguments. If this is empty, they are found from the commit's files.
    pub command: Vec<OsString>,
    /// The port that the server listens on. With `None`, it is found.
    pub port: Option<u16>,
}

pub enum PreviewNews {
    /// Words of tieline's, or a line that the server printed.
    Line(String),
    /// The server answers at this address.
    Ready(String),
}

/// Serves a preview until `stop`, and then removes all of it. It is an error if the server ends by itself.
pub async fn preview(
    host: &Host,
    request: PreviewRequest,
    stop: &CancellationToken,
    tell: impl Fn(PreviewNews),
) -> Result<()> {
    os::can_host()?;
    let task = request.task;
    ensure!(host.store.log_task(task).await?.is_none(), "{task} is the supervisor's, so it has no commit here");
    // The programs hold a lock of their own, so a starting host does not wait for them.
    let host = Host { spawner: Spawner::with_lock(host.layout.run_file("preview-children.lock"))?, ..host.clone() };
    let record = host.journal.task(task).await?;
    host.policy()?.rules(record.task.repo.as_ref())?;
    let workspace = TaskWorkspace::of_any_task(&host, task).await?;
    workspace.repo_sandbox()?;
    let checkout = record.checkout.with_context(|| format!("{task} has no commit yet; wait for its first turn"))?;
    let commit = checkout.tip.unwrap_or(checkout.base.clone());
    let is_there = workspace.source.git.commit_of(&commit).await?.is_some();
    ensure!(is_there, "the commit of {task} is no longer in its repository, so there is nothing to preview");
    let (words, shown) = server_command(&workspace, &commit, request.command).await?;
    let say = |line: String| tell(PreviewNews::Line(line));
    let caveat = if commit == checkout.base { ", which has none of its work yet" } else { "" };
    say(format!("Previewing {task} at {commit:.10}{caveat}, with: {shown}"));

    let folder = PreviewFolder::create(&workspace).await?;
    let serving = async {
        folder.fill(&checkout.base, &commit, &say).await?;
        serve(&folder, words, request.port, &tell).await
    };
    let served = stop.run_until_cancelled(serving).await;
    host.spawner.wait_for_children().await;
    folder.remove().await?;
    served.unwrap_or(Ok(()))
}

/// Returns the server's words, and the line that the owner is shown for them.
async fn server_command(
    workspace: &TaskWorkspace,
    commit: &str,
    given: Vec<OsString>,
) -> Result<(Vec<OsString>, String)> {
    if !given.is_empty() {
        let shown = given.join(" ".as_ref()).to_string_lossy().into_owned();
        return Ok((given, shown));
    }
    let line = workspace.source.project_at(commit).await?.dev_server().with_context(|| {
        format!(
            "no dev server was found in the project; name it, as in `tieline preview {} -- make serve`",
            workspace.task
        )
    })?;
    Ok((["sh", "-c", &line].map(Into::into).into(), line))
}

async fn serve(
    folder: &PreviewFolder<'_>,
    words: Vec<OsString>,
    given_port: Option<u16>,
    tell: &impl Fn(PreviewNews),
) -> Result<()> {
    let workspace = folder.workspace;
    let task = workspace.task;
    let say = |line: String| tell(PreviewNews::Line(line));
    // The port is never one that the server or the owner picks. A browser keeps what it stores for a port, and a page on
    // the hub's port could read the name that has the owner's session.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let outer_port = listener.local_addr()?.port();
    let lines = Arc::new(InboundLines::open()?);
    let mut sandbox = folder.plan_for_commands()?;
    if let Some(plan) = &mut sandbox {
        plan.write(&lines.socket);
    }
    let has_own_network = sandbox.as_ref().is_some_and(SandboxPlan::has_own_network);
    let offered_port = match given_port {
        Some(port) => port,
        None if has_own_network => outer_port,
        None => std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port(),
    };

    let spawner = workspace.host.spawner.within(sandbox.as_ref().map(SandboxPlan::build).transpose()?);
    // Some servers end with their standard input, so it stays open.
    let mut command = spawner.command(&spawner.program, &folder.working_folder(), StdinSource::Relayed, true);
    command.arg(inbound::COMMAND).arg(&lines.socket).arg("--").args(words);
    command.env("PORT", offered_port.to_string()).envs([("BROWSER", "none"), ("PYTHONUNBUFFERED", "1")]);
    let Process { stdin: _stdin, stdout, stderr, exit } = spawner.spawn(command).await?;

    let printed_ports = Mutex::new(Vec::new());
    let running = async {
        let on_line = |line: String| {
            let mut printed = printed_ports.lock().expect("no panic under the lock");
            let new_port = port_in(&line).filter(|port| given_port.is_none() && !printed.contains(port));
            printed.extend(new_port);
            folder.new_refusals().into_iter().chain([line]).for_each(say);
        };
        tokio::join!(read_lines(stdout, &on_line), read_lines(stderr, &on_line));
        exit.await
    };
    let fronting = async {
        let likely_ports =
            || [printed_ports.lock().expect("no panic under the lock").clone(), vec![offered_port]].concat();
        let advise = || say(format!("No port answers yet. If it has one, name it: tieline preview {task} --port PORT"));
        let Ok(port) = find_port(&lines, likely_ports, has_own_network && given_port.is_none(), advise).await else {
            // A line to the sandbox breaks only as the server ends, and its exit code says more.
            return std::future::pending().await;
        };
        tell(PreviewNews::Ready(format!("http://localhost:{outer_port}/")));
        say(format!("That address leads to the server's port {port}. Ctrl-C ends the preview."));
        front::serve(listener, lines.clone(), port).await
    };
    let code = tokio::select! {
        code = running => code?,
        ended = fronting => return ended.context("the preview's port cannot take connections"),
    };
    folder.new_refusals().into_iter().for_each(say);
    let how = code.map_or("was killed".into(), |code| format!("exited with code {code}"));
    bail!("the dev server {how}. To run another command: tieline preview {task} -- COMMAND")
}

/// Waits until the server answers, and returns its port. `may_search` is for a network in which all ports are its own.
async fn find_port(
    lines: &InboundLines,
    likely_ports: impl Fn() -> Vec<u16>,
    may_search: bool,
    advise: impl FnOnce(),
) -> Result<u16> {
    let started = Instant::now();
    let mut advise = Some(advise);
    let mut listening_since = None;
    loop {
        for port in likely_ports() {
            if lines.connect(port).await?.is_some() {
                return Ok(port);
            }
        }
        if may_search
            && let Some((_, port)) = lines.connect(ANY_PORT).await?
            && listening_since.get_or_insert_with(Instant::now).elapsed() >= ADDRESS_TIMEOUT
        {
            return Ok(port);
        }
        if let Some(advise) = advise.take_if(|_| started.elapsed() >= ADVICE_DELAY) {
            advise();
        }
        tokio::time::sleep(PROBE_INTERVAL).await;
    }
}

/// Passes on each line of a stream, as plain text.
async fn read_lines(stream: impl AsyncRead + Unpin, on_line: &impl Fn(String)) {
    let mut stream = BufReader::new(stream);
    let mut line = Vec::new();
    while let Ok(1..) = (&mut stream).take(LINE_BYTES).read_until(b'\n', &mut line).await {
        on_line(text::plain(&String::from_utf8_lossy(&line)).trim_end().into());
        line.clear();
    }
}

/// Returns the port of a local web address in a line of output.
fn port_in(line: &str) -> Option<u16> {
    static ADDRESS: LazyLock<Regex> =
        LazyLock::new(|| text::pattern(r"http://(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\]):(\d+)"));
    ADDRESS.captures(line)?[1].parse().ok().filter(|port| *port != ANY_PORT)
}
