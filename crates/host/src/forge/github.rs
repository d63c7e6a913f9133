//! GitHub, through the owner's `gh`.

use anyhow::{Result, bail};
use futures::future::BoxFuture;
use serde_json::Value;
use tieline_core::PullRequestState;

use super::{Forge, ForgeCli, PullRequestDescription, PullRequestRoute, number_in, page_address};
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
