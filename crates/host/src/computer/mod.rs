//! Computers: one for each task that the rules give one, and those that the owner starts by name.
//!
//! A task's computer is tied to the host, by its standard input or as [`pods`] says, so it ends however the host does.
//! Short of that, it never stops under a person who is driving it, even when its task has ended or moved on.
//! The computer's token never leaves this process: the worker, an app and the viewer each reach it through the host.

mod client;
pub mod engine;
mod jobs;
mod launch;
pub mod named;
pub mod pods;
mod relay;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use tieline_core::{Refusal, TaskId};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    sync::oneshot,
    task::JoinHandle,
};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::launch::discard_computer;
use self::launch::{LaunchMethod, LocalComputer};
pub(crate) use self::{
    client::ComputerClient,
    launch::{ComputerLaunch, remove_leftover_computers},
    relay::relay,
};
use crate::{
    process::{Process, read_last_lines},
    system::LocalSystem,
};

const START_TIMEOUT: Duration = Duration::from_secs(120);
/// The time that a computer gets for closing the browser and sealing its profile.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// Finds the `tieline-computer` program beside this program, or on `PATH`.
pub fn program() -> Result<PathBuf> {
    let beside = std::env::current_exe()?.with_file_name("tieline-computer");
    Some(beside).filter(|path| path.is_file()).or_else(|| which::which("tieline-computer").ok()).context(
        "the program tieline-computer is missing; in tieline's source, run `cargo install --locked --path crates/computer`",
    )
}

/// The tasks whose computers are starting, running or stopping.
#[derive(Clone, Default)]
pub(crate) struct Computers(Arc<Mutex<HashMap<TaskId, TrackedComputer>>>);

struct TrackedComputer {
    /// The client is set while the computer runs.
    client: Option<ComputerClient>,
    gone: CancellationToken,
    /// This token is cancelled when the computer has been told to stop, and runs on only for its driver.
    driven: CancellationToken,
    /// Cancelling this token keeps the computer from running on for a driver.
    ignore_driver: CancellationToken,
}

impl Computers {
    fn lock(&self) -> MutexGuard<'_, HashMap<TaskId, TrackedComputer>> {
        self.0.lock().expect("no panic under the lock")
    }

    fn set(&self, task: TaskId, client: Option<ComputerClient>) {
        self.lock().entry(task).and_modify(|tracked| tracked.client = client);
    }

    pub fn of(&self, task: TaskId) -> Result<ComputerClient, Refusal> {
        self.lock().get(&task).and_then(|tracked| tracked.client.clone()).ok_or_else(|| {
            Refusal::conflict(format!(
                "{task} has no computer running. A task has one while it is worked on, in a repository that is allowed with --computer"
            ))
        })
    }

    /// Waits until nothing of a task's computer is left.
    pub async fn gone(&self, task: TaskId) {
        let gone = self.lock().get(&task).map(|tracked| tracked.gone.clone());
        futures::future::OptionFuture::from(gone.map(CancellationToken::cancelled_owned)).await;
    }

    /// Waits until nothing of a task's computer is left, or it runs on only for the person who drives it.
    pub async fn gone_or_driven(&self, task: TaskId) {
        let Some(driven) = self.lock().get(&task).map(|tracked| tracked.driven.clone()) else { return };
        driven.run_until_cancelled(self.gone(task)).await;
    }

    /// Makes the computers that run now stop as soon as they are told to, for when all work on the machine has to end.
    pub fn ignore_drivers(&self) {
        for tracked in self.lock().values() {
            tracked.ignore_driver.cancel();
        }
    }

    pub async fn all_gone(&self) {
        let tasks: Vec<_> = self.lock().keys().copied().collect();
        futures::future::join_all(tasks.into_iter().map(|task| self.gone(task))).await;
    }
}

/// A task's running computer. Dropping this value stops the computer.
pub(crate) struct TaskComputer {
    pub client: ComputerClient,
    stop: DropGuard,
    driven: CancellationToken,
    ended: JoinHandle<Result<()>>,
}

