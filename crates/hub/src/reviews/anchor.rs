//! Where a comment is in a file, and finding that place again once the file has changed.
//!
//! The place is found by its text and the lines around it, and not by comparing commits. So it is also found after a
//! rebase, and in work that has no commit.

use std::{cmp::Reverse, ops::Range};

use serde::{Deserialize, Serialize};
use tieline_core::{Refusal, limits};

/// Lines are compared, and quoted to the worker, up to this length.
const LINE_CHARS: usize = 500;
const QUOTED_LINES: usize = 200;
const CONTEXT_LINES: usize = 3;
/// How many more lines than before may now stand between the lines around a comment.
const GROWTH_LINES: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CommentAnchor {
    pub path: String,
    /// The version of the task's changes that `last_line` and `has_changed` hold for.
    pub version: String,
    /// The number of the last line that the comment covers. For removed lines, that of the line before them.
    pub last_line: usize,
    /// The old number of the first line, if all that the comment covers are removed lines.
    pub removed_line: Option<usize>,
    /// The diff's rows that the comment covers, each starting with `+`, `-` or a space.
    pub rows: Vec<String>,
    /// The file's lines before and after those.
    pub before: Vec<String>,
    pub after: Vec<String>,
    pub has_changed: bool,
}

fn start_of(line: &str) -> &str {
    line.char_indices().nth(LINE_CHARS).map_or(line, |(end, _)| &line[..end])
}

/// How well a line tells one place from another. A blank line or a lone brace tells little.
fn weight(line: &str) -> usize {
    1 + line.trim().len().min(20)
}

/// Adds up the weights of the lines that match, up to the first that does not. A context that is short because the file
/// ended there also matches the file's end.
fn matching_weight<'a>(wanted: impl Iterator<Item = &'a String>, found: impl Iterator<Item = &'a &'a str>) -> usize {
    let wanted = wanted.map(|line| Some(start_of(line))).chain([None]).take(CONTEXT_LINES);
    let found = found.map(|line| Some(*line)).chain([None]);
    wanted.zip(found).take_while(|(wanted, found)| wanted == found).map(|(line, _)| line.map_or(1, weight)).sum()
}

impl CommentAnchor {
    /// Refuses what no page would send, and cuts long lines.
    pub(super) fn checked(mut self) -> Result<Self, Refusal> {
        let is_row = |row: &String| row.starts_with(['+', '-', ' ']);
        let is_sound = self.path.len() <= limits::PATH_CHARS
            && self.version.len() <= limits::LABEL_CHARS
            && self.before.len().max(self.after.len()) <= CONTEXT_LINES
            && self.rows.iter().all(is_row);
        if !is_sound || !(1..=QUOTED_LINES).contains(&self.rows.len()) {
            return Err(Refusal::invalid(format!("a comment covers from 1 to {QUOTED_LINES} lines of one file")));
        }
        for row in &mut self.rows {
            row.truncate(1 + start_of(&row[1..]).len());
        }
        for line in self.before.iter_mut().chain(&mut self.after) {
            line.truncate(start_of(line).len());
        }
        Ok(self)
    }

    /// The covered lines that were in the file, as opposed to removed from it.
    fn lines(&self) -> Vec<&str> {
        self.rows.iter().filter_map(|row| row.strip_prefix(['+', ' '])).collect()
    }

    /// Names the lines, as in "lines 3 to 5".
    pub fn describe_lines(&self) -> String {
        let count = self.lines().len();
        match (self.removed_line.filter(|_| count == 0), self.rows.len()) {
            (Some(first), 1) => format!("the removed line {first}"),
            (Some(first), rows) => format!("the removed lines {first} to {}", first.saturating_add(rows - 1)),
            _ if self.has_changed => format!("near line {}", self.last_line.max(1)),
            _ if count <= 1 => format!("line {}", self.last_line),
            _ => format!("lines {} to {}", self.last_line.saturating_sub(count - 1), self.last_line),
        }
    }

