//! Pull requests, with one file for each forge. Nothing here knows of tasks or the host store.

mod address;
mod cli;
mod detect;
mod feedback;
mod gitea;
mod github;
mod gitlab;

use anyhow::{Context, Result, ensure};
use futures::future::BoxFuture;
use tieline_core::{PullRequestState, text};

pub(crate) use self::feedback::{CheckState, ForgeCheck, ForgeReview, RateLimited};
use self::{address::RepoAddress, cli::ForgeCli};
use crate::{
    git::{Remote, Remotes},
    policy::{ForgeKind, ForgeRule},
    process::Spawner,
};

pub(crate) struct PullRequestDescription {
    pub title: String,
    pub body: String,
}

/// The pull requests from one repository to one branch of itself, or of the repository that it is a fork of. Each is
/// known by the address of its page.
pub(crate) trait Forge: feedback::ForgeFeedback + Send + Sync {
    /// Returns the address of the branch's open pull request, if any. Fails if the owner is not signed in.
    fn find_open<'a>(&'a self, branch: &'a str) -> BoxFuture<'a, Result<Option<String>>>;

    fn create<'a>(&'a self, branch: &'a str, description: &'a PullRequestDescription) -> BoxFuture<'a, Result<String>>;

    fn set_body<'a>(&'a self, url: &'a str, body: &'a str) -> BoxFuture<'a, Result<()>>;

    fn state<'a>(&'a self, url: &'a str) -> BoxFuture<'a, Result<PullRequestState>>;
}

/// The two ends of a pull request.
struct PullRequestRoute {
    target: RepoAddress,
    /// The repository that has the branch.
    source: RepoAddress,
    base_branch: String,
}

/// Returns `None` if the remotes are on no forge that tieline knows.
pub(crate) async fn find(spawner: &Spawner, remotes: &Remotes, rule: &ForgeRule) -> Result<Option<Box<dyn Forge>>> {
    let Remote { fetch_url, configured_url, .. } = &remotes.target;
    let target = RepoAddress::parse(fetch_url).or(RepoAddress::parse(configured_url));
    let Remote { fetch_url, push_url, configured_url, .. } = &remotes.push;
    let source = [push_url, fetch_url, configured_url].into_iter().find_map(|url| RepoAddress::parse(url));
    let (Some(target), Some(source)) = (target, source) else { return Ok(None) };
    let (mut target, source) =
        tokio::join!(detect::with_real_host(spawner, target), detect::with_real_host(spawner, source));
    let target_name = &remotes.target.name;
    let push_name = &remotes.push.name;
    ensure!(
        target_name == push_name || target.host() == source.host(),
        "{push_name} is on another server than {target_name}, so it cannot be a fork of that. To send pull requests to \
         {push_name} itself, run `git config remote.{push_name}.gh-resolved base`"
    );
    if let Some(site) = &rule.site {
        target = target.on_site(site.clone());
    }
    let is_named_by_owner = rule.kind != ForgeKind::Auto;
    let kind = if is_named_by_owner { rule.kind } else { detect::kind_of(&target).await? };
    let route = PullRequestRoute { target, source, base_branch: remotes.base_branch.clone() };
    Ok(match kind {
        ForgeKind::Github => Some(Box::new(github::GithubForge::new(spawner, route)?)),
        ForgeKind::Gitlab => Some(Box::new(gitlab::GitlabForge::new(spawner, route)?)),
        ForgeKind::Gitea => Some(Box::new(gitea::GiteaForge::new(remotes, route, is_named_by_owner).await?)),
        ForgeKind::Auto | ForgeKind::None => None,
    })
}

/// Validates the page address that a forge returned, since it becomes a link on the dashboard.
fn page_address(address_text: Option<&str>) -> Result<String> {
    let address_text = address_text.unwrap_or_default();
    let url = url::Url::parse(address_text).ok().filter(|url| matches!(url.scheme(), "https" | "http"));
    ensure!(
        url.is_some() && number_in(address_text).is_ok(),
        "{} is not a pull request's address",
        text::quote(address_text)
    );
    Ok(address_text.into())
}

/// Every forge ends a pull request's address with its number.
fn number_in(url: &str) -> Result<u64> {
    url.rsplit('/').next().and_then(|last| last.parse().ok()).with_context(|| format!("{url} has no number"))
}
