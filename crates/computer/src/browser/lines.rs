//! A page as the agent reads it: in parts, searched, or as what changed.
//!
//! All that the page wrote is in JSON quotes, so its text cannot pass for an element or for a remark of ours.

use std::{collections::HashMap, fmt::Write};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;

use crate::secrets::redact::Redactor;

/// About 10,000 tokens.
pub const PART_BYTES: usize = 32_000;
/// The most text that an action's result shows without being asked.
pub const PREVIEW_BYTES: usize = 6_000;
const LINE_BYTES: usize = 2_000;
/// A menu with more lines than this is folded when a new page is shown, so that it does not crowd out the page itself.
const MENU_LINES: usize = 15;
const MAX_LISTED_REMOVALS: usize = 5;
const MAX_LISTED_MOVES: usize = 20;

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct PageLine {
    pub depth: usize,
    /// The element's role, which is empty for plain text.
    pub role: String,
    pub name: String,
    /// The number of the element's ref, or 0 if it has none.
    pub reference: u64,
    pub value: Option<String>,
    pub flags: String,
}

pub struct PageReading {
    /// The document that was read, and the request that loaded it.
    pub world: String,
    pub loader: String,
    pub title: String,
    pub url: String,
    pub status: Option<u64>,
    pub lines: Vec<PageLine>,
}

/// Which lines to show.
#[derive(Default)]
pub struct LineQuery<'a> {
    pub find: Option<&'a str>,
    pub within: Option<u64>,
    pub only_links: bool,
    pub cursor: usize,
    pub folds_menus: bool,
}

pub fn short(text: &str) -> String {
    cut(text, 500)
}

pub fn cut(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.into() } else { format!("{}…", &text[..text.floor_char_boundary(bytes)]) }
}

impl PageLine {
    pub fn note(text: &str) -> Self {
        Self { role: "note".into(), name: text.into(), ..Self::default() }
    }

    /// Redacts the line. A long name continues in further lines, so that none of it is lost.
    pub fn redacted(mut self, redactor: &Redactor) -> Vec<Self> {
        for text in [&mut self.name, &mut self.flags].into_iter().chain(&mut self.value) {
            redactor.text(text);
        }
        self.value = self.value.map(|value| cut(&value, LINE_BYTES));
        self.flags = cut(&self.flags, LINE_BYTES);
        if self.name.len() <= LINE_BYTES {
            return vec![self];
        }
        let whole = std::mem::take(&mut self.name);
        let mut lines = Vec::new();
        let mut rest = whole.as_str();
        let depth = self.depth + usize::from(!self.role.is_empty());
        while !rest.is_empty() {
            let end = rest.floor_char_boundary(LINE_BYTES);
            let (name, after) =
                rest.split_at(rest[..end].rfind(' ').filter(|_| end < rest.len()).map_or(end, |space| space + 1));
            lines.push(Self {
                name: name.trim_end().into(),
                ..if lines.is_empty() { self.clone() } else { Self { depth, ..Self::default() } }
            });
            rest = after;
        }
        lines
    }

    pub fn render(&self) -> String {
        // A plain row needs no role, since the bars between its cells show what it is.
        let is_bare = self.role.is_empty() || (self.role == "row" && self.reference == 0);
        let mut line =
            if is_bare { json!(self.name).to_string() } else { format!("{} {}", self.role, json!(self.name)) };
        if self.reference > 0 {
            let _ = write!(line, " [e{}]", self.reference);
        }
        if let Some(value) = &self.value {
            let _ = write!(line, " value={}", json!(value));
        }
        if self.flags.is_empty() { line } else { format!("{line} {}", self.flags) }
    }

    fn shortened(&self) -> Self {
        Self { name: cut(&self.name, 80), ..self.clone() }
    }

    fn searchable_text(&self) -> String {
        format!("{} {}", self.name, self.value.as_deref().unwrap_or_default())
    }
}

impl PageReading {
    fn heading(&self) -> String {
        let status = self.status.filter(|status| *status >= 400).map(|status| format!(" (HTTP {status})"));
        format!("page {} {}{}", json!(short(&self.title)), short(&self.url), status.unwrap_or_default())
    }

