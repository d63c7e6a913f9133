//! A second opinion: another agent reads the request and the diff, in a conversation of its own and a folder that it
//! cannot change. Whatever goes wrong with a review is said in the evidence, and holds no task up.

mod answer;
mod prompts;
mod races;
mod reviewer;

use anyhow::Result;
use sha2::{Digest, Sha256};
use tieline_core::{CheckRetry, EventBody, Evidence, Finding, SecondOpinion, text};

pub(crate) use self::races::{ask_for_comparison, compare_races};
use super::{runner::Runner, workspace::TaskWorkspace};
use crate::{journal::TaskTransaction, layout::TaskFolder};

/// The reviewer's opinion of a task's commit.
pub(crate) struct Review {
    pub opinion: SecondOpinion,
    /// A digest of what the reviewer was given. `None` if the opinion is one that the worker has heard before.
    digest: Option<String>,
}

impl Runner {
    /// Has the repository's reviewer, if there is one, read a commit that has passed its check. The same files are not
    /// reviewed twice for the same request.
    pub(crate) async fn second_opinion(
        &mut self,
        workspace: &TaskWorkspace,
        base: &str,
        evidence: &Evidence,
    ) -> Result<Option<Review>> {
        let Some((reviewer, model)) = workspace.rules.reviewer().filter(|_| !evidence.files.is_empty()) else {
            return Ok(None);
        };
        let request = prompts::request_of(workspace).await?;
        let tree = workspace.source.git.tree_of(&evidence.commit).await?;
        let digest = hex::encode(Sha256::digest(serde_json::json!([reviewer, model, request, tree]).to_string()));
        let reviewing = self.host.journal.task(self.task).await?.reviewing;
        let rounds = reviewing.rounds;
        let earlier_findings =
            reviewing.last.iter().flat_map(|(_, opinion)| opinion.findings.clone()).collect::<Vec<_>>();
        if let Some((_, known)) =
            reviewing.last.filter(|(known, opinion)| *known == digest && opinion.problem.is_none())
        {
            return Ok(Some(Review { opinion: SecondOpinion { rounds, ..known }, digest: None }));
        }
        let diff = prompts::diff_of(workspace, base, &evidence.commit, prompts::DIFF_BYTES).await;
        let prompt = prompts::review(&request, &diff, base, evidence);
        let reply = self.ask_reviewer(workspace, (base, &evidence.commit), prompt).await?;
        let mut opinion = answer::read_opinion(reviewer, reply, &workspace.folder(TaskFolder::Check), &evidence.files);
        if opinion.problem.is_some() {
            // Nothing says that these have been dealt with, and their lines may have moved.
            opinion.findings = earlier_findings.into_iter().map(|finding| Finding { line: None, ..finding }).collect();
        }
        Ok(Some(Review { opinion: SecondOpinion { rounds, ..opinion }, digest: Some(digest) }))
    }
}

impl Review {
    /// Stores a new opinion, and sends its findings to the worker unless they have gone there `most_rounds` times.
    /// Returns whether the task has gone back to its worker.
    pub async fn send_back_findings(&self, transaction: &mut TaskTransaction, most_rounds: u32) -> Result<bool> {
        let Self { opinion, digest: Some(digest) } = self else { return Ok(false) };
        let reviewing = &mut transaction.record.reviewing;
        reviewing.last = Some((digest.clone(), opinion.clone()));
        if opinion.findings.is_empty() || opinion.problem.is_some() || reviewing.rounds >= most_rounds {
            return Ok(false);
        }
        reviewing.rounds += 1;
        let retry = Some(CheckRetry { number: reviewing.rounds, limit: most_rounds });
        let findings = opinion.findings.iter().map(Finding::describe).collect::<Vec<_>>().join("\n");
        transaction.return_to_worker(prompts::findings_for_worker(&findings)).await?;
        let problem = format!("The reviewer {}.", opinion.describe());
        transaction
            .emit(EventBody::Check { problem, retry, detail: text::plain(&findings).into(), evidence: None })
            .await?;
        Ok(true)
    }
}
