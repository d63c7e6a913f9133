//! Changes `agent.toml`, keeping the owner's comments and order.

use std::{fs::File, path::PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use tieline_core::text::without_bom;
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::{Policy, read};
use crate::layout::{self, Layout};

/// An edit in progress. Other editors wait for it.
pub struct PolicyEditor {
    path: PathBuf,
    document: DocumentMut,
    _lock: File,
}

impl PolicyEditor {
    pub async fn open(layout: &Layout) -> Result<Self> {
        layout.create()?;
        let path = layout.policy();
        let _lock = layout::lock(layout.run_file("policy.lock")).await?;
        let text = read(&path)?;
        Policy::parse(&text, &path)?;
        Ok(Self { document: without_bom(&text).parse()?, path, _lock })
    }

    /// Sets the fields that `values` has in the table at `keys`, and leaves its others as they are.
    pub fn merge(&mut self, keys: &[&str], values: &impl Serialize) -> Result<()> {
        let table = self.table(keys)?;
        for (name, value) in toml_edit::ser::to_document(values)?.iter() {
            *table.entry(name).or_insert(Item::None) = value.clone();
        }
        Ok(())
    }

    /// Removes a key from a section. Returns false when there was nothing to remove.
    pub fn remove(&mut self, section: &str, key: &str) -> bool {
        self.document.get_mut(section).and_then(Item::as_table_like_mut).and_then(|table| table.remove(key)).is_some()
    }

    pub fn remove_section(&mut self, section: &str) {
        self.document.remove(section);
    }

    /// Returns the policy as it would be if this edit were saved.
    pub fn policy(&self) -> Result<Policy> {
        Policy::parse(&self.document.to_string(), &self.path)
    }

    pub fn save(self) -> Result<Policy> {
        let policy = self.policy()?;
        layout::replace_file(&self.path, self.document.to_string().as_bytes())
            .with_context(|| format!("cannot write {}; it is unchanged", self.path.display()))?;
        Ok(policy)
    }

    fn table(&mut self, keys: &[&str]) -> Result<&mut dyn TableLike> {
        let mut table: &mut dyn TableLike = self.document.as_table_mut();
        for (depth, key) in keys.iter().enumerate() {
            let mut new = Table::new();
            new.set_implicit(depth + 1 < keys.len());
            table = table.entry(key).or_insert(new.into()).as_table_like_mut().context("expected a table")?;
        }
        Ok(table)
    }
}
