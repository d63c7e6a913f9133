//! Renders a run of a diff's files: their headers, what is folded, the gaps between hunks, and pictures.

use std::collections::{BTreeMap, HashSet};

use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use tieline_core::text;

use super::{DiffFile, DiffRow, render_lines, rows::LINE_BYTES};
use crate::{
    pages::parts::{all, counted, within},
    paths::url_encode,
    secrets::hash,
};

/// A browser takes no input while it lays out a page of rows, so a page is kept short.
pub(in crate::pages) const ROWS_PER_PAGE: usize = 400;
/// A review opens with no more than this, so that a slow phone can use it at once. The script then fetches more.
pub(in crate::pages) const ROWS_AT_FIRST: usize = 150;
/// How much text a page carries, however few rows that is.
const PAGE_BYTES: usize = 400_000;
const FILE_LIST_BYTES: usize = 100_000;
/// A gap of up to twice this opens at one tap, and a longer one by this many lines.
const GAP_STEP: usize = 20;
/// Git gives this many lines after a change, unless the file ends sooner.
const CONTEXT_LINES: usize = 3;

const LOCKFILES: &str = "package-lock.json npm-shrinkwrap.json pnpm-lock.yaml yarn.lock bun.lock deno.lock Cargo.lock \
    uv.lock poetry.lock pdm.lock pixi.lock Pipfile.lock go.sum go.work.sum Gemfile.lock composer.lock flake.lock mix.lock \
    pubspec.lock Podfile.lock Package.resolved packages.lock.json gradle.lockfile .terraform.lock.hcl";
const GENERATED_ENDINGS: &str =
    ".min.js .min.css .js.map .css.map .pb.go .pb.cc .pb.h _pb2.py _pb2.pyi _pb2_grpc.py .g.dart .freezed.dart";
const PICTURE_ENDINGS: &str = ".png .jpg .jpeg .gif .webp";

/// Where the links in a diff lead.
pub(in crate::pages) struct DiffLinks {
    /// The review's own path.
    pub path: String,
    /// The parameters that say which diff is meant.
    pub query: String,
}

/// Unchanged lines of a file that its diff leaves out.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::pages) struct LineGap {
    pub path: String,
    pub old_path: Option<String>,
    pub first: usize,
    /// `None` for a gap that goes on to the end of the file.
    pub last: Option<usize>,
    /// Whether a link opens the gap's last lines, and not its first.
    #[serde(default)]
    pub from_end: bool,
}

impl LineGap {
    /// Opens a part of the gap, given all of the file's rows. What is left of it stays a gap.
    pub fn open(&self, rows: &[DiffRow], links: &DiffLinks) -> Markup {
        let is_inside = |row: &&DiffRow| {
            row.sign == b' ' && row.new_number >= self.first && self.last.is_none_or(|last| row.new_number <= last)
        };
        let inside: Vec<_> = rows.iter().filter(is_inside).copied().collect();
        if inside.len() <= 2 * GAP_STEP {
            return render_lines(&self.path, &inside);
        }
        if self.from_end {
            let opened = &inside[inside.len() - GAP_STEP..];
            let rest = Self { last: Some(opened[0].new_number - 1), ..self.clone() };
            return html! { (rest.render(links, "")) (render_lines(&self.path, opened)) };
        }
        let rest = Self { first: inside[GAP_STEP].new_number, ..self.clone() };
        html! { (render_lines(&self.path, &inside[..GAP_STEP])) (rest.render(links, "")) }
    }

    /// `heading` is git's guess at the function that the next hunk is in.
    fn render(&self, links: &DiffLinks, heading: &str) -> Markup {
        let link = |from_end, words: &str| {
            let gap = serde_urlencoded::to_string(Self { from_end, ..self.clone() }).unwrap_or_default();
            html! { a href={ (links.path) "/lines?" (links.query) "&" (gap) } { (words) } }
        };
        html! {
            div.hunk.gap {
                @match self.last.map(|last| (last + 1).saturating_sub(self.first)) {
                    None => (link(false, "↓ Show more lines")),
                    Some(count) if count <= 2 * GAP_STEP => (link(false, &format!("↕ Show {}", counted(count, "line")))),
                    Some(count) => {
                        @if self.first > 1 { (link(false, &format!("↓ {GAP_STEP} more"))) }
                        (link(true, &format!("↑ {GAP_STEP} more"))) span { (count) " lines" }
                    },
                }
                @if !heading.is_empty() { code { (text::visible(text::head(heading, 200))) } }
            }
        }
    }
}

