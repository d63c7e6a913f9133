//! The folder in which a task's commits are checked.
//!
//! It holds one commit, what the setup made, and what earlier checks built. No other file of the worker's ever gets
//! there.

use std::{
    collections::HashSet,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tieline_core::EventBody;

use super::verdict::{self, CheckVerdict};
use crate::{
    git::{BorrowedRepo, ChangedPath, Head, Includes, SetupRun, is_bytecode, is_cache},
    layout::{self, TaskFolder},
    policy::ComputerRuntime,
    sandbox::SandboxPlan,
    tasks::{ready, runner::Runner, workspace::TaskWorkspace},
};

pub(crate) const STATE_FILE: &str = "check.json";
/// Where a computer notes which hooks of the manifest need not run again.
const HOOKS_THAT_RAN: &str = ".tieline/state";
const BUILD_RULE_FILES: &str = "Makefile GNUmakefile justfile .justfile Rakefile pom.xml";
const INCLUDED_FILE_ENDINGS: &str = "h hh hpp hxx cuh inc inl ipp tpp def mk mak";

/// What the folder holds. The state is stored only while it is true, so a folder that was cut off halfway is made
/// again.
#[derive(Serialize, Deserialize)]
struct CheckFolderState {
    conditions: String,
    commit: String,
    setup: SetupRun,
    #[serde(default)]
    was_set_up_in_advance: bool,
}

impl Runner {
    pub(crate) async fn run_check(
        &mut self,
        workspace: &TaskWorkspace,
        includes: &Includes,
        base: &str,
        commit: &str,
    ) -> Result<CheckVerdict> {
        match self.prepare_check_folder(workspace, includes, base, commit).await? {
            Some(verdict) => Ok(verdict),
            None => self.run_apart_from_other_checks(workspace).await,
        }
    }

    /// Gets the folder onto `commit`. `base` is a commit of the owner's own. Returns a verdict only if the setup
    /// failed.
    pub(crate) async fn prepare_check_folder(
        &mut self,
        workspace: &TaskWorkspace,
        includes: &Includes,
        base: &str,
        commit: &str,
    ) -> Result<Option<CheckVerdict>> {
        self.stop_computer().await?;
        let state_file = workspace.host.layout.task_file(workspace.task, STATE_FILE);
        let conditions = verdict::conditions(workspace, includes);
        let stored = layout::load_json::<CheckFolderState>(&state_file).filter(|state| state.conditions == conditions);
        let _ = std::fs::remove_file(&state_file);
        let mut is_untouched = false;
        let mut state = match stored {
            Some(state) if is_usable(workspace, &state).await? => state,
            _ => match Box::pin(self.take_ready_folder(workspace, base)).await? {
                Some(mut ready) => {
                    let setup = ready.setup_run.take().unwrap_or_default();
                    is_untouched = !ready.has_been_built && setup.commit.is_some();
                    CheckFolderState { conditions, commit: ready.commit.clone(), setup, was_set_up_in_advance: true }
                }
                None => {
                    let setup = Box::pin(self.make_check_folder(workspace, includes, base)).await?;
                    CheckFolderState { conditions, commit: base.into(), setup, was_set_up_in_advance: false }
                }
            },
        };

        let repo = workspace.repo(TaskFolder::Check)?;
        let since_last_check = workspace.source.git.changes_between(&state.commit, commit).await?;
        // In a folder that only the setup has touched, there is nothing to look for.
        let is_switched = is_untouched
            && !since_last_check.iter().any(|change| change.is_removal() || change.is_or_was_gitlink())
            && repo.switch_untouched(&state.commit, commit).await.is_ok();
        if !is_switched {
            repo.clear_locks();
            repo.check_out(&workspace.source, Some(commit)).await?;
        }
        let written = since_last_check.iter().filter(|change| !change.is_removal()).map(|change| change.path.clone());
        repo.widen_for(&written.collect::<Vec<_>>()).await?;
        state.commit = commit.into();

        let made: Vec<_> = state.setup.made.iter().map(PathBuf::from).collect();
        let is_among_made = |change: &ChangedPath| made.iter().any(|made| change.path.starts_with(made));
        let is_known = is_switched && !since_last_check.iter().any(is_among_made);
        let untracked = if is_known { made } else { repo.untracked_roots().await? };
        let is_set_up = is_setup_current(workspace, &state.setup, commit, &untracked).await?;
        let can_build_on = is_set_up && !since_last_check.iter().any(leaves_stale_outputs);
        clean(&repo, &untracked, &state.setup, is_set_up, can_build_on).await?;
        if !is_set_up {
            repo.remove(Path::new(HOOKS_THAT_RAN))?;
            includes.copy_into(repo.folder()).await?;
        }
        self.start_computer(workspace, TaskFolder::Check, false).await?;
        let mut failure = None;
        if !is_set_up {
            (state.setup, failure) = self
                .set_up_for_check(workspace, &repo, commit, workspace.plan_for_commands(TaskFolder::Check)?)
                .await?;
        }
        layout::save_json(&state_file, &state)?;
        Ok(failure)
    }

    /// Makes a ready folder the task's check folder, if it is to be the first and its setup holds for `base`.
    async fn take_ready_folder(&self, workspace: &TaskWorkspace, base: &str) -> Result<Option<ready::ReadyFolder>> {
        let TaskWorkspace { host, source, rules, .. } = workspace;
        let has_had_folder = workspace.folder(TaskFolder::Check).exists();
        if has_had_folder || rules.computer().is_some() || host.journal.task(workspace.task).await?.is_base_untrusted {
            return Ok(None);
        }
        let Some(mut ready) = self.resources.ready_folders.take(workspace, TaskFolder::Check).await? else {
            return Ok(None);
        };
        if !ready.meets(&ready::conditions_of(host, source, rules).await?).await || !ready.can_serve(base).await {
            return Ok(None);
        }
        ready.give_to(workspace, TaskFolder::Check).await?;
        // A check may ask git for the owner's branches and tags.
        workspace.repo_within(TaskFolder::Check, None)?.copy_refs(source).await?;
        Ok(Some(ready))
    }

    /// Makes the check's folder on the base. If that is the owner's own commit, the setup runs there, outside the sandbox.
    async fn make_check_folder(
        &mut self,
        workspace: &TaskWorkspace,
        includes: &Includes,
        base: &str,
    ) -> Result<SetupRun> {
        workspace.host.layout.remove_task_folder(workspace.task, TaskFolder::Check).await?;
        let folder = workspace.make_folder(TaskFolder::Check)?;
        let repo = workspace.repo_within(TaskFolder::Check, None)?;
        repo.create(&workspace.source, Head::Detached(base)).await?;
        if workspace.host.journal.task(workspace.task).await?.is_base_untrusted {
            workspace.repo(TaskFolder::Check)?.check_out(&workspace.source, None).await?;
            return Ok(SetupRun::default());
        }
        repo.check_out(&workspace.source, None).await?;
        if workspace.rules.computer().is_some() || !workspace.working_folder(TaskFolder::Check).exists() {
            return Ok(SetupRun::default());
        }
        includes.copy_into(&folder).await?;
        // If the setup fails here it gets another try on the worker's commit, which may be what mends it.
        Ok(self.set_up_for_check(workspace, &repo, base, None).await?.0)
    }

    /// Runs the setup in the check's folder. Returns a verdict only if the setup failed.
    async fn set_up_for_check(
        &mut self,
        workspace: &TaskWorkspace,
        repo: &BorrowedRepo,
        commit: &str,
        sandbox: Option<SandboxPlan>,
    ) -> Result<(SetupRun, Option<CheckVerdict>)> {
        let command = workspace.rules.setup();
        if let Some(command) = command {
            let whose = if sandbox.is_none() && workspace.rules.is_sandboxed() { "its base" } else { "the commit" };
            let words = format!("is setting up the check's folder on {whose} {commit:.10}: {command}");
            workspace.host.journal.add_event(workspace.task, EventBody::step(words)).await?;
        }
        let setup = command.map(|command| self.run_setup(workspace, TaskFolder::Check, command, sandbox));
        let (run, result) = repo.observe_setup(commit, self.computer.is_none(), setup).await?;
        let failed = result.filter(|result| result.failure.is_some()).zip(command);
        Ok((run, failed.map(|(result, command)| CheckVerdict::of_failed_setup(result, command))))
    }

    /// Runs the check, with a network of its own where it can. Checks that share the machine's network take turns.
    async fn run_apart_from_other_checks(&mut self, workspace: &TaskWorkspace) -> Result<CheckVerdict> {
        let sandbox = if self.computer.is_none() { workspace.plan_for_commands(TaskFolder::Check)? } else { None };
        let has_own_network = sandbox.as_ref().is_some_and(SandboxPlan::has_own_network);
        let resources = self.resources.clone();
        let mut _network_guard = None;
        if !has_own_network && workspace.rules.computer().is_none_or(|runtime| runtime == ComputerRuntime::Native) {
            // A server that the worker left running would answer in place of the commit's.
            self.stop_worker_if_it_can_resume().await;
            _network_guard = resources.shared_network.try_lock().ok();
            if _network_guard.is_none() {
                let words = "is waiting for another task's check, since they share the machine's ports";
                workspace.host.journal.add_event(workspace.task, EventBody::step(words)).await?;
                _network_guard = Some(resources.shared_network.lock().await);
            }
        }
        let (result, _) = self
            .shell(workspace, TaskFolder::Check, workspace.rules.check().unwrap_or_default(), "The check", sandbox)
            .await?;
        Ok(CheckVerdict::of_check(result, has_own_network))
    }
}

/// Has the next check start from a new folder, if this one was set up in advance. Its setup may have taken something
/// from elsewhere that has changed since.
pub(super) fn distrust_ready_folder(workspace: &TaskWorkspace) {
    let state_file = workspace.host.layout.task_file(workspace.task, STATE_FILE);
    if layout::load_json::<CheckFolderState>(&state_file).is_some_and(|state| state.was_set_up_in_advance) {
        let _ = std::fs::remove_file(state_file);
    }
}

/// Returns whether the folder can be used again. A check may have damaged it, and the owner's git may have collected a
/// commit that a rebase left behind.
async fn is_usable(workspace: &TaskWorkspace, state: &CheckFolderState) -> Result<bool> {
    for commit in state.setup.commit.iter().chain([&state.commit]) {
        if workspace.source.git.commit_of(commit).await?.is_none() {
            return Ok(false);
        }
    }
    Ok(workspace.repo_within(TaskFolder::Check, None).is_ok_and(|repo| repo.exists()))
}

/// Returns whether running the setup on `commit` would do what it did before.
async fn is_setup_current(
    workspace: &TaskWorkspace,
    setup: &SetupRun,
    commit: &str,
    untracked: &[PathBuf],
) -> Result<bool> {
    // The hooks of a computer's manifest are a setup too, and nothing says what they read.
    let Some(earlier) = setup.commit.as_ref().filter(|_| workspace.rules.computer().is_none()) else {
        return Ok(false);
    };
    let folder = workspace.folder(TaskFolder::Check);
    let untracked: HashSet<_> = untracked.iter().map(PathBuf::as_path).collect();
    // What the setup made is gone, or lies in a folder that the commit no longer has and that is about to be removed.
    let is_lost = |made: &Path| {
        !is_bytecode(made)
            && (folder.join(made).symlink_metadata().is_err()
                || made.ancestors().skip(1).any(|parent| untracked.contains(parent)))
    };
    if setup.made.iter().any(|made| is_lost(Path::new(made))) {
        return Ok(false);
    }
    let Some(command) = workspace.rules.setup() else { return Ok(true) };
    let matters = |change| setup.is_affected_by(change, command, &workspace.source.subfolder);
    Ok(!workspace.source.git.changes_between(earlier, commit).await?.iter().any(matters))
}

/// Returns whether an incremental build may miss this change. Few tools remove what they made of a file that is gone,
/// and make follows neither its own rules nor the headers that they leave out.
fn leaves_stale_outputs(change: &ChangedPath) -> bool {
    let is_among = |names: &str, name: Option<&OsStr>| {
        name.is_some_and(|name| names.split(' ').any(|listed| name.eq_ignore_ascii_case(listed)))
    };
    change.is_removal()
        || is_among(BUILD_RULE_FILES, change.path.file_name())
        || is_among(INCLUDED_FILE_ENDINGS, change.path.extension())
}

/// Removes the untracked files that could make a check pass where a fresh clone would fail.
///
/// The known caches stay. So does all that git ignores, if a build can go on from where it was.
async fn clean(
    repo: &BorrowedRepo,
    untracked: &[PathBuf],
    setup: &SetupRun,
    is_set_up: bool,
    can_build_on: bool,
) -> Result<()> {
    let made: HashSet<_> = setup.made.iter().map(Path::new).collect();
    let is_unknown = |path: &PathBuf| !made.contains(&**path) && !is_cache(&repo.folder().join(path));
    let ignored =
        if can_build_on && untracked.iter().any(is_unknown) { repo.ignored_roots().await? } else { Vec::new() };
    let ignored: HashSet<_> = ignored.iter().map(PathBuf::as_path).collect();
    for path in untracked {
        let is_in = |roots: &HashSet<&Path>| path.ancestors().any(|folder| roots.contains(folder));
        let stays = if is_in(&made) { is_set_up } else { is_cache(&repo.folder().join(path)) || is_in(&ignored) };
        // Python takes its compiled files for current if the source has the same size and was written in the same
        // second.
        if !stays || is_bytecode(path) {
            repo.remove(path)?;
        }
    }
    Ok(())
}