    /// Moves the anchor to another version. `file` has the lines of its file there, unless the task no longer changes it.
    pub fn move_to(&mut self, version: &str, file: Option<&[String]>) {
        self.version = version.into();
        self.has_changed = true;
        let Some(file) = file else { return };
        let file: Vec<_> = file.iter().map(|line| start_of(line)).collect();
        let lines = self.lines();
        let weight_before = |start: usize| matching_weight(self.before.iter().rev(), file[..start].iter().rev());
        let weight_after = |end: usize| matching_weight(self.after.iter(), file[end..].iter());
        let rank = |place: &Range<usize>| {
            let context = weight_before(place.start) + weight_after(place.end);
            let shift = (place.start + lines.len()).abs_diff(self.last_line);
            (context, Reverse(place.len().abs_diff(lines.len()) + shift))
        };
        let copies_in = |part: Range<usize>| {
            let places = (part.start..=part.end).map(|start| start..start + lines.len());
            places
                .filter(|place| file.get(place.clone()) == Some(&lines))
                .take_while(move |place| place.end <= part.end)
        };

        // The site is what now stands between the lines that were around the comment.
        let starts = (0..=file.len()).filter(|start| weight_before(*start) > 0);
        let after_starts = starts
            .flat_map(|start| (start..=file.len().min(start + lines.len() + GROWTH_LINES)).map(move |end| start..end));
        let before_ends = (0..=file.len()).map(|end| end.saturating_sub(lines.len())..end);
        let site = after_starts.chain(before_ends).max_by_key(rank).unwrap_or_default();
        let own_weight: usize = lines.iter().map(|line| weight(line)).sum();
        let copy = if lines.is_empty() {
            site.is_empty().then(|| site.clone())
        } else {
            let anywhere = || copies_in(0..file.len()).max_by_key(rank);
            let in_site = copies_in(site.clone()).max_by_key(rank);
            in_site.or_else(|| anywhere().filter(|copy| rank(copy).0 + own_weight >= rank(&site).0))
        };
        self.has_changed = copy.is_none();
        self.last_line = copy.unwrap_or(site).end;
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn anchor_at(file: &[String], covered: Range<usize>) -> CommentAnchor {
        CommentAnchor {
            last_line: covered.end,
            rows: file[covered.clone()].iter().map(|line| format!("+{line}")).collect(),
            before: file[covered.start.saturating_sub(CONTEXT_LINES)..covered.start].into(),
            after: file[covered.end..].iter().take(CONTEXT_LINES).cloned().collect(),
            ..CommentAnchor::default()
        }
    }

    /// Functions of four lines, of which three are the same in each.
    fn functions(count: usize) -> Vec<String> {
        (0..count)
            .flat_map(|number| [format!("fn step_{number}() {{"), "    go();".into(), "}".into(), "".into()])
            .collect()
    }

    #[test]
    fn a_comment_follows_its_own_line_and_no_other_like_it() {
        let mut random = StdRng::seed_from_u64(1);
        for round in 0..2000 {
            let mut file = functions(random.random_range(2..12));
            let first = random.random_range(0..file.len());
            let mut covered = first..file.len().min(first + random.random_range(1..4));
            let mut anchor = anchor_at(&file, covered.clone());
            let is_changed = random.random_bool(0.5);
            if is_changed {
                file[random.random_range(covered.clone())] = "edited".into();
            }
            // New lines go in at the comment's own edges, or away from the lines around it.
            let at = [0, covered.start, covered.end, file.len()][random.random_range(0..4)];
            let added = random.random_range(0..6);
            file.splice(at..at, (0..added).map(|number| format!("new {number}")));
            if at <= covered.start {
                covered = covered.start + added..covered.end + added;
            }

            anchor.move_to("next", Some(&file));
            assert_eq!(anchor.has_changed, is_changed, "round {round}: {anchor:?} in {file:?}");
            // Once a function's name is gone and lines were added, nothing in the anchor tells it from its neighbours.
            if is_changed && added > 1 && covered.len() == 1 && first % 4 == 0 {
                continue;
            }
            let slack = if is_changed { added } else { 0 };
            assert!(anchor.last_line.abs_diff(covered.end) <= slack, "round {round}: {anchor:?} in {file:?}");
        }
    }

    #[test]
    fn a_comment_on_a_removed_line_changes_when_something_is_put_back() {
        let mut file = functions(3);
        let mut anchor = CommentAnchor { rows: vec!["-old".into()], removed_line: Some(6), ..anchor_at(&file, 5..5) };
        file.insert(0, "first".into());
        anchor.move_to("second", Some(&file));
        assert_eq!((anchor.last_line, anchor.has_changed), (6, false));
        file.insert(6, "old".into());
        anchor.move_to("third", Some(&file));
        assert_eq!((anchor.last_line, anchor.has_changed), (7, true));
        assert_eq!(anchor.describe_lines(), "the removed line 6");
    }
}