impl TaskComputer {
    /// Starts a task's computer. `died` is cancelled if the computer stops without being told to.
    pub async fn start(
        system: &LocalSystem,
        computers: &Computers,
        task: TaskId,
        launch: ComputerLaunch,
        died: CancellationToken,
    ) -> Result<Self> {
        computers.gone(task).await;
        let gone = CancellationToken::new();
        let stop = CancellationToken::new();
        let (ready, client) = oneshot::channel();
        let driven = CancellationToken::new();
        let ignore_driver = CancellationToken::new();
        let tracked = TrackedComputer {
            client: None,
            gone: gone.clone(),
            driven: driven.clone(),
            ignore_driver: ignore_driver.clone(),
        };
        computers.lock().insert(task, tracked);
        let token = hex::encode(rand::random::<[u8; 24]>());
        let run = ComputerRun {
            system: system.clone(),
            computers: computers.clone(),
            task,
            token,
            stop: stop.clone(),
            driven: driven.clone(),
            ignore_driver,
            died,
        };
        let stop = stop.drop_guard();
        // The run has a tokio task of its own, so that it cleans up even if the caller is dropped.
        let ended = tokio::spawn(async move {
            let _gone = gone.drop_guard();
            let ended = match &launch.method {
                LaunchMethod::Pod(pod) => run_as_pod(&run, &launch, pod, ready).await,
                LaunchMethod::Program(program) => {
                    let ended = run_locally(&run, &launch, program, ready).await;
                    program.clean_up(&run.system).await;
                    ended
                }
            };
            run.computers.lock().remove(&task);
            ended
        });
        match client.await {
            Ok(client) => Ok(Self { client, stop, driven, ended }),
            Err(_) => ended.await?.and_then(|()| bail!("it stopped at once")).context("the computer did not start"),
        }
    }

    /// Stops the computer, or leaves it to stop once its driver has finished. The error says why it had died, if it had.
    pub async fn stop(self) -> Result<()> {
        drop(self.stop);
        self.driven.run_until_cancelled(self.ended).await.unwrap_or(Ok(Ok(())))?.context("the computer stopped")
    }
}

/// One run of a task's computer.
struct ComputerRun {
    system: LocalSystem,
    computers: Computers,
    task: TaskId,
    token: String,
    stop: CancellationToken,
    driven: CancellationToken,
    ignore_driver: CancellationToken,
    died: CancellationToken,
}

impl ComputerRun {
    /// Runs `running` until the computer has been told to stop and nobody drives it.
    async fn until_stopped<T>(&self, running: impl Future<Output = T>) -> Option<T> {
        let driver_gone = async {
            let Ok(client) = self.computers.of(self.task) else { return };
            if client.is_driven_after(0).await {
                self.driven.cancel();
                while client.is_driven_after(50).await {}
            }
        };
        let stopped = async {
            self.stop.cancelled().await;
            self.ignore_driver.run_until_cancelled(driver_gone).await;
        };
        tokio::select! { biased; outcome = running => Some(outcome), () = stopped => None }
    }

    fn announce(&self, launch: &ComputerLaunch, url: String, ready: oneshot::Sender<ComputerClient>) -> Result<()> {
        let client = ComputerClient::new(url, self.token.clone().into(), launch.workspace.clone())?;
        self.computers.set(self.task, Some(client.clone()));
        let _ = ready.send(client);
        Ok(())
    }
}

async fn run_as_pod(
    run: &ComputerRun,
    launch: &ComputerLaunch,
    pod: &pods::PodPlan,
    ready: oneshot::Sender<ComputerClient>,
) -> Result<()> {
    let running = async {
        run.announce(launch, pod.start(&run.token, &launch.key).await?, ready)?;
        let why = pod.ended().await;
        run.died.cancel();
        bail!(why)
    };
    let outcome = run.until_stopped(running).await;
    run.computers.set(run.task, None);
    pod.clean_up().await;
    outcome.unwrap_or(Ok(()))
}

async fn run_locally(
    run: &ComputerRun,
    launch: &ComputerLaunch,
    program: &LocalComputer,
    ready: oneshot::Sender<ComputerClient>,
) -> Result<()> {
    let ComputerRun { system, computers, task, token, died, .. } = run;
    let Process { mut stdin, stdout, stderr, mut exit } = program.spawn(system).await?;
    let log = tokio::spawn(read_last_lines(stderr));
    let mut lines = BufReader::new(stdout).lines();
    let running = async {
        // A computer that has already failed says why in its log.
        let _ = stdin.write_all(format!("{token}\n{}\n", launch.key).as_bytes()).await;
        let first =
            tokio::time::timeout(START_TIMEOUT, lines.next_line()).await.context("it took over two minutes")??;
        let Some(first) = first else { return anyhow::Ok(()) };
        run.announce(launch, program.url(&first).await?, ready)?;
        while lines.next_line().await.is_ok_and(|line| line.is_some()) {}
        died.cancel();
        Ok(())
    };
    let outcome = run.until_stopped(running).await;
    computers.set(*task, None);
    drop(stdin);
    let Ok(code) = tokio::time::timeout(STOP_TIMEOUT, &mut exit).await else { return outcome.unwrap_or(Ok(())) };
    match (code?, outcome) {
        (Some(137), _) => bail!(program.killed()),
        (_, None) => Ok(()),
        (_, Some(Err(error))) => bail!("{error:#}. Its log:\n{}", log.await?),
        (code, _) => bail!("it exited with code {}. Its log:\n{}", code.unwrap_or(-1), log.await?),
    }
}
