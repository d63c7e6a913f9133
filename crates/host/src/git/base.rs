//! Finds the branch, commit or pull request that a request names, and gives its task a branch to land on.
//!
//! A pull request is found by git alone. GitHub, Gitea and GitLab each publish its newest commit under a ref of its own.

use std::{sync::LazyLock, time::Duration};

use anyhow::{Context, Result, bail};
use regex::Regex;
use tieline_core::{Refusal, text};
use tieline_store::host::RequestedBase;

use super::{SourceRepo, source::Upstream};

/// The sender waits meanwhile, and so do the sends behind this one.
const REMOTE_TIMEOUT: Duration = Duration::from_secs(7);
const LISTED_BRANCHES: usize = 30;
/// The start of the name of a branch that follows a pull request's own ref.
pub(super) const PULL_REQUEST_PREFIX: &str = "pr-";

/// A ref's name, without the start that says which kind it is, and its commit.
struct NamedCommit {
    name: String,
    commit: String,
}

/// Returns the number of the pull request that `base` names, and its repository if `base` is an address.
fn pull_request_in(base: &str) -> Option<(u64, Option<String>)> {
    static SPELLINGS: LazyLock<Regex> = LazyLock::new(|| {
        let address = r"https?://[^/]+/(.+?)/(?:pulls?|(?:-/)?merge_requests)/(\d+)(?:[/?#].*)?";
        text::pattern(&format!(r"(?i)^(?:{address}|(?:(?:pr|mr|pull)[ /#!]*|[#!])?(\d{{1,6}}))$"))
    });
    let found = SPELLINGS.captures(base)?;
    let number = found.get(2).or(found.get(3))?.as_str().parse().ok()?;
    Some((number, found.get(1).map(|path| path.as_str().to_lowercase())))
}

fn is_a_tasks_branch(name: &str) -> bool {
    name.starts_with("tieline/") || name.starts_with("tieline-T-")
}

impl SourceRepo {
    /// Lists the owner's branches: the one that is checked out, and then those that changed last.
    pub(crate) async fn branches(&self) -> Result<Vec<String>> {
        let listing =
            ["for-each-ref", "--sort=-committerdate", "--sort=-HEAD", "--format=%(refname:strip=2)", "refs/heads"];
        Ok(self.git.run(&listing).await?.lines().filter(|name| !is_a_tasks_branch(name)).map(String::from).collect())
    }

    /// Works out what `base` means, and changes nothing. A base that is not there is refused with the choices.
    pub(crate) async fn find_base(&self, base: &str) -> Result<RequestedBase> {
        let base = base.trim().trim_start_matches("refs/heads/");
        if is_a_tasks_branch(base) {
            bail!(
                Refusal::invalid(format!("{} is the branch of a task", text::quote(base)))
                    .with_advice("send that task a follow-up, or land it first")
            );
        }
        let branches = self.branches().await?;
        if branches.iter().any(|name| name == base) {
            return Ok(RequestedBase::Branch { name: base.into() });
        }
        let remotes: Vec<_> = self.git.run(&["remote"]).await?.lines().map(String::from).collect();
        let tracked = self.refs_under("refs/remotes/").await?;
        let mut candidates = remotes_in_order(&remotes)
            .map(|remote| (remote, base.strip_prefix(remote).and_then(|rest| rest.strip_prefix('/')).unwrap_or(base)));
        let is_tracked = |(remote, name): &(&str, &str)| {
            *name != "HEAD" && tracked.iter().any(|known| known.name == format!("{remote}/{name}"))
        };
        if let Some((remote, name)) = candidates.clone().find(is_tracked) {
            return self.on_remote_branch(remote, name).await;
        }
        if let Some(commit) = self.tag_or_commit(base).await? {
            let mut tips = self.refs_under("refs/heads/").await?;
            tips.retain(|tip| tip.commit == commit && !is_a_tasks_branch(&tip.name));
            // A tag says that the work belongs to that release, also while a branch happens to be on it.
            return Ok(match &tips[..] {
                [only] if commit.starts_with(&base.to_lowercase()) => RequestedBase::Branch { name: only.name.clone() },
                _ => RequestedBase::Commit { commit },
            });
        }
        if let Some((number, repository)) = pull_request_in(base) {
            return self.find_pull_request(&remotes, number, repository.as_deref()).await;
        }
        // The branch may be newer than the owner's last fetch.
        let mut unreachable = String::new();
        if let Some((remote, name)) = candidates.clone().find(|(_, name)| *name != base).or(candidates.next()) {
            match self.list_remote(remote, &["refs/heads/*"]).await {
                Ok(listed) if listed.iter().any(|head| head.name == format!("refs/heads/{name}")) => {
                    return self.on_remote_branch(remote, name).await;
                }
                Ok(_) => {}
                Err(_) => unreachable = format!(", and {remote} could not be asked"),
            }
        }
        let only_on_remotes = tracked.into_iter().map(|known| known.name).filter(|name| {
            let name_there = name.split_once('/').map_or("", |(_, rest)| rest);
            name_there != "HEAD" && !is_a_tasks_branch(name_there) && !branches.iter().any(|own| own == name_there)
        });
        let choices: Vec<_> = branches.iter().cloned().chain(only_on_remotes).take(LISTED_BRANCHES).collect();
        bail!(
            Refusal::invalid(format!("the repository has no branch, tag or commit {}{unreachable}", text::quote(base)))
                .with_advice(format!("name a pull request as #123, or use one of: {}", choices.join(", ")))
        )
    }

