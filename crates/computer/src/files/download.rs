//! Downloads, from an address or a GitHub release.

use std::{
    io::{Read, Write},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::ConfinedHome;

const MAX_BYTES: u64 = 4 << 30;
const NETWORK_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub enum DownloadSource {
    Url(String),
    Release { repo: String, version: Option<String>, asset: String },
}

#[derive(Deserialize)]
struct Release {
    assets: Vec<Asset>,
}

#[derive(Deserialize)]
struct Asset {
    name: String,
    browser_download_url: String,
    /// The asset's `sha256:…`, if it was uploaded since GitHub began to record digests.
    digest: Option<String>,
}

pub(super) async fn fetch(
    home: &ConfinedHome,
    source: &DownloadSource,
    sha256: Option<&str>,
    staging: &Path,
    path: &Path,
) -> Result<()> {
    let http = reqwest::Client::builder()
        .user_agent("tieline-computer")
        .connect_timeout(NETWORK_TIMEOUT)
        .read_timeout(NETWORK_TIMEOUT)
        .build()?;
    let (url, published) = match source {
        DownloadSource::Url(url) => (url.clone(), None),
        DownloadSource::Release { repo, version, asset } => {
            let asset = find_asset(&http, repo, version.as_deref(), asset).await?;
            (asset.browser_download_url, asset.digest)
        }
    };
    let mut response = http.get(url).send().await?.error_for_status()?;
    let too_large = "the download is over 4 GiB, so nothing was kept";
    ensure!(response.content_length().unwrap_or(0) <= MAX_BYTES, too_large);
    let mut file = home.dir.create(staging)?;
    let mut size = 0;
    while let Some(chunk) = response.chunk().await.context("the download broke off, so nothing was kept")? {
        size += chunk.len() as u64;
        ensure!(size <= MAX_BYTES, too_large);
        file.write_all(&chunk)?;
    }
    let digest = verify(
        home.dir.open(staging)?,
        sha256.or(published.as_deref().filter(|digest| digest.starts_with("sha256:"))),
    )?;
    home.dir.rename(staging, &home.dir, path)?;
    println!("saved {} ({size} bytes, sha256 {digest})", home.path.join(path).display());
    Ok(())
}

/// Returns the file's SHA-256, or an error if it differs from `wanted`.
pub(super) fn verify(mut file: impl Read, wanted: Option<&str>) -> Result<String> {
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 65536];
    while let count @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    let digest = hex::encode(hasher.finalize());
    match wanted.map(|wanted| wanted.trim().trim_start_matches("sha256:")) {
        Some(wanted) if !wanted.eq_ignore_ascii_case(&digest) => {
            bail!("wrong checksum, so the file was not used: its sha256 is {digest}, not {wanted}")
        }
        _ => Ok(digest),
    }
}

async fn find_asset(http: &reqwest::Client, repo: &str, version: Option<&str>, pattern: &str) -> Result<Asset> {
    let (owner, name) = repo.split_once('/').context("`repo` is written owner/name")?;
    let mut url: url::Url = std::env::var("GITHUB_API_URL").unwrap_or("https://api.github.com".into()).parse()?;
    let which = version.filter(|version| *version != "latest").map_or(vec!["latest"], |tag| vec!["tags", tag]);
    url.path_segments_mut()
        .ok()
        .context("GITHUB_API_URL is not an address")?
        .pop_if_empty()
        .extend(["repos", owner, name, "releases"])
        .extend(which);
    let request =
        std::env::var("GITHUB_TOKEN").into_iter().fold(http.get(url), |request, token| request.bearer_auth(token));
    let response = request.send().await?.error_for_status();
    let release: Release = response
        .context("GitHub gave no such release; check `repo` and `version`, or put GITHUB_TOKEN in `env`")?
        .json()
        .await?;

    let arch = if cfg!(target_arch = "aarch64") { "{aarch64,arm64}" } else { "{x86_64,amd64,x64}" };
    let glob = globset::GlobBuilder::new(&pattern.replace("{arch}", arch).replace("{os}", "linux"))
        .case_insensitive(true)
        .build()?
        .compile_matcher();
    let names: Vec<_> = release.assets.iter().map(|asset| asset.name.clone()).collect();
    let mut matches: Vec<_> = release.assets.into_iter().filter(|asset| glob.is_match(&asset.name)).collect();
    ensure!(
        matches.len() == 1,
        "`asset` must match one file and matches {}. The release has: {}",
        matches.len(),
        names.join(", ")
    );
    Ok(matches.remove(0))
}
