//! The side of tieline that faces apps and the owner: MCP, HTTP, credentials and the machines' links.
//!
//! The hub never starts a worker or touches a repo. Whatever it can do is an [`Operation`], which the MCP tool, the
//! HTTP route and the command line all reach.

pub mod accounts;
mod address;
mod audit;
pub mod auth;
mod control;
pub mod events;
mod http;
mod link;
pub mod mailbox;
mod mcp;
mod metrics;
pub mod oauth;
mod operation;
mod outbound;
mod pages;
mod replicas;
mod results;
pub mod tasks;
mod upkeep;

use std::{num::NonZeroU32, ops::Deref, path::PathBuf, sync::Arc, time::Duration};

use tieline_core::{Refusal, Retention, mask::Masker};
use tieline_store::HubStore;
use tokio_util::sync::CancellationToken;
use url::{Host, Url};

pub use crate::{
    address::{GetAddress, INSTANCE_HEADER},
    audit::Audit,
    auth::oidc::Provider,
    control::{GetControl, SetControl},
    mcp::result_schemas,
    operation::{CALL_PATH, Call, Operation, Reader, Render},
    outbound::is_local,
    pages::session::CreateLink,
    replicas::Peering,
    results::{Cursor, as_data},
};

pub const MCP_PATH: &str = "/mcp";
/// The same, with four tools that never change.
pub const CODE_MODE_PATH: &str = "/mcp/code";

#[derive(Clone)]
pub struct Settings {
    /// The address that chat apps reach, and that links start with.
    pub public_url: Option<Url>,
    /// The private hosts that callbacks may go to.
    pub trusted_hosts: Vec<Host>,
    pub masker: Masker,
    /// The addresses, besides loopback, at which callers reach this hub, such as a proxy's.
    pub origins: Vec<Url>,
    /// How many calls a credential may make at once.
    pub rate_burst: NonZeroU32,
    /// How fast that allowance comes back.
    pub rate_per_second: NonZeroU32,
    /// How often a machine's link is pinged.
    pub heartbeat: Duration,
    /// Where the mailbox's running channels hold their locks.
    pub channels: PathBuf,
    /// The team's OpenID Connect provider.
    pub provider: Option<Provider>,
    pub retention: Retention,
}

impl Settings {
    pub fn new(channels: PathBuf, masker: Masker) -> Self {
        Self {
            public_url: None,
            trusted_hosts: Vec::new(),
            masker,
            channels,
            origins: Vec::new(),
            provider: None,
            retention: Retention::default(),
            heartbeat: tieline_core::link::HEARTBEAT,
            rate_burst: NonZeroU32::new(1000).expect("not zero"),
            rate_per_second: NonZeroU32::new(50).expect("not zero"),
        }
    }
}

/// A handle to one hub, cheap to clone.
#[derive(Clone)]
pub struct Hub(Arc<Shared>);

pub struct Shared {
    store: HubStore,
    settings: Settings,
    rates: auth::Rates,
    oidc: Option<auth::oidc::Connection>,
    links: link::Links,
    addresses: address::Addresses,
    outbound: outbound::Outbound,
    replicas: replicas::Replicas,
    metrics: metrics::Metrics,
    /// A secret that all of the hub's replicas have.
    secret: String,
    /// Tells load balancers to send nothing more.
    draining: CancellationToken,
    /// Ends long waits and links, so that a stop does not hang on them.
    stopping: CancellationToken,
}

impl Deref for Hub {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Hub {
    pub async fn open(store: HubStore, settings: Settings) -> Result<Self, Refusal> {
        let secret = store.agree_on("secret", &hex::encode(rand::random::<[u8; 32]>())).await?;
        let (rates, outbound) = (auth::Rates::new(&settings), outbound::Outbound::new(&settings.trusted_hosts));
        let addresses = address::Addresses::new(settings.public_url.clone());
        Ok(Self(Arc::new(Shared {
            oidc: settings.provider.clone().map(auth::oidc::Connection::new),
            store,
            settings,
            rates,
            addresses,
            outbound,
            secret,
            replicas: Default::default(),
            metrics: Default::default(),
            draining: Default::default(),
            links: Default::default(),
            stopping: Default::default(),
        })))
    }

    pub fn store(&self) -> &HubStore {
        &self.store
    }

    /// A key that is the same on every replica, and another for each purpose.
    fn key(&self, purpose: &str) -> String {
        auth::hash(&format!("{purpose} {}", self.secret))
    }

    /// Makes the hub say that it is not ready, and go on serving.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    /// Asks [`Self::serve`] to finish the calls under way and return.
    pub fn stop(&self) {
        self.stopping.cancel();
    }
}
