//! `tieline agent`: the owner's settings for this machine. They take effect at once, whether or not it is running.

mod allow;
mod folder;
mod limits;
mod machine;
mod rules;
mod service;
mod service_variables;
pub mod supervisor;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use tieline_core::Name;
use tieline_host::{
    Host,
    agents::{self, NPM_AGENTS},
    npm,
    policy::{CustomWorker, PermissionMode, Policy, PolicyEditor},
    tasks,
    tasks::PruneOutcome,
    tasks::TrialResult,
};

pub use self::{
    allow::allow,
    rules::{RuleFlags, describe},
};
use crate::{ExitCode, home::TielineHome, terminal, up::AgentRunArgs};

#[derive(Subcommand)]
pub enum AgentCommand {
    /// Join this machine to a hub, and keep its host running as a service
    On(machine::AgentOnArgs),
    /// Stop that service. The machine stays joined, so `on` needs no new approval
    Off,
    /// Show this machine's hub, service and link. Exits with 0 only if it is linked
    Status {
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
    /// Choose who does the work on this machine: tieline's own workers, OpenClaw, or a team's ledger
    #[command(subcommand)]
    Supervisor(supervisor::SupervisorCommand),
    /// Allow work in a git repository or in one folder of it, or change its rules. Rules that you leave out stay as they are
    Allow {
        dir: PathBuf,
        #[command(flatten)]
        rules: Box<RuleFlags>,
    },
    /// Run a command in an empty folder, in the sandbox that a repository's check gets, and say what that refused
    Try {
        dir: PathBuf,
        /// A program and its arguments, or one quoted line for a shell
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
        /// How many times to run it, for measuring a sandbox's start
        #[arg(long, hide = true, default_value_t = 1)]
        times: u32,
    },
    /// Stop allowing work in a repository
    Disallow { dir: PathBuf },
    /// List the allowed repositories and their rules
    List,
    /// Add, remove, fetch and list coding agents
    #[command(subcommand)]
    Worker(WorkerCommand),
    /// Show or change this machine's limits
    Limits(limits::LimitFlags),
    /// Show or change where new tasks' folders go
    Folder { dir: Option<PathBuf> },
    /// Clear the folders of finished tasks whose work is merged
    Prune {
        /// Clear those with unmerged work too. It is committed first, and its branch is kept
        #[arg(long)]
        force: bool,
    },
    /// Run this machine's host alone, linked to a hub elsewhere
    Run(AgentRunArgs),
}

#[derive(Subcommand)]
pub enum WorkerCommand {
    /// Add any program that speaks the Agent Client Protocol, and try whether it starts
    Add {
        name: Name,
        /// The agent's own id for one of our modes, if tieline does not know it, such as edit=build
        #[arg(long, value_name = "MODE=ID", value_parser = parse_mode_id)]
        mode_id: Vec<(PermissionMode, String)>,
        #[arg(last = true, required = true, value_name = "CMD")]
        command: Vec<String>,
    },
    /// Remove a worker that you added
    Remove { name: Name },
    /// Fetch the adapter of claude, codex, gemini, opencode or qwen now, rather than on its first task
    Fetch { name: Name },
    /// List the workers
    List,
}

fn parse_mode_id(text: &str) -> Result<(PermissionMode, String)> {
    let (mode, id) = text.split_once('=').context("write it as MODE=ID, such as edit=build")?;
    Ok((mode.parse()?, id.into()))
}

impl AgentCommand {
    pub async fn run(self, home: &TielineHome) -> Result<ExitCode> {
        let changes_settings = matches!(
            self,
            Self::Disallow { .. }
                | Self::Limits { .. }
                | Self::Worker(WorkerCommand::Add { .. } | WorkerCommand::Remove { .. })
        );
        match self {
            Self::On(args) => args.run(home).await?,
            Self::Off => machine::off(home).await?,
            Self::Status { json } => return machine::status(home, json).await,
            Self::Supervisor(command) => return command.run(home).await,
            Self::Allow { dir, rules } => {
                let (policy, root) = allow(home, &home.host().await?, &dir, &rules).await?;
                terminal::print(&format!("Allowed {}", describe(&policy, &root, &policy.repos[&root])));
            }
            Self::Try { dir, command, times } => {
                let line = match &command[..] {
                    [line] => line.clone(),
                    words => shlex::try_join(words.iter().map(String::as_str))?,
                };
                let TrialResult { output, failure, refusals } =
                    tasks::try_command(&home.host().await?, &dir, &line, times).await?;
                terminal::print(output.trim_end());
                for refusal in &refusals {
                    terminal::note(refusal);
                }
                failure.map_or(Ok(()), |failure| bail!("the command {failure}"))?;
            }
            Self::Disallow { dir } => {
                let root = dir.canonicalize().or_else(|_| std::path::absolute(&dir))?;
                let mut editor = PolicyEditor::open(&home.layout()).await?;
                let shown = root.display();
                ensure!(
                    editor.remove("repos", &root.to_string_lossy()),
                    "{shown} is not allowed; `tieline agent list` shows what is"
                );
                editor.save()?;
                terminal::print(&format!("{shown} is no longer allowed. Its open tasks stop before their next turn."));
            }
            Self::List => {
                let policy = Policy::load(&home.layout())?;
                for (path, rules) in &policy.repos {
                    terminal::print(&describe(&policy, path, rules));
                }
                if policy.repos.is_empty() {
                    terminal::note("No repository is allowed. Add one with `tieline agent allow DIR`.");
                }
            }
            Self::Worker(command) => command.run(home).await?,
            Self::Limits(flags) => flags.run(home).await?,
            Self::Folder { dir } => folder::run(home, dir.as_deref()).await?,
            Self::Prune { force } => return prune(&home.host().await?, force).await,
            Self::Run(args) => args.run(home).await?,
        }
        if changes_settings {
            home.host().await?.announce_settings();
        }
        Ok(0)
    }
}

/// Returns this shell's `PATH`, without the folders that would mean something else from elsewhere.
fn absolute_search_path() -> Option<String> {
    let path = std::env::var("PATH").ok()?;
    Some(path.split(':').filter(|folder| folder.starts_with('/')).collect::<Vec<_>>().join(":"))
}

impl WorkerCommand {
    async fn run(self, home: &TielineHome) -> Result<()> {
        match self {
            Self::Add { name, mode_id, mut command } => {
                // The program is stored by its full path, so that it means the same from a task's folder and under a
                // service's PATH.
                if let Ok(Ok(path)) = which::which(&command[0]).map(std::path::absolute) {
                    command[0] = path.display().to_string();
                }
                for argument in command.iter_mut().skip(1).filter(|argument| Path::new(argument).is_file()) {
                    *argument = std::path::absolute(&argument)?.display().to_string();
                }
                let mut editor = PolicyEditor::open(&home.layout()).await?;
                editor.remove("workers", name.as_str());
                editor.merge(
                    &["workers", name.as_str()],
                    &CustomWorker { command, path: absolute_search_path(), modes: mode_id.into_iter().collect() },
                )?;
                editor.save()?;
                terminal::print(&format!("Added {name}. Use it with: tieline agent allow DIR --worker {name}"));
                if agents::choose(&Policy::load(&home.layout())?, None)? == name {
                    terminal::note("Each repository that names no worker now uses it.");
                }
                match terminal::with_spinner("Trying it", tasks::try_worker(&home.host().await?, name)).await {
                    Ok(()) => terminal::note("It starts in the sandbox, and opens a session."),
                    Err(error) => terminal::note(&format!("Its trial in the sandbox failed: {error:#}")),
                }
            }
            Self::Remove { name } => {
                let mut editor = PolicyEditor::open(&home.layout()).await?;
                ensure!(
                    editor.remove("workers", name.as_str()),
                    "you added no worker named {name}; see `tieline agent worker list`"
                );
                let policy = editor.save()?;
                terminal::print(&format!("Removed {name}."));
                for (path, _) in policy.repos.iter().filter(|(_, rules)| rules.workers().contains(&name)) {
                    let dir = terminal::quoted(path);
                    terminal::note(&format!(
                        "{dir} still names it. Choose another: tieline agent allow {dir} --worker NAME"
                    ));
                }
            }
            Self::Fetch { name } => {
                let Some(known) = NPM_AGENTS.iter().find(|known| known.adapter.name == name.as_str()) else {
                    bail!(
                        "tieline fetches only {}; install any other yourself",
                        tieline_host::agents::npm_agent_names()
                    );
                };
                let program =
                    npm::program(&home.host().await?.system(), &known.adapter, |line| terminal::note(&line)).await?;
                terminal::print(&program.to_string_lossy());
            }
            Self::List => {
                let policy = Policy::load(&home.layout())?;
                let host = home.host().await?;
                for (name, custom) in &policy.workers {
                    terminal::print(&format!(
                        "{name}\t{}",
                        shlex::try_join(custom.command.iter().map(String::as_str))?
                    ));
                }
                for known in
                    NPM_AGENTS.iter().filter(|known| !policy.workers.contains_key(&Name::nearest(known.adapter.name)))
                {
                    let fetched = if npm::has_fetched(&host.system(), &known.adapter) {
                        "fetched"
                    } else {
                        "fetched on first use"
                    };
                    terminal::print(&format!(
                        "{}\t{} through {} {}, {fetched}",
                        known.adapter.name, known.adapter.title, known.adapter.id, known.adapter.version
                    ));
                }
            }
        }
        Ok(())
    }
}

async fn prune(host: &Host, force: bool) -> Result<ExitCode> {
    let tasks = tasks::prunable(host).await?;
    let mut kept = false;
    let mut code = 0;
    if tasks.is_empty() {
        terminal::note("No finished task has a folder.");
    }
    for task in tasks {
        match tasks::prune(host, task, force).await {
            Ok(PruneOutcome::Removed) => terminal::print(&format!("{task} removed")),
            Ok(PruneOutcome::RemovedKeepingBranch(branch)) => {
                terminal::print(&format!("{task} removed; its work stays on {branch}"))
            }
            Ok(PruneOutcome::Kept(why)) => {
                terminal::print(&format!("{task} kept: {why}"));
                kept = true;
            }
            Err(error) => {
                terminal::note(&format!("{task} could not be pruned: {error:#}"));
                code = 1;
            }
        }
    }
    if kept && !force {
        terminal::note(
            "Land what you want with `tieline land`, or clear the rest with --force, which keeps their branches.",
        );
    }
    Ok(code)
}
