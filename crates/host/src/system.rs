//! What the lower layers need of the machine: its files and a way to start programs, and nothing of its tasks.

use std::sync::Arc;

use anyhow::Result;

use crate::{layout::Layout, policy::Policy, process::Spawner};

/// A handle that is cheap to clone.
#[derive(Clone)]
pub struct LocalSystem {
    pub(crate) layout: Arc<Layout>,
    pub(crate) spawner: Spawner,
}

impl LocalSystem {
    /// Reads the policy afresh, so that a change needs no restart.
    pub(crate) fn policy(&self) -> Result<Policy> {
        Policy::load(&self.layout)
    }
}
