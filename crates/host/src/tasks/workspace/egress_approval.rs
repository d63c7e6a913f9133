//! Asks the owner when a sandbox wants to reach a new host, and records all that the sandbox refuses.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::future::BoxFuture;
use tieline_core::{Choice, EventBody, QuestionId, TaskId, TaskState, TaskTransition};
use tieline_store::host::{PromptSubject, WorkerInput, WorkerInputBody, WorkerInputStage};

use super::egress_approval;
use crate::{
    host::Host,
    journal::{QuestionDraft, TaskTransaction},
    policy::{Approvals, NetworkRule, PolicyEditor, Rules},
    sandbox::proxy::{BlockReason, BlockedConnection, Destination, EgressApprover},
};

/// How long a connection waits for the owner. Its prompt stays open after that.
const APPROVAL_TIMEOUT: Duration = Duration::from_secs(120);
/// How many refusals are recorded for one task, so that a scan of the network cannot fill its history.
const MOST_REFUSALS: usize = 100;

/// What runs in the sandbox, which decides in which state of its task it may ask.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SandboxOccupant {
    Worker,
    Check,
    /// tieline's own git, the owner's shell, and a setup that runs before a turn, which nobody is asked for.
    Nobody,
}

pub(crate) struct TaskEgressApprover {
    pub host: Host,
    pub task: TaskId,
    pub repo: PathBuf,
    pub allow_command: String,
    pub occupant: SandboxOccupant,
}

impl EgressApprover for TaskEgressApprover {
    fn rules(&self) -> Vec<NetworkRule> {
        self.current_rules().network.unwrap_or_default()
    }

    fn decide<'a>(
        &'a self,
        destination: &'a Destination,
        hung_up: BoxFuture<'a, ()>,
    ) -> BoxFuture<'a, Result<(), BlockReason>> {
        Box::pin(async move {
            let mut inputs = self.host.store.watch_inputs(self.task);
            let mut given_up = Box::pin(tokio::time::timeout(APPROVAL_TIMEOUT, hung_up));
            loop {
                match self.decision_or_ask(destination).await {
                    Ok(Some(decision)) => return decision,
                    Ok(None) => {}
                    Err(error) => {
                        tracing::warn!("{} cannot ask for {destination}: {error:#}", self.task);
                        return Err(BlockReason::NotAllowed);
                    }
                }
                tokio::select! {
                    () = inputs.changed() => {}
                    _ = &mut given_up => return Err(BlockReason::Unanswered),
                }
            }
        })
    }

    fn report_blocked<'a>(&'a self, refusal: &'a BlockedConnection) -> BoxFuture<'a, String> {
        Box::pin(async move {
            let advice = refusal.advice(&self.allow_command);
            if refusal.reason != BlockReason::Telemetry
                && let Err(error) = egress_approval::record_refusals(&self.host, self.task, [advice.clone()]).await
            {
                tracing::warn!("{advice} {error:#}");
            }
            advice
        })
    }
}

impl TaskEgressApprover {
    fn current_rules(&self) -> Rules {
        self.host.policy().ok().and_then(|mut policy| policy.repos.remove(&self.repo)).unwrap_or_default()
    }

