//! How a task's computer is started, and what it leaves to be cleared.
//!
//! Its home outlasts it, so that a follow-up finds the browser's sign-ins and Nix's packages. The home is removed with
//! the task's folder.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tieline_core::{EventBody, TaskId};
use tokio::process::Command;

use super::{
    engine::ContainerEngine,
    pods::{self, Cluster},
};
use crate::{
    journal::Journal,
    layout,
    policy::{ComputerRuntime, MemoryLimit, Rules},
    process::{Process, StdinSource},
    sandbox::{Sandbox, SandboxBackend, SandboxPlan},
    system::LocalSystem,
};

pub(super) const WORKSPACE: &str = "/home/agent/workspace";
/// The screen is small enough to read on a phone, and to be captured unscaled.
pub(super) const SCREEN: &str = "1280x800";
const RECORD: &str = "computer.json";
const NATIVE_HOME: &str = "home";

/// What is the same at every start.
#[derive(Serialize, Deserialize)]
struct ComputerIdentity {
    /// The name of the computer's container, network and volume. No other home or host store has the same name.
    name: String,
    /// The key that the browser's profile is sealed with.
    key: String,
    /// The engine that has the computer's volume.
    engine: Option<ContainerEngine>,
    #[serde(default)]
    is_in_cluster: bool,
}

pub(crate) struct ComputerLaunch {
    pub(super) key: String,
    pub(super) workspace: PathBuf,
    pub(super) method: LaunchMethod,
}

pub(super) enum LaunchMethod {
    Program(LocalComputer),
    Pod(Box<pods::PodPlan>),
}

/// A computer that is a child of the host.
pub(super) struct LocalComputer {
    task: TaskId,
    /// The folder that is the computer's workspace.
    folder: PathBuf,
    kind: LocalComputerKind,
}

enum LocalComputerKind {
    Container { engine: ContainerEngine, name: String, image: String, memory: MemoryLimit },
    Native { sandbox: Sandbox, home: PathBuf },
}

impl ComputerIdentity {
    fn load(system: &LocalSystem, task: TaskId) -> Option<Self> {
        layout::load_json(&system.layout.task_file(task, RECORD))
    }
}

impl ComputerLaunch {
    /// Finds the engine and the image, which may have to be built. `folder` becomes the computer's workspace.
    pub async fn plan(
        system: &LocalSystem,
        journal: &Journal,
        task: TaskId,
        folder: PathBuf,
        rules: &Rules,
        runtime: ComputerRuntime,
    ) -> Result<Self> {
        let mut identity = ComputerIdentity::load(system, task).unwrap_or_else(|| ComputerIdentity {
            name: format!("tieline-{task}-{:08x}", rand::random::<u32>()),
            key: hex::encode(rand::random::<[u8; 24]>()),
            engine: None,
            is_in_cluster: false,
        });
        let (method, workspace) = if runtime == ComputerRuntime::Native {
            let backend = SandboxBackend::bubblewrap(system).context("a native computer needs a sandbox")?;
            let mut plan = SandboxPlan::new(system, backend, rules)?;
            let home = system.layout.task_file(task, NATIVE_HOME);
            fs::create_dir_all(&home)?;
            let home = home.canonicalize()?;
            let workspace = home.join("workspace");
            plan.configure_for_desktop();
            plan.read(super::program()?);
            plan.place_folder(&home, &home)?;
            plan.place_folder(&folder, &workspace)?;
            plan.place_file(&workspace.join(".git"), "")?;
            let sandbox = plan.build()?;
            (
                LaunchMethod::Program(LocalComputer {
                    task,
                    folder,
                    kind: LocalComputerKind::Native { sandbox, home },
                }),
                workspace,
            )
        } else if runtime == ComputerRuntime::Kubernetes {
            identity.is_in_cluster = true;
            (LaunchMethod::Pod(Cluster::find().await?.plan(&identity.name, &folder, rules)?.into()), WORKSPACE.into())
        } else {
            let engine = ContainerEngine::of(runtime).await?;
            let image = find_image(system, journal, task, &engine, rules).await?;
            identity.engine = Some(engine.clone());
            let name = identity.name.clone();
            let memory = rules.memory.unwrap_or_default();
            (
                LaunchMethod::Program(LocalComputer {
                    task,
                    folder,
                    kind: LocalComputerKind::Container { engine, name, image, memory },
                }),
                WORKSPACE.into(),
            )
        };
        layout::save_json(&system.layout.task_file(task, RECORD), &identity)?;
        Ok(Self { key: identity.key, workspace, method })
    }
}

pub(super) fn out_of_memory(memory: MemoryLimit) -> String {
    format!(
        "it was killed, which happens when it uses up its {memory} of memory; give it more with `tieline agent allow DIR --memory`"
    )
}

impl LocalComputer {
    pub(super) async fn spawn(&self, system: &LocalSystem) -> Result<Process> {
        // The computer is tracked apart from the worker's programs, which end and start again while it runs.
        let spawner = system.spawner.with_own_tracker();
        let command = match &self.kind {
            LocalComputerKind::Native { sandbox, home } => {
                let mut command =
                    spawner.within(Some(sandbox.clone())).command(super::program()?, home, StdinSource::Relayed, false);
                let settings = [
                    ("TIELINE_COMPUTER_ADDR", "127.0.0.1:0"),
                    ("TIELINE_COMPUTER_SCREEN", SCREEN),
                    ("TIELINE_COMPUTER_SUPERVISED", "1"),
                ];
                command.arg("tied").envs(settings).env("TIELINE_COMPUTER_HOME", home);
                command
            }
            LocalComputerKind::Container { engine, name, image, memory } => {
                fs::write(system.layout.run_file("containers").join(name), &engine.0)?;
                let mut command = container_command(system, self.task, &self.folder, engine, name, image).await?;
                command.arg(format!("--memory={memory}"));
                // Apple's virtual machines have no swap, and its command would pass a `--` on to the computer.
                if !engine.is_apples() {
                    command.arg(format!("--memory-swap={memory}")).arg("--");
                }
                command.args([image, "tied"]);
                command
            }
        };
        spawner.spawn(command).await
    }

