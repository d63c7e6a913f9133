//! A named computer in a container.

use anyhow::{Context, Result, bail};
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};
use tieline_host::computer::{
    engine::{ContainerEngine, output},
    named::{NamedComputer, RunsAs, StartRecord},
};

use super::StartArgs;
use crate::{
    home::{self, TielineHome},
    terminal,
};

pub async fn image(home: &TielineHome, engine: &ContainerEngine, base: Option<&str>) -> Result<String> {
    let on_build = async |image: &str| {
        terminal::note(&format!("Preparing the image {image}. The first time takes a few minutes."));
        Ok(std::io::stderr().into())
    };
    engine.image(&home.layout(), base, on_build).await
}

pub async fn start(
    home: &TielineHome,
    computer: &NamedComputer,
    options: &StartArgs,
    port: u16,
) -> Result<StartRecord> {
    let engine = ContainerEngine::find(options.build.engine.as_deref()).await?;
    let image = match &options.image {
        Some(image) => image.clone(),
        None => image(home, &engine, options.build.base.as_deref()).await?,
    };
    // Another home may have a computer of the same name.
    let name = format!(
        "tieline-{}-{}",
        computer.name,
        hex::encode(&Sha256::digest(computer.folder.as_os_str().as_encoded_bytes())[..4])
    );
    remove(&engine, &name).await?;

    let mut run = engine.starting_in(&computer.folder);
    run.args(["--detach", "--name", &name])
        .args(engine.hardening())
        .arg(format!("--memory={}", options.memory.unwrap_or_default()));
    // When root starts a computer, it keeps the image's own unprivileged user.
    if tieline_host::os::user().0 != 0 || engine.is_apples() {
        let user = engine.as_this_user(&computer.folder.join("passwd")).await?;
        engine.chown_home(&image, &volume(&name), &user).await?;
        run.args(user.options);
    }
    run.arg(engine.publishing(port)?);
    run.args([
        format!("--volume={}:/home/agent", volume(&name)),
        format!("--env=TIELINE_COMPUTER_SCREEN={}", options.screen.unwrap_or_default()),
    ]);
    run.args(jiff::tz::TimeZone::system().iana_name().map(|zone| format!("--env=TZ={zone}")));
    // The variable is passed by name only, so that the token is in no command line.
    run.arg("--env=TIELINE_COMPUTER_TOKEN")
        .env("TIELINE_COMPUTER_TOKEN", home::read_token(&computer.token_file())?.expose_secret());
    if let Some(workspace) = &options.workspace {
        let workspace =
            workspace.canonicalize().with_context(|| format!("there is no folder {}", workspace.display()))?;
        run.arg(engine.sharing(&workspace, "/home/agent/workspace"));
    }
    output(run.arg(image)).await.with_context(|| format!("{} could not start it", engine.0))?;
    let Ok(url) = engine.url(&name).await else {
        bail!("{} stopped at once: {}", computer.name, log(&engine, &name).await?);
    };
    Ok(StartRecord { url, runs: RunsAs::Container { engine, name }, options: options.to_command_line() })
}

fn volume(container: &str) -> String {
    format!("{container}-home")
}

pub async fn remove_home(engine: &ContainerEngine, name: &str) -> Result<()> {
    remove(engine, name).await?;
    engine.remove_volume(&volume(name)).await
}

/// Stops and removes the container, if there is one. Its volume stays.
pub async fn remove(engine: &ContainerEngine, name: &str) -> Result<()> {
    if engine.is_running(name).await.is_some() {
        engine.run(&["stop", name]).await?;
        engine.run(&["rm", name]).await?;
    }
    Ok(())
}

pub async fn log(engine: &ContainerEngine, name: &str) -> Result<String> {
    let output = engine.command().args(["logs", name]).output().await?;
    Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}
