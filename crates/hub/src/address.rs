//! Where the hub can be reached.

use std::sync::RwLock;

use serde::{Deserialize, Serialize};
use tieline_core::{Refusal, Scope};
use url::Url;

use crate::{Call, Hub, Operation, Reader, Render};

/// Names the hub in its public answers, so that `doctor` can tell that an address leads here.
pub const INSTANCE_HEADER: &str = "tieline-instance";

pub(crate) struct Addresses {
    local: RwLock<String>,
    /// A tunnel may get a new one whenever it is started again.
    public: RwLock<Option<Url>>,
}

impl Addresses {
    pub fn new(public: Option<Url>) -> Self {
        Self { local: RwLock::default(), public: RwLock::new(public) }
    }
}

impl Hub {
    pub(crate) fn instance(&self) -> String {
        self.key("instance")[..16].into()
    }

    pub fn public_url(&self) -> Option<Url> {
        self.addresses.public.read().expect("no panic under the lock").clone()
    }

    pub fn set_public_url(&self, url: Url) {
        *self.addresses.public.write().expect("no panic under the lock") = Some(url);
    }

    pub fn set_local_origin(&self, origin: &str) {
        *self.addresses.local.write().expect("no panic under the lock") = origin.into();
    }

    pub(crate) fn local_origin(&self) -> String {
        self.addresses.local.read().expect("no panic under the lock").clone()
    }

    /// What links start with.
    pub(crate) fn best_origin(&self) -> String {
        self.public_url().map_or_else(|| self.local_origin(), |url| url.origin().ascii_serialization())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetAddress {}

#[derive(Serialize, Deserialize)]
pub struct Address {
    pub public: Option<String>,
    pub instance: String,
}

impl Operation for GetAddress {
    const NAME: &str = "address";
    const SCOPE: Scope = Scope::Owner;
    type Output = Address;

    async fn run(self, call: &Call) -> Result<Address, Refusal> {
        let public = call.hub.public_url().map(|url| url.origin().ascii_serialization());
        Ok(Address { public, instance: call.hub.instance() })
    }
}

impl Render for Address {
    fn render(&self, _: Reader) -> String {
        self.public.clone().unwrap_or_default()
    }
}
