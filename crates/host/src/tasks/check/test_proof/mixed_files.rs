//! Finds the tests in files that also hold something else: source files with tests inside, and projects' manifests.

use std::{collections::HashSet, path::Path, sync::LazyLock};

use regex::Regex;
use serde_json::{Map, Value};
use tieline_core::text;

const MANIFESTS: [&str; 5] = ["package.json", "composer.json", "pyproject.toml", "setup.cfg", "Cargo.toml"];
const TEST_KEYS: [&str; 7] = ["scripts", "jest", "mocha", "ava", "tap", "nyc", "c8"];
const SOURCE_ENDINGS: [&str; 8] = ["py", "js", "mjs", "ts", "zig", "d", "erl", "ex"];

/// Which part of a file has changed.
#[derive(Debug, PartialEq)]
pub(super) enum ChangedPart {
    Code,
    Tests,
    /// Each part has changed, and these are the two files that have only one of the changes.
    Both {
        old_tests_on_new_code: String,
        new_tests_on_old_code: String,
    },
    /// The tests may have changed, and cannot be taken apart from the code.
    Inseparable,
}

pub(super) fn may_be_mixed(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default();
    MANIFESTS.iter().any(|name| path.ends_with(name))
        || ending == "rs"
        || SOURCE_ENDINGS.iter().any(|known| ending == *known)
}

/// Compares two versions of a file. The side on which it does not exist is empty.
pub(super) fn changed_part(path: &Path, old: &str, new: &str) -> ChangedPart {
    static TEST_SECTIONS: LazyLock<Regex> =
        LazyLock::new(|| text::pattern(r"(?m)^\[(tool[.:](pytest|tox|coverage)|coverage:).*(\n([^\[\n].*)?)*"));
    static CARGO_TEST_SETTINGS: LazyLock<Regex> = LazyLock::new(|| {
        text::pattern(r"(?m)^\[+(test\]|profile\.test).*(\n([^\[\n].*)?)*|^(test|doctest|autotests|harness) *=.*")
    });
    /// A doctest runs to the next blank line. After the mark of any other test, there is no telling where code resumes.
    static INLINE_TESTS: LazyLock<Regex> = LazyLock::new(|| {
        text::pattern(concat!(
            r#"(?m)^[ \t]*(>>>|iex>) .*(\n[ \t]*[^\s"'].*)*"#,
            r#"|(import\.meta\.vitest|unittest\.TestCase|^def test_|^test "|^unittest\b|^-ifdef\(TEST\))(?s:.*)"#,
        ))
    });
    let by = |tests: &Regex| (parts_by(tests, old), parts_by(tests, new));
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let ((old_tests, old_rest), (new_tests, new_rest)) = match &*name {
        _ if name.ends_with(".rs") => return changed_part_of_rust(old, new),
        "package.json" | "composer.json" => (parts_of_json(old), parts_of_json(new)),
        "pyproject.toml" | "setup.cfg" => by(&TEST_SECTIONS),
        "Cargo.toml" => by(&CARGO_TEST_SETTINGS),
        _ => by(&INLINE_TESTS),
    };
    let both = |old_tests_on_new_code, new_tests_on_old_code| ChangedPart::Both {
        old_tests_on_new_code,
        new_tests_on_old_code,
    };
    match &*name {
        _ if old_tests == new_tests => ChangedPart::Code,
        _ if !MANIFESTS.contains(&&*name) || old.is_empty() || new.is_empty() => ChangedPart::Inseparable,
        _ if old_rest == new_rest => ChangedPart::Tests,
        "package.json" | "composer.json" => both(with_test_keys_of(old, new), with_test_keys_of(new, old)),
        "pyproject.toml" | "setup.cfg" => {
            both(format!("{new_rest}\n\n{old_tests}"), format!("{old_rest}\n\n{new_tests}"))
        }
        _ => ChangedPart::Inseparable,
    }
}

/// Returns what a pattern matches, and all the rest.
fn parts_by(tests: &Regex, text: &str) -> (String, String) {
    (
        tests.find_iter(text).flat_map(|found| [found.as_str().trim_end(), "\n"]).collect(),
        tests.replace_all(text, "").trim_end().into(),
    )
}

/// Returns the scripts and the test runners' settings of a JSON manifest, and all the rest.
fn parts_of_json(text: &str) -> (String, String) {
    let mut rest = read_object(text);
    let tests: Value = TEST_KEYS.iter().filter_map(|key| rest.shift_remove(*key)).collect();
    (tests.to_string(), Value::from(rest).to_string())
}

fn read_object(text: &str) -> Map<String, Value> {
    serde_json::from_str(text::without_bom(text)).unwrap_or_default()
}

/// Returns a JSON `manifest` with the scripts and the test runners' settings of `other` in place of its own.
fn with_test_keys_of(other: &str, manifest: &str) -> String {
    let (mut other, mut manifest) = (read_object(other), read_object(manifest));
    for key in TEST_KEYS {
        match other.shift_remove(key) {
            Some(value) => manifest.insert(key.into(), value),
            None => manifest.shift_remove(key),
        };
    }
    format!("{:#}\n", Value::from(manifest))
}

