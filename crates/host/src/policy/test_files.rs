//! The owner's patterns for test files that the conventions get wrong.

use std::{fmt, path::Path, str::FromStr};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use tieline_core::{Refusal, json_as_text, text::quote};

/// A pattern as in `.gitignore`, relative to the allowed folder. One that starts with `!` names what is no test.
#[derive(Clone, Debug)]
pub struct TestPattern {
    written: String,
    globs: GlobSet,
}

json_as_text!(TestPattern);

impl TestPattern {
    /// Returns whether a file is a test, or `None` if the pattern does not match it.
    pub fn judge(&self, path: &Path) -> Option<bool> {
        self.globs.is_match(path).then(|| !self.written.starts_with('!'))
    }
}

impl PartialEq for TestPattern {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}

impl fmt::Display for TestPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.written.fmt(f)
    }
}

impl FromStr for TestPattern {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let written = text.trim();
        let pattern = written.strip_prefix('!').unwrap_or(written).trim_end_matches('/');
        let from_top = if pattern.contains('/') {
            pattern.trim_start_matches("./").trim_start_matches('/').to_owned()
        } else {
            format!("**/{pattern}")
        };
        let compile = || {
            let mut globs = GlobSetBuilder::new();
            for glob in [format!("{from_top}/**"), from_top.clone()] {
                globs.add(GlobBuilder::new(&glob).literal_separator(true).build()?);
            }
            globs.build()
        };
        let globs = compile().map_err(|error| {
            Refusal::invalid(format!("{} is not a pattern: {}", quote(written), error.kind()))
                .with_advice("write it as in .gitignore, such as checks/ or '*.cases'")
        })?;
        Ok(Self { written: written.into(), globs })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_as_in_gitignore() {
        for (pattern, path, verdict) in [
            ("*.cases", "a/b/dates.cases", Some(true)),
            (" checks/ ", "lib/checks/deep/one", Some(true)),
            ("./qa/*.sh", "qa/one.sh", Some(true)),
            ("/qa", "lib/qa/one.sh", None),
            ("qa/*.sh", "qa/deep/one.sh", None),
            ("!spec", "spec/openapi.yaml", Some(false)),
        ] {
            assert_eq!(pattern.parse::<TestPattern>().unwrap().judge(path.as_ref()), verdict, "{pattern}");
        }
        assert!("[a".parse::<TestPattern>().is_err());
    }
}
