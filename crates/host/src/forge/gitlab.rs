//! GitLab's merge requests, by its REST API through the owner's `glab`.

use anyhow::{Context, Result, bail};
use futures::future::BoxFuture;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tieline_core::PullRequestState;

use super::{Forge, ForgeCli, PullRequestDescription, PullRequestRoute, RepoAddress, number_in, page_address};
use crate::process::Spawner;

pub(super) struct GitlabForge {
    glab: ForgeCli,
    route: PullRequestRoute,
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

fn project(address: &RepoAddress) -> String {
    format!("projects/{}", encoded(&address.path))
}

impl GitlabForge {
    pub fn new(spawner: &Spawner, route: PullRequestRoute) -> Result<Self> {
        // `--hostname` takes no port, and the variable does.
        let env = vec![("GITLAB_HOST", route.target.site.authority().into()), ("GLAB_CHECK_UPDATE", "false".into())];
        Ok(Self { glab: ForgeCli::new(spawner, "glab", env)?, route })
    }

    async fn call(&self, method: &str, path: &str, fields: &[(&str, &str)]) -> Result<Value> {
        let fields: Vec<_> = fields.iter().map(|(name, value)| format!("--raw-field={name}={value}")).collect();
        let arguments = ["api", "--method", method, path].into_iter().chain(fields.iter().map(String::as_str));
        self.glab.json(&arguments.collect::<Vec<_>>()).await
    }

    async fn id_of(&self, address: &RepoAddress) -> Result<u64> {
        let found = self.call("GET", &project(address), &[]).await?;
        found["id"].as_u64().with_context(|| format!("GitLab gave no id for {}", address.path))
    }

    fn merge_request(&self, url: &str) -> Result<String> {
        Ok(format!("{}/merge_requests/{}", project(&self.route.target), number_in(url)?))
    }
}

/// GitLab takes a line that starts with a slash for a command, such as `/merge`, from whoever wrote the description.
fn without_quick_actions(body: &str) -> String {
    let escape = |line: &str| if line.starts_with('/') { format!("\\{line}") } else { line.into() };
    body.lines().map(escape).collect::<Vec<_>>().join("\n")
}

impl Forge for GitlabForge {
    fn find_open<'a>(&'a self, branch: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(async move {
            let PullRequestRoute { target, source, base_branch } = &self.route;
            // A public project answers anyone, so only this call shows that the owner is signed in.
            self.call("GET", "user", &[]).await?;
            let source_id = self.id_of(source).await?;
            let query =
                format!("state=opened&source_branch={}&target_branch={}", encoded(branch), encoded(base_branch));
            let listed = self.call("GET", &format!("{}/merge_requests?{query}", project(target)), &[]).await?;
            let ours =
                listed.as_array().into_iter().flatten().find(|request| request["source_project_id"] == source_id);
            ours.map(|found| page_address(found["web_url"].as_str())).transpose()
        })
    }

    fn create<'a>(&'a self, branch: &'a str, description: &'a PullRequestDescription) -> BoxFuture<'a, Result<String>> {
        Box::pin(async move {
            let PullRequestRoute { target, source, base_branch } = &self.route;
            let target_id = self.id_of(target).await?.to_string();
            let fields = [
                ("source_branch", branch),
                ("target_branch", base_branch),
                ("target_project_id", &target_id),
                ("title", &description.title),
                ("description", &without_quick_actions(&description.body)),
            ];
            // A merge request is made in the project that has the branch, and then belongs to the target.
            let made = self.call("POST", &format!("{}/merge_requests", project(source)), &fields).await?;
            page_address(made["web_url"].as_str())
        })
    }

    fn set_body<'a>(&'a self, url: &'a str, body: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.call("PUT", &self.merge_request(url)?, &[("description", &without_quick_actions(body))])
                .await
                .map(drop)
        })
    }

    fn state<'a>(&'a self, url: &'a str) -> BoxFuture<'a, Result<PullRequestState>> {
        Box::pin(async move {
            Ok(match self.call("GET", &self.merge_request(url)?, &[]).await?["state"].as_str() {
                // A merge request is locked for the moment that a merge takes.
                Some("opened" | "locked") => PullRequestState::Open,
                Some("merged") => PullRequestState::Merged,
                Some("closed") => PullRequestState::Closed,
                _ => bail!("GitLab gave no known state for {url}"),
            })
        })
    }
}
