//! Applies a change to another commit, and writes new commits. No checkout is involved and no ref moves.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tieline_core::{Refusal, limits, text};

use super::{Git, command::MergeResult};

/// Signing may take this long, which is enough to touch a hardware key, or to answer the desktop's prompt for one.
const SIGNING_TIMEOUT: Duration = Duration::from_secs(30);

/// A commit that has yet to be written, and to get its parents.
#[derive(Clone, Debug)]
pub(crate) struct NewCommit {
    pub tree: String,
    pub message: String,
    /// With `None`, the author is the owner and the date is now.
    author: Option<Author>,
}

#[derive(Clone, Debug)]
struct Author {
    name: String,
    email: String,
    date: String,
}

impl NewCommit {
    pub fn new(tree: String, message: String) -> Self {
        Self { tree, message, author: None }
    }
}

/// Turns a message as someone typed it into the form that git stores.
pub(crate) fn tidy_message(message: &str) -> Result<String, Refusal> {
    if message.len() > limits::COMMIT_MESSAGE_BYTES {
        let limit = limits::COMMIT_MESSAGE_BYTES;
        return Err(Refusal::invalid(format!("the commit message is over {limit} bytes")).with_advice("shorten it"));
    }
    let lines: Vec<_> =
        text::without_bom(message).lines().map(|line| text::plain(line).trim_end().to_owned()).collect();
    match lines.join("\n").trim() {
        "" => Err(Refusal::invalid("the commit message is empty").with_advice("write at least a subject line")),
        tidied => Ok(tidied.into()),
    }
}

impl Git {
    /// Returns the files of `onto`, with the difference between `from` and `to` applied. Their history plays no part,
    /// so a commit that is under `from` and not under `onto` does not come along.
    pub async fn apply_change(&self, from: &str, to: &str, onto: &str) -> Result<MergeResult> {
        if from == onto {
            return Ok(MergeResult { tree: self.tree_of(to).await?, conflicts: None });
        }
        // The merge is between two temporary commits whose only parent is `from`, since `merge-tree --merge-base` needs
        // git 2.40.
        let (ours, theirs) = tokio::try_join!(self.stand_in(from, onto), self.stand_in(from, to))?;
        self.merge(&ours, &theirs).await
    }

    /// Writes a commit with the files of `files_of`, which is a commit or a tree, and with one parent.
    pub async fn stand_in(&self, parent: &str, files_of: &str) -> Result<String> {
        let tree = format!("{files_of}^{{tree}}");
        // A conflict's markers name this commit, so the same files have to make the same one. A date in the past would have
        // git walk the whole history for a merge base.
        let date = "@4000000000 +0000".as_ref();
        let git =
            self.clone().with_own_identity().with_env("GIT_AUTHOR_DATE", date).with_env("GIT_COMMITTER_DATE", date);
        git.run(&["commit-tree", &tree, "-p", parent, "-m", "The task's change"]).await
    }

    /// Applies each commit after `from` up to `to` in turn on `onto`. Merges and commits that become empty are left
    /// out. Returns `None` if one of them conflicts.
    pub async fn replay(&self, from: &str, to: &str, onto: &str) -> Result<Option<Vec<NewCommit>>> {
        let mut tree = self.tree_of(onto).await?;
        let mut commits = Vec::new();
        let listed = self.log(from, to, "%H%n%an%n%ae%n%aI%n%B").await?;
        for entry in &listed {
            let [id, name, email, date, message] = entry.splitn(5, '\n').collect::<Vec<_>>()[..] else {
                return Ok(None);
            };
            let Some(parent) = self.commit_of(&format!("{id}^")).await? else { return Ok(None) };
            let applied = self.apply_change(&parent, id, &tree).await?;
            if applied.conflicts.is_some() {
                return Ok(None);
            }
            if applied.tree != tree {
                tree = applied.tree;
                let author = Author { name: name.into(), email: email.into(), date: date.into() };
                commits.push(NewCommit { tree: tree.clone(), message: message.trim().into(), author: Some(author) });
            }
        }
        Ok(Some(commits))
    }

    /// Lists the commits after `from` up to `to` in one of git's formats, oldest first and without merges.
    pub async fn log(&self, from: &str, to: &str, format: &str) -> Result<Vec<String>> {
        let format = format!("--format={format}");
        let range = format!("{from}..{to}");
        let options =
            ["log", "-z", "--reverse", "--topo-order", "--no-merges", "--no-show-signature", "--encoding=UTF-8"];
        let listed = self.run(&[&options[..], &[&format, &range, "--"]].concat()).await?;
        Ok(listed.split_terminator('\0').map(Into::into).collect())
    }

    /// Whether the owner has git sign their commits.
    pub async fn signs_commits(&self) -> Result<bool> {
        Ok(self.owners_setting("--bool", "commit.gpgSign").await?.is_some_and(|value| value == "true"))
    }

    pub async fn write_commit(&self, commit: &NewCommit, parents: &[&str], is_signed: bool) -> Result<String> {
        let mut git = self.clone().without_prompts().with_setting("i18n.commitEncoding=UTF-8".into());
        if let Some(Author { name, email, date }) = &commit.author {
            git = git
                .with_env("GIT_AUTHOR_NAME", name.as_ref())
                .with_env("GIT_AUTHOR_EMAIL", email.as_ref())
                .with_env("GIT_AUTHOR_DATE", date.as_ref());
        }
        let mut arguments = vec!["commit-tree", &commit.tree];
        arguments.extend(parents.iter().flat_map(|parent| ["-p", parent]).chain(is_signed.then_some("-S")));
        let writing = git.feed(&arguments, format!("{}\n", commit.message.trim_end()));
        let id = if is_signed {
            let written =
                tokio::time::timeout(SIGNING_TIMEOUT, writing).await.context("the key did not answer in time");
            written.flatten().map_err(|error| {
                anyhow!(
                    "git is set to sign commits, and could not ({}). If the key wants a passphrase, unlock it in your \
                     agent first, as `ssh-add` or one signed commit of your own does",
                    text::shorten(&error.to_string().split_whitespace().collect::<Vec<_>>().join(" "), 600)
                )
            })?
        } else {
            writing.await?
        };
        Ok(String::from_utf8_lossy(&id).trim().into())
    }
}
