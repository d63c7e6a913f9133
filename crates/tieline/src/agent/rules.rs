//! A repository's rules, as options and in words.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use tieline_core::{Name, secret};
use tieline_host::{
    Host,
    agents::{self, Spec},
    policy::{Approvals, Editor, Memory, Mode, Policy, Rules, Runtime, Sandboxing, Timeout},
    secrets,
};

use crate::{home::Home, terminal};

#[derive(clap::Args, Default)]
pub struct RuleFlags {
    /// plan: read only. edit: edit files, and ask before anything else. auto: the agent decides [default: edit]
    #[arg(long)]
    pub mode: Option<Mode>,
    /// Run in each new worktree before the worker starts, such as 'npm ci'. '' removes it
    #[arg(long, value_name = "CMD")]
    pub setup: Option<String>,
    /// Must pass before a task counts as done, such as 'npm test'. '' removes it
    #[arg(long, value_name = "CMD")]
    pub check: Option<String>,
    /// claude, codex, gemini, or one that you added [default: the first one found]
    #[arg(long, value_name = "NAME")]
    pub worker: Option<Name>,
    /// Who may approve a worker's permission prompt: owner, or also app [default: owner]
    #[arg(long, value_name = "WHO")]
    pub approvals: Option<Approvals>,
    /// How many times a failed check goes back to the worker [default: 3]
    #[arg(long, value_name = "N")]
    pub check_retries: Option<u32>,
    /// How long the setup and the check may each run [default: 20m]
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<Timeout>,
    /// Give each task a Linux desktop, in which its setup and check run: auto, podman, docker, kubernetes, native or off
    #[arg(long, value_name = "HOW", num_args = 0..=1, default_missing_value = "auto")]
    pub computer: Option<Runtime>,
    /// The computer's image. '' has one built on first use, which is the default
    #[arg(long)]
    pub image: Option<String>,
    /// Each container's memory [default: 4g]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Memory>,
    /// All the stored secrets that its computers get, with commas between. '' grants none, which is the default
    #[arg(long, visible_alias = "secret", value_name = "NAMES", value_delimiter = ',')]
    pub secrets: Option<Vec<String>>,
    /// Confine the worker and the check to the worktree. on: or else do not run. auto: where that works. off [default: auto]
    #[arg(long, value_name = "WHEN", num_args = 0..=1, default_missing_value = "on")]
    pub sandbox: Option<Sandboxing>,
    /// What else may be changed from the sandbox. Give it once for each; together they replace the list, and '' empties it
    #[arg(long, value_name = "PATH")]
    pub writable: Option<Vec<String>>,
}

impl RuleFlags {
    fn rules(&self) -> Result<Rules> {
        let Self { mode, approvals, check_retries, timeout, computer, memory, sandbox, .. } = *self;
        let (setup, check, worker) = (self.setup.clone(), self.check.clone(), self.worker.clone());
        // It may be `NAME=value`, so it is not repeated.
        let name = |name: &str| {
            secret::check_name(name).map(|()| name.into()).map_err(|why| anyhow!("--secrets takes names: {why}"))
        };
        let path = |path: &str| {
            Path::new(path)
                .canonicalize()
                .with_context(|| format!("--writable names {path}, which is not there; make it first"))
        };
        let (image, secrets, writable) = (self.image.clone(), list(&self.secrets, name)?, list(&self.writable, path)?);
        Ok(Rules {
            mode,
            setup,
            check,
            worker,
            approvals,
            check_retries,
            timeout,
            computer,
            image,
            memory,
            secrets,
            sandbox,
            writable,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.rules().is_ok_and(|rules| rules == Rules::default())
    }
}

fn list<T>(given: &Option<Vec<String>>, read: impl Fn(&str) -> Result<T>) -> Result<Option<Vec<T>>> {
    let read_all =
        |words: &Vec<String>| words.iter().map(|word| word.trim()).filter(|word| !word.is_empty()).map(&read).collect();
    given.as_ref().map(read_all).transpose()
}

/// Returns the new policy, and the repository's real path.
pub async fn allow(home: &Home, host: &Host, dir: &Path, flags: &RuleFlags) -> Result<(Policy, PathBuf)> {
    let repo = host.inspect(dir).await?;
    let (given, own) = (flags.rules()?, home.path.canonicalize()?);
    ensure!(
        given.writable.iter().flatten().all(|path| !path.starts_with(&own)),
        "--writable names a part of tieline's home, which the sandbox always hides; name another folder"
    );
    let mut editor = Editor::open(&home.layout()).await?;
    editor.merge(&["repos", &repo.root.to_string_lossy()], &given)?;
    let policy = editor.save()?;
    host.announce_settings();
    let rules = &policy.repos[&repo.root];
    let worker = flags.worker.iter().try_for_each(|name| Spec::named(&policy, name).map(drop));
    let secrets = rules.computer().map_or(Ok(()), |_| secrets::granted(&home.layout(), rules).map(drop));
    if let Err(error) = worker.and(secrets).and(rules.sandbox.unwrap_or_default().decide()) {
        terminal::note(&format!("Tasks there cannot start yet: {error:#}."));
    }
    if rules.computer().is_none() && flags.secrets.iter().flatten().any(|name| !name.is_empty()) {
        terminal::note("Secrets go only to a task's computer, and tasks there have none; add --computer.");
    } else if rules.computer().is_none() && (flags.memory.is_some() || given.image().is_some()) {
        terminal::note("--image and --memory are for a task's computer, and tasks there have none; add --computer.");
    }
    if !repo.has_commits {
        terminal::note(&format!(
            "{} has no commits, so tasks there cannot start yet. Make a first commit.",
            repo.root.display()
        ));
    }
    Ok((policy, repo.root))
}

pub fn describe(policy: &Policy, path: &Path, rules: &Rules) -> String {
    let worker =
        agents::choose(policy, rules.worker.as_ref()).map_or("no worker".into(), |name| format!("worker {name}"));
    let setup = rules.setup().map(|setup| format!(", setup `{setup}`")).unwrap_or_default();
    let check = rules.check().map_or("no check (add one with --check)".into(), |check| format!("check `{check}`"));
    let sandbox = if let Ok(Some(_)) = rules.sandbox.unwrap_or_default().decide() { "sandboxed" } else { "no sandbox" };
    let writable: String =
        rules.writable.iter().flatten().map(|path| format!(", {} writable", path.display())).collect();
    let size = rules.image().map(String::from).into_iter().chain(rules.memory.map(|memory| memory.to_string()));
    let size: String = size.map(|part| format!(", {part}")).collect();
    let computer = rules.computer().map(|runtime| match rules.secrets.as_deref().unwrap_or_default() {
        [] => format!(", a computer ({runtime}{size})"),
        names => format!(", a computer ({runtime}{size}) with the secrets {}", names.join(" ")),
    });
    let computer = computer.unwrap_or_default();
    format!(
        "{}: {worker}, mode {}, approvals by the {}{setup}, {check}, {sandbox}{writable}{computer}",
        path.display(),
        rules.mode(),
        rules.approvals()
    )
}
