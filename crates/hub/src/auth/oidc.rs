//! Asks the team's OpenID Connect provider who someone is, by the code flow with PKCE.
//!
//! The ID token comes straight from the provider over TLS, which OpenID Connect Core (3.1.3.7) accepts in place of
//! checking its signature. Strangers can start sign-ins too, so no sign-in is refused because there are many: each
//! waits its turn at the provider.

use std::{sync::Arc, time::Duration};

use axum::http::header;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tieline_core::Refusal;
use tokio::{
    sync::{Mutex, Semaphore},
    time::Instant,
};
use url::{Url, form_urlencoded};

use super::{hash, parse_email};
use crate::{paths::url_encode, settings::OidcProvider};

const GOOGLE: &str = "https://accounts.google.com";
const REQUESTS_AT_ONCE: usize = 8;
const DISCOVERY_CACHE_TIME: Duration = Duration::from_secs(10 * 60);
const FAILURE_CACHE_TIME: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct ProviderMetadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    userinfo_endpoint: Option<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

/// What a hub keeps of its provider between sign-ins.
pub(crate) struct OidcClient {
    provider: OidcProvider,
    /// The last discovery's result, with the time at which it is asked for again.
    discovered: Mutex<Option<(Instant, Result<DiscoveredProvider, Refusal>)>>,
    request_permits: Semaphore,
}

type DiscoveredProvider = Arc<(reqwest::Client, ProviderMetadata)>;

/// The user whom the provider signed in.
pub(crate) struct OidcUser {
    pub identity: String,
    /// The user's address, only if the provider has verified it.
    pub email: Option<String>,
    /// Whether one of [`OidcProvider::domains`] is theirs.
    pub is_on_the_team: bool,
}

fn provider_error(why: impl std::fmt::Display) -> Refusal {
    tracing::warn!("a sign-in through the provider failed; check [oidc] in config.toml: {why}");
    Refusal::unavailable("the sign-in provider could not be used")
        .with_advice("try again, or ask the hub's operator to read its log")
}

/// The provider is the operator's choice, so this client may reach private addresses.
fn http_client() -> Result<reqwest::Client, Refusal> {
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    builder.timeout(Duration::from_secs(10)).build().map_err(provider_error)
}

async fn fetch<T: DeserializeOwned>(request: reqwest::RequestBuilder) -> Result<T, Refusal> {
    let response = request
        .header(header::ACCEPT, "application/json")
        .send()
        .await
        .map_err(|error| provider_error(format!("{error:?}")))?;
    if !response.status().is_success() {
        let url = response.url().clone();
        let status = response.status();
        return Err(provider_error(format!(
            "{url} answered {status} {}",
            response.json::<Value>().await.unwrap_or_default()["error"]
        )));
    }
    response.json().await.map_err(provider_error)
}

impl OidcProvider {
    async fn discover(&self) -> Result<DiscoveredProvider, Refusal> {
        let client = http_client()?;
        let issuer = self.issuer.trim_end_matches('/');
        let discovery: ProviderMetadata =
            fetch(client.get(format!("{issuer}/.well-known/openid-configuration"))).await?;
        if discovery.issuer.trim_end_matches('/') != issuer {
            return Err(provider_error(format!("it calls itself {}", discovery.issuer)));
        }
        if issuer.starts_with("https:")
            && discovery
                .userinfo_endpoint
                .iter()
                .chain([&discovery.token_endpoint])
                .any(|endpoint| !endpoint.starts_with("https:"))
        {
            return Err(provider_error("one of its endpoints is not https"));
        }
        Ok(Arc::new((client, discovery)))
    }

