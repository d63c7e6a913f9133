//! `tieline computer`: starts and stops desktops, in containers or with none.

mod container;
mod native;
mod options;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use backon::{ConstantBuilder, Retryable};
use clap::Subcommand;
use reqwest::Method;
use secrecy::ExposeSecret;
use tieline_core::Name;
use tieline_host::{
    computer::{
        engine::ContainerEngine,
        named::{NamedComputer, RunsAs, StartRecord},
    },
    policy::{Policy, PolicyEditor, Sharing},
};

pub use self::native::require_browser;
use self::options::{BuildArgs, StartArgs};
use crate::{
    client::{HttpClient, REQUEST_TIMEOUT},
    home::{self, TielineHome},
    secrets, terminal,
};

#[derive(Subcommand)]
pub enum ComputerCommand {
    /// Start a computer, building its image if need be, and print how to connect. With no options, it starts as it last did
    Up {
        #[command(flatten)]
        named: ComputerNameArgs,
        #[command(flatten)]
        options: StartArgs,
    },
    /// Stop a computer. Its home is kept
    #[command(alias = "stop")]
    Down(ComputerNameArgs),
    /// Delete a stopped computer, with its home, its snapshots and its token
    #[command(alias = "rm")]
    Remove { name: Name },
    /// List the computers
    #[command(alias = "status")]
    List,
    /// Print a running computer's viewer link, and how to connect to it
    Open {
        #[command(flatten)]
        named: ComputerNameArgs,
        /// Print only a link that can watch and never take control
        #[arg(long)]
        view_only: bool,
    },
    /// Print a computer's own log
    Logs(ComputerNameArgs),
    /// Build the image if need be, and print its name
    Build(BuildArgs),
    /// Let apps that have the scope `computer` use a computer, with its secrets, through this machine's hub
    Share {
        #[arg(default_value = "computer")]
        name: Name,
        /// Stop sharing it
        #[arg(long)]
        off: bool,
    },
}