    /// Returns the owner's decision on a host, and asks for it if need be. Returns `None` while the owner has yet to
    /// decide.
    async fn decision_or_ask(&self, destination: &Destination) -> Result<Option<Result<(), BlockReason>>> {
        let mut transaction = self.host.journal.edit(self.task).await?;
        let subject = PromptSubject::Host(destination.host.to_string());
        let is_allowed = transaction.record.allowed.contains(&subject);
        let state = transaction.record.task.state;
        if is_allowed || transaction.record.denied.contains(&subject) {
            self.take_answer(&mut transaction, &subject).await?;
            transaction.commit().await?;
            return Ok(Some(if is_allowed { Ok(()) } else { Err(BlockReason::Denied) }));
        }
        // A server that the worker left running is no reason to hold up the check.
        if self.occupant == SandboxOccupant::Nobody
            || !state.is_open()
            || (self.occupant == SandboxOccupant::Worker && state == TaskState::Checking)
        {
            return Ok(Some(Err(BlockReason::NotAllowed)));
        }
        if !transaction.open_questions().await?.iter().any(|open| open.is_for_a_host()) {
            let who = if self.occupant == SandboxOccupant::Check { "The check" } else { "The worker" };
            let text = format!(
                "{who} wants to connect to {destination}, and could send it anything that this task can \
                 read.\nApproving opens that host for this task. On the machine, --repo opens it for the whole \
                 repository."
            );
            let app_may_approve = self.current_rules().approvals() == Approvals::App;
            // A task that is being checked cannot wait.
            transaction.transition(TaskTransition::Start)?;
            let options = Choice::for_a_host();
            transaction
                .ask(QuestionDraft {
                    options,
                    app_may_approve,
                    subject: Some(subject),
                    ..QuestionDraft::permission(text)
                })
                .await?;
        }
        transaction.commit().await.map(|()| None)
    }

    /// Marks the owner's answer as read. The connection has the answer, so the worker needs no turn to be told.
    async fn take_answer(&self, transaction: &mut TaskTransaction, subject: &PromptSubject) -> Result<()> {
        for input in
            transaction.unread_inputs().await?.into_iter().filter(|input| input.stage == WorkerInputStage::Waiting)
        {
            let WorkerInputBody::Answer { question, answer } = &input.body else { continue };
            if transaction.store.question(*question).await?.is_none_or(|asked| asked.subject.as_ref() != Some(subject))
            {
                continue;
            }
            if answer.text.is_none() && input.files.is_empty() {
                transaction.mark_input_sent(&input).await?;
                transaction.store.put_input(&WorkerInput { stage: WorkerInputStage::Read, ..input }).await?;
            }
            if transaction.record.task.state.is_open() && transaction.open_questions().await?.is_empty() {
                transaction.transition(if self.occupant == SandboxOccupant::Check {
                    TaskTransition::Claim
                } else {
                    TaskTransition::Start
                })?;
            }
        }
        Ok(())
    }
}

/// Puts each refusal that is new in the timeline, and keeps it for the worker's next prompt.
pub(crate) async fn record_refusals(
    host: &Host,
    task: TaskId,
    refusals: impl IntoIterator<Item = String>,
) -> Result<()> {
    let mut transaction = host.journal.edit(task).await?;
    for refusal in refusals {
        if !transaction.record.refusals.contains(&refusal) && transaction.record.refusals.len() < MOST_REFUSALS {
            transaction.emit(EventBody::notice(format!("met the sandbox. {refusal}"))).await?;
            transaction.record.refusals.push(refusal);
        }
    }
    transaction.commit().await
}

/// Returns the repository and the rule that would open, for good, the host that a prompt on this machine asks for.
pub async fn rule_asked_for(host: &Host, question: QuestionId) -> Result<(PathBuf, NetworkRule)> {
    let asked = host.store.begin().await?.question(question).await?.with_context(|| {
        format!("this machine has no question {question}; --repo works only on the machine that runs the task")
    })?;
    let Some(PromptSubject::Host(destination)) = &asked.subject else {
        bail!("question {question} does not ask for a host; --task allows it for the rest of its task");
    };
    Ok((host.journal.task(asked.question.task).await?.task.repo.into(), destination.parse()?))
}

pub async fn add_network_rule(host: &Host, repo: &Path, rule: NetworkRule) -> Result<()> {
    let mut editor = PolicyEditor::open(&host.layout).await?;
    let mut rules = editor.policy()?.rules(repo)?.network().to_vec();
    rules.extend((!rules.contains(&rule)).then_some(rule));
    editor.merge(&["repos", &repo.to_string_lossy()], &Rules { network: Some(rules), ..Rules::default() })?;
    editor.save().map(drop)
}
