//! The reasons why a worker's files cannot become its task's commit as they are.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
};

use tieline_core::{limits, text};

/// How many names a message lists before it only counts.
const NAMES_SHOWN: usize = 20;

#[derive(Debug, PartialEq)]
pub(crate) enum Objection {
    /// A rebase, a cherry-pick or the like has stopped halfway, with these files in conflict.
    Unfinished {
        operation: &'static str,
        conflicts: Vec<PathBuf>,
    },
    Unresolved(Vec<PathBuf>),
    NestedRepositories(Vec<PathBuf>),
    ChangesInSubmodules(Vec<PathBuf>),
    UnpublishedSubmodules(Vec<PathBuf>),
    TooManyFiles {
        count: usize,
        folder: String,
    },
    TooManyBytes {
        bytes: u64,
        folder: String,
    },
    HugeFiles(Vec<PathBuf>),
    CopiedFiles(Vec<PathBuf>),
    NotEncrypted(Vec<PathBuf>),
    /// These files hold a token of an agent's sign-in. If the list is empty, the token is in a commit's message or a
    /// file's name.
    SignIn(Vec<PathBuf>),
    OutsideAllowedFolder {
        folder: PathBuf,
        paths: Vec<PathBuf>,
    },
    /// The owner has put this commit on the task's branch in their repository.
    OwnersCommit(String),
    /// The work no longer comes after this commit, which the task started from.
    LostBase(String),
}

/// Lists paths on one line, with control characters spelled out.
pub(crate) fn name_list(paths: &[impl AsRef<Path>]) -> String {
    let shown = |path: &_| text::visible(&AsRef::<Path>::as_ref(path).to_string_lossy()).replace('\n', "\\n");
    let names: Vec<_> =
        paths.iter().take(NAMES_SHOWN).map(|path| text::shorten(&shown(path), 300).into_owned()).collect();
    match paths.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

/// Names the innermost folder that has most of the weight, or else the outermost folder with the largest share.
pub(super) fn heaviest_folder<'a>(files: impl Iterator<Item = (&'a Path, u64)>) -> String {
    let mut weights = BTreeMap::<&Path, u64>::new();
    let mut total = 0;
    for (path, weight) in files {
        total += weight;
        for folder in path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
            *weights.entry(folder).or_default() += weight;
        }
    }
    let innermost = weights.iter().rfind(|(_, weight)| **weight > total / 10 * 9);
    let largest =
        || weights.iter().rev().max_by_key(|(_, weight)| **weight).filter(|(_, weight)| **weight > total / 10);
    innermost.or_else(largest).map_or("the top folder".into(), |(folder, _)| format!("{}/", name_list(&[folder])))
}

impl fmt::Display for Objection {
    /// Writes whole sentences, for the worker and for the owner.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const REWRITE: &str = "If a commit already has them, rewrite it.";
        match self {
            Self::Unfinished { operation, conflicts } => {
                let conflicts =
                    if conflicts.is_empty() { String::new() } else { format!(" on {}", name_list(conflicts)) };
                write!(f, "A `git {operation}` has stopped halfway{conflicts}. Finish it or abort it.")
            }
            Self::Unresolved(paths) => write!(
                f,
                "These files have unresolved conflicts or conflict markers: {}. Resolve them, and `git add` them. A file \
                 that is meant to hold markers needs the attribute conflict-marker-size=32 in .gitattributes.",
                name_list(paths)
            ),
            Self::NestedRepositories(paths) => write!(
                f,
                "These folders are git repositories of their own, so their files would not be in the commit: {}. Remove \
                 each one's .git, and `git rm --cached` it if it was added. Or else ignore the folder.",
                name_list(paths)
            ),
            Self::ChangesInSubmodules(paths) => write!(
                f,
                "These changes are inside a submodule, so they would not be in the commit: {}. A submodule is another \
                 repository and needs a task of its own. Undo them, and say in the summary what it needs.",
                name_list(paths)
            ),
            Self::UnpublishedSubmodules(paths) => write!(
                f,
                "These submodules point at commits that exist only in this task's folder, so nobody could check them out: \
                 {}. A submodule needs a task of its own. Point each back at a commit that its remote has.",
                name_list(paths)
            ),
            Self::TooManyFiles { count, folder } => write!(
                f,
                "The work changes {count} files, most of them in {folder}, and the limit is {}. Remove what is generated, \
                 or add it to .gitignore. {REWRITE}",
                limits::CHANGED_FILES
            ),
            Self::TooManyBytes { bytes, folder } => write!(
                f,
                "The work adds {} MiB, most of it in {folder}, and the limit is {} MiB. Remove what is generated, or add \
                 it to .gitignore. {REWRITE}",
                bytes >> 20,
                limits::CHANGED_BYTES >> 20
            ),
            Self::HugeFiles(paths) => write!(
                f,
                "These files are over {} MiB: {}. Remove them, ignore them, or track them with Git LFS. {REWRITE}",
                limits::FILE_BYTES >> 20,
                name_list(paths)
            ),
            Self::CopiedFiles(paths) => write!(
                f,
                "These private files were copied from the owner's checkout, and must not be committed: {}. Take them out \
                 with `git rm --cached`. {REWRITE}",
                name_list(paths)
            ),
            Self::NotEncrypted(paths) => write!(
                f,
                "These files belong under git-crypt, and would be committed as plain text: {}. Remove them, or have the \
                 owner run `git-crypt unlock` and ask again. {REWRITE}",
                name_list(paths)
            ),
            Self::SignIn(paths) => write!(
                f,
                "An agent's sign-in is in {}, and must never be committed. Take it out. {REWRITE}",
                if paths.is_empty() { "a commit's message or a file's name".into() } else { name_list(paths) }
            ),
            Self::OutsideAllowedFolder { folder, paths } => write!(
                f,
                "Only {}/ may be changed, and these files are outside it: {}. Undo those changes.",
                folder.display(),
                name_list(paths)
            ),
            Self::OwnersCommit(commit) => {
                write!(f, "The owner has changed this task's branch. Bring that in with `git merge {commit}`.")
            }
            Self::LostBase(commit) => {
                write!(
                    f,
                    "The work no longer builds on the commit that the task started from. Rebase it onto {commit}."
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_put_down_to_the_folder_that_holds_it() {
        let heaviest =
            |files: &[(&str, u64)]| heaviest_folder(files.iter().map(|(path, size)| (Path::new(path), *size)));
        assert_eq!(heaviest(&[("web/out/a/1", 500), ("web/out/b/1", 500), ("web/app.js", 1), ("z/x", 1)]), "web/out/");
        assert_eq!(heaviest(&[("a/b/1", 600), ("c/1", 400)]), "a/");
        assert_eq!(heaviest(&[("1", 990), ("src/1", 10)]), "the top folder");
    }
}
