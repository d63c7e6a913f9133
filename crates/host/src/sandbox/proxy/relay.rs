//! Lets a worker use a model's API key without having it.
//!
//! The worker gets a placeholder, and an address on its own loopback in place of the model's. The host takes each
//! request that arrives there, puts the key where the placeholder is, and sends it to that model and nowhere else.

use anyhow::{Context, Result, ensure};
use secrecy::{ExposeSecret, SecretString};
use tokio::io::AsyncWriteExt;
use url::{Position, Url};

use super::{
    Destination,
    dial::{self, BoxedStream, EgressRoute},
    port::ReservedPort,
    request::RequestHead,
};
use crate::sandbox::is_named_as_secret;

/// Only these headers get the key. A server may repeat any other header in its error.
const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];

pub(crate) struct ApiKeyRelay {
    model: Url,
    /// The port inside the sandbox.
    pub(super) port: ReservedPort,
    /// Each placeholder, and its key.
    keys: Vec<(String, SecretString)>,
    key_headers: Vec<String>,
}

impl ApiKeyRelay {
    pub fn to(base_url: &str) -> Result<Self> {
        let model = Url::parse(base_url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let model = model.context("the model's address in the agent's settings is not a web address; mend it")?;
        Ok(Self {
            model,
            port: ReservedPort::new()?,
            keys: Vec::new(),
            key_headers: KEY_HEADERS.map(Into::into).into(),
        })
    }

    /// Returns the address that the worker uses in place of the model's base address.
    pub fn base_url(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port.number(), self.model.path().trim_end_matches('/'))
    }

    /// Stores a key, and returns the placeholder that the worker uses for it.
    pub fn placeholder_for(&mut self, key: &str) -> String {
        let placeholder = format!("tieline-adds-the-key-{:032x}", rand::random::<u128>());
        self.keys.push((placeholder.clone(), key.trim().into()));
        placeholder
    }

    /// Returns what the worker sends in place of a header's value, which is that value unless it is a secret.
    pub fn placeholder_for_header(&mut self, name: &str, value: &str) -> String {
        if !is_named_as_secret(name) {
            return value.into();
        }
        self.key_headers.push(name.to_ascii_lowercase());
        self.placeholder_for(value)
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Puts the keys in the request, sends what has arrived of it to the model, and returns that connection.
    pub(super) async fn forward(&self, mut request: RequestHead) -> Result<BoxedStream> {
        // A TRACE is answered with its own headers.
        let is_ordinary = request.target.starts_with('/') && !request.method.eq_ignore_ascii_case("TRACE");
        ensure!(is_ordinary, "only ordinary requests are passed on to the model");
        for (name, value) in &mut request.headers {
            let (scheme, given) = value.split_at(if value.starts_with(b"Bearer ") { "Bearer ".len() } else { 0 });
            let key = self.keys.iter().find(|(placeholder, _)| placeholder.as_bytes() == given);
            if let Some((_, key)) = key.filter(|_| self.key_headers.contains(&name.to_ascii_lowercase())) {
                *value = [scheme, key.expose_secret().as_bytes()].concat();
            }
        }
        request.set_header("Host", Some(self.model[Position::BeforeHost..Position::AfterPort].as_bytes()));

        let destination = Destination::of(&self.model).context("the model's address has no host")?;
        let is_plain = self.model.scheme() == "http";
        let route = match dial::upstream_for(&destination, is_plain) {
            Some(route) => route,
            None => EgressRoute::Direct(dial::addresses_of(&destination).await?),
        };
        let reaching = async {
            if is_plain {
                return super::send_plain(&route, &self.model[..Position::BeforePath], request).await;
            }
            let mut model = dial::connect_tls(route.tunnel(&destination).await?, &destination).await?;
            model.write_all(&request.into_closing_request_bytes()).await?;
            model.flush().await?;
            Ok(model)
        };
        reaching.await.with_context(|| format!("cannot connect to the model at {destination}"))
    }
}