#[derive(clap::Args)]
pub struct ComputerNameArgs {
    #[arg(default_value = "computer")]
    name: Name,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn running(home: &TielineHome) -> Result<Vec<(Name, HttpClient)>> {
    let mut running = Vec::new();
    for (computer, started) in NamedComputer::all(&home.layout()) {
        if computer.is_running(&started).await {
            running.push((computer.name.clone(), client(&computer, &started)?));
        }
    }
    Ok(running)
}

impl ComputerCommand {
    pub async fn run(self, home: &TielineHome) -> Result<()> {
        let named = |name: &Name| NamedComputer::named(&home.layout(), name);
        match self {
            Self::Up { named: ComputerNameArgs { name, json }, options } => {
                home.create()?;
                let computer = named(&name);
                let _lock = home.wait_for_lock("computers").await?;
                let started = start(home, &computer, options).await?;
                secrets::deliver(home, &computer.name, &client(&computer, &started)?).await?;
                print_connection_details(&computer, &started, json, false)?;
            }
            Self::Open { named: ComputerNameArgs { name, json }, view_only } => {
                let computer = named(&name);
                let started = computer.started()?;
                ensure!(computer.is_running(&started).await, computer.how_to_start(&started));
                if !view_only {
                    return print_connection_details(&computer, &started, json, true);
                }
                let client = client(&computer, &started)?;
                let answer: serde_json::Value =
                    client.json(client.request(Method::GET, "/view-token", REQUEST_TIMEOUT)).await?;
                let link = format!("{}/#{}", started.url, answer["token"].as_str().unwrap_or_default());
                if json { terminal::print_json(&serde_json::json!({ "viewer": link })) } else { terminal::print(&link) }
            }
            Self::Down(ComputerNameArgs { name, .. }) => {
                let computer = named(&name);
                let StartRecord { runs, options, .. } = computer.started()?;
                match runs {
                    RunsAs::Native { pid } => native::stop(&computer, pid).await?,
                    RunsAs::Container { engine, name } => container::remove(&engine, &name).await?,
                }
                terminal::print(&format!(
                    "{name} is stopped. Its home is kept, and this starts it again:\n  tieline computer up {name}{options}"
                ));
            }
            Self::Remove { name } => {
                remove(home, &named(&name)).await?;
                terminal::print(&format!("Removed {name}, with its home, its token and any sharing."));
            }
            Self::Logs(ComputerNameArgs { name, .. }) => match log(&named(&name), &named(&name).started()?).await? {
                log if log.is_empty() => terminal::note("The log is empty: it holds only what went wrong."),
                log => terminal::print(&log),
            },
            Self::Build(BuildArgs { engine, base }) => {
                home.create()?;
                terminal::print(
                    &container::image(home, &ContainerEngine::find(engine.as_deref()).await?, base.as_deref()).await?,
                );
            }
            Self::Share { name, off } => {
                let mut editor = PolicyEditor::open(&home.layout()).await?;
                if off {
                    ensure!(
                        editor.remove("computers", name.as_str()),
                        "{name} is not shared; see `tieline computer list`"
                    );
                } else {
                    named(&name).started()?;
                    editor.merge(&["computers", name.as_str()], &Sharing { shared: true })?;
                }
                editor.save()?;
                terminal::print(&if off {
                    format!("{name} is no longer shared.")
                } else {
                    format!(
                        "{name} is shared with apps that have the scope computer; see `tieline apps computer --help`."
                    )
                });
            }
            Self::List => {
                let sharing = Policy::load(&home.layout())?.computers;
                let all = NamedComputer::all(&home.layout());
                if all.is_empty() {
                    terminal::note("There are no computers; `tieline computer up` starts one.");
                }
                for (computer, started) in all {
                    let state = if computer.is_running(&started).await { "running" } else { "stopped" };
                    let how = if let RunsAs::Container { engine, .. } = &started.runs { &engine.0 } else { "native" };
                    let shared =
                        if sharing.get(&computer.name).is_some_and(|rule| rule.shared) { "\tshared" } else { "" };
                    terminal::print(&format!("{}\t{state}\t{how}\t{}{shared}", computer.name, started.url));
                }
            }
        }
        Ok(())
    }
}

fn client(computer: &NamedComputer, started: &StartRecord) -> Result<HttpClient> {
    HttpClient::new(started.url.clone(), home::read_token(&computer.token_file())?)
}

async fn log(computer: &NamedComputer, started: &StartRecord) -> Result<String> {
    match &started.runs {
        RunsAs::Native { .. } => native::log(computer),
        RunsAs::Container { engine, name } => container::log(engine, name).await,
    }
}

async fn start(home: &TielineHome, computer: &NamedComputer, options: StartArgs) -> Result<StartRecord> {
    if let Ok(started) = computer.started()
        && computer.is_running(&started).await
    {
        terminal::note(&format!(
            "{} is already running. To change how, first run `tieline computer down {0}`.",
            computer.name
        ));
        return Ok(started);
    }
    let options = &options.for_restart_of(computer)?;
    // The port is tried before an image is built, which takes minutes.
    drop(crate::start::bind("127.0.0.1", options.port()).await?);
    let port = if options.port() == 0 { earlier_port_if_free(computer).await } else { options.port() };
    std::fs::create_dir_all(&computer.folder)?;
    if !computer.token_file().exists() {
        home::write_token(&computer.token_file(), &tieline_hub::auth::new_token())?;
    }
    let started = if options.native {
        native::start(computer, options, port).await?
    } else {
        container::start(home, computer, options, port).await?
    };
    home::write_private(&computer.record(), &serde_json::to_string(&started)?)?;

    // An engine does not say when a container is ready, so the health route is polled.
    let client = HttpClient::anonymous(started.url.clone())?;
    let check_health = async || match client.send(client.request(Method::GET, "/health", Duration::from_secs(2))).await
    {
        Err(_) if !computer.is_running(&started).await => Ok(false),
        answer => answer.map(|_| true),
    };
    if !matches!(
        check_health.retry(ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(300)).await,
        Ok(true)
    ) {
        bail!("{} did not come up. Its log:\n{}", computer.name, log(computer, &started).await?);
    }
    Ok(started)
}

/// Returns the port that the computer last had, which its clients and links still name, or 0 for any free port.
async fn earlier_port_if_free(computer: &NamedComputer) -> u16 {
    let earlier = computer.started().ok().and_then(|started| url::Url::parse(&started.url).ok()?.port());
    let Some(port) = earlier else { return 0 };
    if crate::start::bind("127.0.0.1", port).await.is_ok() {
        return port;
    }
    terminal::note(&format!(
        "Port {port}, which {} had, is taken, so it gets another. Its clients and links need the new address.",
        computer.name
    ));
    0
}

async fn remove(home: &TielineHome, computer: &NamedComputer) -> Result<()> {
    let started = computer.started()?;
    let _lock = home.wait_for_lock("computers").await?;
    ensure!(
        !computer.is_running(&started).await,
        "{0} is running; first run `tieline computer down {0}`",
        computer.name
    );
    if let RunsAs::Container { engine, name } = &started.runs {
        container::remove_home(engine, name).await.with_context(|| {
            let engine = &engine.0;
            let folder = computer.folder.display();
            format!("{engine} could not remove its home. Start {engine} or, if it is gone for good, delete {folder}")
        })?;
    }
    // The next computer with this name must not start out shared.
    let mut editor = PolicyEditor::open(&home.layout()).await?;
    if editor.remove("computers", computer.name.as_str()) {
        editor.save()?;
    }
    computer.remove_files().await
}

/// The viewer's link has the token in it, so it is printed only when it is asked for.
fn print_connection_details(
    computer: &NamedComputer,
    StartRecord { url, runs, .. }: &StartRecord,
    json: bool,
    with_link: bool,
) -> Result<()> {
    let link = format!("{url}/#{}", home::read_token(&computer.token_file())?.expose_secret());
    if let RunsAs::Native { .. } = runs {
        terminal::note(
            "This is no sandbox: with --native, the agent's commands run as you, with all of your files in reach, stored secrets too.",
        );
    }
    if json {
        let mut about =
            serde_json::json!({ "url": url, "mcp": format!("{url}/mcp"), "token_file": computer.token_file() });
        if with_link {
            about["viewer"] = link.into();
        }
        terminal::print_json(&about);
        return Ok(());
    }
    let name = &computer.name;
    let file = terminal::quoted(&computer.token_file());
    let variable =
        format!("TIELINE_{}_BEARER", name.as_str().to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
    let viewer = if with_link {
        format!("Watch it at this link, which gives whoever has it all control:\n\n  {link}")
    } else {
        format!("To watch it, get the viewer's link with `tieline computer open {name}`.")
    };
    terminal::print(&format!(
        "{name} is up at {url}/mcp\n\n{viewer}\n\nTo connect Claude Code, put the first line in your shell's profile, and run the second once:\n\n  \
             export {variable}=\"$(cat {file})\"\n  \
             claude mcp add --scope user --transport http {name} {url}/mcp --header 'Authorization: Bearer ${{{variable}}}'"
    ));
    Ok(())
}
