//! What only the owner does: settling permission prompts and landing work.

use anyhow::{Result, bail};
use tieline_core::{Landed, Name, QuestionId, Scope, TaskId};
use tieline_hub::{
    oauth::{DecideJoin, device::code_in},
    work::Decide,
};

use crate::{client::Client, home::Home, host, join::Membership, terminal};

#[derive(clap::Args)]
pub struct Decision {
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
pub struct Approval {
    #[command(flatten)]
    decision: Decision,
    /// Allow the same command, edit or tool for the rest of the task
    #[arg(long)]
    task: bool,
    /// Open the host that the prompt asks for to all of the repository's tasks. Run it on the task's machine
    #[arg(long, conflicts_with_all = ["task", "machine"])]
    repo: bool,
}

impl Approval {
    pub async fn run(self, home: &Home) -> Result<()> {
        if !self.repo {
            return self.decision.send(home, true, self.task).await;
        }
        let host = home.host().await?;
        let (repo, rule) = host.rule_asked_for(self.decision.id.parse()?).await?;
        self.decision.send(home, true, true).await?;
        host.add_network_rule(&repo, rule.clone()).await?;
        terminal::note(&format!("{rule} is now open to all tasks in {}.", repo.display()));
        Ok(())
    }
}

impl Decision {
    pub async fn deny(self, home: &Home) -> Result<()> {
        self.send(home, false, false).await
    }

    async fn send(self, home: &Home, allow: bool, for_task: bool) -> Result<()> {
        if let Some(code) = code_in(&self.id) {
            if home.running_hub().is_none()
                && crate::home::variable("URL").is_none()
                && let Some(member) = Membership::load(home, Scope::Machine)?
            {
                bail!("this machine only takes work from {}; run this where that hub runs", member.hub);
            }
            host::print(&crate::tokens::as_owner(home, DecideJoin { code, allow }).await?, self.json);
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
            &Client::of(home)?.call(&Decide { question, allow, for_task, text, machine: self.machine }).await?,
            self.json,
        );
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Land {
    task: TaskId,
    /// The branch to merge into [default: the one that was checked out when the task started]
    #[arg(long, value_name = "BRANCH")]
    into: Option<String>,
    /// Push the work and open a pull request with gh, in place of merging it
    #[arg(long)]
    pr: bool,
}

impl Land {
    pub async fn run(self, home: &Home) -> Result<()> {
        let host = home.host().await?;
        report(self.task, terminal::working("Landing", host.land(self.task, self.into, self.pr)).await?)
    }
}

pub fn report(task: TaskId, landed: Landed) -> Result<()> {
    terminal::print(&match &landed {
        Landed::Merged { branch, tip: Some(tip) } => format!("Landed {task} on {branch} at {tip:.10}."),
        Landed::Conflict { branch, .. } => {
            bail!(
                "{task} {landed}. To have the worker sort it out:\n  tieline host followup {task} \"{}\"",
                Landed::remedy(branch)
            )
        }
        _ => format!("{task} {landed}"),
    });
    Ok(())
}
