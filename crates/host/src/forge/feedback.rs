//! What a forge says about a pull request: its checks and its reviews. All of the text is from outside.

use anyhow::{Result, bail};
use futures::future::BoxFuture;
use jiff::SignedDuration;
use serde_json::Value;

/// A list with more pages than this is not read to its end, and so is not used at all.
pub(super) const MAX_PAGES: u32 = 200;

pub(crate) trait ForgeFeedback {
    /// Lists the latest run of each check on the pull request's `commit`.
    fn checks<'a>(&'a self, url: &'a str, commit: &'a str) -> BoxFuture<'a, Result<Vec<ForgeCheck>>>;
    /// Returns a check's log, if the forge's own service ran it. No other address is ever fetched.
    fn log_of<'a>(&'a self, check: &'a ForgeCheck, commit: &'a str) -> BoxFuture<'a, Result<Option<String>>>;
    /// Lists the reviews that ask for changes or make comments, except for those with a `known` key.
    fn reviews<'a>(&'a self, url: &'a str, known: &'a [String]) -> BoxFuture<'a, Result<Vec<ForgeReview>>>;
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CheckState {
    Pending,
    Failed,
    /// It has passed, or was skipped or cancelled, or may fail.
    Harmless,
}

pub(crate) struct ForgeCheck {
    pub name: String,
    pub state: CheckState,
    pub description: String,
    /// What the forge needs to find the log.
    pub(super) job: Option<String>,
}

pub(crate) struct ForgeReview {
    pub key: String,
    pub author: String,
    /// Whether the forge confirms that the author may write to the repository. If not, the words are left empty.
    pub is_by_writer: bool,
    pub words: String,
}

/// A forge's refusal to answer for now.
#[derive(Debug, thiserror::Error)]
#[error("the forge limits how often it may be asked")]
pub(crate) struct RateLimited {
    pub retry_after: Option<SignedDuration>,
}

/// A forge's answer that the owner may not ask this, or that there is no such thing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Withheld(pub String);

/// Returns null in place of an answer that is withheld.
pub(super) fn null_if_withheld(answer: Result<Value>) -> Result<Value> {
    answer.or_else(|error| if error.is::<Withheld>() { Ok(Value::Null) } else { Err(error) })
}

pub(super) fn text_of(value: &Value) -> String {
    value.as_str().unwrap_or_default().trim().into()
}

/// Returns a page's items, which are the answer itself or its field `list`.
pub(super) fn items_of(mut page: Value, list: &str) -> Result<Vec<Value>> {
    match if page.is_object() { page[list].take() } else { page } {
        Value::Array(items) => Ok(items),
        Value::Null => Ok(Vec::new()),
        _ => bail!("the forge gave no list"),
    }
}

/// Reads a commit status, which GitHub and Gitea give alike but for the name of its state.
pub(super) fn check_of_status(status: &Value, state: &Value) -> ForgeCheck {
    ForgeCheck {
        name: text_of(&status["context"]),
        state: match state.as_str() {
            Some("pending") => CheckState::Pending,
            Some("failure" | "error") => CheckState::Failed,
            _ => CheckState::Harmless,
        },
        description: text_of(&status["description"]),
        job: None,
    }
}

/// Words a review of GitHub's or Gitea's. Anyone may reply among its comments, so only its author's own are taken.
pub(super) fn words_of_review(review: &Value, comments: &[Value]) -> String {
    let own = comments.iter().filter(|comment| comment["user"]["id"] == review["user"]["id"]).map(|comment| {
        // The last line of the hunk is the line that the comment is on.
        let hunk = text_of(&comment["diff_hunk"]);
        let line = hunk.lines().next_back().unwrap_or_default();
        format!("On {}, at:\n    {line}\n{}", text_of(&comment["path"]), text_of(&comment["body"]))
    });
    [text_of(&review["body"])].into_iter().chain(own).collect::<Vec<_>>().join("\n\n").trim().into()
}