    /// Reads a user from `claims`, which are known to be about `identity`.
    fn user_from_claims(&self, identity: String, claims: &Value) -> OidcUser {
        let is_listed = |domain: &str| self.domains.iter().any(|listed| listed.eq_ignore_ascii_case(domain));
        let email = claims["email"].as_str().filter(|_| is_email_verified(claims) == Some(true));
        let email = email.and_then(|given| parse_email(given).ok()?);
        let has_listed_address =
            email.as_ref().and_then(|email| email.rsplit_once('@')).is_some_and(|(_, domain)| is_listed(domain));
        if self.issuer.trim_end_matches('/') != GOOGLE {
            return OidcUser { identity, email, is_on_the_team: has_listed_address };
        }
        // Anyone who once had a company's address may keep a private Google account under it. Only `hd` tells them
        // apart.
        let organization = claims["hd"].as_str();
        let email = email.filter(|_| organization.is_some() || !has_listed_address);
        OidcUser { identity, email, is_on_the_team: organization.is_some_and(is_listed) }
    }
}

/// Whether the claims say that their email address is verified, or `None` if they do not say. Entra has `xms_edov` for
/// that, and some providers write the boolean as text.
fn is_email_verified(claims: &Value) -> Option<bool> {
    let claim_value =
        [&claims["email_verified"], &claims["xms_edov"]].into_iter().find(|claim_value| !claim_value.is_null())?;
    Some(*claim_value == true || *claim_value == "true" || *claim_value == "1")
}

impl OidcClient {
    pub fn new(provider: OidcProvider) -> Self {
        Self { provider, discovered: Mutex::default(), request_permits: Semaphore::new(REQUESTS_AT_ONCE) }
    }

    async fn discover(&self) -> Result<DiscoveredProvider, Refusal> {
        let mut cached = self.discovered.lock().await;
        if let Some((_, discovery)) = cached.as_ref().filter(|(until, _)| *until > Instant::now()) {
            return discovery.clone();
        }
        let discovery = self.provider.discover().await;
        *cached = Some((
            Instant::now() + if discovery.is_ok() { DISCOVERY_CACHE_TIME } else { FAILURE_CACHE_TIME },
            discovery.clone(),
        ));
        discovery
    }

    /// Returns the address where a browser signs in. The state, the nonce and the PKCE verifier are all derived from
    /// the random `flow_secret`.
    pub async fn authorization_url(&self, flow_secret: &str, redirect_uri: &str) -> Result<Url, Refusal> {
        let mut url = Url::parse(&self.discover().await?.1.authorization_endpoint).map_err(provider_error)?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("scope", "openid email"),
            ("client_id", &self.provider.client_id),
            ("redirect_uri", redirect_uri),
            ("state", &state(flow_secret)),
            ("nonce", &derive("nonce", flow_secret)),
            ("code_challenge", &URL_SAFE_NO_PAD.encode(Sha256::digest(derive("verifier", flow_secret)))),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url)
    }

    /// Exchanges an authorization code for the user whom it stands for.
    pub async fn redeem(&self, code: &str, flow_secret: &str, redirect_uri: &str) -> Result<OidcUser, Refusal> {
        let discovered = self.discover().await?;
        let provider = &self.provider;
        let (client, discovery) = &*discovered;
        let _permit = self.request_permits.acquire().await;

        let mut request = client.post(&discovery.token_endpoint);
        let verifier = derive("verifier", flow_secret);
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", redirect_uri),
            ("code_verifier", &verifier),
        ];
        let takes_basic = discovery
            .token_endpoint_auth_methods_supported
            .as_ref()
            .is_none_or(|all| all.iter().any(|method| method == "client_secret_basic"));
        match provider.client_secret.as_ref().map(ExposeSecret::expose_secret) {
            Some(secret) if takes_basic => {
                request = request.basic_auth(url_encode(&provider.client_id), Some(url_encode(secret)))
            }
            secret => form.extend(
                [("client_id", &*provider.client_id)].into_iter().chain(secret.map(|secret| ("client_secret", secret))),
            ),
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let tokens: Value =
            fetch(request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded").body(body)).await?;

        let payload =
            tokens["id_token"].as_str().and_then(|token| URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok());
        let mut claims: Value =
            serde_json::from_slice(&payload.unwrap_or_default()).map_err(|_| provider_error("it gave no ID token"))?;
        let subject = check_id_token(
            &claims,
            &discovery.issuer,
            &provider.client_id,
            &derive("nonce", flow_secret),
            Timestamp::now(),
        )
        .map_err(|claim| provider_error(format!("the ID token's {claim} is wrong")))?;
        if let Some(endpoint) = discovery.userinfo_endpoint.as_ref().filter(|_| is_email_verified(&claims).is_none()) {
            let user_info: Value =
                fetch(client.get(endpoint).bearer_auth(tokens["access_token"].as_str().unwrap_or_default())).await?;
            if user_info["sub"] == *subject {
                claims = user_info;
            }
        }
        if is_email_verified(&claims).is_none() {
            tracing::warn!(
                "the provider sent no `email_verified`; in Entra, add the claims `email` and `xms_edov` to the ID token"
            );
        }
        Ok(provider.user_from_claims(format!("{} {subject}", discovery.issuer), &claims))
    }
}

