//! Signs a browser in through the team's provider. All that a sign-in needs is in a cookie, so any replica can finish
//! it.

use std::time::Duration;

use axum::http::HeaderMap;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::Deserialize;
use tieline_core::{Name, Refusal, text};
use tieline_store::{HubStore, hub::Account};
use url::Url;

use super::{
    cookies,
    oidc::{self, OidcClient, OidcUser},
    sessions::{self, SignedIn},
};
use crate::{
    audit::AuditRecord, credentials::owner_credential, paths::safe_return_path, secrets::new_token, state::Hub,
};

pub(crate) const CALLBACK_PATH: &str = "/sso/callback";
const FLOW_COOKIE: &str = "tieline-sso";
const FLOW_LIFETIME: Duration = Duration::from_secs(15 * 60);

/// The query with which the provider sends the browser back.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ProviderResponse {
    code: String,
    state: String,
    error: Option<String>,
}

/// Returns the provider's address that the browser goes to, and the `Set-Cookie` value that it has to keep meanwhile.
pub(crate) async fn start(
    hub: &Hub,
    client: &OidcClient,
    headers: &HeaderMap,
    next: &str,
) -> Result<(Url, String), Refusal> {
    let flow_secret = format!("{}.{}", new_token().expose_secret(), URL_SAFE_NO_PAD.encode(safe_return_path(next)));
    let url = client.authorization_url(&flow_secret, &redirect_uri(hub, headers)).await?;
    Ok((url, cookies::set(hub, headers, FLOW_COOKIE, &flow_secret, FLOW_LIFETIME)))
}

pub(crate) async fn finish(
    hub: &Hub,
    client: &OidcClient,
    headers: &HeaderMap,
    response: ProviderResponse,
) -> Result<SignedIn, Refusal> {
    let flow_secret = cookies::read(hub, headers, FLOW_COOKIE).filter(|secret| oidc::state(secret) == response.state);
    let flow_secret = flow_secret.ok_or_else(|| {
        Refusal::forbidden("that sign-in was not started in this browser, or took too long").with_advice("start again")
    })?;
    if let Some(error) = response.error {
        return Err(Refusal::forbidden(format!("the sign-in provider said {}", text::quote(&error))));
    }
    let user = client.redeem(&response.code, &flow_secret, &redirect_uri(hub, headers)).await?;
    let account = find_or_add_account(&hub.store, &user).await?;
    let owner = owner_credential(&hub.store, account.id).await?;

    let next = flow_secret.split_once('.').and_then(|(_, next)| URL_SAFE_NO_PAD.decode(next).ok()).unwrap_or_default();
    let (session, mut signed_in) =
        sessions::new_session(hub, headers, "the team's provider", &String::from_utf8_lossy(&next));
    hub.store.add_derived_token(&owner, session, Timestamp::now()).await?;
    hub.audit(&owner, AuditRecord::new(&owner, "browser.sign_in", Some("provider".into()))).await;
    signed_in.cookies.push(cookies::set(hub, headers, FLOW_COOKIE, "", Duration::ZERO));
    Ok(signed_in)
}

fn redirect_uri(hub: &Hub, headers: &HeaderMap) -> String {
    format!("{}{CALLBACK_PATH}", hub.addresses.origin_of(headers))
}

/// An email address finds an account only once. From then on the identity does, since addresses are given out again.
async fn find_or_add_account(store: &HubStore, user: &OidcUser) -> Result<Account, Refusal> {
    let refuse = |why: String| Err(Refusal::forbidden(why).with_advice("ask the hub's operator"));
    let identity = &user.identity;
    let email = user.email.as_deref();
    let newcomer = email.and_then(|email| email.rsplit_once('@')).filter(|_| user.is_on_the_team);
    for number in 1.. {
        match (store.account_of(identity, email).await?, newcomer) {
            (Some(account), _) if account.is_disabled => return refuse("your account is disabled".into()),
            (Some(account), _) if store.bind_identity(account.id, identity).await? => return Ok(account),
            (Some(_), _) => {
                return refuse("the account with your address belongs to another of the provider's users".into());
            }
            (None, Some((local_part, _))) => {
                let name = if number == 1 { local_part.into() } else { format!("{local_part:.50}-{number}") };
                store.add_account(&Name::nearest(&name), email).await?;
            }
            (None, None) => break,
        }
    }
    refuse(email.map_or("the provider vouches for no email address of yours".into(), |address| {
        format!("{address} has no account here")
    }))
}
