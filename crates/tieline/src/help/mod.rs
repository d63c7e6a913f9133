//! What `--help` adds to the parser's own words, and the completions and man pages that are made from the same tree.

#[cfg(test)]
mod tests;

use std::{fmt::Write, path::PathBuf};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory, Subcommand};

use crate::{Cli, program, terminal};

const GROUPS: [(&str, &[&str]); 8] = [
    ("Start", &["up", "demo", "doctor", "open"]),
    ("Hand over work, and take it back", &["host", "approve", "deny", "shell", "preview", "land"]),
    ("Machines", &["agent", "task", "setup"]),
    ("Chat apps", &["apps", "token", "notify", "webhook", "control", "audit"]),
    ("Desktops", &["computer", "secret"]),
    (
        "Mailbox, to a coding session that is open",
        &[
            "init",
            "install-hook",
            "send",
            "wait",
            "replies",
            "health",
            "pending",
            "watch",
            "claim",
            "reply",
            "hook",
            "channel",
            "prune",
            "import",
        ],
    ),
    ("Run a hub", &["serve", "account", "backup", "restore", "migrate"]),
    ("Shell", &["completions", "man"]),
];
/// Each line has a command, and after `  # ` what it is for. An example is shown by every command on its path.
const EXAMPLES: &str = include_str!("examples.txt");
const FIRST_STEPS: &str = "\
Start here:
  tieline demo                                      # see the whole job, with no account
  tieline up --repo ~/code/app --check 'npm test'   # start it on your own repository
  tieline host request 'add a test for the parser'  # hand over work from a terminal

Each command above has examples in its own --help.";

#[derive(Subcommand)]
pub enum HelpCommand {
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Man { dir: PathBuf },
}

impl HelpCommand {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut command(), program(), &mut script);
                terminal::print(&String::from_utf8(script)?);
            }
            Self::Man { dir } => std::fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(command(), &dir))
                .with_context(|| format!("cannot write in {}", dir.display()))?,
        }
        Ok(())
    }
}

pub fn command() -> Command {
    let root = Cli::command().mut_subcommands(|child| with_examples(child, "tieline"));
    let styles = root.get_styles();
    let mut list = String::new();
    let header = styles.get_header();
    let literal = styles.get_literal();
    for (title, names) in GROUPS {
        let _ = writeln!(list, "\n{header}{title}:{header:#}");
        for child in names.iter().filter_map(|name| root.find_subcommand(name)) {
            let name = child.get_name();
            let about = child.get_about().unwrap_or_default().to_string();
            let _ = writeln!(list, "  {literal}{name:<14}{literal:#}{}", about.split(". ").next().unwrap_or_default());
        }
    }
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n{list}\n{header}Options:{header:#}\n{{options}}{{after-help}}"
    );
    root.help_template(template).after_help(FIRST_STEPS)
}

fn with_examples(command: Command, parent: &str) -> Command {
    let path = format!("{parent} {}", command.get_name());
    let is_own = |line: &&str| line.strip_prefix(&path).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
    let examples: String = EXAMPLES.lines().filter(is_own).map(|line| format!("\n  {line}")).collect();
    if examples.is_empty() {
        return command;
    }
    command.after_help(format!("Examples:{examples}")).mut_subcommands(|child| with_examples(child, &path))
}
