//! Asking the team's OpenID Connect provider who someone is, by the code flow with PKCE.
//!
//! The ID token comes straight from the provider over TLS, which OpenID Connect Core (3.1.3.7) takes for its signature.
//! Strangers can start sign-ins too, so none is refused for their number: all wait their turn at the provider.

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
use crate::settings::OidcProvider;

const GOOGLE: &str = "https://accounts.google.com";
const REQUESTS_AT_ONCE: usize = 8;
const DISCOVERY_KEPT_FOR: Duration = Duration::from_secs(10 * 60);
const FAILURE_KEPT_FOR: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    userinfo_endpoint: Option<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

/// What a hub keeps of its provider between sign-ins.
pub(crate) struct OidcClient {
    provider: OidcProvider,
    /// With the time at which it is asked for again.
    discovered: Mutex<Option<(Instant, Result<Discovered, Refusal>)>>,
    turns: Semaphore,
}

type Discovered = Arc<(reqwest::Client, Discovery)>;

/// Whom the provider signed in.
pub(crate) struct OidcUser {
    pub identity: String,
    /// Only if the provider vouches for it.
    pub email: Option<String>,
    /// Whether one of [`OidcProvider::domains`] is theirs.
    pub is_on_the_team: bool,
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

impl OidcProvider {
    async fn discover(&self) -> Result<Discovered, Refusal> {
        let (client, issuer) = (client()?, self.issuer.trim_end_matches('/'));
        let found: Discovery = fetch(client.get(format!("{issuer}/.well-known/openid-configuration"))).await?;
        if found.issuer.trim_end_matches('/') != issuer {
            return Err(fault(format!("it calls itself {}", found.issuer)));
        }
        if issuer.starts_with("https:")
            && found.userinfo_endpoint.iter().chain([&found.token_endpoint]).any(|it| !it.starts_with("https:"))
        {
            return Err(fault("one of its endpoints is not https"));
        }
        Ok(Arc::new((client, found)))
    }

    /// `claims` are known to be about `identity`.
    fn person(&self, identity: String, claims: &Value) -> OidcUser {
        let is_listed = |domain: &str| self.domains.iter().any(|listed| listed.eq_ignore_ascii_case(domain));
        let email = claims["email"].as_str().filter(|_| vouches(claims) == Some(true));
        let email = email.and_then(|given| parse_email(given).ok()?);
        let has_listed_address =
            email.as_ref().and_then(|it| it.rsplit_once('@')).is_some_and(|(_, domain)| is_listed(domain));
        if self.issuer.trim_end_matches('/') != GOOGLE {
            return OidcUser { identity, email, is_on_the_team: has_listed_address };
        }
        // Anyone who once had a company's address may keep a private Google account under it. Only `hd` tells them apart.
        let organization = claims["hd"].as_str();
        let email = email.filter(|_| organization.is_some() || !has_listed_address);
        OidcUser { identity, email, is_on_the_team: organization.is_some_and(is_listed) }
    }
}

/// What the claims say of their address, if anything. Entra has `xms_edov` for it, and some providers write a switch as text.
fn vouches(claims: &Value) -> Option<bool> {
    let said = [&claims["email_verified"], &claims["xms_edov"]].into_iter().find(|said| !said.is_null())?;
    Some(*said == true || *said == "true" || *said == "1")
}

impl OidcClient {
    pub fn new(provider: OidcProvider) -> Self {
        Self { provider, discovered: Mutex::default(), turns: Semaphore::new(REQUESTS_AT_ONCE) }
    }

    async fn discover(&self) -> Result<Discovered, Refusal> {
        let mut kept = self.discovered.lock().await;
        if let Some((_, found)) = kept.as_ref().filter(|(until, _)| *until > Instant::now()) {
            return found.clone();
        }
        let found = self.provider.discover().await;
        *kept =
            Some((Instant::now() + if found.is_ok() { DISCOVERY_KEPT_FOR } else { FAILURE_KEPT_FOR }, found.clone()));
        found
    }

    /// Where a browser signs in. One random `word` gives the state, the nonce and the verifier.
    pub async fn authorization_url(&self, word: &str, back: &str) -> Result<Url, Refusal> {
        let mut url = Url::parse(&self.discover().await?.1.authorization_endpoint).map_err(fault)?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("scope", "openid email"),
            ("client_id", &self.provider.client_id),
            ("redirect_uri", back),
            ("state", &state(word)),
            ("nonce", &derive("nonce", word)),
            ("code_challenge", &URL_SAFE_NO_PAD.encode(Sha256::digest(derive("verifier", word)))),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url)
    }

    pub async fn redeem(&self, code: &str, word: &str, back: &str) -> Result<OidcUser, Refusal> {
        let (discovered, provider) = (self.discover().await?, &self.provider);
        let ((client, found), _turn) = (&*discovered, self.turns.acquire().await);
        let encoded = |word: &str| form_urlencoded::byte_serialize(word.as_bytes()).collect::<String>();
        let (mut request, verifier) = (client.post(&found.token_endpoint), derive("verifier", word));
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", back),
            ("code_verifier", &verifier),
        ];
        let takes_basic = found
            .token_endpoint_auth_methods_supported
            .as_ref()
            .is_none_or(|all| all.iter().any(|it| it == "client_secret_basic"));
        match provider.client_secret.as_ref().map(ExposeSecret::expose_secret) {
            Some(secret) if takes_basic => {
                request = request.basic_auth(encoded(&provider.client_id), Some(encoded(secret)))
            }
            secret => form.extend(
                [("client_id", &*provider.client_id)].into_iter().chain(secret.map(|it| ("client_secret", it))),
            ),
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let tokens: Value =
            fetch(request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded").body(body)).await?;

        let payload =
            tokens["id_token"].as_str().and_then(|token| URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok());
        let mut claims: Value =
            serde_json::from_slice(&payload.unwrap_or_default()).map_err(|_| fault("it gave no ID token"))?;
        let subject = check(&claims, &found.issuer, &provider.client_id, &derive("nonce", word), Timestamp::now())
            .map_err(|claim| fault(format!("the ID token's {claim} is wrong")))?;
        if let Some(endpoint) = found.userinfo_endpoint.as_ref().filter(|_| vouches(&claims).is_none()) {
            let more: Value =
                fetch(client.get(endpoint).bearer_auth(tokens["access_token"].as_str().unwrap_or_default())).await?;
            if more["sub"] == *subject {
                claims = more;
            }
        }
        if vouches(&claims).is_none() {
            tracing::warn!(
                "the provider sent no `email_verified`; in Entra, add the claims `email` and `xms_edov` to the ID token"
            );
        }
        Ok(provider.person(format!("{} {subject}", found.issuer), &claims))
    }
}

/// The subject, or the claim that is wrong.
fn check(claims: &Value, issuer: &str, client: &str, nonce: &str, now: Timestamp) -> Result<String, &'static str> {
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
    checks.into_iter().find(|(_, holds)| !holds).map_or(Ok(subject.into()), |(claim, _)| Err(claim))
}

pub(crate) fn state(word: &str) -> String {
    derive("state", word)
}

fn derive(purpose: &str, word: &str) -> String {
    hash(&format!("{purpose} {word}"))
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
            let person = provider.person(String::new(), &claims);
            assert_eq!((person.email.is_some(), person.is_on_the_team), (has_email, is_on_the_team), "{claims}");
        }
    }
}
