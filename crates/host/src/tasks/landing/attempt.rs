//! Makes one try at an order: applies the task's change to a commit, and has the owner's check and hooks judge the
//! result.

use std::{fs::File, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use tieline_core::{LandingOutcome, text};
use tieline_store::host::{CommitRange, TaskRecord};

use super::{
    order::{LandingKind, LandingOrder},
    outcome::OrderOutcome,
};
use crate::{
    git::{Git, Hook, name_list},
    host::Host,
    layout,
    policy::History,
    tasks::{
        check::CheckPurpose,
        prompts,
        resources::SharedResources,
        runner::Runner,
        workspace::{
            TaskWorkspace,
            history::{self, AppliedChange, NewHistory},
            message,
        },
    },
};

pub(crate) struct LandingAttempt {
    pub order: LandingOrder,
    pub workspace: TaskWorkspace,
    pub record: TaskRecord,
    /// Git in the owner's repository, for what is written or sent in their name.
    pub git: Git,
    pub change: CommitRange,
    pub message: String,
    is_message_edited: bool,
    /// Whether the task's base is still the upstream's, so that a branch which is only behind it may be brought up to
    /// it.
    may_bring_base: bool,
    /// Keeps the task's runner and `prune` away from its folders.
    _folder_lock: File,
}

/// A failure of the check that is the task's doing.
pub(crate) struct LandingCheckFailure {
    /// Worded to follow "the check".
    how: String,
    output: String,
}

impl LandingAttempt {
    pub async fn open(host: &Host, order: LandingOrder) -> Result<Self> {
        let host = host.with_own_tracker();
        let task = order.task;
        let folder_lock = layout::lock(host.layout.task_file(task, "lock")).await?;
        let workspace =
            TaskWorkspace::open(&host, task, &order.repo, host.policy()?.rules(&order.repo)?.clone()).await?;
        workspace.move_old_task_over().await?;
        let record = host.journal.task(task).await?;
        let checkout = workspace.checkout().await?;
        let mut git = workspace.source.git.clone().with_identity().await?;
        if let Some(socket) = order.ssh_agent.as_ref().filter(|socket| socket.exists()) {
            git = git.with_env("SSH_AUTH_SOCK", socket);
        }

        let (change, proposed) = if order.kind == LandingKind::Undo {
            let CommitRange { from, to } = record.landed.clone().context("it has been undone already")?.range;
            let subject = git.run(&["log", "-1", "--format=%s", "--no-show-signature", &to, "--"]).await?;
            let message = format!("Revert \"{subject}\"\n\nThis reverts commit {to}.");
            (CommitRange { from: to, to: from }, message)
        } else {
            if workspace.has_folder(&checkout) {
                workspace.mend_repository().await?;
            }
            require_unchanged(&workspace, &order).await?;
            let change = match record.landed.as_ref().filter(|landed| landed.work == order.commit) {
                // It lands a second time, and git may have collected the task's own commit since the first.
                Some(landed) => landed.range.clone(),
                None => CommitRange {
                    from: start_of_change(&git, &record, &order, checkout.base).await?,
                    to: order.commit.clone(),
                },
            };
            let message = workspace.commit_message(&change.from, &change.to).await?;
            (change, message)
        };
        let may_bring_base = order.kind == LandingKind::Branch
            && checkout.is_base_from_upstream
            && is_still_upstreams(&workspace, &order.branch, &change.from).await?;
        let message = order.message.clone().unwrap_or(proposed.clone());
        let is_message_edited = message != proposed;
        Ok(Self {
            order,
            workspace,
            record,
            git,
            change,
            message,
            is_message_edited,
            may_bring_base,
            _folder_lock: folder_lock,
        })
    }

    pub async fn apply_on(&self, tip: &str) -> Result<AppliedChange> {
        let git = &self.git;
        let is_undo = self.order.kind == LandingKind::Undo;
        if !is_undo && git.is_ancestor(&self.change.to, tip).await? {
            return Ok(AppliedChange::AlreadyThere);
        }
        let base = &self.change.from;
        let onto = if self.may_bring_base && git.is_ancestor(tip, base).await? { base } else { tip };
        let style = match self.workspace.rules.history.unwrap_or_default() {
            _ if is_undo => History::Squash,
            History::Rebase if self.is_message_edited => History::Squash,
            style => style,
        };
        let mut applied = history::apply(git, style, &self.change, onto, &self.message).await?;
        if let AppliedChange::Commits(commits) = &mut applied {
            commits.change_messages(|message| message::with_trailers(message, &self.record.task));
        }
        Ok(applied)
    }

    /// Checks `commit`, which is `commits` written without a signature. `base` is a commit of the owner's own. An error
    /// is what only the owner can mend. Whatever this starts has to be [waited for](Self::wait_until_stopped) if it is
    /// dropped.
    pub async fn judge(
        &self,
        resources: &Arc<SharedResources>,
        (base, commit): (&str, &str),
        commits: &mut NewHistory,
    ) -> Result<Option<LandingCheckFailure>> {
        let workspace = &self.workspace;
        let task = &self.record.task;
        let mut runner = Runner::new(&workspace.host, resources, task.id, task.priority);
        if workspace.rules.computer().is_some() {
            runner.computer_slot = Some(resources.computer_slots.join(task.priority, task.id).await?);
        }
        let judged = self.run_check_and_hooks(&mut runner, (base, commit), commits).await;
        runner.release_computer().await??;
        judged
    }

    pub async fn wait_until_stopped(&self) {
        tokio::join!(
            self.workspace.host.spawner.wait_for_children(),
            self.workspace.host.computers.gone(self.order.task)
        );
    }

    async fn run_check_and_hooks(
        &self,
        runner: &mut Runner,
        (base, commit): (&str, &str),
        commits: &mut NewHistory,
    ) -> Result<Option<LandingCheckFailure>> {
        let workspace = &self.workspace;
        let branch = &self.order.branch;
        if let Some(check) = workspace.rules.check() {
            let (verdict, _) = runner.verdict_on(workspace, base, commit, CheckPurpose::Work).await?;
            if let Some(how) = verdict.failure {
                let (without_task, _) = runner.verdict_on(workspace, base, &commits.onto, CheckPurpose::Base).await?;
                ensure!(
                    without_task.failure.is_none(),
                    "the check `{check}` {how}, and it fails on {branch} without this task too; mend {branch} first. \
                     {}{}",
                    verdict.refusals.join(" "),
                    last_output(&verdict.output)
                );
                return Ok(Some(LandingCheckFailure { how, output: verdict.output }));
            }
        }
        // Git runs no hook for a revert either.
        let Some(hooks) = workspace.hooks().await?.filter(|_| self.order.kind != LandingKind::Undo) else {
            return Ok(None);
        };
        let Some(failure) = runner.run_hooks(workspace, &hooks, (base, commit), commits).await? else {
            return Ok(None);
        };
        let about_message = "Land it with a message that the hook takes, on the dashboard or with --message.";
        match failure.advice.or((failure.hook == Hook::CommitMsg).then(|| about_message.into())) {
            Some(advice) => bail!("the check {}. {advice}{}", failure.how, last_output(&failure.output)),
            None => Ok(Some(LandingCheckFailure { how: failure.how, output: failure.output })),
        }
    }

    /// Writes the commits for good. It looks again for edits, since the owner may have edited the task while its check
    /// ran.
    pub async fn write_final_commits(&self, commits: &NewHistory) -> Result<String> {
        if self.order.kind != LandingKind::Undo {
            require_unchanged(&self.workspace, &self.order).await?;
        }
        commits.write(&self.git, self.git.signs_commits().await?).await
    }

    /// Fails if the task must not be sent back to `tip`, because its worker would have to write the upstream's commits
    /// again there.
    pub async fn require_base_under(&self, tip: &str) -> Result<()> {
        ensure!(
            !self.may_bring_base
                || self.git.is_ancestor(&self.change.from, tip).await?
                || self.git.is_ancestor(tip, &self.change.from).await?,
            "it started from commits of the upstream's that your {} lacks, and does not work without them; pull first",
            self.order.branch
        );
        Ok(())
    }

    /// Decides how the order ends after a conflict with `branch`, which is at `tip`.
    pub fn after_conflict(&self, branch: &str, tip: &str, files: Vec<String>) -> Result<OrderOutcome> {
        ensure!(
            self.order.kind != LandingKind::Undo,
            "later commits on {branch} conflict with the revert, in {}; revert it by hand, or ask for that in a \
             follow-up",
            name_list(&files)
        );
        let prompt = prompts::conflict_on_landing(branch, &files);
        Ok(OrderOutcome::SentBack {
            why: LandingOutcome::Conflict { branch: branch.into(), files },
            onto: tip.into(),
            prompt,
            message: self.message.clone(),
        })
    }

    pub fn after_failure(
        &self,
        branch: &str,
        tip: &str,
        LandingCheckFailure { how, output }: LandingCheckFailure,
    ) -> Result<OrderOutcome> {
        ensure!(
            self.order.kind != LandingKind::Undo,
            "with the revert, the check {how}; undo first what has come to rely on this task.{}",
            last_output(&output)
        );
        let prompt = prompts::failure_on_landing(branch, &how, &output);
        Ok(OrderOutcome::SentBack {
            why: LandingOutcome::CheckFailed { branch: branch.into(), reason: how },
            onto: tip.into(),
            prompt,
            message: self.message.clone(),
        })
    }
}

/// Returns the task's `base`, unless a new pull request follows one that was merged with only the task's earlier
/// commits.
async fn start_of_change(git: &Git, record: &TaskRecord, order: &LandingOrder, base: String) -> Result<String> {
    if let Some(merged) = record.merged_by_pull_request().filter(|_| order.kind == LandingKind::PullRequest)
        && git.commit_of(merged).await?.is_some()
        && git.is_ancestor(&base, merged).await?
        && git.is_ancestor(merged, &order.commit).await?
    {
        return Ok(merged.into());
    }
    Ok(base)
}

async fn require_unchanged(workspace: &TaskWorkspace, order: &LandingOrder) -> Result<()> {
    workspace.changes_since(&order.commit).await?.map_or(Ok(()), |changes| bail!(changes))
}

/// Returns whether the upstream still has `base`, which someone may have removed since. An upstream that cannot be
/// reached is taken to have it.
async fn is_still_upstreams(workspace: &TaskWorkspace, branch: &str, base: &str) -> Result<bool> {
    let Some(upstream) = workspace.source.upstream_of(branch).await? else { return Ok(false) };
    match workspace.source.fetch(&upstream).await {
        Ok(newest) => workspace.source.git.is_ancestor(base, &newest).await,
        Err(_) => Ok(true),
    }
}

fn last_output(output: &str) -> String {
    match text::tail(output.trim_end(), 2000) {
        "" => String::new(),
        end => format!("\nIts last output:\n{end}"),
    }
}
