//! The `tieline` command. It wires the hub and the host together, and holds no logic that a route also needs.
//!
//! Data goes to standard output and everything else to standard error. A refusal exits with 1, wrong usage with 2.

mod accounts;
mod agent;
mod apps;
mod backup;
mod client;
mod computer;
mod config;
mod demo;
mod doctor;
mod help;
mod home;
mod host;
mod join;
mod log;
mod machine_hub;
mod mailbox;
mod owner;
mod secrets;
mod sent_files;
mod start;
mod takeover;
mod task;
mod terminal;
mod tokens;
mod tunnel;
mod up;
mod watch;

use std::ffi::OsString;

use anyhow::Result;
use clap::{
    CommandFactory, FromArgMatches, Parser, Subcommand,
    builder::StyledStr,
    error::{ContextKind, ContextValue},
};
use tieline_core::{Refusal, RefusalCode};
use tokio::runtime::Builder;

use crate::home::TielineHome;

/// The line between your chat app and the coding agents on your own machines.
#[derive(Parser)]
#[command(name = program(), version)]
struct Cli {
    #[command(subcommand)]
    command: TopLevelCommand,
}

#[derive(Subcommand)]
enum TopLevelCommand {
    /// Run the hub and this machine's host together
    Up(Box<up::UpArgs>),
    /// Run the hub alone, or one of its replicas on PostgreSQL
    Serve(up::ServeArgs),
    /// Hand over work and hear back, as a chat app does
    Host(host::HostArgs),
    /// Allow a worker's permission prompt, once, or let a computer join
    Approve(owner::ApproveArgs),
    /// Refuse a worker's permission prompt, or a computer that asks to join
    Deny(owner::DecisionArgs),
    /// Merge a completed task into the branch that it started from
    Land(owner::LandArgs),
    /// Work in a task's folder yourself, in its sandbox. What you change is checked when you leave
    Shell(takeover::ShellArgs),
    /// Run the project's dev server from a task's commit, and print its address
    Preview(takeover::PreviewArgs),
    /// Set up this machine: its hub, repositories, checks and workers
    #[command(subcommand)]
    Agent(agent::AgentCommand),
    /// Keep the work log of an OpenClaw agent or a team. Each command prints JSON
    #[command(subcommand)]
    Task(tieline_host::supervisors::worklog::WorkLogCommand),
    /// Sign an agent's own computer in to a hub
    Setup(join::SetupArgs),
    /// Make, list, rotate and revoke tokens
    Token(tokens::TokenArgs),
    #[command(flatten)]
    Apps(apps::AppsCommand),
    /// Start and stop Linux desktops for an agent to drive
    #[command(subcommand)]
    Computer(computer::ComputerCommand),
    /// Store secrets that a computer's agent can use and never read
    #[command(subcommand)]
    Secret(secrets::SecretCommand),
    /// Give each member of a team an account of their own
    #[command(subcommand)]
    Account(accounts::AccountCommand),
    #[command(flatten)]
    Data(backup::DataCommand),
    /// Say what is missing, and the command that fixes it
    Doctor,
    /// Walk through the whole job in a scratch repository, with a scripted worker
    Demo(demo::DemoArgs),
    #[command(flatten)]
    Mail(mailbox::MailCommand),
    #[command(flatten)]
    Help(help::HelpCommand),

    #[command(name = tieline_host::worker_tools::COMMAND, hide = true)]
    WorkerTools,
    #[command(name = demo::WORKER_COMMAND, hide = true)]
    DemoWorker,
}

/// What runs around each program that a host starts. It has a parser of its own, since building the whole one takes a third
/// of its start.
#[derive(Parser)]
enum WrapperCommand {
    #[command(name = tieline_host::process::KEEPER_COMMAND)]
    Keep {
        orders: String,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    #[command(name = tieline_host::sandbox::bridge::COMMAND)]
    Bridge {
        orders: String,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    #[command(name = tieline_host::sandbox::inbound::COMMAND)]
    Inbound {
        socket: std::path::PathBuf,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    #[command(name = tieline_host::process::series::COMMAND)]
    RunSeries,
    #[command(name = tieline_host::process::attached::SESSION_COMMAND)]
    LeadSession {
        #[arg(last = true)]
        command: Vec<OsString>,
    },
}

impl WrapperCommand {
    fn run(self) -> Result<ExitCode> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        match self {
            Self::Keep { orders, command } => runtime.block_on(tieline_host::process::keeper::keep(&orders, &command)),
            Self::Bridge { orders, command } => runtime.block_on(tieline_host::sandbox::bridge::run(&orders, &command)),
            Self::Inbound { socket, command } => {
                runtime.block_on(tieline_host::sandbox::inbound::run(&socket, &command))
            }
            Self::RunSeries => runtime.block_on(tieline_host::process::series::serve()),
            Self::LeadSession { command } => tieline_host::process::attached::lead_session(&command),
        }
    }
}

/// The exit code of a command that has already printed its own result or failure.
type ExitCode = u8;

/// Returns the name that the program was called by. Through a link named `dotline` it stands in for that program.
fn program() -> &'static str {
    if is_called("dotline") { "dotline" } else { "tieline" }
}

fn is_called(name: &str) -> bool {
    let called = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    called.file_stem().is_some_and(|stem| stem == name)
}

/// Points a command that was typed at the wrong level, such as `tieline status`, to where it is.
fn with_hint(mut error: clap::Error) -> clap::Error {
    fn find_command_paths(command: &clap::Command, path: &str, wanted: &str) -> Vec<StyledStr> {
        let within = |child: &clap::Command| {
            let path = format!("{path} {}", child.get_name());
            let here = (child.get_name() == wanted).then(|| format!("there is `{path}`").into());
            here.into_iter().chain(find_command_paths(child, &path, wanted))
        };
        command.get_subcommands().filter(|child| !child.is_hide_set()).flat_map(within).collect()
    }
    if let Some(ContextValue::String(typed)) = error.get(ContextKind::InvalidSubcommand)
        && let found @ [_, ..] = &find_command_paths(&Cli::command(), program(), typed)[..]
    {
        error.remove(ContextKind::SuggestedSubcommand);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(found.into()));
    }
    error
}

