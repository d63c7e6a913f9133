//! Credentials. Only a token's hash is stored.

use jiff::Timestamp;
use sqlx::{Row, any::AnyRow};
use tieline_core::{AccountId, Name, Scope};

use super::{HubStore, listeners, quotas, reserve};
use crate::{
    Result,
    db::{Columns, Tx},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Credential {
    /// The id stays the same when the token is replaced, so keys and receipts carry over.
    pub id: String,
    pub account: AccountId,
    pub name: Name,
    pub scope: Scope,
    pub hash: String,
    pub created: Timestamp,
}

impl Credential {
    pub fn expires(&self) -> Option<Timestamp> {
        (self.scope == Scope::AgentVm).then(|| self.created + Scope::AGENT_VM_LIFETIME)
    }
}

pub(super) fn read(row: &AnyRow) -> Result<Credential> {
    Ok(Credential {
        id: row.try_get("id")?,
        account: AccountId(row.try_get("account")?),
        name: row.parsed("name")?,
        scope: row.parsed("scope")?,
        hash: row.try_get("hash")?,
        created: row.time("created_at")?,
    })
}

pub(super) async fn insert(tx: &mut Tx, credential: &Credential) -> Result<bool> {
    quotas::credentials(credential.scope).require_room(tx, credential.account).await?;
    let query = sqlx::query(
        "INSERT INTO credentials (id, account, name, scope, hash, created_at) VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT DO NOTHING",
    );
    let query = query
        .bind(&credential.id)
        .bind(credential.account.0)
        .bind(credential.name.as_str())
        .bind(credential.scope.to_string());
    Ok(query.bind(&credential.hash).bind(credential.created.as_millisecond()).execute(tx.sql()).await?.rows_affected()
        == 1)
}

/// Ends all that was got with a credential's old token: its sessions, its OAuth tokens and its subscriptions.
async fn delete_dependents(tx: &mut Tx, account: AccountId, credential: &str) -> Result<()> {
    for sql in ["DELETE FROM passes WHERE credential = $1", "DELETE FROM listeners WHERE credential = $1"] {
        sqlx::query(sql).bind(credential).execute(tx.sql()).await?;
    }
    listeners::wake(tx, account);
    Ok(())
}

/// The row of the token whose hash is `$1`, with its account's, if both are in force.
macro_rules! select_live {
    ($columns:literal) => {
        concat!(
            "SELECT ",
            $columns,
            " FROM credentials JOIN accounts ON accounts.id = credentials.account
             WHERE hash = $1 AND revoked_at IS NULL AND is_disabled = 0"
        )
    };
}

impl HubStore {
    /// The live credential with this token.
    pub async fn credential(&self, hash: &str) -> Result<Option<Credential>> {
        let query = sqlx::query(select_live!("credentials.*"));
        query.bind(hash).fetch_optional(&self.db.readers).await?.as_ref().map(read).transpose()
    }

    /// Whether a credential still has the token that it signed in with.
    pub async fn is_live(&self, credential: &Credential) -> Result<bool> {
        Ok(self.credential(&credential.hash).await?.is_some())
    }

    /// Whether its account has agent control on, or `None` if it is not [live](Self::is_live).
    pub async fn control_if_live(&self, credential: &Credential) -> Result<Option<bool>> {
        let query = sqlx::query_scalar::<_, i64>(select_live!("agent_control"));
        Ok(query.bind(&credential.hash).fetch_optional(&self.db.readers).await?.map(|control| control == 1))
    }

    /// Whether this token was ever stored, revoked or not.
    pub async fn knows_token(&self, hash: &str) -> Result<bool> {
        let query = sqlx::query("SELECT id FROM credentials WHERE hash = $1").bind(hash);
        Ok(query.fetch_optional(&self.db.readers).await?.is_some())
    }

    pub async fn credentials(&self, account: AccountId) -> Result<Vec<Credential>> {
        let query = sqlx::query("SELECT * FROM credentials WHERE account = $1 AND revoked_at IS NULL ORDER BY name");
        query.bind(account.0).fetch_all(&self.db.readers).await?.iter().map(read).collect()
    }

    /// Returns false, and stores nothing, when a live credential has that name.
    pub async fn add_credential(&self, credential: &Credential) -> Result<bool> {
        let mut tx = self.begin(credential.account).await?;
        reserve(&mut tx, credential.account, 0).await?;
        let is_added = insert(&mut tx, credential).await?;
        tx.commit().await.map(|()| is_added)
    }

    /// Gives the live credential of that name and scope a new token. Returns false when there is none.
    pub async fn replace_token(&self, account: AccountId, name: &Name, scope: Scope, hash: &str) -> Result<bool> {
        let mut tx = self.begin(account).await?;
        reserve(&mut tx, account, 0).await?;
        let query = sqlx::query_scalar::<_, String>(
            "UPDATE credentials SET hash = $4 WHERE account = $1 AND name = $2 AND scope = $3 AND revoked_at IS NULL RETURNING id",
        );
        let query = query.bind(account.0).bind(name.as_str()).bind(scope.to_string()).bind(hash);
        let Some(id) = query.fetch_optional(tx.sql()).await? else { return Ok(false) };
        delete_dependents(&mut tx, account, &id).await?;
        tx.commit().await.map(|()| true)
    }

    /// Gives a credential a new token and revokes its old one for good. Returns the old hash, if the name is live.
    pub async fn rotate(&self, account: AccountId, name: &Name, hash: &str, now: Timestamp) -> Result<Option<String>> {
        let mut tx = self.begin(account).await?;
        reserve(&mut tx, account, 0).await?;
        let query = sqlx::query("SELECT * FROM credentials WHERE account = $1 AND name = $2 AND revoked_at IS NULL");
        let Some(row) = query.bind(account.0).bind(name.as_str()).fetch_optional(tx.sql()).await? else {
            return Ok(None);
        };
        let old = read(&row)?;
        sqlx::query("UPDATE credentials SET hash = $2 WHERE id = $1")
            .bind(&old.id)
            .bind(hash)
            .execute(tx.sql())
            .await?;
        let revoked = sqlx::query(
            "INSERT INTO credentials (id, account, name, scope, hash, created_at, revoked_at)
             SELECT $2, account, name, scope, $2, created_at, $3 FROM credentials WHERE id = $1",
        );
        revoked.bind(&old.id).bind(&old.hash).bind(now.as_millisecond()).execute(tx.sql()).await?;
        delete_dependents(&mut tx, account, &old.id).await?;
        tx.commit().await?;
        Ok(Some(old.hash))
    }

    pub async fn set_scope(&self, account: AccountId, name: &Name, scope: Scope) -> Result<()> {
        let mut tx = self.db.begin().await?;
        let query =
            sqlx::query("UPDATE credentials SET scope = $3 WHERE account = $1 AND name = $2 AND revoked_at IS NULL");
        query.bind(account.0).bind(name.as_str()).bind(scope.to_string()).execute(tx.sql()).await?;
        tx.commit().await
    }

    /// Returns false when no live credential has that name.
    pub async fn revoke(&self, account: AccountId, name: &Name, now: Timestamp) -> Result<bool> {
        let mut tx = self.begin(account).await?;
        reserve(&mut tx, account, 0).await?;
        let query = sqlx::query_scalar::<_, String>(
            "UPDATE credentials SET revoked_at = $3 WHERE account = $1 AND name = $2 AND revoked_at IS NULL RETURNING id",
        );
        let query = query.bind(account.0).bind(name.as_str()).bind(now.as_millisecond());
        let Some(id) = query.fetch_optional(tx.sql()).await? else { return Ok(false) };
        delete_dependents(&mut tx, account, &id).await?;
        tx.commit().await.map(|()| true)
    }
}
