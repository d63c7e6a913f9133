//! Decides which addresses the browser may show. The browser can read its own profile, and nobody else may read the
//! profile through it.

use std::{
    fs::File,
    io::Read,
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use url::Url;

use super::{
    RunningChromium,
    cdp::{BROWSER_SESSION, str_or_empty},
};
use crate::{Computer, files::FILE_BYTES};

/// At this path every site has an empty page, which no server is asked for.
pub const BLANK_PATH: &str = "/.tieline-blank";
const SCHEMES: [&str; 5] = ["http:", "https:", "file:", "data:", "blob:"];

pub fn is_web(url: &str) -> bool {
    url.is_empty() || url.starts_with("about:blank") || SCHEMES.iter().any(|scheme| url.starts_with(scheme))
}

/// Returns whether a tab that got to this address by other means may stay there.
pub fn may_stay(url: &str) -> bool {
    is_web(url)
        || ["chrome://newtab/", "chrome://new-tab-page", "chrome://print/", "chrome-error:"]
            .iter()
            .any(|prefix| url.starts_with(prefix))
}

/// Completes an address as a person would type it, and refuses an address that the browser may not show.
pub fn parse_allowed_url(computer: &Computer, typed: &str) -> Result<Url> {
    let typed = typed.trim();
    let bare =
        Url::parse(&format!("http://{typed}")).ok().filter(|url| url.username().is_empty() && !typed.contains("://"));
    let url = match bare {
        _ if typed.starts_with('/') => Url::parse(&format!("file://{typed}")),
        Some(url) if url.port().is_some() || url.domain().is_none_or(|name| name.ends_with("localhost")) => Ok(url),
        Some(url) if url.domain().is_some_and(|name| name.contains('.')) => Url::parse(&format!("https://{typed}")),
        _ => Url::parse(typed),
    };
    let url = url.ok().context("`url` is not an address; give one like https://example.com")?;
    if !is_web(url.as_str()) {
        bail!(
            "{}: addresses are refused, since they can reach the browser's own profile; use http, https or file",
            url.scheme()
        );
    }
    if url.scheme() == "file" {
        open(computer, &url)?;
    }
    Ok(url)
}

/// Opens a file if a job could open it. The check is on the file that was really opened, so no symlink can get past it.
fn open(computer: &Computer, url: &Url) -> Result<File> {
    let path = url.to_file_path().ok().context("a file: address names no host")?;
    let flags = (rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::NOCTTY).bits() as i32;
    let file = File::options()
        .read(true)
        .custom_flags(flags)
        .open(&path)
        .with_context(|| format!("cannot open {}", path.display()))?;
    let real = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let is_hidden = computer.vault.private.parent().is_some_and(|hidden| real.starts_with(hidden));
    let is_kernels = ["/proc", "/sys", "/dev", "/memfd:"].iter().any(|start| real.to_string_lossy().starts_with(start));
    ensure!(!is_hidden && !is_kernels, "{} is refused: it is the browser's or the system's own", path.display());
    let metadata = file.metadata()?;
    ensure!(metadata.is_file(), "{} is not a file; use `files` to list a folder", path.display());
    ensure!(metadata.len() <= FILE_BYTES as u64, "{} is over 50 MB; serve it over http", path.display());
    Ok(file)
}

pub fn intercepted() -> Value {
    json!({ "patterns": [{ "urlPattern": "file://*" }, { "urlPattern": format!("http*{BLANK_PATH}") }] })
}

/// Answers an intercepted request, so that the browser never opens a `file:` address itself, whoever typed it or linked
/// to it.
pub fn answer(chromium: &Arc<RunningChromium>, request: Value) {
    let chromium = chromium.clone();
    tokio::task::spawn_blocking(move || {
        let read = || {
            let url = Url::parse(str_or_empty(&request["request"]["url"]))?;
            let mut bytes = Vec::new();
            if url.scheme() != "file" {
                return Ok((200, "text/html", bytes));
            }
            open(&chromium.computer, &url)?.take(FILE_BYTES as u64).read_to_end(&mut bytes)?;
            anyhow::Ok((200, mime_guess::from_path(url.path()).first_raw().unwrap_or("text/plain"), bytes))
        };
        let (status, kind, body) = read().unwrap_or_else(|error| (403, "text/plain", format!("{error:#}").into()));
        let headers = json!([{ "name": "Content-Type", "value": kind }]);
        let response = json!({
            "requestId": request["requestId"], "responseCode": status, "responseHeaders": headers,
            "body": STANDARD.encode(body),
        });
        chromium.cdp.send(BROWSER_SESSION, "Fetch.fulfillRequest", response);
    });
}
