//! Chooses the remotes for a pull request, and pushes to one.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use super::{Git, SourceRepo};
use crate::sandbox::without_credentials;

/// How long a remote may take to list its branches.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a remote may take over a transfer, once it has shown that it answers.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(600);

/// Where a pull request goes. With a fork, the branch is pushed to one remote and the request is made of another.
pub(crate) struct Remotes {
    pub target: Remote,
    pub push: Remote,
    /// The name that the base branch has on the target.
    pub base_branch: String,
    git: Git,
}

pub(crate) struct Remote {
    pub name: String,
    /// The address that git fetches from, after any `insteadOf` rule.
    pub fetch_url: String,
    pub push_url: String,
    /// The address as the owner wrote it.
    pub configured_url: String,
}

impl Remote {
    pub fn urls(&self) -> [&String; 3] {
        [&self.fetch_url, &self.push_url, &self.configured_url]
    }
}

impl SourceRepo {
    /// Chooses the remotes for a pull request into `base_branch`. `git` runs in this repository, with whatever else the
    /// owner's credentials need.
    pub(crate) async fn remotes_for(&self, git: Git, base_branch: &str) -> Result<Remotes> {
        let listed = git.run(&["remote"]).await?;
        let names: Vec<_> = listed.lines().collect();
        let known = |name: &str| names.contains(&name).then(|| name.to_owned());
        let setting = async |key: String| anyhow::Ok(git.ask(&["config", &key]).await?.and_then(|name| known(&name)));
        let upstream = self.upstream_of(base_branch).await?;

        let followed = upstream.as_ref().and_then(|upstream| known(&upstream.remote)).or(known("origin"));
        let Some(followed) = followed.or(names.first().map(|name| (*name).into())) else {
            bail!("{} has no remote; add one with `git remote add origin URL`", self.folder.display());
        };
        // By the custom that gh follows too, `upstream` is the project and `origin` is the owner's fork of it. What the
        // owner has told `gh repo set-default` comes first.
        let defaults = git.ask(&["config", "--get-regexp", r"^remote\..*\.gh-resolved$", "^base$"]).await?;
        let default = defaults.as_ref().and_then(|line| line.strip_prefix("remote.")?.split(".gh-resolved").next());
        let target = default.and_then(known).or(known("upstream")).unwrap_or(followed.clone());
        let chosen = setting(format!("branch.{base_branch}.pushRemote")).await?;
        let push = chosen.or(setting("remote.pushDefault".into()).await?);
        let push = push.or(known("origin").filter(|_| followed == "upstream")).unwrap_or(followed);

        // A branch made with `git switch -c topic origin/main` follows main, and main is then what it is meant for.
        let name_there = upstream.as_ref().and_then(|upstream| upstream.remote_ref.strip_prefix("refs/heads/"));
        Ok(Remotes {
            target: Remote::named(&git, target).await?,
            push: Remote::named(&git, push).await?,
            base_branch: name_there.unwrap_or(base_branch).into(),
            git: git.without_prompts(),
        })
    }
}

impl Remote {
    async fn named(git: &Git, name: String) -> Result<Self> {
        let fetch_url = git.run(&["remote", "get-url", "--", &name]).await?;
        let push_url = git.run(&["remote", "get-url", "--push", "--", &name]).await?;
        let configured_url = git.ask(&["config", &format!("remote.{name}.url")]).await?.unwrap_or_default();
        Ok(Self { name, fetch_url, push_url, configured_url })
    }
}

impl Remotes {
    /// Returns the base branch's name with its remote, as in `origin/main`.
    pub fn base_name(&self) -> String {
        format!("{}/{}", self.target.name, self.base_branch)
    }

    /// Returns the newest commit of the base branch on the target.
    pub async fn fetch_base(&self) -> Result<String> {
        let name = &self.target.name;
        let base = &self.base_branch;
        let url_or_name = if *name == self.push.name { &self.push.push_url } else { name };
        let tip = self.tip_at(name, url_or_name, base).await?;
        let tip =
            tip.with_context(|| format!("{name} has no branch {base}; push it first, or name another with --into"))?;
        if self.git.commit_of(&tip).await?.is_some() {
            return Ok(tip);
        }
        let remote_ref = format!("refs/heads/{base}");
        with_timeout(name, TRANSFER_TIMEOUT, self.git.fetch(url_or_name, &remote_ref)).await
    }

    /// Returns the commit that a branch is on at the push remote.
    pub async fn pushed_tip(&self, branch: &str) -> Result<Option<String>> {
        self.tip_at(&self.push.name, &self.push.push_url, branch).await
    }

    async fn tip_at(&self, name: &str, url_or_name: &str, branch: &str) -> Result<Option<String>> {
        let remote_ref = format!("refs/heads/{branch}");
        let listed =
            with_timeout(name, ANSWER_TIMEOUT, self.git.run(&["ls-remote", "--", url_or_name, &remote_ref])).await?;
        let mut lines = listed.lines().filter_map(|line| line.split_once('\t'));
        Ok(lines.find(|(_, listed_ref)| *listed_ref == remote_ref).map(|(commit, _)| commit.into()))
    }

    /// Puts `branch` on `commit`, unless the branch has moved from `expected` meanwhile.
    pub async fn push(&self, commit: &str, branch: &str, expected: Option<&str>) -> Result<()> {
        let git = &self.git;
        let name = self.push.name.as_str();
        // Git LFS uploads from a hook, and tieline's git runs none.
        let attributes = ["grep", "--quiet", "--fixed-strings", "filter=lfs", commit, "--", ":(glob)**/.gitattributes"];
        if git.clone().with_env("GIT_LITERAL_PATHSPECS", "0".as_ref()).test(&attributes).await?
            && git.test(&["config", "filter.lfs.clean"]).await?
        {
            with_timeout(name, TRANSFER_TIMEOUT, git.run(&["lfs", "push", name, commit])).await?;
        }
        let lease = format!("--force-with-lease=refs/heads/{branch}:{}", expected.unwrap_or_default());
        let refspec = format!("{commit}:refs/heads/{branch}");
        let git = git.clone().with_setting(format!("remote.{name}.mirror=false"));
        let arguments =
            ["push", "--quiet", "--no-follow-tags", "--recurse-submodules=no", &lease, "--", name, &refspec];
        with_timeout(name, TRANSFER_TIMEOUT, git.run(&arguments)).await.map(drop).map_err(|error| {
            anyhow!(
                "{error}\nIf {name} protects the branch {branch} or you may not write there, allow branches named \
                 tieline/* on it, or push to a fork with `git config remote.pushDefault NAME`"
            )
        })
    }

    /// Returns the password or token that git has for a web address, from the owner's credential helpers.
    pub async fn stored_credentials(&self, url: &str) -> Option<(String, String)> {
        let filling = self.git.feed(&["credential", "fill"], format!("url={url}\n\n"));
        let answer = String::from_utf8(tokio::time::timeout(ANSWER_TIMEOUT, filling).await.ok()?.ok()?).ok()?;
        let field = |name: &str| answer.lines().find_map(|line| line.strip_prefix(name)).map(String::from);
        field("username=").zip(field("password="))
    }
}

async fn with_timeout<T>(remote: &str, timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    match tokio::time::timeout(timeout, work).await {
        Ok(result) => result.map_err(|error| anyhow!("{}", without_credentials(&format!("{error:#}")))),
        Err(_) => bail!(
            "the remote {remote} did not answer within {} seconds; see whether `git ls-remote {remote}` works on the machine",
            timeout.as_secs()
        ),
    }
}
