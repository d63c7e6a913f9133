//! What must hold of tieline's own parsers for any input. `seeds/NAME` has each target's first inputs, and those that
//! once broke it.

// These modules are private to their crates, and need nothing else of them.
#[allow(dead_code)]
#[path = "../../computer/src/workspace/catalog.rs"]
mod catalog;
#[path = "../../hub/src/pages/diff/changed_words.rs"]
mod changed_words;
#[allow(dead_code)]
#[path = "../../computer/src/desktop/keys.rs"]
mod keys;
#[allow(dead_code)]
#[path = "../../computer/src/workspace/manifest.rs"]
mod manifest;
#[allow(dead_code)]
#[path = "../../hub/src/pages/markdown.rs"]
mod markdown;
#[allow(dead_code)]
#[path = "../../hub/src/pages/diff/parse.rs"]
mod parse;
#[path = "../../hub/src/pages/diff/rows.rs"]
mod rows;

/// What `catalog` asks of its crate.
mod config {
    pub fn variable(_: &str) -> Option<String> {
        None
    }
}

use std::{fmt::Debug, fmt::Display, str::FromStr};

use tieline_core::{
    IdempotencyKey, Name, Priority, QuestionId, SendId, TaskId, TaskOrRequest,
    mask::{Masker, mask},
    redact::{Redactor, StreamRedactor},
    secret, text,
    worklog::{self, Board, BoardOptions, WorkLogEntry},
};

pub type FuzzTarget = fn(&str);

pub fn target(name: &str) -> FuzzTarget {
    match name {
        "words" => words,
        "mask" => masking,
        "redact" => redaction,
        "secrets" => secrets,
        "worklog" => work_log,
        "diff" => diffs,
        "markdown" => |input| only_our_tags(&markdown::render(input).0),
        "manifest" => manifests,
        _ => panic!("no target is named {name}"),
    }
}

fn reads_back<T: FromStr + Display + PartialEq + Debug>(input: &str) {
    if let Ok(value) = input.parse::<T>() {
        assert_eq!(value.to_string().parse::<T>().ok(), Some(value));
    }
}

/// Ids, names, key combinations and the cutting of text.
fn words(input: &str) {
    let all: [FuzzTarget; 7] = [
        reads_back::<TaskId>,
        reads_back::<QuestionId>,
        reads_back::<SendId>,
        reads_back::<TaskOrRequest>,
        reads_back::<Name>,
        reads_back::<IdempotencyKey>,
        reads_back::<Priority>,
    ];
    for check in all {
        check(input);
    }
    assert!(Name::nearest(input).as_str().parse::<Name>().is_ok());
    assert!(keys::of_combo(input).map_or(true, |keys| !keys.is_empty()));
    for shown in [text::plain(input).into(), text::visible(input), text::title(input), text::quote(input)] {
        assert!(!shown.contains(text::is_unsafe), "{shown:?}");
    }
    // The longest character, as JSON, has six bytes.
    let budget = 6 + input.len() % 13;
    let mut joined = String::new();
    let mut offset = Some(0);
    while let Some((part, next)) = offset.map(|offset| text::page(input, offset, budget)) {
        assert!(part.len() <= budget);
        joined += part;
        offset = next;
    }
    assert_eq!(joined, input);
}

/// No text before a key hides it.
fn masking(input: &str) {
    let key = format!("ghp_{}", "aB3".repeat(12));
    let masked = mask(&format!("{input}\n{key}\n")).into_owned();
    assert!(!masked.ends_with(&format!("\n{key}\n")), "{masked:?}");
    Masker::new(Default::default).mask_diff(input);
}

/// The first line is a secret. It is found wherever the rest puts it, and however the output is split.
fn redaction(input: &str) {
    let (value, around) = input.split_once('\n').unwrap_or((input, ""));
    // The secret gets a prefix of its own, so that it is no part of the mark that replaces it.
    let value = format!("§{}", text::head(value, 40).replace(char::is_whitespace, ""));
    let redactor = Redactor::new(&[("KEY".into(), value.clone())]);
    let mut whole = around.replace('*', &value) + &value;
    let mut stream = StreamRedactor::default();
    let mut streamed = Vec::new();
    for chunk in whole.as_bytes().chunks(1 + input.len() % 7) {
        streamed.extend(stream.push(&redactor, chunk, false));
    }
    streamed.extend(stream.push(&redactor, &[], true));
    redactor.text(&mut whole);
    for out in [whole, String::from_utf8_lossy(&streamed).into()] {
        assert!(out.ends_with("[redacted KEY]") && (!out.contains(&value) || value.contains('\u{fffd}')), "{out:?}");
    }
}

fn secrets(input: &str) {
    if let Some(origin) = secret::origin_of(input) {
        assert_eq!(secret::origin_of(&origin), Some(origin));
    }
    if let Ok(Ok(set)) = serde_json::from_str(input).map(secret::parse_set) {
        for (name, secret) in &set {
            drop((secret.describe(name), secret.values()));
        }
        let again = secret::parse_set(serde_json::from_value(serde_json::json!(set)).unwrap());
        assert_eq!(serde_json::json!(again.unwrap()), serde_json::json!(set));
    }
}

/// Each line of the input is an entry. The board must read back from its stored form.
fn work_log(input: &str) {
    assert!(worklog::options(input).len() != 1);
    worklog::imitates(input);
    for is_ledger in [false, true] {
        let mut board = Board { reading: BoardOptions { is_ledger, app_may_approve: false }, ..Board::default() };
        for entry in input.lines().filter_map(|line| serde_json::from_str::<WorkLogEntry>(line).ok()) {
            for event in board.read(&entry).events {
                assert!(event.question.as_ref().is_none_or(|question| question.needs_owner() == question.is_in_pane()));
                serde_json::from_value::<tieline_core::Event>(serde_json::json!(event)).unwrap();
            }
        }
    }
}

fn diffs(input: &str) {
    for file in parse::parse(input) {
        for hunk in file.rows.split(|row| row.sign == b'@') {
            let page = rows::render_lines(&file.path, hunk).0;
            only_our_tags(&page);
            let lines = hunk.iter().filter(|row| row.is_a_line()).count();
            assert_eq!(page.matches("<div class=\"line").count(), lines, "{page}");
        }
    }
}

fn only_our_tags(html: &str) {
    const TAGS: &str = "a blockquote br button code del details div em hr i ins li mark ol p pre span strong summary table tbody \
                        td th thead tr ul";
    const ATTRIBUTES: &str =
        "class data-after data-old data-text dir href id open rel start tabindex target title type /";
    for tag in html.split('<').skip(1).map(|rest| rest.split('>').next().unwrap().trim_start_matches('/')) {
        let unquoted: String = tag.split('"').step_by(2).collect();
        let mut names = unquoted.split([' ', '=']).filter(|name| !name.is_empty());
        let is_in = |all: &str, name: &str| all.split(' ').any(|known| known == name);
        assert!(is_in(TAGS, names.next().unwrap()) && names.all(|name| is_in(ATTRIBUTES, name)), "{tag}");
        assert!(!unquoted.contains("href") || tag.starts_with("a href=\"http"), "{tag}");
    }
}

fn manifests(input: &str) {
    if let Ok(manifest) = manifest::Manifest::parse(input.as_bytes()) {
        let written = serde_json::to_string(&manifest).unwrap();
        let again = manifest::Manifest::parse(written.as_bytes()).unwrap();
        assert_eq!(
            (manifest.check().is_ok(), written),
            (again.check().is_ok(), serde_json::to_string(&again).unwrap())
        );
    }
}
