//! Makes a task's branch and the folder that its worker works in.

use anyhow::{Result, bail, ensure};
use tieline_core::EventBody;
use tieline_store::host::{Checkout, RequestedBase};

use super::TaskWorkspace;
use crate::{
    git::{BorrowedRepo, Head, Includes, SetupFiles, SourceRepo, StartPoint, name_list},
    layout::TaskFolder,
    policy::PermissionMode,
};

/// A folder that has just got its files, and has yet to be set up.
#[derive(Clone, Copy)]
pub(crate) struct NewFolder {
    /// Whether it holds only the owner's own commit, and nothing that a worker wrote.
    pub is_untouched: bool,
    /// Whether the task has only now been given the commit that it starts from.
    pub has_new_base: bool,
}

/// A task's branch, which is to get a new folder.
pub(crate) struct BranchToCheckOut {
    pub name: String,
    pub commit: String,
    /// `None` if the commit holds a worker's files.
    pub start: Option<StartPoint>,
    pub new_folder: NewFolder,
}

impl TaskWorkspace {
    /// Makes the folder, unless the task has one that is ready. It can be cut off anywhere and run again.
    pub async fn check_out(&self) -> Result<Option<NewFolder>> {
        self.move_old_task_over().await?;
        let record = self.host.journal.task(self.task).await?;
        let is_plan = self.rules.mode() == PermissionMode::Plan;
        if let Some(checkout) = record.checkout.as_ref().filter(|checkout| checkout.is_ready)
            && self.folder(TaskFolder::Work).exists()
        {
            self.mend_repository().await?;
            if !checkout.is_for_a_plan || is_plan {
                return Ok(None);
            }
            // The work that follows a plan gets a new folder, in which the setup runs as it does for any new task.
            if self.has_uncommitted_work().await? {
                return self.change_checkout(|checkout| checkout.is_for_a_plan = false).await.map(|()| None);
            }
        }

        let branch = self.make_branch().await?;
        self.make_repository(&branch).await?;
        self.fill_folder(branch.new_folder).await?;
        Ok(Some(branch.new_folder))
    }

    /// Stores what the task's next folder is to hold, and puts the task's branch there.
    pub async fn make_branch(&self) -> Result<BranchToCheckOut> {
        let record = self.host.journal.task(self.task).await?;
        let git = &self.source.git;
        let is_first_branch = record.checkout.is_none();
        let mut first_start = None;
        let (branch, old_tip) = match &record.checkout {
            Some(checkout) => (checkout.branch.clone(), git.tip(&checkout.branch).await?),
            None => {
                let in_home = self.host.layout.folder_in_home(self.task, TaskFolder::Work);
                ensure!(
                    !in_home.exists(),
                    "{} is left from an earlier database on this machine; move it away",
                    in_home.display()
                );
                let name = self.task.to_string();
                let (branch, start) = tokio::try_join!(self.source.free_branch(&name), self.start_again(None, None))?;
                first_start = Some(start);
                (branch, None)
            }
        };
        // A branch with no work on it starts again from today's code, which may mend a setup that failed.
        let earlier_branch = record.checkout.as_ref().and_then(|checkout| checkout.base_branch.clone());
        let merged_tip = record
            .checkout
            .as_ref()
            .and_then(|checkout| checkout.rebase.clone())
            .filter(|rebase| rebase.landed.is_some())
            .and_then(|rebase| rebase.onto);
        let with_work = record.checkout.filter(|checkout| old_tip.as_ref().is_some_and(|tip| *tip != checkout.base));
        let start = if with_work.is_none() && first_start.is_none() {
            Some(self.start_again(earlier_branch.as_deref(), merged_tip).await?)
        } else {
            first_start
        };
        let checkout = match (with_work, &start) {
            (Some(checkout), _) => Checkout { tip: old_tip.clone(), is_ready: false, ..checkout },
            (None, start) => starting_at(branch, start.as_ref().expect("it was just chosen")),
        };
        let checkout = Checkout { is_for_a_plan: self.rules.mode() == PermissionMode::Plan, ..checkout };
        let tip = checkout.tip.clone().expect("it was just set");

        let mut transaction = self.host.journal.edit(self.task).await?;
        let has_new_base = transaction.record.checkout.as_ref().is_none_or(|earlier| earlier.base != checkout.base);
        if has_new_base {
            for notice in start.iter().flat_map(|start| &start.notices) {
                transaction.emit(EventBody::notice(notice)).await?;
            }
        }
        transaction.record.first_ended_at = None;
        transaction.record.task.branch = Some(checkout.branch.clone());
        transaction.record.task.folder =
            Some(self.host.layout.folder_in_home(self.task, TaskFolder::Work).display().to_string());
        transaction.record.checkout = Some(checkout.clone());
        transaction.emit(EventBody::step(format!("is getting a folder on the branch {}", checkout.branch))).await?;
        transaction.commit().await?;

        if is_first_branch {
            // Nobody can have checked out a branch that is not there yet.
            self.update_branch(&checkout.branch, None, &tip).await?;
        } else {
            self.move_branch(&checkout.branch, old_tip.as_deref(), &tip).await?;
        }
        let is_untouched = start.is_some() && !record.is_base_untrusted;
        Ok(BranchToCheckOut {
            name: checkout.branch,
            commit: tip,
            start,
            new_folder: NewFolder { is_untouched, has_new_base },
        })
    }