pub(in crate::pages) struct DiffView<'a> {
    pub files: &'a [DiffFile<'a>],
    pub links: &'a DiffLinks,
    /// The files that the owner has marked as seen, each as it then was.
    pub seen: &'a BTreeMap<String, String>,
    /// The files that the repository marks as generated.
    pub generated: HashSet<&'a str>,
    /// The files that have comments, which are never folded.
    pub commented: HashSet<&'a str>,
}

fn has_ending(path: &str, endings: &str) -> bool {
    let path = path.to_lowercase();
    endings.split(' ').any(|ending| path.ends_with(ending))
}

fn is_a_picture(file: &DiffFile) -> bool {
    file.is_binary && has_ending(&file.path, PICTURE_ENDINGS)
}

/// Returns what a mark as seen holds for: the file's content, and its mode if that has changed.
fn seen_object(file: &DiffFile) -> String {
    let mode = file.notes.iter().find(|note| note.starts_with("mode ")).map_or("", String::as_str);
    format!("{:.24}", hash(&format!("{}{mode}", file.object)))
}

impl DiffView<'_> {
    pub fn total_rows(&self) -> usize {
        self.files.last().map_or(0, DiffFile::end)
    }

    fn is_seen(&self, file: &DiffFile) -> bool {
        self.seen.get(&file.path).is_some_and(|object| *object == seen_object(file))
    }

    fn machine_made_kind(&self, file: &DiffFile) -> Option<&'static str> {
        let name = file.path.rsplit('/').next().unwrap_or_default();
        if LOCKFILES.split(' ').any(|lockfile| lockfile == name) {
            return Some("lockfile");
        }
        (self.generated.contains(file.path.as_str()) || has_ending(name, GENERATED_ENDINGS)).then_some("generated")
    }

    fn is_folded(&self, file: &DiffFile) -> bool {
        self.is_seen(file) || (self.machine_made_kind(file).is_some() && !self.commented.contains(file.path.as_str()))
    }

    pub fn link_to_row(&self, row: usize) -> String {
        format!("{}?{}&from={row}", self.links.path, self.links.query)
    }

    /// Renders the files from the row `from` on, as far as a page can carry. Also returns where it stopped. A folded file
    /// takes only one row.
    pub fn render(&self, from: usize, most_rows: usize) -> (Markup, usize) {
        let mut budget = PageBudget { rows: most_rows, bytes: PAGE_BYTES };
        let mut sections = Vec::new();
        let mut end = from;
        for (index, file) in self.files.iter().enumerate().filter(|(_, file)| file.end() > from) {
            if budget.rows == 0 || budget.bytes == 0 {
                break;
            }
            let first = from.saturating_sub(file.start + 1);
            budget.rows -= usize::from(from <= file.start);
            if self.is_folded(file) && from <= file.start {
                sections.push(self.section(index, true, self.link_into(file, 0)));
                end = file.end();
                continue;
            }
            let last = first + budget.take(&file.rows[first..]);
            sections.push(self.section(index, false, self.body(file, first, last)));
            end = file.start + 1 + last;
            if end < file.end() {
                break;
            }
        }
        (all(sections), end)
    }

    /// Renders only the file that the row `from` is in, from there on, and folded or not.
    pub fn render_one(&self, from: usize) -> Markup {
        let Some((index, file)) = self.files.iter().enumerate().find(|(_, file)| file.end() > from) else {
            return html! {};
        };
        let first = from.saturating_sub(file.start + 1);
        let last = first + PageBudget { rows: ROWS_PER_PAGE, bytes: PAGE_BYTES }.take(&file.rows[first..]);
        self.section(
            index,
            false,
            html! { (self.body(file, first, last)) @if last < file.rows.len() { (self.link_into(file, last)) } },
        )
    }

    /// The script follows this link by itself once it comes into view.
    fn link_into(&self, file: &DiffFile, row: usize) -> Markup {
        let row = if row == 0 { file.start } else { file.start + 1 + row };
        html! { p.more data-loads { a href={ (self.link_to_row(row)) "&only=true" } { "Show its changes" } } }
    }

    fn section(&self, index: usize, is_folded: bool, body: Markup) -> Markup {
        let file = &self.files[index];
        let has_two_sides = !file.is_new && !file.is_deleted;
        html! {
            div.file.folded[is_folded].two-sided[has_two_sides] id={ "file-" (index) } data-path=(file.path) {
                header {
                    button.fold type="button" aria-expanded=(!is_folded) { (self.name(file)) }
                    label.seen hidden data-needs-script {
                        input type="checkbox" value=(seen_object(file)) checked[self.is_seen(file)] autocomplete="off"; "Seen"
                    }
                }
                div.body { (body) }
            }
        }
    }

    fn name(&self, file: &DiffFile) -> Markup {
        html! {
            span {
                code.path { (text::shorten(&text::visible(&file.path), 500)) }
                @for note in &file.notes { span.badge { (text::shorten(&text::visible(note), 200)) } }
                @if file.is_binary && !is_a_picture(file) { span.badge { "binary, not shown" } }
                @if let Some(kind) = self.machine_made_kind(file) { span.badge { (kind) } }
                @if self.seen.contains_key(&file.path) && !self.is_seen(file) { span.badge.review { "changed since you saw it" } }
            }
            @if !file.rows.is_empty() { span.tally { ins { "+" (file.count(b'+')) } " " del { "−" (file.count(b'-')) } } }
        }
    }

    /// Renders the file's rows from `first` up to `last`.
    fn body(&self, file: &DiffFile, first: usize, last: usize) -> Markup {
        let gap = |first, last| LineGap {
            path: file.path.clone(),
            old_path: file.old_path.clone(),
            first,
            last,
            from_end: false,
        };
        let line_after =
            |rows: &[DiffRow]| rows.last().map_or(1, |row| row.new_number + usize::from(row.is_in_new_file()));
        let mut parts = Vec::new();
        let mut position = first;
        for hunk in file.rows[first..last].chunk_by(|_, next| next.sign != b'@') {
            let header = hunk.first().filter(|row| row.sign == b'@');
            let first_hidden = line_after(&file.rows[..position]);
            if let Some(header) = header.filter(|header| first_hidden < header.new_number) {
                let heading = header.text.splitn(3, "@@").nth(2).unwrap_or_default().trim();
                parts.push(gap(first_hidden, Some(header.new_number - 1)).render(self.links, heading));
            }
            parts.push(render_lines(&file.path, &hunk[usize::from(header.is_some())..]));
            position += hunk.len();
        }
        let may_go_on = file.rows.iter().rev().take_while(|row| row.sign == b' ').count() >= CONTEXT_LINES;
        if last == file.rows.len() && may_go_on {
            parts.push(gap(line_after(&file.rows), None).render(self.links, ""));
        }
        html! { @if is_a_picture(file) { (self.pictures(file)) } (all(parts)) }
    }

    fn pictures(&self, file: &DiffFile) -> Markup {
        let picture = |name: &str, path: &str, is_before: bool| {
            let DiffLinks { path: review, query } = self.links;
            let address = format!("{review}/picture?{query}&before={is_before}&path={}", url_encode(path));
            html! { figure { figcaption { (name) } a href=(address) { img src=(address) alt={ (name) ": " (path) } loading="lazy"; } } }
        };
        html! {
            div.pictures {
                @if !file.is_new { (picture("Before", file.old_path.as_ref().unwrap_or(&file.path), true)) }
                @if !file.is_deleted { (picture("After", &file.path, false)) }
            }
        }
    }

    /// Renders the list of all files. Those that start in `shown` are on this page.
    pub fn file_list(&self, shown: std::ops::Range<usize>) -> Markup {
        let listed = self.files.iter().enumerate().map(|(index, file)| {
            let page = if shown.contains(&file.start) { String::new() } else { self.link_to_row(file.start) };
            html! { li.done[self.is_seen(file)] { a href={ (page) "#file-" (index) } { (self.name(file)) } } }
        });
        let listed = within(FILE_LIST_BYTES, listed);
        let unlisted = self.files.len() - listed.len();
        let sum = |sign| self.files.iter().map(|file| file.count(sign)).sum::<usize>();
        html! {
            details.files {
                summary {
                    b { (counted(self.files.len(), "changed file")) }
                    span.tally { ins { "+" (sum(b'+')) } " " del { "−" (sum(b'-')) } }
                }
                ul { (all(listed)) @if unlisted > 0 { li.quiet { "and " (unlisted) " more, further down" } } }
            }
        }
    }
}

