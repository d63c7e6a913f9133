//! Keeps the machine from going to sleep for idleness while there is work. A lid that is closed still puts it to sleep.

use std::{
    process::Stdio,
    sync::{Arc, Mutex, Weak},
};

use tokio::process::{Child, Command};

/// Each of these programs holds sleep off while the command after it runs. All that are installed are used: GNOME does
/// not heed logind's inhibitor.
const INHIBITORS: [&[&str]; 3] = [
    &["caffeinate", "-i"],
    &["systemd-inhibit", "--what=idle", "--who=tieline", "--why=A task is running"],
    &["gnome-session-inhibit", "--inhibit", "suspend", "--app-id", "tieline", "--reason", "A task is running"],
];

#[derive(Clone, Default)]
pub(crate) struct Awake(Arc<Mutex<Weak<Inhibitors>>>);

/// Each inhibitor runs `cat`, which ends with its input: when this is dropped, and also when the host is killed.
pub(crate) struct Inhibitors {
    _running: tokio::task::JoinHandle<Vec<Child>>,
}

impl Awake {
    /// The machine stays awake while any returned value is held.
    pub fn hold(&self) -> Arc<Inhibitors> {
        let mut shared = self.0.lock().expect("no panic under the lock");
        let held =
            shared.upgrade().unwrap_or_else(|| Arc::new(Inhibitors { _running: tokio::task::spawn_blocking(start) }));
        *shared = Arc::downgrade(&held);
        held
    }
}

fn start() -> Vec<Child> {
    let start = |line: &[&str]| {
        let mut command = Command::new(line[0]);
        command
            .args(&line[1..])
            .arg("cat")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .ok()
    };
    INHIBITORS.into_iter().filter_map(start).collect()
}
