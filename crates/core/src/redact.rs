//! Replaces secrets in text with `[redacted NAME]`, in the spellings that programs commonly give them.
//!
//! White space is ignored on both sides, so a value is also found when base64 wrapped it, a terminal added carriage
//! returns or a page folded its lines.

use std::{collections::BTreeMap, ops::Range};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

/// A line that ends with fewer bytes of a secret's start than this is taken to do so by chance.
const COINCIDENCE_BYTES: usize = 8;

#[derive(Default)]
pub struct Redactor {
    /// Each spelling, in order, and what replaces it.
    spellings: Vec<(Vec<u8>, String)>,
    finder: Option<AhoCorasick>,
}

/// Redacts output that comes in pieces, by holding back an end that may be the start of a secret.
#[derive(Default)]
pub struct StreamRedactor {
    held: Vec<u8>,
    /// How much of `held` has been given out, and is kept only to recognise the rest of a secret.
    emitted: usize,
}

fn spellings(value: &str) -> Vec<String> {
    let quoted = |text: &str| {
        json!(text).to_string().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map(String::from)
    };
    let escaped = |text: &str, is_escaped: fn(char) -> bool| -> String {
        let escape = |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
        text.chars().map(|c| if is_escaped(c) { escape(c) } else { c.to_string() }).collect()
    };
    let json = quoted(value).unwrap_or_default();
    let html = value.replace('&', "&amp;");
    let mut all = vec![
        value.into(),
        quoted(&json).unwrap_or_default(),
        json.replace('/', "\\/"),
        escaped(&json, |c| !c.is_ascii()),
        escaped(&json, |c| matches!(c, '<' | '>' | '&')),
        json,
        html.replace('<', "&lt;").replace('>', "&gt;"),
        html.replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;"),
        hex::encode(value),
    ];
    // What RFC 3986, Python, JavaScript's two functions and a browser's form each leave as it is.
    let encoded = utf8_percent_encode(value, NON_ALPHANUMERIC).to_string();
    for kept in ["", "-._~", "-._~/", "-._~!*'()", "-._~!*'();/?:@&=+$,#", "-._*"] {
        let url =
            kept.bytes().fold(encoded.clone(), |url, c| url.replace(&format!("%{c:02X}"), &char::from(c).to_string()));
        let lower: Vec<_> = url
            .split('%')
            .enumerate()
            .map(|(index, part)| {
                let (digits, rest) = part.split_at(if index == 0 { 0 } else { 2 });
                digits.to_lowercase() + rest
            })
            .collect();
        all.extend([url.replace("%20", "+"), lower.join("%"), url]);
    }
    for engine in [STANDARD, URL_SAFE] {
        all.extend([engine.encode(value), engine.encode(value).replace('=', ""), engine.encode(format!("{value}\n"))]);
        // Inside longer data the value starts at any of three places in a group, and its edges mix with its neighbours.
        for shift in 0..3_usize {
            let encoded = engine.encode([&[0; 2][..shift], value.as_bytes()].concat());
            let own = &encoded[(shift * 8).div_ceil(6)..(shift + value.len()) * 8 / 6];
            all.extend((own.len() >= 7).then(|| own.into()));
        }
    }
    all
}

fn non_whitespace(bytes: &[u8]) -> impl DoubleEndedIterator<Item = (usize, u8)> {
    bytes.iter().copied().enumerate().filter(|(_, byte)| !byte.is_ascii_whitespace())
}

impl Redactor {
    /// Takes names and values. Of two names for one value, the first is shown.
    pub fn new(secrets: &[(String, String)]) -> Self {
        let mut all = BTreeMap::new();
        for (name, value) in secrets.iter().rev() {
            let spellings = spellings(value)
                .into_iter()
                .map(|spelling| non_whitespace(spelling.as_bytes()).map(|(_, byte)| byte).collect());
            all.extend(
                spellings
                    .filter(|spelling: &Vec<u8>| !spelling.is_empty())
                    .map(|spelling| (spelling, format!("[redacted {name}]"))),
            );
        }
        // The other kinds take a kilobyte for each byte of a secret.
        let finder = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .build(all.keys())
            .expect("a set of secrets is far below its limits");
        Self { finder: (!all.is_empty()).then_some(finder), spellings: all.into_iter().collect() }
    }

