//! Fetches the adapters that the allowed repositories need, before a request has to wait for one.

use std::collections::BTreeSet;

use tieline_core::{Name, link::SupervisorKind};

use crate::{
    agents::{self, WorkerSpec},
    host::Host,
    npm,
    policy::Policy,
};

/// Fetches now, and again whenever the settings change. Each adapter is tried once, since a request tries again and
/// reports why it cannot have it.
pub(super) async fn fetch_in_advance(host: Host) {
    let Ok(mut settings) = host.store.watch_settings() else { return };
    let mut tried = BTreeSet::new();
    loop {
        let policy = host.policy().unwrap_or_default();
        for name in default_workers(&policy) {
            if let Ok(WorkerSpec::Npm(known)) = WorkerSpec::named(&policy, &name)
                && !npm::has_fetched(&host.system(), &known.adapter)
                && tried.insert(name)
            {
                match npm::program(&host.system(), &known.adapter, |line| tracing::info!("{line}")).await {
                    Ok(_) => tracing::info!("{} is ready for its first request", known.adapter.title),
                    Err(error) => tracing::warn!("{error:#}"),
                }
            }
        }
        settings.changed().await;
    }
}

fn default_workers(policy: &Policy) -> Vec<Name> {
    let repos = policy.repos.values().filter(|_| policy.supervisor.kind == SupervisorKind::Builtin);
    repos.filter_map(|rules| agents::choose(policy, rules.workers().first()).ok()).collect()
}
