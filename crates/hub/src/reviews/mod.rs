//! The owner's review of a task's changes: their comments, the files that they have seen, and their last look.
//!
//! A review is on the hub, so it is the same on each of the owner's devices. The worker gets it as one follow-up.

mod anchor;
mod comments;
mod seen;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{IdempotencyKey, Name, Refusal, TaskId};

pub(crate) use self::{
    anchor::CommentAnchor,
    comments::{RemoveComment, ReviewComment, SaveComment, SendReview},
    seen::MarkSeen,
};
use crate::{operation::Call, tasks::require_task_on_machine};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Review {
    /// Oldest first.
    pub comments: Vec<ReviewComment>,
    /// Each file that was marked as seen, with the git object that it then was.
    pub seen: BTreeMap<String, String>,
    /// The commit whose changes the owner last opened, and the commit that they had opened before it.
    looked_at: Option<String>,
    looked_at_before: Option<String>,
    /// The key of the last send, by which a retry of it is known.
    sent_key: Option<IdempotencyKey>,
}

impl Review {
    pub async fn load(call: &Call, machine: &Name, task: TaskId) -> Result<Self, Refusal> {
        Ok(call.hub.store.review(call.caller.account, machine, task).await?)
    }

    /// Changes a task's review in one transaction, and returns it as it then is.
    pub async fn edit(
        call: &Call,
        machine: &Name,
        task: TaskId,
        change: impl FnOnce(&mut Self) -> Result<(), Refusal>,
    ) -> Result<Self, Refusal> {
        require_task_on_machine(call, machine, task).await?;
        let mut tx = call.hub.store.begin_review(call.caller.account, machine, task).await?;
        let mut review: Self = tx.read().await?;
        change(&mut review)?;
        tx.commit(&review, review.unsent_comments().count(), Timestamp::now()).await?;
        Ok(review)
    }

    /// Returns the commit that the owner had looked at before the task came to `commit`. Looking at `commit` does not
    /// change the answer, so a reload shows the same changes.
    pub fn look_before(&self, commit: &str) -> Option<&str> {
        if self.has_looked_at(commit) { self.looked_at_before.as_deref() } else { self.looked_at.as_deref() }
    }

    pub fn has_looked_at(&self, commit: &str) -> bool {
        self.looked_at.as_deref() == Some(commit)
    }

    pub fn record_look(&mut self, commit: &str) {
        if !self.has_looked_at(commit) {
            self.looked_at_before = self.looked_at.replace(commit.into());
        }
    }

    pub fn unsent_comments(&self) -> impl Iterator<Item = &ReviewComment> {
        self.comments.iter().filter(|comment| comment.sent.is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_is_compared_with_the_last_one_that_was_opened() {
        let mut review = Review::default();
        review.record_look("first");
        assert_eq!(review.look_before("first"), None);
        assert_eq!(review.look_before("third"), Some("first"));
        review.record_look("third");
        review.record_look("third");
        assert_eq!([review.look_before("third"), review.look_before("fourth")], [Some("first"), Some("third")]);
    }
}
