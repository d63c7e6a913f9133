//! The variables of tieline's that a command uses, or that a tool says it lacks.

use std::{collections::BTreeSet, ffi::OsStr, sync::LazyLock};

use regex::Regex;
use tieline_core::text::pattern;

use super::{SandboxDenial, lines_that_match};
use crate::sandbox::{SandboxPlan, is_listed, is_named_as_secret};

/// No advice names these variables, since a shell or the bridge sets them, or no option opens them.
const NEVER_ADVISED: &str = "PWD OLDPWD SHLVL TMPDIR XDG_ HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY TIELINE_";

static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    let words =
        "not set|unset|unbound|undefined|not defined|missing|not found|required|must be|KeyError|environment var";
    pattern(&format!("(?i){words}"))
});
/// Matches a variable's name in output. The name needs several words, since a single word in capitals may be anything.
static NAMED: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b([A-Z][A-Z0-9]*_[A-Z0-9_]+)\b"));
/// Matches a variable that a command uses, but not `${NAME:-default}`, which works without the variable.
static USED: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$(?:([A-Z][A-Z0-9_]*)\b|\{([A-Z][A-Z0-9_]*)(?:\}|:?\?))"));

impl SandboxPlan {
    pub(super) fn variable_denials(&self, command: &str, output: &str) -> BTreeSet<SandboxDenial> {
        let in_output = lines_that_match(&FAILURE, output).flat_map(|line| NAMED.captures_iter(line));
        let names = USED.captures_iter(command).chain(in_output).map(|found| found.extract::<1>().1[0]);
        let is_denied = |name: &&str| {
            std::env::var_os(name).is_some()
                && !self.variables.contains_key(OsStr::new(name))
                && !is_listed(NEVER_ADVISED, name)
        };
        let denial = |name: &str| SandboxDenial {
            state: format!("the variable {name} is not set"),
            option: ("--env", name.into()),
            risk: is_named_as_secret(name).then_some("It looks like a secret, which every task could then read."),
        };
        names.filter(is_denied).map(denial).collect()
    }
}
