//! Makes credentials, and tells a connected app's from a plain token's.

use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tieline_core::{AccountId, Name, Refusal, Scope};
use tieline_store::{HubStore, hub::Credential};

use crate::secrets::{hash, new_token};

/// What is stored with the credential of an app that connected through OAuth.
#[derive(Serialize, Deserialize)]
pub struct AppDetails {
    /// The name that the app gives itself.
    pub client: String,
    /// Where its authorization code was sent.
    pub destination: String,
}

/// Whether `name` is a connected app's, as against a plain token's or nobody's.
pub(crate) async fn is_connected_app(store: &HubStore, account: AccountId, name: &Name) -> Result<bool, Refusal> {
    Ok(store.apps::<AppDetails>(account).await?.iter().any(|(app, _)| app.name == *name))
}

/// Returns the name that the caller gives itself if it is a connected app, and otherwise its token's name.
pub(crate) async fn display_name(store: &HubStore, caller: &Credential) -> Result<String, Refusal> {
    let app = store.apps::<AppDetails>(caller.account).await?.into_iter().find(|(app, _)| app.id == caller.id);
    Ok(app.map_or(caller.name.to_string(), |(_, details)| details.client))
}

/// Returns the credential that an account's browsers sign in under, and makes it if the account has none.
pub(crate) async fn owner_credential(store: &HubStore, account: AccountId) -> Result<Credential, Refusal> {
    for name in ["owner", "browser"].map(Name::nearest) {
        let find = async || {
            Ok::<_, Refusal>(store.credentials(account).await?.into_iter().find(|credential| credential.name == name))
        };
        if find().await?.is_none() {
            // Nobody is given this credential's own token.
            store
                .add_credential(&new_credential(account, name.clone(), Scope::Owner, new_token().expose_secret()))
                .await?;
        }
        if let Some(owner) = find().await?.filter(|credential| credential.scope == Scope::Owner) {
            return Ok(owner);
        }
    }
    Err(Refusal::conflict("the account's tokens named owner and browser lack the scope owner")
        .with_advice("revoke one of them"))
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

/// The caller that stands for someone who can open the hub's database. It is never stored.
pub(crate) fn local_owner() -> Credential {
    new_credential(AccountId::FIRST, Name::nearest("owner"), Scope::Owner, "")
}
