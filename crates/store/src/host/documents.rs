//! Small records that the host keeps beside its tasks, such as orders to land. Each type has a shelf of its own.

use serde::{Serialize, de::DeserializeOwned};

use super::{DOCUMENTS, HostStore, HostTx};
use crate::{
    Result,
    db::{Columns, to_json},
};

const BY_NAME: &str = "SELECT doc FROM kept WHERE shelf = $1 AND name = $2";

pub trait StoredDocument: Serialize + DeserializeOwned + Sync {
    /// Stored, so it never changes.
    const COLLECTION: &str;

    /// Unique on its shelf. A type that there is only one of needs none.
    fn name(&self) -> String {
        String::new()
    }
}

impl HostStore {
    pub async fn document<T: StoredDocument>(&self, name: &str) -> Result<Option<T>> {
        let query = sqlx::query(BY_NAME).bind(T::COLLECTION).bind(name);
        query.fetch_optional(&self.db.readers).await?.map(|row| row.json("doc")).transpose()
    }

    /// Oldest first.
    pub async fn documents<T: StoredDocument>(&self) -> Result<Vec<T>> {
        let query = sqlx::query("SELECT doc FROM kept WHERE shelf = $1 ORDER BY place").bind(T::COLLECTION);
        query.fetch_all(&self.db.readers).await?.iter().map(|row| row.json("doc")).collect()
    }

    pub async fn put_document<T: StoredDocument>(&self, record: &T) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.put_document(record).await?;
        tx.commit().await
    }
}

impl HostTx {
    pub async fn document<T: StoredDocument>(&mut self, name: &str) -> Result<Option<T>> {
        let query = sqlx::query(BY_NAME).bind(T::COLLECTION).bind(name);
        query.fetch_optional(self.tx.sql()).await?.map(|row| row.json("doc")).transpose()
    }

    /// One of the same name is replaced, and keeps its place.
    pub async fn put_document<T: StoredDocument>(&mut self, record: &T) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO kept (shelf, name, doc) VALUES ($1, $2, $3) ON CONFLICT (shelf, name) DO UPDATE SET doc = $3",
        );
        query.bind(T::COLLECTION).bind(record.name()).bind(to_json(record)).execute(self.tx.sql()).await?;
        self.tx.wake(DOCUMENTS.into());
        Ok(())
    }

    pub async fn delete_document<T: StoredDocument>(&mut self, name: &str) -> Result<()> {
        let query = sqlx::query("DELETE FROM kept WHERE shelf = $1 AND name = $2").bind(T::COLLECTION).bind(name);
        query.execute(self.tx.sql()).await?;
        self.tx.wake(DOCUMENTS.into());
        Ok(())
    }

    pub async fn delete_documents<T: StoredDocument>(&mut self) -> Result<()> {
        sqlx::query("DELETE FROM kept WHERE shelf = $1").bind(T::COLLECTION).execute(self.tx.sql()).await?;
        Ok(())
    }
}
