//! `[supervisor]` in `agent.toml`: who does the work on this machine.

use std::{collections::BTreeMap, path::PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_core::{
    link::SupervisorKind,
    worklog::{BoardOptions, SourceLanguage},
};

use super::{Approvals, Timeout};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Supervision {
    pub kind: SupervisorKind,
    pub label: Option<String>,
    /// The OpenClaw agent.
    pub agent: Option<String>,
    /// Who may answer a prompt in a pane.
    pub approvals: Option<Approvals>,
    pub source_line: Option<SourceLanguage>,
    /// The path of `host-task`. Without it, the log is the one that `tieline task` keeps.
    pub host_task: Option<PathBuf>,
    pub openclaw: Option<PathBuf>,
    pub herdr: Option<PathBuf>,
    pub tmux: Option<PathBuf>,
    /// When the supervisor was set up. What a log already held then is not news.
    pub since: Option<Timestamp>,
    pub timeout: Option<Timeout>,
    pub turn_timeout: Option<Timeout>,
    pub confirm_timeout: Option<Timeout>,
    pub retry_after: Option<Vec<Timeout>>,
    /// Variables for the programs named above, which a service would not otherwise have.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
}

impl Supervision {
    /// How long `host-task`, `herdr` and `tmux` may take.
    pub fn timeout(&self) -> Timeout {
        self.timeout.unwrap_or(Timeout::seconds(20))
    }

    /// How long the OpenClaw agent may take over one message.
    pub fn turn_timeout(&self) -> Timeout {
        self.turn_timeout.unwrap_or(Timeout::minutes(15))
    }

    /// How long a worker may take to move on once its answer is typed.
    pub fn confirm_timeout(&self) -> Timeout {
        self.confirm_timeout.unwrap_or(Timeout::minutes(2))
    }

    /// Returns the pause after a message has failed this many times before, or `None` when the message is given up on.
    pub fn retry_after(&self, failures: usize) -> Option<Timeout> {
        const USUAL: [Timeout; 3] = [Timeout::seconds(30), Timeout::minutes(2), Timeout::minutes(10)];
        self.retry_after.as_deref().unwrap_or(&USUAL).get(failures).copied()
    }

    pub fn reading(&self) -> BoardOptions {
        BoardOptions {
            is_ledger: self.kind == SupervisorKind::Ledger,
            app_may_approve: self.approvals == Some(Approvals::App),
        }
    }
}
