//! Runs the owner's setup in the worker's folder, and keeps what it does there apart from the worker's work.

use anyhow::{Result, bail};
use tieline_core::{EventBody, text};
use tokio_util::sync::CancellationToken;

use super::Runner;
use crate::{
    git::{BorrowedRepo, SetupFiles},
    layout::TaskFolder,
    policy::PermissionMode,
    process::ShellResult,
    tasks::workspace::{TaskWorkspace, folder::NewFolder},
};

impl Runner {
    /// Runs the setup unless the same one has run here, and then counts the folder as ready. `has_ended` is
    /// cancelled once only the bookkeeping is left.
    pub(crate) async fn set_up(
        &self,
        workspace: &TaskWorkspace,
        new_folder: Option<NewFolder>,
        has_ended: CancellationToken,
    ) -> Result<()> {
        let host = &workspace.host;
        let task = workspace.task;
        let is_untouched = new_folder.is_some_and(|new_folder| new_folder.is_untouched);
        // On the owner's own commit the setup is the owner's own code, which may need to install things.
        let repo = if is_untouched {
            workspace.repo_within(TaskFolder::Work, None)?
        } else {
            workspace.repo(TaskFolder::Work)?
        };
        let mut files = workspace.settled_setup_files(&repo).await?;
        // A plan runs nothing, so it does not wait for a setup.
        let wanted = workspace.rules.setup().filter(|_| workspace.rules.mode() != PermissionMode::Plan);
        if let Some(command) = wanted.filter(|command| files.command.as_deref() != Some(command))
            && ((is_untouched && repo.note_fresh_checkout()) || repo.prepare_for_setup(&files).await?)
        {
            host.journal.add_event(task, EventBody::step(format!("is running the setup: {command}"))).await?;
            let sandbox = if is_untouched { None } else { workspace.plan_for_commands(TaskFolder::Work)? };
            let ShellResult { failure, output, .. } =
                self.run_setup(workspace, TaskFolder::Work, command, sandbox).await?;
            if failure.is_none() {
                has_ended.cancel();
            }
            repo.replace_hard_links_with_copies().await?;
            if let Some(failure) = failure {
                let problem = format!(
                    "the setup command `{command}` {failure}. To change it, run `{} --setup 'COMMAND'`. Its last \
                     output:\n{}",
                    workspace.allow_command(),
                    text::tail(output.trim_end(), 4000)
                );
                if is_untouched {
                    bail!(problem);
                }
                // The worker may have caused it, and has to be able to run and mend it.
                host.journal.add_event(task, EventBody::notice(format!("goes on, although {problem}"))).await?;
            }
            files.command = Some(command.into());
            workspace.save_setup_files(&files)?;
            workspace.settled_setup_files(&repo).await?;
        }
        has_ended.cancel();
        if new_folder.is_some() {
            host.journal
                .update_task(task, |record| {
                    if let Some(checkout) = &mut record.checkout {
                        checkout.is_ready = true;
                    }
                })
                .await?;
        }
        Ok(())
    }
}

impl TaskWorkspace {
    /// Returns the setup's files, with those of a setup that has just ended or was cut off.
    pub async fn settled_setup_files(&self, repo: &BorrowedRepo) -> Result<SetupFiles> {
        let mut files = self.setup_files()?;
        if repo.awaits_setup_account() {
            repo.account_for_setup(&self.source, &mut files).await?;
            self.save_setup_files(&files)?;
            repo.close_setup_account()?;
        }
        Ok(files)
    }
}
