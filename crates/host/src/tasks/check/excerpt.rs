//! Picks what a worker is shown of a failed command's output: the failures, and then the last lines.
//!
//! The end of an output is often the wrong part to send. Some runners report a failure only where it happens, and
//! hundreds of passing tests follow it. Every line that is sent is also paid for again in each later call to the model.
//!
//! A line is recognised by the mark that its runner puts on it, never by a word such as "error" in a test's name. The
//! patterns will miss some failures, so the lines around a failure and at the end are kept unless they are known to
//! pass.

use std::{borrow::Cow, sync::LazyLock};

use regex::RegexSet;
use tieline_core::text;

/// An output up to this size is sent whole.
const SHORT_OUTPUT_BYTES: usize = 3000;
const LINES_BEFORE_FAILURE: usize = 30;
const LINES_AFTER_FAILURE: usize = 120;
const LAST_LINES: usize = 40;
/// So many of the last lines are taken to be the runner's summary.
const SUMMARY_LINES: usize = 8;
/// Fewer passing lines in a row may be part of a failure's message, and leaving them out would save little.
const SHORTEST_PASSING_RUN: usize = 3;
/// No note of lines left out is longer than this.
const NOTE_BYTES: usize = 32;

static PASSING: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new([
        // These are from node --test, Mocha, Jest and Vitest.
        r"^\s*([✓✔√] |PASS )",
        // These are from TAP.
        r"^\s*(ok [0-9]+( |$)|# Subtest: |not ok .* # TODO)",
        // These are from cargo test and unittest.
        r"^(test \S+( - .*)?|\w+ \(\S+\)) \.\.\. (ok$|ignored|skipped)",
        // These are from pytest.
        r"^\S+(::.* (PASSED|SKIPPED|XFAIL)( \(.*\))?|\.py [.sx]+) +\[ *[0-9]+%\]$",
        // These are from go test.
        r"^\s*(--- (PASS|SKIP): |=== (RUN|PAUSE|CONT) |ok +\t)",
    ])
    .expect("the patterns are valid")
});

/// Each pattern's matches get a share of the room, so that a long list of names does not crowd out the first causes.
static FAILING: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new([
        // These name a test as it fails.
        r"^\s*(not ok( |$)|[✖✕×✗✘] |[0-9]+\) \S|--- FAIL: )| \.\.\. (FAILED|FAIL|ERROR)$|::.* (FAILED|ERROR) +\[",
        // These begin the report on one failure.
        r"^\s*(● |FAIL\s|(FAIL|ERROR): |---- .* stdout ----$|_{3,} .* _{3,}$)|^  [0-9]+\) \S",
        // These give a cause.
        r"^\s*(Uncaught )?[\w.]*(Error|Exception)( \[\w+\])?(: |$)|^E   ",
        r"^(Traceback \(most recent call last\)|panic: |thread '.* panicked at )|Assertion .* failed",
        // These are from compilers, linkers and linters.
        r"^(fatal )?error(\[\w+\])?: |^\S+( -)? (fatal )?error( TS[0-9]+)?: |: undefined reference to ",
        r"^\s+[0-9]+:[0-9]+ +error |^\S+\.go:[0-9]+:[0-9]+: ",
        // These are from a summary, which need not be at the end if the check runs several suites.
        r"^\s*((FAILED|ERROR) \S+::|test result: FAILED|[1-9][0-9]* failing$|[#ℹ] fail +[1-9])",
    ])
    .expect("the patterns are valid")
});

#[derive(Clone, Copy, PartialEq)]
enum LineKind {
    Passing,
    /// This holds the index of the last pattern that matched.
    Failing(usize),
    Other,
}

