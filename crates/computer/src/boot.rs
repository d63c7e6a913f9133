//! The parts that make a desktop, started in order and started again when one dies.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::unix::pipe,
};

use crate::{
    Computer,
    process::{ProgramRole, ProgramSpawner, ProgramSpec, SpawnedProgram},
    session::{DesktopPart, DesktopSession, START_TIMEOUT},
};

impl DesktopPart {
    /// Returns the part's program, and the Debian package that provides it.
    fn program(self) -> (&'static str, &'static str) {
        match self {
            Self::Display => ("Xvfb", "xvfb"),
            Self::Bus => ("dbus-daemon", "dbus-daemon"),
            Self::WindowManager => ("openbox", "openbox"),
            Self::Accessibility => ("at-spi-bus-launcher", "at-spi2-core"),
            Self::Keyring => ("gnome-keyring-daemon", "gnome-keyring"),
        }
    }

    fn needs(self) -> &'static [Self] {
        match self {
            Self::Display | Self::Bus => &[],
            Self::WindowManager => &[Self::Display],
            Self::Accessibility => &[Self::Display, Self::Bus],
            Self::Keyring => &[Self::Bus],
        }
    }
}

/// Keeps the desktop up, and calls `ready` the first time that every part is up. Returns only if a part cannot start at
/// all.
pub async fn supervise(computer: &Computer, spawner: &ProgramSpawner, ready: impl FnOnce()) -> Result<()> {
    let session = &computer.session;
    if session.folder.is_none() {
        let display = computer.desktop.connect().context("cannot reach the display; set DISPLAY, or use `boot`")?;
        session.set_part_up(DesktopPart::Display, true);
        ready();
        display.lost.cancelled().await;
        bail!("the display has gone");
    }
    let parts = futures::future::try_join_all(DesktopPart::ALL.map(|part| supervise_part(computer, spawner, part)));
    tokio::try_join!(parts, async { session.wait_for(&DesktopPart::ALL).await.map(|()| ready()) }).map(drop)
}

async fn supervise_part(computer: &Computer, spawner: &ProgramSpawner, part: DesktopPart) -> Result<()> {
    let session = &computer.session;
    let (name, package) = part.program();
    let search_path = format!("{}:/usr/libexec:/usr/lib", std::env::var("PATH").unwrap_or_default());
    let program = which::which_in(name, Some(search_path), "/")
        .ok()
        .with_context(|| format!("{name} is missing; install Debian's {package}"))?;
    let mut has_run = false;
    loop {
        let mut down = session.down.subscribe();
        down.wait_for(|down| part.needs().iter().all(|needed| !down.contains(needed))).await?;
        let started = Instant::now();
        let command = [vec![program.display().to_string()], arguments(computer, part)].concat();
        let mut stderr_start = Vec::new();
        let run = async {
            let SpawnedProgram { mut keeper_socket, stdout, mut stderr, gone } =
                spawner.spawn(&ProgramSpec { command, terminal: None, role: ProgramRole::Part }, |command| {
                    session.prepare(command);
                    // Each vault key has its own keyring, since a keyring that cannot be unlocked would ask for its
                    // password on the screen.
                    command.envs(
                        (part == DesktopPart::Keyring)
                            .then(|| ("XDG_DATA_HOME", computer.home.path.join(&computer.vault.sealed))),
                    );
                })?;
            if part == DesktopPart::Keyring {
                keeper_socket
                    .write_all(computer.vault.keyring_password.as_bytes())
                    .await
                    .and(keeper_socket.shutdown().await)?;
            }
            let mut stdout = BufReader::new(stdout);
            let monitor = async {
                tokio::time::timeout(START_TIMEOUT, wait_until_ready(computer, part, &mut stdout))
                    .await
                    .context("it took too long")??;
                session.set_part_up(part, true);
                has_run = true;
                let drain = async {
                    tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await.map(|_| std::future::pending::<()>())
                };
                tokio::select! {
                    _ = down.wait_for(|down| part.needs().iter().any(|needed| down.contains(needed))) => {}
                    Ok(forever) = drain => forever.await,
                }
                anyhow::Ok(())
            };
            let read_stderr = async {
                let _ = (&mut stderr).take(2000).read_to_end(&mut stderr_start).await;
                tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await
            };
            let supervise_process = async {
                let mut pid_and_code = [0; 5];
                let ended = tokio::select! {
                    ended = monitor => ended,
                    _ = keeper_socket.read_exact(&mut pid_and_code) => Ok(()),
                };
                session.set_part_up(part, false);
                drop(keeper_socket);
                let _ = gone.await;
                ended
            };
            tokio::join!(supervise_process, read_stderr).0
        };
        let problem = run.await.err().map(|error| format!(" ({error:#})")).unwrap_or_default();
        let stderr_start = String::from_utf8_lossy(&stderr_start);
        if !has_run {
            bail!("{name} did not start{problem}: {stderr_start}");
        }
        tracing::warn!("{name} stopped{problem}, and is started again");
        // The pause keeps a part that dies at once from being restarted in a tight loop.
        tokio::time::sleep(Duration::from_secs(1).saturating_sub(started.elapsed())).await;
    }
}

