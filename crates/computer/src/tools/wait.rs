//! The `wait` tool, which waits for text to appear.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rmcp::model::CallToolResult;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{ComputerCall, LONGEST_WAIT, seconds, text};
use crate::browser::ReadingPurpose;

pub const DESCRIPTION: &str = "\
Waits until some text shows in the browser's page, a window's title or a widget, and returns the moment it does. \
Only the first 2,000 characters of a widget are searched.";

#[derive(Deserialize, JsonSchema)]
pub struct WaitArguments {
    text: String,
    /// Seconds: 10 by default, 50 at most.
    timeout: Option<f64>,
}

pub async fn run(call: &ComputerCall, arguments: WaitArguments) -> Result<CallToolResult> {
    text(until_shown(call, &arguments.text, arguments.timeout, LONGEST_WAIT).await?)
}

pub async fn until_shown(call: &ComputerCall, wanted: &str, timeout: Option<f64>, longest: Duration) -> Result<String> {
    ensure!(!wanted.is_empty(), "`text` is empty");
    let desktop = &call.computer.desktop;
    let max_wait = seconds(timeout.unwrap_or(10.0)).min(longest);
    let look = async || {
        if let Some(chromium) = call.computer.browser.running() {
            // A page that is stuck must not keep the other windows from being looked at.
            let reading =
                tokio::time::timeout(Duration::from_secs(2), chromium.current().read(false, ReadingPurpose::Wait))
                    .await;
            if let Some(line) = reading.ok().and_then(Result::ok).and_then(|reading| reading.find_line(wanted)) {
                return Ok(Some(line));
            }
        }
        let (snapshot, windows) = desktop.widgets_and_windows(&*desktop.display().await?).await?;
        let widget = snapshot.lines().find(|line| line.text.contains(wanted)).map(|line| line.render());
        Ok(widget.or_else(|| {
            windows.iter().find(|window| window.title.contains(wanted)).map(|window| format!("window [{}]", window.id))
        }))
    };
    let place = desktop.wait_until(max_wait, look).await?;
    Ok(format!(
        "found {wanted:?}\n{}",
        place.with_context(|| format!("text {wanted:?} did not appear within {max_wait:?}"))?
    ))
}
