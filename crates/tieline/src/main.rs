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
mod mailbox;
mod own_hub;
mod owner;
mod secrets;
mod start;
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

use crate::home::Home;

/// The line between your chat app and the coding agents on your own machines.
#[derive(Parser)]
#[command(name = program(), version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the hub and this machine's host together
    Up(Box<up::Up>),
    /// Run the hub alone, or one of its replicas on PostgreSQL
    Serve(up::ServeAlone),
    /// Hand over work and hear back, as a chat app does
    Host(host::HostArgs),
    /// Allow a worker's permission prompt, once, or let a computer join
    Approve(owner::Approval),
    /// Refuse a worker's permission prompt, or a computer that asks to join
    Deny(owner::Decision),
    /// Merge a completed task into the branch that it started from
    Land(owner::Land),
    /// Set up this machine: its hub, repositories, checks and workers
    #[command(subcommand)]
    Agent(agent::AgentCommand),
    /// Keep the work log of an OpenClaw agent or a team. Each command prints JSON
    #[command(subcommand)]
    Task(tieline_host::supervisors::worklog::WorkLogCommand),
    /// Sign an agent's own computer in to a hub
    Setup(join::Setup),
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
    Demo(demo::Demo),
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
enum Wrapper {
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
}

impl Wrapper {
    fn run(self) -> Result<Exit> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        match self {
            Self::Keep { orders, command } => runtime.block_on(tieline_host::process::keeper::keep(&orders, &command)),
            Self::Bridge { orders, command } => runtime.block_on(tieline_host::sandbox::bridge::run(&orders, &command)),
        }
    }
}

/// The exit code of a command that has said all there is to say.
type Exit = u8;

/// The name that this was called by. Through a link named `dotline` it stands in for that program.
fn program() -> &'static str {
    if is_called("dotline") { "dotline" } else { "tieline" }
}

fn is_called(name: &str) -> bool {
    let called = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    called.file_stem().is_some_and(|stem| stem == name)
}

/// Points a command that was typed at the wrong level, such as `tieline status`, to where it is.
fn with_hint(mut error: clap::Error) -> clap::Error {
    fn places(command: &clap::Command, path: &str, wanted: &str) -> Vec<StyledStr> {
        let within = |child: &clap::Command| {
            let path = format!("{path} {}", child.get_name());
            let here = (child.get_name() == wanted).then(|| format!("there is `{path}`").into());
            here.into_iter().chain(places(child, &path, wanted))
        };
        command.get_subcommands().filter(|child| !child.is_hide_set()).flat_map(within).collect()
    }
    if let Some(ContextValue::String(typed)) = error.get(ContextKind::InvalidSubcommand)
        && let found @ [_, ..] = &places(&Cli::command(), program(), typed)[..]
    {
        error.remove(ContextKind::SuggestedSubcommand);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(found.into()));
    }
    error
}

/// A failure in the form that the hub's routes give it.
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
        // Its main thread has an eighth of the stack that others give.
        let thread = std::thread::Builder::new().stack_size(8 << 20).spawn(start);
        thread.expect("a thread starts").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    } else {
        start();
    }
}

fn start() {
    if let Ok(wrapper) = Wrapper::try_parse() {
        std::process::exit(wrapper.run().inspect_err(terminal::complain).unwrap_or(1).into());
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
        Command::Up(_) | Command::Serve(_) | Command::Agent(agent::AgentCommand::Run(_) | agent::AgentCommand::On(_))
    );
    let mut runtime = if is_server { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    let runtime = runtime.enable_all().build().expect("the runtime starts");
    let complain = if is_server { log::last_words } else { terminal::complain };
    let ended = runtime.block_on(run(command)).inspect_err(complain);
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
    // Not a return, which would wait for threads that are blocked on standard input or on a lock.
    std::process::exit(code.into());
}

async fn run(command: Command) -> Result<Exit> {
    log::start()?;
    match command {
        Command::Up(up) => up.run(&Home::find()?).await?,
        Command::Serve(serve) => serve.run(&Home::find()?).await?,
        Command::Host(host) => return host.run(&Home::find()?).await,
        Command::Approve(approval) => approval.run(&Home::find()?).await?,
        Command::Deny(decision) => decision.deny(&Home::find()?).await?,
        Command::Land(land) => land.run(&Home::find()?).await?,
        Command::Agent(agent) => return agent.run(&Home::find()?).await,
        Command::Task(command) => return task::run(&Home::find()?, command).await,
        Command::Setup(setup) => setup.run(&Home::find()?).await?,
        Command::Token(token) => token.run(&Home::find()?).await?,
        Command::Apps(command) => command.run(&Home::find()?).await?,
        Command::Mail(command) => return command.run(&Home::find()?).await,
        Command::Computer(command) => command.run(&Home::find()?).await?,
        Command::Secret(command) => command.run(&Home::find()?).await?,
        Command::Account(command) => command.run(&Home::find()?).await?,
        Command::Data(command) => command.run(&Home::find()?).await?,
        Command::Help(command) => command.run()?,
        Command::Doctor => return doctor::run(&Home::find()?).await,
        Command::Demo(demo) => demo.run().await?,
        Command::WorkerTools => tieline_host::worker_tools::serve().await?,
        Command::DemoWorker => demo::worker::serve().await?,
    }
    Ok(0)
}
