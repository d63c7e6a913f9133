//! A tmux server of a site's own.

use std::process::Command;

use crate::{CommandOutput, Site};

/// Its server is ended when it is dropped.
pub struct Tmux {
    // A socket's path has to be short.
    folder: tempfile::TempDir,
}

impl Tmux {
    /// From now on, `tmux` on this site means this server. It has one session, `work`.
    pub async fn start(site: &mut Site) -> Self {
        let tmux = Self { folder: tempfile::tempdir().unwrap() };
        site.env.extend([
            ("TMUX_TMPDIR", tmux.folder.path().into()),
            ("LANG", "C.UTF-8".into()),
            ("SHELL", "/bin/sh".into()),
        ]);
        Self::run(site, &["-f", "/dev/null", "new-session", "-d", "-s", "work", "-x", "200", "cat"]).await;
        tmux
    }

    pub async fn run(site: &Site, arguments: &[&str]) -> String {
        let ran = CommandOutput::of(&mut site.command_of("tmux", arguments), b"").await;
        assert_eq!(ran.code, 0, "tmux {arguments:?}: {ran:#?}");
        ran.stdout.trim_end().into()
    }

    /// Opens a window named after a task, as its worker, and returns the pane's id.
    pub async fn window(site: &Site, task: &str, command: &[&str]) -> String {
        let name = task.to_lowercase();
        let folder = site.path("");
        let open = ["new-window", "-d", "-P", "-F", "#{pane_id}", "-n", &name, "-c", folder.to_str().unwrap()];
        Self::run(site, &[&open, command].concat()).await
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ =
            Command::new("tmux").arg("kill-server").env_remove("TMUX").env("TMUX_TMPDIR", self.folder.path()).output();
    }
}
