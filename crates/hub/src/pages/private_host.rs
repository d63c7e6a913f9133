//! The host name at which a browser on the hub's own machine keeps its session.
//!
//! A browser gives a cookie to every port of a host, so one for 127.0.0.1 or localhost would reach every dev server that
//! the owner opens. Such a browser is handed over to `tieline-….localhost` once it has signed in. Nobody else is told
//! that name, or a dev server's page could send the browser to its own port there. The browser notes the name in the
//! local storage of the address that it came from, which no other port can read, so that links to that address lead on.

use axum::{
    http::{HeaderMap, StatusCode, header},
    response::Response,
};
use maud::html;
use url::{Host, Url};

use super::{assets, frame};
use crate::{Hub, http, outbound};

const PREFIX: &str = "tieline-";
const SUFFIX: &str = ".localhost";

fn name(hub: &Hub) -> String {
    format!("{PREFIX}{:.24}{SUFFIX}", hub.key("private host"))
}

/// Also one that a browser remembers from an earlier hub on this port.
pub(crate) fn looks_like_one(host: &str) -> bool {
    host.starts_with(PREFIX) && host.ends_with(SUFFIX)
}

fn reached_at(hub: &Hub, headers: &HeaderMap) -> Option<Url> {
    Url::parse(&http::origin(hub, headers)).ok().filter(|url| url.scheme() == "http")
}

/// Whether the request came to that name.
pub(crate) fn is_reached(hub: &Hub, headers: &HeaderMap) -> bool {
    reached_at(hub, headers).is_some_and(|url| url.host_str() == Some(&name(hub)))
}

/// The host that a browser came to, if it is one that other programs on the machine are known by too.
pub(super) fn shared_host(hub: &Hub, headers: &HeaderMap) -> Option<String> {
    let agent = headers.get(header::USER_AGENT);
    let is_browser = agent.is_some_and(|agent| agent.as_bytes().starts_with(b"Mozilla/"));
    let url = reached_at(hub, headers).filter(|_| is_browser || headers.contains_key("sec-fetch-site"))?;
    let is_shared = match url.host()? {
        Host::Ipv4(address) if address.is_unspecified() => true,
        Host::Domain(host) if looks_like_one(host) => host != name(hub),
        host => outbound::is_local(Some(host)),
    };
    url.host_str().filter(|_| is_shared).map(Into::into)
}

/// The origin that the request came to, with another name for this machine in it. None if `host` is no such name.
pub(crate) fn origin_with(hub: &Hub, headers: &HeaderMap, host: &str) -> Option<String> {
    let mut url = reached_at(hub, headers)?;
    url.set_host(Some(host)).ok().filter(|()| outbound::is_local(url.host()) || host == name(hub))?;
    Some(url.origin().ascii_serialization())
}

/// The page that leads a browser on to `path` at the private name. Only one that has signed in may see it.
pub(super) fn handover(hub: &Hub, headers: &HeaderMap, path: &str) -> Response {
    let origin = origin_with(hub, headers, &name(hub)).unwrap_or_default();
    let body = html! {
        p { "Your session is kept at a name of its own, where other servers on this machine cannot get at it." }
        div #unreachable hidden {
            p.problem role="alert" { "This browser cannot open that name. Safari needs this line in /etc/hosts; then sign in again." }
            pre { "127.0.0.1 " (name(hub)) }
        }
        div.buttons { a #onward .button.primary href={ (origin) (path) } { "Continue" } }
        script type="module" src=(assets::path("handover.js")) {}
    };
    frame::page_with_pictures_from(&origin, StatusCode::OK, "Signing in", body)
}
