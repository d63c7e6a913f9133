//! Makes, hashes and reads bearer tokens, and derives keys from the hub's own secret.

use axum::http::{HeaderMap, header::AUTHORIZATION};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use secrecy::SecretString;
use sha2::{Digest, Sha256};

/// A secret that all of the hub's replicas have.
#[derive(Clone)]
pub(crate) struct HubSecret(String);

impl HubSecret {
    pub fn new(secret: String) -> Self {
        Self(secret)
    }

    /// Returns a key that is the same on every replica, and different for each purpose.
    pub fn derive_key(&self, purpose: &str) -> String {
        hash(&format!("{purpose} {}", self.0))
    }
}

/// Returns 256 random bits behind a prefix that secret scanners, and tieline's own masking, can look for.
pub fn new_token() -> SecretString {
    format!("tl_{}", URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())).into()
}

/// Hashes a token for storage. A token is too long to guess, so a fast hash is enough, and looking it up by hash leaks
/// nothing through timing.
pub fn hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

/// Returns the token in the `Authorization` header. A request with two such headers has no token.
pub(crate) fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let (scheme, token) = values.next().filter(|_| values.next().is_none())?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
