//! The user's service that keeps `tieline agent run` going: systemd's, or on macOS launchd's.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use backon::{ConstantBuilder, Retryable};
use etcetera::BaseStrategy;
use sha2::{Digest, Sha256};

use crate::home::{self, TielineHome};

const IS_LAUNCHD: bool = cfg!(target_os = "macos");

pub struct UserService {
    name: String,
    file: PathBuf,
    home: TielineHome,
}

impl UserService {
    /// Each home has its own service, so a second home on the same computer replaces nothing.
    pub fn of(home: &TielineHome) -> Result<Self> {
        let folders =
            etcetera::choose_base_strategy().context("there is no home folder for a service; use --foreground")?;
        let suffix = if home.path == folders.data_dir().join("tieline") {
            String::new()
        } else {
            format!("-{:.8}", hex::encode(Sha256::digest(home.path.as_os_str().as_encoded_bytes())))
        };
        let name = format!("tieline-agent{suffix}");
        let file = if IS_LAUNCHD {
            folders.home_dir().join(format!("Library/LaunchAgents/{name}.plist"))
        } else {
            folders.config_dir().join(format!("systemd/user/{name}.service"))
        };
        Ok(Self { name, file, home: home.clone() })
    }

    pub fn is_installed(&self) -> bool {
        self.file.exists()
    }

    /// Fails, before anyone is asked to approve anything, where no service can be run.
    pub async fn check(&self) -> Result<()> {
        tieline_host::os::can_host()?;
        let probe = if IS_LAUNCHD {
            run_service_manager(&["print", &launchd_domain()]).await
        } else {
            run_service_manager(&["show-environment"]).await
        };
        probe.map(drop).context("no service can be installed here, so run `tieline agent on --foreground` instead")
    }

    /// Installs the service, or replaces it, and starts it afresh.
    pub async fn start(&self, variables: &BTreeMap<String, String>) -> Result<()> {
        let program = std::env::current_exe()?.display().to_string();
        let path = super::absolute_search_path().unwrap_or_default();
        let home = self.home.path.display().to_string();
        let command = [program.as_str(), "agent", "run"];
        let mut env: Vec<_> = variables.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        env.retain(|(name, _)| !["TIELINE_HOME", "PATH"].contains(name));
        env.extend([("TIELINE_HOME", home.as_str()), ("PATH", path.as_str())]);
        let text =
            if IS_LAUNCHD { plist(&self.name, &command, &env, &self.log()) } else { systemd_unit(&command, &env) };
        std::fs::create_dir_all(self.file.parent().expect("it is in a folder"))?;
        home::write_private(&self.file, &text)?;
        if IS_LAUNCHD {
            return load_afresh("launchctl", &self.name, &self.file.to_string_lossy()).await;
        }
        run_service_manager(&["daemon-reload"]).await?;
        run_service_manager(&["enable", &self.name]).await?;
        // A service that gave up, as after its token was revoked, is otherwise not started again for a while.
        let _ = run_service_manager(&["reset-failed", &self.name]).await;
        run_service_manager(&["restart", &self.name]).await.map(drop)
    }

    pub async fn remove(&self) -> Result<()> {
        if IS_LAUNCHD && self.state().await != "not loaded" {
            run_service_manager(&["bootout", &format!("{}/{}", launchd_domain(), self.name)]).await?;
        } else if !IS_LAUNCHD {
            run_service_manager(&["disable", "--now", &self.name]).await?;
        }
        std::fs::remove_file(&self.file).with_context(|| format!("cannot remove {}", self.file.display()))?;
        if !IS_LAUNCHD {
            run_service_manager(&["daemon-reload"]).await?;
        }
        Ok(())
    }

    /// Returns the service's state, in the service manager's own words.
    pub async fn state(&self) -> String {
        if !self.is_installed() {
            return "not installed".into();
        } else if IS_LAUNCHD {
            let about = run_service_manager(&["print", &format!("{}/{}", launchd_domain(), self.name)])
                .await
                .unwrap_or_default();
            return about.lines().find_map(|line| line.trim().strip_prefix("state = ")).unwrap_or("not loaded").into();
        }
        run_service_manager(&["show", "--property=ActiveState", "--value", &self.name])
            .await
            .unwrap_or_else(|error| format!("{error:#}"))
    }

    /// Returns the path of the service's log, or the command that prints the log.
    pub fn log(&self) -> String {
        if IS_LAUNCHD {
            self.home.path.join("agent.log").display().to_string()
        } else {
            format!("journalctl --user --unit {}", self.name)
        }
    }

    /// Warns if the service will stop at logout. systemd stops a user's services when they log out, unless it is told
    /// otherwise.
    pub async fn advice(&self) -> Option<String> {
        let user = tieline_host::os::user().0.to_string();
        let lingers = run("loginctl", &["show-user", &user, "--property=Linger", "--value"]).await.ok()?;
        (lingers == "no").then(|| "It stops when you log out. To keep it running, run `loginctl enable-linger`.".into())
    }
}

