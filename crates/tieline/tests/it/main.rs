//! Black-box tests: the real `tieline` program, driven as an app, an owner or a worker would drive it.

mod accounts;
mod apps;
mod backups;
mod bounds;
mod claims;
mod cli;
mod crashes;
mod dashboard;
mod docs;
mod evidence;
mod isolation;
mod job;
mod joining;
mod landing;
mod limits;
mod machines;
mod mailbox;
mod oauth;
mod permissions;
mod promises;
mod protocol;
mod replicas;
mod repos;
mod sandbox;
mod sends;
mod stored;
mod supervisors;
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
