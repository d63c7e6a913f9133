//! The addresses at which the hub can be reached.

use std::sync::RwLock;

use axum::http::{HeaderMap, header, uri::Authority};
use url::Url;

use crate::settings::Settings;

/// Names the hub in its public answers, so that `doctor` can tell that an address leads here.
pub const INSTANCE_HEADER: &str = "tieline-instance";

pub(crate) struct Addresses {
    local_origin: RwLock<String>,
    /// A tunnel may get a new public address whenever it is started again.
    public_url: RwLock<Option<Url>>,
    other_origins: Vec<Url>,
}

impl Addresses {
    pub fn new(settings: &Settings) -> Self {
        Self {
            local_origin: RwLock::default(),
            public_url: RwLock::new(settings.public_url.clone()),
            other_origins: settings.origins.clone(),
        }
    }

    pub fn public_url(&self) -> Option<Url> {
        self.public_url.read().expect("no panic under the lock").clone()
    }

    pub fn set_public_url(&self, url: Url) {
        *self.public_url.write().expect("no panic under the lock") = Some(url);
    }

    pub fn public_origin(&self) -> Option<String> {
        self.public_url().map(|url| url.origin().ascii_serialization())
    }

    pub fn local_origin(&self) -> String {
        self.local_origin.read().expect("no panic under the lock").clone()
    }

    pub fn set_local_origin(&self, origin: &str) {
        *self.local_origin.write().expect("no panic under the lock") = origin.into();
    }

    /// The origin that links start with.
    pub fn best_origin(&self) -> String {
        self.public_origin().unwrap_or_else(|| self.local_origin())
    }

    /// The addresses besides loopback that the owner has named, the public one first.
    pub fn configured(&self) -> impl Iterator<Item = Url> {
        self.public_url().into_iter().chain(self.other_origins.iter().cloned())
    }

    /// The origin at which a request reached the hub. A header only ever chooses among the hub's own origins.
    pub fn origin_of(&self, headers: &HeaderMap) -> String {
        let authority = host_header(headers).unwrap_or_else(|| Authority::from_static("localhost"));
        let is_proxied = headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
        match self.configured_for(&authority).or_else(|| self.public_url().filter(|_| is_proxied)) {
            Some(url) if url.scheme() == "https" => url.origin().ascii_serialization(),
            _ => format!("http://{authority}"),
        }
    }

    fn configured_for(&self, authority: &Authority) -> Option<Url> {
        self.configured().find(|url| {
            // A proxy may be on another port of the hub's own host.
            let port_matches = authority
                .port_u16()
                .is_none_or(|port| Some(port) == url.port_or_known_default() || url.scheme() != "https");
            port_matches && url.host_str().is_some_and(|host| host.eq_ignore_ascii_case(authority.host()))
        })
    }
}

pub(crate) fn host_header(headers: &HeaderMap) -> Option<Authority> {
    headers.get(header::HOST)?.to_str().ok()?.parse().ok()
}
