//! The paths of a folder that is made before any task has asked for it, and how a task comes to own them.
//!
//! Such a folder never moves, since a virtual environment, a build and an agent's conversation all hold its path. The
//! task gets links to it. Until then a link in `data/ready` says that the folder is this home's and no task's.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tieline_core::TaskId;

use super::{AGENT_FOLDERS, FolderPaths, Layout, SENT_FILES, TaskFolder, remove_folder};
use crate::os;

const READY_FOLDERS: &str = "ready";
const GIT_DIR: &str = "git";
/// The extension of a task's link to the ready folder that it took, which outlasts that folder.
const EARLIER_FOLDER: &str = "folder";

#[derive(Clone)]
pub(crate) struct ReadyName(String);

impl Layout {
    fn unclaimed_links(&self) -> PathBuf {
        self.home.join("data/ready")
    }

    /// Makes an empty folder that is no task's, and the one for its repository.
    pub(crate) fn make_ready_folder(&self, chosen_place: Option<&Path>) -> Result<(ReadyName, FolderPaths)> {
        let name = ReadyName(format!("{:012x}", rand::random::<u64>() >> 16));
        let place = self.place_of_folders(chosen_place);
        let parent = place.as_ref().unwrap_or(&self.home).join(READY_FOLDERS);
        os::private_folder(&parent).with_context(|| format!("cannot make {}", parent.display()))?;
        let linked_parent = if place.is_some() { parent.canonicalize()? } else { Path::new("..").join(READY_FOLDERS) };
        os::symlink(linked_parent.join(&name.0), self.unclaimed_links().join(&name.0))?;
        let paths = self.ready_paths(&name).context("the link to a new folder is gone")?;
        for folder in [&paths.folder, &paths.git_dir] {
            std::fs::create_dir(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        }
        Ok((name, paths))
    }

    /// Returns `None` once a task has taken the folder.
    fn ready_paths(&self, ReadyName(name): &ReadyName) -> Option<FolderPaths> {
        let folder = self.folder_behind(&self.unclaimed_links().join(name))?;
        Some(FolderPaths {
            name: folder.clone(),
            folder,
            git_dir: self.data_file(name, GIT_DIR),
            agent_folders: self.data_file(name, AGENT_FOLDERS),
            sent_files: self.data_file(name, SENT_FILES),
        })
    }

    /// Makes a ready folder one of a task's. The task must not have that folder yet.
    pub(crate) fn give_ready_folder(&self, ReadyName(name): &ReadyName, task: TaskId, which: TaskFolder) -> Result<()> {
        let in_home = self.folder_in_home(task, which);
        // In this one step the folder stops being a leftover for the next host to remove.
        std::fs::rename(self.unclaimed_links().join(name), &in_home)?;
        os::symlink(format!("{name}.{GIT_DIR}"), self.data_file(task, which.git_extension()))?;
        if which == TaskFolder::Work {
            self.forget_earlier_folder(task);
            os::symlink(in_home.read_link()?, self.data_file(task, EARLIER_FOLDER))?;
            self.add_link_beside_tasks(task);
        }
        Ok(())
    }

    /// Gives a task the folders that a ready worker has mounted. Returns false if the task has one of its own already,
    /// as it does when files came with its request.
    pub(crate) fn give_ready_conversation(&self, ReadyName(name): &ReadyName, task: TaskId) -> bool {
        let link = |extension| os::symlink(format!("{name}.{extension}"), self.data_file(task, extension));
        link(SENT_FILES).and_then(|()| link(AGENT_FOLDERS)).is_ok()
    }

    /// Removes whatever of a ready folder `task` has not taken, or all of it with no task.
    pub(crate) async fn remove_ready_folder(&self, name: &ReadyName, task: Option<TaskId>) -> Result<()> {
        let unclaimed = self.ready_paths(name).into_iter().flat_map(|paths| [paths.folder, paths.git_dir]);
        let if_not_taken = |extension| {
            let path = self.data_file(&name.0, extension);
            task.is_none_or(|task| self.task_file(task, extension) != path).then_some(path)
        };
        let folders: Vec<_> =
            unclaimed.chain([AGENT_FOLDERS, SENT_FILES].into_iter().filter_map(if_not_taken)).collect();
        for folder in folders.iter().filter(|folder| folder.exists()) {
            remove_folder(folder).await?;
        }
        let _ = std::fs::remove_file(self.unclaimed_links().join(&name.0));
        Ok(())
    }

    /// Lists the ready folders that no task has taken.
    pub(crate) fn unclaimed_ready_folders(&self) -> Vec<ReadyName> {
        let links = std::fs::read_dir(self.unclaimed_links()).into_iter().flatten().flatten();
        links.filter_map(|link| link.file_name().into_string().ok()).map(ReadyName).collect()
    }

    /// Has a task's next folder made where its ready folder was, since an agent finds a conversation by its folder.
    pub(super) fn return_to_earlier_folder(&self, task: TaskId) -> Result<()> {
        let in_home = self.folder_in_home(task, TaskFolder::Work);
        if in_home.symlink_metadata().is_err()
            && let Ok(earlier) = self.data_file(task, EARLIER_FOLDER).read_link()
        {
            os::symlink(earlier, in_home)?;
            self.add_link_beside_tasks(task);
        }
        Ok(())
    }

    pub(super) fn forget_earlier_folder(&self, task: TaskId) {
        let _ = std::fs::remove_file(self.data_file(task, EARLIER_FOLDER));
    }

    /// Returns the path that a task's folder would have outside the home if it had not been a ready one.
    fn path_beside_tasks(&self, task: TaskId, which: TaskFolder) -> Option<PathBuf> {
        let folder = self.folder_in_home(task, which).read_link().ok().filter(|folder| folder.is_absolute())?;
        let parent = folder.parent().filter(|parent| parent.ends_with(READY_FOLDERS))?;
        Some(parent.with_file_name(task.to_string()))
    }

    fn add_link_beside_tasks(&self, task: TaskId) {
        if let Some(link) = self.path_beside_tasks(task, TaskFolder::Work) {
            // Another home may have a task of this number there.
            let _ = os::symlink(self.folder(task, TaskFolder::Work), link);
        }
    }

    pub(super) fn remove_link_beside_tasks(&self, task: TaskId, which: TaskFolder) {
        let leads_to_folder = |link: &PathBuf| link.read_link().is_ok_and(|target| target == self.folder(task, which));
        if let Some(link) = self.path_beside_tasks(task, which).filter(leads_to_folder) {
            let _ = std::fs::remove_file(link);
        }
    }
}
