//! Reads a reviewer's reply, which is to end with a JSON object and may have anything around that.

use std::{path::Path, sync::LazyLock};

use regex::Regex;
use serde_json::Value;
use tieline_core::{Finding, Name, RaceComparison, SecondOpinion, TaskId, text};

const MOST_FINDINGS: usize = 30;
const TEXT_BYTES: usize = 1500;

/// Returns the reply's last object that has a list of findings or names an attempt.
pub(super) fn verdict_in(reply: &str) -> Option<Value> {
    static START: LazyLock<Regex> = LazyLock::new(|| text::pattern(r#"\{\s*"(summary|findings|best)""#));
    let read = |start: regex::Match| {
        serde_json::Deserializer::from_str(&reply[start.start()..]).into_iter::<Value>().next()?.ok()
    };
    START
        .find_iter(reply)
        .filter_map(read)
        .filter(|found| found["findings"].is_array() || found.get("best").is_some())
        .last()
}

fn words_of(value: &Value) -> String {
    text::shorten(value.as_str().unwrap_or_default().trim(), TEXT_BYTES).into()
}

/// `reply` is the reviewer's last words, or else why it has none. It worked in `folder`, where `files` have changed.
pub(super) fn read_opinion(
    reviewer: &Name,
    reply: Result<String, String>,
    folder: &Path,
    files: &[String],
) -> SecondOpinion {
    let mut opinion = SecondOpinion {
        reviewer: reviewer.clone(),
        summary: String::new(),
        findings: Vec::new(),
        more_findings: 0,
        rounds: 0,
        problem: None,
    };
    let verdict = reply.as_deref().ok().and_then(verdict_in).unwrap_or_default();
    match (verdict["findings"].as_array(), reply) {
        (Some(findings), _) => {
            opinion.summary = words_of(&verdict["summary"]);
            opinion.findings =
                findings.iter().take(MOST_FINDINGS).map(|found| read_finding(found, folder, files)).collect();
            opinion.more_findings = findings.len() - opinion.findings.len();
        }
        (None, Ok(words)) => {
            opinion.summary = text::tail(words.trim(), TEXT_BYTES).into();
            opinion.problem = Some("it did not answer with a list of findings".into());
        }
        (None, Err(problem)) => opinion.problem = Some(text::shorten(&problem, TEXT_BYTES).into()),
    }
    opinion
}

fn read_finding(found: &Value, folder: &Path, files: &[String]) -> Finding {
    let field = |names: &[&str]| names.iter().find_map(|name| found.get(name)).unwrap_or(&Value::Null);
    let named = words_of(field(&["path", "file"]));
    let named = Path::new(&named)
        .strip_prefix(folder)
        .map_or(named.trim_start_matches("./").into(), |path| path.display().to_string());
    // A model also names a file as the diff does, or from the subfolder that it works in.
    let changed = [&*named, named.trim_start_matches("b/")].into_iter().find_map(|name| {
        files
            .iter()
            .find(|file| *file == name)
            .or(files.iter().find(|file| !name.is_empty() && Path::new(file).ends_with(name)))
    });
    let line = field(&["line"]).to_string().split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok());
    let words =
        found.as_str().or(field(&["text", "message", "description"]).as_str()).map_or(found.to_string(), Into::into);
    Finding {
        path: changed.cloned().or(Some(named).filter(|name| !name.is_empty())),
        line: line.filter(|line| *line > 0),
        text: text::shorten(words.trim(), TEXT_BYTES).into(),
    }
}

pub(super) fn read_comparison(reviewer: &Name, reply: Result<String, String>, attempts: &[TaskId]) -> RaceComparison {
    let verdict = reply.as_deref().ok().and_then(verdict_in);
    let best = verdict
        .as_ref()
        .and_then(|verdict| verdict["best"].as_str()?.parse().ok())
        .filter(|task| attempts.contains(task));
    let text = match (verdict, reply) {
        (Some(verdict), _) => words_of(&verdict["summary"]),
        (None, Ok(words)) => text::tail(words.trim(), TEXT_BYTES).into(),
        (None, Err(problem)) => format!("It gave no comparison: {}", text::shorten(&problem, TEXT_BYTES)),
    };
    RaceComparison { reviewer: reviewer.clone(), best, text }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const REPLY: &str = r#"The form is {"summary": "x", "findings": []}, and `if (a) { b }` is wrong.
```json
{ "findings": [
  {"path": "/work/lib/a.js", "line": "12-14", "text": "Off by one in {é}"},
  {"file": "b/lib/a.js", "line": 3, "message": "Unused"},
  {"path": "a.js", "line": null, "text": "No test"},
  "Too large"
], "summary": "Not yet." }
```"#;

    fn read(reply: &str) -> SecondOpinion {
        read_opinion(&Name::nearest("codex"), Ok(reply.into()), "/work".as_ref(), &["lib/a.js".into()])
    }

    #[test]
    fn the_last_object_is_read_however_a_model_spells_it() {
        let opinion = read(REPLY);
        let findings: Vec<_> = opinion.findings.iter().map(Finding::describe).collect();
        assert_eq!(
            findings,
            ["lib/a.js:12: Off by one in {é}", "lib/a.js:3: Unused", "lib/a.js: No test", "Too large"]
        );
        assert_eq!((&*opinion.summary, opinion.problem), ("Not yet.", None));
    }

    #[test]
    fn a_reply_that_is_cut_short_never_passes_for_approval() {
        let mut random = StdRng::seed_from_u64(26);
        let whole = &REPLY[REPLY.find("```").unwrap()..REPLY.rfind('}').unwrap()];
        for _ in 0..300 {
            let opinion = read(text::head(whole, random.random_range(0..whole.len())));
            assert!(opinion.problem.is_some() && opinion.findings.is_empty(), "{opinion:?}");
        }
    }
}
