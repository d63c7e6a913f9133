//! What a request must pass before any route sees it.

use std::{net::IpAddr, time::Duration};

use axum::{
    Extension,
    extract::{Request, State},
    http::{StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use tieline_core::{Reader, Scope};
use url::Url;

use crate::{
    address::host_header,
    agent_control,
    auth::{
        oauth::{self, METADATA_PATH},
        private_host,
    },
    paths::{CODE_MODE_PATH, MCP_PATH},
    secrets::{bearer_token, hash},
    state::Hub,
    tasks::supervisors,
    web::{HttpError, http_error, too_many_requests},
};

/// Stops web pages from reaching the hub, whether directly or by rebinding their own name to this machine.
pub(super) async fn check_origin(State(hub): State<Hub>, request: Request, next: Next) -> Result<Response, HttpError> {
    let headers = request.headers();
    // Only a name can be rebound, so an IP address is always the hub's own.
    let is_own_host = |authority: Authority| {
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost")
            || private_host::looks_private(host)
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || hub
                .addresses
                .configured()
                .any(|url| url.host_str().is_some_and(|named| named.eq_ignore_ascii_case(host)))
    };
    if !host_header(headers).is_some_and(is_own_host) {
        let message = "this hub does not answer to that host name; its owner can name the address with --public-url, \
            or in `origins` in config.toml";
        return Err(http_error(StatusCode::FORBIDDEN, message));
    }
    if !headers.get_all(header::ORIGIN).iter().all(|sent| {
        let listed = |url: Url| *sent == url.origin().ascii_serialization();
        sent.as_bytes().eq_ignore_ascii_case(hub.addresses.origin_of(headers).as_bytes())
            || hub.addresses.configured().any(listed)
    }) {
        return Err(http_error(StatusCode::FORBIDDEN, "web pages from other origins may not call this hub"));
    }
    Ok(next.run(request).await)
}

/// Finds the caller's credential, counts the call against its rate, and hands the credential on as an extension.
pub(super) async fn authenticate(
    State(hub): State<Hub>,
    mut request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let mcp_path = [MCP_PATH, CODE_MODE_PATH].into_iter().find(|mcp_path| *mcp_path == request.uri().path());
    let headers = request.headers();
    let mut caller = None;
    let token_hash = bearer_token(headers).map(hash).unwrap_or_default();
    if hub.rate_limits.was_just_refused(&token_hash) {
        return Ok(too_many_requests(Duration::ZERO));
    }
    let link_permit =
        if request.uri().path() == tieline_core::link::PATH { Some(hub.links.admit().await?) } else { None };
    if let Some(token) = bearer_token(headers) {
        caller = hub.store.credential(&token_hash).await?;
        if caller.is_none() && mcp_path.is_some() {
            caller = oauth::find_app(&hub, token, headers).await?;
        }
    }
    let expired = caller.take_if(|caller| caller.expires().is_some_and(|end| end <= jiff::Timestamp::now()));
    let Some(caller) = caller else {
        if let Err(wait) = hub.rate_limits.spend_as_stranger() {
            return Ok(too_many_requests(wait));
        }
        let challenge = match mcp_path {
            Some(mcp_path) => {
                format!("Bearer resource_metadata=\"{}{METADATA_PATH}{mcp_path}\"", hub.addresses.origin_of(headers))
            }
            None => "Bearer".into(),
        };
        let message = match expired {
            Some(old) => supervisors::expired_token_message(&old),
            None => {
                "the bearer token is missing, wrong, replaced or revoked, or its account is disabled; get the current \
                 one from the owner"
                    .into()
            }
        };
        return Ok(
            ([(header::WWW_AUTHENTICATE, challenge)], http_error(StatusCode::UNAUTHORIZED, message)).into_response()
        );
    };
    let account = Extension(caller.account);
    let _call_permit = match hub.rate_limits.spend(caller.account, &caller.id).await? {
        Ok(permit) => permit,
        Err(wait) => {
            hub.rate_limits.remember_refusal(token_hash);
            return Ok((account, too_many_requests(wait)).into_response());
        }
    };
    drop(link_permit);
    // Operations check agent control themselves, but the mailbox's routes are not operations.
    if caller.scope == Scope::Mailbox {
        agent_control::check(&hub.store, &caller, Reader::Person).await?;
    }
    request.extensions_mut().insert(caller);
    Ok((account, next.run(request).await).into_response())
}
