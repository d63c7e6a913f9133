//! Holds what an account stores to its quotas. Each count is made under the account's lock, so racing writers cannot
//! pass.

use tieline_core::{AccountId, Quotas, Scope};

use crate::{Error, Result, db::Tx};

pub(super) struct CountQuota {
    what: &'static str,
    remedy: &'static str,
    most: fn(&Quotas) -> u32,
    count: &'static str,
}

const MACHINES: CountQuota = CountQuota {
    what: "machines",
    remedy: "remove one",
    most: |quotas| quotas.machines,
    count: "SELECT COUNT(*) FROM credentials WHERE account = $1 AND revoked_at IS NULL AND scope = 'machine'",
};
const TOKENS: CountQuota = CountQuota {
    what: "tokens and apps",
    remedy: "revoke one",
    most: |quotas| quotas.tokens,
    count: "SELECT COUNT(*) FROM credentials WHERE account = $1 AND revoked_at IS NULL AND scope <> 'machine'",
};
pub(super) const HOOKS: CountQuota = CountQuota {
    what: "hooks",
    remedy: "remove one",
    most: |quotas| quotas.tokens,
    count: "SELECT COUNT(*) FROM hooks WHERE account = $1",
};
pub(super) const LISTENERS: CountQuota = CountQuota {
    what: "notifiers and subscriptions",
    remedy: "remove one",
    most: |quotas| quotas.tokens,
    count: "SELECT COUNT(*) FROM listeners WHERE account = $1",
};
pub(super) const QUEUED: CountQuota = CountQuota {
    what: "sends that wait for their machines",
    remedy: "bring the machines online or cancel some",
    most: |quotas| quotas.queued,
    count: "SELECT COUNT(*) FROM sends WHERE account = $1 AND outgoing IS NOT NULL",
};

pub(super) fn credentials(scope: Scope) -> &'static CountQuota {
    if scope == Scope::Machine { &MACHINES } else { &TOKENS }
}

async fn quotas_of(tx: &mut Tx, account: AccountId) -> Result<Option<Quotas>> {
    if account == AccountId::FIRST {
        return Ok(None);
    }
    let query = sqlx::query_scalar::<_, String>("SELECT quotas FROM accounts WHERE id = $1").bind(account.0);
    Ok(serde_json::from_str(&query.fetch_one(tx.sql()).await?)?)
}

impl CountQuota {
    /// Fails unless the quota has room for one more item. Call this before adding the item.
    pub async fn require_room(&self, tx: &mut Tx, account: AccountId) -> Result<()> {
        self.require(tx, account, 1).await
    }

    /// Fails if the account is over the quota. Call this after an item may have been added.
    pub async fn require_within(&self, tx: &mut Tx, account: AccountId) -> Result<()> {
        self.require(tx, account, 0).await
    }

    async fn require(&self, tx: &mut Tx, account: AccountId, room: i64) -> Result<()> {
        let Some(most) = quotas_of(tx, account).await?.as_ref().map(self.most) else { return Ok(()) };
        let count: i64 = sqlx::query_scalar(self.count).bind(account.0).fetch_one(tx.sql()).await?;
        if count + room <= most.into() {
            Ok(())
        } else {
            Err(Error::OverQuota { what: self.what, most, remedy: self.remedy })
        }
    }
}

/// Removes the oldest attachments that do not fit. Refusing the newest would hold up all the machine's events behind
/// it.
pub(super) async fn trim_attachments(tx: &mut Tx, account: AccountId) -> Result<()> {
    let Some(quotas) = quotas_of(tx, account).await? else { return Ok(()) };
    let query = sqlx::query(
        "DELETE FROM attachments WHERE account = $1 AND id IN (SELECT id FROM
           (SELECT id, SUM(OCTET_LENGTH(data)) OVER (ORDER BY received_at DESC, id) AS total FROM attachments WHERE account = $1) AS sizes
         WHERE total > $2)",
    );
    let in_base64 = i64::from(quotas.attachment_megabytes) * 1_000_000 * 4 / 3;
    Ok(query.bind(account.0).bind(in_base64).execute(tx.sql()).await.map(drop)?)
}