    /// Returns the index after the last line that is nested in the line at `index`.
    fn end_of(&self, index: usize) -> usize {
        index + 1 + self.lines[index + 1..].iter().take_while(|line| line.depth > self.lines[index].depth).count()
    }

    fn choose(&self, query: &LineQuery) -> Result<Vec<usize>> {
        let mut range = 0..self.lines.len();
        if let Some(number) = query.within {
            let start = self.lines.iter().position(|line| line.reference == number);
            let start = start
                .with_context(|| format!("e{number} is not in the page as it is now; use `text` without `ref`"))?;
            range = start..self.end_of(start);
        }
        let Some(wanted) = query.find.map(str::to_lowercase) else {
            return Ok(range.filter(|index| !query.only_links || self.lines[*index].role == "link").collect());
        };
        // A match comes with what is around it and, if it is a row, with the row's buttons and the table's heading.
        let mut chosen = std::collections::BTreeSet::new();
        let mut around = Vec::<usize>::new();
        for index in range.filter(|index| !query.only_links || self.lines[*index].role == "link") {
            let line = &self.lines[index];
            around.retain(|outer| self.lines[*outer].depth < line.depth);
            if format!("{} {}", line.searchable_text(), line.flags).to_lowercase().contains(&wanted) {
                chosen.extend(around.iter().copied().chain([index]));
                if line.role == "row" {
                    chosen.extend((index..self.end_of(index)).chain(around.last().map(|table| table + 1)));
                }
            }
            around.push(index);
        }
        Ok(chosen.into_iter().collect())
    }

    pub fn part(&self, query: &LineQuery, bytes: usize) -> Result<String> {
        let chosen = self.choose(query)?;
        let mut text = self.heading();
        if chosen.len() <= query.cursor {
            return Ok(text + if self.lines.is_empty() { "\n[the page is empty]" } else { "\n[no such lines]" });
        }
        let mut folded = 0..0;
        for (position, index) in chosen.iter().enumerate().skip(query.cursor) {
            if folded.contains(index) {
                continue;
            }
            let line = &self.lines[*index];
            let mut rendered =
                format!("\n{:2$}{}", "", line.render(), if query.only_links { 0 } else { line.depth.min(16) });
            if query.folds_menus && line.role == "navigation" && self.end_of(*index) - index > MENU_LINES {
                folded = index + 1..self.end_of(*index);
                rendered += &format!(" [{} lines; use text with this ref]", folded.len());
            }
            if text.len() + rendered.len() > bytes && position > query.cursor {
                let action = if query.only_links { "links" } else { "text" };
                return Ok(format!(
                    "{text}\n[{position} of {} lines; go on with {action} and cursor {position}]",
                    chosen.len()
                ));
            }
            text += &rendered;
        }
        Ok(text)
    }

    /// Returns the line where `wanted` starts. The text may run over several lines, as a sentence with a link in it
    /// does.
    pub fn find_line(&self, wanted: &str) -> Option<String> {
        let without_spaces = |text: &str| text.split_whitespace().collect::<String>();
        let mut all = String::new();
        let mut starts = Vec::new();
        for line in &self.lines {
            starts.push(all.len());
            all += &without_spaces(&line.searchable_text());
        }
        let found = all.find(&without_spaces(wanted))?;
        self.lines.get(starts.partition_point(|start| *start <= found).checked_sub(1)?).map(PageLine::render)
    }

