//! `tieline agent supervisor`: who does the work on this machine.

use std::{
    collections::BTreeMap,
    fmt::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use jiff::Timestamp;
use serde_json::json;
use tieline_core::{SendId, link::SupervisorKind, text, worklog::SourceLanguage};
use tieline_host::{
    Host,
    policy::{Approvals, Policy, PolicyEditor, Supervision},
    supervisors::{
        self, SupervisorPrograms,
        worklog::{DATABASE_VARIABLE, WorkLog},
    },
};
use tieline_hub::tasks::GetPresence;

use crate::{ExitCode, home::TielineHome, machine_hub, terminal};

/// The variables that pick a program's data or server, and so have to be the same under a service. None holds a secret.
const SAVED_VARIABLES: [&str; 9] = [
    "HERDR_SESSION",
    "HERDR_SOCKET_PATH",
    "OPENCLAW_CONFIG_PATH",
    "OPENCLAW_HOME",
    "OPENCLAW_PROFILE",
    "OPENCLAW_STATE_DIR",
    "TMUX",
    "TMUX_TMPDIR",
    "XDG_CONFIG_HOME",
];

#[derive(Subcommand)]
pub enum SupervisorCommand {
    /// tieline runs the coding agents itself, in the repositories that you allow. This is the default
    Builtin,
    /// Each request becomes a task in the work log, and a message to an OpenClaw agent
    Openclaw {
        /// The OpenClaw agent's id
        #[arg(long, value_name = "ID")]
        agent: String,
        #[command(flatten)]
        log: LogFlags,
        #[arg(long, value_name = "PATH")]
        openclaw: Option<PathBuf>,
        /// For answers typed into Herdr's panes [default: the one on PATH, if any]
        #[arg(long, value_name = "PATH")]
        herdr: Option<PathBuf>,
        /// For answers typed into tmux's panes [default: the one on PATH, if any]
        #[arg(long, value_name = "PATH")]
        tmux: Option<PathBuf>,
        /// Who may answer a prompt in a pane, which can approve a tool call: owner, or also app [default: owner]
        #[arg(long, value_name = "WHO")]
        approvals: Option<Approvals>,
    },
    /// The user's words are only written to the work log, for a team to act on
    Ledger(LogFlags),
    /// Show the setup, how far the log has been read, what is waiting and the last error
    Status {
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
    /// Take no work
    Off,
}

#[derive(clap::Args)]
pub struct LogFlags {
    /// A name for the supervisor, which apps see
    #[arg(long)]
    label: Option<String>,
    /// The program that keeps the work log [default: host-task if it is on PATH, and otherwise `tieline task`]
    #[arg(long, value_name = "PATH")]
    host_task: Option<PathBuf>,
    /// The language of the line that says where the user's words came from: english or korean [default: english]
    #[arg(long, value_name = "FORM")]
    source_line: Option<SourceLanguage>,
}

/// Returns a program's full path. Links are not followed, since an upgrade points them elsewhere.
fn find_program(name: &str, given: Option<PathBuf>) -> Result<Option<PathBuf>> {
    let found = which::which(given.as_deref().unwrap_or(name.as_ref())).ok();
    if let Some(given) = given {
        ensure!(found.is_some(), "{} is missing or cannot be run; check --{name}", given.display());
    }
    Ok(found.map(std::path::absolute).transpose()?)
}

impl LogFlags {
    fn settings(self, kind: SupervisorKind) -> Result<Supervision> {
        let value_of = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let mut env: BTreeMap<_, _> =
            SAVED_VARIABLES.iter().filter_map(|name| Some((name.to_string(), value_of(name)?))).collect();
        env.extend(super::absolute_search_path().map(|path| ("PATH".into(), path)));
        if let Some(database) = value_of(DATABASE_VARIABLE) {
            env.insert(DATABASE_VARIABLE.into(), std::path::absolute(database)?.display().to_string());
        }
        // A link named host-task that leads to this program keeps tieline's own log.
        let is_tieline = |path: &Path| {
            path.canonicalize().ok() == std::env::current_exe().and_then(|program| program.canonicalize()).ok()
        };
        let host_task = find_program("host-task", self.host_task)?.filter(|path| !is_tieline(path));
        let label = self.label.as_deref().map(text::title);
        let source_line = self.source_line;
        Ok(Supervision {
            kind,
            label,
            source_line,
            host_task,
            env,
            since: Some(Timestamp::now()),
            ..Supervision::default()
        })
    }
}

impl SupervisorCommand {
    pub async fn run(self, home: &TielineHome) -> Result<ExitCode> {
        let host = home.host().await?;
        let settings = match self {
            Self::Status { json } => return status(home, &host, json).await,
            Self::Builtin => Supervision::default(),
            Self::Off => Supervision { kind: SupervisorKind::Off, ..Supervision::default() },
            Self::Ledger(log) => log.settings(SupervisorKind::Ledger)?,
            Self::Openclaw { agent, log, openclaw, herdr, tmux, approvals } => {
                ensure!(
                    agent.starts_with(char::is_alphanumeric),
                    "--agent is an id from `openclaw agents list`, such as lead"
                );
                let openclaw = find_program("openclaw", openclaw)?
                    .context("openclaw is not on PATH; install it, or name it with --openclaw")?;
                let herdr = find_program("herdr", herdr)?;
                let tmux = find_program("tmux", tmux)?;
                Supervision {
                    agent: Some(agent),
                    openclaw: Some(openclaw),
                    herdr,
                    tmux,
                    approvals,
                    ..log.settings(SupervisorKind::Openclaw)?
                }
            }
        };
        let open: Vec<_> = host.open_tasks().await?.iter().map(ToString::to_string).collect();
        ensure!(
            settings.kind == SupervisorKind::Builtin || open.is_empty(),
            "tieline's own workers still have {}. A machine has one supervisor, so let them finish, or cancel each with \
             `tieline host cancel`",
            open.join(", ")
        );

        let Supervision { timeout, turn_timeout, confirm_timeout, retry_after, .. } =
            Policy::load(&home.layout())?.supervisor;
        let settings = Supervision { timeout, turn_timeout, confirm_timeout, retry_after, ..settings };
        check(&host, &settings).await.context("the supervisor is unchanged")?;
        let mut editor = PolicyEditor::open(&home.layout()).await?;
        editor.remove_section("supervisor");
        editor.merge(&["supervisor"], &Supervision { env: BTreeMap::new(), ..settings.clone() })?;
        if !settings.env.is_empty() {
            editor.merge(&["supervisor", "env"], &settings.env)?;
        }
        editor.save()?;
        host.announce_settings();
        // Apps' lists of tools depend on the supervisor, and have to be right from the moment that this command
        // returns.
        machine_hub::ask_if_reachable(home, GetPresence { wait: None, has_new_settings: true }).await;
        terminal::print(&describe(&settings));
        Ok(0)
    }
}

/// Fails if a program does not answer, and warns of what will only matter later.
pub async fn check(host: &Host, settings: &Supervision) -> Result<()> {
    if settings.kind.keeps_a_log() {
        WorkLog::of(host, settings).await?.after(0).await?;
    }
    let Some(agent) = &settings.agent else { return Ok(()) };
    let programs = SupervisorPrograms::new(host, settings);
    terminal::note("Asking OpenClaw for its agents…");
    let agents = programs.openclaw_agents().await?;
    if !agents.iter().any(|listed| listed.eq_ignore_ascii_case(agent)) {
        terminal::note(&format!("Warning: OpenClaw does not list an agent {agent}. It has: {}.", agents.join(", ")));
    }
    match (&settings.herdr, &settings.tmux) {
        (Some(_), _) => drop(programs.herdr(&["--version"]).await?),
        (None, Some(_)) => {}
        (None, None) => {
            terminal::note("Neither herdr nor tmux was found, so every answer goes to the agent, and none is typed.")
        }
    }
    if settings.tmux.is_some() {
        programs.tmux(&["-V"]).await?;
    }
    Ok(())
}

fn describe(settings: &Supervision) -> String {
    let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
    let has_log = settings.kind.keeps_a_log();
    let has_agent = settings.agent.is_some();
    let lines = [
        ("kind", Some(settings.kind.to_string())),
        ("label", settings.label.clone()),
        ("agent", settings.agent.clone()),
        ("host-task", path(&settings.host_task).or(has_log.then(|| "tieline task".into()))),
        ("database", settings.env.get(DATABASE_VARIABLE).cloned()),
        ("openclaw", path(&settings.openclaw)),
        ("herdr", path(&settings.herdr)),
        ("tmux", path(&settings.tmux)),
        ("approvals", has_agent.then(|| settings.approvals.unwrap_or(Approvals::Owner).to_string())),
        ("source line", has_log.then(|| settings.source_line.unwrap_or_default().to_string())),
    ];
    lines.into_iter().filter_map(|(name, value)| Some(format!("{name}: {}", value?))).collect::<Vec<_>>().join("\n")
}

async fn status(home: &TielineHome, host: &Host, json: bool) -> Result<ExitCode> {
    let settings = Policy::load(&home.layout())?.supervisor;
    let status = supervisors::supervisor_status(host).await?;
    let problem = if settings.kind.keeps_a_log() {
        async { WorkLog::of(host, &settings).await?.after(status.cursor.unwrap_or(0)).await }
            .await
            .err()
            .map(|error| format!("{error:#}"))
    } else {
        None
    };
    if json {
        let mut all = json!({ "problem": problem });
        for part in [json!(settings), json!(status)] {
            all.as_object_mut().expect("an object").extend(part.as_object().cloned().unwrap_or_default());
        }
        terminal::print_json(&all);
        return Ok(0);
    }
    let mut out = describe(&settings);
    if settings.kind.keeps_a_log() {
        let _ = write!(
            out,
            "\nread to: {}",
            status.cursor.map_or("nothing yet; is the host running?".into(), |id| format!("event {id}"))
        );
        let ids = |sends: &[SendId]| sends.iter().map(SendId::as_str).collect::<Vec<_>>().join(", ");
        let unknown: Vec<_> =
            status.health.unknown_kinds.iter().map(|(kind, count)| format!("{kind} ({count})")).collect();
        let lines = [
            ("waiting for a task id", ids(&status.waiting)),
            ("waiting for the agent", ids(&status.messages)),
            ("being typed", ids(&status.typing)),
            ("unknown kinds, passed on as text", unknown.join(", ")),
            ("failing now", problem.unwrap_or_default()),
            (
                "last error",
                status.health.last_error.map_or("none".into(), |error| format!("{:.0} {}", error.at, error.text)),
            ),
        ];
        out.extend(
            lines.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("\n{name}: {value}")),
        );
    }
    terminal::print(&out);
    Ok(0)
}
