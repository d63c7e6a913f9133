//! The paths that a tool failed on.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;
use tieline_core::text::pattern;

use super::{SandboxDenial, lines_that_match};
use crate::{
    expand_tilde, os,
    sandbox::{SandboxPlan, plan::PathGrant},
};

static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    let words = "read-only file system|EROFS|no such file|ENOENT|not found|not exist|cannot (open|find|access|connect)|\
                 can't (open|cd)|couldn't read|could not (open|read|find)|nonexistent|not permitted|permission denied|EACCES";
    pattern(&format!("(?i){words}"))
});

impl SandboxPlan {
    pub(super) fn path_denials(&self, output: &str) -> BTreeSet<SandboxDenial> {
        let denial = |(path, option): (PathBuf, &'static str)| SandboxDenial {
            state: format!("{} is not {}", path.display(), if option == "--writable" { "writable" } else { "there" }),
            option: (option, path.display().to_string()),
            risk: self.risk_of_opening(&path),
        };
        lines_that_match(&FAILURE, output).filter_map(|line| self.option_to_open(line)).map(denial).collect()
    }

    fn risk_of_opening(&self, real: &Path) -> Option<&'static str> {
        if self.shows(real) {
            let mut by_rule = self.rules.readable.iter().flatten().flat_map(|path| path.canonicalize());
            return (!by_rule.any(|open| real.starts_with(open))).then_some(
                "The owner's own programs run from there, so a task should install into its own folder, as with a venv.",
            );
        }
        let in_home = real.strip_prefix(&self.home).unwrap_or(real.file_name()?.as_ref());
        let is_hidden = in_home.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
        (is_hidden || real.metadata().is_ok_and(|metadata| metadata.is_file() && !os::is_world_readable(&metadata)))
            .then_some("It may hold credentials, which every task could then read.")
    }

    /// Returns the real path that a line is about, and the option of `tieline agent allow` that opens it, if the
    /// sandbox denies the path.
    fn option_to_open(&self, line: &str) -> Option<(PathBuf, &'static str)> {
        let paths: Vec<PathBuf> = paths_in(line).map(|path| expand_tilde(path).unwrap_or(path.into())).collect();
        let is_read_only = line.to_lowercase().contains("read-only") || line.contains("EROFS");
        // A file that a tool could not make does not exist, but its folder does.
        let folders = paths.iter().filter(|_| is_read_only).flat_map(|path| path.ancestors().skip(1).take(3));
        let mut existing = paths.iter().map(PathBuf::as_path).chain(folders).flat_map(Path::canonicalize);
        existing.find_map(|real| Some((real.clone(), self.option_for(&real, is_read_only)?)))
    }

    fn option_for(&self, real: &Path, is_read_only: bool) -> Option<&'static str> {
        let is_ours = self.layout.home().canonicalize().is_ok_and(|home| real.starts_with(home));
        if is_ours
            || self.home.starts_with(real)
            || ["/proc", "/dev", "/sys"].iter().any(|folder| real.starts_with(folder))
        {
            return None;
        }
        match self.grant_over(real).map(|(_, grant)| grant) {
            None | Some(PathGrant::Read) if is_read_only => Some("--writable"),
            None | Some(PathGrant::Scratch) if real.is_file() || real.is_dir() => Some("--readable"),
            // A socket is used by writing to it.
            None | Some(PathGrant::Scratch) => Some("--writable"),
            _ => None,
        }
    }
}

/// Returns each absolute path that a line may name, longest first, since a path can hold spaces and punctuation.
fn paths_in(line: &str) -> impl Iterator<Item = &str> {
    // A program's error often starts with its own path.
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
