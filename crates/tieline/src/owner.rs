//! What only the owner does: settling permission prompts and landing work.

use anyhow::{Result, bail};
use tieline_core::{LandingOutcome, Name, QuestionId, Scope, TaskId};
use tieline_host::{os, tasks, tasks::LandingKind, tasks::LandingRequest};
use tieline_hub::{
    auth::oauth::{DecideJoin, device::normalize_user_code},
    tasks::DecidePrompt,
};
use tokio_util::sync::CancellationToken;

use crate::{client::HttpClient, home::TielineHome, host, join::HubMembership, terminal};

#[derive(clap::Args)]
pub struct DecisionArgs {
    /// The prompt's id, from `tieline host questions`, or the code that a joining computer shows
    id: String,
    /// Words for the worker, such as what to do instead. For a prompt in a pane, what `approve` types before Enter
    text: Vec<String>,
    /// Which machine, when two share the id
    #[arg(long, value_name = "NAME")]
    machine: Option<Name>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ApproveArgs {
    #[command(flatten)]
    decision: DecisionArgs,
    /// Allow the same command, edit or tool for the rest of the task
    #[arg(long)]
    task: bool,
    /// Open the host that the prompt asks for to all of the repository's tasks. Run it on the task's machine
    #[arg(long, conflicts_with_all = ["task", "machine"])]
    repo: bool,
}

impl ApproveArgs {
    pub async fn run(self, home: &TielineHome) -> Result<()> {
        if !self.repo {
            return self.decision.send(home, true, self.task).await;
        }
        let host = home.host().await?;
        let (repo, rule) = tasks::rule_asked_for(&host, self.decision.id.parse()?).await?;
        self.decision.send(home, true, true).await?;
        tasks::add_network_rule(&host, &repo, rule.clone()).await?;
        terminal::note(&format!("{rule} is now open to all tasks in {}.", repo.display()));
        Ok(())
    }
}

impl DecisionArgs {
    pub async fn deny(self, home: &TielineHome) -> Result<()> {
        self.send(home, false, false).await
    }

    async fn send(self, home: &TielineHome, allow: bool, for_task: bool) -> Result<()> {
        if let Some(code) = normalize_user_code(&self.id) {
            if home.running_hub().is_none()
                && crate::home::variable("URL").is_none()
                && let Some(member) = HubMembership::load(home, Scope::Machine)?
            {
                bail!("this machine only takes work from {}; run this where that hub runs", member.hub);
            }
            host::print(&crate::tokens::call_as_owner(home, DecideJoin { code, allow }).await?, self.json);
            return Ok(());
        }
        let question: QuestionId = match self.id.parse() {
            Ok(question) => question,
            // A task's prompt can change between reading and typing, so only a prompt's own id is taken.
            Err(_) if self.id.parse::<TaskId>().is_ok() => {
                bail!("that is a task's id; `tieline host questions` shows its prompt's")
            }
            Err(error) => bail!(error),
        };
        let text = Some(terminal::words(self.text)?).filter(|text| !text.is_empty());
        host::print(
            &HttpClient::of(home)?
                .call(&DecidePrompt { question, allow, for_task, text, machine: self.machine, key: None })
                .await?,
            self.json,
        );
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct LandArgs {
    task: TaskId,
    /// The branch to land on [default: the one that was checked out when the task started]
    #[arg(long, value_name = "BRANCH")]
    into: Option<String>,
    /// Push the work and open a pull request, in place of moving your own branch
    #[arg(long)]
    pr: bool,
    /// Your own commit message, or - to read it from standard input [default: the worker's]
    #[arg(long, short, value_name = "TEXT")]
    message: Option<String>,
    /// Revert the task's landing with a new commit, which is checked like any other
    #[arg(long, conflicts_with_all = ["into", "pr"])]
    undo: bool,
}

impl LandArgs {
    pub async fn run(self, home: &TielineHome) -> Result<()> {
        let kind = match (self.undo, self.pr) {
            (true, _) => LandingKind::Undo,
            (_, true) => LandingKind::PullRequest,
            _ => LandingKind::Branch,
        };
        let message = self.message.map(|message| terminal::words(vec![message])).transpose()?;
        let ssh_agent = std::env::var_os("SSH_AUTH_SOCK").map(Into::into);
        let request = LandingRequest { kind, commit: None, into: self.into, message, ssh_agent };

        let host = home.host().await?;
        let stop = CancellationToken::new();
        let shutdown_signal = os::shutdown_signal()?;
        let stop_on_drop = stop.clone().drop_guard();
        tokio::spawn(async move {
            let _stop = stop_on_drop;
            shutdown_signal.await;
        });
        let earlier = host.tasks_built_on(self.task).await?;
        let outcome = terminal::with_spinner("Landing", tasks::land(&host, self.task, request, &stop)).await;
        // The earlier tasks of a chain may have landed although this one has not.
        for task in earlier.into_iter().filter(|_| !self.undo) {
            if let Some(delivered) = host.delivery_of(task).await? {
                print_landing_outcome(task, delivered)?;
            }
        }
        print_landing_outcome(self.task, outcome?)
    }
}

pub fn print_landing_outcome(task: TaskId, landed: LandingOutcome) -> Result<()> {
    terminal::print(&match &landed {
        LandingOutcome::Merged { branch, tip: Some(tip) } => format!("Landed {task} on {branch} at {tip:.10}."),
        LandingOutcome::Queued => bail!(
            "{task} has yet to land. It stays in the queue, which goes on whenever tieline runs; `tieline host cancel {task}` \
             takes it out"
        ),
        _ if landed.went_back_to_worker() => bail!("{task} {landed}. To follow it:\n  tieline host watch {task}"),
        _ => format!("{task} {landed}"),
    });
    Ok(())
}