fn arguments(computer: &Computer, part: DesktopPart) -> Vec<String> {
    let session = &computer.session;
    let screen = computer.config.screen;
    let folder = session.folder.clone().unwrap_or_default().display().to_string();
    let argument_line = match part {
        // Xvfb picks a free display number the first time, and gets the same number after a restart, since running
        // programs know it. Key repeat is off.
        DesktopPart::Display => {
            let number = session.display.get().map(|number| format!(":{number}")).unwrap_or_default();
            format!(
                "{number} -displayfd 1 -screen 0 {screen}x24 -auth {folder}/Xauthority -nolisten tcp -noreset -r -s 0"
            )
        }
        DesktopPart::Bus => {
            format!("--session --nofork --print-address --address={}", session.bus_address().unwrap_or_default())
        }
        DesktopPart::WindowManager => format!("--sm-disable --config-file {folder}/openbox.xml"),
        DesktopPart::Accessibility => "--launch-immediately --a11y=1".into(),
        DesktopPart::Keyring => "--foreground --unlock --components=secrets".into(),
    };
    argument_line.split_whitespace().map(Into::into).collect()
}

async fn wait_until_ready(
    computer: &Computer,
    part: DesktopPart,
    stdout: &mut BufReader<pipe::Receiver>,
) -> Result<()> {
    let mut line = String::new();
    match part {
        DesktopPart::Display => {
            stdout.read_line(&mut line).await?;
            let _ = computer.session.display.set(line.trim().parse().context("it named no display")?);
        }
        DesktopPart::Bus => _ = stdout.read_line(&mut line).await?,
        DesktopPart::WindowManager => {
            let display = computer.desktop.connect()?;
            display.wait_for_window_manager().await?;
            display.open_tray()?;
        }
        DesktopPart::Accessibility => wait_for_bus_name(&computer.session, "org.a11y.Bus").await?,
        DesktopPart::Keyring => wait_for_bus_name(&computer.session, "org.freedesktop.secrets").await?,
    }
    Ok(())
}

async fn wait_for_bus_name(session: &DesktopSession, name: &str) -> Result<()> {
    let bus = session.bus().await?;
    let daemon = Some("org.freedesktop.DBus");
    let mut changes =
        zbus::MessageStream::for_match_rule("type='signal',member='NameOwnerChanged'", &bus, None).await?;
    while !bus
        .call_method(daemon, "/org/freedesktop/DBus", daemon, "NameHasOwner", &name)
        .await?
        .body()
        .deserialize::<bool>()?
    {
        changes.next().await.context("the bus has gone")??;
    }
    Ok(())
}