    /// Returns where the secrets are, in order. Matches that overlap are merged.
    fn find(&self, bytes: &[u8]) -> Vec<(Range<usize>, &str)> {
        let Some(finder) = &self.finder else { return Vec::new() };
        let packed: Vec<_> = non_whitespace(bytes).map(|(_, byte)| byte).collect();
        let mut matches: Vec<_> = finder.find_overlapping_iter(&packed).collect();
        matches.sort_by_key(|found| (found.start(), std::cmp::Reverse(found.end())));
        let mut merged: Vec<(Range<usize>, &str)> = Vec::new();
        for found in matches {
            match merged.last_mut() {
                Some((last, _)) if found.start() < last.end => last.end = last.end.max(found.end()),
                _ => merged.push((found.range(), &self.spellings[found.pattern().as_usize()].1)),
            }
        }
        let mut offsets = non_whitespace(bytes).map(|(offset, _)| offset).enumerate().peekable();
        let mut offset_of = |wanted: usize| {
            while offsets.next_if(|(index, _)| *index < wanted).is_some() {}
            offsets.peek().map_or(bytes.len(), |(_, offset)| *offset)
        };
        merged.into_iter().map(|(range, mark)| (offset_of(range.start)..offset_of(range.end - 1) + 1, mark)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.finder.is_none()
    }

    /// Whether any of the secrets is in these bytes.
    pub fn is_in(&self, bytes: &[u8]) -> bool {
        !self.find(bytes).is_empty()
    }

    pub fn text(&self, text: &mut String) {
        let found = self.find(text.as_bytes());
        if !found.is_empty() {
            *text = String::from_utf8_lossy(&replace(text.as_bytes(), 0..text.len(), &found)).into();
        }
    }

    /// Redacts every string and every key in a JSON value.
    pub fn value(&self, value: &mut Value) {
        match value {
            _ if self.finder.is_none() => {}
            Value::String(text) => self.text(text),
            Value::Array(items) => {
                for item in items {
                    self.value(item);
                }
            }
            Value::Object(fields) => {
                for (mut name, mut field) in std::mem::take(fields) {
                    self.text(&mut name);
                    self.value(&mut field);
                    fields.insert(name, field);
                }
            }
            _ => {}
        }
    }

    /// Returns where the end of `bytes` starts that could grow into a secret. A single byte is taken for chance.
    pub(crate) fn start_of_possible_secret(&self, bytes: &[u8]) -> Option<usize> {
        let (start, count) = self.partial_match(bytes);
        (count > 1).then_some(start)
    }

    /// Returns where the longest end of `bytes` that could grow into a secret starts, and how many bytes of the secret
    /// it has.
    fn partial_match(&self, bytes: &[u8]) -> (usize, usize) {
        let longest = self.finder.as_ref().map_or(0, AhoCorasick::max_pattern_len);
        let (mut offsets, mut end): (Vec<_>, Vec<_>) = non_whitespace(bytes).rev().take(longest).unzip();
        offsets.reverse();
        end.reverse();
        let could_grow = |start: &usize| {
            let next = self.spellings.partition_point(|(spelling, _)| spelling[..] <= end[*start..]);
            self.spellings.get(next).is_some_and(|(spelling, _)| spelling.starts_with(&end[*start..]))
        };
        (0..end.len()).find(could_grow).map_or((bytes.len(), 0), |start| (offsets[start], end.len() - start))
    }
}

/// Returns the `part` of `bytes`, with marks in place of what was found.
fn replace(bytes: &[u8], part: Range<usize>, found: &[(Range<usize>, &str)]) -> Vec<u8> {
    let mut out = Vec::with_capacity(part.len());
    let mut from = part.start;
    for (range, mark) in found.iter().filter(|(range, _)| range.end > part.start && range.start < part.end) {
        out.extend([&bytes[from..range.start.max(from)], mark.as_bytes()].concat());
        from = range.end;
    }
    out.extend(&bytes[from.min(part.end)..part.end]);
    out
}

impl StreamRedactor {
    /// Returns what can be given out now that `chunk` has come. At the end of the stream, nothing is held back.
    pub fn push(&mut self, redactor: &Redactor, chunk: &[u8], is_end: bool) -> Vec<u8> {
        if redactor.finder.is_none() {
            return chunk.into();
        }
        self.held.extend(chunk);
        let found = redactor.find(&self.held);
        let (mut keep, count) = redactor.partial_match(&self.held);
        // A flood of white space after a secret's first letter must not pile up here.
        if is_end || self.held.len() - keep > count * 4 + 4096 {
            keep = self.held.len();
        }
        // A finished line or a prompt must show now, since more may never come.
        let is_chance = count < COINCIDENCE_BYTES && self.held.last().is_some_and(u8::is_ascii_whitespace);
        let straddling = found.iter().find(|(range, _)| range.contains(&keep)).map(|(range, _)| range);
        let (keep, until) = match straddling {
            Some(range) if !is_chance => (range.start, range.start),
            _ => (keep, if is_chance { self.held.len() } else { keep }),
        };
        let until = until.max(self.emitted);
        let out = replace(&self.held, self.emitted..until, &found);
        self.held.drain(..keep);
        self.emitted = until - keep;
        out
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    const VALUE: &str = "s3cr/t \"pä+ss\"\nword&<1>";

    fn redactor() -> Redactor {
        Redactor::new(&[("KEY".into(), VALUE.into()), ("OTHER".into(), "0123456789".into())])
    }

    #[test]
    fn each_common_spelling_is_found() {
        for spelling in [
            "s3cr/t \"pä+ss\"\r\nword&<1>",
            r#"s3cr/t \"p\u00e4+ss\"\nword&<1>"#,
            "s3cr%2Ft%20%22p%C3%A4%2Bss%22%0Aword%26%3C1%3E",
            "s3cr%2ft%20%22p%c3%a4%2bss%22%0aword%26%3c1%3e",
            "s3cr/t+%22p%C3%A4%2Bss%22%0Aword%26%3C1%3E",
            "czNjci90ICJww6Qr\nc3MiCndvcmQmPDE+",
            "czNjci90ICJww6Qrc3MiCndvcmQmPDE-",
        ] {
            let mut text = format!("é {spelling}, é");
            redactor().text(&mut text);
            assert_eq!(text, "é [redacted KEY], é", "{spelling}");
        }
        for user in ["a", "ab", "abc"] {
            let mut header = STANDARD.encode(format!("{user}:{VALUE}!"));
            redactor().text(&mut header);
            assert!(header.contains("[redacted KEY]") && header.len() < 26, "{header}");
        }
    }

    #[test]
    fn a_stream_gives_the_same_however_it_is_cut() {
        let redactor = redactor();
        let encoded = STANDARD.encode(VALUE);
        let pieces = ["s3cr", "x\n", " ", "한", "0123456789", "012", "9", &encoded, "czNj"];
        for seed in 0..500 {
            let mut random = StdRng::seed_from_u64(seed);
            // A space in a secret's first letters lets them out, so each piece ends where no secret could go on.
            let mut text: String = (0..20).map(|_| format!("{};", pieces.choose(&mut random).unwrap())).collect();
            let mut stream = StreamRedactor::default();
            let mut out = Vec::new();
            for chunk in text.as_bytes().chunks(random.random_range(1..30)) {
                out.extend(stream.push(&redactor, chunk, false));
            }
            out.extend(stream.push(&redactor, b"", true));
            redactor.text(&mut text);
            assert_eq!(String::from_utf8(out).unwrap(), text, "seed {seed}");
        }
    }

    #[test]
    fn a_line_that_ends_like_a_secrets_start_shows_at_once_and_the_rest_is_still_caught() {
        let redactor = redactor();
        let mut stream = StreamRedactor::default();
        assert_eq!(stream.push(&redactor, b"port 8000\n", false), b"port 8000\n");
        assert_eq!(stream.push(&redactor, b"123456789!\n", false), b"[redacted OTHER]!\n");
    }
}
