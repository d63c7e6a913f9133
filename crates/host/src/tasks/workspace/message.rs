//! The commit message of a task's work.
//!
//! The worker writes it, with its `commit_message` tool or in a commit of its own. A request is written to a colleague
//! and a summary to the user, so either stands in only where it happens to read like a commit's subject.

use std::{path::PathBuf, sync::LazyLock};

use anyhow::Result;
use regex::Regex;
use tieline_core::{Task, limits, text};
use tieline_store::host::TaskRecord;

use super::TaskWorkspace;
use crate::git::tidy_message;

const SUBJECT_CHARS: usize = 72;
/// The verbs that commits' subjects commonly start with, each with its past tense.
const VERBS: &str = "add added, allow allowed, avoid avoided, bump bumped, change changed, clean cleaned, convert \
    converted, correct corrected, create created, delete deleted, disable disabled, document documented, drop \
    dropped, enable enabled, extract extracted, fix fixed, handle handled, implement implemented, improve improved, \
    make made, merge merged, migrate migrated, move moved, prevent prevented, refactor refactored, remove removed, \
    rename renamed, replace replaced, revert reverted, reword reworded, rewrite rewrote, simplify simplified, split \
    split, support supported, tidy tidied, update updated, upgrade upgraded, use used, validate validated, write \
    wrote";

static CONVENTIONAL: LazyLock<Regex> = LazyLock::new(|| text::pattern(r"^[a-z]+(\([^()]+\))?!?: \S"));
/// Words that make sense only in the conversation.
static CONVERSATIONAL: LazyLock<Regex> =
    LazyLock::new(|| text::pattern(r"(?i)[?…]|:$|\b(please|thanks|you|your|me|my|I)\b|^\S+ (it|this|that)$"));
static TRAILER: LazyLock<Regex> = LazyLock::new(|| text::pattern(r"^([A-Za-z0-9-]+|BREAKING CHANGE): \S"));

fn own_trailers(task: &Task) -> impl Iterator<Item = String> {
    [format!("Task: {}", task.id)].into_iter().chain(task.worker.iter().map(|worker| format!("Agent: {worker}")))
}

pub(crate) fn with_trailers(message: &str, task: &Task) -> String {
    let message = without_trailers(message, task);
    let last_paragraph = message.rsplit_once("\n\n").map(|(_, last)| last);
    let ends_in_trailers = last_paragraph.is_some_and(|last| last.lines().all(|line| TRAILER.is_match(line)));
    format!(
        "{message}{}{}",
        if ends_in_trailers { "\n" } else { "\n\n" },
        own_trailers(task).collect::<Vec<_>>().join("\n")
    )
}

pub(crate) fn without_trailers(message: &str, task: &Task) -> String {
    let own: Vec<_> = own_trailers(task).collect();
    let lines: Vec<_> = message.lines().filter(|line| !own.iter().any(|trailer| trailer == line)).collect();
    lines.join("\n").trim().into()
}

/// Returns the first sentence of `words` as a commit's subject, if it reads like one.
fn as_subject(words: &str) -> Option<String> {
    let line = words.lines().map(str::trim).find(|line| !line.is_empty())?;
    let sentence = line.split(". ").next()?.trim_end_matches(['.', '!']);
    let sentence = ["I've ", "I have ", "I "].iter().find_map(|start| sentence.strip_prefix(start)).unwrap_or(sentence);
    let subject = if CONVENTIONAL.is_match(sentence) {
        sentence.into()
    } else {
        let (first, rest) = sentence.split_once(' ')?;
        let forms = VERBS.split(", ").find(|forms| forms.split(' ').any(|form| form.eq_ignore_ascii_case(first)))?;
        let (initial, remainder) = forms.split(' ').next()?.split_at(1);
        format!("{}{remainder} {rest}", initial.to_uppercase())
    };
    (subject.chars().count() <= SUBJECT_CHARS && !CONVERSATIONAL.is_match(&subject)).then_some(subject)
}

pub(super) fn subject_from_paths(paths: &[PathBuf]) -> String {
    let name = |path: &PathBuf| text::title(&path.file_name().unwrap_or_default().to_string_lossy());
    match paths {
        [] => "Merge the newer commits".into(),
        [only] => format!("Update {}", name(only)),
        [first, second] if name(first) != name(second) => format!("Update {} and {}", name(first), name(second)),
        [first, _] => format!("Update two files named {}", name(first)),
        [first, rest @ ..] => format!("Update {} and {} other files", name(first), rest.len()),
    }
}

