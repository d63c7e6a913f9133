//! Gitea and Forgejo, by their REST API.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::BoxFuture;
use jiff::{SignedDuration, Timestamp, fmt::rfc2822};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, Method, Response, StatusCode, header::RETRY_AFTER};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tieline_core::{PullRequestState, text};
use url::Url;

use super::{
    Forge, ForgeCheck, ForgeReview, PullRequestDescription, PullRequestRoute, RateLimited,
    feedback::{
        ForgeFeedback, MAX_PAGES, Withheld, check_of_status, items_of, null_if_withheld, text_of, words_of_review,
    },
    number_in, page_address,
};
use crate::git::Remotes;

const TIMEOUT: Duration = Duration::from_secs(60);
/// These tokens do not say which server they are for, so they go only to a server that the owner has named as a Gitea.
const TOKEN_VARIABLES: [&str; 2] = ["GITEA_TOKEN", "FORGEJO_TOKEN"];
/// How much of the end of a job's log is kept while it is read.
const LOG_BYTES: usize = 4 << 20;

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
        let answer = self.send(method, path, body).await?.json().await;
        answer.with_context(|| format!("cannot read the answer of {}", self.route.target.site))
    }

    /// Reads every page of a list. The server decides how long a page is, and leaves others' unfinished reviews out of
    /// it, so an empty page is the last only if the total agrees.
    async fn all_pages(&self, path: &str, list: &str) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        let mut longest_page = 1;
        let separator = if path.contains('?') { '&' } else { '?' };
        for page in 1..=MAX_PAGES as usize {
            let response = self.send(Method::GET, &format!("{path}{separator}limit=50&page={page}"), None).await?;
            let total = response.headers().get("x-total-count").and_then(|total| total.to_str().ok()?.parse().ok());
            let items = items_of(response.json().await.context("cannot read the forge's list")?, list)?;
            if items.is_empty() && page * longest_page >= total.unwrap_or(0) {
                return Ok(all);
            }
            longest_page = longest_page.max(items.len());
            all.extend(items);
        }
        bail!("{path} has over {MAX_PAGES} pages")
    }

    /// Gitea tells only a repository's administrator what others may do. Anyone is told whether a request for changes is
    /// official, which it is if its author may write, or is one of the branch's named approvers.
    async fn is_by_writer(&self, review: &Value) -> Result<bool> {
        let login = text_of(&review["user"]["login"]);
        let path = format!("collaborators/{}/permission", utf8_percent_encode(&login, NON_ALPHANUMERIC));
        Ok(match null_if_withheld(self.call(Method::GET, &path, None).await)?["permission"].as_str() {
            Some(permission) => matches!(permission, "write" | "admin" | "owner"),
            None => review["official"] == true,
        })
    }

    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<Response> {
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
            if status.is_success() {
                return Ok(response);
            }
            ensure!(status != StatusCode::TOO_MANY_REQUESTS, RateLimited { retry_after: retry_after(&response) });
            let answer = response.json::<Value>().await;
            reason = format!(
                "{status}: {}",
                text::title(answer.unwrap_or_default()["message"].as_str().unwrap_or_default())
            );
            ensure!(status != StatusCode::NOT_FOUND, Withheld(format!("{site} answered {reason}")));
            if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                bail!("{site} answered {reason}");
            }
        }
        bail!(Withheld(format!("{site} answered {reason}. {}", self.how_to_sign_in())))
    }

    fn source_owner(&self) -> &str {
        self.route.source.folder_owner_and_name().1
    }
}

/// The header is a number of seconds, or a date.
fn retry_after(response: &Response) -> Option<SignedDuration> {
    let value = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let until_date =
        || Some(rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?.duration_since(Timestamp::now()));
    value.parse().ok().map(SignedDuration::from_secs).or_else(until_date)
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

impl ForgeFeedback for GiteaForge {
    fn checks<'a>(&'a self, _: &'a str, commit: &'a str) -> BoxFuture<'a, Result<Vec<ForgeCheck>>> {
        Box::pin(async move {
            let of_status = |status: &Value| ForgeCheck {
                job: Some(text_of(&status["target_url"])).filter(|page| page.contains("/actions/runs/")),
                ..check_of_status(status, &status["status"])
            };
            Ok(self.all_pages(&format!("commits/{commit}/status"), "statuses").await?.iter().map(of_status).collect())
        })
    }

    fn log_of<'a>(&'a self, check: &'a ForgeCheck, commit: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(async move {
            // A status names only the job's page, whose numbers are not the API's ids.
            let Some(page) = &check.job else { return Ok(None) };
            for run in self.all_pages(&format!("actions/runs?head_sha={commit}"), "workflow_runs").await? {
                let jobs = self
                    .all_pages(&format!("actions/runs/{}/jobs", run["id"].as_u64().unwrap_or_default()), "jobs")
                    .await?;
                let Some(job) = jobs.iter().find(|job| text_of(&job["html_url"]).ends_with(page)) else { continue };
                let path = format!("actions/jobs/{}/logs", job["id"].as_u64().unwrap_or_default());
                let mut response = self.send(Method::GET, &path, None).await?;
                let mut log = Vec::new();
                while let Some(chunk) = response.chunk().await? {
                    log.extend_from_slice(&chunk);
                    if log.len() > 2 * LOG_BYTES {
                        log.drain(..log.len() - LOG_BYTES);
                    }
                }
                return Ok(Some(String::from_utf8_lossy(&log).into()));
            }
            Ok(None)
        })
    }

    fn reviews<'a>(&'a self, url: &'a str, known: &'a [String]) -> BoxFuture<'a, Result<Vec<ForgeReview>>> {
        Box::pin(async move {
            let path = format!("pulls/{}/reviews", number_in(url)?);
            let mut found = Vec::new();
            for review in self.all_pages(&path, "").await? {
                let id = review["id"].as_u64().unwrap_or_default();
                let key = format!("review {id}");
                let asks_for_work = matches!(review["state"].as_str(), Some("REQUEST_CHANGES" | "COMMENT"));
                if known.contains(&key) || !asks_for_work || review["dismissed"] == true {
                    continue;
                }
                let is_by_writer = self.is_by_writer(&review).await?;
                let mut words = String::new();
                if is_by_writer {
                    let comments = self.call(Method::GET, &format!("{path}/{id}/comments"), None).await?;
                    words = words_of_review(&review, &items_of(comments, "")?);
                }
                found.push(ForgeReview { key, author: text_of(&review["user"]["login"]), is_by_writer, words });
            }
            Ok(found)
        })
    }
}
