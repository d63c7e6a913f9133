//! What the owner allows on this machine, kept in `agent.toml`. Nothing that comes over the link can change it.

mod budget;
mod confinement;
mod detect;
mod edit;
mod landing;
mod limits;
mod reviewer;
mod supervision;
mod test_files;
mod workers;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
pub use tieline_core::PermissionMode;
use tieline_core::{
    Name, Refusal, json_as_text,
    link::{MachineProfile, RepoProfile, SupervisorProfile},
    text::{quote, without_bom},
};

pub(crate) use self::confinement::parse_host;
pub use self::{
    budget::{Budget, Money},
    confinement::{ComputerRuntime, MemoryLimit, NetworkRule, Prompts, Sandboxing, Sharing},
    detect::{DetectedCommands, Project},
    edit::PolicyEditor,
    landing::{CommitHooks, FixPushing, ForgeKind, ForgeRule, History},
    limits::Limits,
    reviewer::ReviewerRule,
    supervision::Supervision,
    test_files::TestPattern,
    workers::WorkerList,
};
use crate::layout::Layout;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Where new tasks' folders go.
    pub folder: Option<PathBuf>,
    pub limits: Limits,
    pub repos: BTreeMap<PathBuf, Rules>,
    pub workers: BTreeMap<Name, CustomWorker>,
    pub supervisor: Supervision,
    /// The computers of `tieline computer up`, by name.
    pub computers: BTreeMap<Name, Sharing>,
}

/// How work is done in one repository.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    pub mode: Option<PermissionMode>,
    pub setup: Option<String>,
    pub check: Option<String>,
    pub worker: Option<WorkerList>,
    pub approvals: Option<Approvals>,
    pub check_retries: Option<u32>,
    /// Which files are tests, besides or in spite of the conventions. The last pattern that matches holds.
    pub tests: Option<Vec<TestPattern>>,
    pub timeout: Option<Timeout>,
    pub computer: Option<ComputerRuntime>,
    pub image: Option<String>,
    pub memory: Option<MemoryLimit>,
    /// The names of the stored secrets that its tasks' computers get.
    pub secrets: Option<Vec<String>>,
    pub sandbox: Option<Sandboxing>,
    /// What else a sandboxed worker or check may change.
    pub writable: Option<Vec<PathBuf>>,
    /// What else a sandboxed worker or check may read.
    pub readable: Option<Vec<PathBuf>>,
    /// The names of the other variables of tieline's that a sandboxed worker or check gets.
    pub env: Option<Vec<String>>,
    /// What else a sandboxed worker or check may reach on the network.
    pub network: Option<Vec<NetworkRule>>,
    pub prompts: Option<Prompts>,
    pub history: Option<History>,
    pub hooks: Option<CommitHooks>,
    pub forge: Option<ForgeRule>,
    pub pr_fixes: Option<u32>,
    pub pr_push: Option<FixPushing>,
    pub reviewer: Option<ReviewerRule>,
    pub review_rounds: Option<u32>,
    pub review_timeout: Option<Timeout>,
}

impl Rules {
    pub fn is_sandboxed(&self) -> bool {
        self.sandbox != Some(Sandboxing::Off)
    }

    pub fn network(&self) -> &[NetworkRule] {
        self.network.as_deref().unwrap_or_default()
    }

    /// Whether tieline itself answers a prompt for what the sandbox contains.
    pub fn allows_what_stays_inside(&self) -> bool {
        self.is_sandboxed() && self.mode() != PermissionMode::Plan && self.prompts != Some(Prompts::All)
    }

    /// Returns what runs each task's computer, if tasks get one. A task in plan mode gets none, since a computer's
    /// shell can change files.
    pub fn computer(&self) -> Option<ComputerRuntime> {
        self.computer.filter(|runtime| *runtime != ComputerRuntime::Off && self.mode() != PermissionMode::Plan)
    }

    pub fn image(&self) -> Option<&str> {
        self.image.as_deref().map(str::trim).filter(|image| !image.is_empty())
    }

