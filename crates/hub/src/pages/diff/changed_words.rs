//! Finds the words that differ between a run of removed lines and the run of added lines that replaces it.

use std::ops::Range;

use similar::{Algorithm, DiffTag};

/// Comparing takes time by the square of this, so a longer run has no marks.
const MOST_WORDS: usize = 1000;

/// The changed parts of one line, by byte.
pub(super) type Marks = Vec<Range<usize>>;

struct Word<'a> {
    line: usize,
    start: usize,
    text: &'a str,
}

/// A word is a run of letters and digits, a run of spaces, or any other single character.
fn words_of<'a>(lines: &[&'a str]) -> Vec<Word<'a>> {
    let is_in_a_name = |c: char| c == '_' || (c.is_alphanumeric() && c < '\u{2e80}');
    let mut words = Vec::new();
    for (line, text) in lines.iter().enumerate() {
        let characters: Vec<_> = text.char_indices().collect();
        for word in
            characters.chunk_by(|(_, a), (_, b)| (is_in_a_name(*a) && is_in_a_name(*b)) || (*a == ' ' && *b == ' '))
        {
            let start = word[0].0;
            words.push(Word { line, start, text: &text[start..][..word.iter().map(|(_, c)| c.len_utf8()).sum()] });
        }
    }
    words
}

/// Returns the marks of each removed line, and then those of each added line.
pub(super) fn find(removed: &[&str], added: &[&str]) -> Vec<Marks> {
    let mut marks = vec![Marks::new(); removed.len() + added.len()];
    let bytes: usize = removed.iter().chain(added).map(|line| line.len()).sum();
    if removed.is_empty() || added.is_empty() {
        return marks;
    }
    let is_short = bytes <= 20 * MOST_WORDS;
    let old_words = if is_short { words_of(removed) } else { Vec::new() };
    let new_words = if is_short { words_of(added) } else { Vec::new() };
    if !is_short || old_words.len().max(new_words.len()) > MOST_WORDS {
        // Runs of the same length are mostly the same lines, each changed a little.
        if removed.len() == added.len() && removed.len() > 1 {
            for (line, (old, new)) in removed.iter().zip(added).enumerate() {
                let mut pair = find(&[old], &[new]);
                marks[line] = std::mem::take(&mut pair[0]);
                marks[removed.len() + line] = std::mem::take(&mut pair[1]);
            }
        }
        return marks;
    }
    let [old_texts, new_texts] =
        [&old_words, &new_words].map(|words| words.iter().map(|word| word.text).collect::<Vec<_>>());
    let operations = similar::capture_diff_slices(Algorithm::Myers, &old_texts, &new_texts);
    for operation in operations.iter().filter(|operation| operation.tag() != DiffTag::Equal) {
        for word in &old_words[operation.old_range()] {
            add_mark(&mut marks[word.line], removed[word.line], word);
        }
        for word in &new_words[operation.new_range()] {
            add_mark(&mut marks[removed.len() + word.line], added[word.line], word);
        }
    }
    // Marks over most of a line say no more than the line's own colour does.
    for (line, marks) in removed.iter().chain(added).zip(&mut marks) {
        if marks.iter().map(Range::len).sum::<usize>() * 10 > line.trim().len() * 7 {
            marks.clear();
        }
    }
    marks
}

/// Joins the word to the last mark, if only spaces are between them.
fn add_mark(marks: &mut Marks, line: &str, word: &Word) {
    let end = word.start + word.text.len();
    match marks.last_mut() {
        Some(last) if line[last.end..word.start].trim().is_empty() => last.end = end,
        _ => marks.push(word.start..end),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marked(removed: &[&str], added: &[&str]) -> Vec<String> {
        let lines = removed.iter().chain(added).zip(find(removed, added));
        lines.map(|(line, marks)| marks.into_iter().map(|mark| &line[mark]).collect::<Vec<_>>().join("|")).collect()
    }

    #[test]
    fn only_the_words_that_changed_are_marked() {
        assert_eq!(
            marked(&["let total = price * count;"], &["let total = net_price * count + 1;"]),
            ["price", "net_price| + 1"]
        );
        assert_eq!(marked(&["名前を入力します"], &["住所を入力します"]), ["名前", "住所"]);
        assert_eq!(
            marked(&["return first(items);"], &["// Nothing alike", "return last(items);"]),
            ["first", "", "last"]
        );
        let old = vec!["const value = parse(text, { strict: true });"; 200];
        let new = vec!["const value = parse(text, { strict: false });"; 200];
        assert_eq!(marked(&old, &new)[199..201], ["true", "false"]);
    }
}
