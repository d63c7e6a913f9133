//! GitHub, through the owner's `gh`.

use anyhow::{Result, bail};
use futures::future::BoxFuture;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tieline_core::PullRequestState;

use super::{
    CheckState, Forge, ForgeCheck, ForgeCli, ForgeReview, PullRequestDescription, PullRequestRoute,
    feedback::{ForgeFeedback, check_of_status, null_if_withheld, text_of, words_of_review},
    number_in, page_address,
};
use crate::process::Spawner;

pub(super) struct GithubForge {
    gh: ForgeCli,
    route: PullRequestRoute,
}

impl GithubForge {
    pub fn new(spawner: &Spawner, route: PullRequestRoute) -> Result<Self> {
        let env = [("GH_PROMPT_DISABLED", "1"), ("GH_NO_UPDATE_NOTIFIER", "1"), ("GH_HOST", route.target.host())];
        let env = env.map(|(name, value)| (name, value.to_owned())).into();
        Ok(Self { gh: ForgeCli::new(spawner, "gh", env)?, route })
    }

    fn repo_option(&self) -> String {
        format!("--repo={}/{}", self.route.target.host(), self.route.target.path)
    }

    fn path(&self, rest: &str) -> String {
        format!("repos/{}/{rest}", self.route.target.path)
    }

    /// GitHub tells only someone who may push. Anyone can see who owns a repository, and a "member" may only read.
    async fn is_by_writer(&self, review: &Value) -> Result<bool> {
        let login = text_of(&review["user"]["login"]);
        let path = self.path(&format!("collaborators/{}/permission", utf8_percent_encode(&login, NON_ALPHANUMERIC)));
        Ok(review["author_association"] == "OWNER"
            || matches!(
                null_if_withheld(self.gh.json(&["api", &path]).await)?["permission"].as_str(),
                Some("admin" | "write")
            ))
    }

    fn source_owner(&self) -> &str {
        self.route.source.folder_owner_and_name().1
    }
}

impl Forge for GithubForge {
    fn find_open<'a>(&'a self, branch: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(async move {
            // `--head` takes no owner here, and matches a branch of that name in any fork.
            let head = format!("--head={branch}");
            let base = format!("--base={}", self.route.base_branch);
            let fields = "--json=url,headRepositoryOwner";
            let listed: Vec<Value> =
                self.gh.json(&["pr", "list", &self.repo_option(), &head, &base, "--state=open", fields]).await?;
            let is_ours = |found: &&Value| {
                let owner = found["headRepositoryOwner"]["login"].as_str();
                owner.is_some_and(|owner| owner.eq_ignore_ascii_case(self.source_owner()))
            };
            listed.iter().find(is_ours).map(|found| page_address(found["url"].as_str())).transpose()
        })
    }

    fn create<'a>(&'a self, branch: &'a str, description: &'a PullRequestDescription) -> BoxFuture<'a, Result<String>> {
        Box::pin(async move {
            let is_fork = !self.route.source.path.eq_ignore_ascii_case(&self.route.target.path);
            let head =
                if is_fork { format!("--head={}:{branch}", self.source_owner()) } else { format!("--head={branch}") };
            let base = format!("--base={}", self.route.base_branch);
            let title = format!("--title={}", description.title);
            let body = format!("--body={}", description.body);
            let printed = self.gh.run(&["pr", "create", &self.repo_option(), &head, &base, &title, &body]).await?;
            page_address(printed.lines().next_back())
        })
    }

    fn set_body<'a>(&'a self, url: &'a str, body: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            // `gh pr edit` is not used, since its older versions ask for project boards that GitHub no longer has.
            let path = format!("repos/{}/pulls/{}", self.route.target.path, number_in(url)?);
            self.gh.run(&["api", "--method=PATCH", &path, &format!("--raw-field=body={body}")]).await.map(drop)
        })
    }

    fn state<'a>(&'a self, url: &'a str) -> BoxFuture<'a, Result<PullRequestState>> {
        Box::pin(async move {
            let found: Value = self.gh.json(&["pr", "view", url, "--json=state"]).await?;
            Ok(match found["state"].as_str() {
                Some("OPEN") => PullRequestState::Open,
                Some("MERGED") => PullRequestState::Merged,
                Some("CLOSED") => PullRequestState::Closed,
                _ => bail!("gh gave no known state for {url}"),
            })
        })
    }
}

impl ForgeFeedback for GithubForge {
    fn checks<'a>(&'a self, _: &'a str, commit: &'a str) -> BoxFuture<'a, Result<Vec<ForgeCheck>>> {
        Box::pin(async move {
            let runs = self.gh.all_pages(&self.path(&format!("commits/{commit}/check-runs")), "check_runs").await?;
            let statuses = self.gh.all_pages(&self.path(&format!("commits/{commit}/status")), "statuses").await?;
            let of_run = |run: &Value| ForgeCheck {
                name: text_of(&run["name"]),
                state: match run["conclusion"].as_str() {
                    None => CheckState::Pending,
                    Some("failure" | "timed_out") => CheckState::Failed,
                    Some(_) => CheckState::Harmless,
                },
                description: ["title", "summary", "text"]
                    .map(|part| text_of(&run["output"][part]))
                    .join("\n")
                    .trim()
                    .into(),
                // A job of GitHub Actions has the id of its check run.
                job: run["id"].as_u64().filter(|_| run["app"]["slug"] == "github-actions").map(|id| id.to_string()),
            };
            Ok(runs
                .iter()
                .map(of_run)
                .chain(statuses.iter().map(|status| check_of_status(status, &status["state"])))
                .collect())
        })
    }

    fn log_of<'a>(&'a self, check: &'a ForgeCheck, _: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(async move {
            let Some(job) = &check.job else { return Ok(None) };
            let path = self.path(&format!("actions/jobs/{job}/logs"));
            // A newer gh prints no coloured log without this option, which an older gh does not know.
            match self.gh.run(&["api", &path, "--allow-escape-sequences"]).await {
                Err(error) if error.to_string().contains("unknown flag") => {
                    self.gh.run(&["api", &path]).await.map(Some)
                }
                log => log.map(Some),
            }
        })
    }

    fn reviews<'a>(&'a self, url: &'a str, known: &'a [String]) -> BoxFuture<'a, Result<Vec<ForgeReview>>> {
        Box::pin(async move {
            let path = self.path(&format!("pulls/{}/reviews", number_in(url)?));
            let mut found = Vec::new();
            for review in self.gh.all_pages(&path, "").await? {
                let id = review["id"].as_u64().unwrap_or_default();
                let key = format!("review {id}");
                if known.contains(&key) || !matches!(review["state"].as_str(), Some("CHANGES_REQUESTED" | "COMMENTED"))
                {
                    continue;
                }
                let is_by_writer = self.is_by_writer(&review).await?;
                let mut words = String::new();
                if is_by_writer {
                    words = words_of_review(&review, &self.gh.all_pages(&format!("{path}/{id}/comments"), "").await?);
                }
                found.push(ForgeReview { key, author: text_of(&review["user"]["login"]), is_by_writer, words });
            }
            Ok(found)
        })
    }
}