    /// Chooses the commit that the task starts from, which in a chain has the work of the earlier tasks.
    pub async fn start_again(&self, earlier_branch: Option<&str>, merged_tip: Option<String>) -> Result<StartPoint> {
        let chain = self.host.journal.task(self.task).await?.chain.unwrap_or_default();
        let branch = earlier_branch.or(chain.branch.as_deref());
        match chain.base.filter(|_| !chain.stacked_on.is_empty()) {
            Some(commit) => {
                let branch = branch.map(Into::into);
                Ok(StartPoint { commit, branch, is_from_upstream: false, upstream: None, notices: Vec::new() })
            }
            None => self.start_on_branch(branch, merged_tip.or(chain.merged_tip)).await,
        }
    }

    /// Chooses one of the owner's commits. `merged_tip` is the commit that the forge had once it had merged the task's
    /// pull request. The owner's branch may have diverged from that, or follow a fork, and a follow-up still has to
    /// find the work.
    pub async fn start_on_branch(
        &self,
        earlier_branch: Option<&str>,
        merged_tip: Option<String>,
    ) -> Result<StartPoint> {
        let start = self.choose_start(earlier_branch).await?;
        let git = &self.source.git;
        if let Some(commit) = merged_tip
            && git.commit_of(&commit).await?.is_some()
            && !git.is_ancestor(&commit, &start.commit).await?
        {
            let notices = vec![format!("starts from {commit:.10}, which has its merged pull request.")];
            return Ok(StartPoint { commit, is_from_upstream: true, notices, ..start });
        }
        Ok(start)
    }

    /// A task that was asked to start from a base never falls back on what the owner has checked out.
    async fn choose_start(&self, earlier_branch: Option<&str>) -> Result<StartPoint> {
        let Some(base) = self.host.journal.task(self.task).await?.requested_base else {
            return self.source.choose_start(earlier_branch).await;
        };
        let git = &self.source.git;
        if let Some(branch) = earlier_branch
            && git.tip(branch).await?.is_some()
        {
            return self.source.choose_start(earlier_branch).await;
        }
        let branch = match base {
            RequestedBase::Branch { name } => name,
            RequestedBase::Remote { name, remote, remote_ref } => {
                self.source.follow_remote(&name, &remote, &remote_ref).await?;
                name
            }
            RequestedBase::Commit { commit } => {
                let notices = vec![format!(
                    "starts from the commit {commit:.10} and on no branch, so it lands with `tieline land {} --into BRANCH`.",
                    self.task
                )];
                return Ok(StartPoint { commit, branch: None, is_from_upstream: false, upstream: None, notices });
            }
        };
        ensure!(
            git.tip(&branch).await?.is_some(),
            "the branch {branch}, which the task was to start from, is gone; bring it back, or send a new request"
        );
        self.source.choose_start(Some(&branch)).await
    }

    /// Makes the folder afresh, with its repository and no files.
    pub async fn make_repository(&self, branch: &BranchToCheckOut) -> Result<()> {
        // Whatever is there is from an attempt that never reached a worker.
        self.host.layout.remove_task_folder(self.task, TaskFolder::Work).await?;
        self.save_setup_files(&SetupFiles::default())?;
        self.make_folder(TaskFolder::Work)?;
        let repo = self.repo_within(TaskFolder::Work, None)?;
        repo.create(&self.source, Head::Branch { name: &branch.name, commit: &branch.commit }).await?;
        repo.link_folder()?;
        branch.add_fetched_refs(&repo)
    }

