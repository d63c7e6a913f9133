//! Documents: small records that the host keeps beside its tasks, such as orders to land. Each type has a collection of
//! its own, which the table `kept` names in its column `shelf`.

use serde::{Serialize, de::DeserializeOwned};

use super::{DOCUMENTS_TOPIC, HostStore, HostTx};
use crate::{
    Result,
    db::{Columns, to_json},
};

const BY_NAME: &str = "SELECT doc FROM kept WHERE shelf = $1 AND name = $2";

pub trait StoredDocument: Serialize + DeserializeOwned + Sync {
    /// The collection's name is stored, so it never changes.
    const COLLECTION: &str;

    /// The name is unique in its collection. A type that has only one document needs no name.
    fn name(&self) -> String {
        String::new()
    }
}

impl HostStore {
    pub async fn document<T: StoredDocument>(&self, name: &str) -> Result<Option<T>> {
        let query = sqlx::query(BY_NAME).bind(T::COLLECTION).bind(name);
        query.fetch_optional(&self.db.readers).await?.map(|row| row.json("doc")).transpose()
    }

    /// Lists the documents of one type, oldest first.
    pub async fn documents<T: StoredDocument>(&self) -> Result<Vec<T>> {
        let query = sqlx::query("SELECT doc FROM kept WHERE shelf = $1 ORDER BY place").bind(T::COLLECTION);
        query.fetch_all(&self.db.readers).await?.iter().map(|row| row.json("doc")).collect()
    }

    pub async fn put_document<T: StoredDocument>(&self, document: &T) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.put_document(document).await?;
        tx.commit().await
    }
}

impl HostTx {
    pub async fn document<T: StoredDocument>(&mut self, name: &str) -> Result<Option<T>> {
        let query = sqlx::query(BY_NAME).bind(T::COLLECTION).bind(name);
        query.fetch_optional(self.tx.sql()).await?.map(|row| row.json("doc")).transpose()
    }

    /// Stores a document. A document of the same name is replaced, and keeps its position in the order.
    pub async fn put_document<T: StoredDocument>(&mut self, document: &T) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO kept (shelf, name, doc) VALUES ($1, $2, $3) ON CONFLICT (shelf, name) DO UPDATE SET doc = $3",
        );
        query.bind(T::COLLECTION).bind(document.name()).bind(to_json(document)).execute(self.tx.sql()).await?;
        self.tx.wake(DOCUMENTS_TOPIC.into());
        Ok(())
    }

    pub async fn delete_document<T: StoredDocument>(&mut self, name: &str) -> Result<()> {
        let query = sqlx::query("DELETE FROM kept WHERE shelf = $1 AND name = $2").bind(T::COLLECTION).bind(name);
        query.execute(self.tx.sql()).await?;
        self.tx.wake(DOCUMENTS_TOPIC.into());
        Ok(())
    }

    pub async fn delete_documents<T: StoredDocument>(&mut self) -> Result<()> {
        sqlx::query("DELETE FROM kept WHERE shelf = $1").bind(T::COLLECTION).execute(self.tx.sql()).await?;
        Ok(())
    }
}