/// Puts a failure in the form that the hub's routes give it.
fn as_refusal(error: &anyhow::Error) -> Refusal {
    let code = match error.downcast_ref::<Refusal>() {
        Some(refusal) => refusal.code,
        None if error.is::<client::NoAnswer>() || error.is::<tieline_store::Error>() => RefusalCode::Unavailable,
        None => RefusalCode::Invalid,
    };
    Refusal::new(code, format!("{error:#}"))
}

fn main() {
    if cfg!(windows) {
        // On Windows the main thread has an eighth of the stack that other systems give.
        let thread = std::thread::Builder::new().stack_size(8 << 20).spawn(start);
        thread.expect("a thread starts").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    } else {
        start();
    }
}

fn start() {
    if let Ok(wrapper) = WrapperCommand::try_parse() {
        std::process::exit(wrapper.run().inspect_err(terminal::print_error).unwrap_or(1).into());
    }
    let mut arguments = terminal::arguments();
    if is_called(task::PROGRAM) {
        arguments.insert(1, "task".into());
    }
    let wants_json = arguments.iter().take_while(|argument| *argument != "--").any(|argument| argument == "--json");
    let parsed = help::command().try_get_matches_from(arguments).and_then(|matches| Cli::from_arg_matches(&matches));
    let refuse_usage = |error: clap::Error| {
        if wants_json && error.use_stderr() {
            terminal::print_json(&Refusal::invalid(error.to_string().trim_start_matches("error: ").trim_end()));
        }
        with_hint(error).exit()
    };
    let command = parsed.unwrap_or_else(refuse_usage).command;
    let is_server = matches!(
        command,
        TopLevelCommand::Up(_)
            | TopLevelCommand::Serve(_)
            | TopLevelCommand::Agent(agent::AgentCommand::Run(_) | agent::AgentCommand::On(_))
    );
    // A hub for many accounts is left its heap for each thread.
    if matches!(command, TopLevelCommand::Up(_) | TopLevelCommand::Agent(agent::AgentCommand::Run(_))) {
        tieline_host::os::restart_with_small_heap();
    }
    let mut runtime = if is_server { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    let runtime = runtime.enable_all().build().expect("the runtime starts");
    let report_error = if is_server { log::report_fatal_error } else { terminal::print_error };
    let ended = runtime.block_on(run(command)).inspect_err(report_error);
    // A server's one line of JSON says that it is ready.
    if let Err(error) = &ended
        && wants_json
        && !is_server
    {
        terminal::print_json(&as_refusal(error));
    }
    let code = ended.unwrap_or(1);
    runtime.block_on(home::flush_stores());
    if is_server && code == 0 && log::is_json() {
        tracing::info!("stopped");
    }
    // Returning from `main` would wait for threads that are blocked on standard input or on a lock.
    std::process::exit(code.into());
}

async fn run(command: TopLevelCommand) -> Result<ExitCode> {
    log::start()?;
    match command {
        TopLevelCommand::Up(up) => up.run(&TielineHome::find()?).await?,
        TopLevelCommand::Serve(serve) => serve.run(&TielineHome::find()?).await?,
        TopLevelCommand::Host(host) => return host.run(&TielineHome::find()?).await,
        TopLevelCommand::Approve(approval) => approval.run(&TielineHome::find()?).await?,
        TopLevelCommand::Deny(decision) => decision.deny(&TielineHome::find()?).await?,
        TopLevelCommand::Land(land) => land.run(&TielineHome::find()?).await?,
        TopLevelCommand::Shell(shell) => return shell.run(&TielineHome::find()?).await,
        TopLevelCommand::Preview(preview) => preview.run(&TielineHome::find()?).await?,
        TopLevelCommand::Agent(agent) => return agent.run(&TielineHome::find()?).await,
        TopLevelCommand::Task(command) => return task::run(&TielineHome::find()?, command).await,
        TopLevelCommand::Setup(setup) => setup.run(&TielineHome::find()?).await?,
        TopLevelCommand::Token(token) => token.run(&TielineHome::find()?).await?,
        TopLevelCommand::Apps(command) => command.run(&TielineHome::find()?).await?,
        TopLevelCommand::Mail(command) => return command.run(&TielineHome::find()?).await,
        TopLevelCommand::Computer(command) => command.run(&TielineHome::find()?).await?,
        TopLevelCommand::Secret(command) => command.run(&TielineHome::find()?).await?,
        TopLevelCommand::Account(command) => command.run(&TielineHome::find()?).await?,
        TopLevelCommand::Data(command) => command.run(&TielineHome::find()?).await?,
        TopLevelCommand::Help(command) => command.run()?,
        TopLevelCommand::Doctor => return doctor::run(&TielineHome::find()?).await,
        TopLevelCommand::Demo(demo) => demo.run().await?,
        TopLevelCommand::WorkerTools => tieline_host::worker_tools::serve().await?,
        TopLevelCommand::DemoWorker => demo::worker::serve().await?,
    }
    Ok(0)
}
