//! Renders a diff's lines, with syntax colours and their changed words marked.

use maud::{Markup, html};
use synoptic::TokOpt;
use tieline_core::text;

use super::{
    changed_words::{self, Marks},
    parse::DiffRow,
};

/// A longer line, as in a minified file, is shown without colours.
const COLOURED_BYTES: usize = 400;
pub(super) const LINE_BYTES: usize = 20_000;

/// Returns a line as the page has it.
pub(crate) fn displayed(line: &str) -> String {
    text::visible(text::head(line, LINE_BYTES)).replace('\t', "    ")
}

struct Line<'a> {
    row: &'a DiffRow<'a>,
    text: &'a str,
    colours: Vec<TokOpt>,
    /// Whether to name the line's ending, which is done for a changed line among lines with both kinds.
    names_ending: bool,
}

/// Renders rows that follow each other in one hunk. A run of changed lines is one element, so that a wide screen can set
/// its removed and added lines side by side.
pub(crate) fn render_lines(path: &str, rows: &[DiffRow]) -> Markup {
    let extension = match path.rsplit('.').next().unwrap_or_default() {
        "jsx" | "mjs" | "cjs" => "js",
        other => other,
    };
    let texts: Vec<_> = rows.iter().map(|row| displayed(row.text)).collect();
    let code_of = |(row, text): (&DiffRow, &String)| {
        if row.is_a_line() && text.len() <= COLOURED_BYTES { text.clone() } else { String::new() }
    };
    let code: Vec<_> = rows.iter().zip(&texts).map(code_of).collect();
    let mut highlighter = synoptic::from_extension(extension, 4).unwrap_or_else(|| synoptic::Highlighter::new(4));
    highlighter.run(&code);
    // A last line with no ending is followed by a remark of git's.
    let has_an_ending =
        |index: usize| rows[index].is_a_line() && rows.get(index + 1).is_none_or(|next| next.sign != b'\\');
    let has_ending =
        |is_crlf| (0..rows.len()).any(|index| has_an_ending(index) && rows[index].ends_with_crlf == is_crlf);
    let has_both_endings = has_ending(true) && has_ending(false);
    let line_at = |index: usize| Line {
        row: &rows[index],
        text: &texts[index],
        colours: highlighter.line(index, &code[index]),
        names_ending: has_both_endings && rows[index].sign != b' ' && has_an_ending(index),
    };
    let lines: Vec<_> = (0..rows.len()).map(line_at).collect();
    html! {
        @for run in lines.chunk_by(|line, next| line.row.sign != b' ' && next.row.sign != b' ') {
            @if run[0].row.sign == b' ' { (render_line(&run[0], &Marks::new())) } @else { (render_change(run)) }
        }
    }
}

fn render_change(run: &[Line]) -> Markup {
    let texts_with = |sign| run.iter().filter(|line| line.row.sign == sign).map(|line| line.text).collect::<Vec<_>>();
    let removed = texts_with(b'-');
    let marks = changed_words::find(&removed, &texts_with(b'+'));
    let mut removed_marks = marks[..removed.len()].iter();
    let mut added_marks = marks[removed.len()..].iter();
    html! {
        div.change data-after=(run[0].row.new_number - 1) {
            @for line in run {
                @match match line.row.sign { b'-' => removed_marks.next(), b'+' => added_marks.next(), _ => None } {
                    Some(marks) => (render_line(line, marks)),
                    None => div.hunk { (line.text) },
                }
            }
        }
    }
}

fn render_line(line: &Line, marks: &Marks) -> Markup {
    let row = line.row;
    let is_context = row.sign == b' ';
    let class = match row.sign {
        b'+' => "line add",
        b'-' => "line cut",
        _ => "line",
    };
    let head = text::head(row.text, LINE_BYTES);
    let bytes_left = row.text.len() - head.len();
    html! {
        // In two columns, the style sheet makes the left copy of an unchanged line from these attributes.
        div class=(class) data-old=[is_context.then_some(row.old_number)] data-text=[is_context.then_some(line.text)] {
            button type="button" { (if row.sign == b'-' { row.old_number } else { row.new_number }) }
            code {
                (marked_and_coloured(line, marks))
                @if text::visible(head) != head { span.badge.asks { "hidden characters are spelled out" } }
                @if line.names_ending { span.badge { (if row.ends_with_crlf { "CRLF" } else { "LF" }) } }
                @if bytes_left > 0 { span.badge.asks { (bytes_left) " more bytes are not shown" } }
            }
        }
    }
}

fn class_of(colour: &TokOpt) -> Option<&'static str> {
    let TokOpt::Some(_, kind) = colour else { return None };
    match kind.as_str() {
        "comment" => Some("c"),
        "string" | "character" | "link" => Some("s"),
        "keyword" | "kw" | "tag" | "heading" | "header" => Some("k"),
        "digit" | "boolean" => Some("n"),
        "function" | "macro" | "struct" | "attribute" | "key" | "namespace" => Some("f"),
        _ => None,
    }
}

fn marked_and_coloured(Line { text, colours, .. }: &Line, marks: &Marks) -> Markup {
    // The colours are only used if they leave the line exactly as it is.
    let mut pieces = Vec::new();
    let mut end = 0;
    if colours.iter().flat_map(|piece| piece.text().chars()).eq(text.chars()) {
        for colour in colours {
            pieces.push((end..end + colour.text().len(), class_of(colour)));
            end += colour.text().len();
        }
    }
    pieces.push((end..text.len(), None));
    let coloured = |start: usize, end: usize| {
        html! { @for (piece, class) in pieces.iter().filter(|(piece, _)| piece.start < end && start < piece.end) {
            @let part = &text[piece.start.max(start)..piece.end.min(end)];
            @if let Some(class) = class { i class=(class) { (part) } } @else { (part) }
        } }
    };
    let starts = [0].into_iter().chain(marks.iter().map(|mark| mark.end));
    html! {
        @for (start, mark) in starts.zip(marks) { (coloured(start, mark.start)) mark { (coloured(mark.start, mark.end)) } }
        (coloured(marks.last().map_or(0, |mark| mark.end), text.len()))
    }
}
