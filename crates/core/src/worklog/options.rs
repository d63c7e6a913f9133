//! The options in a team's message.

use std::sync::LazyLock;

use regex::Regex;

use crate::{Choice, text};

const MAX_OPTIONS: usize = 10;

/// Parses the options under a line `[options]` or `[선택지]`, each like `A) name — what happens (recommended: why)`. A
/// message with fewer than two has none.
pub fn options(message: &str) -> Vec<Choice> {
    static OPTION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^([A-Za-z0-9]{1,2})[).]\s*(\S.*?)(?:\s+[—–-]\s+(.*))?$").expect("a valid pattern")
    });
    let is_heading = |line: &str| line == "[선택지]" || line.eq_ignore_ascii_case("[options]");
    let lines = text::without_bom(message).lines().map(str::trim).skip_while(|line| !is_heading(line)).skip(1);
    let mut found: Vec<Choice> = Vec::new();
    for parts in lines.skip_while(|line| line.is_empty()).map_while(|line| OPTION.captures(line)).take(MAX_OPTIONS) {
        if found.iter().any(|earlier| earlier.key.eq_ignore_ascii_case(&parts[1])) {
            break;
        }
        found.push(Choice {
            key: parts[1].into(),
            label: text::shorten(&parts[2], 200).into(),
            detail: parts.get(3).map(|detail| text::shorten(detail.as_str(), 500).into()),
            recommended: ["(추천", "(recommended"].iter().any(|mark| parts[0].to_lowercase().contains(mark)),
        });
    }
    if found.len() < 2 { Vec::new() } else { found }
}