/// Unloads a launchd service and loads it again. `bootout` returns while the service is still ending, for which launchd
/// allows 20 s. Until then `bootstrap` fails, with an error that says only "Input/output error".
async fn load_afresh(launchctl: &str, name: &str, file: &str) -> Result<()> {
    let _ = run(launchctl, &["bootout", &format!("{}/{name}", launchd_domain())]).await;
    let backoff = ConstantBuilder::new().with_delay(Duration::from_millis(250)).with_max_times(120);
    (async || run(launchctl, &["bootstrap", &launchd_domain(), file]).await).retry(backoff).await.map(drop)
}

fn launchd_domain() -> String {
    format!("gui/{}", tieline_host::os::user().0)
}

async fn run_service_manager(arguments: &[&str]) -> Result<String> {
    if IS_LAUNCHD {
        run("launchctl", arguments).await
    } else {
        run("systemctl", &[&["--user"], arguments].concat()).await
    }
}

async fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let output = tokio::process::Command::new(program)
        .args(arguments)
        .output()
        .await
        .with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{program} {} failed: {}",
        arguments.join(" "),
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// Writes the unit's text. A host waits for a hub that is away, so a host that keeps exiting was turned away, and
/// systemd gives up on it.
fn systemd_unit(command: &[&str], env: &[(&str, &str)]) -> String {
    let quoted = |word: &str| {
        format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('%', "%%"))
    };
    let command: Vec<_> = command.iter().map(|word| quoted(word)).collect();
    let env: String =
        env.iter().map(|(name, value)| format!("Environment={}\n", quoted(&format!("{name}={value}")))).collect();
    format!(
        "[Unit]\nDescription=tieline host\nStartLimitIntervalSec=60\nStartLimitBurst=10\n\n\
         [Service]\nExecStart={}\n{env}Restart=on-failure\nRestartSec=3\nKillMode=mixed\nOOMPolicy=continue\n\n\
         [Install]\nWantedBy=default.target\n",
        command.join(" ")
    )
}

fn plist(label: &str, command: &[&str], env: &[(&str, &str)], log: &str) -> String {
    let body = maud::html! {
        plist version="1.0" { dict {
            key { "Label" } string { (label) }
            key { "ProgramArguments" } array { @for word in command { string { (word) } } }
            key { "EnvironmentVariables" } dict { @for (name, value) in env { key { (name) } string { (value) } } }
            key { "KeepAlive" } dict { key { "SuccessfulExit" } (maud::PreEscaped("<false/>")) }
            key { "RunAtLoad" } (maud::PreEscaped("<true/>"))
            key { "ThrottleInterval" } integer { "30" }
            key { "StandardErrorPath" } string { (log) }
        } }
    };
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n", body.into_string())
}

#[cfg(test)]
mod tests {
    use std::{io::Write, process::Command};

    #[tokio::test]
    async fn a_service_is_loaded_once_launchd_has_let_go_of_the_last() {
        let folder = tempfile::tempdir().unwrap();
        let launchctl = folder.path().join("launchctl").display().to_string();
        let script = r#"#!/bin/sh
            echo "$1" >> "$0.log"
            [ "$1" = bootout ] || [ "$(wc -l < "$0.log")" -gt 3 ] || { echo 'Bootstrap failed: 5: Input/output error' >&2; exit 5; }"#;
        // The script is written by another process, so that no thread's fork holds it open for writing.
        let write = r#"printf %s "$1" > "$0" && chmod +x "$0""#;
        assert!(Command::new("sh").args(["-c", write, &launchctl, script]).status().unwrap().success());
        super::load_afresh(&launchctl, "it", "it.plist").await.unwrap();
        assert_eq!(std::fs::read_to_string(launchctl + ".log").unwrap(), "bootout\nbootstrap\nbootstrap\nbootstrap\n");
    }

    #[test]
    fn a_property_list_reads_back_in_another_parser() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let odd = "/a <b> & \"c\"/한글";
        file.write_all(super::plist("it", &[odd, "run"], &[("PATH", odd)], "/log").as_bytes()).unwrap();
        let script = "import json, plistlib, sys; print(json.dumps(plistlib.load(open(sys.argv[1], 'rb'))))";
        let read =
            Command::new("python3").args(["-c", script]).arg(file.path()).output().expect("this test needs python3");
        let read: serde_json::Value = serde_json::from_slice(&read.stdout).unwrap();
        assert_eq!((&read["ProgramArguments"][0], &read["EnvironmentVariables"]["PATH"]), (&odd.into(), &odd.into()));
        assert_eq!((&read["KeepAlive"]["SuccessfulExit"], &read["RunAtLoad"]), (&false.into(), &true.into()));
    }
}
