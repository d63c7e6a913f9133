//! Marks a changed file as seen. The mark names the file's content, so it lapses when the file changes again.

use serde::{Deserialize, Serialize};
use tieline_core::{Name, Refusal, Scope, TaskId, limits};

use super::Review;
use crate::{
    operation::{Call, Effect, Operation},
    results::Done,
};

/// The most that the paths and the object ids of a review's marks may take.
const MARKS_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MarkSeen {
    task: TaskId,
    machine: Name,
    path: String,
    /// What identifies the file's content. Without it, the mark is taken off.
    object: Option<String>,
}

impl Operation for MarkSeen {
    const NAME: &str = "review_seen";
    const SCOPE: Scope = Scope::Owner;
    /// The mark is a bookmark of the owner's, which nothing but their page reads.
    const EFFECT: Effect = Effect::Reads;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        let Self { task, machine, path, object } = self;
        let message = if object.is_some() { "Marked as seen." } else { "No longer marked as seen." };
        let mark = |review: &mut Review| {
            let Some(object) = object else {
                review.seen.remove(&path);
                return Ok(());
            };
            let is_too_long = path.len() > limits::PATH_CHARS;
            review.seen.insert(path, object);
            if is_too_long
                || review.seen.iter().map(|(path, object)| path.len() + object.len()).sum::<usize>() > MARKS_BYTES
            {
                return Err(Refusal::invalid("this review has no room for more marks"));
            }
            Ok(())
        };
        Review::edit(call, &machine, task, mark).await?;
        Ok(Done::new(message.into()))
    }
}
