//! Signing in through the team's OpenID Connect provider, by the code flow with PKCE.
//!
//! One random word in a cookie gives the state, the nonce and the verifier, so any replica can take the browser back.
//! The ID token comes straight from the provider over TLS, which OpenID Connect Core (3.1.3.7) takes for its signature.

use std::time::Duration;

use axum::{
    extract::{Query, State},
    http::{HeaderMap, header},
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tieline_core::{Name, Refusal, text};
use tieline_store::hub::Account;
use url::Url;

use super::{encoded, frame::Problem, session};
use crate::{Hub, accounts, audit::Deed, auth, http};

pub const PATH: &str = "/sso";
pub const CALLBACK_PATH: &str = "/sso/callback";
const COOKIE: &str = "tieline-sso";
const LIFETIME: Duration = Duration::from_secs(15 * 60);

#[derive(Clone)]
pub struct Provider {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<SecretString>,
    /// Whoever has an address at one of these gets an account at their first sign-in.
    pub domains: Vec<String>,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    userinfo_endpoint: Option<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

fn provider(hub: &Hub) -> Result<&Provider, Refusal> {
    let provider =
        hub.settings.provider.as_ref().ok_or_else(|| Refusal::not_found("this hub has no sign-in provider"))?;
    hub.rates
        .spend_as_stranger()
        .map_err(|_| Refusal::unavailable("too many are signing in; try again in a moment"))?;
    Ok(provider)
}

fn fault(why: impl std::fmt::Display) -> Refusal {
    tracing::warn!("a sign-in through the provider failed; check [oidc] in config.toml: {why}");
    Refusal::unavailable("the sign-in provider could not be used; try again, or ask the hub's operator to read its log")
}

/// The provider is the operator's choice, so it may be private.
fn client() -> Result<reqwest::Client, Refusal> {
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    builder.timeout(Duration::from_secs(10)).build().map_err(fault)
}

async fn fetch<T: DeserializeOwned>(request: reqwest::RequestBuilder) -> Result<T, Refusal> {
    let response =
        request.header(header::ACCEPT, "application/json").send().await.map_err(|error| fault(format!("{error:?}")))?;
    if !response.status().is_success() {
        let (url, status) = (response.url().clone(), response.status());
        return Err(fault(format!(
            "{url} answered {status} {}",
            response.json::<Value>().await.unwrap_or_default()["error"]
        )));
    }
    response.json().await.map_err(fault)
}

impl Provider {
    async fn discover(&self, client: &reqwest::Client) -> Result<Discovery, Refusal> {
        let issuer = self.issuer.trim_end_matches('/');
        let found: Discovery = fetch(client.get(format!("{issuer}/.well-known/openid-configuration"))).await?;
        if found.issuer.trim_end_matches('/') != issuer {
            return Err(fault(format!("it calls itself {}", found.issuer)));
        }
        if issuer.starts_with("https:")
            && found.userinfo_endpoint.iter().chain([&found.token_endpoint]).any(|it| !it.starts_with("https:"))
        {
            return Err(fault("one of its endpoints is not https"));
        }
        Ok(found)
    }

    /// Who the code is for: their identity, and their address if the provider vouches for it.
    async fn redeem(&self, code: &str, word: &str, back: &str) -> Result<(String, Option<String>), Refusal> {
        let client = client()?;
        let found = self.discover(&client).await?;
        let (mut request, verifier) = (client.post(found.token_endpoint), derive("verifier", word));
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", back),
            ("code_verifier", &verifier),
        ];
        let takes_basic = found
            .token_endpoint_auth_methods_supported
            .is_none_or(|all| all.iter().any(|it| it == "client_secret_basic"));
        match self.client_secret.as_ref().map(ExposeSecret::expose_secret) {
            Some(secret) if takes_basic => {
                request = request.basic_auth(encoded(&self.client_id), Some(encoded(secret)))
            }
            secret => {
                form.extend([("client_id", &*self.client_id)].into_iter().chain(secret.map(|it| ("client_secret", it))))
            }
        }
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let tokens: Value =
            fetch(request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded").body(body)).await?;

        let payload =
            tokens["id_token"].as_str().and_then(|token| URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok());
        let mut claims: Value =
            serde_json::from_slice(&payload.unwrap_or_default()).map_err(|_| fault("it gave no ID token"))?;
        let subject = check(&claims, &found.issuer, &self.client_id, &derive("nonce", word), Timestamp::now())
            .map_err(|claim| fault(format!("the ID token's {claim} is wrong")))?;
        if let Some(endpoint) = found.userinfo_endpoint.filter(|_| claims["email_verified"].is_null()) {
            claims =
                fetch(client.get(endpoint).bearer_auth(tokens["access_token"].as_str().unwrap_or_default())).await?;
        }
        // Some providers write the switch as text.
        let is_verified =
            claims["sub"] == *subject && (claims["email_verified"] == true || claims["email_verified"] == "true");
        let email = claims["email"].as_str().filter(|_| is_verified).and_then(|given| accounts::email(given).ok()?);
        Ok((format!("{} {subject}", found.issuer), email))
    }
}

/// The subject, or the claim that is wrong.
fn check(claims: &Value, issuer: &str, client: &str, nonce: &str, now: Timestamp) -> Result<String, &'static str> {
    let subject = claims["sub"].as_str().unwrap_or_default();
    let is_for_us = claims["aud"] == client || claims["aud"].as_array().is_some_and(|all| all.contains(&client.into()));
    let checks = [
        ("iss", claims["iss"] == issuer),
        ("aud", is_for_us),
        ("azp", claims["azp"].is_null() || claims["azp"] == client),
        ("exp", claims["exp"].as_f64().is_some_and(|end| end + 60.0 > now.as_second() as f64)),
        ("nonce", claims["nonce"] == nonce),
        ("sub", !subject.is_empty() && !subject.contains('\0')),
    ];
    checks.into_iter().find(|(_, holds)| !holds).map_or(Ok(subject.into()), |(claim, _)| Err(claim))
}

fn derive(purpose: &str, word: &str) -> String {
    auth::hash(&format!("{purpose} {word}"))
}

#[derive(Deserialize)]
pub(super) struct Leaving {
    #[serde(default)]
    next: String,
}

pub(super) async fn leave(
    State(hub): State<Hub>,
    headers: HeaderMap,
    Query(Leaving { next }): Query<Leaving>,
) -> Result<Response, Problem> {
    let provider = provider(&hub)?;
    let word = format!("{}.{}", auth::new_token().expose_secret(), URL_SAFE_NO_PAD.encode(session::own_path(&next)));
    let mut url = Url::parse(&provider.discover(&client()?).await?.authorization_endpoint).map_err(fault)?;
    url.query_pairs_mut().extend_pairs([
        ("response_type", "code"),
        ("scope", "openid email"),
        ("client_id", &provider.client_id),
        ("redirect_uri", &format!("{}{CALLBACK_PATH}", http::origin(&hub, &headers))),
        ("state", &derive("state", &word)),
        ("nonce", &derive("nonce", &word)),
        ("code_challenge", &URL_SAFE_NO_PAD.encode(Sha256::digest(derive("verifier", &word)))),
        ("code_challenge_method", "S256"),
    ]);
    let cookie = session::cookie(&hub, &headers, (COOKIE, word), LIFETIME);
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to(url.as_str())).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Back {
    code: String,
    state: String,
    error: Option<String>,
}

pub(super) async fn come_back(
    State(hub): State<Hub>,
    headers: HeaderMap,
    Query(back): Query<Back>,
) -> Result<Response, Problem> {
    let provider = provider(&hub)?;
    let word = session::sent(&hub, &headers, COOKIE).filter(|word| derive("state", word) == back.state);
    let word = word.ok_or_else(|| {
        Refusal::forbidden("that sign-in was not started in this browser, or took too long; start again")
    })?;
    if let Some(error) = back.error {
        return Err(Refusal::forbidden(format!("the sign-in provider said {}", text::quote(&error))).into());
    }
    let here = format!("{}{CALLBACK_PATH}", http::origin(&hub, &headers));
    let (identity, email) = provider.redeem(&back.code, &word, &here).await?;
    let owner = hub.owner_of(admit(&hub, provider, &identity, email.as_deref()).await?.id).await?;

    let ([signed_in], pass) = session::begin(&hub, &headers, "the team's provider");
    hub.store.add_pass(&owner, pass, Timestamp::now()).await?;
    hub.audit(&owner, Deed::new(&owner, "browser.sign_in", Some("provider".into()))).await;
    let next = word.split_once('.').and_then(|(_, next)| URL_SAFE_NO_PAD.decode(next).ok()).unwrap_or_default();
    let spent =
        (header::SET_COOKIE, session::cookie(&hub, &headers, (COOKIE, String::new()), Duration::ZERO).to_string());
    Ok((AppendHeaders([signed_in, spent]), Redirect::to(&session::own_path(&String::from_utf8_lossy(&next))))
        .into_response())
}

/// An address only ever finds an account once. From then on the identity does, since addresses are given out again.
async fn admit(hub: &Hub, provider: &Provider, identity: &str, email: Option<&str>) -> Result<Account, Refusal> {
    let (store, refuse) = (&hub.store, |why: String| Err(Refusal::forbidden(format!("{why}; ask the hub's operator"))));
    let parts = email.and_then(|email| email.rsplit_once('@'));
    let newcomer = parts.filter(|(_, domain)| provider.domains.iter().any(|it| it.eq_ignore_ascii_case(domain)));
    for number in 1.. {
        match (store.account_of(identity, email).await?, newcomer) {
            (Some(account), _) if account.is_disabled => return refuse("your account is disabled".into()),
            (Some(account), _) if store.bind_identity(account.id, identity).await? => return Ok(account),
            (Some(_), _) => {
                return refuse("the account with your address belongs to another of the provider's users".into());
            }
            (None, Some((user, _))) => {
                let name = if number == 1 { user.into() } else { format!("{user:.50}-{number}") };
                store.add_account(&Name::nearest(&name), email).await?;
            }
            (None, None) => break,
        }
    }
    refuse(
        email.map_or("the provider vouches for no email address of yours".into(), |it| {
            format!("{it} has no account here")
        }),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_claim_of_an_id_token_is_checked() {
        let good = json!({ "iss": "i", "aud": ["c"], "exp": 1000, "nonce": "n", "sub": "s" });
        let verdict = |claims: &Value| check(claims, "i", "c", "n", Timestamp::from_second(900).unwrap());
        assert_eq!(verdict(&good), Ok("s".into()));
        for (claim, wrong) in [
            ("iss", json!("x")),
            ("aud", json!("x")),
            ("azp", json!("x")),
            ("exp", json!(800)),
            ("nonce", json!(null)),
            ("sub", json!("")),
        ] {
            let mut claims = good.clone();
            claims[claim] = wrong;
            assert_eq!(verdict(&claims), Err(claim));
        }
    }
}
