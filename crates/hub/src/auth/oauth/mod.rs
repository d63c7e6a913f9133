//! The hub as its own OAuth 2.1 server, as MCP's authorization specification asks.
//!
//! Every client is public and proves itself by PKCE. A consent becomes a credential with the scope `app`. The client's
//! access and refresh tokens are derived from that credential, and open only the MCP address that they were given for.

pub(crate) mod authorize;
pub(crate) mod clients;
pub mod device;
pub(crate) mod token;

use axum::http::HeaderMap;
use serde::{Deserialize, Serialize};
use tieline_core::{Reader, Refusal};
use tieline_store::hub::Credential;
use url::Url;

pub use self::device::DecideJoin;
use super::derived_tokens::DerivedTokenKind;
use crate::{
    paths::{CODE_MODE_PATH, MCP_PATH},
    state::Hub,
};

pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
pub(crate) const OAUTH_SCOPE: &str = "app";

/// Whom a token was given to, and for which of the hub's origins.
#[derive(Clone, Serialize, Deserialize)]
struct TokenGrant {
    client_id: String,
    origin: String,
}

/// An error in the form of RFC 6749.
pub(crate) struct OAuthError {
    pub code: &'static str,
    pub description: String,
}

impl OAuthError {
    pub fn new(code: &'static str, description: impl Into<String>) -> Self {
        Self { code, description: description.into() }
    }
}

fn deny<T>(code: &'static str, description: impl Into<String>) -> Result<T, OAuthError> {
    Err(OAuthError::new(code, description))
}

impl From<Refusal> for OAuthError {
    fn from(refusal: Refusal) -> Self {
        Self::new("temporarily_unavailable", refusal.words(Reader::Person))
    }
}

impl From<tieline_store::Error> for OAuthError {
    fn from(error: tieline_store::Error) -> Self {
        Refusal::from(error).into()
    }
}

/// Refuses a `resource` that is not this hub's. A missing one passes, since some clients send none.
fn check_resource(resource: Option<&str>, origin: &str) -> Result<(), OAuthError> {
    let is_ours = |url: Url| {
        url.origin().ascii_serialization() == origin
            && ["", MCP_PATH, CODE_MODE_PATH].contains(&url.path().trim_end_matches('/'))
    };
    match resource {
        Some(resource) if !Url::parse(resource).is_ok_and(is_ours) => {
            deny("invalid_target", format!("the only resource here is {origin}{MCP_PATH}"))
        }
        _ => Ok(()),
    }
}

/// Returns the app whose access token this is, if the token was given for the origin that it now comes to.
pub(crate) async fn find_app(hub: &Hub, token: &str, headers: &HeaderMap) -> Result<Option<Credential>, Refusal> {
    let found = DerivedTokenKind::ACCESS.find::<TokenGrant>(hub, token).await?;
    Ok(found.filter(|found| found.doc.origin == hub.addresses.origin_of(headers)).map(|found| found.credential))
}