/// Returns an ID token's subject, or the name of the claim that is wrong.
fn check_id_token(
    claims: &Value,
    issuer: &str,
    client: &str,
    nonce: &str,
    now: Timestamp,
) -> Result<String, &'static str> {
    let subject = claims["sub"].as_str().unwrap_or_default();
    let is_for_us = claims["aud"] == client || claims["aud"].as_array().is_some_and(|all| all.contains(&client.into()));
    let checks = [
        ("iss", claims["iss"] == issuer || (issuer == GOOGLE && claims["iss"] == "accounts.google.com")),
        ("aud", is_for_us),
        ("azp", claims["azp"].is_null() || claims["azp"] == client),
        ("exp", claims["exp"].as_f64().is_some_and(|end| end + 60.0 > now.as_second() as f64)),
        ("nonce", claims["nonce"] == nonce),
        ("sub", !subject.is_empty() && !subject.contains('\0')),
    ];
    checks.into_iter().find(|(_, is_right)| !is_right).map_or(Ok(subject.into()), |(claim, _)| Err(claim))
}

pub(crate) fn state(flow_secret: &str) -> String {
    derive("state", flow_secret)
}

fn derive(purpose: &str, flow_secret: &str) -> String {
    hash(&format!("{purpose} {flow_secret}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_claim_of_an_id_token_is_checked() {
        let good = json!({ "iss": "i", "aud": ["c"], "exp": 1000, "nonce": "n", "sub": "s" });
        let verdict = |claims: &Value| check_id_token(claims, "i", "c", "n", Timestamp::from_second(900).unwrap());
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

    #[test]
    fn google_goes_by_the_organization_and_entra_by_its_own_claim() {
        const ENTRA: &str = "https://login.microsoftonline.com/tenant/v2.0";
        for (issuer, claims, has_email, is_on_the_team) in [
            (GOOGLE, json!({ "email": "a@team.example", "email_verified": true, "hd": "team.example" }), true, true),
            (GOOGLE, json!({ "email": "a@alias.example", "email_verified": true, "hd": "team.example" }), true, true),
            (GOOGLE, json!({ "email": "a@team.example", "email_verified": true }), false, false),
            (GOOGLE, json!({ "email": "a@team.example", "email_verified": true, "hd": "other.example" }), true, false),
            (GOOGLE, json!({ "email": "guest@gmail.com", "email_verified": true }), true, false),
            (ENTRA, json!({ "email": "a@team.example", "xms_edov": true }), true, true),
            (ENTRA, json!({ "email": "a@team.example", "xms_edov": "1" }), true, true),
            (ENTRA, json!({ "email": "a@team.example", "xms_edov": false }), false, false),
            (ENTRA, json!({ "email": "a@team.example", "xms_edov": true, "email_verified": false }), false, false),
            (ENTRA, json!({ "email": "a@team.example" }), false, false),
        ] {
            let domains = vec!["Team.example".into()];
            let provider = OidcProvider { issuer: issuer.into(), client_id: "c".into(), client_secret: None, domains };
            let user = provider.user_from_claims(String::new(), &claims);
            assert_eq!((user.email.is_some(), user.is_on_the_team), (has_email, is_on_the_team), "{claims}");
        }
    }
}
