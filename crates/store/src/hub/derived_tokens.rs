//! Derived tokens, which stand in for a credential for a time, and the apps that hold them.
//!
//! Sessions, sign-in links, passkeys and OAuth's codes and tokens are all derived tokens. Only a token's hash is
//! stored, in the table `passes`.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use sqlx::Row;

use super::{Credential, HubStore, credentials, reserve};
use crate::{
    Result,
    db::{Columns, Tx, to_json},
};

pub struct DerivedToken {
    pub hash: String,
    pub kind: &'static str,
    pub expires: Timestamp,
    pub doc: Value,
}

/// A derived token that has not expired, of a credential that is live.
pub struct LiveDerivedToken<T> {
    pub credential: Credential,
    pub is_used: bool,
    pub doc: T,
}

async fn insert(tx: &mut Tx, credential: &Credential, tokens: &[DerivedToken], parent: Option<&str>) -> Result<()> {
    for DerivedToken { hash, kind, expires, doc } in tokens {
        let query = sqlx::query(
            "INSERT INTO passes (hash, account, kind, credential, expires_at, is_used, doc, parent)
             VALUES ($1, $2, $3, $4, $5, 0, $6, $7)",
        );
        let query = query.bind(hash).bind(credential.account.0).bind(*kind).bind(&credential.id);
        query.bind(expires.as_millisecond()).bind(to_json(doc)).bind(parent).execute(tx.sql()).await?;
    }
    Ok(())
}

/// Marks a token as used, or returns false if it already was. The row then belongs to `credential`, so that a replay
/// leads to what the token was exchanged for.
async fn mark_used(tx: &mut Tx, hash: &str, credential: &Credential) -> Result<bool> {
    reserve(tx, credential.account, 0).await?;
    let query = sqlx::query("UPDATE passes SET is_used = 1, credential = $2 WHERE hash = $1 AND is_used = 0");
    Ok(query.bind(hash).bind(&credential.id).execute(tx.sql()).await?.rows_affected() == 1)
}

impl HubStore {
    /// Stores a token, and removes the account's expired tokens.
    pub async fn add_derived_token(&self, credential: &Credential, token: DerivedToken, now: Timestamp) -> Result<()> {
        let mut tx = self.begin(credential.account).await?;
        reserve(&mut tx, credential.account, 0).await?;
        insert(&mut tx, credential, &[token], None).await?;
        remove_expired(&mut tx, credential, now).await?;
        tx.commit().await
    }

    pub async fn derived_token<T: DeserializeOwned>(
        &self,
        kind: &str,
        hash: &str,
        now: Timestamp,
    ) -> Result<Option<LiveDerivedToken<T>>> {
        let query = sqlx::query(
            "SELECT credentials.*, passes.is_used, passes.doc FROM passes
             JOIN credentials ON credentials.id = passes.credential
             JOIN accounts ON accounts.id = passes.account
             WHERE passes.hash = $1 AND kind = $2 AND expires_at > $3 AND revoked_at IS NULL AND is_disabled = 0",
        );
        let Some(row) = query.bind(hash).bind(kind).bind(now.as_millisecond()).fetch_optional(&self.db.readers).await?
        else {
            return Ok(None);
        };
        Ok(Some(LiveDerivedToken {
            credential: credentials::read(&row)?,
            is_used: row.try_get::<i64, _>("is_used")? == 1,
            doc: row.json("doc")?,
        }))
    }

    /// Uses up one token in exchange for others. Returns false, and stores nothing, if that token was already used.
    pub async fn exchange_derived_token(
        &self,
        hash: &str,
        credential: &Credential,
        tokens: &[DerivedToken],
        now: Timestamp,
    ) -> Result<bool> {
        let mut tx = self.begin(credential.account).await?;
        if !mark_used(&mut tx, hash, credential).await? {
            return Ok(false);
        }
        insert(&mut tx, credential, tokens, None).await?;
        remove_expired(&mut tx, credential, now).await?;
        tx.commit().await.map(|()| true)
    }

