//! Maps our three modes onto whatever an agent calls its own.
//!
//! Agents start in modes of their own choosing, and Claude Code's runs `rm` without asking. So the mode is set before
//! the first prompt and again after each turn, and an agent whose mode cannot be set does not run.

use agent_client_protocol::v1::schema::{SessionConfigOption, SessionConfigOptionCategory, SessionModeState};
use anyhow::{Result, bail};

use tieline_core::Name;

use super::models::select_values;
use crate::policy::PermissionMode;

/// Returns the ids that agents use for each mode, best first.
fn candidates(mode: PermissionMode) -> &'static [&'static str] {
    match mode {
        PermissionMode::Plan => &["plan", "read-only", "architect"],
        PermissionMode::Edit => {
            &["acceptEdits", "workspace-write", "autoEdit", "auto-edit", "edit", "build", "default"]
        }
        // An agent with no mode like this runs in the narrower one.
        PermissionMode::Auto => {
            &["auto", "agent", "yolo", "acceptEdits", "workspace-write", "autoEdit", "edit", "build", "default"]
        }
    }
}

/// The modes that a session offers.
pub(super) struct OfferedModes {
    pub ids: Vec<String>,
    /// The config option that holds the mode, for an agent that has no `session/set_mode`.
    pub option: Option<String>,
}

impl OfferedModes {
    pub fn new(modes: Option<SessionModeState>, options: Option<Vec<SessionConfigOption>>) -> Self {
        if let Some(modes) = modes {
            return Self { ids: modes.available_modes.iter().map(|mode| mode.id.to_string()).collect(), option: None };
        }
        let option =
            options.into_iter().flatten().find(|option| option.category == Some(SessionConfigOptionCategory::Mode));
        let ids = select_values(&serde_json::json!(option)).into_iter().map(|(id, _)| id).collect();
        Self { ids, option: option.map(|option| option.id.to_string()) }
    }

    /// Returns the agent's id for `mode`, or `None` for an agent that has no modes at all.
    pub fn pick(&self, worker: &Name, mode: PermissionMode, named: Option<&String>) -> Result<Option<String>> {
        let offered = |wanted: &&str| self.ids.iter().find(|id| id.eq_ignore_ascii_case(wanted));
        match named.or_else(|| candidates(mode).iter().find_map(offered)) {
            Some(id) => Ok(Some(id.clone())),
            None if self.ids.is_empty() && mode != PermissionMode::Plan => Ok(None),
            None if self.ids.is_empty() => {
                bail!("the worker {worker} has no modes, so it cannot be held to plan; use another")
            }
            None => bail!(
                "none of the modes of the worker {worker} ({}) is known to mean {mode}. Say which does, with \
                 `tieline agent worker add {worker} --mode-id {mode}=ID -- COMMAND`",
                self.ids.join(", ")
            ),
        }
    }
}
