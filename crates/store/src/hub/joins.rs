//! Computers that have asked to join, until an owner decides and they collect their token.

use jiff::Timestamp;
use sqlx::{Row, any::AnyRow};
use tieline_core::{AccountId, Name, Scope};

use super::{Credential, HubStore, credentials, quotas, reserve};
use crate::{Result, Waiter, db::Columns};

const TOPIC: &str = "joins";

#[derive(Clone, Debug, PartialEq)]
pub struct JoinRequest {
    /// The hash of the device code, which only the joining computer has.
    pub hash: String,
    /// The user code, which the owner reads off the computer's screen.
    pub code: String,
    pub name: Name,
    pub scope: Scope,
    pub expires: Timestamp,
    /// Who decided, and whether they allowed it.
    pub verdict: Option<(AccountId, bool)>,
}

fn read(row: &AnyRow) -> Result<JoinRequest> {
    let is_allowed = row.try_get::<i64, _>("is_allowed")? == 1;
    Ok(JoinRequest {
        hash: row.try_get("hash")?,
        code: row.try_get("code")?,
        name: row.parsed("name")?,
        scope: row.parsed("scope")?,
        expires: row.time("expires_at")?,
        verdict: row.try_get::<Option<i64>, _>("account")?.map(|account| (AccountId(account), is_allowed)),
    })
}

impl HubStore {
    pub fn watch_joins(&self) -> Waiter {
        self.db.wakers.subscribe(TOPIC.into())
    }

    /// Fails if the account's quota has no room for the computer now.
    pub async fn check_room(&self, join: &JoinRequest, account: AccountId) -> Result<()> {
        quotas::credentials(join.scope).require_room(&mut self.begin(account).await?, account).await
    }

    /// Stores a join request, and removes the expired requests. Returns false, with nothing stored, when `most` are
    /// waiting or another request has that code.
    pub async fn add_join(&self, join: &JoinRequest, most: i64, now: Timestamp) -> Result<bool> {
        let mut tx = self.db.begin().await?;
        sqlx::query("DELETE FROM joins WHERE expires_at <= $1").bind(now.as_millisecond()).execute(tx.sql()).await?;
        let query = sqlx::query(
            "INSERT INTO joins (hash, code, name, scope, expires_at)
             SELECT $1, $2, $3, $4, $5 WHERE (SELECT COUNT(*) FROM joins) < $6 ON CONFLICT DO NOTHING",
        );
        let query = query.bind(&join.hash).bind(&join.code).bind(join.name.as_str()).bind(join.scope.to_string());
        let added = query.bind(join.expires.as_millisecond()).bind(most).execute(tx.sql()).await?;
        tx.commit().await.map(|()| added.rows_affected() == 1)
    }

    pub async fn join_by_hash(&self, hash: &str) -> Result<Option<JoinRequest>> {
        let query = sqlx::query("SELECT * FROM joins WHERE hash = $1").bind(hash);
        query.fetch_optional(&self.db.readers).await?.as_ref().map(read).transpose()
    }

    /// Returns the request with this code, if it is still to be decided.
    pub async fn join_by_code(&self, code: &str, now: Timestamp) -> Result<Option<JoinRequest>> {
        let query = sqlx::query("SELECT * FROM joins WHERE code = $1 AND account IS NULL AND expires_at > $2");
        query
            .bind(code)
            .bind(now.as_millisecond())
            .fetch_optional(&self.db.readers)
            .await?
            .as_ref()
            .map(read)
            .transpose()
    }

    /// Records the owner's decision. Returns false when the request was decided before.
    pub async fn decide_join(&self, join: &JoinRequest, account: AccountId, is_allowed: bool) -> Result<bool> {
        let mut tx = self.db.begin().await?;
        let query = sqlx::query("UPDATE joins SET account = $2, is_allowed = $3 WHERE hash = $1 AND account IS NULL");
        let decided = query.bind(&join.hash).bind(account.0).bind(i64::from(is_allowed)).execute(tx.sql()).await?;
        tx.wake(TOPIC.into());
        tx.commit().await.map(|()| decided.rows_affected() == 1)
    }

    /// Uses up a join request for a credential, which replaces any credential of the same name and scope. Returns
    /// false, with nothing changed, when the join was used or the name is a credential's of another scope.
    pub async fn collect_join(&self, join: &JoinRequest, credential: &Credential) -> Result<bool> {
        let mut tx = self.begin(credential.account).await?;
        reserve(&mut tx, credential.account, 0).await?;
        let used = sqlx::query("DELETE FROM joins WHERE hash = $1").bind(&join.hash).execute(tx.sql()).await?;
        let renew = sqlx::query(
            "UPDATE credentials SET hash = $4, created_at = $5
             WHERE account = $1 AND name = $2 AND scope = $3 AND revoked_at IS NULL",
        );
        let renew = renew.bind(credential.account.0).bind(credential.name.as_str()).bind(credential.scope.to_string());
        let renewed = renew.bind(&credential.hash).bind(credential.created.as_millisecond()).execute(tx.sql()).await?;
        if used.rows_affected() == 0
            || (renewed.rows_affected() == 0 && !credentials::insert(&mut tx, credential).await?)
        {
            return Ok(false);
        }
        tx.commit().await.map(|()| true)
    }
}