    /// Returns the computer's address. `announced` is the line that the computer printed when it was ready.
    pub(super) async fn url(&self, announced: &str) -> Result<String> {
        match &self.kind {
            LocalComputerKind::Container { engine, name, .. } => engine.url(name).await,
            LocalComputerKind::Native { .. } => Ok(serde_json::from_str::<serde_json::Value>(announced)?["url"]
                .as_str()
                .context("it gave no address")?
                .into()),
        }
    }

    pub(super) fn killed(&self) -> String {
        match &self.kind {
            LocalComputerKind::Container { memory, .. } => out_of_memory(*memory),
            LocalComputerKind::Native { .. } => {
                "it was killed, which happens when the machine runs out of memory".into()
            }
        }
    }

    pub(super) async fn clean_up(&self, system: &LocalSystem) {
        if let LocalComputerKind::Container { engine, name, .. } = &self.kind {
            remove(system, engine, name).await;
        }
    }
}

async fn find_image(
    system: &LocalSystem,
    journal: &Journal,
    task: TaskId,
    engine: &ContainerEngine,
    rules: &Rules,
) -> Result<String> {
    let Some(image) = rules.image() else {
        let building = async |_: &str| {
            let words = "is building the computer's image, which takes a few minutes the first time";
            journal.add_event(task, EventBody::progress(words)).await.map(|()| Stdio::null())
        };
        return engine.image(&system.layout, None, building).await;
    };
    engine.require_image(image).await.map(|()| image.into())
}

/// Returns the command that runs a task's container, up to its image. The container runs as whoever owns the folder, on
/// a network of its own.
async fn container_command(
    system: &LocalSystem,
    task: TaskId,
    folder: &Path,
    engine: &ContainerEngine,
    name: &str,
    image: &str,
) -> Result<Command> {
    engine.create_network(name).await.with_context(|| format!("{} could not make a network for it", engine.0))?;
    let user = engine.as_this_user(&system.layout.task_file(task, "passwd")).await?;
    // Apple's new volumes are empty and root's, where the others' are a copy of the image's folder.
    if engine.is_apples() {
        engine.chown_home(image, name, &user).await?;
    }

    let mut run = engine.starting_in(&system.layout.run_file(""));
    run.args(["--rm", "--interactive", "--name", name, "--network", name]).arg(engine.publishing(0)?);
    run.args(engine.hardening())
        .arg(format!("--env=TIELINE_COMPUTER_SCREEN={SCREEN}"))
        .arg("--env=TIELINE_COMPUTER_SUPERVISED=1");
    run.arg(format!("--volume={name}:/home/agent"));
    run.arg(engine.sharing(folder, WORKSPACE));
    // This mount hides the file that leads to git's folder, which whoever runs git in the folder would follow.
    run.arg(engine.hiding(&format!("{WORKSPACE}/.git")));
    run.args(user.options);
    // Ctrl-C is for the host, which then closes the container's input.
    crate::os::in_own_group(run.as_std_mut());
    Ok(run)
}

/// A container stays listed in `run/containers` until it and its network are known to be gone.
async fn remove(system: &LocalSystem, engine: &ContainerEngine, name: &str) {
    if engine.is_running(name).await.is_some() {
        let _ = engine.run(&["kill", name]).await;
        let _ = engine.run(&["rm", "--force", name]).await;
    }
    let _ = engine.run(&["network", "rm", name]).await;
    match engine.has_network(name).await {
        Ok(false) => _ = fs::remove_file(system.layout.run_file("containers").join(name)),
        _ => tracing::warn!("{} did not remove {name}; tieline tries again when it next starts", engine.0),
    }
}

/// Removes what the computers of a host that crashed have left.
pub(crate) async fn remove_leftover_computers(system: &LocalSystem) {
    for listed in fs::read_dir(system.layout.run_file("containers")).into_iter().flatten().flatten() {
        let engine = ContainerEngine(fs::read_to_string(listed.path()).unwrap_or_default());
        remove(system, &engine, &listed.file_name().to_string_lossy()).await;
    }
    if std::env::var_os("TIELINE_POD").is_some()
        && let Err(error) = async { Cluster::find().await?.remove_leftovers().await }.await
    {
        tracing::warn!("pods may be left from before: {error:#}");
    }
}

/// Removes the home of a task's computer, which is not running.
pub async fn discard_computer(system: &LocalSystem, task: TaskId) -> Result<()> {
    let Some(ComputerIdentity { name, engine, is_in_cluster, .. }) = ComputerIdentity::load(system, task) else {
        return Ok(());
    };
    if is_in_cluster {
        Cluster::find().await?.discard_home(&name).await?;
    }
    if let Some(engine) = engine {
        engine
            .remove_volume(&name)
            .await
            .with_context(|| format!("{} could not remove the volume {name}", engine.0))?;
    }
    let home = system.layout.task_file(task, NATIVE_HOME);
    if home.exists() {
        layout::remove_folder(&home).await?;
    }
    let _ = fs::remove_file(system.layout.task_file(task, "passwd"));
    Ok(fs::remove_file(system.layout.task_file(task, RECORD))?)
}