/// Returns at most `budget` bytes of `output`. Lines stay in their order, with a note wherever some are left out.
/// If no failure is recognised, this is the end of the output.
pub(crate) fn excerpt(output: &str, budget: usize) -> Cow<'_, str> {
    let output = output.trim_end();
    let end = text::tail(output, budget);
    if end.len() == output.len() && output.len() <= SHORT_OUTPUT_BYTES {
        return output.into();
    }
    let lines: Vec<_> = output.lines().collect();
    let kinds = classify(&lines);
    // An unknown runner's last words may look like a failure, while the reasons are anywhere above them.
    let searched =
        if kinds.contains(&LineKind::Passing) { lines.len() } else { lines.len().saturating_sub(SUMMARY_LINES) };
    if !kinds[..searched].iter().any(|kind| matches!(kind, LineKind::Failing(_))) {
        return end.into();
    }

    let mut kept = vec![None; lines.len()];
    let mut used = NOTE_BYTES;
    for index in by_importance(&lines, &kinds) {
        let line = without_middle(lines[index], budget / 4);
        let kept_neighbours = [index.wrapping_sub(1), index + 1]
            .into_iter()
            .filter(|&neighbour| matches!(kept.get(neighbour), Some(Some(_))))
            .count();
        // A line on its own splits a gap in two, and a line between two kept lines closes one.
        let with_line = used + line.len() + 1 + NOTE_BYTES - kept_neighbours * NOTE_BYTES;
        if with_line <= budget {
            used = with_line;
            kept[index] = Some(line);
        }
    }
    let mut parts = Vec::new();
    for run in kept.chunk_by(|first, second| first.is_none() && second.is_none()) {
        parts.push(match run {
            [Some(line)] => line.to_string(),
            [None] => "[1 line left out]".into(),
            _ => format!("[{} lines left out]", run.len()),
        });
    }
    parts.join("\n").into()
}

fn classify(lines: &[&str]) -> Vec<LineKind> {
    let mut kinds = Vec::with_capacity(lines.len());
    // TAP may follow a passing test with an indented block of details, which begins with "---".
    let mut details_indent = None;
    for line in lines {
        if line.trim() == "---" && kinds.last() == Some(&LineKind::Passing) {
            details_indent = Some(indent_of(line)).filter(|&indent| indent > 0);
        }
        details_indent = details_indent.filter(|&indent| indent_of(line) >= indent);
        kinds.push(if details_indent.is_some() || PASSING.is_match(line) {
            LineKind::Passing
        } else {
            FAILING.matches(line).iter().next_back().map_or(LineKind::Other, LineKind::Failing)
        });
        details_indent = details_indent.filter(|_| line.trim() != "...");
    }
    // tape puts a test's name in a comment above its assertions.
    for index in 1..lines.len() {
        if (kinds[index - 1], kinds[index]) == (LineKind::Other, LineKind::Passing)
            && lines[index - 1].starts_with("# ")
        {
            kinds[index - 1] = LineKind::Passing;
        }
    }
    for run in kinds.chunk_by_mut(|first, second| first == second) {
        if run[0] == LineKind::Passing && run.len() < SHORTEST_PASSING_RUN {
            run.fill(LineKind::Other);
        }
    }
    kinds
}

