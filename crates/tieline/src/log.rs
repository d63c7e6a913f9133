//! The log, on standard error: lines for a person, or with `TIELINE_LOG_FORMAT=json` an object a line.

use anyhow::{Result, bail};
use tieline_core::REQUEST_LOG_TARGET;
use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

fn format() -> String {
    std::env::var("TIELINE_LOG_FORMAT").unwrap_or_default().trim().to_lowercase()
}

pub fn is_json() -> bool {
    format() == "json"
}

pub fn start() -> Result<()> {
    // Other crates' logs can hold users' text, so only ours are on unless TIELINE_LOG says otherwise.
    let ours = Targets::new().with_target("tieline", Level::INFO);
    let log = fmt::layer().with_writer(std::io::stderr);
    let (log, default_filter) = match format().as_str() {
        "" | "text" => (log.with_target(false).boxed(), ours),
        "json" => {
            let log = log.json().flatten_event(true).with_current_span(false).with_span_list(false);
            (log.boxed(), ours.with_target(REQUEST_LOG_TARGET, Level::INFO))
        }
        _ => bail!("TIELINE_LOG_FORMAT is text or json"),
    };
    let filter = std::env::var("TIELINE_LOG").ok().and_then(|filter| filter.parse().ok());
    tracing_subscriber::registry().with(log).with(filter.unwrap_or(default_filter)).init();
    Ok(())
}

/// Says why a hub or a host has stopped, in the form of its other lines.
pub fn report_fatal_error(error: &anyhow::Error) {
    if is_json() && tracing::enabled!(Level::ERROR) {
        tracing::error!("{error:#}");
    } else {
        crate::terminal::print_error(error);
    }
}
