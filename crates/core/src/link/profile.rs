//! What a machine tells the hub about itself.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Name,
    lenient::{self, Fallback},
};

/// What a machine tells the hub about itself. It is for display: the machine decides by its own policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MachineProfile {
    pub os: String,
    /// The version of tieline.
    pub version: String,
    pub repos: Vec<RepoProfile>,
    /// The coding agents found there.
    pub workers: Vec<Name>,
    /// What each coding agent offers, as far as the machine has seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<WorkerModels>,
    /// Who does the work there.
    #[serde(default)]
    pub supervisor: SupervisorProfile,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkerModels {
    pub worker: Name,
    /// What to pass as `model`. The usual one is first.
    pub models: Vec<String>,
    /// What to pass as `effort`. Some models have fewer.
    pub efforts: Vec<String>,
}

impl MachineProfile {
    pub fn is_ledger(&self) -> bool {
        self.supervisor.kind == SupervisorKind::Ledger
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SupervisorProfile {
    /// builtin: tieline runs the coding agents. openclaw: an OpenClaw agent does. ledger: a team works from the machine's
    /// work ledger. off: it takes no work.
    #[serde(deserialize_with = "lenient::or_fallback")]
    pub kind: SupervisorKind,
    pub label: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SupervisorKind {
    #[default]
    Builtin,
    Openclaw,
    Ledger,
    Off,
}

impl Fallback for SupervisorKind {
    const FALLBACK: Self = Self::Builtin;
}

impl SupervisorKind {
    pub fn keeps_a_log(self) -> bool {
        matches!(self, Self::Openclaw | Self::Ledger)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RepoProfile {
    /// What to pass as `repo`.
    pub name: String,
    pub path: String,
    /// plan, edit or auto. A request may ask for this one or an earlier one.
    pub mode: String,
    /// Who may approve a permission prompt: owner or app.
    pub approvals: String,
    /// Whether the owner declared a check.
    pub checked: bool,
    /// Whether each task gets a Linux desktop with a browser.
    #[serde(default)]
    pub computer: bool,
    /// The only workers that a request may name, the usual one first. If there are none, it may name any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<Name>,
    /// Some of what to pass as `base`: the branch that is checked out, and then those that changed last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub branches: Vec<String>,
}

impl RepoProfile {
    pub fn describe_check_and_computer(&self) -> String {
        let computer = if self.computer { ", a computer for each task" } else { "" };
        format!("{}{computer}", if self.checked { "has a check" } else { "no check" })
    }
}