    pub fn mode(&self) -> PermissionMode {
        self.mode.unwrap_or(PermissionMode::Edit)
    }

    /// Returns the rules for a task that has asked for a mode. The narrower mode holds.
    pub fn narrowed_to(&self, mode: Option<PermissionMode>) -> Self {
        Self { mode: mode.map(|asked| asked.min(self.mode())).or(self.mode), ..self.clone() }
    }

    /// Returns the workers that the repository is kept to, the usual one first. With none, any may be used.
    pub fn workers(&self) -> &[Name] {
        self.worker.as_ref().map_or(&[], WorkerList::names)
    }

    pub fn approvals(&self) -> Approvals {
        self.approvals.unwrap_or(Approvals::Owner)
    }

    pub fn setup(&self) -> Option<&str> {
        self.setup.as_deref().filter(|command| !command.trim().is_empty())
    }

    pub fn check(&self) -> Option<&str> {
        self.check.as_deref().filter(|command| !command.trim().is_empty())
    }

    /// How many times a failed check goes back to the worker before the task fails.
    pub fn check_retries(&self) -> u32 {
        self.check_retries.unwrap_or(3)
    }

    /// How many times a pull request's failures, conflicts and reviews go to the worker.
    pub fn pr_fixes(&self) -> u32 {
        self.pr_fixes.unwrap_or(3)
    }

    /// Returns the agent that gives a second opinion, and the model that it is to use.
    pub fn reviewer(&self) -> Option<(&Name, Option<&str>)> {
        if let Some(ReviewerRule::Agent { name, model }) = &self.reviewer {
            Some((name, model.as_deref()))
        } else {
            None
        }
    }

    /// How many times the reviewer's findings go back to the worker.
    pub fn review_rounds(&self) -> u32 {
        self.review_rounds.unwrap_or(2)
    }

    pub fn review_timeout(&self) -> Timeout {
        self.review_timeout.unwrap_or(Timeout::minutes(15))
    }

    /// How long the setup and the check may each run.
    pub fn timeout(&self) -> Timeout {
        self.timeout.unwrap_or(Timeout::minutes(20))
    }
}

/// Any program that speaks the Agent Client Protocol on its standard input and output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CustomWorker {
    pub command: Vec<String>,
    /// The `PATH` that the worker was added under, which its `#!` line may need. This path goes after the host's own.
    pub path: Option<String>,
    /// The agent's own id for each of our modes, where it is not one that we know.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub modes: BTreeMap<PermissionMode, String>,
}

impl CustomWorker {
    pub fn program(&self, name: &Name) -> Result<PathBuf> {
        let program = self.command.first().map_or("", String::as_str);
        which::which(program).ok().with_context(|| {
            format!(
                "the program of the worker {name}, {program}, is missing or cannot be run; install it, or change it with \
                 `tieline agent worker add {name} -- COMMAND`"
            )
        })
    }
}

/// Who may say yes to a worker's permission prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive, parse_err_ty = Refusal, parse_err_fn = not_an_approver)]
pub enum Approvals {
    Owner,
    App,
}

fn not_an_approver(text: &str) -> Refusal {
    Refusal::invalid(format!("{} cannot give approvals", quote(text))).with_advice("use owner or app")
}

/// A length of time as people write it: `90s`, `20m`, `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeout(SignedDuration);

impl Timeout {
    const fn seconds(seconds: i64) -> Self {
        Self(SignedDuration::from_secs(seconds))
    }

    const fn minutes(minutes: i64) -> Self {
        Self(SignedDuration::from_mins(minutes))
    }

    pub fn duration(self) -> Duration {
        self.0.unsigned_abs()
    }
}

impl std::fmt::Display for Timeout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::str::FromStr for Timeout {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let duration = text.trim().to_lowercase().parse::<SignedDuration>().ok().filter(SignedDuration::is_positive);
        duration.map(Self).ok_or_else(|| {
            Refusal::invalid(format!("{} is not a length of time", quote(text)))
                .with_advice("give a number above 0 and a unit, as in 90s, 20m or 2h")
        })
    }
}

