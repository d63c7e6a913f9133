//! Moves a task that version 0.1.0 stored, as a worktree of the owner's repository, into a repository of its own.
//!
//! Each step can be done again, and the host store learns of the move last.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tieline_store::host::Checkout;

use super::TaskWorkspace;
use crate::{
    git::SetupFiles,
    host::Host,
    layout::{self, TaskFolder},
    process::StdinSource,
};

const OLD_FILE_LIST: &str = "furniture.json";

/// Moves every old task over. A task that cannot be moved now is tried again when it is next worked on, and then fails
/// with the reason.
pub(crate) async fn move_old_tasks_over(host: &Host) {
    let (open, finished) = tokio::join!(host.store.open_tasks(), host.store.finished_tasks());
    let is_old = |checkout: &Checkout| checkout.old_git_dir.is_some();
    for record in
        open.into_iter().chain(finished).flatten().filter(|record| record.checkout.as_ref().is_some_and(is_old))
    {
        let task = record.task.id;
        let moving = async {
            let _folder_lock = layout::lock(host.layout.task_file(task, "lock")).await?;
            TaskWorkspace::of_any_task(host, task).await?.move_old_task_over().await
        };
        if let Err(error) = moving.await {
            tracing::warn!("{task} has yet to get a repository of its own: {error:#}");
        }
    }
}

impl TaskWorkspace {
    pub async fn move_old_task_over(&self) -> Result<()> {
        let host = &self.host;
        let task = self.task;
        let Some(checkout) = host.journal.task(task).await?.checkout else { return Ok(()) };
        let Some(old_git_dir) = &checkout.old_git_dir else { return Ok(()) };
        let old_git_dir = self.find_old_git_dir(old_git_dir);
        let owners_tip = self.source.git.tip(&checkout.branch).await?;
        let tip = owners_tip.unwrap_or(checkout.base.clone());

        let old_list = host.layout.task_file(task, OLD_FILE_LIST);
        let is_ready = self.move_old_folder().await?;
        if is_ready {
            let list = std::fs::read(&old_list).with_context(|| format!("cannot read {}", old_list.display()))?;
            self.save_setup_files(&SetupFiles::from_file_list(&list)?)?;
            let outside = self.repo_within(TaskFolder::Work, None)?;
            if let Some(old_git_dir) = old_git_dir.as_ref().filter(|_| !outside.exists()) {
                self.copy_contents(old_git_dir, &outside.git_dir).await?;
            }
            outside.link_folder()?;
            let repo = self.repo(TaskFolder::Work)?;
            if !repo.exists() {
                repo.adopt_files(&self.source, &checkout.branch, &tip).await?;
            }
            repo.keep_uncommitted_objects(&tip).await?;
            repo.link_submodules().await?;
        }
        if let Some(old_git_dir) = old_git_dir {
            layout::remove_folder(&old_git_dir).await?;
        }
        let moved = Checkout { tip: Some(tip), is_ready, old_git_dir: None, ..checkout };
        host.journal.update_task(task, |record| record.checkout = Some(moved)).await?;
        let _ = std::fs::remove_file(old_list);
        Ok(())
    }

    /// Finds the worktree's folder in the owner's repository, which may have moved since. Git may also have pruned it,
    /// and given its name to another worktree.
    fn find_old_git_dir(&self, recorded: &Path) -> Option<PathBuf> {
        let found = self.source.common_dir.join("worktrees").join(recorded.file_name()?);
        let gitfile = PathBuf::from(std::fs::read_to_string(found.join("gitdir")).ok()?.trim_end());
        let in_home = self.host.layout.folder_in_home(self.task, TaskFolder::Work);
        let is_ours =
            found.join(gitfile.parent()?.parent()?).canonicalize().ok()? == in_home.parent()?.canonicalize().ok()?;
        is_ours.then_some(found)
    }

    /// Takes the files to where new tasks' folders go. Returns false if the folder is gone.
    async fn move_old_folder(&self) -> Result<bool> {
        let in_home = self.host.layout.folder_in_home(self.task, TaskFolder::Work);
        let on_its_way = in_home.with_extension("moving");
        if in_home.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) && !on_its_way.exists() {
            std::fs::rename(&in_home, &on_its_way)?;
        }
        if on_its_way.exists() {
            let folder = self.make_folder(TaskFolder::Work)?;
            if std::fs::rename(&on_its_way, &folder).is_err() {
                // The new folder is on another file system.
                self.copy_contents(&on_its_way, &folder).await?;
                layout::remove_folder(&on_its_way).await?;
            }
        }
        Ok(in_home.exists())
    }

    /// Copies with modes, times and links, which no library call does.
    async fn copy_contents(&self, from: &Path, to: &Path) -> Result<()> {
        let mut command = self.host.spawner.command("cp", from, StdinSource::Nothing, false);
        command.args(["-af", "."]).arg(to);
        let output = self.host.spawner.output(command, 1 << 20).await?;
        ensure!(output.code == Some(0), "cannot copy {} to {}: {}", from.display(), to.display(), output.stderr);
        Ok(())
    }
}
