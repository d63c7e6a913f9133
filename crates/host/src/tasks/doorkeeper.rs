//! Puts a sandbox's wish for a new host to the owner, and records all that the sandbox refuses.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::future::BoxFuture;
use tieline_core::{Choice, EventBody, QuestionId, TaskId, TaskState, TaskTransition};
use tieline_store::host::{Letter, LetterBody, LetterStage, PromptSubject};

use crate::{
    Host,
    journal::{Draft, Entry},
    policy::{Approvals, NetworkRule, PolicyEditor, Rules},
    sandbox::proxy::{BlockReason, BlockedConnection, Destination, EgressApprover},
};

/// How long a connection waits for the owner. Its prompt stays open after that.
const PATIENCE: Duration = Duration::from_secs(120);
/// For one task, so that a scan of the network cannot fill its history.
const MOST_REFUSALS: usize = 100;

/// What runs in the sandbox, which decides in which state of its task it may ask.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Asker {
    Worker,
    Check,
    /// tieline's own git, and a setup that runs before a turn, which nobody is asked for.
    Nobody,
}

pub(super) struct Doorkeeper {
    pub host: Host,
    pub task: TaskId,
    pub repo: PathBuf,
    pub allow_command: String,
    pub asker: Asker,
}

impl EgressApprover for Doorkeeper {
    fn rules(&self) -> Vec<NetworkRule> {
        self.current_rules().network.unwrap_or_default()
    }

    fn decide<'a>(
        &'a self,
        destination: &'a Destination,
        hung_up: BoxFuture<'a, ()>,
    ) -> BoxFuture<'a, Result<(), BlockReason>> {
        Box::pin(async move {
            let (mut letters, mut given_up) =
                (self.host.store.watch_letters(self.task), Box::pin(tokio::time::timeout(PATIENCE, hung_up)));
            loop {
                match self.look_or_ask(destination).await {
                    Ok(Some(decision)) => return decision,
                    Ok(None) => {}
                    Err(error) => {
                        tracing::warn!("{} cannot ask for {destination}: {error:#}", self.task);
                        return Err(BlockReason::NotAllowed);
                    }
                }
                tokio::select! {
                    () = letters.changed() => {}
                    _ = &mut given_up => return Err(BlockReason::Unanswered),
                }
            }
        })
    }

    fn report_blocked<'a>(&'a self, refusal: &'a BlockedConnection) -> BoxFuture<'a, String> {
        Box::pin(async move {
            let advice = refusal.advice(&self.allow_command);
            if refusal.reason != BlockReason::Telemetry
                && let Err(error) = self.host.record_refusals(self.task, [advice.clone()]).await
            {
                tracing::warn!("{advice} {error:#}");
            }
            advice
        })
    }
}

impl Doorkeeper {
    fn current_rules(&self) -> Rules {
        self.host.policy().ok().and_then(|mut policy| policy.repos.remove(&self.repo)).unwrap_or_default()
    }

    /// Returns `None` while the owner has yet to decide.
    async fn look_or_ask(&self, destination: &Destination) -> Result<Option<Result<(), BlockReason>>> {
        let (mut entry, subject) =
            (self.host.entry(self.task).await?, PromptSubject::Host(destination.host.to_string()));
        let (is_allowed, state) = (entry.record.allowed.contains(&subject), entry.record.task.state);
        if is_allowed || entry.record.denied.contains(&subject) {
            self.take_answer(&mut entry, &subject).await?;
            entry.commit().await?;
            return Ok(Some(if is_allowed { Ok(()) } else { Err(BlockReason::Denied) }));
        }
        // A server that the worker left running is no reason to hold up the check.
        if self.asker == Asker::Nobody
            || !state.is_open()
            || (self.asker == Asker::Worker && state == TaskState::Checking)
        {
            return Ok(Some(Err(BlockReason::NotAllowed)));
        }
        if !entry.open_questions().await?.iter().any(|open| open.is_for_a_host()) {
            let who = if self.asker == Asker::Check { "The check" } else { "The worker" };
            let text = format!(
                "{who} wants to connect to {destination}, and could send it anything that this task can read.\nApproving \
                 opens that host for this task. On the machine, --repo opens it for the whole repository."
            );
            let app_may_approve = self.current_rules().approvals() == Approvals::App;
            // A task that is being checked cannot wait.
            entry.step(TaskTransition::Start)?;
            let options = Choice::for_a_host();
            entry.ask(Draft { options, app_may_approve, subject: Some(subject), ..Draft::permission(text) }).await?;
        }
        entry.commit().await.map(|()| None)
    }

    /// The connection has the answer, so the worker needs no turn to be told.
    async fn take_answer(&self, entry: &mut Entry, subject: &PromptSubject) -> Result<()> {
        for letter in entry.unread().await?.into_iter().filter(|letter| letter.stage == LetterStage::Waiting) {
            let LetterBody::Answer { question, answer } = &letter.body else { continue };
            if entry.tx.question(*question).await?.is_none_or(|asked| asked.subject.as_ref() != Some(subject)) {
                continue;
            }
            if answer.text.is_none() {
                entry.hand_over(&letter).await?;
                entry.tx.put_letter(&Letter { stage: LetterStage::Read, ..letter }).await?;
            }
            if entry.record.task.state.is_open() && entry.open_questions().await?.is_empty() {
                entry.step(if self.asker == Asker::Check { TaskTransition::Claim } else { TaskTransition::Start })?;
            }
        }
        Ok(())
    }
}

impl Host {
    /// Puts each refusal that is new in the timeline, and keeps it for the worker's next prompt.
    pub(super) async fn record_refusals(&self, task: TaskId, refusals: impl IntoIterator<Item = String>) -> Result<()> {
        let mut entry = self.entry(task).await?;
        for refusal in refusals {
            if !entry.record.refusals.contains(&refusal) && entry.record.refusals.len() < MOST_REFUSALS {
                entry.emit(EventBody::notice(format!("met the sandbox. {refusal}"))).await?;
                entry.record.refusals.push(refusal);
            }
        }
        entry.commit().await
    }

    /// The repository and the rule that would open, for good, the host that a prompt on this machine asks for.
    pub async fn rule_asked_for(&self, question: QuestionId) -> Result<(PathBuf, NetworkRule)> {
        let asked = self.store.begin().await?.question(question).await?.with_context(|| {
            format!("this machine has no question {question}; --repo works only on the machine that runs the task")
        })?;
        let Some(PromptSubject::Host(host)) = &asked.subject else {
            bail!("question {question} does not ask for a host; --task allows it for the rest of its task");
        };
        Ok((self.record(asked.question.task).await?.task.repo.into(), host.parse()?))
    }

    pub async fn add_network_rule(&self, repo: &Path, rule: NetworkRule) -> Result<()> {
        let mut editor = PolicyEditor::open(&self.layout).await?;
        let mut rules = editor.policy()?.rules(repo)?.network().to_vec();
        rules.extend((!rules.contains(&rule)).then_some(rule));
        editor.merge(&["repos", &repo.to_string_lossy()], &Rules { network: Some(rules), ..Rules::default() })?;
        editor.save().map(drop)
    }
}
