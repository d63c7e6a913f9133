//! Finds out which forge a server runs. No credentials are sent.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::RepoAddress;
use crate::{
    policy::ForgeKind,
    process::{Spawner, StdinSource},
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// Resolves an alias from the owner's ssh settings, as people with two accounts on one forge have.
pub(super) async fn with_real_host(spawner: &Spawner, mut address: RepoAddress) -> RepoAddress {
    if !address.is_ssh || well_known(address.host()).is_some() {
        return address;
    }
    let mut command = spawner.command("ssh", &std::env::temp_dir(), StdinSource::Nothing, false);
    command.args(["-G", "--", address.host()]);
    if let Ok(Ok(output)) = tokio::time::timeout(PROBE_TIMEOUT, spawner.output(command, 1 << 20)).await {
        let settings = String::from_utf8_lossy(&output.stdout);
        // GitHub and GitLab take ssh on port 443 under these names.
        let real = settings.lines().find_map(|line| line.strip_prefix("hostname ")).map(|host| match host {
            "ssh.github.com" => "github.com",
            "altssh.gitlab.com" => "gitlab.com",
            host => host,
        });
        if real.is_some() {
            let _ = address.site.set_host(real);
        }
    }
    address
}

fn well_known(host: &str) -> Option<ForgeKind> {
    match host {
        "github.com" => Some(ForgeKind::Github),
        host if host.ends_with(".ghe.com") => Some(ForgeKind::Github),
        "gitlab.com" => Some(ForgeKind::Gitlab),
        "codeberg.org" | "gitea.com" => Some(ForgeKind::Gitea),
        _ => None,
    }
}

pub(super) async fn kind_of(address: &RepoAddress) -> Result<ForgeKind> {
    if let Some(kind) = well_known(address.host()) {
        return Ok(kind);
    }
    let client = super::gitea::client(&address.site, PROBE_TIMEOUT)?;
    let get = async |path: &str| client.get(address.site.join(path).ok()?).send().await.ok();
    let gitea_path = format!("{}/api/v1/version", address.folder_owner_and_name().0);
    let (gitea, gitlab, github) = tokio::join!(get(&gitea_path), get("/api/v4/version"), get("/api/v3/meta"));

    if github.is_some_and(|response| response.headers().contains_key("x-github-request-id")) {
        return Ok(ForgeKind::Github);
    }
    if let Some(response) = gitlab
        && (response.headers().contains_key("x-gitlab-meta")
            || response.json::<Value>().await.is_ok_and(|body| body["message"] == "401 Unauthorized"))
    {
        return Ok(ForgeKind::Gitlab);
    }
    // A Gitea that shows nothing before a sign-in says so, in place of its version.
    let is_giteas = |body: Value| {
        body["version"].is_string() || body["message"].as_str().is_some_and(|words| words.contains("signed in user"))
    };
    Ok(match gitea {
        Some(response) => {
            if response.json().await.is_ok_and(is_giteas) {
                ForgeKind::Gitea
            } else {
                ForgeKind::None
            }
        }
        None => ForgeKind::None,
    })
}
