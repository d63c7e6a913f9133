//! A repository's rules, as options and in words.

use std::path::{Path, PathBuf};
use tieline_host::{
    agents,
    policy::{
        Approvals, CommitHooks, ComputerRuntime, FixPushing, ForgeRule, History, MemoryLimit, NetworkRule,
        PermissionMode, Policy, Prompts, ReviewerRule, Rules, Sandboxing, TestPattern, Timeout, WorkerList,
    },
};

use anyhow::{Context, Result, anyhow, ensure};
use tieline_core::secret;

#[derive(clap::Args, Default)]
pub struct RuleFlags {
    /// plan: read only. edit: edit files, and run commands in the sandbox. auto: the agent decides [default: edit]
    #[arg(long)]
    pub mode: Option<PermissionMode>,
    /// Gets a task's folder ready to run, such as 'npm ci'. '' declines [default: found from the project's files]
    #[arg(long, value_name = "CMD")]
    pub setup: Option<String>,
    /// Must pass before a task counts as done, such as 'npm test'. '' declines [default: found from the project's files]
    #[arg(long, value_name = "CMD")]
    pub check: Option<String>,
    /// claude, codex, gemini, opencode, qwen, or one that you added. With commas between several, the first is the usual one and a request may name the others [default: any, and usually the first one found]
    #[arg(long, value_name = "NAMES")]
    pub worker: Option<WorkerList>,
    /// Who may approve a worker's permission prompt: owner, or also app [default: owner]
    #[arg(long, value_name = "WHO")]
    pub approvals: Option<Approvals>,
    /// How many times a failed check goes back to the worker [default: 3]
    #[arg(long, value_name = "N")]
    pub check_retries: Option<u32>,
    /// Test files that the conventions miss, as in .gitignore; '!PATTERN' names what is no test. Give it once for each; together they replace the list
    #[arg(long, value_name = "PATTERN")]
    pub tests: Option<Vec<String>>,
    /// How long the setup and the check may each run [default: 20m]
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<Timeout>,
    /// Give each task a Linux desktop, in which its setup and check run: auto, podman, docker, container, kubernetes, native or off
    #[arg(long, value_name = "HOW", num_args = 0..=1, default_missing_value = "auto")]
    pub computer: Option<ComputerRuntime>,
    /// The computer's image. '' has one built on first use, which is the default
    #[arg(long)]
    pub image: Option<String>,
    /// Each container's memory [default: 4g]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<MemoryLimit>,
    /// All the stored secrets that its computers get, with commas between. '' grants none, which is the default
    #[arg(long, visible_alias = "secret", value_name = "NAMES", value_delimiter = ',')]
    pub secrets: Option<Vec<String>>,
    /// on: no task runs without the sandbox. off: the worker and the check run as you [default: on]
    #[arg(long, value_name = "WHEN", num_args = 0..=1, default_missing_value = "on")]
    pub sandbox: Option<Sandboxing>,
    /// What else may be read from the sandbox. Give it once for each; together they replace the list, and '' empties it
    #[arg(long, value_name = "PATH")]
    pub readable: Option<Vec<String>>,
    /// What else may be changed from the sandbox, in the same way
    #[arg(long, value_name = "PATH")]
    pub writable: Option<Vec<String>>,
    /// Which other variables of tieline's the sandbox gets, in the same way
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub env: Option<Vec<String>>,
    /// What else the sandbox may reach, in the same way: HOST, HOST:PORT, *.DOMAIN, localhost:PORT or any
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    pub network: Option<Vec<String>>,
    /// Add to the lists of --tests, --readable, --writable, --env and --network, rather than replace them
    #[arg(long)]
    pub add: bool,
    /// Which of a worker's requests you are asked about: outside, for what leaves the sandbox, or all [default: outside]
    #[arg(long, value_name = "WHICH")]
    pub prompts: Option<Prompts>,
    /// What a task lands as. squash: one commit. rebase: each of its commits. merge: those and a merge commit [default: squash]
    #[arg(long, value_name = "HOW")]
    pub history: Option<History>,
    /// Whether your pre-commit and commit-msg hooks are part of the check: on or off [default: on]
    #[arg(long, value_name = "WHEN")]
    pub hooks: Option<CommitHooks>,
    /// Where pull requests go: github, gitlab, gitea, forgejo or none. Write gitea=URL, for example, if the site is not at the remote's address [default: auto]
    #[arg(long, value_name = "KIND[=URL]")]
    pub forge: Option<ForgeRule>,
    /// How many times a pull request's failed checks, conflicts and reviews go to the worker [default: 3]
    #[arg(long, value_name = "N")]
    pub pr_fixes: Option<u32>,
    /// When such a fix is pushed. ask: once you agree. auto: as soon as it passes the check [default: ask]
    #[arg(long, value_name = "WHEN")]
    pub pr_push: Option<FixPushing>,
    /// The agent that gives a second opinion on each task, such as codex or claude:opus [default: off]
    #[arg(long, value_name = "NAME[:MODEL]")]
    pub reviewer: Option<ReviewerRule>,
    /// How many times the reviewer's findings go back to the worker [default: 2]
    #[arg(long, value_name = "N")]
    pub review_rounds: Option<u32>,
    /// How long one review may take [default: 15m]
    #[arg(long, value_name = "TIME")]
    pub review_timeout: Option<Timeout>,
}

