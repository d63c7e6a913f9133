//! Sets and reads the hub's cookies.

use std::time::Duration;

use axum::http::{HeaderMap, header};
use cookie::{Cookie, SameSite};

use crate::state::Hub;

/// Returns the value of a `Set-Cookie` header. A `lifetime` of zero removes the cookie.
pub(crate) fn set(hub: &Hub, headers: &HeaderMap, name: &str, value: &str, lifetime: Duration) -> String {
    let is_secure = is_secure(hub, headers);
    let cookie = Cookie::build((full_name(name, is_secure), value)).path("/").secure(is_secure).http_only(true);
    cookie.same_site(SameSite::Lax).max_age(lifetime.try_into().unwrap_or_default()).build().to_string()
}

/// Returns the value that the browser sent for one of the hub's cookies.
pub(crate) fn read(hub: &Hub, headers: &HeaderMap, name: &str) -> Option<String> {
    let name = full_name(name, is_secure(hub, headers));
    let lines: Vec<_> = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok()).collect();
    let found = Cookie::split_parse(lines.join("; ")).flatten().find(|cookie| cookie.name() == name);
    found.map(|cookie| cookie.value().into())
}

fn is_secure(hub: &Hub, headers: &HeaderMap) -> bool {
    hub.addresses.origin_of(headers).starts_with("https:")
}

/// Over https the prefix keeps a neighbour under the tunnel's domain from setting the cookie.
fn full_name(name: &str, is_secure: bool) -> String {
    if is_secure { format!("__Host-{name}") } else { name.into() }
}
