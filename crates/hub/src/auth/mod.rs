//! Bearer tokens: making them, recognising them, and limiting how fast each is used.

pub(crate) mod oidc;
mod passes;
mod rates;
mod tokens;

use axum::http::{HeaderMap, header::AUTHORIZATION};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use tieline_core::{AccountId, Name, Refusal, Scope};
use tieline_store::hub::Credential;

pub use self::tokens::{CreateToken, ListTokens, RevokeToken, RotateToken};
pub(crate) use self::{
    passes::Kind,
    rates::{Member, Rates},
};
use crate::Hub;

/// A new token: 256 random bits behind a prefix that secret scanners, and our own masking, can look for.
pub fn new_token() -> SecretString {
    format!("tl_{}", URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())).into()
}

/// A token is too long to guess, so a fast hash is enough, and looking it up by hash leaks nothing through timing.
pub fn hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

pub(crate) fn new_credential(account: AccountId, name: Name, scope: Scope, token: &str) -> Credential {
    Credential {
        id: hex::encode(rand::random::<[u8; 12]>()),
        account,
        name,
        scope,
        hash: hash(token),
        created: Timestamp::now(),
    }
}

pub(crate) fn local_owner() -> Credential {
    new_credential(AccountId::FIRST, Name::nearest("owner"), Scope::Owner, "")
}

/// The token in the one `Authorization` header. Two such headers are none.
pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let (scheme, token) = values.next().filter(|_| values.next().is_none())?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub(crate) fn require(caller: &Credential, needed: Scope) -> Result<(), Refusal> {
    if caller.scope.covers(needed) {
        return Ok(());
    }
    if caller.scope == Scope::AgentVm {
        return Err(Refusal::forbidden(
            "an agent computer's token has the scope agent-vm: it may only use host request, followup, answer, status, \
             questions, updates and receipts, on a machine that keeps a work ledger",
        ));
    }
    if (caller.scope, needed) == (Scope::App, Scope::Computer) {
        return Err(Refusal::forbidden(format!(
            "this needs the scope computer, which the owner grants separately: to a connected app with `tieline apps \
             computer {} on`, or with `tieline token create NAME --scope computer`",
            caller.name
        )));
    }
    Err(Refusal::forbidden(format!(
        "this needs a token with the scope {needed}, and this one has {}; the owner can make one with \
         `tieline token create NAME --scope {needed}`",
        caller.scope
    )))
}

pub(crate) fn require_operator(caller: &Credential) -> Result<(), Refusal> {
    (caller.account == AccountId::FIRST)
        .then_some(())
        .ok_or_else(|| Refusal::forbidden("that is for the hub's operator, and this token is a member's"))
}

impl Hub {
    /// Makes a token from one of the home's files valid, replacing the one that the file held before.
    ///
    /// Returns false for a token that was revoked or is another credential's, and leaves it so.
    pub async fn adopt(&self, name: &Name, scope: Scope, token: &SecretString) -> Result<bool, Refusal> {
        let hash = hash(token.expose_secret());
        // A machine keeps its name when the computer gets another.
        let is_this = |known: Credential| {
            (known.account, known.scope) == (AccountId::FIRST, scope)
                && (known.name == *name || scope == Scope::Machine)
        };
        if self.store.knows_token(&hash).await? {
            return Ok(self.store.credential(&hash).await?.is_some_and(is_this));
        }
        let credential = new_credential(AccountId::FIRST, name.clone(), scope, token.expose_secret());
        if self.store.replace_token(credential.account, name, scope, &hash).await?
            || self.store.add_credential(&credential).await?
        {
            return Ok(true);
        }
        Err(Refusal::conflict(format!(
            "tieline needs the name {name} for its own {scope} token; free it with `tieline token revoke {name}`"
        )))
    }
}