json_as_text!(Approvals, Timeout);

impl Policy {
    pub fn load(layout: &Layout) -> Result<Self> {
        Self::parse(&read(&layout.policy())?, &layout.policy())
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        toml_edit::de::from_str(without_bom(text)).with_context(|| format!("fix {}", path.display()))
    }

    /// Returns the rules for a task's repository, which the owner may have stopped allowing since.
    pub fn rules(&self, repo: &Path) -> Result<&Rules, Refusal> {
        self.repos.get(repo).ok_or_else(|| {
            let repo = repo.display();
            Refusal::forbidden(format!("{repo} is no longer allowed"))
                .with_command("allow it again", "tieline agent allow DIR")
        })
    }

    /// Returns the allowed repository that a request means, by name or by path.
    ///
    /// A path counts by where it really leads, so neither `..` nor a symlink gets out. The refusal is the same whether
    /// or not a path exists, so it tells a caller nothing about the rest of the machine.
    pub fn resolve(&self, repo: Option<&str>, project: Option<&str>) -> Result<&Path, Refusal> {
        let all = || self.repos.keys().map(PathBuf::as_path);
        let named = |name: &str| -> Vec<_> {
            all()
                .filter(|path| repo_name(path).to_lowercase() == name.trim().trim_end_matches('/').to_lowercase())
                .collect()
        };
        let found = match (repo, project.map(named)) {
            (Some(repo), _) if repo.trim().starts_with(['/', '~']) => {
                self.containing(repo.trim()).into_iter().collect()
            }
            (Some(repo), _) => named(repo),
            (None, Some(by_project)) if !by_project.is_empty() => by_project,
            (None, _) => all().collect(),
        };
        let list = |paths: &[&Path]| {
            paths.iter().take(30).map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")
        };
        let forbidden = |message: String| {
            Refusal::forbidden(message).with_command("allow one on the machine", "tieline agent allow DIR")
        };
        match found[..] {
            [only] => Ok(only),
            [] if self.repos.is_empty() => Err(forbidden("no repository is allowed".into())),
            [] => Err(forbidden(format!(
                "{} is not an allowed repository (allowed: {})",
                quote(repo.unwrap_or_default()),
                list(&all().collect::<Vec<_>>())
            ))),
            _ => Err(Refusal::invalid(format!("say which repository, with `repo` (--repo): {}", list(&found)))),
        }
    }

    fn containing(&self, path: &str) -> Option<&Path> {
        let real = crate::expand_tilde(path).unwrap_or(path.into()).canonicalize().ok()?;
        // Paths sort parents first, so the last match is the innermost.
        let inside = |repo: &&PathBuf| repo.canonicalize().is_ok_and(|repo| real.starts_with(repo));
        self.repos.keys().rfind(inside).map(PathBuf::as_path)
    }

    pub fn profile(&self, workers: Vec<Name>) -> MachineProfile {
        let describe = |(path, rules): (&PathBuf, &Rules)| RepoProfile {
            name: repo_name(path),
            path: path.display().to_string(),
            mode: rules.mode().to_string(),
            approvals: rules.approvals().to_string(),
            checked: rules.check().is_some(),
            computer: rules.computer().is_some(),
            workers: rules.workers().into(),
            branches: Vec::new(),
        };
        MachineProfile {
            os: std::env::consts::OS.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            repos: self.repos.iter().filter(|_| !self.supervisor.kind.keeps_a_log()).map(describe).collect(),
            workers,
            models: Vec::new(),
            supervisor: SupervisorProfile { kind: self.supervisor.kind, label: self.supervisor.label.clone() },
        }
    }
}

pub fn repo_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// A missing file is an empty policy, which allows nothing.
fn read(path: &Path) -> Result<String> {
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        text => text.with_context(|| format!("cannot read {}, which must be UTF-8 text", path.display())),
    }
}
