//! `tieline-computer`: a Linux desktop that an agent drives over MCP. It is PID 1 of its image, and also runs outside
//! one.

mod boot;
mod browser;
mod config;
mod desktop;
mod files;
mod jobs;
mod lease;
mod process;
mod secrets;
mod server;
mod session;
mod snapshots;
mod terminal;
mod tools;
mod viewer;
mod workspace;

use std::{
    io::{self, Write},
    os::unix::process::CommandExt,
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    browser::Browser,
    config::ComputerConfig,
    desktop::Desktop,
    files::ConfinedHome,
    jobs::Jobs,
    lease::DesktopLease,
    process::ProgramSpawner,
    secrets::{Secrets, passkeys::PasskeyAuthenticator, vault::Vault},
    session::DesktopSession,
};

const USAGE: &str = "\
Usage: tieline-computer [boot | tied | serve | prepare | packages | open]

  boot    Start the display and all else that a desktop needs, and serve it. The default
  tied    The same, until standard input closes. Its first two lines are the token and the key
  serve   Serve the display that DISPLAY names

In a terminal of the computer:

  prepare [--workspace DIR] [--packages NAME... | --flake FLAKE]   Get a workspace's packages
  packages                                                         List common names in Nixpkgs
  open [DIR]                                                       Open a new terminal there

It is set up by TIELINE_COMPUTER_TOKEN or _TOKEN_FILE, and _KEY, _ADDR, _HOME, _PRIVATE, _SCREEN, _GUTTER and _NIXPKGS.
HOTLINE_COMPUTER_* work too.";

/// Everything that a tool or a route can reach.
pub struct Computer {
    config: ComputerConfig,
    session: Arc<DesktopSession>,
    desktop: Desktop,
    home: Arc<ConfinedHome>,
    jobs: Jobs,
    lease: DesktopLease,
    handover: viewer::handover::Handover,
    secrets: Arc<Secrets>,
    authenticator: PasskeyAuthenticator,
    vault: Vault,
    browser: Browser,
    tokens: server::ComputerTokens,
    activity: viewer::activity::Activity,
    tickets: viewer::DownloadTickets,
    workspaces: workspace::Workspaces,
    snapshots: snapshots::Snapshots,
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("the runtime starts");
    let result = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => exec_without_secrets("boot"),
        [mode @ ("boot" | "serve")] => exec_without_secrets(mode),
        [mode @ ("boot" | "serve"), "--token-on-stdin"] => runtime.block_on(run(mode)),
        ["tied"] => runtime.block_on(run("tied")),
        [process::KEEPER_SUBCOMMAND, spec, hidden] => runtime.block_on(process::run_keeper(spec, hidden.as_ref())),
        [files::SUBCOMMAND, job_json] => runtime.block_on(files::run_subcommand(job_json)),
        [workspace::nix::SUBCOMMAND, home, job_json] => workspace::nix::run_subcommand(home, job_json),
        [snapshots::copy::SUBCOMMAND, home, job_json] => snapshots::copy::run_subcommand(home, job_json),
        ["prepare" | "packages" | "open", ..] => terminal::run_subcommand(),
        ["--version"] => writeln!(io::stdout(), "tieline-computer {}", env!("CARGO_PKG_VERSION")).map_err(Into::into),
        ["--help" | "-h"] => writeln!(io::stdout(), "{USAGE}").map_err(Into::into),
        _ => {
            eprintln!("{USAGE}");
            std::process::exit(2);
        }
    };
    if let Err(error) = &result {
        eprintln!("tieline-computer: {error:#}");
    }
    std::process::exit(result.is_err().into());
}

/// Runs this program again with the token and the key in a pipe, so that no process has them in its environment.
fn exec_without_secrets(mode: &str) -> Result<()> {
    let (reader, mut writer) = io::pipe()?;
    let token = config::token()?;
    write!(writer, "{token}\n{:.4096}", config::variable("KEY").as_ref().unwrap_or(&token))?;
    drop(writer);
    let mut command = Command::new(std::env::current_exe()?);
    for name in config::SECRET_SETTINGS.into_iter().flat_map(config::names_of) {
        command.env_remove(name);
    }
    bail!(command.args([mode, "--token-on-stdin"]).stdin(reader).exec())
}

async fn run(mode: &str) -> Result<()> {
    // Jobs run as the same user, who could otherwise read this process's memory.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let boot = mode != "serve";
    let is_tied = mode == "tied";
    let given = if is_tied {
        io::stdin().lines().take(2).collect::<io::Result<Vec<_>>>()?.join("\n")
    } else {
        io::read_to_string(io::stdin())?
    };
    let (token, key) = given.split_once('\n').filter(|(token, _)| !token.is_empty()).context("no token was given")?;
    tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(tracing::Level::WARN).with_target(false).init();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let config = ComputerConfig::from_environment()?;
    let listener = tokio::net::TcpListener::bind(&config.address).await;
    let listener = listener
        .with_context(|| format!("cannot listen on {}; set TIELINE_COMPUTER_ADDR to a free address", config.address))?;
    let home = Arc::new(ConfinedHome::open(&config.home)?);
    let secrets = Arc::<Secrets>::default();
    snapshots::recover(&home);
    home.remove_unfinished();
    let vault = Vault::open(home.clone(), &config.hidden, key)?;
    let spawner = ProgramSpawner::start(config.hidden.canonicalize()?)?;
    let session = DesktopSession::new(&config, &home, vault.runtime(), boot)?;
    let jobs = Jobs::open(home.clone(), spawner.clone(), session.clone(), secrets.clone())?;
    let desktop = Desktop::new(session.clone());
    let computer = Arc::new(Computer {
        config,
        session: session.clone(),
        desktop,
        home,
        jobs,
        lease: DesktopLease::default(),
        handover: Default::default(),
        secrets,
        authenticator: PasskeyAuthenticator::default(),
        vault,
        browser: Browser::default(),
        tokens: server::ComputerTokens::new(token),
        activity: Default::default(),
        tickets: Default::default(),
        workspaces: Default::default(),
        snapshots: Default::default(),
    });
    snapshots::sweep(&computer);
    workspace::resume(&computer);

    let url = format!("http://{}", listener.local_addr()?);
    let ready = || println!("{}", serde_json::json!({ "url": url, "mcp": format!("{url}/mcp") }));
    let stop = async {
        let stdin_closed = async { tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await };
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {}, _ = stdin_closed, if is_tied => {} }
        // The browser is stopped first, while it still has its display.
        computer.browser.stop().await;
    };
    let ended = tokio::select! {
        ended = boot::supervise(&computer, &spawner, ready) => ended,
        ended = server::serve(computer.clone(), listener) => ended,
        ended = terminal::serve(computer.clone()) => ended,
        () = viewer::activity::record(&computer) => Ok(()),
        () = viewer::handover::keep_request(&computer) => Ok(()),
        () = stop => Ok(()),
    };
    computer.browser.stop().await;
    computer.workspaces.forget();
    computer.jobs.interrupt_all();
    spawner.wait_until_all_gone().await;
    computer.vault.clean_up();
    ended
}
