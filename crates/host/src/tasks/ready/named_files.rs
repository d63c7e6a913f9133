//! The files outside the repository that a setup names, such as an archive or a settings file in the owner's home.
//!
//! Access times show only what a setup reads in its own folder.

use std::{path::PathBuf, sync::LazyLock};

use regex::{Captures, Regex};
use tieline_core::text::pattern;

use crate::{expand_tilde, layout::FileStamp};

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{?(\w+)\}?"));

/// Each file with its stamp, or with `None` if it is not there.
#[derive(Default)]
pub(super) struct NamedFiles(Vec<(PathBuf, Option<FileStamp>)>);

impl NamedFiles {
    pub fn of(command: &str) -> Self {
        let words = shlex::split(command).unwrap_or_default();
        let parts = words.iter().flat_map(|word| word.split([';', '&', '|', '<', '>', '(', ')', '=']));
        let expand = |part| {
            let text =
                VARIABLE.replace_all(part, |found: &Captures| std::env::var(&found[1]).unwrap_or(found[0].into()));
            expand_tilde(&text).unwrap_or_else(|| PathBuf::from(&*text))
        };
        let paths = parts.map(expand).filter(|path| path.is_absolute());
        Self(paths.map(|path| (path.clone(), FileStamp::of(&path))).collect())
    }

    /// Leaves out the files that the setup has itself written, such as its log.
    pub fn forget_changed(&mut self) {
        self.0.retain(|(path, earlier)| FileStamp::of(path) == *earlier);
    }

    pub fn are_unchanged(&self) -> bool {
        self.0.iter().all(|(path, earlier)| FileStamp::of(path) == *earlier)
    }
}
