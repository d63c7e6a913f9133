//! One try at an order: applies the task's change to a commit, and has the owner's check and hooks judge the result.

use std::{fs::File, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use tieline_core::{LandingOutcome, text};
use tieline_store::host::{CommitRange, TaskRecord};

use super::{
    order::{LandingKind, LandingOrder},
    outcome::Outcome,
};
use crate::{
    Host,
    git::{Git, Hook, name_list},
    layout,
    policy::History,
    tasks::{
        Workshop,
        history::{self, Applied, NewHistory},
        message,
        place::Place,
        prompts,
        runner::Runner,
    },
};

pub(super) struct Attempt {
    pub order: LandingOrder,
    pub place: Place,
    pub record: TaskRecord,
    /// Git in the owner's repository, for what is written or sent in their name.
    pub git: Git,
    pub change: CommitRange,
    pub message: String,
    is_message_edited: bool,
    /// Whether the task's base is still the upstream's, so that a branch which is only behind it may be brought up to it.
    may_bring_base: bool,
    /// Keeps the task's runner and `prune` away from its folders.
    _claim: File,
}

/// A failure of the check that is the task's doing.
pub(super) struct Failure {
    /// Worded to follow "the check".
    how: String,
    output: String,
}

impl Attempt {
    pub async fn open(host: &Host, order: LandingOrder) -> Result<Self> {
        let (host, task) = (Host { spawner: host.spawner.with_own_tracker(), ..host.clone() }, order.task);
        let claim = layout::lock(host.layout.task_file(task, "lock")).await?;
        let place = Place::open(&host, task, &order.repo, host.policy()?.rules(&order.repo)?.clone()).await?;
        place.move_old_task_over().await?;
        let (record, checkout) = (host.record(task).await?, place.checkout().await?);
        let mut git = place.source.git.clone().with_identity().await?;
        if let Some(socket) = order.ssh_agent.as_ref().filter(|socket| socket.exists()) {
            git = git.with_env("SSH_AUTH_SOCK", socket);
        }

        let (change, proposed) = if order.kind == LandingKind::Undo {
            let CommitRange { from, to } = record.landed.clone().context("it has been undone already")?.range;
            let subject = git.run(&["log", "-1", "--format=%s", "--no-show-signature", &to, "--"]).await?;
            let message = format!("Revert \"{subject}\"\n\nThis reverts commit {to}.");
            (CommitRange { from: to, to: from }, message)
        } else {
            if place.has_folder(&checkout) {
                place.mend_repository().await?;
            }
            require_unchanged(&place, &order).await?;
            let change = match record.landed.as_ref().filter(|landed| landed.work == order.commit) {
                // It lands a second time, and git may have collected the task's own commit since the first.
                Some(landed) => landed.range.clone(),
                None => CommitRange {
                    from: start_of_change(&git, &record, &order, checkout.base).await?,
                    to: order.commit.clone(),
                },
            };
            let message = place.commit_message(&change.from, &change.to).await?;
            (change, message)
        };
        let may_bring_base = order.kind == LandingKind::Branch
            && checkout.is_base_from_upstream
            && is_still_upstreams(&place, &order.branch, &change.from).await?;
        let message = order.message.clone().unwrap_or(proposed.clone());
        let is_message_edited = message != proposed;
        Ok(Self { order, place, record, git, change, message, is_message_edited, may_bring_base, _claim: claim })
    }

    pub async fn apply_on(&self, tip: &str) -> Result<Applied> {
        let (git, is_undo) = (&self.git, self.order.kind == LandingKind::Undo);
        if !is_undo && git.is_ancestor(&self.change.to, tip).await? {
            return Ok(Applied::AlreadyThere);
        }
        let base = &self.change.from;
        let onto = if self.may_bring_base && git.is_ancestor(tip, base).await? { base } else { tip };
        let style = match self.place.rules.history.unwrap_or_default() {
            _ if is_undo => History::Squash,
            History::Rebase if self.is_message_edited => History::Squash,
            style => style,
        };
        let mut applied = history::apply(git, style, &self.change, onto, &self.message).await?;
        if let Applied::Commits(commits) = &mut applied {
            commits.change_messages(|message| message::with_trailers(message, &self.record.task));
        }
        Ok(applied)
    }

    /// Checks `commit`, which is `commits` written without a signature. `base` is a commit of the owner's own. An error is
    /// what only the owner can mend. Whatever this starts has to be [waited for](Self::wind_down) if it is dropped.
    pub async fn judge(
        &self,
        workshop: &Arc<Workshop>,
        (base, commit): (&str, &str),
        commits: &mut NewHistory,
    ) -> Result<Option<Failure>> {
        let (place, task) = (&self.place, &self.record.task);
        let mut runner = Runner::new(&place.host, workshop, task.id, task.priority);
        if place.rules.computer().is_some() {
            runner.seat = Some(workshop.seats.join(task.priority, task.id).await?);
        }
        let judged = self.run_check_and_hooks(&mut runner, (base, commit), commits).await;
        runner.power_off().await??;
        judged
    }

    pub async fn wind_down(&self) {
        tokio::join!(self.place.host.spawner.wait_for_children(), self.place.host.computers.gone(self.order.task));
    }

    async fn run_check_and_hooks(
        &self,
        runner: &mut Runner,
        (base, commit): (&str, &str),
        commits: &mut NewHistory,
    ) -> Result<Option<Failure>> {
        let (place, branch) = (&self.place, &self.order.branch);
        if let Some(check) = place.rules.check() {
            let (verdict, _) = runner.verdict_on(place, base, commit).await?;
            if let Some(how) = verdict.failure {
                let (without_task, _) = runner.verdict_on(place, base, &commits.onto).await?;
                ensure!(
                    without_task.failure.is_none(),
                    "the check `{check}` {how}, and it fails on {branch} without this task too; mend {branch} first. {}{}",
                    verdict.refusals.join(" "),
                    last_output(&verdict.output)
                );
                return Ok(Some(Failure { how, output: verdict.output }));
            }
        }
        // Git runs no hook for a revert either.
        let Some(hooks) = place.hooks().await?.filter(|_| self.order.kind != LandingKind::Undo) else {
            return Ok(None);
        };
        let Some(failure) = runner.run_hooks(place, &hooks, (base, commit), commits).await? else { return Ok(None) };
        let about_message = "Land it with a message that the hook takes, on the dashboard or with --message.";
        match failure.advice.or((failure.hook == Hook::CommitMsg).then(|| about_message.into())) {
            Some(advice) => bail!("the check {}. {advice}{}", failure.how, last_output(&failure.output)),
            None => Ok(Some(Failure { how: failure.how, output: failure.output })),
        }
    }

    /// The owner may have edited the task while its check ran.
    pub async fn write_for_good(&self, commits: &NewHistory) -> Result<String> {
        if self.order.kind != LandingKind::Undo {
            require_unchanged(&self.place, &self.order).await?;
        }
        commits.write(&self.git, self.git.signs_commits().await?).await
    }

    /// Asked before the task is sent back to `tip`, where its worker would have to write the upstream's commits again.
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

    /// `branch` is at `tip`.
    pub fn after_conflict(&self, branch: &str, tip: &str, files: Vec<String>) -> Result<Outcome> {
        ensure!(
            self.order.kind != LandingKind::Undo,
            "later commits on {branch} conflict with the revert, in {}; revert it by hand, or ask for that in a follow-up",
            name_list(&files)
        );
        let prompt = prompts::conflict_on_landing(branch, &files);
        Ok(Outcome::SentBack {
            why: LandingOutcome::Conflict { branch: branch.into(), files },
            onto: tip.into(),
            prompt,
            message: self.message.clone(),
        })
    }

    pub fn after_failure(&self, branch: &str, tip: &str, Failure { how, output }: Failure) -> Result<Outcome> {
        ensure!(
            self.order.kind != LandingKind::Undo,
            "with the revert, the check {how}; undo first what has come to rely on this task.{}",
            last_output(&output)
        );
        let prompt = prompts::failure_on_landing(branch, &how, &output);
        Ok(Outcome::SentBack {
            why: LandingOutcome::CheckFailed { branch: branch.into(), reason: how },
            onto: tip.into(),
            prompt,
            message: self.message.clone(),
        })
    }
}

/// The task's `base`, unless a new pull request follows one that was merged with only the task's earlier commits.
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

async fn require_unchanged(place: &Place, order: &LandingOrder) -> Result<()> {
    place.changes_since(&order.commit).await?.map_or(Ok(()), |changes| bail!(changes))
}

/// Someone may have removed those commits from the upstream since. One that cannot be reached is taken to have them.
async fn is_still_upstreams(place: &Place, branch: &str, base: &str) -> Result<bool> {
    let Some(upstream) = place.source.upstream_of(branch).await? else { return Ok(false) };
    match place.source.fetch(&upstream).await {
        Ok(newest) => place.source.git.is_ancestor(base, &newest).await,
        Err(_) => Ok(true),
    }
}

fn last_output(output: &str) -> String {
    match text::tail(output.trim_end(), 2000) {
        "" => String::new(),
        end => format!("\nIts last output:\n{end}"),
    }
}
