//! Gitea and Forgejo, by their REST API.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::BoxFuture;
use reqwest::{Client, Method, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tieline_core::{PullRequestState, text};
use url::Url;

use super::{Forge, PullRequestDescription, PullRequestRoute, number_in, page_address};
use crate::git::Remotes;

const TIMEOUT: Duration = Duration::from_secs(60);
/// These tokens do not say which server they are for, so they go only to a server that the owner has named as a Gitea.
const TOKEN_VARIABLES: [&str; 2] = ["GITEA_TOKEN", "FORGEJO_TOKEN"];
const MAX_PAGES: u32 = 200;

pub(super) struct GiteaForge {
    client: Client,
    route: PullRequestRoute,
    /// Each entry is a name with a password or a token. The server ignores the name that comes with a token.
    credentials: Vec<(String, SecretString)>,
}

pub(super) fn client(site: &Url, timeout: Duration) -> Result<Client> {
    let builder = Client::builder().timeout(timeout).user_agent("tieline");
    Ok(if site.scheme() == "http" { builder.tls_certs_only([]) } else { builder }.build()?)
}

impl GiteaForge {
    pub async fn new(remotes: &Remotes, route: PullRequestRoute, is_named_by_owner: bool) -> Result<Self> {
        let site = &route.target.site;
        // With the remote's own address, git also gives the credentials that are written in it.
        let is_on_site = |url: &&String| Url::parse(url).is_ok_and(|url| url.origin() == site.origin());
        let remote_url = remotes.push.urls().into_iter().chain(remotes.target.urls()).find(is_on_site);
        let stored = remotes.stored_credentials(remote_url.map_or(site.as_str(), String::as_str)).await;
        let tokens = TOKEN_VARIABLES.iter().filter(|_| is_named_by_owner).filter_map(|name| std::env::var(name).ok());
        let tokens =
            tokens.filter(|token| !token.trim().is_empty()).map(|token| ("tieline".into(), token.trim().into()));
        let credentials: Vec<_> =
            stored.into_iter().chain(tokens).map(|(name, secret)| (name, secret.into())).collect();
        let gitea = Self { client: client(site, TIMEOUT)?, route, credentials };
        if gitea.credentials.is_empty() {
            bail!("there is no sign-in for {}. {}", gitea.route.target.site, gitea.how_to_sign_in());
        }
        Ok(gitea)
    }

    fn how_to_sign_in(&self) -> String {
        format!(
            "Make a token there that may write to repositories, and have git's credential helper store it as the password \
             for {}. Or run `tieline agent allow DIR --forge gitea`, and start tieline with {} set to it",
            self.route.target.site, TOKEN_VARIABLES[0]
        )
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let site = &self.route.target.site;
        let (folder, owner, name) = self.route.target.folder_owner_and_name();
        let url = site.join(&format!("{folder}/api/v1/repos/{owner}/{name}/{path}"))?;
        let mut reason = String::new();
        for (user, secret) in &self.credentials {
            let request =
                self.client.request(method.clone(), url.clone()).basic_auth(user, Some(secret.expose_secret()));
            let request = body.iter().fold(request, |request, body| request.json(body));
            let response = request.send().await.with_context(|| format!("{site} did not answer"))?;
            let status = response.status();
            let answer = response.json::<Value>().await;
            if status.is_success() {
                return answer.with_context(|| format!("cannot read the answer of {site}"));
            }
            reason = format!(
                "{status}: {}",
                text::title(answer.unwrap_or_default()["message"].as_str().unwrap_or_default())
            );
            if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                bail!("{site} answered {reason}");
            }
        }
        bail!("{site} answered {reason}. {}", self.how_to_sign_in())
    }

    fn source_owner(&self) -> &str {
        self.route.source.folder_owner_and_name().1
    }
}

impl Forge for GiteaForge {
    fn find_open<'a>(&'a self, branch: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(async move {
            let is_ours = |found: &&Value| {
                let owner = found["head"]["repo"]["owner"]["login"].as_str();
                found["head"]["ref"] == branch
                    && found["base"]["ref"] == self.route.base_branch
                    && owner.is_some_and(|owner| owner.eq_ignore_ascii_case(self.source_owner()))
            };
            // The list has no filter for the branch, and the server decides how long a page is.
            for page in 1..=MAX_PAGES {
                let listed = self.call(Method::GET, &format!("pulls?state=open&limit=50&page={page}"), None).await?;
                let Some(listed) = listed.as_array().filter(|listed| !listed.is_empty()) else { break };
                if let Some(found) = listed.iter().find(is_ours) {
                    return page_address(found["html_url"].as_str()).map(Some);
                }
            }
            Ok(None)
        })
    }

    fn create<'a>(&'a self, branch: &'a str, description: &'a PullRequestDescription) -> BoxFuture<'a, Result<String>> {
        Box::pin(async move {
            let is_fork = !self.source_owner().eq_ignore_ascii_case(self.route.target.folder_owner_and_name().1);
            let head = if is_fork { format!("{}:{branch}", self.source_owner()) } else { branch.into() };
            let PullRequestDescription { title, body } = description;
            let wanted = json!({ "head": head, "base": self.route.base_branch, "title": title, "body": body });
            page_address(self.call(Method::POST, "pulls", Some(wanted)).await?["html_url"].as_str())
        })
    }

    fn set_body<'a>(&'a self, url: &'a str, body: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.call(Method::PATCH, &format!("pulls/{}", number_in(url)?), Some(json!({ "body": body })))
                .await
                .map(drop)
        })
    }

    fn state<'a>(&'a self, url: &'a str) -> BoxFuture<'a, Result<PullRequestState>> {
        Box::pin(async move {
            let found = self.call(Method::GET, &format!("pulls/{}", number_in(url)?), None).await?;
            Ok(match found["state"].as_str() {
                _ if found["merged"] == true => PullRequestState::Merged,
                Some("open") => PullRequestState::Open,
                Some("closed") => PullRequestState::Closed,
                _ => bail!("{url} has no known state"),
            })
        })
    }
}
