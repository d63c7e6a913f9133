//! Allows work in a repository.

use std::path::{Path, PathBuf};
use tieline_host::{
    Host,
    agents::WorkerSpec,
    policy::{DetectedCommands, NetworkRule, Policy, PolicyEditor, Rules, WorkerList},
    sandbox, secrets, tasks,
};

use anyhow::{Result, ensure};

use super::{
    RuleFlags,
    rules::{prepend_earlier_lists, sandbox_openings},
};
use crate::{home::TielineHome, terminal};

/// Allows work in `dir`. Returns the new policy, and the folder's real path.
pub async fn allow(home: &TielineHome, host: &Host, dir: &Path, flags: &RuleFlags) -> Result<(Policy, PathBuf)> {
    let source = host.source(dir).await?;
    source.require_tracked().await?;
    let mut given = flags.rules()?;
    let tieline_home = home.path.canonicalize()?;
    ensure!(
        given
            .writable
            .iter()
            .chain(&given.readable)
            .flatten()
            .flat_map(|path| path.canonicalize())
            .all(|path| !path.starts_with(&tieline_home)),
        "--writable or --readable names a part of tieline's home, which the sandbox always hides; name another folder"
    );
    let found = source.project().await?.commands();
    let stranded = tasks::stranded_tasks(host, &source).await?;
    let mut editor = PolicyEditor::open(&home.layout()).await?;
    let keys = ["repos", &source.folder.to_string_lossy()];
    let before = editor.policy()?.repos;
    for (old_path, rules) in before.iter().filter(|(path, _)| stranded.contains_key(*path)) {
        if !before.contains_key(&source.folder) {
            editor.merge(&keys, rules)?;
        }
        editor.remove("repos", &old_path.to_string_lossy());
    }
    warn_of_surprising_rules(&given);
    let earlier = editor.policy()?.repos.remove(&source.folder).unwrap_or_default();
    if flags.add {
        prepend_earlier_lists(&earlier, &mut given);
    }
    editor.merge(&keys, &given)?;
    editor.merge(&keys, &detected_rules(&editor.policy()?.repos[&source.folder], found))?;
    let policy = editor.save()?;
    for (old_path, records) in &stranded {
        for record in records {
            tasks::relocate(host, record, &source).await?;
        }
        terminal::note(&format!(
            "This repository was at {}. Its rules and tasks have followed it.",
            old_path.display()
        ));
    }
    host.announce_settings();

    let rules = &policy.repos[&source.folder];
    let worker =
        flags.worker.iter().flat_map(WorkerList::names).try_for_each(|name| WorkerSpec::named(&policy, name).map(drop));
    if let Some((reviewer, _)) = rules.reviewer()
        && let Err(error) = WorkerSpec::named(&policy, reviewer)
    {
        terminal::note(&format!("Tasks there get no second opinion yet: {error:#}"));
    }
    let secrets = rules.computer().map_or(Ok(()), |_| secrets::granted(&home.layout(), rules).map(drop));
    let sandbox = if rules.is_sandboxed() { sandbox::check(&host.system()).await.map(drop) } else { Ok(()) };
    if let Err(error) = worker.and(secrets).and(sandbox) {
        terminal::note(&format!("Tasks there cannot start yet: {error:#}"));
    }
    let closed: Vec<_> =
        sandbox_openings(&earlier).into_iter().filter(|opening| !sandbox_openings(rules).contains(opening)).collect();
    if !closed.is_empty() {
        terminal::note(&format!("No longer open: {}. With --add, an option keeps its list.", closed.join(", ")));
    }
    if rules.computer().is_none() && flags.secrets.iter().flatten().any(|name| !name.is_empty()) {
        terminal::note("Secrets go only to a task's computer, and tasks there have none; add --computer.");
    } else if rules.computer().is_none() && (flags.memory.is_some() || given.image().is_some()) {
        terminal::note("--image and --memory are for a task's computer, and tasks there have none; add --computer.");
    }
    if !source.has_commits().await? {
        terminal::note(&format!(
            "{} has no commits, so tasks there cannot start yet. Make a first commit.",
            source.folder.display()
        ));
    }
    Ok((policy, source.folder.clone()))
}

/// Says where an option opens more, or less, than it seems to.
fn warn_of_surprising_rules(given: &Rules) {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    for path in given.readable.iter().chain(&given.writable).flatten().flat_map(|path| path.canonicalize()) {
        if home.as_ref().is_some_and(|home| home.starts_with(&path)) {
            terminal::note(&format!(
                "{} opens your whole home to every task, with its keys and tokens.",
                path.display()
            ));
        }
    }
    for name in given.env.iter().flatten().filter(|name| std::env::var_os(name).is_none()) {
        terminal::note(&format!("{name} is not set here. Tasks get it only if tieline is started with it."));
    }
    for rule in given.network() {
        if matches!(rule, NetworkRule::Host { port: Some(..1024), .. }) && rule.to_string().starts_with("localhost:") {
            terminal::note(&format!("Below port 1024, a client reaches {rule} only if it is made to use HTTP_PROXY."));
        }
    }
}

/// Returns rules for the setup and the check that the project's files name, except where the owner has chosen or
/// declined a command.
fn detected_rules(chosen: &Rules, found: DetectedCommands) -> Rules {
    let setup = found.setup.filter(|_| chosen.setup.is_none());
    let check = found.check.filter(|_| chosen.check.is_none());
    for (option, command) in [("setup", &setup), ("check", &check)] {
        if let Some(command) = command {
            terminal::note(&format!(
                "Found the {option} `{command}`. --{option} names another, and --{option} '' declines."
            ));
        }
    }
    if (setup.is_some() || check.is_some()) && chosen.computer().is_none() {
        for program in found.programs.iter().filter(|program| which::which(program).is_err()) {
            terminal::note(&format!("{program} is not on PATH, and tasks there need it; install it."));
        }
    }
    Rules { setup, check, ..Rules::default() }
}
