use std::collections::BTreeSet;

use clap::{Arg, Command};
use tieline_testkit::golden;

use super::{EXAMPLES, GROUPS, command};

fn visible_subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|child| !child.is_hide_set() && child.get_name() != "help")
}

fn built_command() -> Command {
    let mut root = command();
    root.build();
    root
}

/// Lists the command and all below it, each with its whole name.
fn walk<'a>(command: &'a Command, parent: &str) -> Vec<(String, &'a Command)> {
    let path = format!("{parent} {}", command.get_name());
    [(path.clone(), command)]
        .into_iter()
        .chain(visible_subcommands(command).flat_map(|child| walk(child, &path)))
        .collect()
}

fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|argument| !argument.is_hide_set() && argument.get_id() != "help")
}

#[test]
fn every_command_is_in_a_group_and_has_an_example_that_parses() {
    let root = command();
    let grouped: BTreeSet<_> = GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
    assert_eq!(grouped, visible_subcommands(&root).map(Command::get_name).collect());
    for child in visible_subcommands(&root) {
        assert!(child.get_after_help().is_some(), "{child} has no example");
    }
    for line in EXAMPLES.lines() {
        command().try_get_matches_from(shlex::split(line).unwrap()).unwrap_or_else(|error| panic!("{line}: {error}"));
    }
}

#[test]
fn the_commands_are_what_was_promised() {
    let root = built_command();
    let mut lines = BTreeSet::new();
    for (path, command) in visible_subcommands(&root).flat_map(|child| walk(child, "tieline")) {
        // What is required is part of the command's own line, so that nothing can become required later.
        let name = |argument: &Arg| {
            argument
                .get_long()
                .map_or_else(|| format!("#{}", argument.get_index().unwrap()), |long| format!("--{long}"))
        };
        let required: String = arguments(command)
            .filter(|argument| argument.is_required_set())
            .map(|argument| format!(" {}", name(argument)))
            .collect();
        lines.insert(format!("{path}, needing{}", if required.is_empty() { " nothing" } else { &required }));
        for argument in arguments(command) {
            let takes_value = argument.get_action().takes_values();
            lines.insert(format!("{path} {}{}", name(argument), if takes_value { " VALUE" } else { "" }));
            let values = argument.get_possible_values().into_iter().filter(|_| takes_value);
            lines.extend(values.map(|value| format!("{path} {} {}", name(argument), value.get_name())));
        }
    }
    golden::promised("commands", lines);
}

#[test]
fn the_reference_is_made_from_the_commands() {
    let root = built_command();
    let mut page = String::from(
        "# Commands\n\nMade from the code, as `--help` and the man pages are. Data goes to standard output and everything else to \
         standard error. A refusal exits with 1 and wrong usage with 2.\n",
    );
    for (title, names) in GROUPS {
        page += &format!("\n## {title}\n");
        for (path, command) in names.iter().flat_map(|name| walk(root.find_subcommand(name).unwrap(), "tieline")) {
            let positionals: String = command.get_positionals().map(|argument| format!(" {argument}")).collect();
            page += &format!("\n### `{path}{positionals}`\n\n{}.\n", command.get_about().unwrap());
            // An option that a whole family takes is listed once, with its head.
            let is_listed = |argument: &&Arg| !argument.is_global_set() || command.has_subcommands();
            let rows: String = arguments(command).filter(is_listed).filter_map(row).collect();
            if !rows.is_empty() {
                page += &format!("\n{rows}");
            }
        }
    }
    golden::generated("docs/reference/commands.md", &page);
}

fn row(argument: &Arg) -> Option<String> {
    let mut words: Vec<_> = argument.get_help().map(ToString::to_string).into_iter().collect();
    if argument.get_action().takes_values() {
        let values: Vec<_> = argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        words.extend((!values.is_empty()).then(|| format!("[{}]", values.join(", "))));
        let default = argument.get_default_values().first().filter(|value| !value.is_empty());
        words.extend(default.map(|value| format!("[default: {}]", value.display())));
    }
    if words.is_empty() {
        argument.get_long().map(|_| format!("- `{argument}`\n"))
    } else {
        Some(format!("- `{argument}`: {}\n", words.join(" ")))
    }
}
