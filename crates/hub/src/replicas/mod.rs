//! Makes the hub one of several replicas on a shared database. Nearly all that replicas share is in that database, and
//! [`peers`] carries the rest.

mod peers;
mod tls;

use std::{sync::OnceLock, time::Duration};

use tieline_core::Refusal;
use tieline_store::{
    HubStore,
    hub::{Replica, ReplicaId, ReplicaLease},
};
use tokio::{
    net::TcpListener,
    sync::watch,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::secrets::HubSecret;

const DATABASE_TIMEOUT: Duration = Duration::from_secs(5);
const REJOIN_DELAY: Duration = Duration::from_millis(250);

/// A replica that has joined the others, and where it listens for them.
pub struct Peering {
    pub(crate) listener: TcpListener,
    pub(crate) membership: ReplicaMembership,
}

pub(crate) struct ReplicaMembership {
    replica: Replica,
    lease: ReplicaLease,
}

pub(crate) struct Replicas {
    pub own_id: ReplicaId,
    store: HubStore,
    secret: HubSecret,
    stopping: CancellationToken,
    /// The replicas that are alive. The list is empty while this replica is not among them.
    living: watch::Sender<Vec<Replica>>,
    tls: OnceLock<tls::PeerTls>,
}

impl Replicas {
    pub fn new(store: HubStore, secret: HubSecret, stopping: CancellationToken) -> Self {
        Self {
            own_id: ReplicaId::random(),
            store,
            secret,
            stopping,
            living: watch::Sender::default(),
            tls: OnceLock::new(),
        }
    }

    pub fn has_joined(&self) -> bool {
        !self.living.borrow().is_empty()
    }

    pub fn count(&self) -> usize {
        self.living.borrow().len().max(1)
    }

    /// Returns a receiver that wakes whenever a replica comes or goes.
    pub fn watch(&self) -> watch::Receiver<Vec<Replica>> {
        self.living.subscribe()
    }

    /// Joins the other replicas. `address` is where they reach `listener`.
    pub async fn join(&self, listener: TcpListener, address: String) -> Result<Peering, Refusal> {
        let replica = Replica { id: self.own_id, address };
        let mut lease = self.store.join(&replica).await?;
        self.living.send_replace(lease.beat().await?);
        Ok(Peering { listener, membership: ReplicaMembership { replica, lease } })
    }

    /// Stays among the replicas until the hub stops, and then leaves them.
    pub async fn stay_joined(&self, ReplicaMembership { replica, mut lease }: ReplicaMembership) {
        self.stopping.run_until_cancelled(self.keep_lease(&replica, &mut lease)).await;
        let _ = timeout(DATABASE_TIMEOUT, lease.leave()).await;
    }

    /// The TLS settings for the port at which the other replicas call this one.
    pub fn acceptor(&self) -> TlsAcceptor {
        self.tls().acceptor.clone()
    }

    /// The bearer token with which replicas call each other.
    pub fn peer_token(&self) -> String {
        self.secret.derive_key("peers")
    }

    fn tls(&self) -> &tls::PeerTls {
        let derive =
            || tls::PeerTls::derive(&self.secret.derive_key("peer tls")).expect("it needs nothing of the system");
        self.tls.get_or_init(derive)
    }

    async fn keep_lease(&self, replica: &Replica, lease: &mut ReplicaLease) {
        let mut changes = self.store.watch_replicas();
        loop {
            let Ok(Ok(living)) = timeout(DATABASE_TIMEOUT, lease.beat()).await else {
                tracing::warn!("lost the database, and trying again");
                self.living.send_replace(Vec::new());
                *lease = loop {
                    match timeout(DATABASE_TIMEOUT * 3, self.store.join(replica)).await {
                        Ok(Ok(joined)) => break joined,
                        _ => sleep(REJOIN_DELAY).await,
                    }
                };
                tracing::info!("has the database again");
                continue;
            };
            // A replica that died may have committed something that it never announced.
            if self.living.borrow().iter().any(|known| !living.contains(known)) {
                self.store.reread();
            }
            self.living.send_if_modified(|known| std::mem::replace(known, living.clone()) != living);
            let _ = timeout(ReplicaLease::BEAT, changes.changed()).await;
        }
    }
}
