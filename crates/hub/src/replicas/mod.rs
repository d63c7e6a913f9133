//! Being one of several replicas on a shared database. Nearly all that they share is there; [`peers`] carries the rest.

pub(crate) mod peers;
mod tls;

use std::{sync::OnceLock, time::Duration};

use tieline_core::Refusal;
use tieline_store::hub::{Replica, ReplicaId, ReplicaLease};
use tokio::{
    net::TcpListener,
    sync::watch,
    time::{sleep, timeout},
};

use crate::Hub;

const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(250);

pub(crate) struct Replicas {
    pub own: ReplicaId,
    /// Empty while this one is not among them.
    living: watch::Sender<Vec<Replica>>,
    tls: OnceLock<tls::Tls>,
}

impl Default for Replicas {
    fn default() -> Self {
        Self { own: ReplicaId::random(), living: watch::Sender::default(), tls: OnceLock::new() }
    }
}

impl Replicas {
    pub fn has_joined(&self) -> bool {
        !self.living.borrow().is_empty()
    }

    pub fn count(&self) -> usize {
        self.living.borrow().len().max(1)
    }

    /// Hears whenever a replica comes or goes.
    pub fn watch(&self) -> watch::Receiver<Vec<Replica>> {
        self.living.subscribe()
    }
}

/// A replica that has joined the others, and where it listens for them.
pub struct Peering {
    listener: TcpListener,
    replica: Replica,
    membership: ReplicaLease,
}

impl Hub {
    /// `address` is where the others reach `listener`.
    pub async fn join_replicas(&self, listener: TcpListener, address: String) -> Result<Peering, Refusal> {
        let replica = Replica { id: self.replicas.own, address };
        let mut membership = self.store.join(&replica).await?;
        self.replicas.living.send_replace(membership.beat().await?);
        Ok(Peering { listener, replica, membership })
    }

    pub(crate) async fn be_a_replica(&self, Peering { listener, replica, mut membership }: Peering) {
        let staying = async {
            self.stopping.run_until_cancelled(self.stay(&replica, &mut membership)).await;
            let _ = timeout(PATIENCE, membership.leave()).await;
        };
        tokio::join!(self.accept(vec![listener], Some(self.peer_tls().acceptor.clone()), peers::router(self)), staying);
    }

    fn peer_tls(&self) -> &tls::Tls {
        self.replicas
            .tls
            .get_or_init(|| tls::Tls::derive(&self.key("peer tls")).expect("it needs nothing of the system"))
    }

    async fn stay(&self, replica: &Replica, membership: &mut ReplicaLease) {
        let mut changes = self.store.watch_replicas();
        loop {
            let Ok(Ok(living)) = timeout(PATIENCE, membership.beat()).await else {
                tracing::warn!("lost the database, and trying again");
                self.replicas.living.send_replace(Vec::new());
                *membership = loop {
                    match timeout(PATIENCE * 3, self.store.join(replica)).await {
                        Ok(Ok(joined)) => break joined,
                        _ => sleep(RETRY).await,
                    }
                };
                tracing::info!("has the database again");
                continue;
            };
            // One that died may have committed what it never announced.
            if self.replicas.living.borrow().iter().any(|known| !living.contains(known)) {
                self.store.reread();
            }
            self.replicas.living.send_if_modified(|known| std::mem::replace(known, living.clone()) != living);
            let _ = timeout(ReplicaLease::BEAT, changes.changed()).await;
        }
    }
}
