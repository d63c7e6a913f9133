//! GitLab's merge requests, by its REST API through the owner's `glab`.

use anyhow::{Context, Result, bail};
use futures::future::BoxFuture;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tieline_core::PullRequestState;

use super::{
    CheckState, Forge, ForgeCheck, ForgeCli, ForgeReview, PullRequestDescription, PullRequestRoute, RepoAddress,
    feedback::{ForgeFeedback, null_if_withheld, text_of},
    number_in, page_address,
};
use crate::process::Spawner;

/// The access level of a Developer, which is the lowest that may push.
const DEVELOPER: u64 = 30;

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

impl ForgeFeedback for GitlabForge {
    fn checks<'a>(&'a self, url: &'a str, commit: &'a str) -> BoxFuture<'a, Result<Vec<ForgeCheck>>> {
        Box::pin(async move {
            let request = self.call("GET", &self.merge_request(url)?, &[]).await?;
            let pipeline = &request["head_pipeline"];
            // A pipeline on the merged result has a commit of its own.
            let is_current = pipeline["sha"] == commit
                || (request["sha"] == commit && text_of(&pipeline["ref"]).ends_with("/merge"));
            let Some((project, id)) =
                pipeline["project_id"].as_u64().zip(pipeline["id"].as_u64()).filter(|_| is_current)
            else {
                return Ok(Vec::new());
            };
            let of_job = |job: &Value| ForgeCheck {
                name: text_of(&job["name"]),
                state: match job["status"].as_str() {
                    Some("failed") if job["allow_failure"] != true => CheckState::Failed,
                    Some("failed" | "success" | "canceled" | "skipped" | "manual") => CheckState::Harmless,
                    _ => CheckState::Pending,
                },
                description: text_of(&job["failure_reason"]),
                job: job["id"].as_u64().map(|job| format!("projects/{project}/jobs/{job}/trace")),
            };
            Ok(self
                .glab
                .all_pages(&format!("projects/{project}/pipelines/{id}/jobs"), "")
                .await?
                .iter()
                .map(of_job)
                .collect())
        })
    }

    fn log_of<'a>(&'a self, check: &'a ForgeCheck, _: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(async move {
            let Some(path) = &check.job else { return Ok(None) };
            self.glab.run(&["api", path]).await.map(Some)
        })
    }

    /// GitLab's reviews are threads that have yet to be resolved. Each note in one counts by itself.
    fn reviews<'a>(&'a self, url: &'a str, known: &'a [String]) -> BoxFuture<'a, Result<Vec<ForgeReview>>> {
        Box::pin(async move {
            let threads = self.glab.all_pages(&format!("{}/discussions", self.merge_request(url)?), "").await?;
            let mut found = Vec::new();
            let in_threads = threads.iter().filter(|thread| thread["individual_note"] != true);
            let notes: Vec<_> = in_threads.filter_map(|thread| thread["notes"].as_array()).flatten().collect();
            for note in notes {
                let key = format!("note {}", note["id"]);
                if known.contains(&key)
                    || note["system"] == true
                    || note["resolvable"] != true
                    || note["resolved"] == true
                {
                    continue;
                }
                let author = note["author"]["id"].as_u64().unwrap_or_default();
                let member =
                    self.call("GET", &format!("{}/members/all/{author}", project(&self.route.target)), &[]).await;
                let is_by_writer =
                    null_if_withheld(member)?["access_level"].as_u64().is_some_and(|level| level >= DEVELOPER);
                let position = &note["position"];
                let line = position["new_line"].as_u64().map(|line| format!(", line {line}")).unwrap_or_default();
                let place = position["new_path"].as_str().map(|path| format!("On {path}{line}:\n")).unwrap_or_default();
                let words = if is_by_writer { place + &text_of(&note["body"]) } else { String::new() };
                found.push(ForgeReview { key, author: text_of(&note["author"]["username"]), is_by_writer, words });
            }
            Ok(found)
        })
    }
}
