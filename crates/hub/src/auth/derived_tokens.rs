//! Derived tokens: random tokens that stand in for a credential, each for one purpose and a limited time.

use std::time::Duration;

use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::{Serialize, de::DeserializeOwned};
use tieline_core::{AccountId, Refusal};
use tieline_store::hub::{DerivedToken, LiveDerivedToken};

use super::{hash, new_token};
use crate::state::Hub;

const DAY_SECONDS: u64 = 24 * 60 * 60;

#[derive(Clone, Copy)]
pub(crate) struct DerivedTokenKind {
    name: &'static str,
    pub lifetime: Duration,
}

impl DerivedTokenKind {
    pub const LINK: Self = Self::new("link", 10 * 60);
    /// An invitation is a sign-in link that has to last until a person reads their mail.
    pub const INVITATION: Self = Self::new("link", 7 * DAY_SECONDS);
    pub const SESSION: Self = Self::new("session", 30 * DAY_SECONDS);
    /// A handover token takes a session to the host name that it is kept at.
    pub const HANDOVER: Self = Self::new("handover", 2 * 60);
    pub const PASSKEY: Self = Self::new("passkey", 100 * 365 * DAY_SECONDS);
    /// A challenge that a passkey has signed is kept for as long as it could be replayed.
    pub const CHALLENGE: Self = Self::new("challenge", 5 * 60);
    pub const CODE: Self = Self::new("code", 5 * 60);
    pub const ACCESS: Self = Self::new("access", 60 * 60);
    pub const REFRESH: Self = Self::new("refresh", 90 * DAY_SECONDS);

    const fn new(name: &'static str, seconds: u64) -> Self {
        Self { name, lifetime: Duration::from_secs(seconds) }
    }

    /// Makes a token. Returns it for its holder, with what has to be stored of it.
    pub fn issue(self, details: impl Serialize) -> (String, DerivedToken) {
        let token = new_token().expose_secret().to_owned();
        let stored = self.stored_form(&token, details);
        (token, stored)
    }

    /// Returns what is stored of `token`.
    pub fn stored_form(self, token: &str, details: impl Serialize) -> DerivedToken {
        DerivedToken {
            hash: hash(token),
            kind: self.name,
            expires: Timestamp::now() + self.lifetime,
            doc: serde_json::json!(details),
        }
    }

    /// Lists the details of an account's tokens of this kind, each with its hash, newest first.
    pub async fn list<T: DeserializeOwned>(self, hub: &Hub, account: AccountId) -> Result<Vec<(String, T)>, Refusal> {
        Ok(hub.store.derived_tokens(account, self.name, Timestamp::now()).await?)
    }

    pub async fn find<T: DeserializeOwned>(
        self,
        hub: &Hub,
        token: &str,
    ) -> Result<Option<LiveDerivedToken<T>>, Refusal> {
        Ok(self.find_by_id(hub, &hash(token)).await?)
    }

    /// Finds a token by its hash.
    pub async fn find_by_id<T: DeserializeOwned>(
        self,
        hub: &Hub,
        id: &str,
    ) -> tieline_store::Result<Option<LiveDerivedToken<T>>> {
        hub.store.derived_token(self.name, id, Timestamp::now()).await
    }
}
