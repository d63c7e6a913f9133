//! Finds, in what a tool printed, the paths, services and variables that it failed on because of the sandbox.
//!
//! The kernel tells nobody of such a failure, and what is denied looks like what does not exist.

mod paths;
mod services;
mod variables;

use std::collections::BTreeSet;

use regex::Regex;

use super::SandboxPlan;

/// More denials of one kind would mean a search of the machine, and not a tool that needs something.
const MAX_DENIALS_PER_KIND: usize = 5;
const MAX_LINES: usize = 200;
const LINE_BYTES: usize = 2000;

/// Something that the machine has and a sandbox lacks.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SandboxDenial {
    /// What is amiss, worded to follow "In the sandbox,".
    state: String,
    /// The option of `tieline agent allow` that grants access, and its value.
    option: (&'static str, String),
    /// A sentence on what the owner would give away.
    risk: Option<&'static str>,
}

impl SandboxPlan {
    /// Returns advice on each thing that a shell's `command`, which may be empty, or its `output` shows to be denied.
    /// `allow_command` is the start of the command that changes the repository's rules.
    pub fn explain(&self, command: &str, output: &str, allow_command: &str) -> Vec<String> {
        let kinds: [BTreeSet<SandboxDenial>; 3] =
            [self.path_denials(output), self.service_denials(output), self.variable_denials(command, output)];
        let advise = |SandboxDenial { state, option: (option, value), risk }| {
            let risk = risk.map(|risk| format!(" {risk}")).unwrap_or_default();
            format!("In the sandbox, {state}.{risk} {}", how_to_open(allow_command, option, &value))
        };
        kinds.into_iter().flat_map(|denials| denials.into_iter().take(MAX_DENIALS_PER_KIND)).map(advise).collect()
    }
}

pub(super) fn how_to_open(allow_command: &str, option: &str, value: &str) -> String {
    format!("The owner opens it with `{allow_command} --add {option} {}`.", shlex::try_quote(value).unwrap_or_default())
}

fn lines_that_match<'a>(failure: &'a Regex, output: &'a str) -> impl Iterator<Item = &'a str> {
    output.lines().filter(|line| line.len() < LINE_BYTES && failure.is_match(line)).take(MAX_LINES)
}
