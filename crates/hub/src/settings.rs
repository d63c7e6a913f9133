//! What a hub is configured with.

use std::{num::NonZeroU32, path::PathBuf, time::Duration};

use secrecy::SecretString;
use tieline_core::{Retention, mask::Masker};
use url::{Host, Url};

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
    /// How many calls of that allowance come back each second.
    pub rate_per_second: NonZeroU32,
    /// How often a machine's link is pinged.
    pub heartbeat: Duration,
    /// The folder where the mailbox's running channels hold their locks.
    pub channels: PathBuf,
    pub provider: Option<OidcProvider>,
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

/// The team's OpenID Connect provider.
#[derive(Clone)]
pub struct OidcProvider {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<SecretString>,
    /// Whoever belongs to one of these domains gets an account at their first sign-in.
    pub domains: Vec<String>,
}
