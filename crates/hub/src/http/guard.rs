//! What a request must pass before any route sees it.

use std::{net::IpAddr, time::Duration};

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use tieline_core::Scope;
use url::Url;

use super::{Failure, failure};
use crate::{
    CODE_MODE_PATH, Hub, MCP_PATH, Reader, auth,
    oauth::{self, METADATA_PATH},
    pages::private_host,
};

fn authority(headers: &HeaderMap) -> Option<Authority> {
    headers.get(header::HOST)?.to_str().ok()?.parse().ok()
}

/// The addresses besides loopback that the owner has named, the public one first.
fn named(hub: &Hub) -> impl Iterator<Item = Url> {
    hub.public_url().into_iter().chain(hub.settings.origins.iter().cloned())
}

fn configured(hub: &Hub, authority: &Authority) -> Option<Url> {
    named(hub).find(|url| {
        // A proxy may be on another port of the hub's own host.
        let is_its_port = authority
            .port_u16()
            .is_none_or(|port| Some(port) == url.port_or_known_default() || url.scheme() != "https");
        is_its_port && url.host_str().is_some_and(|host| host.eq_ignore_ascii_case(authority.host()))
    })
}

/// The address at which this caller reached the hub. A header only ever chooses among the hub's own.
pub(crate) fn origin(hub: &Hub, headers: &HeaderMap) -> String {
    let authority = authority(headers).unwrap_or_else(|| Authority::from_static("localhost"));
    let is_proxied = headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    match configured(hub, &authority).or_else(|| hub.public_url().filter(|_| is_proxied)) {
        Some(url) if url.scheme() == "https" => url.origin().ascii_serialization(),
        _ => format!("http://{authority}"),
    }
}

/// Stops web pages from reaching the hub, whether directly or by rebinding their own name to this machine.
pub(super) async fn check_origin(State(hub): State<Hub>, request: Request, next: Next) -> Result<Response, Failure> {
    let headers = request.headers();
    // Only a name can be rebound, so an address in numbers is always our own.
    let ours = |authority: Authority| {
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost")
            || private_host::looks_like_one(host)
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || named(&hub).any(|url| url.host_str().is_some_and(|named| named.eq_ignore_ascii_case(host)))
    };
    if !authority(headers).is_some_and(ours) {
        let message = "this hub does not answer to that host name; its owner can name the address with --public-url, or in `origins` in config.toml";
        return Err(failure(StatusCode::FORBIDDEN, message));
    }
    if !headers.get_all(header::ORIGIN).iter().all(|sent| {
        let listed = |url: Url| *sent == url.origin().ascii_serialization();
        sent.as_bytes().eq_ignore_ascii_case(origin(&hub, headers).as_bytes()) || named(&hub).any(listed)
    }) {
        return Err(failure(StatusCode::FORBIDDEN, "web pages from other origins may not call this hub"));
    }
    Ok(next.run(request).await)
}

/// Finds the caller's credential, counts the call against it, and hands it on as an extension.
pub(super) async fn sign_in(State(hub): State<Hub>, mut request: Request, next: Next) -> Result<Response, Failure> {
    let path = [MCP_PATH, CODE_MODE_PATH].into_iter().find(|path| *path == request.uri().path());
    let (headers, mut caller) = (request.headers(), None);
    let hash = auth::bearer(headers).map(auth::hash).unwrap_or_default();
    if hub.rates.is_resting(&hash) {
        return Ok(too_many(Duration::ZERO));
    }
    let door = if request.uri().path() == tieline_core::link::PATH { Some(hub.links.admit().await?) } else { None };
    if let Some(token) = auth::bearer(headers) {
        caller = hub.store.credential(&hash).await?;
        if caller.is_none() && path.is_some() {
            caller = oauth::app_of(&hub, token, headers).await?;
        }
    }
    let expired = caller.take_if(|caller| caller.expires().is_some_and(|end| end <= jiff::Timestamp::now()));
    let Some(caller) = caller else {
        if let Err(wait) = hub.rates.spend_as_stranger() {
            return Ok(too_many(wait));
        }
        let challenge = match path {
            Some(path) => format!("Bearer resource_metadata=\"{}{METADATA_PATH}{path}\"", origin(&hub, headers)),
            None => "Bearer".into(),
        };
        let message = match expired {
            Some(old) => {
                format!("this token's seven days are over; run `tieline setup --agent-vm --name {}` again", old.name)
            }
            None => {
                "the bearer token is missing, wrong, replaced or revoked, or its account is disabled; get the current one from the owner".into()
            }
        };
        return Ok(
            ([(header::WWW_AUTHENTICATE, challenge)], failure(StatusCode::UNAUTHORIZED, message)).into_response()
        );
    };
    let account = Extension(caller.account);
    let _seat = match hub.spend(caller.account, &caller.id).await? {
        Ok(seat) => seat,
        Err(wait) => {
            hub.rates.rest(hash);
            return Ok((account, too_many(wait)).into_response());
        }
    };
    drop(door);
    // The mailbox's routes are not operations, which check this themselves.
    if caller.scope == Scope::Mailbox {
        hub.check_control(&caller, Reader::Person).await?;
    }
    request.extensions_mut().insert(caller);
    Ok((account, next.run(request).await).into_response())
}

pub(crate) fn too_many(wait: Duration) -> Response {
    let seconds = wait.as_secs() + 1;
    let message = format!("too many calls; try again in {seconds} s");
    ([(header::RETRY_AFTER, seconds)], failure(StatusCode::TOO_MANY_REQUESTS, message)).into_response()
}
