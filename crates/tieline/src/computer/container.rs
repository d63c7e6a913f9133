//! A computer in a container, through the `podman` or `docker` command.

use anyhow::{Context, Result, bail, ensure};
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};
use tokio::process::Command;

use super::{Computer, Runs, Started, Up};
use crate::{home, terminal};

const CONTAINERFILE: &str = include_str!("../../../../Containerfile");
const HARDENING: [&str; 5] =
    ["--cap-drop=ALL", "--security-opt=no-new-privileges", "--pids-limit=1024", "--memory=4g", "--shm-size=1g"];

async fn output(command: &mut Command) -> Result<String> {
    let output = command.output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

async fn find_engine(named: Option<&str>) -> Result<String> {
    for engine in named.map_or(vec!["podman", "docker"], |named| vec![named]) {
        if output(Command::new(engine).arg("info")).await.is_ok() {
            return Ok(engine.into());
        }
    }
    bail!("no container engine answers; install and start Podman or Docker, or use --native, which is no sandbox")
}

/// The image for this very program, built if it is not there.
async fn find_image(engine: &str, base: Option<&str>) -> Result<String> {
    ensure!(
        cfg!(target_os = "linux"),
        "the image is built from a Linux program; build it on Linux, and name it with --image"
    );
    let program = super::program()?;
    let digest = Sha256::new()
        .chain_update(std::fs::read(&program)?)
        .chain_update(CONTAINERFILE)
        .chain_update(base.unwrap_or_default());
    let image = format!("tieline-computer:{}", hex::encode(&digest.finalize()[..6]));
    if output(Command::new(engine).args(["image", "inspect", &image])).await.is_err() {
        terminal::note(&format!("Building the image {image}. The first time takes a few minutes."));
        let context = tempfile::tempdir()?;
        std::fs::copy(program, context.path().join("tieline-computer"))?;
        std::fs::write(context.path().join("Dockerfile"), CONTAINERFILE)?;
        let mut build = Command::new(engine);
        build
            .args(["build", "--network=host", "--tag", &image])
            .args(base.map(|base| format!("--build-arg=BASE={base}")));
        ensure!(
            build.arg(context.path()).stdout(std::io::stderr()).status().await?.success(),
            "the image could not be built; see above"
        );
    }
    Ok(image)
}

pub async fn start(computer: &Computer, up: &Up) -> Result<Started> {
    let engine = find_engine(up.engine.as_deref()).await?;
    let image = match &up.image {
        Some(image) => image.clone(),
        None => find_image(&engine, up.base.as_deref()).await?,
    };
    // Another home may have a computer of the same name.
    let name = format!(
        "tieline-{}-{}",
        computer.name,
        hex::encode(&Sha256::digest(computer.folder.as_os_str().as_encoded_bytes())[..4])
    );
    remove(&engine, &name).await?;

    let port = if up.port == 0 { String::new() } else { up.port.to_string() };
    let mut run = Command::new(&engine);
    run.args(["run", "--detach", "--name", &name]).args(HARDENING).arg(format!("--publish=127.0.0.1:{port}:8787"));
    run.args([format!("--volume={name}-home:/home/agent"), format!("--env=TIELINE_COMPUTER_SCREEN={}", up.screen)]);
    // By name only, so that the token is in no command line.
    run.arg("--env=TIELINE_COMPUTER_TOKEN")
        .env("TIELINE_COMPUTER_TOKEN", home::read_token(&computer.token_file())?.expose_secret());
    if let Some(workspace) = &up.workspace {
        let workspace =
            workspace.canonicalize().with_context(|| format!("there is no folder {}", workspace.display()))?;
        run.arg(format!("--volume={}:/home/agent/workspace", workspace.display()));
    }
    output(run.arg(image)).await.with_context(|| format!("{engine} could not start it (--port picks another port)"))?;
    let Ok(address) = output(Command::new(&engine).args(["port", &name, "8787/tcp"]))
        .await
        .map(|lines| lines.lines().take(1).collect::<String>())
    else {
        bail!("{} stopped at once: {}", computer.name, log(&engine, &name).await?);
    };
    Ok(Started { url: format!("http://{address}"), runs: Runs::Container { engine, name } })
}

async fn running(engine: &str, name: &str) -> Result<String> {
    output(Command::new(engine).args(["container", "inspect", "--format={{.State.Running}}", name])).await
}

pub async fn is_running(engine: &str, name: &str) -> bool {
    running(engine, name).await.is_ok_and(|running| running == "true")
}

/// Stops and removes the container, if there is one. Its volume stays.
pub async fn remove(engine: &str, name: &str) -> Result<()> {
    if running(engine, name).await.is_ok() {
        output(Command::new(engine).args(["stop", name])).await?;
        output(Command::new(engine).args(["rm", name])).await?;
    }
    Ok(())
}

pub async fn log(engine: &str, name: &str) -> Result<String> {
    let output = Command::new(engine).args(["logs", name]).output().await?;
    Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}
