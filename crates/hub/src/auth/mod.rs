//! Who a caller is and what it may do: tokens, browser sessions, passkeys, OAuth, and sign-in through OpenID Connect.

pub(crate) mod cookies;
mod derived_tokens;
pub mod oauth;
mod oidc;
pub(crate) mod passkeys;
pub(crate) mod private_host;
pub(crate) mod sessions;
pub(crate) mod sso;
mod tokens;

use secrecy::{ExposeSecret, SecretString};
use tieline_core::{AccountId, Name, Refusal, Scope, text};
use tieline_store::{HubStore, hub::Credential};

pub(crate) use self::{derived_tokens::DerivedTokenKind, oidc::OidcClient, sessions::EndSignIn};
pub use self::{
    sessions::CreateLink,
    tokens::{CreateToken, ListTokens, RevokeToken, RotateToken},
};
pub use crate::secrets::{hash, new_token};
use crate::{credentials::new_credential, tasks::supervisors};

/// Refuses a caller whose credential does not cover `needed`.
pub(crate) fn require_scope(caller: &Credential, needed: Scope) -> Result<(), Refusal> {
    if caller.scope.covers(needed) {
        return Ok(());
    }
    if supervisors::is_confined(caller) {
        return Err(supervisors::confined_scope_refusal());
    }
    if (caller.scope, needed) == (Scope::App, Scope::Computer) {
        return Err(Refusal::forbidden("this needs the scope computer").with_advice(format!(
            "the owner grants it separately: to a connected app with `tieline apps computer {} on`, or with \
             `tieline token create NAME --scope computer`",
            caller.name
        )));
    }
    Err(Refusal::forbidden(format!("this needs a token with the scope {needed}, and this one has {}", caller.scope))
        .with_advice(format!("the owner can make one with `tieline token create NAME --scope {needed}`")))
}

pub(crate) fn require_operator(caller: &Credential) -> Result<(), Refusal> {
    (caller.account == AccountId::FIRST)
        .then_some(())
        .ok_or_else(|| Refusal::forbidden("that is for the hub's operator, and this token is a member's"))
}

/// Makes a token from one of the home's files valid, in place of the token that the file held before.
///
/// Returns false for a token that was revoked or is another credential's, and leaves it so.
pub async fn adopt_token(store: &HubStore, name: &Name, scope: Scope, token: &SecretString) -> Result<bool, Refusal> {
    let token_hash = hash(token.expose_secret());
    // A machine keeps its name when the computer gets another.
    let is_same_credential = |known: Credential| {
        (known.account, known.scope) == (AccountId::FIRST, scope) && (known.name == *name || scope == Scope::Machine)
    };
    if store.knows_token(&token_hash).await? {
        return Ok(store.credential(&token_hash).await?.is_some_and(is_same_credential));
    }
    let credential = new_credential(AccountId::FIRST, name.clone(), scope, token.expose_secret());
    if store.replace_token(credential.account, name, scope, &token_hash).await?
        || store.add_credential(&credential).await?
    {
        return Ok(true);
    }
    Err(Refusal::conflict(format!("tieline needs the name {name} for its own {scope} token"))
        .with_command("free it", format!("tieline token revoke {name}")))
}

/// Returns an email address as it is stored and compared. An empty address is `None`.
pub(crate) fn parse_email(given: &str) -> Result<Option<String>, Refusal> {
    match given.trim().to_lowercase() {
        none if none.is_empty() => Ok(None),
        address if address.parse::<lettre::Address>().is_ok() => Ok(Some(address)),
        _ => Err(Refusal::invalid(format!("{} is not an email address", text::quote(given)))),
    }
}