    /// Stores successors for a refresh token, and does so again until one of them is used. After that it returns false,
    /// and stores nothing.
    ///
    /// Successors that were given within `overlap` of each other all work. Later successors take the place of earlier
    /// ones.
    pub async fn rotate_derived_token(
        &self,
        hash: &str,
        credential: &Credential,
        successors: &[DerivedToken],
        overlap: Duration,
        now: Timestamp,
    ) -> Result<bool> {
        let mut tx = self.begin(credential.account).await?;
        let is_first_use = mark_used(&mut tx, hash, credential).await?;
        let query = sqlx::query_as("SELECT parent, repeatable_since FROM passes WHERE hash = $1").bind(hash);
        let (parent, repeatable_since): (Option<String>, Option<i64>) =
            query.fetch_optional(tx.sql()).await?.unwrap_or_default();
        let set_repeatable_since = |hash, since: Option<i64>| {
            sqlx::query("UPDATE passes SET repeatable_since = $2 WHERE hash = $1").bind(hash).bind(since)
        };
        let since = match repeatable_since {
            None if is_first_use => {
                set_repeatable_since(parent, None).execute(tx.sql()).await?;
                now.as_millisecond()
            }
            None => return Ok(false),
            Some(since) if since >= (now - overlap).as_millisecond() => since,
            Some(_) => {
                let query = sqlx::query("UPDATE passes SET is_used = 1 WHERE credential = $1 AND parent = $2");
                query.bind(&credential.id).bind(hash).execute(tx.sql()).await?;
                now.as_millisecond()
            }
        };
        set_repeatable_since(Some(hash.to_owned()), Some(since)).execute(tx.sql()).await?;
        insert(&mut tx, credential, successors, Some(hash)).await?;
        remove_expired(&mut tx, credential, now).await?;
        tx.commit().await.map(|()| true)
    }

    /// Uses up an authorization code for a new app and its tokens, and returns the app's credential. A name that is
    /// taken gets a number.
    pub async fn add_app(
        &self,
        code: &str,
        mut credential: Credential,
        details: &impl Serialize,
        tokens: &[DerivedToken],
    ) -> Result<Option<Credential>> {
        let mut tx = self.begin(credential.account).await?;
        let wanted = credential.name.clone();
        if !mark_used(&mut tx, code, &credential).await? {
            return Ok(None);
        }
        for number in 2.. {
            if credentials::insert(&mut tx, &credential).await? {
                break;
            }
            credential.name = tieline_core::Name::nearest(&format!("{:.50}-{number}", wanted.as_str()));
        }
        let query = sqlx::query("INSERT INTO apps (credential, account, doc) VALUES ($1, $2, $3)");
        query.bind(&credential.id).bind(credential.account.0).bind(to_json(details)).execute(tx.sql()).await?;
        insert(&mut tx, &credential, tokens, None).await?;
        tx.commit().await.map(|()| Some(credential))
    }

    pub async fn apps<T: DeserializeOwned>(&self, account: tieline_core::AccountId) -> Result<Vec<(Credential, T)>> {
        let query = sqlx::query(
            "SELECT credentials.*, apps.doc FROM apps JOIN credentials ON credentials.id = apps.credential
             WHERE apps.account = $1 AND revoked_at IS NULL ORDER BY name",
        );
        let rows = query.bind(account.0).fetch_all(&self.db.readers).await?;
        rows.iter().map(|row| Ok((credentials::read(row)?, row.json("doc")?))).collect()
    }

    /// Lists an account's unexpired tokens of one kind, each with its hash, newest first.
    pub async fn derived_tokens<T: DeserializeOwned>(
        &self,
        account: tieline_core::AccountId,
        kind: &str,
        now: Timestamp,
    ) -> Result<Vec<(String, T)>> {
        let query = sqlx::query(
            "SELECT hash, doc FROM passes WHERE account = $1 AND kind = $2 AND expires_at > $3
             ORDER BY expires_at DESC",
        );
        let rows = query.bind(account.0).bind(kind).bind(now.as_millisecond()).fetch_all(&self.db.readers).await?;
        rows.iter().map(|row| Ok((row.try_get("hash")?, row.json("doc")?))).collect()
    }

    pub async fn remove_derived_token(&self, hash: &str) -> Result<()> {
        let mut tx = self.db.begin().await?;
        sqlx::query("DELETE FROM passes WHERE hash = $1").bind(hash).execute(tx.sql()).await?;
        tx.commit().await
    }
}

async fn remove_expired(tx: &mut Tx, credential: &Credential, now: Timestamp) -> Result<()> {
    let query = sqlx::query("DELETE FROM passes WHERE account = $1 AND expires_at <= $2").bind(credential.account.0);
    query.bind(now.as_millisecond()).execute(tx.sql()).await?;
    Ok(())
}
