//! Where a host finds its hub, and the token that it shows there.

use anyhow::Result;
use secrecy::{ExposeSecret, SecretString};
use tokio_tungstenite::tungstenite::ClientRequestBuilder;

#[derive(Clone)]
pub struct HubAddress {
    /// The hub's origin, as `http://…` or `https://…`.
    pub url: String,
    pub token: SecretString,
}

impl HubAddress {
    /// The request that opens a WebSocket at one of the hub's paths.
    pub(crate) fn request(&self, path: &str) -> Result<ClientRequestBuilder> {
        let address = format!("{}{path}", self.url.replacen("http", "ws", 1)).parse()?;
        Ok(ClientRequestBuilder::new(address)
            .with_header("Authorization", format!("Bearer {}", self.token.expose_secret())))
    }
}