    async fn refs_under(&self, prefix: &str) -> Result<Vec<NamedCommit>> {
        let listing = ["for-each-ref", "--sort=-committerdate", "--format=%(objectname)\t%(refname:strip=2)", prefix];
        Ok(named_commits(&self.git.run(&listing).await?))
    }

    async fn list_remote(&self, remote: &str, patterns: &[&str]) -> Result<Vec<NamedCommit>> {
        let git = self.git.clone().without_prompts();
        let arguments = [&["ls-remote", "--", remote], patterns].concat();
        // Git's own words are left out, since they can hold an address with a password.
        let listed = tokio::time::timeout(REMOTE_TIMEOUT, git.run(&arguments)).await.ok().and_then(Result::ok);
        let advice = || format!("{remote} did not answer; see whether `git ls-remote {remote}` works on the machine");
        Ok(named_commits(&listed.with_context(advice)?))
    }

    async fn tag_or_commit(&self, base: &str) -> Result<Option<String>> {
        if self.refs_under("refs/tags/").await?.iter().any(|tag| tag.name == base) {
            return self.git.commit_of(&format!("refs/tags/{base}")).await;
        }
        let is_a_hash = base.len() >= 7 && base.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_a_hash { self.git.commit_of(base).await } else { Ok(None) }
    }

    /// Whether the owner's branch of this name follows that ref of a remote's, or is yet to be made.
    async fn can_follow(&self, name: &str, remote: &str, remote_ref: &str) -> Result<bool> {
        let is_followed = |upstream: Upstream| upstream.remote == remote && upstream.remote_ref == remote_ref;
        Ok(self.git.tip(name).await?.is_none() || self.upstream_of(name).await?.is_some_and(is_followed))
    }

    async fn following(&self, name: &str, remote: &str, remote_ref: String) -> Result<RequestedBase> {
        if !self.can_follow(name, remote, &remote_ref).await? {
            bail!(
                Refusal::conflict(format!("the branch {name} on the machine does not follow {remote_ref} of {remote}"))
                    .with_advice(format!("name {name} to start from it anyway, or rename it there"))
            );
        }
        Ok(RequestedBase::Remote { name: name.into(), remote: remote.into(), remote_ref })
    }

    async fn on_remote_branch(&self, remote: &str, name: &str) -> Result<RequestedBase> {
        self.following(name, remote, format!("refs/heads/{name}")).await
    }

