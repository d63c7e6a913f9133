//! Folds a long text for a terminal: its first lines, its newest line now and then while it runs, and its last lines.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use tieline_core::text;

const FIRST_LINES: usize = 10;
const LAST_LINES: usize = 5;
const LINE_BYTES: usize = 400;
/// The time between two showings of the newest line starts at the first of these, and doubles up to the second.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(16);

pub(super) struct FoldedText {
    is_folded: bool,
    /// The start of a line whose end has yet to come.
    unfinished: String,
    shown_lines: usize,
    /// The last of the lines that have not been shown.
    held: VecDeque<String>,
    /// How many lines came before those and were not shown either.
    left_out: usize,
    /// Whether the machine left out some more, of which the number is not known.
    has_skipped: bool,
    interval: Duration,
    last_shown: Instant,
}

impl FoldedText {
    pub fn new(is_folded: bool, now: Instant) -> Self {
        Self {
            is_folded,
            unfinished: String::new(),
            shown_lines: 0,
            held: VecDeque::new(),
            left_out: 0,
            has_skipped: false,
            interval: SHORTEST_INTERVAL,
            last_shown: now,
        }
    }

    /// Takes more of the text, and returns the lines to print now.
    pub fn add(&mut self, words: &str, skipped: bool, now: Instant) -> Vec<String> {
        let mut lines = Vec::new();
        if skipped {
            self.unfinished.clear();
            self.left_out += std::mem::take(&mut self.held).len();
            self.has_skipped = true;
        }
        for part in words.split_inclusive('\n') {
            if !self.is_folded || self.unfinished.len() <= LINE_BYTES {
                self.unfinished += part;
            }
            if part.ends_with('\n') {
                self.end_line(&mut lines);
            }
        }
        if self.time_to_newest_line(now).is_some_and(|time| time.is_zero()) {
            // A row of dots, as test runners print, may not end for a long time.
            if self.held.is_empty() {
                self.end_line(&mut lines);
            }
            lines.extend(self.release(1));
            self.last_shown = now;
            self.interval = (self.interval * 2).min(LONGEST_INTERVAL);
        }
        lines
    }

    /// Returns how long it is until the newest line is due, if there is one that has not been shown.
    pub fn time_to_newest_line(&self, now: Instant) -> Option<Duration> {
        let has_unshown = !self.held.is_empty() || !self.unfinished.trim().is_empty();
        has_unshown.then(|| (self.last_shown + self.interval).saturating_duration_since(now))
    }

    /// Returns the last lines to print.
    pub fn finish(mut self) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.unfinished.is_empty() {
            self.end_line(&mut lines);
        }
        lines.extend(self.release(LAST_LINES));
        lines
    }

    fn end_line(&mut self, lines: &mut Vec<String>) {
        let line = std::mem::take(&mut self.unfinished);
        let line = line.trim_end_matches('\n');
        self.held.push_back(if self.is_folded { text::shorten(line, LINE_BYTES).into() } else { line.into() });
        if !self.is_folded || self.shown_lines < FIRST_LINES {
            lines.extend(self.release(1));
        } else if self.held.len() > LAST_LINES {
            self.held.pop_front();
            self.left_out += 1;
        }
    }

    /// Returns the last `count` lines that are held, after a word on those before them.
    fn release(&mut self, count: usize) -> Vec<String> {
        let last = self.held.split_off(self.held.len().saturating_sub(count));
        let left_out = std::mem::take(&mut self.left_out) + std::mem::take(&mut self.held).len();
        self.shown_lines += last.len();
        let gap = match (std::mem::take(&mut self.has_skipped), left_out) {
            (true, _) => Some("  … more than could be shown".into()),
            (false, 0) => None,
            (false, 1) => Some("  … 1 more line".into()),
            (false, _) => Some(format!("  … {left_out} more lines")),
        };
        gap.into_iter().chain(last.into_iter().map(|line| format!("  | {line}"))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(range: std::ops::Range<usize>) -> String {
        range.map(|number| format!("{number}\n")).collect()
    }

    #[test]
    fn a_long_text_shows_its_start_its_newest_line_after_a_while_and_its_end() {
        let start = Instant::now();
        let mut folded = FoldedText::new(true, start);
        assert_eq!(folded.add(&numbers(0..100), false, start).len(), FIRST_LINES);
        assert_eq!(folded.time_to_newest_line(start), Some(SHORTEST_INTERVAL));
        assert_eq!(folded.add("", false, start + SHORTEST_INTERVAL), ["  … 89 more lines", "  | 99"]);
        assert!(folded.add(&numbers(100..200), false, start + SHORTEST_INTERVAL).is_empty());
        assert_eq!(folded.finish(), ["  … 95 more lines", "  | 195", "  | 196", "  | 197", "  | 198", "  | 199"]);
    }

    #[test]
    fn unfolded_every_line_shows_once_however_it_is_cut() {
        let now = Instant::now();
        let mut full = FoldedText::new(false, now);
        let whole = numbers(0..100) + "last";
        let mut lines: Vec<_> =
            whole.as_bytes().chunks(7).flat_map(|part| full.add(str::from_utf8(part).unwrap(), false, now)).collect();
        lines.extend(full.finish());
        assert_eq!(lines, whole.lines().map(|line| format!("  | {line}")).collect::<Vec<_>>());
    }
}
