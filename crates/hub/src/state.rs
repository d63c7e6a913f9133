//! [`Hub`]: the parts that one hub is made of. The features above it keep no state of their own.

use std::{ops::Deref, sync::Arc};

use tieline_core::Refusal;
use tieline_store::{HubStore, hub::Credential};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{
    address::Addresses,
    audit::AuditRecord,
    link::Links,
    metrics::Metrics,
    outbound::Outbound,
    rate_limits::RateLimits,
    replicas::{Peering, Replicas},
    secrets::HubSecret,
    settings::Settings,
};

/// A handle to one hub, cheap to clone.
#[derive(Clone)]
pub struct Hub(Arc<HubParts>);

pub struct HubParts {
    pub(crate) store: HubStore,
    pub(crate) settings: Settings,
    pub(crate) secret: HubSecret,
    pub(crate) addresses: Addresses,
    pub(crate) outbound: Outbound,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) rate_limits: Arc<RateLimits>,
    pub(crate) replicas: Arc<Replicas>,
    pub(crate) links: Arc<Links>,
    /// Cancelled to tell load balancers to send nothing more.
    pub(crate) draining: CancellationToken,
    /// Cancelled to end long waits and links, so that a stop does not hang on them.
    pub(crate) stopping: CancellationToken,
}

impl Deref for Hub {
    type Target = HubParts;

    fn deref(&self) -> &HubParts {
        &self.0
    }
}

impl Hub {
    pub async fn open(store: HubStore, settings: Settings) -> Result<Self, Refusal> {
        let secret = HubSecret::new(store.agree_on("secret", &hex::encode(rand::random::<[u8; 32]>())).await?);
        let stopping = CancellationToken::new();
        let metrics = Arc::new(Metrics::default());
        let rate_limits = Arc::new(RateLimits::new(store.clone(), &settings));
        let replicas = Arc::new(Replicas::new(store.clone(), secret.clone(), stopping.clone()));
        let links = Links::new(
            store.clone(),
            settings.clone(),
            replicas.clone(),
            rate_limits.clone(),
            metrics.clone(),
            stopping.clone(),
        );
        Ok(Self(Arc::new(HubParts {
            addresses: Addresses::new(&settings),
            outbound: Outbound::new(&settings.trusted_hosts),
            links: Arc::new(links),
            draining: CancellationToken::new(),
            store,
            settings,
            secret,
            metrics,
            rate_limits,
            replicas,
            stopping,
        })))
    }

    pub fn store(&self) -> &HubStore {
        &self.store
    }

    pub fn public_url(&self) -> Option<Url> {
        self.addresses.public_url()
    }

    pub fn set_public_url(&self, url: Url) {
        self.addresses.set_public_url(url);
    }

    pub fn set_local_origin(&self, origin: &str) {
        self.addresses.set_local_origin(origin);
    }

    /// The whole address of `path`, for a link that a person opens.
    pub(crate) fn url_of(&self, path: &str) -> String {
        format!("{}{path}", self.addresses.best_origin())
    }

    /// The value of [`crate::address::INSTANCE_HEADER`], which is the same on every replica.
    pub(crate) fn instance_id(&self) -> String {
        self.secret.derive_key("instance")[..16].into()
    }

    /// Adds a record to the audit log of the caller's account.
    pub(crate) async fn audit(&self, caller: &Credential, record: AuditRecord) {
        record.save(&self.store, caller.account).await;
    }

    /// Joins the other replicas on a shared database. `address` is where they reach `listener`.
    pub async fn join_replicas(&self, listener: TcpListener, address: String) -> Result<Peering, Refusal> {
        self.replicas.join(listener, address).await
    }

    /// Makes the hub say that it is not ready, and go on serving.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    /// Asks the server to finish the calls under way and return.
    pub fn stop(&self) {
        self.stopping.cancel();
    }
}