    async fn find_pull_request(
        &self,
        remotes: &[String],
        number: u64,
        repository: Option<&str>,
    ) -> Result<RequestedBase> {
        let mut chosen = None;
        // Pull requests are made of the project, which by custom is `upstream` where `origin` is the owner's fork.
        for remote in
            remotes.iter().map(String::as_str).filter(|name| *name == "upstream").chain(remotes_in_order(remotes))
        {
            let url =
                self.git.ask(&["config", &format!("remote.{remote}.url")]).await?.unwrap_or_default().to_lowercase();
            let path = url.trim_end_matches('/').trim_end_matches(".git");
            if repository.is_none_or(|named| path.strip_suffix(named).is_some_and(|rest| rest.ends_with(['/', ':']))) {
                chosen = Some(remote);
                break;
            }
        }
        let Some(remote) = chosen else {
            bail!(
                Refusal::invalid(format!("the repository has no remote that pull request {number} belongs to"))
                    .with_advice("check `repo`, or name a branch")
            );
        };
        let own_refs = [format!("refs/pull/{number}/head"), format!("refs/merge-requests/{number}/head")];
        let listed = self.list_remote(remote, &[&own_refs[0], &own_refs[1], "refs/heads/*"]).await?;
        let Some(head) = listed.iter().find(|listed| own_refs.contains(&listed.name)) else {
            bail!(
                Refusal::invalid(format!("{remote} has no pull request {number}"))
                    .with_advice("check its number, or name a branch")
            );
        };
        // A pull request from a fork has no branch on this remote.
        let on_its_commit = listed.iter().filter(|listed| listed.commit == head.commit);
        let branches: Vec<_> = on_its_commit.filter_map(|listed| listed.name.strip_prefix("refs/heads/")).collect();
        if let [name] = branches[..]
            && !is_a_tasks_branch(name)
            && self.can_follow(name, remote, &format!("refs/heads/{name}")).await?
        {
            return self.on_remote_branch(remote, name).await;
        }
        self.following(&format!("{PULL_REQUEST_PREFIX}{number}"), remote, head.name.clone()).await
    }

    /// Gives the owner a branch that follows a remote's ref, as `git switch` would, unless they have it.
    pub(crate) async fn follow_remote(&self, name: &str, remote: &str, remote_ref: &str) -> Result<()> {
        if self.git.tip(name).await?.is_some() {
            return Ok(());
        }
        let tracking_ref = format!("refs/remotes/{remote}/{name}");
        let upstream = Upstream { remote: remote.into(), remote_ref: remote_ref.into(), tracking_ref };
        let commit = match self.fetch(&upstream).await {
            Ok(commit) => commit,
            Err(error) => self.git.commit_of(&upstream.tracking_ref).await?.with_context(|| {
                format!("could not fetch {name} from {remote} ({})", text::title(&error.to_string()))
            })?,
        };
        self.git.run(&["config", &format!("branch.{name}.remote"), remote]).await?;
        self.git.run(&["config", &format!("branch.{name}.merge"), remote_ref]).await?;
        let made =
            self.git.update_ref(&["-m", "tieline: a task's base", &format!("refs/heads/{name}"), &commit, ""]).await;
        // Another attempt of the same race may have made it first.
        if self.git.tip(name).await?.is_some() { Ok(()) } else { made }
    }
}

fn remotes_in_order(remotes: &[String]) -> impl Iterator<Item = &str> + Clone {
    let names = remotes.iter().map(String::as_str);
    names.clone().filter(|name| *name == "origin").chain(names.filter(|name| *name != "origin"))
}

fn named_commits(listing: &str) -> Vec<NamedCommit> {
    let lines = listing.lines().filter_map(|line| line.split_once('\t'));
    lines.map(|(commit, name)| NamedCommit { name: name.into(), commit: commit.into() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_request_is_read_as_people_write_it() {
        for short in ["#12", "12", "!12", "PR 12", "pr/12", "PR #12", "pull/12", "MR !12"] {
            assert_eq!(pull_request_in(short), Some((12, None)), "{short}");
        }
        for end in ["pull/12", "pull/12/files", "pulls/12#issuecomment-3", "-/merge_requests/12?tab=diffs"] {
            let found = pull_request_in(&format!("https://forge.example/Team/app/{end}"));
            assert_eq!(found, Some((12, Some("team/app".into()))), "{end}");
        }
        for other in ["release-12", "1.2", "1234567", "https://forge.example/team/app/issues/12"] {
            assert_eq!(pull_request_in(other), None, "{other}");
        }
    }
}
