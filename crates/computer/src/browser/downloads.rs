//! Downloads. The browser saves each under an id in the private folder, and it is moved to the home once it is whole.

use std::{fs, path::Path, sync::Arc};

use serde_json::{Value, json};

use super::{
    RunningChromium,
    cdp::{BROWSER_SESSION, str_or_empty},
};

const FOLDER: &str = "Downloads";
const MAX_BYTES: f64 = (4_u64 << 30) as f64;
const MAX_CONCURRENT: usize = 32;

pub fn handle_event(chromium: &Arc<RunningChromium>, event: &Value) {
    let id = str_or_empty(&event["guid"]).to_owned();
    let cancel = |why: &str| {
        chromium.cdp.send(BROWSER_SESSION, "Browser.cancelDownload", json!({ "guid": id }));
        chromium.add_notice(format!("A download was refused: {why}."));
    };
    match event["state"].as_str() {
        None if str_or_empty(&event["url"]).starts_with("file:") => cancel("that file is already on this computer"),
        None if chromium.state.borrow().downloads.len() >= MAX_CONCURRENT => cancel("too many are under way"),
        None => chromium.state.send_modify(|state| {
            for tab in &mut state.tabs {
                tab.expected_url = None;
            }
            state.downloads.insert(id, plain_name(str_or_empty(&event["suggestedFilename"])));
        }),
        Some("inProgress") if event["receivedBytes"].as_f64().is_some_and(|bytes| bytes > MAX_BYTES) => {
            cancel("it is over 4 GiB")
        }
        Some("inProgress") => {}
        Some(ending) => {
            let chromium = chromium.clone();
            let is_whole = ending == "completed";
            tokio::task::spawn_blocking(move || {
                let saved = chromium.computer.vault.private.join("downloads").join(&id);
                let name = chromium.state.borrow().downloads.get(&id).cloned();
                let copy_to_home = |name: &str| {
                    chromium.computer.home.add(&Path::new(FOLDER).join(name), |file| {
                        std::io::copy(&mut fs::File::open(&saved)?, file).map(drop)
                    })
                };
                let notice = name.map(|name| match is_whole.then(|| copy_to_home(&name)) {
                    Some(Ok(path)) => format!("Downloaded {}.", json!(path)),
                    Some(Err(error)) => format!("The download of {} was not kept: {error:#}", json!(name)),
                    None => format!("The download of {} failed.", json!(name)),
                });
                let _ = fs::remove_file(saved);
                chromium.state.send_modify(|state| {
                    state.downloads.remove(&id);
                    if let Some(notice) = notice {
                        state.add_notice(notice);
                    }
                });
            });
        }
    }
}

/// Turns a site's suggestion into a file name that is neither a path nor hidden.
fn plain_name(suggested: &str) -> String {
    let name = suggested.replace(|c: char| c == '/' || c == '\\' || c.is_control(), "_");
    let name = name.trim_start_matches(['.', ' ', '-']);
    if name.is_empty() {
        "download".into()
    } else {
        name[name.ceil_char_boundary(name.len().saturating_sub(200))..].into()
    }
}

impl RunningChromium {
    /// Lists the downloaded files' names, one to a line.
    pub fn downloads(&self) -> String {
        let mut lines = self.computer.home.names(FOLDER.as_ref());
        lines.extend(self.state.borrow().downloads.values().map(|name| format!("{name} (still downloading)")));
        if lines.is_empty() { "no downloads".into() } else { lines.join("\n") }
    }
}
