//! The bytes of attachments. They are kept in base64, which is how they arrive and how MCP carries them.

use jiff::Timestamp;
use tieline_core::AccountId;

use super::{HubStore, quotas};
use crate::Result;

impl HubStore {
    pub async fn add_attachment(
        &self,
        account: AccountId,
        id: &str,
        (media_type, data): (&str, &str),
        now: Timestamp,
    ) -> Result<()> {
        let mut tx = self.begin(account).await?;
        let query = sqlx::query(
            "INSERT INTO attachments (account, id, received_at, media_type, data) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (account, id) DO UPDATE SET received_at = $3",
        );
        query.bind(account.0).bind(id).bind(now.as_millisecond()).bind(media_type).bind(data).execute(tx.sql()).await?;
        quotas::trim_attachments(&mut tx, account).await?;
        tx.commit().await
    }

    /// Returns an attachment's media type and its bytes.
    pub async fn attachment(&self, account: AccountId, id: &str) -> Result<Option<(String, String)>> {
        let query = sqlx::query_as("SELECT media_type, data FROM attachments WHERE account = $1 AND id = $2");
        Ok(query.bind(account.0).bind(id).fetch_optional(&self.db.readers).await?)
    }
}
