//! Makes the JSON Schemas that MCP clients are given.

use std::sync::Arc;

use rmcp::model::JsonObject;
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};

/// The schema of what a client sends. Some models take only one type for an argument, and leaving an argument out says
/// the same as null, so null is dropped from the types.
pub(crate) fn argument_schema<T: JsonSchema>() -> Arc<JsonObject> {
    plain_schema::<T>(SchemaSettings::default().with_transform(RecursiveTransform(|schema: &mut Schema| {
        if let Some(types) = schema.get_mut("type").filter(|types| types[1] == "null") {
            *types = types[0].take();
        }
    })))
}

/// The schema of what the hub sends.
pub(crate) fn result_schema<T: JsonSchema>() -> Arc<JsonObject> {
    plain_schema::<T>(SchemaSettings::default().for_serialize())
}

/// A schema in the plain form that every client reads: one object, with no references and no dialect named.
fn plain_schema<T: JsonSchema>(mut settings: SchemaSettings) -> Arc<JsonObject> {
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let settings = settings.with_transform(RecursiveTransform(|schema: &mut Schema| {
        // Rust's integer widths are not formats that JSON Schema validators know.
        schema.remove("format");
        if let Some(serde_json::Value::String(description)) = schema.get_mut("description") {
            *description = description.replace('\n', " ");
        }
    }));
    let mut object = settings.into_generator().into_root_schema_for::<T>().as_object().cloned().unwrap_or_default();
    object.shift_remove("title");
    object.shift_remove("description");
    Arc::new(object)
}
