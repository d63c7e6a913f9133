//! Reads values that a newer version may have written, so that one unknown word never makes a whole message unreadable.
//!
//! Each function is for a field's `#[serde(deserialize_with)]`.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

/// A type that has a safe stand-in for values that this version does not know.
pub(crate) trait Fallback: DeserializeOwned {
    const FALLBACK: Self;
}

pub(crate) fn or_fallback<'de, D: Deserializer<'de>, T: Fallback>(deserializer: D) -> Result<T, D::Error> {
    Ok(or_none(deserializer)?.unwrap_or(T::FALLBACK))
}

pub(crate) fn or_none<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Option<T>, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(deserializer)?).ok())
}

/// Leaves out the items that cannot be read.
pub(crate) fn readable_items<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let items = Vec::<Value>::deserialize(deserializer)?;
    Ok(items.into_iter().filter_map(|item| serde_json::from_value(item).ok()).collect())
}
