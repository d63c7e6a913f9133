//! Tells a failed check that the worker can mend from a failure that only the owner can, and puts each into words.

use anyhow::Result;
use regex::Regex;
use tieline_core::text;

use super::{excerpt::excerpt, left_out::LeftOutFiles, verdict::CheckVerdict};
use crate::tasks::{prompts, workspace::TaskWorkspace};

/// A check that failed on the worker's commit.
pub(crate) struct DiagnosedFailure {
    pub verdict: CheckVerdict,
    /// The verdict on the commit that the task started from.
    pub on_base: CheckVerdict,
    /// Whether these same files had already failed.
    pub is_reused: bool,
}

/// What keeps a check from judging any commit at all.
#[derive(Debug, PartialEq)]
enum SetupFault {
    SetupFails,
    NeverEnds,
    /// The sandbox lacks something. The text is the advice on all that it lacks.
    Refused(String),
    /// Each of these holds the line of output that shows it.
    MissingProgram(String),
    MissingPackage(String),
    MissingTarget(String),
    ReadOnlyPath(String),
    NoNetwork(String),
}

const MISSING_PROGRAM: &str = r"(?m)^(\S*/)?((ba|da|z)?sh|make|env): .*(not found|No such file or directory)$";
const MISSING_PACKAGE: &str = r"(?m)Cannot find (module|package) '[^./][^']*'|No module named \S+";
/// As make, just, npm, pnpm, Yarn, Bun and Cargo say it.
const MISSING_TARGET: &str = r#"(?m)(No rule to make target '[^']*'\.|does not contain recipe|Missing script:|Unknown command: "|Command "[^"]*" not found|Couldn't find a script named|Script not found|no such command:).*$"#;
const READ_ONLY_PATH: &str = r"(?mi)^.*read-only file system.*$";
const NO_NETWORK: &str =
    r"Network is unreachable|ENETUNREACH|EAI_AGAIN|Temporary failure in name resolution|UnknownHostException";
const CONNECTION_REFUSED: &str = r"(?i)connection refused|ECONNREFUSED|Failed to connect to";

impl DiagnosedFailure {
    /// What went wrong, worded to follow "it".
    pub fn how(&self) -> &str {
        self.verdict.failure.as_deref().unwrap_or_default()
    }

