//! The owner takes a task's folder over in a terminal, and hands it back.
//!
//! While an [`OpenShell`] is stored, the task's runner waits, no landing is queued and no folder is cleared. The process
//! that stored it holds the folder's lock and the shell's own lock. If that process dies, the host gets the shell's lock
//! and hands the folder back in its place.

mod hand_back;
mod program;
mod waiting;

use std::{fs::File, path::PathBuf, time::Duration};

use anyhow::{Result, bail, ensure};
use tieline_core::{EventBody, Refusal, TaskId, TaskState};
use tokio_util::sync::CancellationToken;

pub(crate) use self::waiting::{hand_back_abandoned_folders, until_shell_is_wanted};
pub use self::{hand_back::HandBackOutcome, program::ShellProgram};
use super::{
    endings::refusal_of_discarded, reminders::OpenShell, resources::SharedResources, runner::Runner,
    workspace::TaskWorkspace,
};
use crate::{host::Host, journal::TaskTransaction, layout, os, process::Spawner, sandbox::SandboxPlan};

/// A worker that has ended its turn holds the folder's lock while it stops.
const FOLDER_LOCK_TIMEOUT: Duration = Duration::from_secs(15);
/// The host holds a shell's lock while it hands back the folder of a shell that was killed.
const SHELL_LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// The owner's hold on one task's folder. It has to be [handed back](Self::hand_back).
pub struct Takeover {
    /// The programs that this handle starts hold a lock of their own, so a starting host does not wait for them.
    host: Host,
    task: TaskId,
    folder_lock: Option<File>,
    _shell_lock: File,
}

fn shell_lock_path(host: &Host, task: TaskId) -> PathBuf {
    host.layout.run_file(&format!("{task}-shell.lock"))
}

fn programs_lock_path(host: &Host, task: TaskId) -> PathBuf {
    host.layout.run_file(&format!("{task}-shell-children.lock"))
}

impl Takeover {
    pub async fn begin(host: &Host, task: TaskId) -> Result<Self> {
        os::can_host()?;
        ensure!(host.store.log_task(task).await?.is_none(), "{task} is the supervisor's, so it has no folder here");
        host.policy()?.rules(host.journal.task(task).await?.task.repo.as_ref())?;
        let Ok(shell_lock) = tokio::time::timeout(SHELL_LOCK_TIMEOUT, layout::lock(shell_lock_path(host, task))).await
        else {
            bail!(Refusal::conflict(format!("{task} is open in another shell")).with_advice("leave that one first"));
        };
        let mut takeover = Self::with_lock(host, task, shell_lock?).await?;

        let folder_lock = host.layout.task_file(task, "lock");
        takeover.folder_lock = layout::try_lock(&folder_lock)?;
        let mut transaction = host.journal.edit(task).await?;
        refuse_if_in_use(&mut transaction, takeover.folder_lock.is_some()).await?;
        // What a killed shell changed has yet to be checked, so its record stays.
        if !OpenShell::is_stored(&mut transaction).await? {
            transaction.store.put_document(&OpenShell { task, opening: None }).await?;
        }
        transaction.commit().await?;
        host.store.announce();

        if takeover.folder_lock.is_none() {
            let Ok(lock) = tokio::time::timeout(FOLDER_LOCK_TIMEOUT, layout::lock(folder_lock)).await else {
                takeover.release().await?;
                bail!(refusal_of_busy(task));
            };
            takeover.folder_lock = Some(lock?);
        }
        Ok(takeover)
    }

    /// Returns once nothing is left running of an earlier shell on the task.
    async fn with_lock(host: &Host, task: TaskId, shell_lock: File) -> Result<Self> {
        let host = Host { spawner: Spawner::with_lock(programs_lock_path(host, task))?, ..host.clone() };
        host.spawner.wait_for_leftovers().await?;
        Ok(Self { host, task, folder_lock: None, _shell_lock: shell_lock })
    }

