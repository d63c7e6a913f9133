//! What a machine's supervisor means for how that machine is shown and offered.

use tieline_core::link::{MachineProfile, SupervisorKind, SupervisorProfile};

/// Where on a machine a new task can be sent.
pub(crate) enum RequestTarget {
    /// The machine takes no work.
    None,
    EachRepository,
    /// The machine hands all work to one taker, which has this name.
    Named(String),
}

pub(crate) fn request_target(profile: &MachineProfile) -> RequestTarget {
    match outside_supervisor(profile).map(|supervisor| supervisor.kind) {
        None => RequestTarget::EachRepository,
        Some(SupervisorKind::Off) => RequestTarget::None,
        Some(kind) => RequestTarget::Named(kind.to_string()),
    }
}

/// Returns what a machine is shown with in place of its coding agents, if tieline does not run those itself.
pub(crate) fn outside_supervisor(profile: &MachineProfile) -> Option<&SupervisorProfile> {
    Some(&profile.supervisor).filter(|supervisor| supervisor.kind != SupervisorKind::Builtin)
}

/// Whether a machine takes work without an allowed repository or a coding agent.
pub(crate) fn needs_no_setup(profile: &MachineProfile) -> bool {
    profile.supervisor.kind.keeps_a_log()
}
