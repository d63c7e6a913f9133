//! The desktop's session: how programs find it, and which of its parts are up.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    process::Command,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::sync::watch;

use crate::{config::ComputerConfig, files::ConfinedHome};

pub const START_TIMEOUT: Duration = Duration::from_secs(20);
/// The variable that tells a job where [`DesktopSession::commands`] is.
pub const COMMANDS_VARIABLE: &str = "TIELINE_COMPUTER_COMMANDS";
const COOKIE_KIND: &[u8] = b"MIT-MAGIC-COOKIE-1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DesktopPart {
    Display,
    Bus,
    WindowManager,
    Accessibility,
    Keyring,
}

impl DesktopPart {
    pub const ALL: [Self; 5] = [Self::Display, Self::Bus, Self::WindowManager, Self::Accessibility, Self::Keyring];
}

/// How programs find this desktop, and which of its parts are not up.
pub struct DesktopSession {
    /// The folder for sockets and settings. It is `None` if this process does not start the desktop's parts.
    pub folder: Option<PathBuf>,
    /// The folder that has the commands for a terminal, and their socket.
    pub commands: PathBuf,
    home: PathBuf,
    cookie: [u8; 16],
    pub display: OnceLock<u32>,
    pub down: watch::Sender<BTreeSet<DesktopPart>>,
}

impl DesktopSession {
    /// Creates the folder `runtime`. Unless it `starts_desktop`, the computer uses the desktop that it was started on.
    pub fn new(
        config: &ComputerConfig,
        home: &ConfinedHome,
        runtime: PathBuf,
        starts_desktop: bool,
    ) -> Result<Arc<Self>> {
        let cookie = rand::random::<[u8; 16]>();
        let commands = runtime.join("commands");
        fs::DirBuilder::new().mode(0o700).create(&runtime)?;
        fs::create_dir(&commands)?;
        let folder = starts_desktop.then_some(runtime);
        if let Some(made) = &folder {
            // The Xauthority file has one entry, which matches any host and display.
            let authority =
                [&[0xff, 0xff, 0, 0, 0, 0, 0, COOKIE_KIND.len() as u8], COOKIE_KIND, &[0, 16], &cookie].concat();
            fs::write(made.join("Xauthority"), authority)?;
            fs::write(
                made.join("openbox.xml"),
                include_str!("openbox.xml").replace("GUTTER", &config.gutter.to_string()),
            )?;
            // A blinking caret or an animation would keep the screen from ever settling.
            for toolkit in ["gtk-3.0", "gtk-4.0"].map(|name| made.join(name)) {
                fs::create_dir(&toolkit)?;
                fs::write(
                    toolkit.join("settings.ini"),
                    "[Settings]\ngtk-cursor-blink=false\ngtk-enable-animations=false\n",
                )?;
            }
        }
        let down =
            watch::Sender::new(if folder.is_some() { DesktopPart::ALL.into() } else { [DesktopPart::Display].into() });
        Ok(Arc::new(Self { folder, commands, home: home.path.clone(), cookie, display: OnceLock::new(), down }))
    }

    pub fn down(&self) -> BTreeSet<DesktopPart> {
        self.down.borrow().clone()
    }

    /// Waits until `parts` are up, for at most [`START_TIMEOUT`].
    pub async fn wait_for(&self, parts: &[DesktopPart]) -> Result<()> {
        let mut down = self.down.subscribe();
        let up =
            tokio::time::timeout(START_TIMEOUT, down.wait_for(|down| parts.iter().all(|part| !down.contains(part))))
                .await
                .is_ok();
        up.then_some(())
            .with_context(|| format!("these parts of the desktop are down: {:?}; see the computer's log", self.down()))
    }

    /// Returns the socket of the display that the computer started, and the kind and value of its cookie.
    pub fn started_display(&self) -> Option<(String, Vec<u8>, Vec<u8>)> {
        Some((format!("/tmp/.X11-unix/X{}", self.display.get()?), COOKIE_KIND.into(), self.cookie.into()))
    }

    pub fn bus_address(&self) -> Option<String> {
        self.folder.as_ref().map(|folder| format!("unix:path={}/bus", folder.display()))
    }

    pub async fn bus(&self) -> Result<zbus::Connection> {
        Ok(match self.bus_address() {
            Some(address) => zbus::connection::Builder::address(address.as_str()).build().await?,
            None => zbus::Connection::session().await?,
        })
    }

    /// Sets a program's environment to use this desktop, and not the desktop of whoever started the computer.
    pub fn prepare(&self, command: &mut Command) {
        let is_ours = |name: &OsString| {
            ["TIELINE_", "HOTLINE_"].iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
        };
        for name in std::env::vars_os().map(|(name, _)| name).filter(is_ours) {
            command.env_remove(name);
        }
        command.current_dir(&self.home).env("HOME", &self.home);
        let Some(folder) = &self.folder else { return };
        for name in [
            "WAYLAND_DISPLAY",
            "NO_AT_BRIDGE",
            "AT_SPI_BUS_ADDRESS",
            "XDG_CONFIG_HOME",
            "XDG_DATA_HOME",
            "XDG_CACHE_HOME",
            "LC_ALL",
        ] {
            command.env_remove(name);
        }
        command
            .envs(self.display.get().map(|number| ("DISPLAY", format!(":{number}"))))
            .envs(self.bus_address().map(|address| ("DBUS_SESSION_BUS_ADDRESS", address)))
            .envs([("XAUTHORITY", folder.join("Xauthority")), ("XDG_RUNTIME_DIR", folder.clone())])
            .env("XDG_CONFIG_DIRS", format!("{}:/etc/xdg", folder.display()))
            .envs([("LANG", "C.UTF-8"), ("LIBGL_ALWAYS_SOFTWARE", "1"), ("QT_LINUX_ACCESSIBILITY_ALWAYS_ON", "1")]);
    }

    /// Lets a job with these `variables` run the commands for a terminal by name.
    pub fn add_commands(&self, variables: &mut BTreeMap<String, String>) {
        let folder = self.commands.display();
        let path = variables.get("PATH").cloned().or_else(|| std::env::var("PATH").ok());
        variables.insert("PATH".into(), format!("{}:{folder}", path.as_deref().unwrap_or("/usr/bin:/bin")));
        variables.insert(COMMANDS_VARIABLE.into(), folder.to_string());
    }

    pub fn set_part_up(&self, part: DesktopPart, is_up: bool) {
        self.down.send_modify(|down| {
            if is_up {
                down.remove(&part);
            } else {
                down.insert(part);
            }
        });
    }
}