impl RuleFlags {
    pub(super) fn rules(&self) -> Result<Rules> {
        let Self { mode, approvals, check_retries, timeout, computer, memory, sandbox, prompts, .. } = *self;
        let setup = self.setup.clone();
        let check = self.check.clone();
        let worker = self.worker.clone();
        // A refused name may be `NAME=value`, so the error does not repeat it.
        let name = |name: &str| {
            secret::check_name(name).map(|()| name.into()).map_err(|why| anyhow!("--secrets takes names: {why}"))
        };
        let variable = |name: &str| {
            let is_a_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            ensure!(is_a_name, "--env takes names, and no values; start tieline with the variable set");
            ensure!(!name.starts_with("TIELINE_"), "{name} is tieline's own, and no task gets it; name another");
            Ok(name.into())
        };
        let existing_path = |option: &str, path: &str| {
            expand_home(path)
                .canonicalize()
                .with_context(|| format!("{option} names {path}, which is not there; make it first"))
        };
        // A readable path is kept as it is spelled, since programs look for a link such as ~/.npmrc by its own name.
        let readable = parse_list(&self.readable, |path| {
            existing_path("--readable", path).and(Ok(std::path::absolute(expand_home(path))?))
        })?;
        let writable = parse_list(&self.writable, |path| existing_path("--writable", path))?;
        let image = self.image.clone();
        let secrets = parse_list(&self.secrets, name)?;
        Ok(Rules {
            mode,
            setup,
            check,
            worker,
            approvals,
            check_retries,
            tests: parse_list(&self.tests, |pattern| Ok(pattern.parse::<TestPattern>()?))?,
            timeout,
            computer,
            image,
            memory,
            secrets,
            sandbox,
            readable,
            writable,
            env: parse_list(&self.env, variable)?,
            prompts,
            history: self.history,
            hooks: self.hooks,
            forge: self.forge.clone(),
            pr_fixes: self.pr_fixes,
            pr_push: self.pr_push,
            reviewer: self.reviewer.clone(),
            review_rounds: self.review_rounds,
            review_timeout: self.review_timeout,
            network: parse_list(&self.network, |rule| Ok(rule.parse::<NetworkRule>()?))?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.rules().is_ok_and(|rules| rules == Rules::default())
    }
}

/// Expands a leading `~`, which a shell leaves as it is in `--readable=~/data`.
fn expand_home(path: &str) -> PathBuf {
    tieline_host::expand_tilde(if path == "~" { "~/" } else { path }).unwrap_or(path.into())
}

/// Puts what was open before ahead of each list that is given.
pub(super) fn prepend_earlier_lists(before: &Rules, given: &mut Rules) {
    fn add<T: Clone + PartialEq>(before: &Option<Vec<T>>, given: &mut Option<Vec<T>>) {
        if let (Some(before), Some(given)) = (before, given) {
            given.retain(|value| !before.contains(value));
            given.splice(..0, before.iter().cloned());
        }
    }
    add(&before.readable, &mut given.readable);
    add(&before.writable, &mut given.writable);
    add(&before.tests, &mut given.tests);
    add(&before.env, &mut given.env);
    add(&before.network, &mut given.network);
}

/// Lists each thing that the rules open in the sandbox, in words.
pub(super) fn sandbox_openings(rules: &Rules) -> Vec<String> {
    let paths = [("readable", &rules.readable), ("writable", &rules.writable)].into_iter();
    let paths =
        paths.flat_map(|(how, paths)| paths.iter().flatten().map(move |path| format!("{} {how}", path.display())));
    (paths.chain(rules.env.iter().flatten().map(|name| format!("variable {name}"))))
        .chain(rules.network().iter().map(|rule| format!("network {rule}")))
        .collect()
}

fn parse_list<T>(given: &Option<Vec<String>>, read: impl Fn(&str) -> Result<T>) -> Result<Option<Vec<T>>> {
    let read_all =
        |words: &Vec<String>| words.iter().map(|word| word.trim()).filter(|word| !word.is_empty()).map(&read).collect();
    given.as_ref().map(read_all).transpose()
}

pub fn describe(policy: &Policy, path: &Path, rules: &Rules) -> String {
    let worker = match &rules.worker {
        Some(workers) => format!("worker {workers}"),
        None => agents::choose(policy, None).map_or("no worker".into(), |name| format!("worker {name}")),
    };
    let setup = rules.setup().map(|setup| format!(", setup `{setup}`")).unwrap_or_default();
    let check = rules.check().map_or("no check (add one with --check)".into(), |check| format!("check `{check}`"));
    let sandbox = if rules.is_sandboxed() { "sandboxed" } else { "no sandbox" };
    let chosen = [
        rules.prompts.map(|prompts| format!("prompts {prompts}")),
        rules.history.map(|history| format!("history {history}")),
        rules.hooks.map(|hooks| format!("hooks {hooks}")),
        rules.forge.as_ref().map(|forge| format!("forge {forge}")),
        rules.pr_push.map(|pushing| format!("pr-push {pushing}")),
        rules.reviewer.as_ref().map(|reviewer| format!("reviewer {reviewer}")),
    ];
    let openings: String = sandbox_openings(rules)
        .into_iter()
        .chain(rules.tests.iter().flatten().map(|pattern| format!("tests {pattern}")))
        .chain(chosen.into_iter().flatten())
        .map(|part| format!(", {part}"))
        .collect();
    let size = rules.image().map(String::from).into_iter().chain(rules.memory.map(|memory| memory.to_string()));
    let size: String = size.map(|part| format!(", {part}")).collect();
    let computer = rules.computer().map(|runtime| match rules.secrets.as_deref().unwrap_or_default() {
        [] => format!(", a computer ({runtime}{size})"),
        names => format!(", a computer ({runtime}{size}) with the secrets {}", names.join(" ")),
    });
    let computer = computer.unwrap_or_default();
    format!(
        "{}: {worker}, mode {}, approvals by the {}{setup}, {check}, {sandbox}{openings}{computer}",
        path.display(),
        rules.mode(),
        rules.approvals()
    )
}