    pub fn about_base(&self) -> &'static str {
        match self.on_base.failure {
            None => "It passes on the commit that the task started from.",
            Some(_) => "It also fails on the commit that the task started from.",
        }
    }

    /// Returns the first match in the output, if the base's output has a match too.
    fn in_both(&self, pattern: &str) -> Option<String> {
        let pattern = Regex::new(pattern).expect("the patterns are valid");
        let found = pattern.find(&self.verdict.output).filter(|_| pattern.is_match(&self.on_base.output))?;
        Some(text::shorten(found.as_str().trim(), 300).into())
    }

    fn fault(&self, has_setup: bool) -> Option<SetupFault> {
        let is_true_of_both = |test: fn(&CheckVerdict) -> bool| test(&self.verdict) && test(&self.on_base);
        self.on_base.failure.as_ref()?;
        if self.verdict.refusals.iter().any(|refusal| self.on_base.refusals.contains(refusal)) {
            return Some(SetupFault::Refused(self.verdict.refusals.join(" ")));
        }
        if is_true_of_both(|verdict| verdict.is_of_setup) {
            return Some(SetupFault::SetupFails);
        }
        if is_true_of_both(|verdict| !verdict.finished) {
            return Some(SetupFault::NeverEnds);
        }
        // Those are a shell's codes for a program that it cannot run. A tool in between may turn them into its own.
        let missing_program = self.in_both(MISSING_PROGRAM).or_else(|| {
            let last_line = self.verdict.output.trim().lines().next_back().unwrap_or_default();
            is_true_of_both(|verdict| matches!(verdict.exit_code, Some(126 | 127)))
                .then(|| text::shorten(last_line, 300).into())
        });
        (missing_program.map(SetupFault::MissingProgram))
            .or_else(|| {
                self.in_both(MISSING_PACKAGE)
                    .filter(|line| !has_setup && self.on_base.output.contains(line))
                    .map(SetupFault::MissingPackage)
            })
            .or_else(|| {
                // A project's own tests may print such words, and then go on.
                let is_all_it_says = is_true_of_both(|verdict| verdict.output.lines().count() < 20);
                self.in_both(MISSING_TARGET).filter(|_| is_all_it_says).map(SetupFault::MissingTarget)
            })
            .or_else(|| self.in_both(READ_ONLY_PATH).map(SetupFault::ReadOnlyPath))
            .or_else(|| self.in_both(NO_NETWORK).filter(|_| self.verdict.had_own_network).map(SetupFault::NoNetwork))
    }

    /// Returns what the owner has to do, if the fault is in the repository's set-up and not in the work.
    pub async fn advice_on_broken_setup(&self, workspace: &TaskWorkspace) -> Result<Option<String>> {
        let allow = workspace.allow_command();
        let has_setup = workspace.rules.setup().is_some();
        let Some(fault) = self.fault(has_setup) else { return Ok(None) };
        Ok(Some(match fault {
            SetupFault::Refused(advice) => advice,
            SetupFault::SetupFails => format!("Mend the setup with `{allow} --setup 'COMMAND'`."),
            SetupFault::NeverEnds => format!(
                "Give it more time with `{allow} --timeout 1h`, or name a check that ends by itself with `{allow} \
                 --check 'COMMAND'`."
            ),
            SetupFault::MissingProgram(line) | SetupFault::MissingPackage(line) => {
                let found = workspace.source.project().await?.commands().setup.filter(|_| !has_setup);
                let setup = shlex::try_quote(found.as_deref().unwrap_or("THE COMMAND"))?;
                format!(
                    "Something that it needs is missing ({line}). Have the setup install that, with `{allow} --setup \
                     {setup}`, or put it on tieline's PATH, or name another check with --check."
                )
            }
            SetupFault::MissingTarget(line) => {
                let found = workspace.source.project().await?.commands().check;
                let found = found.filter(|found| Some(found.as_str()) != workspace.rules.check());
                let check = shlex::try_quote(found.as_deref().unwrap_or("THE COMMAND"))?;
                format!(
                    "The project has nothing of that name ({line}). Name another check with `{allow} --check {check}`."
                )
            }
            SetupFault::ReadOnlyPath(line) => {
                format!("It writes outside its folder ({line}). Let it, with `{allow} --add --writable PATH`.")
            }
            SetupFault::NoNetwork(line) => format!(
                "It reaches other hosts only through the HTTP proxy that its variables name ({line}). Make a service \
                 appear inside with `{allow} --add --network HOST:PORT`, or give it the machine's network with \
                 --network any."
            ),
        }))
    }

    /// Returns a sentence for the owner, if the check may lack a service on their machine. A server that the work has
    /// yet to mend looks the same.
    pub fn hint_on_network(&self, workspace: &TaskWorkspace) -> Option<String> {
        let may_lack_service = self.verdict.had_own_network && self.on_base.failure.is_some();
        self.in_both(CONNECTION_REFUSED).filter(|_| may_lack_service && self.verdict.refusals.is_empty())?;
        Some(format!(
            " If it needs a service on this machine, run `{} --add --network localhost:PORT`.",
            workspace.allow_command()
        ))
    }

    /// Returns what the worker is told.
    pub fn prompt(&self, workspace: &TaskWorkspace, left_out: &LeftOutFiles) -> String {
        let mut parts = vec![format!(
            "The check failed: `{}` {}. {} Fix the cause, without weakening the check, and end your turn.",
            workspace.rules.check().unwrap_or_default(),
            self.how(),
            self.about_base()
        )];
        parts.extend(
            self.is_reused.then(|| "It was not run again, since it has already failed on these very files.".into()),
        );
        parts.extend((!left_out.is_empty()).then(|| {
            format!("The check runs on your commit, in a folder of its own. So it does not have {left_out}.")
        }));
        parts.push(prompts::quoted_output(&self.verdict.output));
        if self.on_base.failure.is_some() && self.on_base.output != self.verdict.output {
            parts.push(format!(
                "Its output on the commit that the task started from:\n\n<output>\n{}\n</output>",
                excerpt(&self.on_base.output, 4000)
            ));
        }
        parts.extend(
            self.on_base
                .failure
                .is_some()
                .then(|| "If what fails has nothing to do with your task, ask the user whether to mend it.".into()),
        );
        parts.join("\n\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::ShellResult;

    fn fault_of(on_commit: (i32, &str), on_base: (i32, &str), has_setup: bool) -> Option<SetupFault> {
        let verdict = |(code, output): (i32, &str)| {
            let failure = (code != 0).then(|| "failed".into());
            CheckVerdict::of_check(
                ShellResult {
                    failure,
                    finished: true,
                    exit_code: Some(code),
                    output: output.into(),
                    refusals: Vec::new(),
                },
                true,
            )
        };
        DiagnosedFailure { verdict: verdict(on_commit), on_base: verdict(on_base), is_reused: false }.fault(has_setup)
    }

    #[test]
    fn only_what_fails_in_the_same_way_on_the_base_is_the_owners_to_mend() {
        let no_mocha = (1, "> mocha\nsh: 1: mocha: not found\n");
        assert_eq!(
            fault_of(no_mocha, no_mocha, true),
            Some(SetupFault::MissingProgram("sh: 1: mocha: not found".into()))
        );
        assert_eq!(fault_of(no_mocha, (0, ""), true), None);
        assert_eq!(fault_of(no_mocha, (1, "1 failing"), true), None);

        let no_script = (1, "npm error Missing script: \"tests\"\nnpm error\n");
        assert_eq!(
            fault_of(no_script, no_script, true),
            Some(SetupFault::MissingTarget("Missing script: \"tests\"".into()))
        );
        let no_source = (2, "make: *** No rule to make target 'a.c', needed by 'a.o'.  Stop.");
        assert_eq!(fault_of(no_source, no_source, true), None);

        let no_pytest = (1, "/usr/bin/python3: No module named pytest");
        assert_eq!(
            fault_of(no_pytest, no_pytest, false),
            Some(SetupFault::MissingPackage("No module named pytest".into()))
        );
        assert_eq!(fault_of(no_pytest, (1, "No module named feature"), false), None);
        for output in ["Cannot find module './feature'", "Error: not found", "connect ECONNREFUSED 127.0.0.1:3000"] {
            assert_eq!(fault_of((1, output), (1, output), false), None, "{output}");
        }
    }
}
