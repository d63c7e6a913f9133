//! Podman and Docker, through their commands. Those work as they are installed, where Podman's API needs a service.

use std::{ffi::OsStr, path::Path, process::Stdio};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use tokio::process::Command;

use crate::{
    layout::{self, Layout},
    policy::ComputerRuntime,
    process::read_last_lines,
};

const CONTAINERFILE: &str = include_str!("../../../../Containerfile");
pub const HARDENING: [&str; 4] =
    ["--cap-drop=ALL", "--security-opt=no-new-privileges", "--pids-limit=1024", "--shm-size=1g"];

#[derive(Clone, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct ContainerEngine(pub String);

pub struct ContainerUser {
    /// As `UID:GID` inside the container.
    pub ids: String,
    pub options: Vec<String>,
}

impl ContainerEngine {
    /// Returns the engine that is named, or else the first that answers.
    pub async fn find(named: Option<&str>) -> Result<Self> {
        let names = named.map_or(vec!["podman", "docker"], |named| vec![named]);
        for engine in names.iter().map(|name| Self((*name).into())) {
            if engine.run(&["version"]).await.is_ok() {
                return Ok(engine);
            }
        }
        bail!("no container engine answers ({}); install and start one, or use a native computer", names.join(", "))
    }

    pub async fn of(runtime: ComputerRuntime) -> Result<Self> {
        Self::find((runtime != ComputerRuntime::Auto).then(|| runtime.to_string()).as_deref()).await
    }

    pub fn command(&self) -> Command {
        Command::new(&self.0)
    }

    /// Returns the command that runs a container. Podman's monitor leaves a file named `oom` in its working folder when
    /// a container runs out of memory.
    pub fn starting_in(&self, folder: &Path) -> Command {
        let mut command = self.command();
        command.current_dir(folder).arg("run");
        command
    }

    pub async fn is_podman(&self) -> Result<bool> {
        Ok(self.run(&["--version"]).await?.to_lowercase().contains("podman"))
    }

    /// Works out how a container runs as this user, so that it can write in their folders. `passwd` is a file that the
    /// container may need.
    pub async fn as_this_user(&self, passwd: &Path) -> Result<ContainerUser> {
        let (uid, gid) = crate::os::user();
        let is_podman = self.is_podman().await?;
        let (ids, mut options) = if is_podman && uid != 0 {
            ("1000:1000".into(), vec!["--userns=keep-id:uid=1000,gid=1000".into()])
        } else if !is_podman && self.run(&["info", "--format={{.SecurityOptions}}"]).await?.contains("rootless") {
            ("0:0".into(), vec!["--user=0:0".into()])
        } else {
            // D-Bus does not start for a user who has no name.
            std::fs::write(passwd, format!("agent:x:{uid}:{gid}::/home/agent:/bin/bash\n"))?;
            (
                format!("{uid}:{gid}"),
                vec![format!("--user={uid}:{gid}"), format!("--volume={}:/etc/passwd:ro,z", passwd.display())],
            )
        };
        // The image's folders are open to the agent's group.
        options.push("--group-add=1000".into());
        Ok(ContainerUser { ids, options })
    }

    /// Returns the standard output of a command that has to succeed.
    pub async fn run(&self, arguments: &[impl AsRef<OsStr>]) -> Result<String> {
        output(self.command().args(arguments)).await
    }

    pub async fn require_image(&self, image: &str) -> Result<()> {
        self.run(&["image", "inspect", "--", image]).await.ok().map(drop).with_context(|| {
            format!(
                "{} has no image {image}; pull it, or have one built with `tieline agent allow DIR --image ''`",
                self.0
            )
        })
    }

    /// Returns the image for this very `tieline-computer`, built if it is not there. `building` says where its progress
    /// goes.
    pub async fn image(
        &self,
        layout: &Layout,
        base: Option<&str>,
        building: impl AsyncFnOnce(&str) -> Result<Stdio>,
    ) -> Result<String> {
        if !cfg!(target_os = "linux") {
            return self.published_image(building).await;
        }
        let program = super::program()?;
        let metadata = program.metadata()?;
        let digest = Sha256::digest(format!("{} {:?} {base:?} {CONTAINERFILE}", metadata.len(), metadata.modified()?));
        let image = format!("tieline-computer:{}", hex::encode(&digest[..6]));
        let _lock = layout::lock(layout.run_file("image.lock")).await?;
        if self.require_image(&image).await.is_ok() {
            return Ok(image);
        }
        let context = tempfile::tempdir_in(layout.run_file(""))?;
        tokio::fs::copy(program, context.path().join("tieline-computer")).await?;
        tokio::fs::write(context.path().join("Dockerfile"), CONTAINERFILE).await?;
        let mut build = self.command();
        build
            .args(["build", "--network=host", "--tag", &image])
            .args(base.map(|base| format!("--build-arg=BASE={base}")));
        build.arg(context.path()).stdin(Stdio::null()).stdout(building(&image).await?).stderr(Stdio::piped());
        let mut child = build.kill_on_drop(true).spawn()?;
        let words = read_last_lines(child.stderr.take().expect("piped")).await;
        ensure!(
            child.wait().await?.success(),
            "the computer's image could not be built. Try `tieline computer build`, and name what it prints with --image. {} said:\n{words}",
            self.0
        );
        Ok(image)
    }

    /// Pulls the release's image. The image is built from a Linux program, so other systems take the one of their
    /// release.
    async fn published_image(&self, pulling: impl AsyncFnOnce(&str) -> Result<Stdio>) -> Result<String> {
        let image = option_env!("TIELINE_RELEASE_IMAGE")
            .context("the image is built from a Linux program; install a release, or name an image with --image")?;
        if self.require_image(image).await.is_err() {
            output(self.command().args(["pull", image]).stdout(pulling(image).await?)).await?;
        }
        Ok(image.into())
    }

    /// Returns the address at which this machine reaches a container's computer.
    pub async fn url(&self, container: &str) -> Result<String> {
        let lines = self.run(&["port", container, "8787/tcp"]).await?;
        Ok(format!("http://{}", lines.lines().next().context("it has no port")?))
    }

    /// Returns `None` if there is no such container.
    pub async fn is_running(&self, container: &str) -> Option<bool> {
        let state = self.run(&["container", "inspect", "--format={{.State.Running}}", container]).await;
        state.ok().map(|running| running == "true")
    }
}

pub async fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
