//! Tells tests from code by a file's name: by the owner's patterns, by convention, and by what the check runs.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;
use tieline_core::text;

use crate::policy::Rules;

static TEST: LazyLock<Regex> = LazyLock::new(|| {
    text::pattern(concat!(
        r"(^|/)([Tt]ests?|specs?|e2e|cypress|testdata|__tests__|__mocks__|__snapshots__|androidTest|\w+[._-][Tt]ests|\w+Tests)/",
        r"|^(t/[^/]+\.t|features/.+\.feature)$|\.(snap|bats)$",
        r"|(^|/)(tests?([_.-][^/]*)?|[^/]*[_.-](tests?|spec|cy|unittest)|[^/]*[A-Za-z0-9]Tests?)",
        r"\.(py|[cm]?[jt]sx?|go|rs|rb|php|java|kt|scala|swift|cs|fs|c|cc|cpp|exs|erl|clj|dart|lua|pl|hs|zig|sh|bash|ps1|R|jl|sql)$",
    ))
});
static RUNNER_SETTINGS: LazyLock<Regex> = LazyLock::new(|| {
    text::pattern(concat!(
        r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|tox\.ini|noxfile\.py|\.coveragerc|\.rspec|phpunit\.xml(\.dist)?|nextest\.toml",
        r"|\.(mocharc|nycrc|c8rc|taprc)(\.\w+)?|(jest|vitest|ava|karma|playwright|cypress)\.(config|conf|setup|workspace)\.\w+",
        r"|setupTests\.\w+|\.npmrc|\.yarnrc(\.yml)?|bunfig\.toml|(site|user)customize\.py|\.cargo/config(\.toml)?)$",
    ))
});
/// Programs that take what they do from a file of a fixed name.
const TASK_RUNNERS: [(&str, &str); 4] = [
    ("make", "Makefile makefile GNUmakefile"),
    ("just", "justfile Justfile .justfile"),
    ("rake", "Rakefile"),
    ("task", "Taskfile.yml Taskfile.yaml"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FileRole {
    Test,
    /// The file says what the check does.
    CheckSettings,
    /// The check runs the file, which may as well be the project's code.
    RunByTheCheck,
    /// The owner has said that the file is no test.
    Code,
    /// The name says nothing. The file is code, and may have tests in it.
    Unnamed,
}

pub(super) struct Conventions<'a> {
    rules: &'a Rules,
    /// The allowed folder's place in the repository.
    subfolder: &'a Path,
    named_by_check: Vec<(PathBuf, FileRole)>,
}

impl<'a> Conventions<'a> {
    pub fn new(rules: &'a Rules, subfolder: &'a Path) -> Self {
        Self { rules, subfolder, named_by_check: files_run_by(rules.check().unwrap_or_default()) }
    }

    /// `path` is relative to the repository's root.
    pub fn role_of(&self, path: &Path) -> FileRole {
        let path = path.strip_prefix(self.subfolder).unwrap_or(path);
        let name = path.to_string_lossy();
        match self.rules.tests.iter().flatten().rev().find_map(|pattern| pattern.judge(path)) {
            Some(true) => FileRole::Test,
            Some(false) => FileRole::Code,
            None if RUNNER_SETTINGS.is_match(&name) => FileRole::CheckSettings,
            None if TEST.is_match(&name) => FileRole::Test,
            None => {
                self.named_by_check.iter().find(|(named, _)| named == path).map_or(FileRole::Unnamed, |found| found.1)
            }
        }
    }
}

/// Lists the files that a shell's line runs as programs. A file that it only reads is what is being checked.
fn files_run_by(command: &str) -> Vec<(PathBuf, FileRole)> {
    static INTERPRETER: LazyLock<Regex> = LazyLock::new(|| {
        text::pattern(r"(^|/)((ba|da|z)?sh|python[\d.]*|node|ruby|perl|php|bun|deno|pwsh|uv|run|env|exec|\.)$")
    });
    static CHECKING_NAME: LazyLock<Regex> =
        LazyLock::new(|| text::pattern(r"(?i)check|test|verify|validate|lint|(^|[/_.-])ci([/_.-]|$)"));
    let mut files = Vec::new();
    for words in command.split(['&', '|', ';', '\n', '(', ')']).filter_map(shlex::split) {
        let is_in_front = |word: &&String| word.starts_with('-') || word.contains('=') || INTERPRETER.is_match(word);
        let Some(program) = words.iter().find(|word| !is_in_front(word)) else { continue };
        if let Some((_, names)) = TASK_RUNNERS.iter().find(|(runner, _)| runner == program) {
            files.extend(names.split(' ').map(|name| (name.into(), FileRole::CheckSettings)));
        } else {
            let role = if CHECKING_NAME.is_match(program) { FileRole::CheckSettings } else { FileRole::RunByTheCheck };
            files.push((program.trim_start_matches("./").into(), role));
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_told_by_convention_by_the_check_and_by_the_owner() {
        let rules = Rules {
            check: Some(
                "CI=1 bash -e ./scripts/ci.sh && make test; python3 app.py --self-test | grep -q ok notes.txt".into(),
            ),
            tests: Some(["*.cases", "!spec/api"].map(|pattern| pattern.parse().unwrap()).into()),
            ..Rules::default()
        };
        let conventions = Conventions::new(&rules, "tests/tool".as_ref());
        for (role, paths) in [
            (
                FileRole::Test,
                "test.js test.sh tests/data.json pkg/test_dates.py a/b_test.go src/a.test.tsx a.spec.ts spec/a_spec.rb \
                 src/test/java/A.java lib/DateTest.java App.Tests/A.cs src/tests.rs a/__snapshots__/a.snap t/a.t dates.cases",
            ),
            (
                FileRole::CheckSettings,
                "scripts/ci.sh Makefile conftest.py tests/conftest.py jest.config.js .mocharc.yml tox.ini .npmrc",
            ),
            (FileRole::RunByTheCheck, "app.py"),
            (FileRole::Code, "spec/api/openapi.yaml"),
            (
                FileRole::Unnamed,
                "notes.txt latest.py src/contest.js attest/a.go testing.md justfile Latest.java src/lib.rs",
            ),
        ] {
            for path in paths.split(' ') {
                assert_eq!(conventions.role_of(&Path::new("tests/tool").join(path)), role, "{path}");
            }
        }
    }
}
