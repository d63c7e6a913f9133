//! Finds, in what a tool printed, the paths that it failed on because of the sandbox.
//!
//! The kernel tells nobody of such a failure, and a path that is closed looks like one that does not exist.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

use super::{Plan, plan::Grant};

/// More would be a search of the disk, and not a tool that needs something.
const MOST_PATHS: usize = 5;
const MOST_LINES: usize = 200;
const LINE_BYTES: usize = 2000;

static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    let words = "read-only file system|EROFS|no such file|ENOENT|not found|not exist|cannot (open|find|access|connect)|\
                 can't (open|cd)|couldn't read|could not (open|read|find)|nonexistent|not permitted|permission denied|EACCES";
    Regex::new(&format!("(?i){words}")).expect("a valid pattern")
});

impl Plan {
    /// One sentence for each path. `allow_command` is the start of the command that changes the repository's rules.
    pub fn advice_on_paths_in(&self, output: &str, allow_command: &str) -> Vec<String> {
        let failures = output.lines().filter(|line| line.len() < LINE_BYTES && FAILURE.is_match(line)).take(MOST_LINES);
        let closed = failures.filter_map(|line| self.option_to_open(line));
        let advise = |(path, option): (PathBuf, &str)| {
            let (state, open) = match option {
                "--writable" => ("is not writable", &self.rules.writable),
                _ => ("is not there", &self.rules.readable),
            };
            let values = open.iter().flatten().chain([&path]).map(|path| path.display().to_string());
            format!("In the sandbox, {} {state}. {}", path.display(), how_to_open(allow_command, option, values))
        };
        closed.collect::<BTreeSet<_>>().into_iter().take(MOST_PATHS).map(advise).collect()
    }

    /// The real path that a line is about, and the option of `tieline agent allow` that opens it, if it is closed.
    fn option_to_open(&self, line: &str) -> Option<(PathBuf, &'static str)> {
        let in_full = |path: &str| path.strip_prefix("~/").map_or(path.into(), |rest| self.home.join(rest));
        let paths: Vec<PathBuf> = paths_in(line).map(in_full).collect();
        let is_read_only = line.to_lowercase().contains("read-only") || line.contains("EROFS");
        // A file that a tool could not make does not exist, but its folder does.
        let folders = paths.iter().filter(|_| is_read_only).flat_map(|path| path.ancestors().skip(1).take(3));
        let mut existing = paths.iter().map(PathBuf::as_path).chain(folders).flat_map(Path::canonicalize);
        existing.find_map(|real| Some((real.clone(), self.option_for(&real, is_read_only)?)))
    }

    fn option_for(&self, real: &Path, is_read_only: bool) -> Option<&'static str> {
        let is_ours = self.layout.home().canonicalize().is_ok_and(|home| real.starts_with(home));
        if is_ours || self.home.starts_with(real) || ["/proc", "/dev", "/sys"].iter().any(|it| real.starts_with(it)) {
            return None;
        }
        match self.grant_over(real).map(|(_, grant)| grant) {
            None | Some(Grant::Read) if is_read_only => Some("--writable"),
            None | Some(Grant::Scratch) if real.is_file() || real.is_dir() => Some("--readable"),
            // A socket is used by writing to it.
            None | Some(Grant::Scratch) => Some("--writable"),
            _ => None,
        }
    }
}

/// `values` has to have those that are open already, since an option replaces its list.
pub(super) fn how_to_open(allow_command: &str, option: &str, values: impl Iterator<Item = String>) -> String {
    let options: String = values.map(|it| format!(" {option} {}", shlex::try_quote(&it).unwrap_or_default())).collect();
    format!("The owner opens it with `{allow_command}{options}`.")
}

/// Each absolute path that a line may name, longest first, since a path can hold spaces and punctuation.
fn paths_in(line: &str) -> impl Iterator<Item = &str> {
    // A program often starts with its own path.
    let line = line.split_once(": ").filter(|(_, rest)| rest.contains('/')).map_or(line, |(_, rest)| rest);
    let is_edge = |c: char| c.is_whitespace() || "'\"`‘’“”:,;()[]<>=".contains(c);
    let starts = line.match_indices(['/', '~']).map(|(start, _)| start);
    let starts = starts.filter(move |start| line[..*start].chars().next_back().is_none_or(is_edge));
    starts.take(4).flat_map(move |start| {
        let rest = &line[start..];
        let ends: Vec<_> = rest.match_indices(is_edge).map(|(end, _)| end).chain([rest.len()]).take(8).collect();
        ends.into_iter().rev().map(move |end| rest[..end].trim_end_matches('.'))
    })
}
