//! Masks text that comes in pieces, so that a secret is recognised however the pieces cut it.
//!
//! Text is given out as soon as nothing that may follow could make it a part of a secret. Only an end that could still
//! grow into one is held back, so ordinary words are not delayed.

use std::sync::LazyLock;

use regex::Regex;

use crate::{
    mask::{self, Masker},
    text,
};

/// How much of a flood is kept between two reads. Only its second half is given out, since the first may begin in the
/// middle of a secret.
const BACKLOG_BYTES: usize = 128 << 10;
/// How much of what was given out is masked again with the next piece, for a secret that is known by what precedes it.
const CONTEXT_BYTES: usize = 256;

pub struct StreamMasker {
    masker: Masker,
    /// The command whose output this is, if it is one's.
    command: String,
    /// What has come and has yet to be looked at. Nothing is decoded or masked until somebody reads.
    backlog: Vec<u8>,
    /// Plain text whose masking cannot be decided yet.
    undecided: String,
    context: String,
    has_skipped: bool,
}

/// Text that is safe to show.
#[derive(Debug, Default, PartialEq)]
pub struct MaskedText {
    pub text: String,
    /// Whether some of a flood is left out before it.
    pub skipped: bool,
}

impl StreamMasker {
    pub fn new(masker: Masker, command: String) -> Self {
        Self {
            masker,
            command,
            backlog: Vec::new(),
            undecided: String::new(),
            context: String::new(),
            has_skipped: false,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.backlog.extend_from_slice(&bytes[bytes.len().saturating_sub(2 * BACKLOG_BYTES)..]);
        if self.backlog.len() + self.undecided.len() >= 2 * BACKLOG_BYTES {
            self.backlog.drain(..self.backlog.len().saturating_sub(BACKLOG_BYTES));
            self.undecided.clear();
            self.context.clear();
            self.has_skipped = true;
        }
    }

    /// Returns the text that has become safe to show. At the stream's end, nothing is held back.
    pub fn take(&mut self, is_end: bool) -> MaskedText {
        self.decode_backlog(is_end);
        let whole = format!("{}{}", self.context, self.undecided);
        let decided = if is_end { whole.len() } else { self.decided_length(&whole).max(self.context.len()) };
        if decided == self.context.len() {
            return MaskedText::default();
        }
        let mask = |text: &str| self.masker.mask_output(&self.command, text);
        let masked = mask(&whole[..decided]);
        // The text that is held back may already be the rest of a secret.
        if decided < whole.len() && !mask(&whole).starts_with(&masked) {
            return MaskedText::default();
        }
        let shown_before = mask(&self.context);
        let is_same = |(new, old): &(char, char)| new == old;
        let repeated: usize =
            masked.chars().zip(shown_before.chars()).take_while(is_same).map(|(c, _)| c.len_utf8()).sum();
        let skipped = std::mem::take(&mut self.has_skipped);
        let new_text = &masked[repeated..];
        let new_text = if skipped { text::last_lines(new_text, new_text.len() / 2) } else { new_text };

        self.context = text::last_lines(&whole[..decided], CONTEXT_BYTES).into();
        self.undecided = whole[decided..].into();
        MaskedText { text: new_text.into(), skipped }
    }

    /// Moves the backlog on as plain text, but for a character or an escape sequence that has only begun.
    fn decode_backlog(&mut self, is_end: bool) {
        static UNFINISHED: LazyLock<Regex> =
            LazyLock::new(|| text::pattern(r"(\x1b(\[[0-9;?]{0,40}|\][^\x07\x1b\n]{0,300}|[()])?|\r)$"));
        let mut length = self.backlog.len();
        if !is_end && let Some(last) = self.backlog.utf8_chunks().last() {
            length -= last.invalid().len() + UNFINISHED.find(last.valid()).map_or(0, |found| found.len());
        }
        let bytes: Vec<_> = self.backlog.drain(..length).collect();
        // A progress bar draws itself again after a carriage return, and each drawing becomes a line.
        self.undecided += &text::plain(&String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n"));
    }

    fn decided_length(&self, whole: &str) -> usize {
        let length = self.masker.start_of_possible_secret(whole);
        if mask::names_env_file(&self.command) {
            return whole[..length].rfind('\n').map_or(0, |at| at + 1);
        }
        length
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;
    use crate::redact::Redactor;

    fn stream(command: &str) -> StreamMasker {
        let stored = Arc::new(Redactor::new(&[("PHRASE".into(), "zebra QQQ crossing QQQ".into())]));
        StreamMasker::new(Masker::new(move || stored.clone()), command.into())
    }

    fn shown_after(stream: &mut StreamMasker, bytes: &[u8]) -> String {
        stream.push(bytes);
        stream.take(false).text
    }

    /// Each secret has `QQQ` in it, and nothing else has.
    #[test]
    fn no_secret_shows_and_no_word_is_lost_however_the_text_is_cut() {
        let random_part = "aB3QQQdE5fG7QQQhI9jK1QQQlM2nO4QQQpR6";
        let key_line = "QUJDQQQREVGR0hJSktMTU5PUFFSQQQ1aB3dE5fG7\n";
        let pieces = [
            format!("sk-ant-{random_part}"),
            format!("ghp_{random_part}"),
            format!("ghp_aB3QQQ\x1b[31m{random_part}\x1b[0m"),
            "postgres://app:xQQQy@db".into(),
            "API_KEY=aQQQbcdQQQe".into(),
            format!("Authorization: Bearer {random_part}"),
            format!("\"password\":\n  \"{random_part}\""),
            format!("-----BEGIN PRIVATE KEY-----\n{}-----END PRIVATE KEY-----", key_line.repeat(12)),
            "zebra QQQ crossing QQQ".into(),
            "wörd 한".into(),
            "wörd 한\r\n".into(),
        ];
        for seed in 0..60 {
            let mut random = StdRng::seed_from_u64(seed);
            let whole: String = (0..12).map(|_| format!("{} ; ", pieces.choose(&mut random).unwrap())).collect();
            let mut stream = stream("");
            let chunks = whole.as_bytes().chunks(random.random_range(1..40));
            let shown =
                chunks.map(|chunk| shown_after(&mut stream, chunk)).collect::<String>() + &stream.take(true).text;
            assert!(!shown.contains("QQ") && !shown.contains("31m"), "seed {seed}: {shown}");
            assert_eq!(shown.matches("wörd 한").count(), whole.matches("wörd 한").count(), "seed {seed}: {shown}");
        }
    }

    #[test]
    fn ordinary_words_show_at_once() {
        let mut stream = stream("");
        for piece in ["I will run the tests", ". Step 1", " of 漢字", "\n"] {
            assert_eq!(shown_after(&mut stream, piece.as_bytes()), piece);
        }
    }

    #[test]
    fn a_value_in_a_dot_env_waits_for_the_end_of_its_line() {
        let mut stream = stream("cat .env");
        assert_eq!(shown_after(&mut stream, b"NAME=\"two wo"), "");
        assert_eq!(shown_after(&mut stream, b"rds\"\n"), "NAME=\"[masked]\"\n");
    }

    #[test]
    fn only_the_end_of_a_flood_is_kept() {
        let mut stream = stream("");
        for _ in 0..1000 {
            stream.push("a line\n".repeat(1000).as_bytes());
            assert!(stream.backlog.len() < 2 * BACKLOG_BYTES);
        }
        stream.push(b"the end\n");
        let MaskedText { text, skipped } = stream.take(false);
        assert!(skipped && text.starts_with("a line\n") && text.ends_with("a line\nthe end\n"));
    }
}
