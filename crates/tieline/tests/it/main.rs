//! Black-box tests: the real `tieline` program, driven as an app, an owner or a worker would drive it.

mod accounts;
mod apps;
mod backups;
mod bounds;
mod budgets;
mod chains;
mod checks;
mod choices;
mod claims;
mod cli;
mod commits;
mod crashes;
mod dashboard;
mod docs;
mod evidence;
mod first_run;
mod fresh_clone;
mod git_layouts;
mod idle_sleep;
mod isolation;
mod job;
mod joining;
mod landing;
mod layers;
mod limits;
mod machines;
mod mailbox;
mod oauth;
mod pauses;
mod permissions;
mod pooler;
mod ports;
mod promises;
mod protocol;
mod queues;
mod ready;
mod replicas;
mod repos;
mod results;
mod retention;
mod review;
mod sandbox;
mod second_opinion;
mod sends;
mod sent_files;
mod steering;
mod stored;
mod summary;
mod supervisors;
mod takeover;
mod test_proof;
mod transcript;
mod workers;

use serde_json::Value;
use tieline_testkit::{App, Repo, Server, Site};

/// `tieline up` on one repository, with the scripted worker and an app.
struct Rig {
    // Dropped in this order, so that the server is gone before its folder.
    server: Server,
    app: App,
    repo: Repo,
    site: Site,
}

impl Rig {
    async fn new(rules: &[&str]) -> Self {
        Self::on(Site::default(), rules).await
    }

    async fn on(site: Site, rules: &[&str]) -> Self {
        let repo = site.repo(rules).await;
        let server = site.up().await;
        Self { app: site.app(&server), server, repo, site }
    }

    /// Starts a rig on a repository that the test has made itself.
    async fn with_repo(site: Site, repo: Repo, rules: &[&str]) -> Self {
        site.add_worker(&[]).await;
        site.allow(&repo, rules).await;
        Self::start(site, repo).await
    }

    /// Starts a rig on a repository that is allowed already.
    async fn start(site: Site, repo: Repo) -> Self {
        let server = site.up().await;
        Self { app: site.app(&server), server, repo, site }
    }

    async fn allow(&self, rules: &[&str]) {
        self.site.ok(&[&["agent", "allow", self.repo.arg()], rules].concat()).await;
    }

    /// Sends a follow-up, and waits for the task's next update of one kind.
    async fn follow(&mut self, task: &str, text: &str, kind: &str) -> Value {
        self.app.followup(task, text).await;
        self.app.next(task, kind).await
    }

    /// Kills tieline outright and starts it again.
    async fn crash(&mut self) {
        self.server.crash().await;
        self.server = self.site.up().await;
        self.app.url.clone_from(&self.server.url);
    }

    /// The prompts that a task's worker got.
    fn prompts(&self, task: &str) -> Vec<String> {
        self.site
            .worker_log(task)
            .into_iter()
            .filter(|line| !line.starts_with("mode ") && line != "new" && line != "load")
            .collect()
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// One field of every item in a list.
fn each(value: &Value, field: &str) -> Value {
    list(value).iter().map(|item| item[field].clone()).collect()
}

/// Sends a request, and reads the response as JSON whatever its status.
async fn send_for_json(request: reqwest::RequestBuilder) -> Value {
    request.send().await.unwrap().json().await.unwrap()
}

/// Writes a file in the site's folder.
fn write(site: &Site, path: &str, content: impl AsRef<[u8]>) {
    let path = site.path(path);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}
