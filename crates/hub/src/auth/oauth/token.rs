//! Issues and revokes an app's tokens.
//!
//! A code works once. A refresh token works until a token that it was exchanged for has been used, since real clients
//! repeat one: from parallel sessions, from several servers, and after an answer was lost. A use beyond that means that
//! two parties have the token, so it disconnects the app.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tieline_core::{Name, Scope};
use tieline_store::hub::{Credential, DerivedToken, LiveDerivedToken};

use super::{OAUTH_SCOPE, OAuthError, TokenGrant, authorize::AuthorizationCode, check_resource, deny, device};
use crate::{
    audit::AuditRecord,
    auth::derived_tokens::DerivedTokenKind,
    credentials::new_credential,
    secrets::{hash, new_token},
    state::Hub,
};

/// Refreshes this close together are one client's parallel sessions, and each keeps the pair that it got. After a later
/// repeat only the newest pair works, so a thief with a copy is caught when both sides have come back.
const REFRESH_OVERLAP: Duration = Duration::from_secs(10 * 60);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct TokenRequest {
    grant_type: String,
    client_id: Option<String>,
    code: String,
    code_verifier: String,
    redirect_uri: Option<String>,
    refresh_token: String,
    resource: Option<String>,
    token: String,
    device_code: String,
    /// This is tieline's own addition: the seconds to hold a device's call until the owner decides.
    wait: Option<f64>,
}

/// Answers a request to `/token`.
pub(crate) async fn issue(hub: &Hub, request: &TokenRequest) -> Result<Value, OAuthError> {
    match request.grant_type.as_str() {
        "authorization_code" => exchange_code(hub, request).await,
        "refresh_token" => refresh(hub, request).await,
        device::GRANT_TYPE => device::collect(hub, &request.device_code, request.wait).await,
        _ => deny("unsupported_grant_type", "the `grant_type` is authorization_code, refresh_token or a device code's"),
    }
}

/// Returns the answer that gives a new access token and refresh token, and what has to be stored of them.
fn new_token_pair(request: &TokenRequest, grant: &TokenGrant) -> Result<(Value, [DerivedToken; 2]), OAuthError> {
    if request.client_id.as_ref().is_some_and(|id| *id != grant.client_id) {
        return deny("invalid_grant", "it was given to another client");
    }
    check_resource(request.resource.as_deref(), &grant.origin)?;
    let (access, stored_access) = DerivedTokenKind::ACCESS.issue(grant);
    let (refresh, stored_refresh) = DerivedTokenKind::REFRESH.issue(grant);
    let lifetime = DerivedTokenKind::ACCESS.lifetime.as_secs();
    let answer = json!({
        "access_token": access,
        "token_type": "Bearer",
        "expires_in": lifetime,
        "refresh_token": refresh,
        "scope": OAUTH_SCOPE
    });
    Ok((answer, [stored_access, stored_refresh]))
}

async fn exchange_code(hub: &Hub, request: &TokenRequest) -> Result<Value, OAuthError> {
    let find = async || DerivedTokenKind::CODE.find::<AuthorizationCode>(hub, &request.code).await;
    let Some(LiveDerivedToken { credential: owner, doc: consent, .. }) = find().await? else {
        return deny("invalid_grant", "the code is wrong or too old; connect the app again");
    };
    // The verifier is checked first, so that someone who has only seen the code cannot use it to disconnect the app.
    if URL_SAFE_NO_PAD.encode(Sha256::digest(&request.code_verifier)) != consent.challenge {
        return deny("invalid_grant", "the `code_verifier` does not match");
    }
    if request.redirect_uri.is_some() && consent.redirect_uri.is_some() && request.redirect_uri != consent.redirect_uri
    {
        return deny("invalid_grant", "the `redirect_uri` is not the one that the code went to");
    }
    let (answer, stored) = new_token_pair(request, &consent.grant)?;
    // The prefix keeps an app from passing for the owner or a machine. Nobody is given the credential's own token.
    let name = Name::nearest(&format!("app-{}", consent.app.client.replace(' ', "-")));
    let credential = new_credential(owner.account, name, Scope::App, new_token().expose_secret());
    match hub.store.add_app(&hash(&request.code), credential, &consent.app, &stored).await? {
        Some(app) => hub.audit(&owner, AuditRecord::new(&owner, "apps.connect", Some(app.name.to_string()))).await,
        None => return refuse_replay(hub, find().await?.map(|found| found.credential)).await,
    }
    Ok(answer)
}

async fn refresh(hub: &Hub, request: &TokenRequest) -> Result<Value, OAuthError> {
    let Some(LiveDerivedToken { credential, doc: grant, .. }) =
        DerivedTokenKind::REFRESH.find(hub, &request.refresh_token).await?
    else {
        return deny("invalid_grant", "the refresh token is wrong, too old or revoked; connect the app again");
    };
    let (answer, stored) = new_token_pair(request, &grant)?;
    let token_hash = hash(&request.refresh_token);
    if hub.store.rotate_derived_token(&token_hash, &credential, &stored, REFRESH_OVERLAP, Timestamp::now()).await? {
        Ok(answer)
    } else {
        refuse_replay(hub, Some(credential)).await
    }
}

async fn refuse_replay(hub: &Hub, app: Option<Credential>) -> Result<Value, OAuthError> {
    if let Some(app) = app {
        disconnect(hub, &app, "apps.disconnect_on_replay").await?;
    }
    deny("invalid_grant", "it was already used, so the app is disconnected; connect it again")
}

async fn disconnect(hub: &Hub, app: &Credential, audit_action: &str) -> Result<(), OAuthError> {
    if hub.store.revoke(app.account, &app.name, Timestamp::now()).await? {
        hub.audit(app, AuditRecord::new(app, audit_action, None)).await;
    }
    Ok(())
}

/// Revokes a token by RFC 7009. An access token or a refresh token ends the whole connection, and an unknown token is
/// no error.
pub(crate) async fn revoke(hub: &Hub, request: &TokenRequest) -> Result<(), OAuthError> {
    for kind in [DerivedTokenKind::ACCESS, DerivedTokenKind::REFRESH] {
        if let Some(found) = kind.find::<TokenGrant>(hub, &request.token).await?.filter(|found| !found.is_used) {
            disconnect(hub, &found.credential, "apps.revoke").await?;
        }
    }
    Ok(())
}
