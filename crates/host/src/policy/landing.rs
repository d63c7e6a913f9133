//! The rules for how a repository's tasks land.

use std::{fmt, str::FromStr};

use tieline_core::{Refusal, json_as_text, text::quote};
use url::Url;

/// Which commits a landing adds to the branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, parse_err_ty = Refusal, parse_err_fn = not_a_history)]
pub enum History {
    /// A landing adds one commit.
    #[default]
    Squash,
    /// A landing adds each of the task's own commits.
    Rebase,
    /// A landing adds each of the task's own commits, and a merge commit.
    Merge,
}

fn not_a_history(text: &str) -> Refusal {
    Refusal::invalid(format!("{} is not a kind of history", quote(text))).with_advice("use squash, rebase or merge")
}

/// Whether the owner's `pre-commit` and `commit-msg` hooks are part of the check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, parse_err_ty = Refusal, parse_err_fn = not_a_switch)]
pub enum CommitHooks {
    #[default]
    On,
    Off,
}

fn not_a_switch(text: &str) -> Refusal {
    Refusal::invalid(format!("hooks cannot be {}", quote(text))).with_advice("use on or off")
}

/// When a worker's fix for a pull request is pushed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, parse_err_ty = Refusal, parse_err_fn = not_a_way_to_push)]
pub enum FixPushing {
    /// Once the owner agrees.
    #[default]
    Ask,
    /// As soon as it has passed the check.
    Auto,
}

fn not_a_way_to_push(text: &str) -> Refusal {
    Refusal::invalid(format!("{} does not say when to push", quote(text))).with_advice("use ask or auto")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum ForgeKind {
    /// tieline finds out from the remote's address.
    #[default]
    Auto,
    Github,
    Gitlab,
    /// Forgejo has the same API.
    #[strum(to_string = "gitea", serialize = "forgejo")]
    Gitea,
    None,
}

/// The owner's setting for the forge that hosts a repository, written as `gitea` or `gitea=https://git.example.com`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ForgeRule {
    pub kind: ForgeKind,
    /// Where the forge's pages are, if the remote's address does not say.
    pub site: Option<Url>,
}

impl fmt::Display for ForgeRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        if let Some(site) = &self.site {
            write!(f, "={site}")?;
        }
        Ok(())
    }
}

impl FromStr for ForgeRule {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let (kind, site) = text.split_once('=').map_or((text, None), |(kind, site)| (kind, Some(site)));
        let kind = kind.trim().parse().map_err(|_| {
            Refusal::invalid(format!("{} is not a forge", quote(kind)))
                .with_advice("use github, gitlab, gitea, forgejo, none or auto")
        })?;
        let is_a_site = |url: &Url| matches!(url.scheme(), "http" | "https") && url.authority().find('@').is_none();
        let read_site = |site: &str| {
            Url::parse(site.trim()).ok().filter(is_a_site).ok_or_else(|| {
                Refusal::invalid("a forge's address starts with https:// or http://, and has no name or password in it")
            })
        };
        Ok(Self { kind, site: site.map(read_site).transpose()? })
    }
}

json_as_text!(History, CommitHooks, FixPushing, ForgeRule);