/// What a page still has room for.
struct PageBudget {
    rows: usize,
    bytes: usize,
}

impl PageBudget {
    /// Spends the budget on as many of the rows as fit, and returns how many.
    fn take(&mut self, rows: &[DiffRow]) -> usize {
        let mut count = 0;
        while count < rows.len().min(self.rows) && self.bytes > 0 {
            self.bytes = self.bytes.saturating_sub(rows[count].text.len().min(LINE_BYTES));
            count += 1;
        }
        self.rows -= count;
        count
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::{super::parse, *};

    fn render(files: &[DiffFile], from: usize, most_rows: usize) -> (String, usize) {
        let links = &DiffLinks { path: "/review".into(), query: String::new() };
        let view =
            DiffView { files, links, seen: &BTreeMap::new(), generated: HashSet::new(), commented: HashSet::new() };
        let (page, end) = view.render(from, most_rows);
        (page.0, end)
    }

    #[test]
    fn odd_names_and_hidden_characters_are_shown() {
        let files = parse("diff --git \"a/q\\\\\\\"\" \"b/q\\\\\\\"\"\n@@ -0,0 +1 @@\n+a\u{200b}b\n");
        assert_eq!(files[0].path, "q\\\"");
        let shown = render(&files, 0, 9).0;
        assert!(shown.contains(r"a\u{200b}b") && shown.contains("hidden characters"), "{shown}");
    }

    #[test]
    fn line_endings_are_named_only_where_they_differ() {
        let shown = |rows: &str| render(&parse(&format!("diff --git a/a b/a\n@@ -1 +1 @@\n{rows}")), 0, 9).0;
        let converted = shown("-same\r\n+same\n");
        assert!(converted.contains(">CRLF<") && converted.contains(">LF<"), "{converted}");
        assert!(!shown(" kept\r\n-old\r\n+new\n\\ No newline at end of file\n").contains("LF<"));
    }

    #[test]
    fn pages_show_every_line_once_whatever_the_diff() {
        let lines = [
            "diff --git a/x.rs b/x.rs",
            "diff --git a/한 b/글.py",
            "@@ -1 +1 @@",
            "@@ -70,3 +90,0 @@ <b>",
            "-let 한 = \"\t😁",
            "@@ 한",
            "+let 한 = \"\t😀",
            "-/* <b>",
            " /*",
            "",
            "한",
            "\\ No newline",
        ];
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..60 {
            let diff: String = (0..30).flat_map(|_| [*lines.choose(&mut random).unwrap(), "\n"]).collect();
            let files = parse(&diff);
            let size = random.random_range(1..9);
            let mut shown = String::new();
            let mut from = 0;
            while from < files.last().map_or(0, DiffFile::end) {
                let (page, end) = render(&files, from, size);
                assert!(end > from, "{diff}");
                shown += &page;
                from = end;
            }
            let rows: usize = files.iter().map(|file| file.rows.iter().filter(|row| row.is_a_line()).count()).sum();
            assert!(shown.matches("<div class=\"line").count() == rows && !shown.contains("<b>"), "{diff}");
        }
    }
}
