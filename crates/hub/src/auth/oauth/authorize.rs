//! Checks an app's request to be connected, and turns the owner's consent into an authorization code.

use axum::http::HeaderMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_store::hub::Credential;
use url::Url;

use super::{
    OAuthError, TokenGrant, check_resource,
    clients::{OAuthClient, is_loopback},
    deny,
};
use crate::{
    auth::{derived_tokens::DerivedTokenKind, private_host},
    credentials::AppDetails,
    state::Hub,
};

/// The query of `/authorize`. Its `scope` is ignored, since there is only one.
#[derive(Deserialize)]
pub(crate) struct AuthorizeRequest {
    client_id: String,
    redirect_uri: Option<String>,
    response_type: Option<String>,
    code_challenge: Option<String>,
    code_challenge_method: Option<String>,
    state: Option<String>,
    resource: Option<String>,
    /// This is tieline's own addition: the loopback name that the app knows the hub by, once the browser has gone on to
    /// the private host name.
    reached_at: Option<String>,
}

/// A request that only lacks the owner's consent.
pub(crate) struct ValidAuthorizeRequest {
    pub client: OAuthClient,
    request: AuthorizeRequest,
    redirect: Url,
    /// The hub's origin as the app knows it.
    origin: String,
}

pub(crate) enum AuthorizeError {
    /// The app's address cannot be trusted with the answer, so the owner is shown the error.
    UntrustedRedirect(OAuthError),
    /// The browser takes the error back to the app at this address.
    Redirect(Url),
}

/// What is stored with an authorization code.
#[derive(Serialize, Deserialize)]
pub(super) struct AuthorizationCode {
    pub grant: TokenGrant,
    pub redirect_uri: Option<String>,
    pub challenge: String,
    #[serde(rename = "about")]
    pub app: AppDetails,
}

impl AuthorizeRequest {
    /// Checks as much of the client as needs no fetch, which is all that is done for a browser that is not signed in.
    pub fn check_registered_client(&self) -> Result<(), OAuthError> {
        if let Some(client) = OAuthClient::registered(&self.client_id) {
            client?.redirect(self.redirect_uri.as_deref())?;
        }
        Ok(())
    }

    pub async fn validate(self, hub: &Hub, headers: &HeaderMap) -> Result<ValidAuthorizeRequest, AuthorizeError> {
        let redirect_uri = self.redirect_uri.as_deref();
        let client =
            OAuthClient::find(hub, &self.client_id, redirect_uri).await.map_err(AuthorizeError::UntrustedRedirect)?;
        let redirect = client.redirect(redirect_uri).map_err(AuthorizeError::UntrustedRedirect)?;
        let origin = self.origin(hub, headers);
        let has_pkce = self.code_challenge_method.as_deref() == Some("S256")
            && self.code_challenge.as_ref().is_some_and(|challenge| challenge.len() == 43);
        let checked = match self.response_type.as_deref() {
            Some("code") if has_pkce => check_resource(self.resource.as_deref(), &origin),
            Some("code") => deny("invalid_request", "PKCE with S256 is required"),
            _ => deny("unsupported_response_type", "the `response_type` is code"),
        };
        let request = ValidAuthorizeRequest { client, request: self, redirect, origin };
        match checked {
            Ok(()) => Ok(request),
            Err(error) => Err(AuthorizeError::Redirect(request.redirect_with(Err(error)))),
        }
    }

    fn origin(&self, hub: &Hub, headers: &HeaderMap) -> String {
        let host = self.reached_at.as_ref().filter(|_| private_host::is_reached(hub, headers));
        host.and_then(|host| private_host::origin_with(hub, headers, host))
            .unwrap_or_else(|| hub.addresses.origin_of(headers))
    }
}

impl ValidAuthorizeRequest {
    /// Says where the code goes. An app can make up its name, but not this.
    pub fn destination(&self) -> String {
        match self.redirect.scheme() {
            "https" => self.redirect.host_str().unwrap_or_default().into(),
            _ if is_loopback(&self.redirect) => "a program on this device".into(),
            scheme => format!("the program on this device that opens {scheme}: links"),
        }
    }

    /// Stores a code for the app, and returns the address that takes it there.
    pub async fn allow(self, hub: &Hub, owner: &Credential) -> Url {
        let (code, stored) = DerivedTokenKind::CODE.issue(AuthorizationCode {
            grant: TokenGrant { client_id: self.request.client_id.clone(), origin: self.origin.clone() },
            redirect_uri: self.request.redirect_uri.clone(),
            challenge: self.request.code_challenge.clone().unwrap_or_default(),
            app: AppDetails { client: self.client.name.clone(), destination: self.destination() },
        });
        let added = hub.store.add_derived_token(owner, stored, Timestamp::now()).await;
        self.redirect_with(added.map(|()| code).map_err(Into::into))
    }

    /// Returns the address that tells the app that it was denied.
    pub fn deny(self) -> Url {
        self.redirect_with(deny("access_denied", "the owner said no"))
    }

    fn redirect_with(mut self, code: Result<String, OAuthError>) -> Url {
        let fields = match code {
            Ok(code) => vec![("code", code)],
            Err(OAuthError { code, description }) => vec![("error", code.into()), ("error_description", description)],
        };
        self.redirect
            .query_pairs_mut()
            .extend_pairs(fields)
            .extend_pairs(self.request.state.iter().map(|state| ("state", state)))
            .append_pair("iss", &self.origin);
        self.redirect
    }
}
