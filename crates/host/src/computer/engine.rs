//! Podman, Docker and Apple's `container`, through their commands. Those work as they are installed, where Podman's API
//! needs a service. Apple's command has its own spelling for most things, and runs each container in a virtual machine.

use std::{ffi::OsStr, net::TcpListener, path::Path, process::Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::process::Command;

use crate::{
    layout::{self, Layout},
    policy::ComputerRuntime,
    process::read_last_lines,
};

const CONTAINERFILE: &str = include_str!("../../../../Containerfile");
const APPLE: &str = "container";
const HOME: &str = "/home/agent";
/// The image's own user.
const AGENT: &str = "1000:1000";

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
        let names = match named {
            Some(named) => vec![named],
            None if cfg!(target_os = "macos") => vec!["podman", "docker", APPLE],
            None => vec!["podman", "docker"],
        };
        for engine in names.iter().map(|name| Self((*name).into())) {
            if engine.run(if engine.is_apples() { &["system", "status"] } else { &["version"] }).await.is_ok() {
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

    pub fn is_apples(&self) -> bool {
        Path::new(&self.0).ends_with(APPLE)
    }

    async fn is_podman(&self) -> Result<bool> {
        Ok(self.run(&["--version"]).await?.to_lowercase().contains("podman"))
    }

    /// Returns the options that take a container's privileges away and limit what it may use.
    pub fn hardening(&self) -> &'static [&'static str] {
        if self.is_apples() {
            &["--cap-drop=ALL", "--ulimit=nproc=1024", "--shm-size=1g"]
        } else {
            &["--cap-drop=ALL", "--security-opt=no-new-privileges", "--pids-limit=1024", "--shm-size=1g"]
        }
    }

    /// Returns the option that publishes the computer on a port of loopback. Port 0 is any free port.
    pub fn publishing(&self, port: u16) -> Result<String> {
        let port = match port {
            0 if self.is_apples() => TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string(),
            0 => String::new(),
            port => port.to_string(),
        };
        Ok(format!("--publish=127.0.0.1:{port}:8787"))
    }

    /// Returns the option that shares a folder of this machine. On Linux it has to be labelled for SELinux.
    pub fn sharing(&self, folder: &Path, inside: &str) -> String {
        format!("--volume={}:{inside}{}", folder.display(), if self.is_apples() { "" } else { ":z" })
    }

    /// Returns the option that makes a file in a container empty and read-only.
    pub fn hiding(&self, inside: &str) -> String {
        if self.is_apples() { format!("--masked-path={inside}") } else { format!("--volume=/dev/null:{inside}:ro") }
    }

    /// Makes a network that reaches no other container's.
    pub async fn create_network(&self, name: &str) -> Result<()> {
        let isolation: &[_] = if self.is_podman().await? { &["--disable-dns", "--opt=isolate=true"] } else { &[] };
        self.run(&[&["network", "create"], isolation, &[name]].concat()).await.map(drop)
    }

    pub async fn has_network(&self, name: &str) -> Result<bool> {
        let only_names = if self.is_apples() { "--quiet" } else { "--format={{.Name}}" };
        Ok(self.run(&["network", "ls", only_names]).await?.lines().any(|listed| listed == name))
    }

    /// Removes a volume, if there is one.
    pub async fn remove_volume(&self, name: &str) -> Result<()> {
        if !self.is_apples() {
            self.run(&["volume", "rm", "--force", name]).await?;
        } else if self.run(&["volume", "ls", "--quiet"]).await?.lines().any(|listed| listed == name) {
            self.run(&["volume", "rm", name]).await?;
        }
        Ok(())
    }

    /// Gives the home in a volume to `user`, if another user owns it. `chown` comes to the top folder last, so a run that
    /// was cut off is repeated.
    pub async fn chown_home(&self, image: &str, volume: &str, user: &ContainerUser) -> Result<()> {
        let script =
            r#"[ "$(stat -c %u:%g /home/agent)" = "$0" ] || chown --recursive --no-dereference "$0" /home/agent"#;
        let mut run = self.command();
        run.args(["run", "--rm", "--network=none", "--entrypoint=sh"]).args(&user.options).arg("--user=0:0");
        run.arg(format!("--volume={volume}:{HOME}")).args([image, "-c", script, &user.ids]);
        output(&mut run).await.map(drop).with_context(|| format!("{} could not prepare the computer's home", self.0))
    }

    /// Works out how a container runs as this user, so that it can write in their folders. `passwd` is a file that the
    /// container may need.
    pub async fn as_this_user(&self, passwd: &Path) -> Result<ContainerUser> {
        // A Mac shares its folders with whichever user is in the container.
        if self.is_apples() {
            return Ok(ContainerUser { ids: AGENT.into(), options: Vec::new() });
        }
        let (uid, gid) = crate::os::user();
        let is_podman = self.is_podman().await?;
        let (ids, mut options) = if is_podman && uid != 0 {
            (AGENT.into(), vec!["--userns=keep-id:uid=1000,gid=1000".into()])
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
            output(self.command().args(["image", "pull", image]).stdout(pulling(image).await?)).await?;
        }
        Ok(image.into())
    }

    /// Returns the address at which this machine reaches a container's computer.
    pub async fn url(&self, container: &str) -> Result<String> {
        if self.is_apples() {
            let port = self.inspect_apples(container).await?["configuration"]["publishedPorts"][0]["hostPort"].as_u64();
            return Ok(format!("http://127.0.0.1:{}", port.context("it has no port")?));
        }
        let lines = self.run(&["port", container, "8787/tcp"]).await?;
        Ok(format!("http://{}", lines.lines().next().context("it has no port")?))
    }

    /// Returns `None` if there is no such container.
    pub async fn is_running(&self, container: &str) -> Option<bool> {
        if self.is_apples() {
            return self
                .inspect_apples(container)
                .await
                .ok()
                .map(|described| described["status"]["state"] == "running");
        }
        let state = self.run(&["container", "inspect", "--format={{.State.Running}}", container]).await;
        state.ok().map(|running| running == "true")
    }

    async fn inspect_apples(&self, container: &str) -> Result<Value> {
        let described: Vec<Value> = serde_json::from_str(&self.run(&["inspect", container]).await?)?;
        described.into_iter().next().context("there is no such container")
    }
}

pub async fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
