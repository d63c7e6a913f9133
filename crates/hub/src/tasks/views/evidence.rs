//! Cuts the evidence of a task's ending to size, and puts it into words.

use std::fmt::Write;

use tieline_core::{Evidence, Finding, SecondOpinion, text};

use crate::{
    results::{json_size, quoted},
    tasks::attachment,
};

const PASSED_CHECK_BYTES: usize = 400;

/// Cuts evidence to about `budget` bytes, and sets `cut` if anything was lost. A check's last lines say the most, so
/// those stay.
pub(crate) fn shorten_evidence(mut evidence: Evidence, budget: usize, cut: &mut bool) -> Evidence {
    evidence.changes = None;
    evidence.message = evidence.message.map(|message| text::shorten(&message, budget / 4).into());
    if let Some(new) = &mut evidence.since_review {
        let start = text::head(&new.diff, budget / 2);
        new.cut |= start.len() < new.diff.len();
        new.diff = start.into();
    }
    while json_size(&evidence.attachments) > budget / 2 && !evidence.attachments.is_empty() {
        evidence.attachments.remove(0);
        *cut = true;
    }
    if let Some(tests) = &mut evidence.tests {
        tests.shorten(budget / 4);
    }
    if let Some(opinion) = &mut evidence.second_opinion {
        *cut |= opinion.shorten(budget);
    }
    let listed = evidence.files.len();
    let left = evidence.shorten_files(budget / 2);
    *cut |= evidence.files.len() < listed;
    if let Some(check) = &mut evidence.check {
        let output = text::tail(&check.output, budget / 2 + left);
        *cut |= output.len() < check.output.len();
        check.output = output.into();
        check.command = text::shorten(&check.command, 500).into();
    }
    evidence
}

/// Returns what follows "completed" on a completion's first line.
pub(super) fn summarize_evidence(evidence: &Evidence) -> String {
    let files = match evidence.file_count() {
        0 => return String::new(),
        1 => "1 file".into(),
        count => format!("{count} files"),
    };
    let verdict = match &evidence.check {
        None => "no check was run",
        Some(check) if check.flaky => "the check passed, but is FLAKY",
        Some(check) if check.passed => "the check passed",
        Some(_) => "the check FAILED",
    };
    let has_broken_old_tests = evidence.tests.as_ref().is_some_and(|tests| tests.old_tests_pass == Some(false));
    let warning = if has_broken_old_tests { ". The old tests FAIL on it" } else { "" };
    format!(": {files} changed, and {verdict}{warning}")
}

pub(crate) fn render_evidence(evidence: &Evidence) -> String {
    let Evidence { branch, commit, files, more_files, check, tests, attachments, message, since_review, .. } = evidence;
    let mut out = format!("\n  branch {branch} at {}", text::head(commit, 10));
    let _ = match (evidence.file_count(), more_files) {
        (0, _) => write!(out, "\n  no files changed, so there is nothing to check or to land"),
        (_, 0) => write!(out, "\n  changed files{}", quoted(&files.join("\n"))),
        (count, _) => write!(out, "\n  {count} changed files, which start with{}", quoted(&files.join("\n"))),
    };
    let _ = match since_review {
        None => Ok(()),
        Some(new) if new.diff.is_empty() && !new.cut => write!(out, "\n  nothing is new since it was approved"),
        Some(new) => {
            let rest = if new.cut { "; all of that is in its diff with --new, or `only_new`" } else { "" };
            write!(
                out,
                "\n  new since it was approved (lines +{} -{}{rest}){}",
                new.added,
                new.removed,
                quoted(&new.diff)
            )
        }
    };
    if let Some(message) = message {
        let _ = write!(out, "\n  commit message{}", quoted(message));
    }
    match check {
        None if evidence.file_count() == 0 => {}
        None => out += "\n  unchecked: no check was run, so this is only the worker's claim",
        Some(check) => {
            let verdict = if check.passed { "passed" } else { "FAILED" };
            let output = if check.passed { end_of_passed_check(&check.output) } else { check.output.clone() };
            let _ = write!(out, "\n  check {verdict}: {}{}", check.command, quoted(&output));
            out += if check.flaky { "\n  the check is flaky: it failed on these same files before" } else { "" };
        }
    }
    if let Some(tests) = tests {
        let _ = write!(out, "\n  tests: {}{}", text::plain(&tests.summary), quoted(&tests.changed.join("\n")));
    }
    out.extend(evidence.second_opinion.as_ref().map(render_opinion));
    if !attachments.is_empty() {
        let lines: Vec<_> = attachments.iter().map(attachment::describe).collect();
        let _ = write!(out, "\n  attached by the worker{}", quoted(&lines.join("\n")));
    }
    out
}

pub(crate) fn render_opinion(opinion: &SecondOpinion) -> String {
    let lines =
        opinion.problem.iter().chain([&opinion.summary]).cloned().chain(opinion.findings.iter().map(Finding::describe));
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    format!("\n  second opinion: {}{}", opinion.describe(), quoted(&lines.join("\n")))
}

/// Returns the last lines of a check that passed, which have its totals. The rest is the names of passing tests.
fn end_of_passed_check(output: &str) -> String {
    let end = text::last_lines(output, PASSED_CHECK_BYTES);
    if end.len() == output.len() { output.into() } else { format!("…\n{end}") }
}