    pub async fn fill_folder(&self, NewFolder { is_untouched, .. }: NewFolder) -> Result<()> {
        let repo = if is_untouched { self.repo_within(TaskFolder::Work, None)? } else { self.repo(TaskFolder::Work)? };
        let (files, notices) = fill_with_files(&repo, &self.source, &Includes::of(&self.source).await?).await?;
        for notice in notices {
            self.host.journal.add_event(self.task, EventBody::notice(notice)).await?;
        }
        self.save_setup_files(&files)
    }

    /// Tells the user if their checkout has changes that the task has started without.
    pub async fn report_uncommitted_changes(&self) -> Result<()> {
        if !self.source.has_uncommitted_changes_on(self.checkout().await?.base_branch.as_deref()).await? {
            return Ok(());
        }
        let words = "starts from the last commit: the checkout's uncommitted changes are not part of it. Commit them \
                     first if a task needs them.";
        self.host.journal.add_event(self.task, EventBody::notice(words)).await
    }

    /// Puts the task's branch in the owner's repository on a commit, unless it has moved from `old_tip` meanwhile.
    pub async fn move_branch(&self, branch: &str, old_tip: Option<&str>, commit: &str) -> Result<()> {
        if old_tip == Some(commit) {
            return Ok(());
        }
        let git = &self.source.git;
        if let Some(other) = git.checked_out_at(branch).await?.filter(|other| other.exists()) {
            bail!(
                "the branch {branch} is checked out in {}; switch that to another branch, and run `tieline host check \
                 {}`",
                other.display(),
                self.task
            );
        }
        self.update_branch(branch, old_tip, commit).await
    }

    async fn update_branch(&self, branch: &str, old_tip: Option<&str>, commit: &str) -> Result<()> {
        let name = format!("refs/heads/{branch}");
        let message = format!("tieline: {}", self.task);
        self.source.git.update_ref(&["-m", &message, &name, commit, old_tip.unwrap_or_default()]).await
    }

    /// Keeps the task's repository usable after the worker has damaged it, or the owner has moved theirs.
    pub async fn mend_repository(&self) -> Result<()> {
        self.make_folder(TaskFolder::Work)?;
        self.repo_within(TaskFolder::Work, None)?.link_folder()?;
        let repo = self.repo(TaskFolder::Work)?;
        if !repo.exists() {
            let Checkout { branch, base, tip, .. } = self.checkout().await?;
            repo.adopt_files(&self.source, &branch, &tip.unwrap_or(base)).await?;
        }
        repo.forget_credentials()?;
        repo.follow_source(&self.source).await
    }
}

impl BranchToCheckOut {
    /// The owner's refs have not moved with the fetch, and the worker's `git diff main` should show its own work.
    pub fn add_fetched_refs(&self, repo: &BorrowedRepo) -> Result<()> {
        if let Some(StartPoint { branch: Some(base_branch), upstream: Some((upstream, newest)), .. }) = &self.start {
            repo.set_ref(&upstream.tracking_ref, newest)?;
            repo.set_ref(&format!("refs/heads/{base_branch}"), &self.commit)?;
        }
        Ok(())
    }
}

/// Checks out a new repository's files, and copies the owner's in. Returns the list of those, and what the user should
/// know, each worded to follow the task's id.
pub(crate) async fn fill_with_files(
    repo: &BorrowedRepo,
    source: &SourceRepo,
    includes: &Includes,
) -> Result<(SetupFiles, Vec<String>)> {
    let problems = repo.check_out(source, None).await?;
    let mut notices: Vec<_> = problems.iter().map(|problem| format!("goes without the submodule {problem}")).collect();
    std::fs::create_dir_all(repo.folder().join(&source.subfolder))?;
    let copied = includes.copy_into(repo.folder()).await?;
    if !copied.skipped.is_empty() {
        let names = name_list(&copied.skipped);
        notices.push(format!("goes without these links, which lead out of the repository: {names}"));
    }
    let mut files = SetupFiles::default();
    files.add_copied(&copied.paths);
    repo.set_excludes(source, &copied.paths)?;
    Ok((files, notices))
}

fn starting_at(branch: String, start: &StartPoint) -> Checkout {
    let base = start.commit.clone();
    let base_branch = start.branch.clone();
    Checkout {
        branch,
        tip: Some(base.clone()),
        base,
        base_branch,
        is_ready: false,
        is_for_a_plan: false,
        old_git_dir: None,
        is_base_from_upstream: start.is_from_upstream,
        rebase: None,
    }
}
