//! Calls a hub, or a named computer, over HTTP.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Method, RequestBuilder, Response};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use tieline_core::{Refusal, Scope, limits};
use tieline_hub::{CALL_PATH, Operation};

use crate::{
    config,
    home::{self, OWNER_TOKEN, TielineHome},
    join::HubMembership,
};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

pub struct HttpClient {
    http: reqwest::Client,
    url: String,
    token: Option<SecretString>,
}

/// The hub gave no answer, or asked for a later try. A send may or may not have arrived.
#[derive(Debug)]
pub struct NoAnswer(String);

impl std::fmt::Display for NoAnswer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl HttpClient {
    pub fn of(home: &TielineHome) -> Result<Self> {
        // A shell that was set up for dotline names the mailbox's token and its public address, which are not the
        // owner's.
        if let Some(url) = home.running_hub()
            && !home::is_set("TIELINE_URL")
            && !home::is_set("TIELINE_TOKEN_FILE")
        {
            return Self::new(url, home::read_token(&home.path.join(OWNER_TOKEN))?);
        }
        if let Some(member) =
            HubMembership::load(home, Scope::AgentVm)?.filter(|_| home::variable("TOKEN_FILE").is_none())
            && config::hub_url(home).is_ok_and(|url| url == member.hub || home::variable("URL").is_none())
            && home.running_hub().is_none()
        {
            return member.client();
        }
        // The owner's token is for this home's hub alone, and whatever else listens on the usual port must not get it.
        if home::variable("URL").is_none() && !home::is_set("TIELINE_TOKEN_FILE") {
            if let Some(HubMembership { hub, .. }) = HubMembership::load(home, Scope::Machine)? {
                bail!(
                    "this machine only takes work from {hub}. Run this where that hub runs, or set TIELINE_URL and \
                     TIELINE_TOKEN_FILE to it and a token of its own"
                );
            }
            bail!(NoAnswer(format!(
                "tieline is not running on the home {}. Start it with `tieline up`, or name another hub with TIELINE_URL",
                home.path.display()
            )));
        }
        Self::new(config::hub_url(home)?, home.token(OWNER_TOKEN)?)
    }

    pub fn new(url: String, token: SecretString) -> Result<Self> {
        Ok(Self { token: Some(token), ..Self::anonymous(url)? })
    }

    pub fn anonymous(url: String) -> Result<Self> {
        // A proxy or a redirect would take the token somewhere that the user did not name.
        let mut http = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(REQUEST_TIMEOUT);
        if url.starts_with("http:") {
            // Reading the system's certificates takes longer than a whole local call.
            http = http.tls_certs_only([]);
        }
        Ok(Self { http: http.build()?, url, token: None })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub async fn call<O: Operation>(&self, operation: &O) -> Result<O::Output> {
        let request =
            self.request(Method::POST, &format!("{CALL_PATH}/{}", O::NAME), limits::LONGEST_WAIT + REQUEST_TIMEOUT);
        self.json(request.json(operation)).await
    }

    pub fn request(&self, method: Method, path: &str, timeout: Duration) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url)).timeout(timeout);
        self.token.iter().fold(request, |request, token| request.bearer_auth(token.expose_secret()))
    }

    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let body = self.send(request).await?.bytes().await.map_err(|error| self.no_answer(error))?;
        serde_json::from_slice(&body).with_context(|| format!("{} did not answer as a tieline hub does", self.url))
    }

    /// Sends a request, and turns any status but a success into an error.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| self.no_answer(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body: serde_json::Value = response.json().await.unwrap_or_default();
        let advice = if status.is_server_error() { "the hub or its database may be down" } else { "check the address" };
        let message = (body["error_description"].as_str().or(body["error"].as_str()))
            .map_or_else(|| format!("{} answered {status}; {advice}", self.url), Into::into);
        if let Some(file) = home::variable("TOKEN_FILE").filter(|_| status == 401 || message.contains("scope")) {
            bail!(Refusal::forbidden(format!(
                "{message}\nThe token came from {}, which the environment names; unset that to use the home's own.",
                file.display()
            )));
        }
        Err(match serde_json::from_value(body["code"].clone()) {
            _ if status.is_server_error() || status == 429 => anyhow!(NoAnswer(message)),
            Ok(code) => Refusal::new(code, message).into(),
            Err(_) if status == 401 || status == 403 => Refusal::forbidden(message).into(),
            Err(_) => anyhow!(message),
        })
    }

    fn no_answer(&self, error: reqwest::Error) -> anyhow::Error {
        let advice = if !error.is_connect() {
            "Check that it is running, and try again"
        } else if self.url.starts_with("https:") {
            "Check the address, and that the hub runs. For a private certificate authority, set SSL_CERT_FILE"
        } else {
            "Start it with `tieline up` or `tieline serve`, or set TIELINE_URL"
        };
        let error = anyhow!(error);
        anyhow!(NoAnswer(format!("no answer from the hub at {} ({}). {advice}", self.url, error.root_cause())))
    }
}
