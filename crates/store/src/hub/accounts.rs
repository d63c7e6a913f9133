//! Accounts. The first is the operator's, and every other is a member's.

use sqlx::{Row, any::AnyRow};
use tieline_core::{AccountId, Name, Quotas};

use super::{HubStore, events_topic, listeners};
use crate::{
    Result,
    db::{Columns, to_json},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub id: AccountId,
    pub name: Name,
    pub email: Option<String>,
    /// Who has signed in to the account through the team's provider.
    pub identity: Option<String>,
    pub is_disabled: bool,
    pub quotas: Quotas,
}

fn read(row: &AnyRow) -> Result<Account> {
    Ok(Account {
        id: AccountId(row.try_get("id")?),
        name: row.parsed("name")?,
        email: row.try_get("email")?,
        identity: row.try_get("identity")?,
        is_disabled: row.try_get::<i64, _>("is_disabled")? == 1,
        quotas: row.json("quotas")?,
    })
}

impl HubStore {
    /// Adds an account. Returns `None`, with nothing stored, when another account has that name or address.
    pub async fn add_account(&self, name: &Name, email: Option<&str>) -> Result<Option<Account>> {
        let mut tx = self.begin(AccountId::FIRST).await?;
        super::reserve(&mut tx, AccountId::FIRST, 0).await?;
        let query = sqlx::query(
            "INSERT INTO accounts (id, last_seq, name, email) VALUES ((SELECT MAX(id) + 1 FROM accounts), 0, $1, NULLIF($2, ''))
             ON CONFLICT DO NOTHING RETURNING *",
        );
        let row = query.bind(name.as_str()).bind(email.unwrap_or_default()).fetch_optional(tx.sql()).await?;
        tx.commit().await?;
        row.as_ref().map(read).transpose()
    }

    pub async fn account(&self, id: AccountId) -> Result<Account> {
        read(&sqlx::query("SELECT * FROM accounts WHERE id = $1").bind(id.0).fetch_one(&self.db.readers).await?)
    }

    /// Lists the accounts whose ids are above `after`, in order.
    pub async fn accounts(&self, after: i64, limit: i64) -> Result<Vec<Account>> {
        let query = sqlx::query("SELECT * FROM accounts WHERE id > $1 ORDER BY id LIMIT $2").bind(after).bind(limit);
        query.fetch_all(&self.db.readers).await?.iter().map(read).collect()
    }

    pub async fn account_named(&self, name: &Name) -> Result<Option<Account>> {
        let query = sqlx::query("SELECT * FROM accounts WHERE name = $1").bind(name.as_str());
        query.fetch_optional(&self.db.readers).await?.as_ref().map(read).transpose()
    }

    /// The account of this identity, or else the one with this address.
    pub async fn account_of(&self, identity: &str, email: Option<&str>) -> Result<Option<Account>> {
        let query = sqlx::query(
            "SELECT * FROM accounts WHERE identity = $1 OR email = $2 ORDER BY CASE WHEN identity = $1 THEN 0 ELSE 1 END LIMIT 1",
        );
        let row = query.bind(identity).bind(email.unwrap_or_default()).fetch_optional(&self.db.readers).await?;
        row.as_ref().map(read).transpose()
    }

    /// Binds an identity to an account. Returns false when the account is already another identity's.
    pub async fn bind_identity(&self, account: AccountId, identity: &str) -> Result<bool> {
        let mut tx = self.begin(account).await?;
        let query = sqlx::query("UPDATE accounts SET identity = $2 WHERE id = $1 AND COALESCE(identity, $2) = $2");
        let bound = query.bind(account.0).bind(identity).execute(tx.sql()).await?;
        tx.commit().await.map(|()| bound.rows_affected() == 1)
    }

    /// Gives the account to whoever next signs in with this address. Returns false when another account has it.
    pub async fn set_email(&self, account: AccountId, email: Option<&str>) -> Result<bool> {
        let mut tx = self.begin(account).await?;
        let query = sqlx::query(
            "UPDATE accounts SET email = NULLIF($2, ''), identity = NULL
             WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM accounts other WHERE other.email = $2 AND other.id <> $1)",
        );
        let set = query.bind(account.0).bind(email.unwrap_or_default()).execute(tx.sql()).await?;
        tx.commit().await.map(|()| set.rows_affected() == 1)
    }

    pub async fn set_quotas(&self, account: AccountId, quotas: &Quotas) -> Result<()> {
        let mut tx = self.begin(account).await?;
        let query = sqlx::query("UPDATE accounts SET quotas = $2 WHERE id = $1").bind(account.0).bind(to_json(quotas));
        query.execute(tx.sql()).await?;
        tx.commit().await
    }

    /// While an account is disabled, none of its credentials, derived tokens, hooks or listeners is found.
    pub async fn set_disabled(&self, account: AccountId, is_disabled: bool) -> Result<()> {
        let mut tx = self.begin(account).await?;
        let query = sqlx::query("UPDATE accounts SET is_disabled = $2 WHERE id = $1");
        query.bind(account.0).bind(i64::from(is_disabled)).execute(tx.sql()).await?;
        listeners::wake(&mut tx, account);
        tx.wake(events_topic(account));
        tx.commit().await
    }
}
