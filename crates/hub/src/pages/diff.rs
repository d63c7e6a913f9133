//! Reads git's unified diff into files and rows, and shows a run of those rows with syntax colours.

use std::ops::Range;

use maud::{Markup, html};
use synoptic::TokOpt;
use tieline_core::text;

/// A longer line, as in a minified file, is shown without colours.
const COLOURED_BYTES: usize = 400;
const LINE_BYTES: usize = 20_000;
/// How much text a page carries, however few rows that is.
const PAGE_BYTES: usize = 400_000;

#[derive(Debug, Default, PartialEq)]
pub(super) struct DiffFile<'a> {
    pub path: String,
    /// What the header says: new, deleted, renamed, binary or a change of mode.
    pub notes: Vec<String>,
    pub rows: Vec<DiffRow<'a>>,
    /// Where the file starts among all the diff's rows. Its own header counts as one row.
    pub start: usize,
}

#[derive(Debug, PartialEq)]
pub(super) struct DiffRow<'a> {
    /// `+`, `-`, a space, or `@` for the start of a hunk and `\` for a remark of git's.
    pub sign: u8,
    /// The line's number in the new file, or for a removed line in the old file.
    pub number: usize,
    pub text: &'a str,
}

impl DiffFile<'_> {
    pub fn count(&self, sign: u8) -> usize {
        self.rows.iter().filter(|row| row.sign == sign).count()
    }

    pub fn end(&self) -> usize {
        self.start + 1 + self.rows.len()
    }
}

pub(super) fn parse(diff: &str) -> Vec<DiffFile<'_>> {
    let mut files = Vec::<DiffFile>::new();
    let mut old = 0;
    let mut new = 0;
    for line in diff.lines() {
        if let Some(names) = line.strip_prefix("diff --git ") {
            // Both names are the same but for their prefixes, unless a line below says that it was renamed.
            let path = names.get(names.len().div_ceil(2)..).map_or(names.into(), unquoted);
            files.push(DiffFile {
                path: path.strip_prefix("b/").unwrap_or(&path).into(),
                start: files.last().map_or(0, DiffFile::end),
                ..DiffFile::default()
            });
            continue;
        }
        let Some(file) = files.last_mut() else { continue };
        let sign = line.bytes().next().unwrap_or(b' ');
        let rest = line.get(1..).unwrap_or_default();
        if sign == b'@' {
            let mut starts =
                line.split(' ').skip(1).map(|part| part.get(1..)?.split(',').next()?.parse::<usize>().ok());
            old = starts.next().flatten().unwrap_or(0);
            new = starts.next().flatten().unwrap_or(0);
            file.rows.push(DiffRow { sign, number: 0, text: line });
        } else if !file.rows.is_empty() {
            file.rows.push(DiffRow { sign, number: if sign == b'-' { old } else { new }, text: rest });
            old = old.saturating_add(matches!(sign, b'-' | b' ').into());
            new = new.saturating_add(matches!(sign, b'+' | b' ').into());
        } else if let Some(path) = line.strip_prefix("rename to ").or(line.strip_prefix("copy to ")) {
            file.path = unquoted(path);
        } else {
            file.notes.extend(match line.split(' ').collect::<Vec<_>>()[..] {
                ["new", "file", .., "120000"] => Some("new link".into()),
                ["new", "file", .., "100755"] => Some("new, executable".into()),
                ["new", "file", ..] => Some("new".into()),
                ["deleted", ..] => Some("deleted".into()),
                ["new", "mode", mode] => Some(format!("mode {mode}")),
                [how @ ("rename" | "copy"), "from", ..] => Some(format!("{how} of{}", &line[how.len() + 5..])),
                ["Binary", ..] => Some("binary, not shown".into()),
                _ => None,
            });
        }
    }
    files
}

