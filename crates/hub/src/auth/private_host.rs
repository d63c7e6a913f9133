//! The host name at which a browser on the hub's own machine keeps its session.
//!
//! A browser gives a cookie to every port of a host, so one for 127.0.0.1 or localhost would reach every dev server
//! that the owner opens. Such a browser is handed over to `tieline-….localhost` once it has signed in. Nobody else is
//! told that name, or a dev server's page could send the browser to its own port there. The browser notes the name in
//! the local storage of the address that it came from, which no other port can read, so that links to that address lead
//! on.

use axum::http::{HeaderMap, header};
use url::{Host, Url};

use crate::{outbound, state::Hub};

const PREFIX: &str = "tieline-";
const SUFFIX: &str = ".localhost";

pub(crate) fn host_name(hub: &Hub) -> String {
    format!("{PREFIX}{:.24}{SUFFIX}", hub.secret.derive_key("private host"))
}

/// Whether `host` has the form of a private host name. A browser may remember the name of an earlier hub on this port.
pub(crate) fn looks_private(host: &str) -> bool {
    host.starts_with(PREFIX) && host.ends_with(SUFFIX)
}

fn plain_http_origin(hub: &Hub, headers: &HeaderMap) -> Option<Url> {
    Url::parse(&hub.addresses.origin_of(headers)).ok().filter(|url| url.scheme() == "http")
}

/// Whether the request came to this hub's private host name.
pub(crate) fn is_reached(hub: &Hub, headers: &HeaderMap) -> bool {
    plain_http_origin(hub, headers).is_some_and(|url| url.host_str() == Some(&host_name(hub)))
}

/// Returns the host that a browser came to, if other programs on the machine are reached at that host too.
pub(crate) fn shared_host(hub: &Hub, headers: &HeaderMap) -> Option<String> {
    let agent = headers.get(header::USER_AGENT);
    let is_browser = agent.is_some_and(|agent| agent.as_bytes().starts_with(b"Mozilla/"));
    let url = plain_http_origin(hub, headers).filter(|_| is_browser || headers.contains_key("sec-fetch-site"))?;
    let is_shared = match url.host()? {
        Host::Ipv4(address) if address.is_unspecified() => true,
        Host::Domain(host) if looks_private(host) => host != host_name(hub),
        host => outbound::is_local(Some(host)),
    };
    url.host_str().filter(|_| is_shared).map(Into::into)
}

/// Returns the origin that the request came to, with `host` as its name for this machine, or `None` if `host` is no
/// such name.
pub(crate) fn origin_with(hub: &Hub, headers: &HeaderMap, host: &str) -> Option<String> {
    let mut url = plain_http_origin(hub, headers)?;
    url.set_host(Some(host)).ok().filter(|()| outbound::is_local(url.host()) || host == host_name(hub))?;
    Some(url.origin().ascii_serialization())
}
