//! What the owner runs in a task's folder, and the sandbox that it gets.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::{
    agents::{TerminalLaunch, WorkerSpec},
    policy::PermissionMode,
    process::AttachedCommand,
    sandbox::SandboxPlan,
    tasks::workspace::TaskWorkspace,
};

pub enum ShellProgram {
    /// The owner's own shell.
    Shell,
    /// A program and its arguments.
    Command(Vec<OsString>),
    /// The worker's own terminal program, on the task's conversation.
    Agent,
}

pub(super) enum FoundProgram {
    Shell(PathBuf),
    Command(Vec<OsString>),
    Agent { launch: TerminalLaunch, session: String },
}

impl ShellProgram {
    pub(super) async fn find(self, workspace: &TaskWorkspace, tell: &impl Fn(String)) -> Result<FoundProgram> {
        let TaskWorkspace { host, task, .. } = workspace;
        Ok(match self {
            Self::Shell => {
                let mut names = std::env::var_os("SHELL").into_iter().chain(["bash", "sh"].map(Into::into));
                FoundProgram::Shell(
                    names.find_map(|name| which::which(name).ok()).context("no shell was found; set SHELL")?,
                )
            }
            Self::Command(words) => FoundProgram::Command(words),
            Self::Agent => {
                let record = host.journal.task(*task).await?;
                let (name, session) = record.task.worker.zip(record.session).with_context(|| {
                    format!("{task} has no conversation to resume; leave out --agent to get a shell")
                })?;
                let spec = WorkerSpec::named(&host.policy()?, &name)?;
                let launch = TerminalLaunch::prepare(&host.system(), name, spec, tell).await?;
                ensure!(
                    io::stdin().is_terminal() && io::stdout().is_terminal(),
                    "--agent needs a terminal. From a script, use `tieline host followup {task} TEXT`"
                );
                FoundProgram::Agent { launch, session: session.id }
            }
        })
    }
}

impl FoundProgram {
    /// Returns the command, and its sandbox unless the rules turn that off.
    pub fn plan(
        self,
        workspace: &TaskWorkspace,
        folder: &Path,
        tell: &impl Fn(String),
    ) -> Result<(AttachedCommand, Option<SandboxPlan>)> {
        let TaskWorkspace { task, rules, .. } = workspace;
        let place = match (rules.is_sandboxed(), rules.mode()) {
            (false, _) => "with no sandbox",
            (true, PermissionMode::Plan) => "read-only, since its mode is plan",
            (true, _) => "in its sandbox",
        };
        let greeting = format!("{task} is yours until you leave: {}, {place}.", folder.display());
        match self {
            Self::Command(words) => {
                Ok((AttachedCommand { words, ..Default::default() }, workspace.plan_for_owner(None)?))
            }
            Self::Shell(shell) => {
                let mut sandbox = workspace.plan_for_owner(None)?;
                if let Some(plan) = &mut sandbox {
                    plan.open_command([&*shell].into_iter());
                    plan.place_in_home(".bashrc", &format!("PS1='[{task}] \\W \\$ '\n"))?;
                    plan.place_in_home(".zshrc", &format!("PROMPT='[{task}] %1~ %# '\n"))?;
                }
                tell(greeting);
                Ok((AttachedCommand { words: vec![shell.into()], ..Default::default() }, sandbox))
            }
            Self::Agent { launch, session } => {
                let sandbox = workspace.plan_for_owner(Some(&launch))?;
                tell(greeting);
                Ok((launch.command(&session, folder, rules), sandbox))
            }
        }
    }
}