    /// Lists what came (+), went (-) and changed (~) since `before`. A new document is shown from its top.
    pub fn changes(&self, before: Option<&Self>) -> Result<String> {
        let Some(before) = before.filter(|before| before.world == self.world) else {
            return self.part(&LineQuery { folds_menus: true, ..LineQuery::default() }, PREVIEW_BYTES);
        };
        let came = extra_lines(&self.lines, &before.lines);
        let went = extra_lines(&before.lines, &self.lines);
        let numbers = |lines: &[&PageLine]| {
            lines
                .iter()
                .map(|line| line.reference)
                .filter(|number| *number > 0)
                .collect::<std::collections::HashSet<_>>()
        };
        let changed = &numbers(&came) & &numbers(&went);
        let went: Vec<_> = went.into_iter().filter(|line| !changed.contains(&line.reference)).collect();

        let mut lines: Vec<_> = (self.heading() != before.heading()).then(|| self.heading()).into_iter().collect();
        let mut bytes = 0;
        for (index, line) in came.iter().enumerate() {
            if bytes > PREVIEW_BYTES {
                lines.push(format!("[and {} more; use text]", came.len() - index));
                break;
            }
            lines.push(format!("{} {}", if changed.contains(&line.reference) { '~' } else { '+' }, line.render()));
            bytes += lines[lines.len() - 1].len();
        }
        match went.len() {
            0..=MAX_LISTED_REMOVALS => lines.extend(went.iter().map(|line| format!("- {}", line.shortened().render()))),
            count => lines.push(format!("[{count} lines went]")),
        }
        let moved = moved_lines(&self.lines, &before.lines);
        if !moved.is_empty() {
            lines.push("The order changed, and is now:".into());
            lines.extend(moved.iter().take(MAX_LISTED_MOVES).map(|line| format!("  {}", line.shortened().render())));
            lines.extend(
                (moved.len() > MAX_LISTED_MOVES)
                    .then(|| format!("[and {} more; use text]", moved.len() - MAX_LISTED_MOVES)),
            );
        }
        Ok(if lines.is_empty() { "Nothing in the page changed.".into() } else { lines.join("\n") })
    }
}

/// Returns the lines that `these` has more often than `those`, in order.
fn extra_lines<'a>(these: &'a [PageLine], those: &[PageLine]) -> Vec<&'a PageLine> {
    let mut counts = HashMap::<_, usize>::new();
    for line in those {
        *counts.entry(line).or_default() += 1;
    }
    these
        .iter()
        .filter(|line| counts.get_mut(line).filter(|count| **count > 0).map(|count| *count -= 1).is_none())
        .collect()
}

/// Returns the stretch of `now` in which the lines that both readings have exactly once are in another order.
fn moved_lines<'a>(now: &'a [PageLine], before: &[PageLine]) -> Vec<&'a PageLine> {
    let mut counts = HashMap::<_, [usize; 2]>::new();
    for (side, lines) in [now, before].into_iter().enumerate() {
        for line in lines {
            counts.entry(line).or_default()[side] += 1;
        }
    }
    let is_in_both = |line: &&PageLine| counts[line] == [1, 1];
    let pairs: Vec<_> = now.iter().filter(is_in_both).zip(before.iter().filter(is_in_both)).collect();
    let differs = |(now, before): &(&PageLine, &PageLine)| now != before;
    let stretch = pairs.iter().position(differs).zip(pairs.iter().rposition(differs));
    stretch.map(|(first, last)| pairs[first..=last].iter().map(|(now, _)| *now).collect()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    #[test]
    fn the_parts_of_a_page_hold_all_of_its_text_once_and_no_forged_line() {
        for seed in 0..100 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut name = || -> String {
                let length = *[1, 20, 900].choose(&mut random).unwrap();
                (0..length).map(|_| *["한", "word ", "\" [e1]\n", "🙂"].choose(&mut random).unwrap()).collect()
            };
            let names: Vec<_> = (0..30).map(|_| name()).collect();
            let lines = names
                .iter()
                .flat_map(|name| PageLine { name: name.clone(), ..PageLine::default() }.redacted(&Redactor::default()));
            let reading = PageReading {
                world: String::new(),
                loader: String::new(),
                title: String::new(),
                url: String::new(),
                status: None,
                lines: lines.collect(),
            };
            let mut cursor = Some(0);
            let mut read = String::new();
            let bytes = random.random_range(1..9000);
            while let Some(from) = cursor.take() {
                for line in
                    reading.part(&LineQuery { cursor: from, ..LineQuery::default() }, bytes).unwrap().lines().skip(1)
                {
                    match line.strip_prefix('[') {
                        Some(rest) => cursor = rest.split(' ').next().unwrap().parse().ok(),
                        None => read += &serde_json::from_str::<String>(line).unwrap(),
                    }
                }
            }
            assert!(
                read.split_whitespace().collect::<String>() == names.concat().split_whitespace().collect::<String>(),
                "seed {seed}"
            );
        }
    }
}
