//! `/token` and `/revoke`.
//!
//! A code works once. A refresh token works until a token that it was exchanged for has been used, since real clients
//! repeat one: from parallel sessions, from several servers, and after an answer was lost. A use beyond that means that
//! two parties have it, so it disconnects the app.

use std::time::Duration;

use axum::{
    Form, Json,
    extract::{State, rejection::FormRejection},
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tieline_core::{Name, Scope};
use tieline_store::hub::{Credential, DerivedToken, LiveDerivedToken};

use super::{Denial, Grant, SCOPE, authorize::Consent, check_resource, deny, device};
use crate::{
    Hub,
    audit::Deed,
    auth::{self, Kind},
    http,
};

/// Repeats this close together are one client's parallel sessions, and each keeps the pair that it got. After a later
/// repeat only the newest pair works, so a thief with a copy is caught when both sides have come back.
const OVERLAP: Duration = Duration::from_secs(10 * 60);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fields {
    grant_type: String,
    client_id: Option<String>,
    code: String,
    code_verifier: String,
    redirect_uri: Option<String>,
    refresh_token: String,
    resource: Option<String>,
    token: String,
    device_code: String,
    /// Our own addition: seconds to hold a device's call until the owner decides.
    wait: Option<f64>,
}

type Posted = Result<Form<Fields>, FormRejection>;

fn fields(posted: Posted) -> Result<Fields, Denial> {
    posted
        .map(|form| form.0)
        .or(deny("invalid_request", "the body is application/x-www-form-urlencoded, with each parameter once"))
}

/// Only failures count against the strangers' rate, so that they cannot keep an app from refreshing.
pub(super) async fn issue(State(hub): State<Hub>, posted: Posted) -> Response {
    let issued = async {
        let fields = fields(posted)?;
        match fields.grant_type.as_str() {
            "authorization_code" => for_code(&hub, &fields).await,
            "refresh_token" => for_refresh_token(&hub, &fields).await,
            device::GRANT_TYPE => device::collect(&hub, &fields.device_code, fields.wait).await,
            _ => deny(
                "unsupported_grant_type",
                "the `grant_type` is authorization_code, refresh_token or a device code's",
            ),
        }
    };
    match issued.await {
        Ok(tokens) => Json(tokens).into_response(),
        Err(denial) => hub.rates.spend_as_stranger().map_or_else(http::too_many, |()| denial.into_response()),
    }
}

fn tokens(fields: &Fields, grant: &Grant) -> Result<(Value, [DerivedToken; 2]), Denial> {
    if fields.client_id.as_ref().is_some_and(|id| *id != grant.client_id) {
        return deny("invalid_grant", "it was given to another client");
    }
    check_resource(fields.resource.as_deref(), &grant.origin)?;
    let [(access, first), (refresh, second)] = [Kind::ACCESS, Kind::REFRESH].map(|kind| kind.issue(grant));
    let lifetime = Kind::ACCESS.lifetime.as_secs();
    let answer = json!({ "access_token": access, "token_type": "Bearer", "expires_in": lifetime, "refresh_token": refresh, "scope": SCOPE });
    Ok((answer, [first, second]))
}

async fn for_code(hub: &Hub, fields: &Fields) -> Result<Value, Denial> {
    let find = async || Kind::CODE.find::<Consent>(hub, &fields.code).await;
    let Some(LiveDerivedToken { credential: owner, doc: consent, .. }) = find().await? else {
        return deny("invalid_grant", "the code is wrong or too old; connect the app again");
    };
    // Checked first, so that someone who has only seen the code cannot use it to disconnect the app.
    if URL_SAFE_NO_PAD.encode(Sha256::digest(&fields.code_verifier)) != consent.challenge {
        return deny("invalid_grant", "the `code_verifier` does not match");
    }
    if fields.redirect_uri.is_some() && consent.redirect_uri.is_some() && fields.redirect_uri != consent.redirect_uri {
        return deny("invalid_grant", "the `redirect_uri` is not the one that the code went to");
    }
    let (answer, passes) = tokens(fields, &consent.grant)?;
    // The prefix keeps an app from passing for the owner or a machine. Nobody is given the credential's own token.
    let name = Name::nearest(&format!("app-{}", consent.about.client.replace(' ', "-")));
    let credential = auth::new_credential(owner.account, name, Scope::App, auth::new_token().expose_secret());
    match hub.store.add_app(&auth::hash(&fields.code), credential, &consent.about, &passes).await? {
        Some(app) => hub.audit(&owner, Deed::new(&owner, "apps.connect", Some(app.name.to_string()))).await,
        None => return replayed(hub, find().await?.map(|found| found.credential)).await,
    }
    Ok(answer)
}

async fn for_refresh_token(hub: &Hub, fields: &Fields) -> Result<Value, Denial> {
    let Some(LiveDerivedToken { credential, doc: grant, .. }) = Kind::REFRESH.find(hub, &fields.refresh_token).await?
    else {
        return deny("invalid_grant", "the refresh token is wrong, too old or revoked; connect the app again");
    };
    let (answer, passes) = tokens(fields, &grant)?;
    let hash = auth::hash(&fields.refresh_token);
    match hub.store.rotate_pass(&hash, &credential, &passes, OVERLAP, Timestamp::now()).await? {
        true => Ok(answer),
        false => replayed(hub, Some(credential)).await,
    }
}

async fn replayed(hub: &Hub, app: Option<Credential>) -> Result<Value, Denial> {
    if let Some(app) = app {
        disconnect(hub, &app, "apps.disconnect_on_replay").await?;
    }
    deny("invalid_grant", "it was already used, so the app is disconnected; connect it again")
}

async fn disconnect(hub: &Hub, app: &Credential, why: &str) -> Result<(), Denial> {
    if hub.store.revoke(app.account, &app.name, Timestamp::now()).await? {
        hub.audit(app, Deed::new(app, why, None)).await;
    }
    Ok(())
}

/// RFC 7009. Either token ends the whole connection, and an unknown one is no error.
pub(super) async fn revoke(State(hub): State<Hub>, posted: Posted) -> Result<Json<Value>, Denial> {
    let token = fields(posted)?.token;
    for kind in [Kind::ACCESS, Kind::REFRESH] {
        if let Some(found) = kind.find::<Grant>(&hub, &token).await?.filter(|found| !found.is_used) {
            disconnect(&hub, &found.credential, "apps.revoke").await?;
        }
    }
    Ok(Json(json!({})))
}