    /// Runs a program in the folder, which is made again if it was cleared. Returns the program's exit code. `tell` gets
    /// what the owner should know.
    pub async fn run(&self, program: ShellProgram, stop: &CancellationToken, tell: impl Fn(String)) -> Result<u8> {
        let Self { host, task, .. } = self;
        let workspace = self.workspace().await?;
        workspace.repo_sandbox()?;
        let preparing = async {
            let program = program.find(&workspace, &tell).await?;
            self.open_folder(&workspace, &tell).await.map(|()| program)
        };
        let Some(program) = stop.run_until_cancelled(preparing).await.transpose()? else {
            bail!("the shell was not opened");
        };

        let folder = workspace.working_folder(layout::TaskFolder::Work);
        let (command, sandbox) = program.plan(&workspace, &folder, &tell)?;
        let earlier_refusals = host.journal.task(*task).await?.refusals.len();
        let spawner = host.spawner.within(sandbox.as_ref().map(SandboxPlan::build).transpose()?);
        let code = spawner.run_attached(command, &folder, stop).await?;
        host.journal.task(*task).await?.refusals.into_iter().skip(earlier_refusals).for_each(tell);
        Ok(code)
    }

    async fn open_folder(&self, workspace: &TaskWorkspace, tell: &impl Fn(String)) -> Result<()> {
        let task = self.task;
        if self.host.journal.task(task).await?.checkout.is_none_or(|checkout| !workspace.has_folder(&checkout)) {
            tell(format!("{task} has no folder, so it is getting a new one."));
        }
        let mut runner = self.runner().await?;
        let prepared = Box::pin(runner.prepare_workspace(workspace, true)).await;
        drop(runner.release_computer().await?);
        prepared?;

        let fingerprint = hand_back::fingerprint(workspace).await?;
        let mut transaction = self.host.journal.edit(task).await?;
        let earlier = transaction.store.document::<OpenShell>(&task.to_string()).await?.and_then(|shell| shell.opening);
        transaction.store.put_document(&OpenShell { task, opening: earlier.or(Some(fingerprint)) }).await?;
        transaction.emit(EventBody::step("is open in the owner's shell")).await?;
        transaction.commit().await?;
        self.host.store.announce();
        Ok(())
    }

    async fn workspace(&self) -> Result<TaskWorkspace> {
        TaskWorkspace::of_any_task(&self.host, self.task).await
    }

    async fn runner(&self) -> Result<Runner> {
        let priority = self.host.journal.task(self.task).await?.task.priority;
        Ok(Runner::new(&self.host, &SharedResources::without_workers(&self.host), self.task, priority))
    }
}

impl Drop for Takeover {
    fn drop(&mut self) {
        for lock in [programs_lock_path(&self.host, self.task), shell_lock_path(&self.host, self.task)] {
            let _ = std::fs::remove_file(lock);
        }
    }
}

/// With the folder's lock taken, nothing is at work there whatever the task's state says.
async fn refuse_if_in_use(transaction: &mut TaskTransaction, has_folder_lock: bool) -> Result<()> {
    let is_blocked = transaction.open_questions().await?.iter().any(|open| open.blocking || open.question.at_desktop);
    let task = &transaction.record.task;
    let id = task.id;
    if task.discarded.is_some() {
        bail!(refusal_of_discarded(id, format!("{id} is discarded")));
    } else if task.work.as_ref().is_some_and(|work| work.is_landing) {
        bail!(
            Refusal::conflict(format!("{id} is landing"))
                .with_command("stop that instead of waiting for it", format!("tieline host cancel {id}"))
        );
    } else if !has_folder_lock && task.state.is_open() && (task.state != TaskState::Waiting || is_blocked) {
        bail!(refusal_of_busy(id));
    }
    Ok(())
}

fn refusal_of_busy(task: TaskId) -> Refusal {
    Refusal::conflict(format!("{task} is being worked on"))
        .with_command("end its turn first", format!("tieline host stop {task}"))
}
