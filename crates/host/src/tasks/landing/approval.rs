//! Turns an app's request to land a task into a prompt that only the owner can allow.

use anyhow::{Result, bail};
use tieline_core::{LandingApproval, Refusal, SendId, SendState, TaskId, text};

use super::{chain::earlier_tasks_to_land, order::landable_work};
use crate::journal::{QuestionDraft, TaskTransaction};

pub(crate) async fn ask(mut transaction: TaskTransaction, id: &SendId, pull_request: bool) -> Result<TaskTransaction> {
    let task = transaction.id();
    let work = landable_work(&transaction.record)?.clone();
    if let Some(landed_in) = work.landed {
        bail!(Refusal::conflict(format!("{task} has already landed: {landed_in}")));
    }
    if work.is_landing {
        bail!(
            Refusal::conflict(format!("{task} is already landing"))
                .with_advice("its status will say what comes of that")
        );
    }
    let landing = LandingApproval { commit: work.commit, pull_request, message: None, into: None };
    if !transaction.open_questions().await?.iter().any(|open| open.question.landing.as_ref() == Some(&landing)) {
        let commit = text::head(&landing.commit, 10);
        let base = work.base.unwrap_or("its base branch".into());
        let earlier = earlier_tasks_to_land(&mut transaction).await?;
        let first = TaskId::list(&earlier);
        let text = match (pull_request, work.brings_upstream) {
            (true, _) if !earlier.is_empty() => {
                format!(
                    "Push {first} and then {task} at {commit}, each as a pull request against {base} once the one before it is merged"
                )
            }
            (false, _) if !earlier.is_empty() => format!("Land {first} and then {task} at {commit} on {base}"),
            (true, _) => format!("Push {task} at {commit}, and open a pull request against {base}"),
            (false, true) => format!("Bring {base} up to its upstream, and land {task} at {commit} on it"),
            (false, false) => format!("Land {task} at {commit} on {base}"),
        };
        transaction.ask(QuestionDraft { landing: Some(landing), ..QuestionDraft::permission(text) }).await?;
    }
    transaction.confirm_send(id.clone(), SendState::Recorded).await?;
    Ok(transaction)
}
