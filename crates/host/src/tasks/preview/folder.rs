//! The folder of one preview. Like a check's, it holds one commit and what the owner's setup makes.

use std::{
    fs::File,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anyhow::{Result, bail};
use tieline_core::text;

use crate::{
    git::{BorrowedRepo, Head, Includes},
    layout::{self, TaskFolder},
    os,
    process::ShellResult,
    sandbox::SandboxPlan,
    tasks::{trial::TrialEgressApprover, workspace::TaskWorkspace},
};

/// Held in a preview's folder for as long as its process lives.
const LOCK: &str = "lock";

pub(super) struct PreviewFolder<'a> {
    pub workspace: &'a TaskWorkspace,
    top: PathBuf,
    files: PathBuf,
    git_dir: PathBuf,
    approver: Arc<TrialEgressApprover>,
    refusals_told: Mutex<usize>,
    _lock: File,
}

impl<'a> PreviewFolder<'a> {
    /// Makes an empty folder, and removes those of previews that were killed.
    pub async fn create(workspace: &'a TaskWorkspace) -> Result<Self> {
        let layout = &workspace.host.layout;
        let chosen = workspace.host.policy()?.folder;
        let place = layout.place_of_folders(chosen.as_deref()).unwrap_or(layout.home().into()).join("previews");
        os::private_folder(&place)?;
        let _creating = layout::lock(place.join(LOCK)).await?;
        for earlier in std::fs::read_dir(&place)?.flatten().map(|entry| entry.path()) {
            if earlier.join(LOCK).exists() && layout::try_lock(&earlier.join(LOCK))?.is_some() {
                layout::remove_folder(&earlier).await?;
            }
        }
        let top = place.canonicalize()?.join(format!("{}-{:08x}", workspace.task, rand::random::<u32>()));
        let [files, git_dir] = ["files", "git"].map(|name| top.join(name));
        for folder in [&files, &git_dir] {
            std::fs::create_dir_all(folder)?;
        }
        let approver = TrialEgressApprover::new(&workspace.rules, workspace.allow_command());
        let lock = layout::lock(top.join(LOCK)).await?;
        Ok(Self { workspace, top, files, git_dir, approver, refusals_told: Mutex::default(), _lock: lock })
    }

    /// Gets the folder onto `commit`. If `base` is the owner's own commit, the setup runs there first, with no sandbox.
    /// It runs on `commit`, in the sandbox, unless that first run holds for the task's files too.
    pub async fn fill(&self, base: &str, commit: &str, say: &impl Fn(String)) -> Result<()> {
        let TaskWorkspace { source, rules, .. } = self.workspace;
        let includes = Includes::of(source).await?;
        self.repo(None)?.create(source, Head::Detached(base)).await?;
        let is_base_trusted = !self.workspace.host.journal.task(self.workspace.task).await?.is_base_untrusted;
        let repo = self.repo(if is_base_trusted { None } else { self.plan_for_commands()? })?;
        repo.check_out(source, None).await?;
        includes.copy_into(&self.files).await?;
        let changes = source.git.changes_between(base, commit).await?;

        let mut pending_setup = rules.setup();
        if let Some(command) = pending_setup.filter(|_| is_base_trusted && self.working_folder().exists()) {
            say(format!("Running the setup: {command}"));
            let marked = repo.mark_files_as_unread().await?;
            let has_passed = self.run_setup(command, None).await?.failure.is_none();
            let read = match marked {
                Some(marked) => Some(repo.files_read_since(marked).await?),
                None => None,
            };
            repo.replace_hard_links_with_copies().await?;
            let matters =
                |change| read.as_ref().is_none_or(|read| read.are_affected_by(change, command, &source.subfolder));
            if has_passed && !changes.iter().any(matters) && !repo.git.is_dirty().await? {
                pending_setup = None;
            }
        }

        let repo = self.repo(self.plan_for_commands()?)?;
        repo.check_out(source, Some(commit)).await?;
        let written = changes.iter().filter(|change| !change.is_removal()).map(|change| change.path.clone());
        repo.widen_for(&written.collect::<Vec<_>>()).await?;
        let Some(command) = pending_setup else { return Ok(()) };
        say(format!("Running the setup on the task's commit: {command}"));
        let ShellResult { failure, output, .. } = self.run_setup(command, self.plan_for_commands()?).await?;
        self.new_refusals().into_iter().for_each(say);
        match failure {
            Some(failure) => bail!("the setup {failure}. Its last output:\n{}", text::tail(output.trim_end(), 4000)),
            None => Ok(()),
        }
    }

    async fn run_setup(&self, command: &str, sandbox: Option<SandboxPlan>) -> Result<ShellResult> {
        let spawner = self.workspace.host.spawner.within(sandbox.as_ref().map(SandboxPlan::build).transpose()?);
        spawner.shell(command, &self.working_folder(), self.workspace.rules.timeout()).await
    }

    fn repo(&self, sandbox: Option<SandboxPlan>) -> Result<BorrowedRepo> {
        let sandbox = sandbox.as_ref().map(SandboxPlan::build).transpose()?;
        BorrowedRepo::open(&self.workspace.host.spawner, &self.files, &self.git_dir, sandbox)
    }

    /// Plans the sandbox for the task's code. It has a worker's caches, so nothing that it does can reach a check.
    pub fn plan_for_commands(&self) -> Result<Option<SandboxPlan>> {
        let Some(repo_sandbox) = self.workspace.repo_sandbox()? else { return Ok(None) };
        let (mut plan, filter) =
            repo_sandbox.for_commands(&self.workspace.source, TaskFolder::Work, self.approver.clone())?;
        plan.write(&self.files);
        plan.write(&self.git_dir);
        plan.set("MISE_TRUSTED_CONFIG_PATHS", &self.files);
        plan.keep_own_network();
        plan.add_proxy(filter, Vec::new())?;
        Ok(Some(plan))
    }

    /// Returns the advice on each host that was refused since the last call.
    pub fn new_refusals(&self) -> Vec<String> {
        let mut refusals = self.approver.refused_hosts();
        let told = std::mem::replace(&mut *self.refusals_told.lock().expect("no panic under the lock"), refusals.len());
        refusals.split_off(told)
    }

    pub fn working_folder(&self) -> PathBuf {
        self.files.join(&self.workspace.source.subfolder).components().collect()
    }

    pub async fn remove(self) -> Result<()> {
        layout::remove_folder(&self.top).await
    }
}
