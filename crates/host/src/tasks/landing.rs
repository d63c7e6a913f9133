//! An app's wish to land a task, which becomes a prompt that only the owner can allow.

use anyhow::{Context, Result, bail};
use tieline_core::{Landed, Landing, Question, QuestionId, Refusal, Reply, SendId, SendState, Verdict, text};

use super::land::landable;
use crate::{
    Host,
    journal::{Draft, Entry},
};

pub(super) async fn ask(mut entry: Entry, id: &SendId, pull_request: bool) -> Result<Entry> {
    let conflict = |error: anyhow::Error| Refusal::conflict(error.to_string());
    let (task, landing) =
        (entry.id(), Landing { commit: landable(&entry.record).map_err(conflict)?.into(), pull_request });
    let work = entry.record.task.work.clone().context("the task has no work")?;
    if work.files == 0 {
        bail!(Refusal::conflict(format!("{task} changed no file, so there is nothing to land")));
    }
    if let Some(place) = work.landed {
        bail!(Refusal::conflict(format!("{task} has already landed: {place}")));
    }
    if !entry.open_questions().await?.iter().any(|open| open.question.landing.as_ref() == Some(&landing)) {
        let (commit, base) = (text::head(&landing.commit, 10), work.base.unwrap_or("its base branch".into()));
        let text = match pull_request {
            true => format!("Push {task} at {commit}, and open a pull request against {base}"),
            false => format!("Merge {task} at {commit} into {base}"),
        };
        entry.ask(Draft { landing: Some(landing), ..Draft::permission(text) }).await?;
    }
    entry.confirm(id.clone(), SendState::Recorded).await?;
    Ok(entry)
}

/// Lands the task if this reply allows such a prompt, and then returns the prompt as it was and what came of it. Whatever
/// stops the landing refuses the reply, and the prompt stays open.
pub(super) async fn land_if_allowed(
    host: &Host,
    question: QuestionId,
    reply: &Reply,
) -> Result<Option<(Question, Landed)>> {
    let Some(asked) = host.ledger.begin().await?.question(question).await?.map(|asked| asked.question) else {
        return Ok(None);
    };
    let (Some(landing), Ok(Verdict::Accept(answer))) = (&asked.landing, asked.judge(reply, None)) else {
        return Ok(None);
    };
    if !answer.allows() {
        return Ok(None);
    }
    match host.land_for_owner(asked.task, landing).await? {
        ref landed @ Landed::Conflict { ref branch, .. } => {
            bail!(Refusal::conflict(format!(
                "{} {landed}. To have the worker sort it out, send the follow-up \"{}\"",
                asked.task,
                Landed::remedy(branch)
            )))
        }
        landed => Ok(Some((asked, landed))),
    }
}
