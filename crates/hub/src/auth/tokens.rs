//! The owner's operations on tokens.

use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tieline_core::{Name, Reader, Refusal, Scope};

use super::{hash, new_token};
use crate::{
    credentials::{is_connected_app, new_credential},
    operation::{Call, Effect, Operation},
    results::Render,
};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CreateToken {
    pub name: Name,
    pub scope: Scope,
}

#[derive(Serialize, Deserialize)]
pub struct CreatedToken {
    pub token: String,
}

impl Operation for CreateToken {
    const NAME: &str = "token_create";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Adds;
    type Output = CreatedToken;

    async fn run(self, call: &Call) -> Result<CreatedToken, Refusal> {
        let Self { name, scope } = self;
        let token = new_token().expose_secret().to_owned();
        let credential = new_credential(call.caller.account, name.clone(), scope, &token);
        if !call.hub.store.add_credential(&credential).await? {
            return Err(Refusal::conflict(format!("a token named {name} exists"))
                .with_command("free the name", format!("tieline token revoke {name}")));
        }
        Ok(CreatedToken { token })
    }
}

impl Render for CreatedToken {
    fn render(&self, _: Reader) -> String {
        self.token.clone()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListTokens {}

#[derive(Serialize, Deserialize)]
pub struct TokenList {
    pub tokens: Vec<TokenInfo>,
}

#[derive(Serialize, Deserialize)]
pub struct TokenInfo {
    pub name: Name,
    pub scope: Scope,
    pub created: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
}

impl Operation for ListTokens {
    const NAME: &str = "token_list";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Reads;
    type Output = TokenList;

    async fn run(self, call: &Call) -> Result<TokenList, Refusal> {
        let credentials = call.hub.store.credentials(call.caller.account).await?.into_iter();
        let tokens = credentials
            .map(|credential| TokenInfo {
                expires: credential.expires(),
                name: credential.name,
                scope: credential.scope,
                created: credential.created,
            })
            .collect();
        Ok(TokenList { tokens })
    }
}

impl Render for TokenList {
    fn render(&self, _: Reader) -> String {
        let line = |token: &TokenInfo| {
            let expiry = token.expires.map(|at| format!("\tuntil {at:.0}")).unwrap_or_default();
            format!("{}\t{}\t{:.0}{expiry}", token.name, token.scope, token.created)
        };
        self.tokens.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RevokeToken {
    pub name: Name,
}

#[derive(Serialize, Deserialize)]
pub struct RevokedToken {
    pub revoked: Name,
}

impl Operation for RevokeToken {
    const NAME: &str = "token_revoke";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Changes;
    type Output = RevokedToken;

    async fn run(self, call: &Call) -> Result<RevokedToken, Refusal> {
        let name = self.name;
        let account = call.caller.account;
        if name == call.caller.name {
            return Err(Refusal::conflict(format!("revoking {name} would lock you out"))
                .with_command("replace it", format!("tieline token rotate {name}")));
        }
        if !call.hub.store.revoke(account, &name, Timestamp::now()).await? {
            return Err(unknown_token(&name));
        }
        call.hub.links.hang_up(account, &name, "this machine's token was revoked").await;
        Ok(RevokedToken { revoked: name })
    }
}

impl Render for RevokedToken {
    fn render(&self, _: Reader) -> String {
        format!("Revoked {}.", self.revoked)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RotateToken {
    pub name: Name,
}

#[derive(Serialize, Deserialize)]
pub struct RotatedToken {
    pub token: String,
    /// The hash of the token that this replaces, by which a file that holds it can be found.
    pub replaces: String,
}

impl Operation for RotateToken {
    const NAME: &str = "token_rotate";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Changes;
    type Output = RotatedToken;

    async fn run(self, call: &Call) -> Result<RotatedToken, Refusal> {
        let name = self.name;
        let account = call.caller.account;
        let token = new_token().expose_secret().to_owned();
        if is_connected_app(&call.hub.store, account, &name).await? {
            return Err(Refusal::conflict(format!("{name} renews its own tokens"))
                .with_command("cut it off", format!("tieline apps disconnect {name}")));
        }
        let replaces = call
            .hub
            .store
            .rotate(account, &name, &hash(&token), Timestamp::now())
            .await?
            .ok_or_else(|| unknown_token(&name))?;
        call.hub.links.hang_up(account, &name, "this machine's token was replaced").await;
        Ok(RotatedToken { token, replaces })
    }
}

impl Render for RotatedToken {
    fn render(&self, _: Reader) -> String {
        self.token.clone()
    }
}

fn unknown_token(name: &Name) -> Refusal {
    Refusal::not_found(format!("no token is named {name}")).with_command("list them", "tieline token list")
}
