//! opencode. It retries a limited or overloaded model without end, and says so only in its log.

use jiff::ZonedDateTime;

use super::{Signal, Trouble};

pub const VARIABLES: &[(&str, &str)] = &[("OPENCODE_PRINT_LOGS", "1"), ("OPENCODE_LOG_LEVEL", "ERROR")];

pub fn read_log_line(line: &str) -> Option<Signal> {
    // The small model only writes titles.
    if !line.contains(r#"message="stream error""#) || line.contains("small=true") {
        return None;
    }
    let words = line.split_once("error.error=")?.1.trim().trim_matches('"').trim_start_matches("AI_APICallError: ");
    Some(Signal::Retrying { trouble: Trouble::read(words, "", &ZonedDateTime::now()), delay: None })
}