/// Returns the indexes of the lines that are worth sending, the most important first. A line's rank grows with its
/// distance from a failure, and with the number of such failures before that one.
fn by_importance(lines: &[&str], kinds: &[LineKind]) -> Vec<usize> {
    let mut ranks = vec![usize::MAX; lines.len()];
    let mut offer = |index: usize, rank: usize| ranks[index] = ranks[index].min(rank);
    let is_other = |index: &usize| kinds[*index] == LineKind::Other;
    let mut counts = vec![0; FAILING.len()];
    // This is the line that names the test in tape's output, the suite in Mocha's and the file in ESLint's.
    let mut heading = None;
    for (index, line) in lines.iter().enumerate() {
        if let LineKind::Failing(pattern) = kinds[index] {
            let earlier = counts[pattern];
            counts[pattern] += 1;
            offer(index, earlier / 4);
            if let Some(heading) = heading.filter(|_| indent_of(line) > 0 || line.starts_with("not ok")) {
                offer(heading, earlier / 4);
            }
            let after = (index + 1..lines.len()).take_while(is_other).take(LINES_AFTER_FAILURE);
            after.for_each(|near| offer(near, earlier + near - index));
            let before = (0..index).rev().take_while(is_other).take(LINES_BEFORE_FAILURE);
            before.for_each(|near| offer(near, earlier + 3 * (index - near)));
        }
        if !line.is_empty() && indent_of(line) == 0 && !line.starts_with("ok ") && !line.starts_with("not ok") {
            heading = Some(index).filter(|_| !line.starts_with("# Subtest: "));
        }
    }
    let from_the_end = (0..lines.len()).rev().filter(|&index| kinds[index] != LineKind::Passing);
    for (distance, index) in from_the_end.take(LAST_LINES).enumerate() {
        offer(index, distance.saturating_sub(SUMMARY_LINES));
    }
    let mut indexes: Vec<_> = (0..lines.len()).filter(|&index| ranks[index] < usize::MAX).collect();
    indexes.sort_by_key(|&index| ranks[index]);
    indexes
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// Keeps both ends of a long line, since an assertion has one value at each.
fn without_middle(line: &str, budget: usize) -> Cow<'_, str> {
    if line.len() <= budget {
        return line.into();
    }
    format!("{}…{}", text::head(line, budget / 2), text::tail(line, budget / 2)).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const BUDGET: usize = 16_000;
    /// For each runner: what it says of a passing test, of a failing one, and at its end.
    const RUNNERS: [(&str, &str, &str); 10] = [
        (
            "# Subtest: fails with Error: x\nok 1 - fails with Error: x\n  ---\n  duration_ms: 1\n  ...\n",
            "not ok 2 - pads\n  ---\n  expected: 2\n  actual: 1\n  ...\n",
            "1..601\n# pass 600\n# fail 1",
        ),
        ("# fails on error\nok 1 is equal\n", "# pads\nnot ok 2 is equal\n  ---\n    actual: 1\n  ...\n", "# fail  1"),
        ("✔ fails with Error: x (1ms)\n", "✖ pads (2ms)\n", "ℹ fail 1\n✖ pads (2ms)\n  AssertionError: 1 == 2"),
        ("    ✔ 1) fails on error\n", "    1) pads\n", "  1 failing\n\n  1) dates\n     pads:\n  TypeError: no month"),
        ("PASS ./error.test.js\n", "FAIL ./date.test.js\n  ● pads\n\n    Expected: 2\n", "Tests: 1 failed, 600 passed"),
        (" ✓ a.test.js > FAIL 1ms\n", " × a.test.js > pads 2ms\n   → expected 1 to be 2\n", " Tests  1 failed"),
        (
            "a.py::test_error PASSED  [  1%]\n",
            "a.py::test_pads FAILED  [ 50%]\n",
            "___ test_pads ___\nE   assert 1 == 2",
        ),
        ("test_error (a.T.test_error) ... ok\n", "test_pads (a.T.test_pads) ... FAIL\n", "FAILED (failures=1)"),
        ("test error::fails ... ok\n", "test pads ... FAILED\n", "thread 'pads' panicked at a.rs:1:1:\n  left: 1"),
        (
            "=== RUN   TestError\n--- PASS: TestError (0.00s)\n",
            "    a_test.go:9: got 1, want 2\n--- FAIL: TestPads (0.00s)\n",
            "FAIL\nFAIL\texample/dates\t0.01s",
        ),
    ];

    #[test]
    fn a_failure_and_the_summary_are_sent_without_the_passing_tests() {
        for (passing, failing, summary) in RUNNERS {
            let note = format!("[{} lines left out]\n", 300 * passing.lines().count());
            let output = format!("{0}{failing}{0}{summary}\n", passing.repeat(300));
            assert_eq!(excerpt(&output, BUDGET), format!("{note}{failing}{note}{summary}"));
        }
    }

    #[test]
    fn a_compilers_error_is_found_in_the_middle_of_a_build() {
        for error in [
            "error[E0308]: mismatched types\n --> src/date.rs:1:29\n",
            "date.c:1:26: error: 'month' undeclared\n    1 | return month;\n",
            "date.c:(.text+0x5): undefined reference to `pad'\n",
            "date.ts(1,7): error TS2322: Type 'string' is not a number.\n",
            "date.ts:1:7 - error TS2322: Type 'string' is not a number.\n",
            "./date.go:4:2: undefined: month\n",
            "/app/date.js\n  1:7  error  'month' is not defined  no-undef\n",
        ] {
            let output = format!("{0}{error}{0}The build has ended.", "cc -c errors.c -o errors.o\n".repeat(900));
            let sent = excerpt(&output, BUDGET);
            assert!(sent.contains(error) && sent.ends_with("The build has ended.") && sent.len() < 6000, "{sent}");
        }
    }

    #[test]
    fn a_failed_assertion_keeps_the_name_of_its_test() {
        let output = format!("# pads the month\n{0}not ok 2 is equal\n{0}# fail  1", "ok 1 is equal\n".repeat(300));
        assert!(excerpt(&output, BUDGET).starts_with("# pads the month\n[300 lines left out]\nnot ok 2"));
    }

    #[test]
    fn many_names_do_not_crowd_out_the_first_cause_or_the_summary() {
        let names = "test dates::pads_the_month ... FAILED\n".repeat(900);
        let causes: String =
            (0..300).map(|case| format!("thread 'a' panicked at a.rs:1:1:\n  left: {case}\n")).collect();
        let output = format!("{names}{causes}test result: FAILED. 900 failed");
        let sent = excerpt(&output, BUDGET);
        assert!(sent.contains("  left: 0\n") && sent.ends_with("900 failed"), "{sent}");
    }

    #[test]
    fn a_long_line_keeps_both_of_its_ends() {
        let output = format!("{}AssertionError: first{}last", "✔ passes\n".repeat(9), "é".repeat(20_000));
        let sent = excerpt(&output, BUDGET);
        assert!(sent.contains("AssertionError: first") && sent.ends_with("last"));
    }

    #[test]
    fn a_short_output_goes_whole_and_an_unknown_one_by_its_end() {
        let short = format!("{}✖ pads", "✔ passes\n".repeat(50));
        assert_eq!(excerpt(&short, BUDGET), short);
        for (line, last_line) in [("step failed\n", "make: *** Error 1"), ("wrong\n", "FAIL all"), ("✔ error\n", "bye")]
        {
            let output = format!("{}{last_line}", line.repeat(5000));
            assert_eq!(excerpt(&output, BUDGET), text::tail(&output, BUDGET));
        }
    }

    fn piece_of_output() -> impl Strategy<Value = String> {
        let known: Vec<_> = RUNNERS.into_iter().flat_map(<[&str; 3]>::from).collect();
        prop_oneof![
            (prop::sample::select(known), 1..12_usize).prop_map(|(piece, count)| piece.repeat(count)),
            (prop::sample::select(vec!["\n", "é\"", "word ", "  ---\n"]), 1..200_usize)
                .prop_map(|(piece, count)| piece.repeat(count)),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            cases: 64,
            ..ProptestConfig::default()
        })]

        #[test]
        fn an_excerpt_is_bounded_and_accounts_for_every_line(
            pieces in prop::collection::vec(piece_of_output(), 0..40),
            budget in 100..6000_usize,
        ) {
            let output = pieces.concat();
            let sent = excerpt(&output, budget);
            prop_assert!(sent.len() <= budget);
            if !output.trim_end().ends_with(&*sent) {
                let mut originals = output.trim_end().lines();
                for line in sent.split('\n') {
                    if let Some((count, _)) = line.strip_prefix('[').and_then(|note| note.split_once(" line")) {
                        prop_assert!(originals.nth(count.parse::<usize>().unwrap() - 1).is_some());
                    } else {
                        let original = originals.next().unwrap();
                        let is_cut = |(start, end)| original.starts_with(start) && original.ends_with(end);
                        prop_assert!(line == original || line.split_once('…').is_some_and(is_cut));
                    }
                }
                prop_assert_eq!(originals.next(), None);
            }
        }
    }
}