/// Returns the message that the worker has written, or the subject that its summary or the request makes.
pub(super) fn in_workers_words(record: &TaskRecord) -> Option<String> {
    record.commit_message.clone().or_else(|| as_subject(&record.summary)).or_else(|| as_subject(&record.task.title))
}

/// Returns the message for work on `paths` that no commit of the worker's describes.
pub(crate) fn for_uncommitted_work(record: &TaskRecord, paths: &[PathBuf]) -> String {
    in_workers_words(record).unwrap_or_else(|| subject_from_paths(paths))
}

impl TaskWorkspace {
    /// Returns the message for all of the task's commits from `base` up to `commit` as one. It has none of tieline's
    /// trailers.
    pub async fn commit_message(&self, base: &str, commit: &str) -> Result<String> {
        let record = self.host.journal.task(self.task).await?;
        if let Some(written) = record.commit_message {
            return Ok(written);
        }
        let messages = self.source.git.log(base, commit, "%B").await?;
        let is_tielines = |message: &str| without_trailers(message, &record.task) != message.trim();
        let message = match messages.split_first() {
            // Version 0.1.0 began each of its commits with the request.
            Some((first, rest)) if !is_tielines(first) || first.lines().next() != Some(&record.task.title) => {
                let first = without_trailers(first, &record.task);
                let later = rest.iter().filter(|message| !is_tielines(message));
                let later: String = later.map(|message| format!("\n- {}", text::title(message))).collect();
                let (subject, body) = first.split_once("\n\n").unwrap_or((&first, ""));
                let paragraphs = [subject, later.trim(), body].into_iter().filter(|paragraph| !paragraph.is_empty());
                paragraphs.collect::<Vec<_>>().join("\n\n")
            }
            _ => String::new(),
        };
        match tidy_message(text::head(&self.host.masker.mask(&message), limits::COMMIT_MESSAGE_BYTES)) {
            Ok(message) => Ok(message),
            Err(_) => {
                let paths = self.changed_paths(base, commit).await?;
                Ok(self.host.masker.mask(&for_uncommitted_work(&record, &paths)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn task() -> Task {
        let time = jiff::Timestamp::UNIX_EPOCH;
        let task = serde_json::json!({
            "id": "T-001", "state": "completed", "title": "", "repo": "/app", "project": "app", "priority": "normal",
            "worker": "codex", "created": time, "updated": time,
        });
        serde_json::from_value(task).unwrap()
    }

    #[test]
    fn only_words_that_read_like_a_subject_become_one() {
        for (words, subject) in [
            ("I fixed the date parser. It now takes ISO weeks.", "Fix the date parser"),
            ("\nadd a --json flag", "Add a --json flag"),
            ("I've rewrote v1.2's notes!", "Rewrite v1.2's notes"),
            ("fix(dates): take ISO weeks", "fix(dates): take ISO weeks"),
        ] {
            assert_eq!(as_subject(words).as_deref(), Some(subject));
        }
        for words in [
            "Hey, could you look at the parser?",
            "Done.",
            "Fix it",
            "Fix the parser, please",
            "Added these:",
            "",
            "é x",
        ] {
            assert_eq!(as_subject(words), None, "{words}");
        }
    }

    #[test]
    fn trailers_join_those_that_are_there() {
        assert_eq!(with_trailers("fix: dates", &task()), "fix: dates\n\nTask: T-001\nAgent: codex");
        assert_eq!(with_trailers("Fix\n\nRefs: #4", &task()), "Fix\n\nRefs: #4\nTask: T-001\nAgent: codex");
    }

    #[test]
    fn a_message_is_the_same_however_it_was_saved() {
        assert_eq!(tidy_message("\u{feff}\r\nFix dates \r\n\r\n# Why\r\n\r\n").unwrap(), "Fix dates\n\n# Why");
        assert!(tidy_message(" \r\n").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(19),
            ..ProptestConfig::default()
        })]

        #[test]
        fn trailers_are_added_once_and_come_off_again(typed in "[a-c][a-c:# \r\n]{0,40}") {
            let message = tidy_message(&typed).unwrap();
            let once = with_trailers(&message, &task());
            prop_assert_eq!(&with_trailers(&once, &task()), &once);
            prop_assert_eq!(without_trailers(&once, &task()), message);
        }
    }
}
