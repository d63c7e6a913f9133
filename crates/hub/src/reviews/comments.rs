//! Comments on a task's changes, and sending them to its worker. None of this is a tool: a review is the owner's own.

use std::fmt::Write;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{IdempotencyKey, Name, Refusal, Scope, TaskId, limits};

use super::{CommentAnchor, Review};
use crate::{
    operation::{Call, Effect, Operation},
    results::Done,
    tasks::SendFollowup,
};

/// A review keeps this many comments. The oldest that were sent make room for new ones.
const COMMENTS_KEPT: usize = 200;
/// Leaves room in the follow-up for a word on the whole change.
const UNSENT_CHARS: usize = limits::TEXT_CHARS - 10_000;
/// Sent comments are dropped, oldest first, while a review's comments take more than this as JSON.
const COMMENTS_BYTES: usize = 1 << 20;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReviewComment {
    pub id: Name,
    pub anchor: CommentAnchor,
    pub text: String,
    /// When it went to the worker.
    pub sent: Option<Timestamp>,
}

/// Words comments for the worker, by file and line.
fn message_for_worker<'a>(overall: Option<&str>, comments: impl Iterator<Item = &'a ReviewComment>) -> String {
    let mut comments: Vec<_> = comments.collect();
    comments.sort_by_key(|comment| (&comment.anchor.path, comment.anchor.last_line));
    let mut message = overall.unwrap_or_default().trim().to_owned();
    for ReviewComment { anchor, text, .. } in comments {
        let outdated = if anchor.has_changed { ", about text that has changed since" } else { "" };
        let _ = write!(message, "\n\nA review comment on {}, {}{outdated}:", anchor.path, anchor.describe_lines());
        // The signs are needed only to tell removed lines from the others.
        let removed_count = anchor.rows.iter().filter(|row| row.starts_with('-')).count();
        let is_mixed = removed_count > 0 && removed_count < anchor.rows.len();
        for row in &anchor.rows {
            let _ = write!(message, "\n> {}", if is_mixed { row } else { &row[1..] });
        }
        let _ = write!(message, "\n\n{}", text.trim());
    }
    message.trim_start().into()
}

/// Adds a comment to a task's review, or changes the text of the comment with this id.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SaveComment {
    pub task: TaskId,
    pub machine: Name,
    pub id: Name,
    pub anchor: CommentAnchor,
    pub text: String,
}

impl Operation for SaveComment {
    const NAME: &str = "review_comment";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Changes;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        let Self { task, machine, id, anchor, text } = self;
        if text.trim().is_empty() {
            return Err(Refusal::invalid("the comment is empty").with_advice("say what should change"));
        }
        let anchor = anchor.checked()?;
        let masked_text = call.hub.settings.masker.mask(&text);
        let save = |review: &mut Review| {
            match review.comments.iter_mut().find(|comment| comment.id == id) {
                // This is a retry of a save that came before the review was sent.
                Some(known) if known.sent.is_some() && known.text == masked_text => {}
                Some(known) => {
                    known.text = text;
                    known.sent = None;
                }
                None => review.comments.push(ReviewComment { id, anchor, text, sent: None }),
            }
            let is_too_long = message_for_worker(None, review.unsent_comments()).chars().count() > UNSENT_CHARS;
            if is_too_long || review.unsent_comments().count() > COMMENTS_KEPT {
                let message = format!("a review has room for {COMMENTS_KEPT} comments and {UNSENT_CHARS} characters");
                return Err(Refusal::invalid(message).with_advice("send it as it is, or shorten this comment"));
            }
            while (review.comments.len() > COMMENTS_KEPT
                || serde_json::json!(review.comments).to_string().len() > COMMENTS_BYTES)
                && let Some(oldest) = review.comments.iter().position(|comment| comment.sent.is_some())
            {
                review.comments.remove(oldest);
            }
            Ok(())
        };
        let review = Review::edit(call, &machine, task, save).await?;
        Ok(Done::new(match review.unsent_comments().count() {
            0 => "That comment has already gone to the worker.".into(),
            1 => "Saved. The worker gets it when you send the review.".into(),
            count => format!("Saved. The worker gets all {count} when you send the review."),
        }))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RemoveComment {
    task: TaskId,
    machine: Name,
    id: Name,
}

impl Operation for RemoveComment {
    const NAME: &str = "review_remove";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Changes;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        let mut was_sent = false;
        let remove = |review: &mut Review| {
            let removed = review.comments.extract_if(.., |comment| comment.id == self.id).next();
            was_sent = removed.is_some_and(|comment| comment.sent.is_some());
            Ok(())
        };
        Review::edit(call, &self.machine, self.task, remove).await?;
        Ok(Done::new(if was_sent { "Resolved. The worker had it already." } else { "Removed." }.into()))
    }
}

/// Sends a review's unsent comments to the worker, as one follow-up.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SendReview {
    task: TaskId,
    machine: Name,
    /// A word on the whole change.
    text: Option<String>,
    key: Option<IdempotencyKey>,
}

impl Operation for SendReview {
    const NAME: &str = "review_send";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Adds;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        const SENT: &str = "The review has been sent.";
        let Self { task, machine, text, key } = self;
        let review = Review::load(call, &machine, task).await?;
        if key.is_some() && key == review.sent_key {
            return Ok(Done::new(SENT.into()));
        }
        let text = message_for_worker(text.as_deref(), review.unsent_comments());
        if text.is_empty() {
            return Err(
                Refusal::invalid("the review is empty").with_advice("comment on a line, or on the whole change")
            );
        }
        let followup = SendFollowup { key: key.clone(), ..SendFollowup::with_only_text(&machine, task, text) };
        let sent = followup.run(call).await?;
        let mark_as_sent = |current: &mut Review| {
            // A comment that was added or edited meanwhile has yet to be sent.
            let was_sent = |comment: &&mut ReviewComment| {
                review.unsent_comments().any(|sent| sent.id == comment.id && sent.text == comment.text)
            };
            for comment in current.comments.iter_mut().filter(was_sent) {
                comment.sent = Some(Timestamp::now());
                call.hub.settings.masker.mask_in_place(&mut comment.text);
            }
            current.sent_key = key;
            Ok(())
        };
        Review::edit(call, &machine, task, mark_as_sent).await?;
        Ok(Done::new(sent.note.unwrap_or(SENT.into())))
    }
}
