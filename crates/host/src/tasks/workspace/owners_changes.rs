//! What the owner has done by hand to a task that had ended: edits in its folder, and commits on its branch.

use std::path::PathBuf;

use anyhow::Result;
use tieline_core::{EventBody, text};
use tieline_store::host::Checkout;

use super::TaskWorkspace;
use crate::{git::name_list, layout::TaskFolder};

impl TaskWorkspace {
    pub fn has_folder(&self, checkout: &Checkout) -> bool {
        checkout.is_ready && self.folder(TaskFolder::Work).exists()
    }

    /// Lists the files in the folder that differ from what tieline last put on the branch. `None` if they cannot be
    /// committed.
    async fn uncommitted_paths(&self) -> Result<Option<Vec<PathBuf>>> {
        let repo = self.repo(TaskFolder::Work)?;
        let checkout = self.checkout().await?;
        let staged = repo.stage(&self.settled_setup_files(&repo).await?).await?;
        if !staged.objections.is_empty() {
            return Ok(None);
        }
        let changes = staged.git.changes(&["diff-index", "--cached", &checkout.tip.unwrap_or(checkout.base)]).await?;
        Ok(Some(changes.into_iter().map(|change| change.path).collect()))
    }

    pub async fn has_uncommitted_work(&self) -> Result<bool> {
        Ok(self.uncommitted_paths().await?.is_none_or(|paths| !paths.is_empty()))
    }

    /// Returns a sentence that names what has changed since the task completed with `result`, and says what to do.
    pub async fn changes_since(&self, result: &str) -> Result<Option<String>> {
        let checkout = self.checkout().await?;
        let task = self.task;
        let mut found = Vec::new();
        if let Some(tip) = self.source.git.tip(&checkout.branch).await?.filter(|tip| tip != result) {
            let paths = self.changed_paths(result, &tip).await?;
            let files = if paths.is_empty() { String::new() } else { format!(", which changes {}", name_list(&paths)) };
            found.push(format!("its branch {} is now at {}{files}", checkout.branch, text::head(&tip, 10)));
        }
        if self.has_folder(&checkout) {
            let folder = self.folder(TaskFolder::Work).display().to_string();
            match self.uncommitted_paths().await? {
                Some(paths) if paths.is_empty() => {}
                Some(paths) => found.push(format!("its folder {folder} has changes to {}", name_list(&paths))),
                None => found.push(format!("its folder {folder} has changes that cannot be committed")),
            }
        }
        Ok((!found.is_empty()).then(|| {
            format!(
                "{task} has been changed by hand since it was checked: {}. To make that part of it, run `tieline host \
                 check {task}`; or else undo it",
                found.join(", and ")
            )
        }))
    }

    /// Brings the folder to the commit that the owner has put the task's branch on. If the folder has work of its own
    /// too, the worker is later asked to merge the two.
    pub async fn follow_owners_branch(&self) -> Result<()> {
        let checkout = self.checkout().await?;
        let owners_tip = self.source.git.tip(&checkout.branch).await?;
        let Some(tip) = owners_tip.filter(|tip| checkout.tip.as_ref() != Some(tip)) else { return Ok(()) };
        if checkout.rebase.is_some_and(|rebase| rebase.is_folder_saved) || self.has_uncommitted_work().await? {
            return Ok(());
        }
        self.repo(TaskFolder::Work)?.reset_to(&self.source, &checkout.branch, &tip).await?;
        let words = format!("has taken up your commit {} on {}", text::head(&tip, 10), checkout.branch);
        if let Some(folder) = self.source.git.checked_out_at(&checkout.branch).await? {
            let warning = format!(
                "can add no commit to its branch while {} has that checked out; switch away from it",
                folder.display()
            );
            self.host.journal.add_event(self.task, EventBody::notice(warning)).await?;
        }
        self.change_checkout(|checkout| checkout.tip = Some(tip)).await?;
        self.host.journal.add_event(self.task, EventBody::step(words)).await
    }
}