fn changed_part_of_rust(old: &str, new: &str) -> ChangedPart {
    /// One module of tests, of which only the first and the last lines start at the margin.
    static LAST_MODULE: LazyLock<Regex> = LazyLock::new(|| {
        text::pattern(r"\A\s*#\[cfg\(test\)\]\s*(#\[.*\s*)*(pub\S* )?mod \w+(;| \{\r?\n(([ \t].*)?\r?\n)*\})\s*\z")
    });
    let ((old_code, old_tests), (new_code, new_tests)) = (split_rust(old), split_rust(new));
    let is_separable = |tests: &str| tests.trim().is_empty() || LAST_MODULE.is_match(tests);
    let declarations = |code| TEST_DECLARATION.find_iter(code).map(|found| found.as_str());
    if !declarations(old_code).eq(declarations(new_code)) {
        ChangedPart::Inseparable
    } else if old_tests.trim() == new_tests.trim() {
        ChangedPart::Code
    } else if old.is_empty() || new.is_empty() || !is_separable(old_tests) || !is_separable(new_tests) {
        ChangedPart::Inseparable
    } else if old_code == new_code {
        ChangedPart::Tests
    } else {
        ChangedPart::Both {
            old_tests_on_new_code: [new_code, old_tests].concat(),
            new_tests_on_old_code: [old_code, new_tests].concat(),
        }
    }
}

/// An import or a module's name that is only for tests, which often stands at the top of a Rust file.
static TEST_DECLARATION: LazyLock<Regex> =
    LazyLock::new(|| text::pattern(r"#\[cfg\(test\)\]\s*(#\[.*\s*)*(pub\S* )?(use [^;]*|mod \w+|extern crate \w+);"));

/// Splits a file at the end of the last line before its first test. A declaration counts only if it ends the file.
fn split_rust(text: &str) -> (&str, &str) {
    static FIRST_TEST: LazyLock<Regex> =
        LazyLock::new(|| text::pattern(r"#\[(cfg\((all\(|any\()?test\b|(\w+::)?test[\](]|rstest)"));
    let declarations = TEST_DECLARATION.find_iter(text).filter(|found| found.end() < text.trim_end().len());
    let declarations: HashSet<_> = declarations.map(|found| found.start()).collect();
    let first_test = FIRST_TEST.find_iter(text).map(|found| found.start()).find(|start| !declarations.contains(start));
    text.split_at(text[..first_test.unwrap_or(text.len())].trim_end().len())
}

#[cfg(test)]
mod tests {
    use super::{ChangedPart::*, *};

    #[test]
    fn a_rust_files_last_module_is_taken_apart_and_other_tests_are_not() {
        let file = |code: &str, test: &str| {
            format!("fn f() {{ {code} }}\n\n#[cfg(test)]\nmod tests {{\n    #[test]\n\n    fn t() {{ {test} }}\n}}\n")
        };
        let compare = |old: &str, new: &str| changed_part("src/a.rs".as_ref(), old, new);
        assert_eq!(compare(&file("1", "a"), &file("2", "a")), Code);
        assert_eq!(compare(&file("1", "a"), &file("1", "b")), Tests);
        assert_eq!(compare(&file("1", "a").replace('\n', "\r\n"), &file("1", "b").replace('\n', "\r\n")), Tests);
        let both = Both { old_tests_on_new_code: file("2", "a"), new_tests_on_old_code: file("1", "b") };
        assert_eq!(compare(&file("1", "a"), &file("2", "b")), both);
        let removed = Both { old_tests_on_new_code: file("2", "a"), new_tests_on_old_code: "fn f() { 1 }\n".into() };
        assert_eq!(compare(&file("1", "a"), "fn f() { 2 }\n"), removed);
        assert_eq!(compare(&(file("1", "a") + "fn g() {}\n"), &(file("1", "a") + "fn h() {}\n")), Inseparable);
        assert_eq!(compare("#[test]\nfn t() { a }\n", "#[test]\nfn t() {}\n"), Inseparable);
        assert_eq!(compare("", &file("1", "a")), Inseparable);
        let declared = |code: &str| format!("#[cfg(test)]\nmod more;\n{}", file(code, "a"));
        assert_eq!(
            [compare(&declared("1"), &declared("2")), compare(&declared("1"), &file("1", "a"))],
            [Code, Inseparable]
        );
    }

    #[test]
    fn a_manifest_or_a_source_file_counts_only_if_its_tests_change() {
        let package = |version: u8, test: &str| format!(r#"{{"version": {version}, "scripts": {{"test": "{test}"}}}}"#);
        let project = |version: u8, options: &str| {
            format!("[project]\nv = {version}\n\n[tool.pytest.ini_options]\n\na = '{options}'\n[b]\n")
        };
        let module = |code: u8, result: &str| {
            format!("def f():\n    \"\"\"\n    >>> f()\n    {result}\n    \"\"\"\n    return {code}\n")
        };
        let package: fn(u8, &str) -> String = package;
        for (name, file) in [("package.json", package), ("pyproject.toml", project)] {
            let compare = |old: &str, new: &str| changed_part(name.as_ref(), old, new);
            assert_eq!([compare(&file(1, "a"), &file(2, "a")), compare(&file(1, "a"), &file(1, "b"))], [Code, Tests]);
            let Both { old_tests_on_new_code, new_tests_on_old_code } = compare(&file(1, "a"), &file(2, "b")) else {
                panic!("{name} was not taken apart")
            };
            assert_eq!(compare(&old_tests_on_new_code, &file(2, "b")), Tests, "{old_tests_on_new_code}");
            assert_eq!(compare(&old_tests_on_new_code, &file(1, "a")), Code);
            assert_eq!(compare(&new_tests_on_old_code, &file(2, "b")), Code);
        }
        let compare = |new: String| changed_part("a.py".as_ref(), &module(1, "a"), &new);
        assert_eq!([module(2, "a"), module(1, "b")].map(compare), [Code, Inseparable]);
    }
}
