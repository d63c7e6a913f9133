//! The settings, which are environment variables.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use tieline_core::ScreenSize;

/// The settings that no process may keep in its environment.
pub const SECRET_SETTINGS: [&str; 3] = ["TOKEN", "TOKEN_FILE", "KEY"];

pub struct ComputerConfig {
    pub address: String,
    pub home: PathBuf,
    /// The folder that jobs cannot open.
    pub hidden: PathBuf,
    pub screen: ScreenSize,
    /// The space around and between windows.
    pub gutter: u16,
    /// Whether a tieline host runs this computer for a task. Only that host then has the token.
    pub is_supervised: bool,
}

pub fn names_of(setting: &str) -> [String; 2] {
    ["TIELINE", "HOTLINE"].map(|prefix| format!("{prefix}_COMPUTER_{setting}"))
}

pub fn variable(setting: &str) -> Option<String> {
    let values = names_of(setting).map(|name| std::env::var(name).ok());
    values.into_iter().flatten().map(|value| value.trim().to_owned()).find(|value| !value.is_empty())
}

pub fn token() -> Result<String> {
    let token = match (variable("TOKEN"), variable("TOKEN_FILE")) {
        (Some(token), _) => token,
        (None, Some(path)) => {
            std::fs::read_to_string(&path).with_context(|| format!("cannot read the token in {path}"))?
        }
        (None, None) => String::new(),
    };
    let token = token.trim_start_matches('\u{feff}').trim();
    ensure!(
        (1..=1024).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "it does not start without a token. Set TIELINE_COMPUTER_TOKEN to one long random word, such as `openssl \
         rand -hex 24` prints"
    );
    Ok(token.into())
}

impl ComputerConfig {
    pub fn from_environment() -> Result<Self> {
        let screen = variable("SCREEN").map_or(Ok(ScreenSize::default()), |screen| screen.parse());
        let gutter = variable("GUTTER").map_or(Some(16), |gutter| gutter.parse().ok().filter(|gutter| *gutter <= 128));
        Ok(Self {
            address: variable("ADDR").unwrap_or("0.0.0.0:8787".into()),
            home: variable("HOME").unwrap_or("/home/agent".into()).into(),
            // The folder is not in /tmp, since jobs cannot make files beside the folders that lead to it.
            hidden: std::path::absolute(
                variable("PRIVATE")
                    .unwrap_or(format!("/var/tmp/tieline-computer-{}", rustix::process::geteuid().as_raw())),
            )?,
            screen: screen.map_err(|advice| anyhow!("for TIELINE_COMPUTER_SCREEN, {advice}"))?,
            is_supervised: variable("SUPERVISED").is_some(),
            gutter: gutter.context("TIELINE_COMPUTER_GUTTER is a number of pixels from 0 to 128")?,
        })
    }
}