/// Git quotes a name that has a quote, a backslash or a control character. Control characters stay spelled out.
fn unquoted(name: &str) -> String {
    let Some(inner) = name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else { return name.into() };
    inner.split(r"\\").map(|part| part.replace("\\\"", "\"")).collect::<Vec<_>>().join(r"\")
}

/// Renders the rows in `wanted`, or as many as a page can carry. Also returns where it stopped.
pub(super) fn render(files: &[DiffFile], wanted: Range<usize>) -> (Markup, usize) {
    let mut shown = String::new();
    let mut end = wanted.start;
    let mut bytes_used = 0;
    for (index, file) in
        files.iter().enumerate().filter(|(_, file)| file.end() > wanted.start && file.start < wanted.end)
    {
        let skipped = wanted.start.saturating_sub(file.start + 1);
        let fits = |row: &&DiffRow| {
            let has_room = bytes_used < PAGE_BYTES;
            bytes_used += row.text.len().min(LINE_BYTES);
            has_room
        };
        let rows: Vec<_> = file.rows.iter().take(wanted.end - file.start - 1).skip(skipped).take_while(fits).collect();
        end = file.start + 1 + skipped + rows.len();
        shown += &html! {
            details.file open id={ "file-" (index) } data-path=(file.path) {
                summary { (name(file)) @if skipped > 0 { span.badge { "continued" } } }
                @for hunk in rows.chunk_by(|_, next| next.sign != b'@') { (render_hunk(&file.path, hunk)) }
            }
        }
        .0;
        if end < file.end() {
            break;
        }
    }
    (maud::PreEscaped(shown), end)
}

pub(super) fn name(file: &DiffFile) -> Markup {
    html! {
        code.path { (text::shorten(&text::visible(&file.path), 500)) }
        @for note in &file.notes { span.badge { (text::shorten(&text::visible(note), 200)) } }
        @if !file.rows.is_empty() { span.tally { ins { "+" (file.count(b'+')) } " " del { "−" (file.count(b'-')) } } }
    }
}

fn render_hunk(path: &str, rows: &[&DiffRow]) -> Markup {
    let extension = match path.rsplit('.').next().unwrap_or_default() {
        "jsx" | "mjs" | "cjs" => "js",
        other => other,
    };
    let lines: Vec<_> =
        rows.iter().map(|row| text::visible(text::head(row.text, LINE_BYTES)).replace('\t', "    ")).collect();
    let is_code =
        |(row, line): &(&&DiffRow, &String)| !matches!(row.sign, b'@' | b'\\') && line.len() <= COLOURED_BYTES;
    let code: Vec<_> =
        rows.iter().zip(&lines).map(|pair| if is_code(&pair) { pair.1.clone() } else { String::new() }).collect();
    let mut colours = synoptic::from_extension(extension, 4).unwrap_or_else(|| synoptic::Highlighter::new(4));
    colours.run(&code);
    html! {
        @for (index, (row, line)) in rows.iter().zip(&lines).enumerate() {
            @if matches!(row.sign, b'@' | b'\\') {
                div.hunk { (line) }
            } @else {
                @let pieces = colours.line(index, &code[index]);
                div class={ "line" (match row.sign { b'+' => " add", b'-' => " cut", _ => "" }) } {
                    button type="button" title="Comment" { (row.number) }
                    code {
                        // The colours are only used if they leave the line exactly as it is.
                        @if pieces.iter().flat_map(|piece| piece.text().chars()).eq(line.chars()) {
                            (coloured(&pieces))
                        } @else { (line) }
                        @let head = text::head(row.text, LINE_BYTES);
                        @if text::visible(head) != head { span.badge.asks { "hidden characters are spelled out" } }
                        @let left = row.text.len() - head.len();
                        @if left > 0 { span.badge.asks { (left) " more bytes are not shown" } }
                    }
                }
            }
        }
    }
}

fn coloured(pieces: &[TokOpt]) -> Markup {
    let class = |kind: &str| match kind {
        "comment" => Some("c"),
        "string" | "character" | "link" => Some("s"),
        "keyword" | "kw" | "tag" | "heading" | "header" => Some("k"),
        "digit" | "boolean" => Some("n"),
        "function" | "macro" | "struct" | "attribute" | "key" | "namespace" => Some("f"),
        _ => None,
    };
    html! {
        @for piece in pieces {
            @match piece {
                TokOpt::Some(words, kind) if class(kind).is_some() => i class=[class(kind)] { (words) },
                piece => (piece.text()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    #[test]
    fn lines_that_look_like_headers_are_lines() {
        let diff = "diff --git a/a b/c.rs b/a b/c.rs\n--- a/a b/c.rs\t\n+++ b/a b/c.rs\t\n\
                    @@ -7,2 +9 @@ fn f\n--- x\n-diff --git a/y b/y\n+++ y\n\\ No newline\n\
                    diff --git a/old b/new name\nrename from old\nrename to new name\n\
                    diff --git a/한.png b/한.png\nnew file mode 100644\nBinary files differ\n";
        let files = parse(diff);
        assert_eq!(
            files.iter().map(|file| (&*file.path, file.notes.join("; "))).collect::<Vec<_>>(),
            [
                ("a b/c.rs", String::new()),
                ("new name", "rename of old".into()),
                ("한.png", "new; binary, not shown".into())
            ]
        );
        assert_eq!(
            files[0].rows[1..4].iter().map(|row| (row.sign, row.number, row.text)).collect::<Vec<_>>(),
            [(b'-', 7, "-- x"), (b'-', 8, "diff --git a/y b/y"), (b'+', 9, "++ y")]
        );
    }

    #[test]
    fn odd_names_and_hidden_characters_are_shown() {
        let files = parse("diff --git \"a/q\\\\\\\"\" \"b/q\\\\\\\"\"\n@@ -0,0 +1 @@\n+a\u{200b}b\n");
        assert_eq!(files[0].path, "q\\\"");
        let shown = render(&files, 0..9).0.0;
        assert!(shown.contains(r"a\u{200b}b") && shown.contains("hidden characters"), "{shown}");
    }

    #[test]
    fn pages_show_every_line_once_whatever_the_diff() {
        let lines = [
            "diff --git a/x.rs b/x.rs",
            "diff --git a/한 b/글.py",
            "@@ -1 +1 @@",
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
                let (page, end) = render(&files, from..from + size);
                assert!(end > from, "{diff}");
                shown += &page.0;
                from = end;
            }
            let rows: usize = files.iter().map(|file| file.rows.len()).sum();
            assert!(shown.matches("<div class=").count() == rows && !shown.contains("<b>"), "{diff}");
        }
    }
}
