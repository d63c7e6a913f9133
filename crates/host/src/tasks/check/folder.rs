//! The folder in which a task's commits are checked.
//!
//! It holds one commit, what the setup made, and what earlier checks built. No other file of the worker's ever gets there.

use std::{
    collections::HashSet,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tieline_core::{EventBody, text};

use super::verdict::{self, Verdict};
use crate::{
    git::{BorrowedRepo, ChangedPath, Head, Includes, ReadFiles, is_bytecode, is_cache},
    layout::{self, TaskFolder},
    policy::ComputerRuntime,
    sandbox::SandboxPlan,
    tasks::{place::Place, runner::Runner},
};

pub(in crate::tasks) const STATE_FILE: &str = "check.json";
/// Where a computer notes which hooks of the manifest need not run again.
const HOOKS_THAT_RAN: &str = ".tieline/state";
const BUILD_RULE_FILES: &str = "Makefile GNUmakefile justfile .justfile Rakefile pom.xml";
const INCLUDED_FILE_ENDINGS: &str = "h hh hpp hxx cuh inc inl ipp tpp def mk mak";

/// What the folder holds. It is stored only while it is true, so a folder that was cut off halfway is made again.
#[derive(Serialize, Deserialize)]
struct State {
    conditions: String,
    commit: String,
    setup: SetupRun,
}

#[derive(Default, Serialize, Deserialize)]
struct SetupRun {
    /// The commit that it ran on, if what it did still holds.
    commit: Option<String>,
    /// `None` if it may have read any file.
    read: Option<ReadFiles>,
    /// The untracked files and whole folders that it made, or that were copied in.
    made: Vec<String>,
}

impl Runner {
    pub(super) async fn run_check(
        &mut self,
        place: &Place,
        includes: &Includes,
        base: &str,
        commit: &str,
    ) -> Result<Verdict> {
        match self.prepare_check_folder(place, includes, base, commit).await? {
            Some(verdict) => Ok(verdict),
            None => self.run_apart_from_other_checks(place).await,
        }
    }

    /// Gets the folder onto `commit`. `base` is a commit of the owner's own. The verdict is there if the setup failed.
    pub(super) async fn prepare_check_folder(
        &mut self,
        place: &Place,
        includes: &Includes,
        base: &str,
        commit: &str,
    ) -> Result<Option<Verdict>> {
        self.stop_computer_when_free().await?;
        let (state_file, conditions) =
            (place.host.layout.task_file(place.task, STATE_FILE), verdict::conditions(place, includes));
        let stored = layout::load_json::<State>(&state_file).filter(|state| state.conditions == conditions);
        let _ = std::fs::remove_file(&state_file);
        let mut state = match stored {
            Some(state) if is_usable(place, &state).await? => state,
            _ => State { conditions, commit: base.into(), setup: self.make_check_folder(place, includes, base).await? },
        };

        let repo = place.repo(TaskFolder::Check)?;
        let since_last_check = changes(place, &state.commit, commit).await?;
        repo.clear_locks();
        repo.check_out(&place.source, Some(commit)).await?;
        let written = since_last_check.iter().filter(|change| !change.is_removal()).map(|change| change.path.clone());
        repo.widen_for(&written.collect::<Vec<_>>()).await?;
        state.commit = commit.into();

        let untracked = repo.untracked_roots().await?;
        let is_set_up = still_holds(place, &state.setup, commit, &untracked).await?;
        let can_build_on = is_set_up && !since_last_check.iter().any(leaves_stale_outputs);
        clean(&repo, &untracked, &state.setup, is_set_up, can_build_on).await?;
        if !is_set_up {
            repo.remove(Path::new(HOOKS_THAT_RAN))?;
            includes.copy_into(repo.folder()).await?;
        }
        self.power_on(place, TaskFolder::Check, false).await?;
        let mut failure = None;
        if !is_set_up {
            (state.setup, failure) =
                self.set_up_for_check(place, &repo, commit, place.plan_for_commands(TaskFolder::Check)?).await?;
        }
        layout::save_json(&state_file, &state)?;
        Ok(failure)
    }

    /// The folder starts on the owner's own commit, where the setup may run outside the sandbox.
    async fn make_check_folder(&mut self, place: &Place, includes: &Includes, base: &str) -> Result<SetupRun> {
        place.host.layout.remove_task_folder(place.task, TaskFolder::Check).await?;
        let folder = place.make_folder(TaskFolder::Check)?;
        let repo = place.repo_within(TaskFolder::Check, None)?;
        repo.create(&place.source, Head::Detached(base)).await?;
        repo.check_out(&place.source, None).await?;
        if place.rules.computer().is_some() || !place.working_folder(TaskFolder::Check).exists() {
            return Ok(SetupRun::default());
        }
        includes.copy_into(&folder).await?;
        // If it fails here it gets another try on the worker's commit, which may be what mends it.
        Ok(self.set_up_for_check(place, &repo, base, None).await?.0)
    }

    /// The verdict is there if the setup failed.
    async fn set_up_for_check(
        &mut self,
        place: &Place,
        repo: &BorrowedRepo,
        commit: &str,
        sandbox: Option<SandboxPlan>,
    ) -> Result<(SetupRun, Option<Verdict>)> {
        let before = repo.untracked_roots().await?;
        let (mut run, mut failure) = (SetupRun { commit: Some(commit.into()), ..SetupRun::default() }, None);
        if let Some(command) = place.rules.setup() {
            let words = format!("is running the setup for the check of {}: {command}", text::head(commit, 10));
            place.host.note(place.task, EventBody::step(words)).await?;
            let marked = if self.computer.is_none() { repo.mark_files_as_unread().await? } else { None };
            let ran = self.shell(place, TaskFolder::Check, command, "The setup", sandbox).await?;
            if let Some(marked) = marked {
                run.read = Some(repo.files_read_since(marked).await?);
            }
            repo.replace_hard_links_with_copies().await?;
            failure = ran.failure.is_some().then(|| Verdict::of_failed_setup(ran, command));
            // The next checkout undoes what it did to tracked files.
            if failure.is_some() || repo.git.is_dirty().await? {
                run.commit = None;
            }
        }
        let is_an_earlier_checks = |path: &PathBuf| before.contains(path) && is_cache(&repo.folder().join(path));
        let made = repo.untracked_roots().await?.into_iter().filter(|path| !is_an_earlier_checks(path));
        run.made = made.map(|path| path.to_string_lossy().into()).collect();
        Ok((run, failure))
    }

    /// A check has a network of its own where it can. Those that share the machine's take turns.
    async fn run_apart_from_other_checks(&mut self, place: &Place) -> Result<Verdict> {
        let sandbox = if self.computer.is_none() { place.plan_for_commands(TaskFolder::Check)? } else { None };
        let has_own_network = sandbox.as_ref().is_some_and(SandboxPlan::has_own_network);
        let (workshop, mut _turn) = (self.workshop.clone(), None);
        if !has_own_network && place.rules.computer().is_none_or(|runtime| runtime == ComputerRuntime::Native) {
            // A server that the worker left running would answer in place of the commit's.
            self.dismiss_if_it_can_return().await;
            _turn = workshop.shared_network.try_lock().ok();
            if _turn.is_none() {
                let words = "is waiting for another task's check, since they share the machine's ports";
                place.host.note(place.task, EventBody::step(words)).await?;
                _turn = Some(workshop.shared_network.lock().await);
            }
        }
        let ran =
            self.shell(place, TaskFolder::Check, place.rules.check().unwrap_or_default(), "The check", sandbox).await?;
        Ok(Verdict::of_check(ran, has_own_network))
    }
}

async fn changes(place: &Place, from: &str, to: &str) -> Result<Vec<ChangedPath>> {
    place.source.git.changes(&["diff-tree", "-r", from, to]).await
}

/// A check may have damaged the folder, and the owner's git may have collected a commit that a rebase left behind.
async fn is_usable(place: &Place, state: &State) -> Result<bool> {
    for commit in state.setup.commit.iter().chain([&state.commit]) {
        if place.source.git.commit_of(commit).await?.is_none() {
            return Ok(false);
        }
    }
    Ok(place.repo_within(TaskFolder::Check, None).is_ok_and(|repo| repo.exists()))
}

/// Whether running the setup on `commit` would do what it did before.
async fn still_holds(place: &Place, setup: &SetupRun, commit: &str, untracked: &[PathBuf]) -> Result<bool> {
    // The hooks of a computer's manifest are a setup too, and nothing says what they read.
    let Some(earlier) = setup.commit.as_ref().filter(|_| place.rules.computer().is_none()) else { return Ok(false) };
    let (folder, untracked): (_, HashSet<_>) =
        (place.folder(TaskFolder::Check), untracked.iter().map(PathBuf::as_path).collect());
    // What it made is gone, or lies in a folder that the commit no longer has and that is about to be removed.
    let is_lost = |made: &Path| {
        !is_bytecode(made)
            && (folder.join(made).symlink_metadata().is_err()
                || made.ancestors().skip(1).any(|it| untracked.contains(it)))
    };
    if setup.made.iter().any(|made| is_lost(Path::new(made))) {
        return Ok(false);
    }
    let Some(command) = place.rules.setup() else { return Ok(true) };
    let matters =
        |change| setup.read.as_ref().is_none_or(|it| it.are_affected_by(change, command, &place.source.subfolder));
    Ok(!changes(place, earlier, commit).await?.iter().any(matters))
}

/// Whether an incremental build may miss this change. Few tools remove what they made of a file that is gone, and make
/// follows neither its own rules nor the headers that they leave out.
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
    let ignored = if can_build_on && !untracked.is_empty() { repo.ignored_roots().await? } else { Vec::new() };
    let (made, ignored): (HashSet<_>, HashSet<_>) =
        (setup.made.iter().map(Path::new).collect(), ignored.iter().map(PathBuf::as_path).collect());
    for path in untracked {
        let is_in = |roots: &HashSet<&Path>| path.ancestors().any(|folder| roots.contains(folder));
        let stays = if is_in(&made) { is_set_up } else { is_cache(&repo.folder().join(path)) || is_in(&ignored) };
        // Python takes its compiled files for current if the source has the same size and was written in the same second.
        if !stays || is_bytecode(path) {
            repo.remove(path)?;
        }
    }
    Ok(())
}
